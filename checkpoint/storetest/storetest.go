// Package storetest is the conformance suite of checkpoint.Store.
package storetest

import (
	"bytes"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"tailrace/checkpoint"
	"tailrace/internal/event"
	"tailrace/internal/fault"
	"tailrace/internal/rules"
	"tailrace/test/testenv"
)

// Run tests a kind of store. Each call of create returns a new, empty one, and
// a function that closes it and opens it again, as a restart would.
func Run(t *testing.T, create func(*testing.T) (checkpoint.Store, func() checkpoint.Store)) {
	t.Helper()
	for name, test := range map[string]func(*testing.T, checkpoint.Store, func() checkpoint.Store){
		"compare and swap":                      compareAndSwap,
		"one of many rivals wins":               oneRivalWins,
		"a record survives a restart":           recordSurvives,
		"long lists are kept, and can change":   listsSurvive,
		"a bad record is refused and left":      badRecordIsLeft,
		"a lost lease cannot move a checkpoint": lostLease,
	} {
		t.Run(name, func(t *testing.T) {
			store, reopen := create(t)
			test(t, store, reopen)
		})
	}
}

func want(t *testing.T, store checkpoint.Store, value string, revision checkpoint.Revision) {
	t.Helper()
	got, gotRevision, err := store.Load(t.Context())
	if err != nil || string(got) != value || gotRevision != revision {
		t.Fatalf("got %q at %d (%v), want %q at %d", got, gotRevision, err, value, revision)
	}
}

func save(t *testing.T, store checkpoint.Store, value string, expected checkpoint.Revision) checkpoint.Revision {
	t.Helper()
	revision, err := store.Save(t.Context(), []byte(value), expected)
	testenv.Must(t, err)
	return revision
}

func conflicts(t *testing.T, store checkpoint.Store, expected checkpoint.Revision) {
	t.Helper()
	if _, err := store.Save(t.Context(), []byte("refused"), expected); !errors.Is(err, checkpoint.ErrConflict) {
		t.Fatalf("a save at revision %d gave %v", expected, err)
	}
}

func compareAndSwap(t *testing.T, store checkpoint.Store, reopen func() checkpoint.Store) {
	want(t, store, "", 0)
	conflicts(t, store, 7)
	first := save(t, store, "one", 0)
	conflicts(t, store, 0)
	second := save(t, store, "two", first)
	conflicts(t, store, first)
	want(t, reopen(), "two", second)
}

func oneRivalWins(t *testing.T, store checkpoint.Store, _ func() checkpoint.Store) {
	var revision checkpoint.Revision
	for round := range 5 {
		var rivals sync.WaitGroup
		var winners atomic.Int32
		for rival := range 8 {
			rivals.Go(func() {
				if _, err := store.Save(t.Context(), fmt.Append(nil, round, rival), revision); err == nil {
					winners.Add(1)
				} else if !errors.Is(err, checkpoint.ErrConflict) {
					t.Error(err)
				}
			})
		}
		rivals.Wait()
		if winners.Load() != 1 {
			t.Fatalf("round %d had %d winners", round, winners.Load())
		}
		var err error
		_, revision, err = store.Load(t.Context())
		testenv.Must(t, err)
	}
}

func newLeader(store checkpoint.Store) *checkpoint.Leader {
	return checkpoint.NewLeader(store, checkpoint.Options{Name: "test", LeaseTTL: 200 * time.Millisecond})
}

var position = event.Position{Generation: 1, Time: 77, Token: "\x00\xff token", Count: 3}

func recordSurvives(t *testing.T, store checkpoint.Store, reopen func() checkpoint.Store) {
	before := newLeader(store)
	testenv.Must(t, before.Create(t.Context(), checkpoint.Source{ID: "cluster"}, event.Position{Time: 5}))
	sinks := map[string]checkpoint.Sink{
		"slow": {Position: position, Sequence: 9},
		"fast": {Position: event.Position{Generation: 1, Time: 99}},
	}
	testenv.Must(t, before.Commit(t.Context(), func(r *checkpoint.Record) {
		r.SetSinks(sinks, []string{"fast", "slow"})
	}))

	after := newLeader(reopen())
	exists, err := after.Load(t.Context())
	got := after.Record()
	if err != nil || !exists || got.Position != position || got.Sinks["slow"] != sinks["slow"] || got.Version != 2 ||
		got.Source.ID != "cluster" || !bytes.Equal(got.Salt, before.Record().Salt) {
		t.Fatalf("got %+v, %v", got, err)
	}
}

func listsSurvive(t *testing.T, store checkpoint.Store, _ func() checkpoint.Store) {
	leader := newLeader(store)
	testenv.Must(t, leader.Create(t.Context(), checkpoint.Source{}, event.Position{Time: 5}))
	for _, collections := range []int{100, 100, 200, 1} {
		var watched rules.Selection
		for i := range collections {
			watched.Include = append(watched.Include, fmt.Sprint("shop.c", i))
		}
		testenv.Must(t, leader.Commit(t.Context(), func(r *checkpoint.Record) { r.SetWatched(watched) }))
		reader := newLeader(store)
		_, err := reader.Load(t.Context())
		if got := reader.Record(); err != nil || !got.Watched.Equal(watched) || got.Version != leader.Record().Version {
			t.Fatalf("of %d collections, got %d at the version %d (%v)",
				collections, len(got.Watched.Include), got.Version, err)
		}
	}
}

func badRecordIsLeft(t *testing.T, store checkpoint.Store, _ func() checkpoint.Store) {
	testenv.Must(t, newLeader(store).Create(t.Context(), checkpoint.Source{}, event.Position{Time: 5}))
	good, revision, err := store.Load(t.Context())
	testenv.Must(t, err)
	for bad, message := range map[string]string{
		"":                         "damaged",
		"{}":                       "damaged",
		string(good[:len(good)/2]): "damaged",
		string(bytes.Replace(good, []byte("0000000000000005"), []byte("0000000000000009"), 1)): "checksum",
		string(bytes.Replace(good, []byte(`"format":3`), []byte(`"format":99`), 1)):            "newer Tailrace",
	} {
		revision = save(t, store, bad, revision)
		_, err := newLeader(store).Load(t.Context())
		if !fault.IsFatal(err) {
			t.Fatalf("%q gave %v", bad, err)
		}
		testenv.Contains(t, err.Error(), message, store.String())
		want(t, store, bad, revision)
	}
}

func lostLease(t *testing.T, store checkpoint.Store, _ func() checkpoint.Store) {
	old, successor := newLeader(store), newLeader(store)
	testenv.Must(t, old.Create(t.Context(), checkpoint.Source{}, event.Position{Time: 5}))
	testenv.Eventually(t, func() error {
		_, errLoad := successor.Load(t.Context())
		if held, err := successor.Acquire(t.Context()); !held {
			return errors.Join(errors.New("the lease is not free"), errLoad, err)
		}
		return nil
	})
	if old.LeaseValid() {
		t.Error("both hold the lease")
	}
	err := old.Commit(t.Context(), func(r *checkpoint.Record) { r.Position = position })
	if !errors.Is(err, checkpoint.ErrLeaseLost) {
		t.Fatalf("the old holder's write gave %v", err)
	}
	testenv.Must(t, successor.Release(t.Context()))
	_, errLoad := old.Load(t.Context())
	held, err := old.Acquire(t.Context())
	got := old.Record()
	if errors.Join(errLoad, err) != nil || !held || got.Lease.Term != 3 || got.Position.Time != 5 {
		t.Fatalf("after a release: held %v, record %+v, %v", held, got, errors.Join(errLoad, err))
	}
}
