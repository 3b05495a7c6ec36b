package snapshot

import (
	"context"
	"log/slog"
	"slices"
	"strings"
	"time"

	"tailrace/checkpoint"
	"tailrace/internal/event"
	"tailrace/internal/fault"
	"tailrace/internal/rules"
)

// These steps move a job from state to state. Each stores the job's new state and its marker in one write, so after a
// crash the job is in one state or the other, and its marker is published exactly once.

func (s *Snapshotter) listCollections(ctx context.Context, job checkpoint.SnapshotJob) error {
	watched, err := s.opts.ListWatched(ctx, rules.PatternsOf(job.Select.Include))
	if err != nil {
		return err
	}
	leftOut := func(ns event.Namespace) bool {
		return !job.Select.Has(ns) || job.Except.Has(ns) || len(s.takers(job, ns)) == 0
	}
	s.collections = slices.DeleteFunc(watched, leftOut)
	s.listedJob = job.ID
	return nil
}

func (s *Snapshotter) beginCollection(ctx, reading context.Context, job checkpoint.SnapshotJob) error {
	ns, _ := nextCollection(job, s.collections)
	if job.State == checkpoint.Queued {
		if job.Total == 0 && len(job.Filter) == 0 {
			job.Total = s.estimateTotal(reading)
		}
		s.opts.Log.Info("the snapshot has begun",
			"snapshot", job.SnapshotID(), "reason", job.Reason,
			"collections", len(s.collections), "documents", job.Total, sinksAttr(job))
	}
	marker := s.newMarker(event.SnapshotBegin, job, ns)
	progress := checkpoint.CollectionProgress{
		Namespace:    ns.String(),
		Serial:       marker.Serial,
		BeganAt:      s.here(),
		FilterDigest: s.opts.Synthesizer.FilterDigest(ns),
	}
	takers := s.takers(job, ns)
	return s.opts.Publisher.Announce(ctx, func(r *checkpoint.Record, members []string) []checkpoint.Marker {
		progress.Sinks = takers.Among(members)
		if len(progress.Sinks) == 0 || !r.ClaimSnapshot(job.ID, members) {
			s.listedJob = "" // the sinks that get the collection have left
			return nil
		}
		r.StartSnapshot(job.ID, s.here(), job.Total)
		r.BeginCollection(job.ID, progress)
		return marker.AddressedTo(r.SetOf(progress.Sinks))
	})
}

// estimateTotal counts what it can in a quarter of a second, as the stream waits meanwhile.
func (s *Snapshotter) estimateTotal(ctx context.Context) (total int64) {
	ctx, cancel := context.WithTimeout(ctx, 250*time.Millisecond)
	defer cancel()
	for _, ns := range s.collections {
		n, _ := s.opts.Documents.Count(ctx, ns, nil) // only the progress shown depends on it
		total += n
	}
	return total
}

func (s *Snapshotter) newMarker(op event.Op, job checkpoint.SnapshotJob, ns event.Namespace) checkpoint.Marker {
	return checkpoint.Marker{
		Op:         op,
		ID:         job.SnapshotID(),
		Reason:     job.Reason,
		Namespaces: []string{ns.String()},
		Serial:     checkpoint.NewID(),
		Time:       s.here().Time,
		Partial:    s.isPartial(job, ns),
	}
}

// isPartial reports whether even a copy that is read to its end would lack documents that consumers rightly have.
func (s *Snapshotter) isPartial(job checkpoint.SnapshotJob, ns event.Namespace) bool {
	return len(job.Filter) > 0 || s.opts.Synthesizer.Rules(ns).Match.JudgesChanges()
}

// ending is how a collection's copy came to its end.
type ending int

const (
	// cutShort is a copy that lacks pages.
	cutShort ending = iota
	// readToEnd is one whose pages were all queued.
	readToEnd
)

