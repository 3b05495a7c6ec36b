package checkpoint

import (
	"cmp"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"tailrace/internal/event"
	"tailrace/internal/rules"
)

// These methods keep the record's queue of snapshot jobs. One that is given the id of no job changes nothing.

// These keep the record small.
const (
	maxFinishedSnapshots = 10
	maxRetryNamespaces   = 100
	// From maxSeparateJobs on, automatic jobs for single collections are joined.
	maxSeparateJobs = 50
	// A failed automatic job is kept until it is tried again. At maxFailedJobs that happens at once, which joins them.
	maxFailedJobs = 2 * maxSeparateJobs
)

// Snapshot returns the job with an id, or nil.
func (r *Record) Snapshot(id string) *SnapshotJob {
	return r.findSnapshot(func(job SnapshotJob) bool { return job.ID == id })
}

// SnapshotParts returns the job that people know by an id, with the parts that were split from it.
func (r *Record) SnapshotParts(id string) []SnapshotJob {
	return slices.DeleteFunc(slices.Clone(r.Snapshots), func(job SnapshotJob) bool { return job.SnapshotID() != id })
}

// NextSnapshot returns the job whose turn it is for some sinks, or nil. One that is cancelled does not wait its turn.
func (r *Record) NextSnapshot(sinks SinkSet) *SnapshotJob {
	isDue := func(job SnapshotJob) bool { return !job.Ended() && (sinks == nil || job.Sinks.HasAny(sinks)) }
	if cancelled := r.findSnapshot(func(job SnapshotJob) bool { return job.Cancel && isDue(job) }); cancelled != nil {
		return cancelled
	}
	return r.findSnapshot(isDue)
}

// Copying returns the job that has a collection under way for a sink, or nil.
func (r *Record) Copying(ns event.Namespace, sink string) *SnapshotJob {
	return r.findSnapshot(func(job SnapshotJob) bool {
		return job.Current.Namespace == ns.String() && job.IsCopyingTo(sink)
	})
}

func (r *Record) findSnapshot(match func(SnapshotJob) bool) *SnapshotJob {
	if at := slices.IndexFunc(r.Snapshots, match); at >= 0 {
		return &r.Snapshots[at]
	}
	return nil
}

// QueueSnapshot adds a job, unless the leader itself has queued the same and not begun it. It returns the id of the
// job that will do the work.
func (r *Record) QueueSnapshot(job SnapshotJob) string {
	if r.failedJobs() >= maxFailedJobs {
		r.RetryFailedSnapshots()
	}
	waiting := r.findSnapshot(func(other SnapshotJob) bool {
		willBegin := (other.State == Queued || other.Restart) && !other.Cancel && !other.Ended()
		return willBegin && other.isAutomatic() && job.isAutomatic() && other.sameTarget(job)
	})
	if waiting != nil {
		waiting.NotBefore = event.Later(waiting.NotBefore, job.NotBefore)
		return waiting.ID
	}
	if joined := r.jobToJoin(job); joined != nil {
		joined.Select.Include = union(joined.Select.Include, job.Select.Include)
		joined.NotBefore = event.Later(joined.NotBefore, job.NotBefore)
		return joined.ID
	}
	if job.ID == "" {
		job.ID = NewID()
	}
	job.Created = time.Now().UTC()
	job.State = Queued
	r.forgetOldSnapshots()
	r.Snapshots = append(r.Snapshots, job)
	return job.ID
}

// awaitsRetry reports whether the job has ended with collections that are to be tried again.
func (j SnapshotJob) awaitsRetry() bool { return j.Ended() && j.RetryNamespaces != nil }

func (r *Record) failedJobs() (count int) {
	for _, job := range r.Snapshots {
		if job.awaitsRetry() {
			count++
		}
	}
	return count
}

// jobToJoin returns a queued job that can take on another's collections, if the queue is long.
func (r *Record) jobToJoin(job SnapshotJob) *SnapshotJob {
	isList := func(j SnapshotJob) bool {
		return j.isAutomatic() && j.Except.Include == nil && j.Select.Exclude == nil && j.Select.Only == nil
	}
	if len(r.Snapshots) < maxSeparateJobs || !isList(job) {
		return nil
	}
	return r.findSnapshot(func(other SnapshotJob) bool {
		alike := isList(other) && slices.Equal(other.Sinks, job.Sinks) && other.Reason == job.Reason
		// The leader may already have listed the collections of a job whose turn it is.
		return alike && other.State == Queued && !other.Cancel && !r.isTurnOf(other)
	})
}

