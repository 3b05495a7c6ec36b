package file_test

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"tailrace/checkpoint"
	"tailrace/checkpoint/file"
	"tailrace/checkpoint/storetest"
	"tailrace/internal/event"
	"tailrace/internal/fault"
	"tailrace/internal/seal"
	"tailrace/test/testenv"
)

func open(t *testing.T, path string) *file.Store {
	t.Helper()
	store, err := file.Open(path, "test")
	testenv.Must(t, err)
	t.Cleanup(store.Close)
	return store
}

func TestConformance(t *testing.T) {
	storetest.Run(t, func(t *testing.T) (checkpoint.Store, func() checkpoint.Store) {
		path := filepath.Join(t.TempDir(), "new", "checkpoint.json")
		store := open(t, path)
		return store, func() checkpoint.Store {
			store.Close()
			return open(t, path)
		}
	})
}

func TestASecondInstanceIsRefused(t *testing.T) {
	dir := t.TempDir()
	open(t, dir)
	if _, err := file.Open(filepath.Join(dir, "test.json"), "test"); !fault.IsFatal(err) {
		t.Errorf("got %v", err)
	}
}

// testdata/format1.json must open in every later version.
func TestFormat1(t *testing.T) {
	data, err := os.ReadFile("testdata/format1.json")
	testenv.Must(t, err)
	path := filepath.Join(t.TempDir(), "checkpoint.json")
	testenv.Must(t, os.WriteFile(path, data, 0o600))
	store := open(t, path)
	reader := checkpoint.NewClient(store, checkpoint.Options{Name: "tailrace", LeaseTTL: time.Second})
	_, err = reader.Load(t.Context())
	testenv.Must(t, err)
	got := reader.Record()
	position := event.Position{Generation: 1, Time: 0x6b2e040200000013, Token: "token"}
	want(t, "the position", got.Position, position)
	want(t, "the sink's position", got.Sinks["nats"].Position, position)
	want(t, "the sink's sequence", got.Sinks["nats"].Sequence, 12)
	want(t, "the salt", string(got.Salt), "salt")
	want(t, "the term", got.Lease.Term, 2)

	other := checkpoint.NewClient(store, checkpoint.Options{Name: "other"})
	if _, err := other.Load(t.Context()); !fault.IsFatal(err) {
		t.Errorf("another pipeline's load gave %v", err)
	}
}

// testdata/format2.json must open in every later version.
func TestFormat2(t *testing.T) {
	keys, err := seal.NewKeyring("the key of the stored example, 32 bytes")
	testenv.Must(t, err)
	store := file.Visit("testdata/format2.json", "tailrace")
	reader := checkpoint.NewClient(store, checkpoint.Options{Name: "tailrace", Keys: keys})
	_, err = reader.Load(t.Context())
	testenv.Must(t, err)
	got := reader.Record()
	want(t, "the token", got.Position.Token, "token")
	want(t, "the last seen event's time", got.LastSeenEvent.Time, 5)
	want(t, "the reset's time", got.ResetTo, 9)
	want(t, "shop.orders is copied", got.Views["nats"].Copied.Has(event.ParseNamespace("shop.orders")), true)
	want(t, "the marker's position", got.Markers[0].Position, got.Position.Next())
	want(t, "the audit's author", got.Audit[0].By, "me")

	job := got.NextSnapshot(nil)
	want(t, "the snapshot's filter", string(job.Filter), "filter")
	want(t, "the snapshot's cursor", string(job.Current.Cursor), "cursor")
	want(t, "the snapshot's rows", job.Rows(), 3)

	gap := got.OpenGaps()[0]
	want(t, "the gap's repair", gap.RepairCommand(), "tailrace snapshot shop.orders")
	want(t, "the gap's key", gap.Keys[0], `{"_id":1}`)
}

// testdata/format3.json must open in every later version.
func TestFormat3(t *testing.T) {
	keys, err := seal.NewKeyring("the key of the stored example, 32 bytes")
	testenv.Must(t, err)
	store := file.Visit("testdata/format3.json", "tailrace")
	reader := checkpoint.NewClient(store, checkpoint.Options{Name: "tailrace", Keys: keys})
	_, err = reader.Load(t.Context())
	testenv.Must(t, err)
	got := reader.Record()
	want(t, "the token", got.Position.Token, "token")
	want(t, "the absent sink's token", got.AbsentSinks["kafka"].Last.Position.Token, "token")
	want(t, "the time to recheck from", got.Sinks["nats"].RecheckFrom, 4)
	want(t, "the reset skips", got.ResetSkips, true)
	want(t, "the copied collections", len(got.Views["nats"].Copied.Include), 100)
	want(t, "the snapshot's collections", len(got.NextSnapshot(nil).Select.Include), 100)
	want(t, "the published collections", len(got.Published.All()), 100)
	want(t, "the digest of a where", got.Views["nats"].Filters.For(event.ParseNamespace("shop.c1")), "digest")
	want(t, "the poison's key", got.StopOf("nats").Key, `{"_id":1}`)
	want(t, "the sink that was never opened", got.Sinks["search"].Unopened.Ever, true)
	want(t, "the gap's repair", got.OpenGaps()[0].RepairCommand(), "tailrace snapshot shop.c1 --sink nats")
	want(t, "the promised marker", got.PromisedEnds[0].Op, event.SnapshotEnd)
}

func want[T comparable](t *testing.T, what string, got, expected T) {
	t.Helper()
	if got != expected {
		t.Errorf("%s: got %v, want %v", what, got, expected)
	}
}