// endCollection closes the collection under way. failure is why the rest cannot be read, or nil.
//
// A snapshot_end that is not partial tells consumers to delete every document that they have not seen since the
// snapshot_begin. So it is partial whenever a row may be missing, and only a whole one repairs gaps.
func (s *Snapshotter) endCollection(
	ctx context.Context, job checkpoint.SnapshotJob, how ending, failure error,
) error {
	name := job.Current.Namespace
	s.stopReading()
	counts := s.copy.counts
	s.copy = nil // if this end is not stored, the copy goes on from the record
	marker := s.newMarker(event.SnapshotEnd, job, Subject(job))
	marker.Partial = marker.Partial || how != readToEnd || s.hasSkippedRow(job)
	marker.Count = counts.Rows
	if job.Current.Replaced && job.Reason == checkpoint.Requested {
		failure = fault.Fatalf("%s was replaced during the copy", name).Fixf("ask for it again")
	}
	s.opts.OnWait(nil)
	if failure != nil {
		s.opts.Log.Error("the collection cannot be copied",
			"snapshot", job.SnapshotID(), "collection", name, "cause", failure)
	}
	tables := s.tables(s.copyingTo(job), Subject(job))
	return s.opts.Publisher.Announce(ctx, func(r *checkpoint.Record, members []string) []checkpoint.Marker {
		if !r.ClaimSnapshot(job.ID, members) {
			return nil
		}
		isLeftOut := func(sink string) bool { return !job.IsCopyingTo(sink) }
		sinks := r.SetOf(slices.DeleteFunc(slices.Clone(members), isLeftOut))
		r.EndCollection(job.ID, counts, failure)
		if !marker.Partial {
			for _, table := range checkpoint.SinkSet(members).Among(tables) {
				r.AddSweep(checkpoint.Sweep{Sink: table, Namespace: name, Before: job.Current.BeganAt})
			}
			r.RepairGaps(checkpoint.WholeCopy{
				SnapshotID: job.SnapshotID(),
				Sinks:      sinks,
				BeganAt:    job.Current.BeganAt,
				Has:        func(p rules.Pattern) bool { return p.String() == name },
			})
		}
		return marker.AddressedTo(sinks)
	})
}

// hasSkippedRow asks the record, as the job may be from before the last page.
func (s *Snapshotter) hasSkippedRow(job checkpoint.SnapshotJob) bool {
	stored := s.opts.Checkpoint.Record().Snapshot(job.ID)
	return stored != nil && stored.Current.SkippedRow
}

// finish ends a job. It first waits for the sinks, so that all of a job which the record shows as ended is in them.
func (s *Snapshotter) finish(ctx context.Context, job checkpoint.SnapshotJob, state checkpoint.State) error {
	if job.State == checkpoint.Queued {
		job.BeganAt = s.here()
	}
	job.State = state
	if state == checkpoint.Done && job.Error != "" {
		job.State = checkpoint.Failed
	}
	if err := s.opts.Publisher.Drain(ctx); err != nil {
		return err
	}
	err := s.commit(ctx, job, func(r *checkpoint.Record) {
		r.FinishSnapshot(job)
		if s.copiedEverything(job) {
			// This repairs the gaps that name a pattern, or a collection which no longer exists.
			r.RepairGaps(checkpoint.WholeCopy{
				SnapshotID: job.SnapshotID(),
				Sinks:      r.Snapshot(job.ID).Sinks,
				BeganAt:    job.BeganAt,
				Has:        func(p rules.Pattern) bool { return r.SelectsAllWatched(job.Select, p) },
			})
		}
	})
	if err != nil {
		return err
	}
	if job.LastFinished != "" || job.Reason == checkpoint.Requested {
		s.opts.Log.Info("the snapshot has ended",
			"snapshot", job.SnapshotID(), "state", job.State, "documents", job.Rows(), sinksAttr(job))
	}
	return nil
}

// copiedEverything reports whether a job that has ended made a whole copy of all that it selects.
func (s *Snapshotter) copiedEverything(job checkpoint.SnapshotJob) bool {
	if job.State != checkpoint.Done || len(job.Filter) > 0 || len(job.Except.Include) > 0 {
		return false
	}
	return !slices.ContainsFunc(s.collections, func(ns event.Namespace) bool { return s.isPartial(job, ns) })
}

// sinksAttr is empty, and so left out of the log, if a job is for all sinks.
func sinksAttr(job checkpoint.SnapshotJob) slog.Attr {
	if len(job.Sinks) == 0 {
		return slog.Attr{}
	}
	return slog.String("sink", strings.Join(job.Sinks, ","))
}
