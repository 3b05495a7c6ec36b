package pipeline

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"tailrace/checkpoint"
	"tailrace/internal/event"
	"tailrace/internal/fault"
	"tailrace/internal/rules"
	"tailrace/pipeline/output"
	"tailrace/pipeline/snapshot"
	"tailrace/pipeline/transform"
)

// sequencer is the one way onto the outputs. It moves the watermark, gives rows and markers their positions, and sees
// to it that the record is written first wherever a message depends on it. It belongs to the dispatcher's goroutine.
type sequencer struct {
	outputs     *output.Group
	committer   *committer
	watermark   *snapshot.Watermark
	synthesizer *transform.Synthesizer
	listWatched func(context.Context, []rules.Pattern) ([]event.Namespace, error)
	// term is this session's lease term.
	term uint64

	doubts    *snapshot.Doubts
	pending   *pendingWrites
	published *publishedCollections
	keys      *keyWatch
	lookout   *lookout
	orders    event.Orders
	// transactionsAt is the cluster time of the transactions that have not ended, or zero.
	transactionsAt event.Time
	// batchAge is how old the last batch was when it came.
	batchAge time.Duration
}

func (s *sequencer) watermarkTime() event.Time { return s.watermark.Position().Time }

// addEvent passes an event, and adds its change to each output that lacks it.
func (s *sequencer) addEvent(ctx context.Context, result *transform.Result) error {
	change := &result.Change
	if err := s.endTransactionsBefore(ctx, change.Position.Time); err != nil {
		return err
	}
	if result.Publish && change.Op.WholeCollection() {
		if err := s.announceOverlooked(ctx, change); err != nil {
			return err
		}
	}
	s.orders.Pass(change.Position)
	if result.Poison != nil || change.Op == event.Rekey {
		// Rows take the watermark's token into the brokers. This one may hold a key that the rules hide, and recovery
		// takes a token for a change that it can find again.
		passed := *change
		passed.Position = change.Position.StartOfTime()
		s.watermark.Pass(&passed)
	} else {
		s.watermark.Pass(change)
	}
	if change.Transaction != "" {
		s.noteInTransaction(result)
	}
	if result.Poison != nil {
		return s.stopOrSkip(ctx, result, fromOplog, s.lacking(change.Namespace, change), "", result.Poison)
	}
	holds := func(out *output.Output) bool { return out.Holds(change.Position) }
	if result.DoubtIfHeld != nil && slices.ContainsFunc(s.takers(change.Namespace, nil), holds) {
		result.Doubt = result.DoubtIfHeld
	}
	hasRoom := s.doubts.Observe(result)
	if !hasRoom {
		s.noteGap(kindOf(checkpoint.LookupMissed, change.Namespace, s.takers(change.Namespace, nil)), result)
	}
	for _, gap := range result.Gaps {
		// If the event is being read again for one sink, the others may have had it whole, as when its images have
		// expired since.
		concerned := slices.DeleteFunc(s.lacking(gap.Namespace, change), func(out *output.Output) bool {
			return gap.Reason == checkpoint.ImageMissing && !out.GetsImages(gap.Namespace)
		})
		if gap.Reason != checkpoint.KeyChanged || s.published.mayHave(gap.Namespace) {
			s.noteGap(kindOf(gap.Reason, gap.Namespace, concerned), result)
		}
	}
	s.keys.noteEvent(result)
	if !result.Publish {
		return nil
	}
	s.published.note(change)
	s.lookout.examine(change)
	if change.Op.WholeCollection() {
		if err := s.sweepAfter(ctx, change); err != nil {
			return err
		}
	}
	change.Order = s.orders.OfEvent()
	for _, out := range s.outputs.Members() {
		if out.Holds(change.Position) {
			continue
		}
		if err := s.addOrSkip(ctx, out, result, fromOplog); err != nil {
			return err
		}
	}
	return nil
}

// takers returns the members among some sinks that get a collection.
func (s *sequencer) takers(ns event.Namespace, sinks checkpoint.SinkSet) []*output.Output {
	return slices.DeleteFunc(slices.Clone(s.outputs.Members()), func(out *output.Output) bool {
		return !sinks.Has(out.Name()) || !out.View().Selects(ns)
	})
}

// lacking returns the members that get a collection, and are about to get an event.
func (s *sequencer) lacking(ns event.Namespace, change *event.Change) []*output.Output {
	return slices.DeleteFunc(s.takers(ns, nil), func(out *output.Output) bool {
		return out.Holds(change.Position) || !out.Takes(change)
	})
}

func kindOf(reason checkpoint.Reason, ns event.Namespace, outputs []*output.Output) gapKind {
	return gapKind{reason: reason, namespace: ns, sinks: strings.Join(namesOf(outputs), " ")}
}

func namesOf(outputs []*output.Output) (names []string) {
	for _, out := range outputs {
		names = append(names, out.Name())
	}
	return names
}

