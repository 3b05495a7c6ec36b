package pipeline

import (
	"context"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"tailrace/checkpoint"
	"tailrace/internal/event"
)

// deletes publishes one for each of a job's ids that has no document at this
// moment. The ids come from a broker, so they are redacted already.
func (c *copier) deletes(ctx context.Context, job checkpoint.Snapshot) (pause, error) {
	home, ids := c.named(event.ParseNamespace(job.Select.Include[0])), job.IDs()
	if !home.Watched {
		return noPause, c.finish(ctx, job, checkpoint.Cancelled)
	}
	if c.blocked = c.moment.touches(home.Namespace); c.blocked {
		return pause{}, nil
	}
	// Once it is running, no more ids are added to it.
	if job.State == checkpoint.Queued {
		return noPause, c.amend(ctx, job.ID, func(_ *checkpoint.Record, job *checkpoint.Snapshot) { job.State = checkpoint.Running })
	}
	request := event.PageRequest{Namespace: home.Namespace, At: c.moment.Time - 1, Filter: job.Filter, Documents: len(ids) + 1, MaxBytes: c.opts.Buffer}
	existing := map[uint64]bool{}
	for first := true; first || len(request.Cursor) > 0; first = false {
		page, err := c.opts.Source.Page(c.reading, request)
		if event.IsFatal(err) {
			job.Error = err.Error()
			return noPause, c.finish(ctx, job, checkpoint.Done)
		} else if err != nil {
			c.resume = time.Now().Add(retryPause)
			c.report.snapshotWaits(job.ID, err)
			return noPause, nil
		}
		for _, row := range page.Rows {
			existing[documentHash(home.ns, row.Key)] = true
		}
		request.Cursor = page.Cursor
	}
	head := ownFields(nil, event.Delete, request.At, home)
	for _, id := range ids {
		key := bsoncore.NewDocumentBuilder().AppendValue("_id", id).Build()
		change := event.Change{
			ID: c.ids.id(request.At, event.Token(job.ID+string(key))), Op: event.Delete, Namespace: home.Namespace, Document: documentHash(home.ns, key),
			Fields: bsoncore.AppendBooleanElement(bsoncore.AppendDocumentElement(slices.Clip(head), "documentKey", key), "repair", true),
		}
		if !existing[change.Document] {
			if err := c.queue(ctx, job, home, &change); err != nil {
				return pause{}, err
			}
		}
	}
	return noPause, c.finish(ctx, job, checkpoint.Done)
}
