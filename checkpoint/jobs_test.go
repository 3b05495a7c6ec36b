package checkpoint

import (
	"errors"
	"fmt"
	"slices"
	"testing"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"tailrace/internal/event"
	"tailrace/internal/rules"
)

func TestCopiesThatKeepFailingAreNeitherForgottenNorPiledUp(t *testing.T) {
	const collections = 1000
	r := &Record{Sinks: map[string]Sink{"nats": {}}}
	r.SetViews(map[string]View{"nats": {Copied: rules.Selection{Include: []string{"shop.*"}}}})
	for i := range 2 * collections {
		name := fmt.Sprint("shop.report", i%collections)
		r.CopyAgainAfter(Gap{Reason: CollectionReplaced, Namespaces: []string{name}})
		job := *r.NextSnapshot(nil)
		r.StartSnapshot(job.ID, event.Position{}, 0)
		for _, ns := range job.Select.Include {
			r.BeginCollection(job.ID, CollectionProgress{Namespace: ns})
			r.EndCollection(job.ID, Counts{}, errors.New("it cannot be copied"))
		}
		job.State = Failed
		r.FinishSnapshot(job)
		if len(r.Snapshots) > 2*maxFailedJobs {
			t.Fatalf("after %d failures there are %d jobs", i, len(r.Snapshots))
		}
	}
	r.RetryFailedSnapshots()
	var owed []string
	for _, job := range r.Snapshots {
		if !job.Ended() {
			owed = append(owed, job.Select.Include...)
		}
	}
	if got := len(slices.Compact(slices.Sorted(slices.Values(owed)))); got != collections {
		t.Errorf("%d collections are still to be copied", got)
	}
}

func TestManyDocumentsAreQueuedInFewStepsAndSmallJobs(t *testing.T) {
	ids := make([]bsoncore.Value, 5000)
	for i := range ids {
		ids[i] = bsoncore.Value{Type: bsoncore.TypeInt32, Data: bsoncore.AppendInt32(nil, int32(i))}
	}
	var r *Record
	allocations := testing.AllocsPerRun(1, func() {
		r = &Record{}
		r.QueueDocuments(SnapshotJob{Reason: Repair}, ids...)
	})
	var queued []bsoncore.Value
	for _, job := range r.Snapshots {
		queued = append(queued, job.IDs()...)
		if len(job.Filter) > 17<<10 {
			t.Errorf("a filter has %d bytes", len(job.Filter))
		}
	}
	if !slices.EqualFunc(queued, ids, bsoncore.Value.Equal) || allocations > float64(5*len(ids)) {
		t.Errorf("%d ids are queued, in %.0f allocations", len(queued), allocations)
	}
}
