package main

import (
	"cmp"
	"context"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"tailrace/internal/wire"
	"tailrace/test/testenv"
)

// broker is where one run publishes.
type broker interface {
	// stored returns how many events a consumer could read now.
	stored(ctx context.Context) int
	// subscribe fails while there is nothing to subscribe to. Its result calls
	// arrived for each of that many events.
	subscribe(ctx context.Context, events int, arrived func()) (func() error, error)
	// usage returns the broker's CPU time since the run began, and its bytes.
	usage(ctx context.Context) (time.Duration, int64)
	close(ctx context.Context)
}

type natsBroker struct{ *testenv.NATS }

// newNATS starts a server for one run.
func newNATS(ctx context.Context, r *rig, j *job) (broker, error) {
	server, err := testenv.StartNATS(ctx, filepath.Join(r.dir, j.Name), testenv.NATSOptions{})
	if err != nil {
		return nil, err
	}
	j.NATSURL = server.URL
	return natsBroker{server}, nil
}

func (n natsBroker) stored(ctx context.Context) int { return int(n.LastSequence(ctx, stream)) }

func (n natsBroker) subscribe(ctx context.Context, events int, arrived func()) (func() error, error) {
	found, err := n.JS.Stream(ctx, stream)
	if err != nil {
		return nil, err
	}
	consumer, err := found.OrderedConsumer(ctx, jetstream.OrderedConsumerConfig{})
	if err != nil {
		return nil, err
	}
	messages, err := consumer.Messages()
	return func() error {
		defer messages.Stop()
		for range events {
			if _, err := messages.Next(jetstream.NextContext(ctx)); err != nil {
				return err
			}
			arrived()
		}
		return nil
	}, err
}

func (n natsBroker) usage(ctx context.Context) (time.Duration, int64) {
	found, err := n.JS.Stream(ctx, stream)
	if err != nil {
		return 0, 0
	}
	return n.CPUSoFar(), int64(found.CachedInfo().State.Bytes)
}

func (n natsBroker) close(context.Context) {
	n.Close()
	_ = os.RemoveAll(n.Dir) // the whole folder goes at the end anyway
}

type kafkaBroker struct {
	*testenv.Kafka
	job job
	// events is the topic of the last collection.
	events string
	// positions is the topic in which each transaction stores Tailrace's position.
	positions     string
	transactional bool
	cpuBefore     time.Duration
}

// newKafka gives one run topics of its own in a broker that all share, as a JVM
// is slow until it has run for a while.
func newKafka(transactional bool) func(context.Context, *rig, *job) (broker, error) {
	return func(ctx context.Context, r *rig, j *job) (broker, error) {
		if r.kafka == nil {
			opts := testenv.KafkaOptions{Tuned: true, Front: func(address string) (string, error) {
				delay := func() time.Duration { return time.Duration(r.kafkaDelay.Load()) }
				return startRelay(context.WithoutCancel(ctx), address, delay)
			}}
			kafka, err := testenv.StartKafka(ctx, filepath.Join(r.dir, "kafka"), opts)
			if err != nil {
				return nil, err
			}
			r.kafka = kafka
		}
		j.KafkaBroker = r.kafka.Address
		topics := j.topics()
		k := kafkaBroker{
			Kafka:         r.kafka,
			job:           *j,
			events:        topics[len(topics)-1],
			positions:     wire.PositionTopic(j.Name, j.Name),
			transactional: transactional,
		}
		for names := range slices.Chunk(topics, 100) {
			created, err := k.Admin.CreateTopics(ctx, 1, 1, nil, names...)
			if err := cmp.Or(err, created.Error()); err != nil {
				return nil, err
			}
		}
		err := testenv.Until(ctx, func() error {
			ends, err := k.Admin.ListEndOffsets(ctx, k.events)
			return cmp.Or(err, ends.Error())
		})
		k.cpuBefore = k.CPUSoFar()
		return k, err
	}
}

func (k kafkaBroker) stored(ctx context.Context) int {
	ends, _ := k.Admin.ListCommittedOffsets(ctx, k.events) // none yet is none stored
	offsets := ends[k.events][0].Offset
	if n := k.job.Collections; n > 0 {
		if int(offsets)*n < k.job.Events {
			return int(offsets) * n
		}
		records, _ := k.Committed(ctx, k.events) // some of the offsets are markers
		return len(records) * n
	}
	if !k.transactional {
		return int(offsets)
	}
	if int(offsets) < k.job.Events {
		return int(offsets) // a few of them are markers, which matters only at the end
	}
	// Each transaction takes one offset here for its marker, and stores one stamp.
	records, err := k.Committed(ctx, k.positions)
	if err != nil {
		return 0
	}
	stamps := slices.DeleteFunc(records, func(r *kgo.Record) bool { return string(r.Key) != k.job.Name })
	return int(offsets) - len(stamps)
}

func (k kafkaBroker) subscribe(ctx context.Context, events int, arrived func()) (func() error, error) {
	ends, err := k.Admin.ListEndOffsets(ctx, k.positions)
	if err := cmp.Or(err, ends.Error()); err != nil {
		return nil, err
	}
	client, err := kgo.NewClient(
		kgo.SeedBrokers(k.Address), kgo.ConsumeTopics(k.events), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	return func() error {
		defer client.Close()
		for events > 0 {
			fetches := client.PollFetches(ctx)
			if err := fetches.Err(); err != nil {
				return err
			}
			events -= fetches.NumRecords()
			fetches.EachRecord(func(*kgo.Record) { arrived() })
		}
		return nil
	}, err
}

func (k kafkaBroker) usage(ctx context.Context) (cpu time.Duration, bytes int64) {
	cpu = k.CPUSoFar() - k.cpuBefore
	// A missing figure shows as a dash.
	all, _ := k.Admin.DescribeAllLogDirs(ctx, kadm.TopicsSet{k.events: {0: {}}})
	for _, dirs := range all {
		bytes += dirs.Size()
	}
	return cpu, bytes
}

func (k kafkaBroker) close(ctx context.Context) {
	// The broker's whole folder goes at the end anyway.
	_, _ = k.Admin.DeleteTopics(ctx, append(k.job.topics(), k.positions)...)
}
