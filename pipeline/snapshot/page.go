package snapshot

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"tailrace/checkpoint"
	"tailrace/internal/fault"
	"tailrace/internal/query"
	"tailrace/internal/rawbson"
	"tailrace/pipeline/transform"
)

const maxStoredCursor = 8 << 10

// retryPause is how long to wait after a read that failed. The stream has waited for that read, and gets several times
// as long before the next.
func retryPause(readTime time.Duration) time.Duration {
	return min(max(10*readTime, 500*time.Millisecond), 10*time.Second)
}

// copyPage reads the next page as of the time just before the watermark, and queues its rows at the watermark.
func (s *Snapshotter) copyPage(ctx, reading context.Context, job checkpoint.SnapshotJob) (Wait, error) {
	watermark := s.opts.Watermark
	request := s.pager.request(watermark.ReadTime(), job.Filter)
	started := time.Now()
	page, err := s.opts.Documents.Page(reading, request)
	readTime := time.Since(started)
	if err != nil && ended(reading) {
		return Wait{}, nil
	}
	if err != nil {
		return noWait, s.pageFailed(ctx, job, request, readTime, err)
	}
	s.opts.OnWait(nil)

	// The page has its documents as they were before the watermark's time. If one has changed at that very time, its
	// change is already queued, and the row would undo it. So the whole page is read again at a later time.
	stale := watermark.hasChanged(request.Namespace) &&
		watermark.anyChanged(transform.DocumentHashes(request.Namespace, page.Rows))
	s.pager.lastPageUsable = !stale
	if stale {
		return Wait{ForWatermark: true}, nil
	}

	sinks := s.copyingTo(job)
	of := transform.Copy{Namespace: request.Namespace, SnapshotID: job.SnapshotID(), Serial: job.Current.Serial}
	err = s.opts.Synthesizer.Rows(of, request.At, page.Rows, func(row *transform.Result) error {
		return s.opts.Publisher.AddRow(ctx, sinks, row)
	})
	if err != nil {
		return Wait{}, err
	}
	if err := s.opts.Publisher.FlushRows(ctx); err != nil {
		return Wait{}, err
	}
	s.pager.advance(request, page, readTime, watermark.LastAssigned())
	if s.opts.Rate > 0 {
		s.nextRead = started.Add(time.Duration(page.Scanned) * time.Second / time.Duration(s.opts.Rate))
	}
	if len(page.Cursor) == 0 {
		return noWait, s.endCollection(ctx, job, readToEnd, nil)
	}
	s.notePage(job)
	return noWait, nil
}

// pageFailed deals with a page that could not be read. That never interrupts the stream.
func (s *Snapshotter) pageFailed(
	ctx context.Context, job checkpoint.SnapshotJob, request query.PageRequest, readTime time.Duration, err error,
) error {
	if row, ok := errors.AsType[query.UnreadableRow](err); ok {
		key := cmp.Or(s.opts.Synthesizer.KeyText(request.Namespace, row.Key), "that cannot be shown")
		err = fmt.Errorf("the document in %s with the key %.500s cannot be copied: %w", request.Namespace, key, err)
	}
	switch {
	case fault.IsFatal(err):
		return s.endCollection(ctx, job, cutShort, err)
	case errors.Is(err, query.ErrResultTooLarge):
		s.pager.halve(request)
	default:
		if !errors.Is(err, query.ErrSnapshotUnavailable) {
			s.pager.halve(request) // it may have timed out
		}
		s.nextRead = time.Now().Add(retryPause(readTime))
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
	if !s.mayStore(s.pager.cursor) {
		return
	}
	for _, out := range s.opts.Outputs.Members() {
		if job.IsCopyingTo(out.Name()) {
			out.NotePage(s.opts.Watermark.LastAssigned(), s.pager.progress())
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
		if s.opts.Synthesizer.ExposesID(s.pager.namespace, id.Value()) {
			return false
		}
	}
	return len(cursor) <= maxStoredCursor
}
