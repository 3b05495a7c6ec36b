package snapshot

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"tailrace/checkpoint"
	"tailrace/internal/event"
	"tailrace/internal/fault"
	"tailrace/internal/query"
	"tailrace/internal/rules"
	"tailrace/pipeline/transform"
)

const (
	maxRereadDocuments = 1000
	// rereadInterval lets doubts gather, as each round drains the sinks twice.
	rereadInterval = 500 * time.Millisecond
)

// Rereader settles doubts: it reads their documents as of the watermark, and publishes what it finds there. It does not
// queue behind the record's jobs. Like a Snapshotter, it belongs to the dispatcher's goroutine.
//
// Reading by name is safe at the stream's own time, because every rename before that time has been checked against the
// rules. A lookup is made at a later time, and so has to go by the collection's UUID.
type Rereader struct {
	opts   Options
	doubts *Doubts
	// size is how many documents are read at once.
	size int
	// nextRound is when doubts are next looked at, unless they are crowded. nextRead holds in any case.
	nextRound, nextRead time.Time
}

// NewRereader returns a Rereader that has read nothing yet.
func NewRereader(opts Options, doubts *Doubts) *Rereader {
	return &Rereader{opts: opts, doubts: doubts, size: maxRereadDocuments}
}

// Step settles the doubts that are due, and reports whether some are left that wait for the watermark. It needs no
// timer, as the cursor answers at least once a second. The contexts are as for Snapshotter.Step.
func (r *Rereader) Step(ctx, reading context.Context) (waits bool, err error) {
	if r.doubts.order.Len() == 0 {
		r.opts.OnWait(nil)
		return false, nil
	}
	if time.Now().Before(r.nextRound) && !r.doubts.crowded() {
		return false, nil
	}
	for !time.Now().Before(r.nextRead) && !ended(reading) {
		due := r.doubts.due(r.opts.Watermark, r.size)
		if len(due) == 0 {
			return r.doubts.order.Len() > 0, nil
		}
		if err := r.settle(ctx, reading, due); err != nil {
			return false, err
		}
	}
	return false, nil
}

// settle removes doubts only once the sinks have acknowledged their rows. From then on the record may pass the events
// that raised them.
func (r *Rereader) settle(ctx, reading context.Context, due []*doubt) error {
	ns := due[0].namespace
	request := query.PageRequest{
		Namespace: ns,
		At:        r.opts.Watermark.ReadTime(),
		Documents: len(due),
		MaxBytes:  min(r.opts.PageBytes, maxPageBytes),

		WithoutMatch: due[0].match != transform.JudgeRow,
	}
	for _, d := range due {
		request.IDs = append(request.IDs, d.id())
	}
	started := time.Now()
	page, err := r.opts.Documents.Page(reading, request)
	switch {
	case err == nil:
		r.size = min(2*r.size, maxRereadDocuments)
		if due[0].match == transform.Undecided && len(page.Rows) > 0 {
			err = r.giveUp(ctx, due)
		} else {
			err = r.publish(ctx, request, page.Rows, r.gone(due, page.Rows))
		}
	case ended(reading):
		return nil
	case errors.Is(err, query.ErrResultTooLarge):
		r.size = max(len(due)/2, 1)
		return nil
	case fault.IsFatal(err):
		r.opts.Log.Error("documents that a lookup missed cannot be read again", "collection", ns.String(), "cause", err)
		err = r.giveUp(ctx, due)
	default:
		r.nextRead = time.Now().Add(retryPause(time.Since(started)))
		r.opts.OnWait(fmt.Errorf("documents of %s that a lookup missed cannot be read again: %w", ns, err))
		return nil
	}
	if err != nil {
		return err
	}
	for _, d := range due {
		r.doubts.remove(d.doubtKey)
	}
	r.opts.OnWait(nil)
	r.nextRound = time.Now().Add(rereadInterval)
	return nil
}

