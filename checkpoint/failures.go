package checkpoint

import (
	"slices"

	"tailrace/internal/rules"
)

// A failed snapshot stands, in the status and the metrics, until a later one has copied what it could not, or a person
// dismisses it. That other snapshots have run since says nothing about it.

// FailureStands reports whether the job has failed, and consumers still lack what it was to copy.
func (j SnapshotJob) FailureStands() bool { return j.State == Failed && len(j.Failures) > 0 }

func (j *SnapshotJob) noteFailure(namespace string) {
	if j.Failures = union(j.Failures, []string{namespace}); len(j.Failures) > maxRetryNamespaces {
		j.Failures = j.Select.Include
	}
}

// updateFailures takes a job that has just ended. If it is done, what it copied no longer counts against earlier jobs
// that failed at the same work.
func (r *Record) updateFailures(ended *SnapshotJob) {
	if ended.State == Failed && ended.Failures == nil {
		ended.Failures = ended.Select.Include
	}
	if ended.State != Done {
		return
	}
	wasCopied := func(name string) bool {
		pattern := rules.PatternOf(name)
		return ended.Select.Contains(pattern) && !ended.Except.Touches(pattern)
	}
	for i := range r.Snapshots {
		failed := &r.Snapshots[i]
		sameWork := ended.Trigger == failed.Trigger &&
			(!ended.WasFiltered || failed.WasFiltered && ended.Reason == failed.Reason)
		sameSinks := len(except(failed.Sinks.Among(r.SinkNames()), ended.Sinks.Among(r.SinkNames()))) == 0
		if failed.FailureStands() && sameWork && sameSinks {
			failed.Failures = slices.DeleteFunc(slices.Clone(failed.Failures), wasCopied)
		}
	}
}

// DismissFailure takes a failed snapshot out of the status and the metrics, although nothing has made up for it.
func (r *Record) DismissFailure(id string) {
	for i := range r.Snapshots {
		if job := &r.Snapshots[i]; job.SnapshotID() == id && job.State == Failed {
			job.Failures = nil
		}
	}
}

// forgetOldSnapshots keeps the last few that have ended, and apart from those the last few whose failures stand.
func (r *Record) forgetOldSnapshots() {
	for _, stands := range []bool{false, true} {
		r.Snapshots = dropOldest(r.Snapshots, maxFinishedSnapshots, func(old SnapshotJob) bool {
			return !old.isOwed() && old.FailureStands() == stands
		})
	}
}
