package nats

import (
	"fmt"
	"maps"

	"github.com/nats-io/nats.go/jetstream"
)

// erasedKey is in the metadata of a stream whose oldest messages were erased on purpose. It has their first and last
// sequence. Without it, a reader would take the stream's new first sequence for a loss.
const erasedKey = "tailrace.erased"

// NoteErasedStart says that the messages from one sequence to another, with which the stream begins, are to be erased.
func NoteErasedStart(config *jetstream.StreamConfig, first, last uint64) {
	metadata := map[string]string{}
	maps.Copy(metadata, config.Metadata)
	metadata[erasedKey] = fmt.Sprint(first, " ", last)
	config.Metadata = metadata
}

// FirstSequence returns where a stream would begin if nothing had been erased.
func FirstSequence(info *jetstream.StreamInfo) uint64 {
	var first, last uint64
	_, err := fmt.Sscan(info.Config.Metadata[erasedKey], &first, &last)
	if err == nil && first < info.State.FirstSeq && info.State.FirstSeq <= last+1 {
		return first
	}
	return info.State.FirstSeq
}
