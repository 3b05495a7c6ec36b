// Package kafkaqueue is a trigger's queue on Kafka: a consumer group on the
// pipeline's topics, and a journal in a compacted topic.
package kafkaqueue

import (
	"cmp"
	"context"
	"regexp"
	"slices"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"tailrace/consumer"
	kafkaconn "tailrace/internal/conn/kafka"
	"tailrace/internal/trigger"
)

// Broker is where the triggers' queues are.
type Broker struct {
	consumer.Kafka
	// Replicas and MinInSync apply when a journal is created. Zero is the broker's default.
	Replicas  int
	MinInSync string
	// MaxRequestBytes bounds a request. Zero is Kafka's default.
	MaxRequestBytes int
}

// queue is a trigger.Queue.
type queue struct {
	broker Broker
	filter consumer.Filter
	// name is that of the consumer group, and of the journal's topic too.
	name    string
	spec    kafkaconn.TopicSpec
	client  *kafkaconn.Conn
	admin   *kadm.Client
	journal *journal
	// group is nil until Consume has joined it.
	group *group
}

// Open implements trigger.Opener.
func (b Broker) Open(ctx context.Context, subscription trigger.Subscription) (trigger.Queue, error) {
	request := cmp.Or(b.MaxRequestBytes, kafkaconn.LargestRequest)
	client, err := kafkaconn.Dial(ctx, b.Cluster,
		kgo.BrokerMaxWriteBytes(int32(request)),
		kgo.ProducerBatchMaxBytes(int32(min(largestEntry, request))),
		kgo.ProducerBatchCompression(kgo.NoCompression()), // which every service takes
		kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ProducerLinger(0),
		kgo.RecordDeliveryTimeout(kafkaconn.Timeout),
	)
	if err != nil {
		return nil, err
	}
	name, spec := b.JournalTopic(subscription.Name)
	return &queue{
		broker:  b,
		filter:  subscription.Filter,
		name:    name,
		spec:    spec,
		client:  client,
		admin:   kadm.NewClient(client.Client),
		journal: &journal{kafka: b.Kafka, client: client, topic: name, index: map[string]indexed{}},
	}, nil
}

func (q *queue) Journal() trigger.Journal { return q.journal }

func (q *queue) Resolve(ctx context.Context, m *consumer.Message) error {
	return q.broker.Resolve(ctx, m)
}

func (q *queue) Consume(ctx context.Context, ready func(), deliver func(trigger.Delivery)) error {
	if err := q.subscribe(ctx); err != nil {
		return q.client.Explain("set up the group and topic "+q.name, err)
	}
	g := &group{
		name:       q.name,
		kafka:      q.broker.Kafka,
		filter:     q.filter,
		admin:      q.admin,
		journal:    q.journal,
		hurry:      make(chan struct{}, 1),
		partitions: map[consumer.Partition]*partition{},
		committed:  make(chan struct{}),
	}
	if err := g.join(ctx); err != nil {
		return err
	}
	q.group = g
	ready()
	return g.consume(ctx, deliver)
}

func (q *queue) Close() {
	if q.group != nil {
		q.group.leave()
	}
	q.client.Close()
}

// topics returns the existing ones that the trigger reads.
func (q *queue) topics(ctx context.Context) ([]string, error) {
	all, err := q.admin.ListTopics(ctx)
	included, excluded := q.broker.Subscription(q.filter)
	wanted, own := regexp.MustCompile(included), regexp.MustCompile(excluded)
	unwanted := func(name string) bool { return !wanted.MatchString(name) || own.MatchString(name) }
	return slices.DeleteFunc(all.Names(), unwanted), err
}
