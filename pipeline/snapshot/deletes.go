package snapshot

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"tailrace/checkpoint"
	"tailrace/internal/event"
	"tailrace/internal/fault"
	"tailrace/internal/query"
	"tailrace/pipeline/output"
)

// publishDeletes carries out a repair job: it publishes a delete for each of its ids that has no document. verify
// found them absent some time ago, so each is looked for again as of the watermark.
func (s *Snapshotter) publishDeletes(ctx, reading context.Context, job checkpoint.SnapshotJob) error {
	ns := Subject(job)
	at := s.opts.Watermark.ReadTime()
	var ids []bsoncore.Value
	var err error
	hasOtherRules := func(out *output.Output) bool {
		return job.Sinks.Has(out.Name()) && job.RulesFingerprint != s.opts.Synthesizer.RulesFingerprint(out.View(), ns)
	}
	if !slices.ContainsFunc(s.opts.Outputs.Members(), hasOtherRules) {
		ids, err = s.absent(reading, ns, at, job.IDs())
	} else {
		err = fault.Fatalf("the leader has other rules for %s than verify had", ns).
			Fixf("give verify the leader's configuration")
	}
	if fault.IsFatal(err) {
		job.Error = err.Error()
		return s.finish(ctx, job, checkpoint.Failed)
	}
	if err != nil {
		s.notBefore = time.Now().Add(retryPause(0))
		s.opts.OnWait(fmt.Errorf("the repair %s cannot read %s: %w", job.SnapshotID(), ns, err))
		return nil
	}
	s.opts.OnWait(nil)
	for _, id := range ids {
		deletion := s.opts.Synthesizer.RepairDelete(job.SnapshotID(), ns, at, id)
		if err := s.opts.Publisher.AddRow(ctx, job.Sinks, deletion); err != nil {
			return err
		}
	}
	job.Finished.Rows = int64(len(ids))
	return s.finish(ctx, job, checkpoint.Done)
}

// absent returns the ids that have no document. Only MongoDB knows which values it holds equal, as with numbers of two
// types or a collation. So the rows' own ids are not compared: a list that finds anything is halved, and asked again.
func (s *Snapshotter) absent(
	ctx context.Context, ns event.Namespace, at event.Time, ids []bsoncore.Value,
) ([]bsoncore.Value, error) {
	found, err := s.anyExists(ctx, ns, at, ids)
	switch {
	case err != nil:
		return nil, err
	case !found:
		return ids, nil
	case len(ids) == 1:
		return nil, nil
	}
	first, errFirst := s.absent(ctx, ns, at, ids[:len(ids)/2])
	second, errSecond := s.absent(ctx, ns, at, ids[len(ids)/2:])
	return slices.Concat(first, second), cmp.Or(errFirst, errSecond)
}

func (s *Snapshotter) anyExists(
	ctx context.Context, ns event.Namespace, at event.Time, ids []bsoncore.Value,
) (bool, error) {
	request := query.PageRequest{
		Namespace: ns,
		At:        at,
		Filter:    checkpoint.FilterOf(ids),
		Documents: 1,
		MaxBytes:  s.opts.PageBytes,
	}
	for {
		page, err := s.opts.Documents.Page(ctx, request)
		if err != nil || len(page.Rows) > 0 || len(page.Cursor) == 0 {
			return len(page.Rows) > 0, err
		}
		request.Cursor = page.Cursor
	}
}
