package main

import (
	"context"
	"fmt"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"tailrace/internal/retry"
)

// measureTransactions commits transactions of two inserts on a replica set where nothing else happens, and waits for
// the end of each.
func (r *rig) measureTransactions(ctx context.Context) error {
	const transactions, messagesOfEach = 20, 3
	b, err := r.writeBacklog(ctx, "transactions", orders(1))
	if err != nil {
		return err
	}
	t, err := r.start(ctx, contender{broker: newNATS, command: tailrace("[sink.nats]\ntransactions = true")}, b.job)
	if err != nil {
		return err
	}
	defer t.close(ctx)
	session, err := r.mongo.Client.StartSession()
	if err != nil {
		return err
	}
	defer session.EndSession(ctx)
	if err := t.await(ctx, func() bool { return t.delivered(ctx) > 0 }); err != nil {
		return err
	}
	var millis []float64
	for n := range transactions {
		// The pauses differ, so that the commits fall at different points of the cursor's own rhythm.
		retry.Sleep(ctx, time.Duration(n)*70*time.Millisecond)
		_, err := session.WithTransaction(ctx, func(ctx context.Context) (any, error) {
			return r.collection(b.Collection).InsertMany(ctx, []bson.D{{}, {}})
		})
		if err != nil {
			return err
		}
		committed := time.Now()
		if err := t.await(ctx, func() bool { return t.delivered(ctx) > (n+1)*messagesOfEach }); err != nil {
			return err
		}
		millis = append(millis, time.Since(committed).Seconds()*1000)
	}
	return printTable(fmt.Sprintf("From the commit to its end in NATS, over %d transactions", transactions), [][]string{
		{"median ms", "greatest ms"},
		{cell("%.0f", percentile(millis, 50)), cell("%.0f", percentile(millis, 100))},
	})
}
