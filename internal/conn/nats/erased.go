package nats

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"

	"github.com/nats-io/nats.go/jetstream"
)

// erasedKey is in the metadata of a stream from which messages were erased on purpose, and has their sequences. Once
// the messages before them have gone, the stream's first sequence jumps over them. Without this note, a reader that
// stands just before them would take that for a loss.
const erasedKey = "tailrace.erased"

// maxErasedRuns bounds the note. The newest runs are left out first, as the stream's start reaches them last.
const maxErasedRuns = 1000

// run is the first and the last of some consecutive sequences.
type run [2]uint64

func erasedRuns(config jetstream.StreamConfig) (runs []run) {
	_ = json.Unmarshal([]byte(config.Metadata[erasedKey]), &runs) // most streams have none
	return runs
}

// WithErased returns a stream's settings with a note that some more messages are to be erased. Store the note first,
// and erase afterwards: a crash in between then leaves the messages for the next erasure, where the other order would
// leave a hole that readers take for a loss.
func WithErased(info *jetstream.StreamInfo, sequences []uint64) jetstream.StreamConfig {
	all := erasedRuns(info.Config)
	for _, sequence := range sequences {
		all = append(all, run{sequence, sequence})
	}
	slices.SortFunc(all, func(a, b run) int { return cmp.Compare(a[0], b[0]) })
	var joined []run
	for _, next := range all {
		if last := len(joined) - 1; last >= 0 && next[0] <= joined[last][1]+1 {
			joined[last][1] = max(joined[last][1], next[1])
		} else {
			joined = append(joined, next)
		}
	}
	joined = slices.DeleteFunc(joined, func(r run) bool { return r[1]+1 < info.State.FirstSeq })
	text, _ := json.Marshal(joined[:min(len(joined), maxErasedRuns)]) // numbers always have a form
	config := info.Config
	config.Metadata = map[string]string{}
	maps.Copy(config.Metadata, info.Config.Metadata)
	config.Metadata[erasedKey] = string(text)
	return config
}

// FirstSequence returns where a stream would begin if nothing had been erased.
func FirstSequence(info *jetstream.StreamInfo) uint64 {
	first := info.State.FirstSeq
	for _, r := range erasedRuns(info.Config) {
		if r[0] < first && first <= r[1]+1 {
			return r[0]
		}
	}
	return first
}
