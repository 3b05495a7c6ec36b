// Command go prints each change of the orders, from NATS or from Kafka.
package main

import (
	"cmp"
	"context"
	"fmt"
	"log"
	"os"
	"os/signal"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/twmb/franz-go/pkg/kgo"

	"tailrace/consumer"
	consumerkafka "tailrace/consumer/kafka"
	consumernats "tailrace/consumer/nats"
)

type order struct {
	Status string `bson:"status"`
}

func handle(_ context.Context, change *consumer.Change) error {
	var o order
	if change.After != nil {
		if err := change.After.Decode(&o); err != nil {
			return err
		}
	}
	fmt.Println(change.Op, cmp.Or(change.Reason, change.DocumentID()), o.Status)
	return nil
}

func newSource() (consumer.Source, error) {
	name, prefix := cmp.Or(os.Getenv("NAME"), "printer"), os.Getenv("PREFIX")
	collections := []string{cmp.Or(os.Getenv("COLLECTION"), "shop.orders")}
	if brokers := os.Getenv("KAFKA_BROKERS"); brokers != "" {
		client, err := kgo.NewClient(kgo.SeedBrokers(brokers))
		if err != nil {
			return nil, err
		}
		return consumerkafka.NewSource(
			client,
			consumerkafka.Options{Name: name, Collections: collections, Prefix: prefix},
		)
	}
	connection, err := nats.Connect(cmp.Or(os.Getenv("NATS_URL"), nats.DefaultURL), nats.MaxReconnects(-1))
	if err != nil {
		return nil, err
	}
	js, err := jetstream.New(connection)
	if err != nil {
		return nil, err
	}
	return consumernats.NewSource(js, consumernats.Options{
		Name: name, Collections: collections, Stream: os.Getenv("STREAM"), Prefix: prefix,
	})
}

func main() {
	source, err := newSource()
	if err == nil {
		ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
		err = consumer.Run(ctx, source, handle, consumer.Options{})
		stop()
	}
	if err != nil {
		log.Fatal(err)
	}
}
