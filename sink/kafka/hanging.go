package kafka

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"tailrace/internal/event"
)

// This file ends hanging transactions: those that their coordinator takes for complete, although some partitions lack
// the marker that says how they ended. An unclean election can cut a marker off. A coordinator that restarts before it
// has written the markers skips the partitions that have no leader at that moment, as if they were deleted.
//
// The producer's next marker in such a partition ends the old transaction too, whichever way that had ended. A batch
// could so be aborted in the position topic and committed in the others, and be published twice; or the other way
// round, and be lost. So before it writes anything, Open gives each of these partitions the right marker. The position
// topic comes first, and its ledger then decides for the others.

// errMarked says that markers were written. That has used up the producer's epoch, so Open must begin again.
var errMarked = errors.New("a hanging transaction was ended")

// marking is a step that writes markers. One Open takes each at most once, as another producer's open transaction looks
// like a hanging one, and stays.
type marking int

const (
	markPosition marking = iota
	markCommitted
	markAborted
)

// endHangingPosition ends a transaction that fencing has left open in the position topic.
//
// It commits only if a partition shows that the transaction was committed, as the stamp would otherwise vouch for
// messages that no one gets. If no partition has a marker, aborting in all of them is as good: the batch is published
// again, and seen once.
func (w *writer) endHangingPosition(ctx context.Context) error {
	if w.marked[markPosition] {
		return nil
	}
	position := partitionID{topic: w.positions.name}
	now := newCensus()
	w.topics.listEnds(ctx, now, []partitionID{position}, highWatermark)
	open := w.topics.openTransactions(ctx, now)
	begins, hangs := open[position]
	if now.unanswered != nil || !hangs {
		return now.unanswered
	}
	written, err := w.endsWrittenBetween(ctx, begins, now.ends[position].Offset)
	if err != nil {
		return err
	}
	now, err = w.topics.takeCensus(ctx, written.topics())
	if err != nil {
		return err
	}
	open = w.topics.openTransactions(ctx, now)
	if now.unanswered != nil {
		return now.unanswered
	}
	outcomes, err := w.outcomes(ctx, now, written.ends)
	if err != nil {
		return err
	}
	seen := slices.Collect(maps.Values(outcomes))
	if slices.Contains(seen, committed) {
		return w.mark(ctx, markPosition, kgo.TryCommit, []partitionID{position})
	}
	var stillOpen []partitionID
	for p := range written.ends {
		if begins, isOpen := open[p]; isOpen && begins >= written.before[p].Offset {
			stillOpen = append(stillOpen, p)
		}
	}
	isOpenEverywhere := len(stillOpen) > 0 && len(stillOpen) == len(written.ends)
	if !isOpenEverywhere && !slices.Contains(seen, aborted) {
		w.opts.Log.Warn("Kafka has lost the marker that ended a transaction, and no topic that can be read shows " +
			"how it ended; one batch may repeat")
	}
	return w.mark(ctx, markPosition, kgo.TryAbort, append(stillOpen, position))
}

// hangingBatch is what the position topic's part of a hanging transaction says of the rest.
type hangingBatch struct {
	// ends has the partitions that it wrote to, and before the committed ledger's ends.
	ends, before map[partitionID]partitionEnd
}

func (b hangingBatch) topics() (names []string) {
	for p := range b.ends {
		names = append(names, p.topic)
	}
	return slices.Compact(slices.Sorted(slices.Values(names)))
}

// endsWrittenBetween reads the uncommitted end of the position topic. Without a whole batch there it returns no ends.
func (w *writer) endsWrittenBetween(ctx context.Context, from, end int64) (batch hangingBatch, err error) {
	log, err := w.readPositionLogUpTo(ctx, from)
	if err != nil {
		return batch, err
	}
	stored, err := w.readLedger(ctx, log)
	if err != nil {
		return batch, err
	}
	batch.before = maps.Clone(stored.ends.values)
	stamps, endsWithStamp := 0, false
	err = w.opts.Cluster.ScanUncommitted(ctx, w.positions.name, 0, from, end, func(record *kgo.Record) error {
		endsWithStamp = string(record.Key) == w.opts.Pipeline
		if endsWithStamp {
			stamps++
		}
		return stored.read(record)
	})
	if stamps == 1 && endsWithStamp {
		batch.ends = stored.ends.values
		maps.DeleteFunc(batch.ends, func(p partitionID, end partitionEnd) bool {
			return end.Offset <= batch.before[p].Offset
		})
	}
	return batch, err
}

