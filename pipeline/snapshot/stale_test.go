package snapshot

import (
	"fmt"
	"hash/maphash"
	"slices"
	"testing"

	"tailrace/internal/event"
	"tailrace/sink"
)

// sweepOf goes through the entries once for each share, as a Sweeper does, and returns the stale keys.
func sweepOf(t *testing.T, entries []sink.Entry, budget int) (found []string, passes int) {
	t.Helper()
	seed := maphash.MakeSeed()
	for s, more := (share{}), true; more; passes++ {
		keys := staleKeys{
			before: 10,
			seed:   seed,
			budget: budget,
			share:  s,
			fresh:  map[uint64]bool{},
			old:    map[place]*sink.Entry{},
			hash:   func(seed maphash.Seed, _ string, key []byte) uint64 { return maphash.Bytes(seed, key) },
		}
		for _, e := range entries {
			if keys.visit(e); keys.size > budget {
				t.Fatalf("%d bytes are held", keys.size)
			}
		}
		for _, e := range keys.found() {
			found = append(found, fmt.Sprintf("%s in %d", e.Key, e.Partition))
		}
		s, more = keys.share.next()
	}
	slices.Sort(found)
	return found, passes
}

func TestWhichKeysAreStale(t *testing.T) {
	value := func(key string, partition int32, at event.Time) sink.Entry {
		return sink.Entry{Key: []byte(key), Partition: partition, Time: at}
	}
	tombstone := func(key string, partition int32) sink.Entry {
		return sink.Entry{Key: []byte(key), Partition: partition, Time: 5, Removes: true}
	}
	got, _ := sweepOf(t, []sink.Entry{
		value("gone", 0, 9), value("gone", 3, 9),
		value("copied", 0, 1), value("copied", 0, 10),
		value("copied elsewhere", 1, 10), value("copied elsewhere", 2, 1),
		value("deleted", 0, 1), tombstone("deleted", 0),
		value("deleted elsewhere", 0, 1), tombstone("deleted elsewhere", 1),
	}, 1<<20)
	if want := []string{"deleted elsewhere in 0", "gone in 0", "gone in 3"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestALargeTableIsSweptInShares(t *testing.T) {
	var entries []sink.Entry
	var want []string
	for n := range 3000 {
		entries = append(entries, sink.Entry{Key: fmt.Append(nil, n), Time: 1})
	}
	for n := range 3000 {
		if n%3 == 0 {
			want = append(want, fmt.Sprint(n, " in 0"))
		} else {
			entries = append(entries, sink.Entry{Key: fmt.Append(nil, n), Time: 11})
		}
	}
	slices.Sort(want)
	if got, passes := sweepOf(t, entries, 50_000); !slices.Equal(got, want) || passes < 8 {
		t.Errorf("%d passes found %d keys, want %d", passes, len(got), len(want))
	}
}
