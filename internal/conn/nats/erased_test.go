package nats

import (
	"testing"

	"github.com/nats-io/nats.go/jetstream"
)

func TestErasedMessagesDoNotCountAsLostWhenTheStreamsStartPassesThem(t *testing.T) {
	info := &jetstream.StreamInfo{State: jetstream.StreamState{FirstSeq: 1}}
	info.Config = WithErased(info, []uint64{2, 7})
	info.Config = WithErased(info, []uint64{3, 9})
	for actual, want := range map[uint64]uint64{1: 1, 4: 2, 5: 5, 8: 7, 10: 9, 11: 11} {
		info.State.FirstSeq = actual
		if got := FirstSequence(info); got != want {
			t.Errorf("a stream that starts at %d counts as starting at %d, want %d", actual, got, want)
		}
	}
}