// gone returns the keys that have no row, and that consumers may still hold.
func (r *Rereader) gone(due []*doubt, rows []query.Row) (keys []bsoncore.Document) {
	identity := func(key bsoncore.Document) string { return transform.IDText(key.Lookup("_id")) }
	if r.opts.Synthesizer.Rules(due[0].namespace).Key == rules.WholeKey {
		identity = func(key bsoncore.Document) string { return string(key) }
	}
	accounted := map[string]bool{}
	for _, row := range rows {
		accounted[identity(row.Key)] = true
	}
	for _, d := range due {
		if key := bsoncore.Document(d.key); d.mayBeGone && !accounted[identity(key)] {
			accounted[identity(key)] = true
			keys = append(keys, key)
		}
	}
	return keys
}

// publish gives each sink a partial snapshot of the rows, with a leave for each key that is gone.
//
// A sink that is in the middle of a copy of that collection gets them as part of it. A snapshot_begin would make its
// consumers forget what they have seen, and the copy's end would then delete all of that.
func (r *Rereader) publish(
	ctx context.Context, request query.PageRequest, rows []query.Row, gone []bsoncore.Document,
) error {
	if len(rows) == 0 && len(gone) == 0 {
		return nil
	}
	own := transform.Copy{Namespace: request.Namespace, SnapshotID: checkpoint.NewID(), Serial: checkpoint.NewID()}
	var copies map[string]transform.Copy
	err := r.opts.Publisher.Announce(ctx, func(record *checkpoint.Record, members []string) []checkpoint.Marker {
		var begins []checkpoint.Marker
		copies = map[string]transform.Copy{}
		for _, name := range members {
			of := own
			switch job := record.Copying(request.Namespace, name); {
			case !record.Views[name].Touches(rules.PatternOf(request.Namespace.String())):
				continue
			case job != nil:
				of.SnapshotID = job.SnapshotID()
			default:
				begins = append(begins, r.marker(event.SnapshotBegin, own, name, 0))
				record.PromiseEnds([]checkpoint.Marker{r.marker(event.SnapshotEnd, own, name, len(rows))})
			}
			copies[name] = of
		}
		return begins
	})
	if err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(copies)) {
		if err := r.addRows(ctx, name, copies[name], request.At, rows, gone); err != nil {
			return err
		}
	}
	if err := r.opts.Publisher.FlushRows(ctx); err != nil {
		return err
	}
	return r.opts.Publisher.Announce(ctx, (*checkpoint.Record).TakePromisedEnds)
}

// addRows puts the leaves first, as the rules may hide what tells an old key from its row's.
func (r *Rereader) addRows(
	ctx context.Context, sink string, of transform.Copy, at event.Time, rows []query.Row, gone []bsoncore.Document,
) error {
	add := func(row *transform.Result) error { return r.opts.Publisher.AddRow(ctx, checkpoint.SinkSet{sink}, row) }
	for _, key := range gone {
		if err := add(r.opts.Synthesizer.Leave(of, at, key)); err != nil {
			return err
		}
	}
	return r.opts.Synthesizer.Rows(of, at, rows, add)
}

func (r *Rereader) marker(op event.Op, of transform.Copy, sink string, rows int) checkpoint.Marker {
	return checkpoint.Marker{
		Op:         op,
		ID:         of.SnapshotID,
		Reason:     checkpoint.Moved,
		Sink:       sink,
		Namespaces: []string{of.Namespace.String()},
		Serial:     of.Serial + string(op),
		Time:       r.opts.Watermark.Position().Time,
		Partial:    true,
		Count:      int64(rows),
	}
}

// giveUp stores a gap in place of doubts whose documents cannot be read.
func (r *Rereader) giveUp(ctx context.Context, due []*doubt) error {
	here := r.opts.Watermark.Position()
	gap := checkpoint.Gap{
		Reason:         checkpoint.LookupMissed,
		Namespaces:     []string{due[0].namespace.String()},
		From:           due[0].raisedAt,
		To:             here.Time,
		RepairableFrom: here.StartOfNextTime(),
	}
	for _, d := range due {
		gap.AddKey(r.opts.Synthesizer.KeyText(d.namespace, bsoncore.Document(d.key)))
	}
	members := r.opts.Outputs.Names()
	return r.opts.Checkpoint.Commit(ctx, func(record *checkpoint.Record) {
		if len(members) > 0 {
			gap.Sinks = record.SetOf(members)
			record.AddGap(gap)
		}
	})
}
