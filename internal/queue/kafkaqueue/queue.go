// Package kafkaqueue is a queue on Kafka: a consumer group on the pipeline's topics, and for a trigger a journal in a
// compacted topic.
package kafkaqueue

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	kafkaconn "tailrace/internal/conn/kafka"
	"tailrace/internal/message"
	"tailrace/internal/queue"
	"tailrace/internal/read/kafkaread"
)

// Broker is where the queues are.
type Broker struct {
	kafkaread.Kafka
	// Replicas and MinInSync apply when a journal is created. Zero is the broker's default.
	Replicas  int
	MinInSync string
	// MaxRequestBytes bounds a request. Zero is Kafka's default.
	MaxRequestBytes int
}

// connection is a queue.Queue.
type connection struct {
	broker       Broker
	subscription queue.Subscription
	// name is that of the consumer group, and of the journal's topic too.
	name    string
	spec    kafkaconn.TopicSpec
	client  *kafkaconn.Conn
	admin   *kadm.Client
	journal *journal
	// group is nil until Consume has joined it.
	group *group
}

// Open implements queue.Opener.
func (b Broker) Open(ctx context.Context, subscription queue.Subscription) (queue.Queue, error) {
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
	if subscription.Service != nil {
		name = subscription.Name
	}
	return &connection{
		broker:       b,
		subscription: subscription,
		name:         name,
		spec:         spec,
		client:       client,
		admin:        kadm.NewClient(client.Client),
		journal:      &journal{kafka: b.Kafka, client: client, topic: name, index: map[string]indexed{}},
	}, nil
}

func (q *connection) Journal() queue.Journal { return q.journal }

func (q *connection) Resolve(ctx context.Context, m *message.Message) error {
	return q.broker.Resolve(ctx, m)
}

func (q *connection) Subscribe(ctx context.Context) error {
	if q.subscription.Service != nil {
		return q.checkTopicsExist(ctx) // a group without offsets starts with the oldest records
	}
	return q.client.Explain("set up the group and topic "+q.name, q.subscribe(ctx))
}

func (q *connection) Consume(ctx context.Context, ready func(), deliver func(queue.Delivery)) error {
	if err := q.Subscribe(ctx); err != nil {
		return err
	}
	g := &group{
		name:         q.name,
		kafka:        q.broker.Kafka,
		subscription: q.subscription,
		rereader:     &rereader{kafka: q.broker.Kafka},
		admin:        q.admin,
		recordLoss:   q.subscription.LossRecorder(q.journal),
		hurry:        make(chan struct{}, 1),
		partitions:   map[kafkaread.Partition]*partition{},
		committed:    make(chan struct{}),
	}
	if err := g.join(ctx); err != nil {
		return err
	}
	q.group = g
	ready()
	if q.subscription.IsSerial() {
		m := &merger{group: g, topics: q.topics, waiting: map[kafkaread.Partition][]queue.Delivery{}}
		return g.consume(ctx, func(ctx context.Context) error { return m.poll(ctx, deliver) })
	}
	return g.consume(ctx, func(ctx context.Context) error { return g.poll(ctx, deliver) })
}

func (q *connection) Close() {
	if q.group != nil {
		q.group.leave()
	}
	q.client.Close()
}

// checkTopicsExist keeps a service with the wrong prefix from waiting in silence.
func (q *connection) checkTopicsExist(ctx context.Context) error {
	topics, err := q.topics(ctx)
	if err == nil && len(topics) == 0 {
		return fmt.Errorf("there is no topic of these collections with the prefix %q yet", q.broker.Prefix)
	}
	return q.client.Explain("list the topics", err)
}

// topics returns the existing ones that the queue reads.
func (q *connection) topics(ctx context.Context) ([]string, error) {
	all, err := q.client.Topics(ctx)
	included, excluded := q.broker.Subscription(q.subscription.Filter)
	include := regexp.MustCompile(included)
	exclude := regexp.MustCompile(excluded)
	unwanted := func(name string) bool { return !include.MatchString(name) || exclude.MatchString(name) }
	return slices.DeleteFunc(all.Names(), unwanted), err
}
