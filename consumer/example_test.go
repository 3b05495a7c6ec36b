package consumer_test

import (
	"context"
	"fmt"
	"log"
	"sync"

	"tailrace/consumer"
	"tailrace/consumer/consumertest"
)

// recorded is a Source that has some events, and then ends. A service has one from consumer/nats or consumer/kafka.
type recorded []string

func (events recorded) Consume(ctx context.Context, to consumer.Receiver) error {
	var unacknowledged sync.WaitGroup
	for i, text := range events {
		change, err := consumer.Parse([]byte(text))
		if err != nil {
			return err
		}
		change.Namespace = consumer.Namespace{DB: "shop", Collection: "orders"}
		change.Order = fmt.Sprintf("%04d", i)
		ack := func() error { return nil }
		if !to.Serial {
			unacknowledged.Add(1)
			ack = func() error {
				unacknowledged.Done()
				return nil
			}
		}
		to.Deliver(consumer.Delivery{Change: change, Held: ctx, Claim: func() bool { return true }, Ack: ack})
	}
	unacknowledged.Wait()
	to.Drain()
	return nil
}

func ExampleRun() {
	type order struct {
		ID     int    `bson:"_id"`
		Status string `bson:"status"`
	}
	source := recorded{
		`{"operationType": "insert", "documentKey": {"_id": 7}, "fullDocument": {"_id": 7, "status": "new"}}`,
		`{"operationType": "update", "documentKey": {"_id": 7}, "fullDocument": {"_id": 7, "status": "paid"}}`,
		`{"operationType": "gap", "reason": "history_lost"}`,
	}
	err := consumer.Run(context.Background(), source, func(_ context.Context, change *consumer.Change) error {
		if change.Op == consumer.Gap {
			fmt.Println("changes are missing:", change.Reason)
		}
		if change.After == nil {
			return nil
		}
		var o order
		if err := change.After.Decode(&o); err != nil {
			return err
		}
		fmt.Println("order", o.ID, "is", o.Status)
		return nil
	}, consumer.Options{})
	if err != nil {
		log.Fatal(err)
	}
	// Output:
	// order 7 is new
	// order 7 is paid
	// changes are missing: history_lost
}

func ExampleMirror() {
	source := recorded{
		`{"operationType": "insert", "documentKey": {"_id": 1}, "fullDocument": {"_id": 1}}`,
		`{"operationType": "insert", "documentKey": {"_id": 2}, "fullDocument": {"_id": 2}}`,
		// The first was deleted during a gap, so the snapshot that repairs that has only the second.
		`{"operationType": "snapshot_begin", "snapshotId": "a"}`,
		`{"operationType": "snapshot", "documentKey": {"_id": 2}, "fullDocument": {"_id": 2, "status": "paid"}}`,
		`{"operationType": "snapshot_end", "snapshotId": "a"}`,
	}
	store := consumertest.NewStore() // a service keeps its store in a database
	mirror := consumer.Mirror{Collection: "shop.orders", Store: store}
	if err := consumer.Run(context.Background(), source, mirror.Handle, consumer.Options{}); err != nil {
		log.Fatal(err)
	}
	fmt.Println(store.Documents())
	// Output: map[2:{"_id": 2, "status": "paid"}]
}

func ExampleRunTransactions() {
	source := recorded{
		`{"operationType": "update", "documentKey": {"_id": 1}, "transaction": {"id": "t", "index": 0}}`,
		`{"operationType": "update", "documentKey": {"_id": 2}, "transaction": {"id": "t", "index": 1}}`,
		`{"operationType": "transaction_end", "transaction": {"id": "t"}}`,
		`{"operationType": "delete", "documentKey": {"_id": 3}}`,
	}
	err := consumer.RunTransactions(
		context.Background(),
		source,
		func(_ context.Context, t consumer.Transaction) error {
			fmt.Printf("%d as one, starting with %s %s\n", len(t.Changes), t.Changes[0].Op, t.Changes[0].DocumentID())
			return nil
		},
		consumer.Options{},
	)
	if err != nil {
		log.Fatal(err)
	}
	// Output:
	// 2 as one, starting with update 1
	// 1 as one, starting with delete 3
}