// isTurnOf reports whether a job is the next of any of its sinks.
func (r *Record) isTurnOf(job SnapshotJob) bool {
	isNextOf := func(sink string) bool { return r.NextSnapshot(SinkSet{sink}).ID == job.ID }
	return slices.ContainsFunc(job.Sinks.Among(r.SinkNames()), isNextOf)
}

// isAutomatic reports whether the job copies whole collections that nobody asked for.
func (j SnapshotJob) isAutomatic() bool { return j.Reason != Requested && j.Filter == nil }

func (j SnapshotJob) sameTarget(other SnapshotJob) bool {
	return slices.Equal(j.Sinks, other.Sinks) && j.Select.Equal(other.Select) && j.Except.Equal(other.Except)
}

// QueueDocuments adds documents to a job that is like the one given and has not begun, and to as many new ones as they
// need. It returns the jobs' ids.
//
// It takes them all at once to be quick. A change that took longer than the leader leaves between two of its own writes
// would lose every compare-and-swap.
func (r *Record) QueueDocuments(like SnapshotJob, ids ...bsoncore.Value) (jobIDs []string) {
	const maxFilter, typeAndIndex = 16 << 10, 6
	for len(ids) > 0 {
		job := r.findSnapshot(func(job SnapshotJob) bool {
			sameWork := job.Reason == like.Reason && job.Kind == like.Kind &&
				job.RulesFingerprint == like.RulesFingerprint
			hasRoom := job.Filter != nil && len(job.Filter) < maxFilter
			return sameWork && job.sameTarget(like) && hasRoom && job.State == Queued && !job.Cancel
		})
		if job == nil {
			like.Filter = FilterOf(nil)
			job = r.Snapshot(r.QueueSnapshot(like))
		}
		count := 0
		for size := len(job.Filter); count < len(ids) && size < maxFilter; count++ {
			size += typeAndIndex + len(ids[count].Data)
		}
		job.Filter = FilterOf(append(job.IDs(), ids[:count]...))
		job.NotBefore = event.Later(job.NotBefore, like.NotBefore)
		jobIDs = append(jobIDs, job.ID)
		ids = ids[count:]
	}
	return slices.Compact(jobIDs)
}

// RetryFailedSnapshots queues the collections that automatic jobs could not copy.
func (r *Record) RetryFailedSnapshots() {
	var retries []SnapshotJob
	for i := range r.Snapshots {
		job := &r.Snapshots[i]
		if job.awaitsRetry() {
			retry := SnapshotJob{Reason: job.Reason, Select: job.Select, Except: job.Except, Sinks: job.Sinks}
			if !job.RetryAll {
				retry.Select = rules.Selection{Include: job.RetryNamespaces}
				retry.Except = rules.Selection{}
			}
			retries = append(retries, retry)
			job.RetryNamespaces = nil
			job.Failures = nil
		}
	}
	for _, retry := range retries {
		r.QueueSnapshot(retry)
	}
}

// CancelSnapshot asks the leader to end a job, with the parts that were split from it.
func (r *Record) CancelSnapshot(id string) {
	for i := range r.Snapshots {
		if job := &r.Snapshots[i]; job.SnapshotID() == id && !job.Ended() {
			job.Cancel = true
		}
	}
}

// RequestRestart asks the leader to end a job's current collection as partial, and then to begin the job again.
func (r *Record) RequestRestart(id string) {
	if job := r.Snapshot(id); job != nil {
		job.Restart = true
	}
}

// RequeueSnapshot makes a job that has no collection under way forget what it has done.
func (r *Record) RequeueSnapshot(id string) {
	job := r.Snapshot(id)
	if job == nil {
		return
	}
	job.State = Queued
	job.Restart = false
	job.Finished = Counts{}
	job.LastFinished = ""
	job.Error = ""
	job.RetryNamespaces = nil
	job.RetryAll = false
	job.Failures = nil
}

// StartSnapshot makes a queued job run from a position. From then on no documents are added to it.
func (r *Record) StartSnapshot(id string, at event.Position, total int64) {
	job := r.Snapshot(id)
	if job == nil || job.State != Queued {
		return
	}
	job.State = Running
	job.BeganAt = at
	job.Total = total
}

// BeginCollection stores the collection that a job turns to. The same write must add its snapshot_begin.
func (r *Record) BeginCollection(id string, collection CollectionProgress) {
	if job := r.Snapshot(id); job != nil {
		job.Current = collection
	}
}

