package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	kafkaconn "tailrace/internal/conn/kafka"
	"tailrace/sink"
)

// errExpired says that a transaction was given up, because Kafka would abort it.
var errExpired = errors.New("the transaction's timeout has passed")

// transact runs write in a transaction and commits that, or at least once just runs it.
//
// Kafka would commit a transaction even if one of its records had failed, so write must check every ack. After a
// failure before the commit, the transaction stays open and the next Open aborts it. If the commit's reply is lost, it
// may have taken effect, and nothing is sent again from here: the next Open reads the stamp to find out.
func (w *writer) transact(ctx context.Context, write func(context.Context) error) error {
	if w.opts.Delivery != sink.ExactlyOnce {
		return write(ctx)
	}
	w.awaitLastCommit(ctx)
	if err := w.client.BeginTransaction(); err != nil {
		return w.client.Explain("begin a transaction", err)
	}
	writing, stopWriting := context.WithTimeoutCause(ctx, w.pace.transaction, errExpired)
	defer stopWriting()
	if err := write(writing); err != nil {
		if errors.Is(context.Cause(writing), errExpired) {
			return errExpired
		}
		return err
	}
	committing, stopCommitting := context.WithTimeout(ctx, kafkaconn.Timeout)
	defer stopCommitting()
	w.lastCommit = time.Now()
	return w.client.Explain("commit a transaction", w.client.EndTransaction(committing, kgo.TryCommit))
}

// span is the offsets at which some records landed in one partition. end follows the last.
type span struct{ first, end int64 }

// acks collects what became of the records of one send. The client can still add to it after that has given up.
type acks struct {
	mu    sync.Mutex
	spans map[partitionID]span
	// failure is the first, and failedTopic where it happened.
	failure     error
	failedTopic string
}

func (a *acks) add(record *kgo.Record, err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	p := partitionID{record.Topic, record.Partition}
	landed, seen := a.spans[p]
	switch {
	case err != nil:
	case record.Offset < 0:
		err = errors.New("an acknowledgement has no offset")
	case record.Offset < landed.end:
		err = errors.New(cutBack.describe(p))
	case seen:
		a.spans[p] = span{landed.first, record.Offset + 1}
	default:
		a.spans[p] = span{record.Offset, record.Offset + 1}
	}
	if err != nil && a.failure == nil {
		a.failure = err
		a.failedTopic = record.Topic
	}
}

// send returns once every record is acknowledged, or with the first failure. It waits for as long as Kafka keeps
// acknowledging some of them, or says that it is throttling. The spans count after a failure too.
func (w *writer) send(ctx context.Context, records []kgo.Record) (map[partitionID]span, error) {
	acked := &acks{spans: map[partitionID]span{}}
	done := acked.add
	bytes := 0
	for i := range records {
		bytes += len(records[i].Key) + len(records[i].Value) + recordRoom
	}
	w.client.WillWrite(bytes)
	for i := range records {
		w.client.Produce(context.WithoutCancel(ctx), &records[i], done)
	}
	ctx, cancel := w.client.WithPatience(ctx, w.patience)
	defer cancel()
	err := w.client.Flush(ctx)

	acked.mu.Lock()
	defer acked.mu.Unlock()
	spans := maps.Clone(acked.spans)
	switch {
	case acked.failure != nil:
		return spans, w.client.Explain("publish to the topic "+acked.failedTopic, acked.failure)
	case err != nil:
		return spans, w.client.Explain("publish", cmp.Or(context.Cause(ctx), err))
	}
	return spans, nil
}

// slowDown learns from a batch that failed, and returns the error to report.
func (w *writer) slowDown(b batch, err error) error {
	if errors.Is(err, context.DeadlineExceeded) {
		w.pace.stalled(b)
	}
	if !errors.Is(err, errExpired) {
		return err
	}
	err = fmt.Errorf("cannot publish: Kafka did not take a batch within the transaction's timeout of %s",
		w.pace.transaction)
	if w.pace.expired(b, w.topics.limits.transaction) {
		return fmt.Errorf("%w; the next try sends less, or asks for more time", err)
	}
	return fmt.Errorf(`%w, and allows no longer; raise the broker's transaction.max.timeout.ms or any quota, `+
		`or set %s = "at_least_once"`, err, w.opts.key("delivery"))
}