func (s *sequencer) noteGap(kind gapKind, result *transform.Result) {
	if kind.sinks == "" {
		return
	}
	var keys []string
	if result.Key != nil {
		keys = append(keys, s.synthesizer.KeyText(kind.namespace, result.Key))
	}
	s.pending.noteGap(kind, result.Change.Position, keys...)
}

// AddRow implements snapshot.Publisher.
func (s *sequencer) AddRow(ctx context.Context, sinks checkpoint.SinkSet, row *transform.Result) error {
	row.Change.Position = s.watermark.Assign()
	row.Change.Order = s.orders.At(row.Change.Position)
	if row.Poison != nil {
		return s.stopOrSkip(ctx, row, fromSnapshot, s.takers(row.Change.Namespace, sinks), "", row.Poison)
	}
	s.keys.noteRow(row)
	s.published.note(&row.Change)
	s.lookout.examine(&row.Change)
	for _, out := range s.outputs.Members() {
		if !sinks.Has(out.Name()) {
			continue
		}
		if err := s.addOrSkip(ctx, out, row, fromSnapshot); err != nil {
			return err
		}
	}
	return nil
}

func (s *sequencer) addOrSkip(ctx context.Context, out *output.Output, result *transform.Result, from origin) error {
	if !out.Takes(&result.Change) {
		return nil
	}
	if err := s.makeRoom(ctx, out, &result.Change); err != nil {
		return err
	}
	err := out.Add(ctx, &result.Change)
	if poison := asPoison(err); poison != nil {
		return s.stopOrSkip(ctx, result, from, []*output.Output{out}, out.Name(), poison)
	}
	if err == nil && result.Change.Transaction != "" {
		s.withdrawSkip(&result.Change, out)
	}
	if err == nil && out.Misrouted() {
		s.noteGap(kindOf(checkpoint.ImageMissing, result.Change.Namespace, []*output.Output{out}), result)
	}
	return s.dismissIfFailed(ctx, out, err)
}

// dismissIfFailed lets the others go on without an output whose sink has failed. It returns any other error.
func (s *sequencer) dismissIfFailed(ctx context.Context, out *output.Output, failure error) error {
	if failure == nil || !errors.As(failure, new(output.SinkError)) && !fault.IsFatal(failure) {
		return failure
	}
	err := s.flushOutput(ctx, out)
	out.Leave(failure)
	return err
}

func (s *sequencer) makeRoom(ctx context.Context, out *output.Output, change *event.Change) error {
	if !out.NeedsFlush(change) {
		return nil
	}
	return s.flushOutput(ctx, out)
}

// advanceWatermark says that every event before a time has been added, and queues them. That position has no token, so
// it also lies before a split event of that time whose last fragments are still to come.
func (s *sequencer) advanceWatermark(ctx context.Context, to event.Time) error {
	if err := s.endTransactionsBefore(ctx, to); err != nil {
		return err
	}
	s.watermark.AdvanceTo(to)
	s.published.acknowledged(s.outputs.Position())
	err := s.flushUpTo(ctx, event.Position{Generation: s.watermark.Position().Generation, Time: to})
	if err != nil {
		return err
	}
	// A doubt that found no room is a gap, which the flush has stored by now.
	s.outputs.NoteRecheckFrom(s.doubts.Oldest(s.watermarkTime()))
	return nil
}

// FlushRows implements snapshot.Publisher. The sinks that the rows are not for move past them too, so that the slowest
// sink's position shows when a page has been acknowledged.
func (s *sequencer) FlushRows(ctx context.Context) error {
	return s.flushUpTo(ctx, s.watermark.LastAssigned())
}

// Drain implements snapshot.Publisher.
func (s *sequencer) Drain(ctx context.Context) error {
	if err := s.flush(ctx); err != nil {
		return err
	}
	return s.outputs.Drain(ctx)
}

func (s *sequencer) flushUpTo(ctx context.Context, position event.Position) error {
	if err := s.flush(ctx); err != nil {
		return err
	}
	s.outputs.Advance(position)
	return nil
}

func (s *sequencer) flush(ctx context.Context) error {
	for _, out := range s.outputs.Members() {
		if err := s.flushOutput(ctx, out); err != nil {
			return err
		}
	}
	return nil
}

// flushOutput stores the pending writes before it lets any message go. An event that a sink has is never read
// for that sink again. So if the event went first and the process died, nothing would ever record its gap.
func (s *sequencer) flushOutput(ctx context.Context, out *output.Output) error {
	if !s.pending.empty() {
		store := func(r *checkpoint.Record) { s.pending.storeIn(r, s.outputs.Names()) }
		if err := s.committer.Commit(ctx, store); err != nil {
			return err
		}
		s.pending.clear()
	}
	return out.Flush(ctx, s.batchAge)
}
