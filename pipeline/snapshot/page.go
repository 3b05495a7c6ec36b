package snapshot

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"tailrace/checkpoint"
	"tailrace/internal/event"
	"tailrace/internal/fault"
	"tailrace/internal/query"
	"tailrace/internal/rawbson"
	"tailrace/pipeline/transform"
)

const maxStoredCursor = 8 << 10

// retryPause is how long to wait after a read that failed. A MongoDB that was slow to fail gets longer.
func retryPause(readTime time.Duration) time.Duration {
	return min(max(10*readTime, 500*time.Millisecond), 10*time.Second)
}

// copyPage queues the next rows at the watermark, if they have arrived.
func (s *Snapshotter) copyPage(ctx, reading context.Context, job checkpoint.SnapshotJob) (Wait, error) {
	c := s.copy
	next := s.nextRead(reading, job)
	if !next.endsWithin(c.hold()) {
		c.overlaps = c.overlaps || len(c.inFlight) == 0 && c.counts.Scanned > 0
		return Wait{Ready: s.progress}, nil
	}
	switch {
	case next.err != nil && ended(reading):
		return Wait{}, nil
	case next.err != nil:
		s.stopReading()
		return noWait, s.pageFailed(ctx, job, next)
	case c.changes.all > next.request.At:
		s.stopReading()
		c.overtaken++
		return noWait, nil
	}
	s.opts.OnWait(nil)
	s.takeRead(next)
	rows := c.sift(next)
	if s.opts.Rate == 0 {
		s.readAhead(reading, job.Filter) // so that MongoDB works while these rows are encoded
	}
	if err := s.queueRows(ctx, job, next.request.At, rows); err != nil {
		return Wait{}, err
	}
	switch {
	case len(c.owed) > 0:
	case c.atEnd:
		return noWait, s.endCollection(ctx, job, readToEnd, nil)
	default:
		s.notePage(job)
	}
	return noWait, nil
}

// nextRead returns the read whose rows are to be queued next, and starts it if need be.
func (s *Snapshotter) nextRead(reading context.Context, job checkpoint.SnapshotJob) *read {
	c := s.copy
	if len(c.owed) == 0 {
		s.readAhead(reading, job.Filter)
		return c.ahead[0]
	}
	if c.rereading == nil {
		c.rereading = s.readOwed(reading, job.Filter)
	}
	return c.rereading
}

// takeRead moves past what nextRead has returned.
func (s *Snapshotter) takeRead(r *read) {
	c := s.copy
	if r == c.rereading {
		c.rereading = nil
		c.owed = c.owed[len(r.request.IDs):]
		return
	}
	c.ahead = slices.Delete(c.ahead, 0, 1)
	c.advance(r.request, r.page, r.took)
	c.rereadSize = maxPageSize
	if s.opts.Rate > 0 {
		s.notBefore = r.started.Add(time.Duration(r.page.Scanned) * time.Second / time.Duration(s.opts.Rate))
	}
}

func (s *Snapshotter) queueRows(
	ctx context.Context, job checkpoint.SnapshotJob, readAt event.Time, rows []query.Row,
) error {
	sinks := s.copyingTo(job)
	of := transform.Copy{
		Namespace: s.copy.namespace, SnapshotID: job.SnapshotID(), Serial: job.Current.Serial, Trigger: job.Trigger,
	}
	err := s.opts.Synthesizer.Rows(of, readAt, rows, func(row *transform.Result) error {
		return s.opts.Publisher.AddRow(ctx, sinks, row)
	})
	if err != nil {
		return err
	}
	if err := s.opts.Publisher.FlushRows(ctx); err != nil {
		return err
	}
	s.copy.queued(len(rows), s.opts.Watermark.LastAssigned(), len(s.copy.owed) == 0)
	return nil
}

// pageFailed deals with a read that has failed. That never interrupts the stream.
func (s *Snapshotter) pageFailed(ctx context.Context, job checkpoint.SnapshotJob, failed *read) error {
	request, err := failed.request, failed.err
	if row, ok := errors.AsType[query.UnreadableRow](err); ok {
		key := cmp.Or(s.opts.Synthesizer.KeyText(request.Namespace, row.Key), "that cannot be shown")
		err = fmt.Errorf("the document in %s with the key %.500s cannot be copied: %w", request.Namespace, key, err)
	}
	if fault.IsFatal(err) {
		return s.endCollection(ctx, job, cutShort, err)
	}
	switch { // it was too large, or may have timed out
	case errors.Is(err, query.ErrSnapshotUnavailable):
	case len(request.IDs) > 0:
		s.copy.rereadSize = max(len(request.IDs)/2, 1)
	default:
		s.copy.halve(request)
	}
	if !errors.Is(err, query.ErrResultTooLarge) {
		s.notBefore = time.Now().Add(retryPause(failed.took))
		s.opts.OnWait(fmt.Errorf("the snapshot %s cannot read %s: %w", job.SnapshotID(), request.Namespace, err))
	}
	return nil
}

// notePage has the cursor of the page that was just queued stored, once the sinks have acknowledged it.
//
// After a crash the copy goes on from the stored cursor. If that were the cursor of a page that was only queued, the
// page's rows would be lost, and a whole snapshot_end would then delete their documents downstream. Storing it late
// costs only repeated rows, which do no harm: each is read again as of its new place in the stream.
func (s *Snapshotter) notePage(job checkpoint.SnapshotJob) {
	if !s.mayStore(s.copy.cursor) {
		return
	}
	for _, out := range s.opts.Outputs.Members() {
		if job.IsCopyingTo(out.Name()) {
			out.NotePage(s.opts.Watermark.LastAssigned(), s.copy.progress())
		}
	}
}

// copyingTo returns the members that have the snapshot_begin of the collection under way. It is never nil.
func (s *Snapshotter) copyingTo(job checkpoint.SnapshotJob) checkpoint.SinkSet {
	return slices.DeleteFunc(s.opts.Outputs.Names(), func(name string) bool { return !job.IsCopyingTo(name) })
}

// mayStore keeps a cursor out of the record if it is huge, or has ids that the rules hide and no key would seal.
func (s *Snapshotter) mayStore(cursor []byte) bool {
	for id := range rawbson.Elements(rawbson.Fields(cursor)) {
		if s.opts.Synthesizer.ExposesID(s.copy.namespace, id.Value()) {
			return false
		}
	}
	return len(cursor) <= maxStoredCursor
}
