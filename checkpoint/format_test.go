package checkpoint

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"tailrace/internal/event"
	"tailrace/internal/rules"
	"tailrace/test/testenv"
)

// tenants returns names that compress as badly as real ones do.
func tenants(n int) (names []string) {
	for i := range n {
		id := sha256.Sum256(fmt.Append(nil, i))
		names = append(names, fmt.Sprintf("tenant_%x.orders", id[:12]))
	}
	return names
}

func roundTrip(t *testing.T, r Record) (encoded []byte) {
	t.Helper()
	encoded, err := encode(r, new(listsCodec))
	testenv.Must(t, err)
	decoded, err := decode(encoded, new(listsCodec))
	testenv.Must(t, err)
	before, _ := json.Marshal(r)
	after, _ := json.Marshal(decoded)
	if string(before) != string(after) {
		t.Error("the record comes back changed")
	}
	return encoded
}

func TestFiveThousandListedCollectionsFitIn256KiB(t *testing.T) {
	names := tenants(5000)
	r := Record{Salt: []byte("salt"), Position: event.Position{Time: 1}}
	// Each reload adds one, and leaves a job that names them all twice.
	for n := len(names) - 12; n < len(names); n++ {
		before, after := rules.Selection{Include: names[:n]}, rules.Selection{Include: names[:n+1]}
		r.SetWatched(after)
		r.SetViews(map[string]View{"nats": {Copied: after}, "kafka": {Copied: after}})
		r.QueueSnapshot(SnapshotJob{Reason: Initial, Select: after, Except: before})
	}
	r.AddGap(Gap{Reason: HistoryLost, Namespaces: names})
	r.NotePublished(names...)

	encoded := roundTrip(t, r)
	head, tail := SplitValue(encoded)
	if len(encoded) > 256<<10 || len(head) > 8<<10 || string(JoinValue(head, tail)) != string(encoded) {
		t.Errorf("the record takes %d bytes, of which %d are written each time", len(encoded), len(head))
	}
}

func TestAnOvergrownRecordOfFormat2OpensAndShrinks(t *testing.T) {
	names := tenants(1200)
	all := rules.Selection{Include: names}
	old := Record{Salt: []byte("salt"), Position: event.Position{Time: 1}, Watched: all, CopiedInFormat2: all}
	old.Sinks = map[string]Sink{"nats": {}}
	old.Gaps = []Gap{{ID: "gap", Reason: HistoryLost, Namespaces: names, Unrepaired: names}}
	ids := slices.Repeat([]bsoncore.Value{{Type: bsoncore.TypeObjectID, Data: make([]byte, 12)}}, 1000)
	moved := rules.Selection{Include: names[:1]}
	old.Snapshots = []SnapshotJob{{ID: "first", Reason: Initial, State: Queued, Select: all, Except: moved}}
	for i := range 50 {
		job := SnapshotJob{ID: fmt.Sprint(i), Reason: Moved, State: Queued, Select: moved, Filter: FilterOf(ids)}
		old.Snapshots = append(old.Snapshots, job)
	}
	body, err := json.Marshal(old)
	testenv.Must(t, err)
	stored, err := json.Marshal(envelope{Format: 2, Checksum: checksum(body, ""), Record: body})
	testenv.Must(t, err)

	r, err := decode(stored, new(listsCodec))
	testenv.Must(t, err)
	if size := len(roundTrip(t, r)); len(stored) < 1<<20 || size > 256<<10 {
		t.Errorf("%d bytes have become %d", len(stored), size)
	}
	if len(r.Snapshots) != 2 || !r.Snapshots[0].Select.Equal(all) || !r.Views["nats"].Copied.Equal(all) {
		t.Fatalf("there are %d jobs, and %d collections", len(r.Snapshots), len(r.Views["nats"].Copied.Include))
	}
	if job := r.Snapshots[1]; !job.Select.Equal(moved) || job.Filter != nil || job.State != Queued {
		t.Errorf("no whole copy stands for the moved documents: %+v", job)
	}
	if !(rules.Selection{Include: r.OpenGaps()[0].Unrepaired}).Has(event.ParseNamespace(names[700])) {
		t.Errorf("the gap has become %+v", r.OpenGaps())
	}
}

func TestANameSetIsASet(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	names := tenants(200)
	var r Record
	var want []string
	for range 3000 {
		name := names[random.IntN(len(names))]
		want = without(want, name)
		if random.IntN(3) == 0 {
			r.ForgetPublished(1, name)
		} else {
			r.NotePublished(name)
			want = append(want, name)
		}
		if r.Published.Has(name) != slices.Contains(want, name) {
			t.Fatalf("it is wrong about %s", name)
		}
	}
	slices.Sort(want)
	if diff := cmp.Diff(want, r.Published.All()); diff != "" || r.Published.Incomplete {
		t.Errorf("incomplete %t, (-want +got):\n%s", r.Published.Incomplete, diff)
	}
	r.NotePublished(tenants(maxNames + 1)...)
	if !r.Published.Incomplete || len(r.Published.All()) != maxNames {
		t.Errorf("it holds %d names, incomplete %t", len(r.Published.All()), r.Published.Incomplete)
	}
}
