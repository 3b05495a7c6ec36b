package pipeline

import (
	"context"

	"tailrace/checkpoint"
	"tailrace/internal/event"
	"tailrace/pipeline/output"
	"tailrace/pipeline/transform"
)

// noteInTransaction notes that a change's transaction is open, and counts the change for each output that it will not
// be added to.
func (s *sequencer) noteInTransaction(result *transform.Result) {
	change := &result.Change
	s.transactionsAt = change.Position.Time
	for _, out := range s.outputs.Members() {
		switch holds := out.Holds(change.Position); {
		case holds && !s.wasSkipped(result, out):
			out.CountHeld(change)
		case holds || result.Poison != nil:
			out.CountSkipped(change)
		}
	}
}

// wasSkipped reports whether an output has passed a change without publishing it.
func (s *sequencer) wasSkipped(result *transform.Result, out *output.Output) bool {
	poison := checkpoint.Poison{ID: result.Change.ID}
	if result.Poison == nil {
		poison.Sink = out.Name()
	}
	return s.committer.Record().Skips(poison)
}

// withdrawSkip forgets any request to skip a change that an output has taken after all. A person may have both skipped
// it and cured its fault, and after a restart that request would mislead wasSkipped.
func (s *sequencer) withdrawSkip(change *event.Change, out *output.Output) {
	if poison := (checkpoint.Poison{ID: change.ID, Sink: out.Name()}); s.committer.Record().Skips(poison) {
		s.pending.needlessSkips = append(s.pending.needlessSkips, poison)
	}
}

// endTransactionsBefore says that the cursor has brought every event before a time. A transaction's events share one
// cluster time, so those of an earlier one are complete.
//
// The ends go after every event of their time. That position is the same however often the events are read, so a sink's
// tail shows whether it has them.
func (s *sequencer) endTransactionsBefore(ctx context.Context, at event.Time) error {
	if s.transactionsAt == 0 || at <= s.transactionsAt {
		return nil
	}
	end := event.Position{Generation: s.watermark.Position().Generation, Time: s.transactionsAt, Token: event.LastToken}
	s.transactionsAt = 0
	s.watermark.PassEnd(end)
	for _, out := range s.outputs.Members() {
		if err := s.dismissIfFailed(ctx, out, out.EndTransactions(ctx, end, s.orders.At(end))); err != nil {
			return err
		}
	}
	return nil
}
