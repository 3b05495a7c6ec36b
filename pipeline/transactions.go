package pipeline

import (
	"context"

	"tailrace/internal/event"
)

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