// SaveProgress takes the last page that each sink has acknowledged. Each copy under way moves on to that of its
// slowest sink.
func (r *Record) SaveProgress(acknowledged map[string]CollectionProgress) {
	for i := range r.Snapshots {
		job := &r.Snapshots[i]
		if page, moved := r.progressOf(*job, acknowledged); moved {
			job.Current.Cursor = page.Cursor
			job.Current.Counts = page.Counts
		}
	}
}

// HasProgress reports whether SaveProgress would change anything.
func (r *Record) HasProgress(acknowledged map[string]CollectionProgress) bool {
	return slices.ContainsFunc(r.Snapshots, func(job SnapshotJob) bool {
		_, moved := r.progressOf(job, acknowledged)
		return moved
	})
}

func (r *Record) progressOf(
	job SnapshotJob, acknowledged map[string]CollectionProgress,
) (slowest CollectionProgress, moved bool) {
	for name := range r.Sinks {
		page := acknowledged[name]
		switch {
		case !job.IsCopyingTo(name):
		case page.Serial != job.Current.Serial || page.Counts.Scanned <= job.Current.Counts.Scanned:
			return slowest, false
		case !moved || page.Counts.Scanned < slowest.Counts.Scanned:
			slowest = page
			moved = true
		}
	}
	return slowest, moved
}

// EndCollection closes the collection that a job is copying. failure is why it could not be copied, or nil. The same
// write must add its snapshot_end.
func (r *Record) EndCollection(id string, counts Counts, failure error) {
	job := r.Snapshot(id)
	if job == nil {
		return
	}
	if failure != nil {
		job.Error = cmp.Or(job.Error, failure.Error())
	}
	if job.Current.SkippedRow {
		job.Error = cmp.Or(job.Error, "a document of "+job.Current.Namespace+" was skipped")
	}
	if failure != nil || job.Current.SkippedRow {
		job.noteFailure(job.Current.Namespace)
	}
	switch {
	case failure == nil || !job.isAutomatic():
	case len(job.RetryNamespaces) < maxRetryNamespaces:
		job.RetryNamespaces = append(slices.Clip(job.RetryNamespaces), job.Current.Namespace)
	default:
		job.RetryAll = true
	}
	job.LastFinished = job.Current.Namespace
	job.Finished = job.Finished.Plus(counts)
	job.Current = CollectionProgress{}
}

// FinishSnapshot stores the state in which a job has ended, with its error and counts. It drops the job's filter,
// whose values may be secret.
func (r *Record) FinishSnapshot(ended SnapshotJob) {
	job := r.Snapshot(ended.ID)
	if job == nil {
		return
	}
	job.State = ended.State
	job.Error = ended.Error
	job.Finished = ended.Finished
	job.EndedAt = time.Now().UTC()
	job.WasFiltered = job.Filter != nil
	job.Filter = nil
	r.updateFailures(job)
}

// NoteSkippedRow keeps the copy of a collection that is under way for a sink from ending as whole.
func (r *Record) NoteSkippedRow(ns event.Namespace, sink string) {
	if job := r.Copying(ns, sink); job != nil {
		job.Current.SkippedRow = true
	}
}

// CopyAgainAfter follows the new gap of one event. If a copy would repair it, and its collection has snapshot = true,
// that copy is queued. A copy that began before a collection or its keys were replaced has rows of two kinds, so it
// must not end as whole.
func (r *Record) CopyAgainAfter(gap Gap) {
	replaced := gap.Reason == CollectionReplaced || gap.Reason == KeyChanged
	if !replaced && gap.Reason != LookupMissed {
		return
	}
	name := gap.Namespaces[0]
	sinks := gap.Sinks.Among(r.SinkNames())
	for i := range r.Snapshots {
		job := &r.Snapshots[i]
		isOlder := job.Current.Namespace == name && job.Current.BeganAt.Compare(gap.RepairableFrom) < 0
		if replaced && isOlder && job.Sinks.HasAny(sinks) {
			job.Current.Replaced = true
			sinks = joined(sinks, job.Sinks.Among(r.SinkNames())) // they all lose this copy
		}
	}
	sinks = slices.DeleteFunc(sinks, func(sink string) bool {
		return !r.Views[sink].Copied.Has(event.ParseNamespace(name))
	})
	if len(sinks) > 0 {
		r.QueueSnapshot(SnapshotJob{
			Reason:    gap.Reason,
			Select:    rules.Selection{Include: []string{name}},
			Sinks:     r.SetOf(sinks),
			NotBefore: gap.RepairableFrom,
		})
	}
}
