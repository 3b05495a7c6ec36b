package kafka

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	kafkaconn "tailrace/internal/conn/kafka"
)

const (
	// brokerBackoff is the default of the broker's add.partitions.to.txn.retry.backoff.ms.
	brokerBackoff = 20 * time.Millisecond
	// commitPoll is the pause between two questions about a commit.
	commitPoll = 200 * time.Microsecond
)

// awaitLastCommit waits briefly until Kafka has written the markers of the last transaction, which it does after
// acknowledging the commit. A record that arrives sooner is held by the broker for brokerBackoff, many times as long as
// the markers take.
//
// It only saves time, so it gives up for good on a cluster that does not answer the question.
func (w *writer) awaitLastCommit(ctx context.Context) {
	for !w.cannotDescribe && time.Since(w.lastCommit) < brokerBackoff {
		request := kmsg.NewPtrDescribeTransactionsRequest()
		request.TransactionalIDs = []string{w.opts.transactionalID()}
		asking, cancel := context.WithTimeout(ctx, kafkaconn.Timeout)
		response, err := request.RequestWith(asking, w.client)
		cancel()
		w.cannotDescribe = err != nil || len(response.TransactionStates) != 1
		if w.cannotDescribe || response.TransactionStates[0].State != "PrepareCommit" {
			return
		}
		time.Sleep(commitPoll)
	}
}
