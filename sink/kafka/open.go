package kafka

import (
	"context"
	"errors"
	"maps"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	kafkaconn "tailrace/internal/conn/kafka"
	"tailrace/internal/event"
	"tailrace/sink"
)

// open fences earlier writers, and then reads the tail and looks for losses. existing is the watched collections.
//
// The order matters. Asking for a producer id under the pipeline's transactional id ends a predecessor's open
// transaction, and makes Kafka refuse all its later ones. Only then is the newest committed stamp final. If the tail
// were read first, a paused predecessor could commit in between, and this writer would repeat that transaction.
// At least once there is no transactional id, and so no fence.
func (w *writer) open(ctx context.Context, existing []event.Namespace) (tail sink.Tail, err error) {
	w.positions, err = w.topics.ensure(ctx, w.opts.positionTopic(), positionSpec)
	if err != nil {
		return tail, err
	}
	if err := checkPositionTopic(w.positions); err != nil {
		return tail, err
	}
	if err := w.startProducer(ctx); err != nil {
		return tail, err
	}
	transactional := w.opts.Delivery == sink.ExactlyOnce
	if transactional {
		if err := w.endHangingPosition(ctx); err != nil {
			return tail, w.client.Explain("end an open transaction in the topic "+w.positions.name, err)
		}
	}
	log, err := w.readAsOnlyWriter(ctx)
	if err == nil {
		w.ledger, err = w.readLedger(ctx, log)
	}
	if err != nil {
		return tail, w.client.Explain("read the topic "+w.positions.name, err)
	}
	tail = log.tail
	w.sequence = log.committedEnd

	// A stamp without a ledger does not say which records it vouches for.
	if transactional && (w.ledger.from != noLedger || tail.Stamp == "") {
		if err := w.endHangingMessages(ctx, existing); err != nil {
			return tail, w.client.Explain("end an open transaction", err)
		}
	}
	adopts := w.ledger.from == noLedger || tail.Sequence == 0
	if adopts {
		filled, err := w.adopt(ctx, existing)
		if err != nil {
			return tail, err
		}
		if filled != "" && tail.Sequence == 0 {
			tail.Remains = "the topic " + filled
		}
	}
	if err := w.auditLedger(ctx, log.writer != "" && !adopts); err != nil {
		return tail, err
	}
	w.names.countFromDocuments(maps.Keys(w.ledger.tenants.values))
	tail.Lost = w.ledger.lost()
	w.lossesReported = len(tail.Lost) > 0

	// The first batch may be days away. Without a stamp there is nothing yet that the ledger would have to vouch for.
	if tail.Stamp != "" && (w.ledger.changed() || log.writer != w.opts.transactionalID()) {
		writeLedger := func(ctx context.Context) error { return w.writePosition(ctx, closingKey, []byte{}) }
		if err := w.transact(ctx, writeLedger); err != nil {
			return tail, w.slowDown(batch{}, err)
		}
	}
	return tail, nil
}

func (w *writer) startProducer(ctx context.Context) error {
	starting, cancel := context.WithTimeout(ctx, kafkaconn.Timeout)
	defer cancel()
	// A cluster without transactions may still hand out a producer id.
	if w.opts.Delivery == sink.ExactlyOnce && w.topics.lacksTransactions(starting) {
		return w.opts.noTransactions()
	}
	_, _, err := w.client.ProducerID(starting)
	switch {
	case err == nil:
		return nil
	case errors.Is(err, kerr.InvalidTransactionTimeout):
		return errShortTransactions
	case w.opts.Delivery == sink.ExactlyOnce:
		if cause := w.topics.whyNoTransactions(ctx); cause != nil {
			return cause
		}
	}
	return w.client.Explain("start a producer", err)
}

// readAsOnlyWriter reads the position topic's end. If the last writer had another transactional id, our own has not
// fenced it. So that id is fenced too, and the end is read again.
func (w *writer) readAsOnlyWriter(ctx context.Context) (positionLog, error) {
	log, err := w.readPositionLog(ctx)
	if err != nil || log.writer == "" || log.writer == w.opts.transactionalID() {
		return log, err
	}
	former, err := kafkaconn.Dial(ctx, w.opts.Cluster, kgo.TransactionalID(log.writer))
	if err != nil {
		return log, err
	}
	defer former.Close()
	fencing, cancel := context.WithTimeout(ctx, kafkaconn.Timeout)
	defer cancel()
	_, _, err = former.ProducerID(fencing)
	if errors.Is(err, kerr.TransactionalIDAuthorizationFailed) {
		// An id is often changed because the old one is no longer allowed, so this cannot be a reason to stop.
		w.opts.Log.Warn("the Kafka user may not fence the last writer's transactional id; "+
			"see that no instance still runs with it", "transactional_id", log.writer)
		return log, nil
	}
	if err != nil {
		return log, err
	}
	return w.readPositionLog(ctx)
}
