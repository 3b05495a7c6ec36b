package kafkaqueue

import (
	"math/rand/v2"
	"testing"
)

func TestACommitNeverPassesAJobThatIsNotDone(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, offsets := range []int64{1, 100, 30_000} {
		var p progress
		undone := map[int64]bool{}
		for offset := range offsets {
			p.arrive(offset, offset-1)
			if random.IntN(5) > 0 {
				p.done(offset)
			} else {
				undone[offset] = true
			}
		}
		metadata := p.encode()
		resumed := decodeProgress(p.first(), metadata)
		for offset := resumed.first(); offset < offsets; offset++ {
			again := resumed.arrive(offset, offset-1)
			lost := undone[offset] && !again
			repeated := !undone[offset] && again
			// Only what does not fit in the metadata may repeat.
			fits := offsets < 1000
			if lost || (repeated && fits) || len(metadata) > 4096 {
				t.Fatalf("offset %d of %d: again is %t, with %d bytes", offset, offsets, again, len(metadata))
			}
			delete(undone, offset)
		}
		if len(undone) > 0 {
			t.Errorf("%d jobs lie before the commit", len(undone))
		}
	}
}