// endHangingMessages ends the transactions that fencing has left open in the other topics. One that begins before the
// ledger's end of its partition was committed, and any other was not. A partition that was cut back is left to the
// audit. existing is the watched collections.
func (w *writer) endHangingMessages(ctx context.Context, existing []event.Namespace) error {
	names, err := w.possibleTopics(ctx, existing)
	if err != nil {
		return err
	}
	names = append(names, w.ledger.topics()...)
	now, err := w.topics.takeCensus(ctx, slices.Compact(slices.Sorted(slices.Values(names))))
	if err != nil {
		return err
	}
	var toCommit, toAbort []partitionID
	// followed has the ends after which there are more records: another producer's, or of a later transaction.
	followed := map[partitionID]partitionEnd{}
	for p, begins := range w.topics.openTransactions(ctx, now) {
		switch end := w.ledger.ends.values[p]; {
		case begins >= end.Offset:
			toAbort = append(toAbort, p)
		case now.ends[p].Offset == end.Offset:
			toCommit = append(toCommit, p)
		default:
			followed[p] = end
		}
	}
	outcomes, err := w.outcomes(ctx, now, followed)
	if err != nil {
		return err
	}
	for p, how := range outcomes {
		if how == unmarked {
			toCommit = append(toCommit, p)
		} else {
			toAbort = append(toAbort, p) // and the audit reports any committed records that go with it
		}
	}
	if len(toCommit) > 0 && !w.marked[markCommitted] {
		return w.mark(ctx, markCommitted, kgo.TryCommit, toCommit)
	}
	if len(toAbort) > 0 && !w.marked[markAborted] {
		return w.mark(ctx, markAborted, kgo.TryAbort, toAbort)
	}
	w.unexamined = now.incomplete()
	return nil
}

// checkExamined keeps records from a topic that Open could not look at. Their marker could end a hanging transaction.
func (w *writer) checkExamined(records []kgo.Record) error {
	for i := range records {
		if cause := w.unexamined[records[i].Topic]; cause != nil {
			return w.client.Explain("look for open transactions in the topic "+records[i].Topic, cause)
		}
	}
	return nil
}

// sweptAway returns the partitions whose last committed records lost their marker, and were then ended by the abort of
// a later transaction. Only a partition that has had a new leader can be one. If its records turn out to be
// committed, the ledger gets that leader's epoch, so that the next Open does not read them again.
func (w *writer) sweptAway(ctx context.Context, now *census, losses map[partitionID]loss) ([]partitionID, error) {
	suspects := maps.Clone(w.ledger.ends.values)
	maps.DeleteFunc(suspects, func(p partitionID, before partitionEnd) bool {
		_, isLost := losses[p]
		return isLost || now.ends[p].Offset <= before.Offset || now.ends[p].Epoch <= before.Epoch
	})
	outcomes, err := w.outcomes(ctx, now, suspects)
	var swept []partitionID
	for p, how := range outcomes {
		if how == aborted {
			swept = append(swept, p)
		} else if how == committed && now.unanswered == nil {
			end := suspects[p]
			end.Epoch = now.ends[p].Epoch
			w.ledger.ends.set(p, end)
		}
	}
	return swept, err
}

// openTransactions returns the offset at which the oldest open transaction begins, for each partition of a census that
// has one. A partition that does not answer leaves the census.
func (a *topicAdmin) openTransactions(ctx context.Context, c *census) map[partitionID]int64 {
	stable := newCensus()
	a.listEnds(ctx, stable, slices.Collect(maps.Keys(c.ends)), lastStable)
	c.unanswered = cmp.Or(c.unanswered, stable.unanswered)
	maps.DeleteFunc(c.ends, func(p partitionID, _ partitionEnd) bool {
		_, answered := stable.ends[p]
		return !answered
	})
	open := map[partitionID]int64{}
	for p, end := range stable.ends {
		if end.Offset < c.ends[p].Offset {
			open[p] = end.Offset
		}
	}
	return open
}
