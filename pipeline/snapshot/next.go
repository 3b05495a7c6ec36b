// Package snapshot copies collections into the stream, one short step at a time between its events.
//
// Next decides each step without I/O, from the job in the record and the Watermark. A Snapshotter carries it out. Rows
// are read as of the cluster time just before the watermark's, while the stream goes on. They are published at the
// watermark, if their documents have not changed since. So a row never undoes a change that came before it, and never
// has a change that comes after it. That needs no writes to MongoDB.
package snapshot

import (
	"sort"

	"tailrace/checkpoint"
	"tailrace/internal/event"
)

// Action is the next step of a job.
type Action int

const (
	// AwaitWatermark waits until the stream has got further.
	AwaitWatermark Action = iota
	// AwaitTimer waits for the limit on the rate, or for the pause after a failed read.
	AwaitTimer
	// AwaitAcks waits until the sinks have acknowledged an earlier page.
	AwaitAcks

	// Claim leaves the sinks that are not on this cursor a job of their own.
	Claim
	// ListCollections finds the collections that the job is to copy.
	ListCollections
	// BeginCollection publishes the snapshot_begin of the next one.
	BeginCollection
	// ReadPage publishes its next rows, and its snapshot_end after the last.
	ReadPage
	// AbandonCollection publishes a partial snapshot_end for it.
	AbandonCollection

	// StartDeletes closes a repair job's list of ids.
	StartDeletes
	// PublishDeletes deletes those of its ids that have no document.
	PublishDeletes

	// RequestRestart marks the job to begin again.
	RequestRestart
	// Requeue makes a job that is so marked forget what it has done.
	Requeue
	// Finish ends the job as done, or as failed if a collection has failed.
	Finish
	// Cancel ends it as cancelled.
	Cancel
)

// State is everything that a job's next step depends on.
type State struct {
	Job       checkpoint.SnapshotJob
	Watermark *Watermark
	// Shared says that the job is also for sinks that are on another cursor, or on none.
	Shared bool
	// Throttled says that it is too early to read again.
	Throttled bool

	// Collections is what the job is to copy, in order, if Listed is set.
	Collections []event.Namespace
	Listed      bool
	// Sweeps says that a table is to be swept after the next collection's copy, and SweepMustWait that the record has
	// no room for that yet, or that the table may have messages from later than the watermark.
	Sweeps, SweepMustWait bool

	// The rest is about the job's Subject. Watched and FilterDigest are as the rules say now.
	Watched      bool
	FilterDigest string
	// PagesInFlight counts the pages that some sink has not acknowledged.
	PagesInFlight int
	// OwesJustChanged says that a document which is to be read again has changed at the watermark's own time.
	OwesJustChanged bool
}

// maxPagesInFlight bounds how long a live change waits behind rows.
const maxPagesInFlight = 3

// Subject returns the collection that a job is working on, or the zero namespace between two collections.
func Subject(job checkpoint.SnapshotJob) event.Namespace {
	if job.Kind == checkpoint.DeleteAbsent {
		return event.ParseNamespace(job.Select.Include[0])
	}
	return event.ParseNamespace(job.Current.Namespace)
}

// Next returns what to do for a job that has not ended.
func Next(s State) Action {
	job := s.Job
	switch {
	case s.Shared:
		return Claim
	// Every snapshot_begin gets its snapshot_end before anything else happens to the job.
	case job.Copying() && (job.Cancel || job.Restart || job.Current.Replaced || !s.Watched):
		return AbandonCollection
	case job.Copying() && job.Current.FilterDigest != s.FilterDigest:
		return RequestRestart
	case job.Cancel:
		return Cancel
	case job.Restart:
		return Requeue
	case !s.Watermark.caughtUp() || s.Watermark.Position().Compare(job.NotBefore) < 0:
		return AwaitWatermark
	case s.Throttled:
		return AwaitTimer
	case job.Kind == checkpoint.DeleteAbsent:
		return nextForDeletes(s)
	case job.Copying():
		return nextForPage(s)
	}
	return nextBetweenCollections(s)
}

func nextBetweenCollections(s State) Action {
	if !s.Listed {
		return ListCollections
	}
	ns, found := nextCollection(s.Job, s.Collections)
	switch {
	case !found:
		return Finish
	case s.Watermark.hasChanged(ns):
		// A document that was just inserted would have no row, as rows are read as of the time before, and no change
		// after the marker either. A consumer would delete it at the end of the copy.
		return AwaitWatermark
	case s.SweepMustWait, s.Sweeps && s.Job.State == checkpoint.Queued && s.Watermark.hasRows():
		// A sweep tells this copy's rows from an earlier job's by their times alone.
		return AwaitWatermark
	}
	return BeginCollection
}

// nextCollection returns the first collection that the job has not finished.
func nextCollection(job checkpoint.SnapshotJob, collections []event.Namespace) (event.Namespace, bool) {
	at := sort.Search(len(collections), func(i int) bool { return collections[i].String() > job.LastFinished })
	if at == len(collections) {
		return event.Namespace{}, false
	}
	return collections[at], true
}

// nextForPage lets a page be read although some documents have changed at the watermark's time, as it will seldom have
// one of them. One that it does have is read again at a time at which it has not changed yet.
func nextForPage(s State) Action {
	ns := Subject(s.Job)
	switch {
	case s.PagesInFlight >= maxPagesInFlight:
		return AwaitAcks
	case s.Watermark.allMayHaveChanged(ns), s.OwesJustChanged:
		return AwaitWatermark
	}
	return ReadPage
}

func nextForDeletes(s State) Action {
	switch {
	case !s.Watched:
		return Cancel
	case s.Watermark.hasChanged(Subject(s.Job)):
		// A document that was just inserted would look absent.
		return AwaitWatermark
	case s.Job.State == checkpoint.Queued:
		return StartDeletes
	}
	return PublishDeletes
}
