package kafka

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	kafkaconn "tailrace/internal/conn/kafka"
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
	aborted := []partitionID{position}
	for p, end := range written.ends {
		if begins, isOpen := open[p]; isOpen && begins < end.Offset {
			if begins >= written.before[p].Offset {
				aborted = append(aborted, p)
			}
			continue
		}
		if now.ends[p].Offset > end.Offset && w.showsCommit(ctx, p, end.Offset-1, written.producer) {
			return w.mark(ctx, markPosition, kgo.TryCommit, []partitionID{position})
		}
	}
	return w.mark(ctx, markPosition, kgo.TryAbort, aborted)
}

// hangingBatch is what the position topic's part of a hanging transaction says of the rest.
type hangingBatch struct {
	producer int64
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
			batch.producer = record.ProducerID
		}
		return stored.read(record)
	})
	if stamps == 1 && endsWithStamp {
		batch.ends = stored.ends.values
		maps.DeleteFunc(batch.ends, func(p partitionID, end partitionEnd) bool { return end == batch.before[p] })
	}
	return batch, err
}

// showsCommit reports whether a record is a producer's, and was committed. That takes the right to read the topic,
// which publishing does not need.
func (w *writer) showsCommit(ctx context.Context, p partitionID, offset, producer int64) (shows bool) {
	err := w.opts.Cluster.Scan(ctx, p.topic, p.number, max(offset, 0), offset+1, func(record *kgo.Record) error {
		shows = record.Offset == offset && record.ProducerID == producer && !record.Attrs.IsControl()
		return nil
	})
	if err != nil {
		w.opts.Log.Warn("Kafka has lost the end of a transaction, and a topic cannot be read to find it; "+
			"one batch may repeat", "topic", p.topic, "cause", err)
	}
	return shows
}

// endHangingMessages ends the transactions that fencing has left open in the other topics. One that begins before the
// ledger's end of its partition was committed, and any other was not. A partition that was cut back is left to the
// audit.
func (w *writer) endHangingMessages(ctx context.Context) error {
	names := slices.Concat(w.ledger.topics(), w.names.topics(), []string{w.opts.metaTopic(), w.opts.largeTopic()})
	now, err := w.topics.takeCensus(ctx, slices.Compact(slices.Sorted(slices.Values(names))))
	if err != nil {
		return err
	}
	var committed, aborted []partitionID
	for p, begins := range w.topics.openTransactions(ctx, now) {
		switch end := w.ledger.ends.values[p].Offset; {
		case begins >= end:
			aborted = append(aborted, p)
		case now.ends[p].Offset == end:
			committed = append(committed, p)
		}
	}
	if len(committed) > 0 && !w.marked[markCommitted] {
		return w.mark(ctx, markCommitted, kgo.TryCommit, committed)
	}
	if len(aborted) > 0 && !w.marked[markAborted] {
		return w.mark(ctx, markAborted, kgo.TryAbort, aborted)
	}
	return nil
}

// sweptAway returns the partitions whose last committed records lack their marker, and are followed by those of a
// transaction that was aborted, which took both. Only a partition that has had a new leader can be one. It gives up
// at a topic that it cannot read, as publishing does not need that right.
func (w *writer) sweptAway(ctx context.Context, now *census) (lost []partitionID) {
	for p, before := range w.ledger.ends.values {
		end := now.ends[p]
		if end.Offset <= before.Offset+1 || end.Epoch <= before.Epoch {
			continue
		}
		unmarked, err := w.runsOn(ctx, p, before.Offset)
		if err != nil {
			w.opts.Log.Debug("cannot look for a lost marker", "topic", p.topic, "cause", err)
			break
		}
		if unmarked {
			lost = append(lost, p)
		}
	}
	return lost
}

// runsOn reports whether the records before and at an offset are of one transactional producer.
func (w *writer) runsOn(ctx context.Context, p partitionID, offset int64) (bool, error) {
	starts, err := w.client.StartOffsets(ctx, p.topic)
	if err != nil || starts[p.number] >= offset {
		return false, err
	}
	var producers []int64
	err = w.opts.Cluster.ScanUncommitted(ctx, p.topic, p.number, offset-1, offset+1, func(record *kgo.Record) error {
		if record.Offset <= offset && record.Attrs.IsTransactional() && !record.Attrs.IsControl() {
			producers = append(producers, record.ProducerID)
		}
		return nil
	})
	return len(producers) == 2 && producers[0] == producers[1], err
}

// openTransactions returns the offset at which the oldest open transaction begins, for each partition of a census that
// has one.
func (a *topicAdmin) openTransactions(ctx context.Context, c *census) map[partitionID]int64 {
	stable := newCensus()
	a.listEnds(ctx, stable, slices.Collect(maps.Keys(c.ends)), lastStable)
	c.unanswered = cmp.Or(c.unanswered, stable.unanswered)
	open := map[partitionID]int64{}
	for p, end := range stable.ends {
		if end.Offset < c.ends[p].Offset {
			open[p] = end.Offset
		}
	}
	return open
}

// mark runs a transaction without records over some partitions, which leaves only its markers. The client cannot do
// that, so these are Kafka's own requests. It returns errMarked if it succeeds.
func (w *writer) mark(ctx context.Context, step marking, how kgo.TransactionEndTry, partitions []partitionID) error {
	ctx, cancel := context.WithTimeout(ctx, kafkaconn.Timeout)
	defer cancel()
	producer, epoch, err := w.client.ProducerID(ctx)
	if err != nil {
		return err
	}
	add := kmsg.NewPtrAddPartitionsToTxnRequest()
	add.TransactionalID = w.opts.transactionalID()
	add.ProducerID = producer
	add.ProducerEpoch = epoch
	byTopic := map[string][]int32{}
	for _, p := range partitions {
		byTopic[p.topic] = append(byTopic[p.topic], p.number)
	}
	for name, numbers := range byTopic {
		add.Topics = append(add.Topics, kmsg.AddPartitionsToTxnRequestTopic{Topic: name, Partitions: numbers})
	}
	added, err := add.RequestWith(ctx, w.client)
	if err != nil {
		return err
	}
	for _, t := range added.Topics {
		for _, p := range t.Partitions {
			err = errors.Join(err, kerr.ErrorForCode(p.ErrorCode))
		}
	}
	if err != nil {
		return err
	}

	end := kmsg.NewPtrEndTxnRequest()
	end.TransactionalID = add.TransactionalID
	end.ProducerID = producer
	end.ProducerEpoch = epoch
	end.Commit = bool(how)
	ended, err := end.RequestWith(ctx, w.client)
	if err == nil {
		err = kerr.ErrorForCode(ended.ErrorCode)
	}
	if err != nil {
		return err
	}
	w.marked[step] = true
	w.opts.Log.Debug("ended an open transaction", "committed", end.Commit, "partitions", len(partitions))
	return errMarked
}
