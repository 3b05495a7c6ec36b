package main

import (
	"cmp"
	"context"
	"log/slog"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/twmb/franz-go/pkg/kgo"

	"tailrace/internal/conn"
	kafkaconn "tailrace/internal/conn/kafka"
	natsconn "tailrace/internal/conn/nats"
	"tailrace/internal/event"
	"tailrace/internal/rules"
	"tailrace/internal/wire"
	"tailrace/sink"
	kafkasink "tailrace/sink/kafka"
	natssink "tailrace/sink/nats"
	"tailrace/test/testenv"
)

// natsPair publishes to a stream that the sink has created, through its leader, which is a round trip away.
func natsPair(name string, cluster *testenv.NATSCluster, roundTrip time.Duration) pair {
	sinkAt := func(url, name string) sink.Sink {
		return natssink.New(natssink.Options{
			Server: natsconn.Options{URL: conn.Secret(url)}, Pipeline: name, Stream: name, Prefix: name,
			Delivery: sink.ExactlyOnce, Replicas: 3, Log: slog.New(slog.DiscardHandler),
		})
	}
	atLeader := func(publish func(context.Context, string, string, []sink.Unit) (time.Duration, error)) publisher {
		return func(ctx context.Context, name string, units []sink.Unit) (time.Duration, error) {
			ctx, stopRelay := context.WithCancel(ctx)
			defer stopRelay()
			first := cluster.Members[0]
			err := testenv.Until(ctx, func() error {
				_, err := throughSink(ctx, sinkAt(first.URL, name), nil)
				return err
			})
			leader, errLeader := cluster.Leader(ctx, name)
			if err := cmp.Or(err, errLeader); err != nil {
				return 0, err
			}
			address := leader.Address
			if roundTrip > 0 {
				if address, err = startRelay(ctx, address, steady(roundTrip/2)); err != nil {
					return 0, err
				}
			}
			took, err := publish(ctx, "nats://"+address, name, units)
			return took, cmp.Or(err, first.JS.DeleteStream(ctx, name))
		}
	}
	exact := func(ctx context.Context, url, name string, units []sink.Unit) (time.Duration, error) {
		return throughSink(ctx, sinkAt(url, name), units)
	}
	return pair{name: name, sink: atLeader(exact), plain: atLeader(plainlyToNATS)}
}

func plainlyToNATS(ctx context.Context, url, name string, units []sink.Unit) (time.Duration, error) {
	nc, err := nats.Connect(url)
	if err != nil {
		return 0, err
	}
	defer nc.Close()
	js, err := jetstream.New(nc)
	if err != nil {
		return 0, err
	}
	subject := name + "." + inMemory.String() + ".insert"
	var acks []jetstream.PubAckFuture
	started := time.Now()
	for m := range sink.Messages(units) {
		out := &nats.Msg{Subject: subject, Data: m.Body, Header: nats.Header{wire.HeaderKey: {string(m.Key)}}}
		for _, h := range headersOf(m) {
			out.Header.Set(h.Name, h.Value)
		}
		ack, err := js.PublishMsgAsync(out, jetstream.WithStallWait(time.Minute))
		if err != nil {
			return 0, err
		}
		acks = append(acks, ack)
	}
	for _, ack := range acks {
		select {
		case <-ack.Ok():
		case err := <-ack.Err():
			return 0, err
		case <-ctx.Done():
			return 0, ctx.Err()
		}
	}
	return time.Since(started), nil
}

// kafkaPair publishes to a topic with a partition on each broker.
func kafkaPair(name string, broker *testenv.Kafka) pair {
	topicOf := func(name string) string { return name + "." + inMemory.String() }
	withTopic := func(publish publisher) publisher {
		return func(ctx context.Context, name string, units []sink.Unit) (time.Duration, error) {
			if _, err := broker.Admin.CreateTopic(ctx, 3, 3, nil, topicOf(name)); err != nil {
				return 0, err
			}
			err := testenv.Until(ctx, func() error {
				ends, err := broker.Admin.ListEndOffsets(ctx, topicOf(name))
				return cmp.Or(err, ends.Error())
			})
			took, errPublish := publish(ctx, name, units)
			_, errDelete := broker.Admin.DeleteTopics(ctx, topicOf(name))
			return took, cmp.Or(err, errPublish, errDelete)
		}
	}
	exact := func(ctx context.Context, name string, units []sink.Unit) (time.Duration, error) {
		return throughSink(ctx, kafkasink.New(kafkasink.Options{
			Cluster: kafkaconn.Options{Brokers: []string{broker.Address}}, Pipeline: name, Prefix: name,
			Delivery: sink.ExactlyOnce, Compression: "snappy", Log: slog.New(slog.DiscardHandler),
			Topics:   rules.Setting[wire.Template]{Default: "{prefix}.{db}.{collection}"},
			Existing: func(context.Context) ([]event.Namespace, error) { return nil, nil },
			Watched:  func(event.Namespace) bool { return true },
		}), units)
	}
	plain := func(ctx context.Context, name string, units []sink.Unit) (time.Duration, error) {
		return plainlyToKafka(ctx, broker.Address, topicOf(name), units)
	}
	return pair{name: name, sink: withTopic(exact), plain: withTopic(plain), warmUps: 4}
}

// plainlyToKafka has the client's defaults: idempotent, acknowledged by all replicas, and snappy.
func plainlyToKafka(ctx context.Context, address, topic string, units []sink.Unit) (time.Duration, error) {
	client, err := kgo.NewClient(kgo.SeedBrokers(address), kgo.DefaultProduceTopic(topic))
	if err != nil {
		return 0, err
	}
	defer client.Close()
	if _, _, err := client.ProducerID(ctx); err != nil {
		return 0, err
	}
	acks := kgo.AbortingFirstErrPromise(client)
	started := time.Now()
	for m := range sink.Messages(units) {
		record := &kgo.Record{Key: m.Key, Value: m.Body}
		for _, h := range headersOf(m) {
			record.Headers = append(record.Headers, kgo.RecordHeader{Key: h.Name, Value: []byte(h.Value)})
		}
		client.Produce(ctx, record, acks.Promise())
	}
	err = cmp.Or(client.Flush(ctx), acks.Err())
	return time.Since(started), err
}
