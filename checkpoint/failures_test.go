package checkpoint

import (
	"errors"
	"testing"

	"tailrace/internal/rules"
)

// runSnapshot has a requested job end, after failing in a collection unless that is "".
func runSnapshot(r *Record, job SnapshotJob, pattern, failsIn string) string {
	job.Reason = Requested
	job.Select = rules.Selection{Include: []string{pattern}}
	id := r.QueueSnapshot(job)
	state := Done
	if failsIn != "" {
		r.BeginCollection(id, CollectionProgress{Namespace: failsIn})
		r.EndCollection(id, Counts{}, errors.New("it may not be read"))
		state = Failed
	}
	r.FinishSnapshot(SnapshotJob{ID: id, State: state})
	return id
}

func TestAFailedSnapshotStandsUntilItsCollectionIsCopied(t *testing.T) {
	r := &Record{Sinks: map[string]Sink{"a": {}, "b": {}}}
	failed := runSnapshot(r, SnapshotJob{}, "shop.*", "shop.orders")
	for range 2 * maxFinishedSnapshots {
		runSnapshot(r, SnapshotJob{}, "shop.users", "")
	}
	runSnapshot(r, SnapshotJob{Filter: FilterOf(nil)}, "shop.orders", "")
	runSnapshot(r, SnapshotJob{Sinks: SinkSet{"a"}}, "shop.orders", "")
	runSnapshot(r, SnapshotJob{Trigger: "paid"}, "shop.orders", "")
	if job := r.Snapshot(failed); job == nil || !job.FailureStands() {
		t.Fatalf("the failure is forgotten: %+v", job)
	}
	runSnapshot(r, SnapshotJob{}, "shop.orders", "")
	if r.Snapshot(failed).FailureStands() {
		t.Error("a whole copy has not made up for it")
	}
}

func TestFailedSnapshotsCanBeDismissedAndAreBounded(t *testing.T) {
	r := &Record{}
	var last string
	for range 3 * maxFinishedSnapshots {
		last = runSnapshot(r, SnapshotJob{}, "shop.orders", "shop.orders")
	}
	r.DismissFailure(last)
	if r.Snapshot(last).FailureStands() || len(r.Snapshots) > maxFinishedSnapshots+1 {
		t.Errorf("the record has %+v", r.Snapshots)
	}
}
