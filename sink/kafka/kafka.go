// Package kafka publishes to Kafka: exactly once in transactions that hold the
// stamp, or at least once with the idempotent producer.
package kafka

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	kafkaconn "tailrace/internal/conn/kafka"
	"tailrace/internal/event"
	"tailrace/internal/rules"
	"tailrace/internal/wire"
	"tailrace/sink"
)

// Options configures a Sink.
type Options struct {
	// Section is the sink's table in the configuration, for the fixes in errors.
	Section  string
	Cluster  kafkaconn.Options
	Pipeline string
	// TransactionalID is the pipeline's name if it is empty.
	TransactionalID string
	Prefix          string
	// InternalPrefix is that of Tailrace's own topics, unless it is empty.
	InternalPrefix string
	// Table says that the collections' topics are to be compacted.
	Table bool
	// Tombstones says that the sink may write them, so that a topic may be a table made by hand.
	Tombstones bool
	Topics     rules.Setting[wire.Template]
	// MaxTopics bounds those whose names come from documents.
	MaxTopics int
	// Transactions is the topic for the ends of transactions, or is empty.
	Transactions string
	// Existing lists the watched collections, so that a collision of topics is
	// found before either is written to.
	Existing func(context.Context) ([]event.Namespace, error)
	// Watched reports whether a collection is watched, whether it exists or not.
	Watched     func(event.Namespace) bool
	Delivery    sink.Delivery
	Compression Compression
	// Partitions, Replicas and TopicConfig apply when a topic is created. Zero
	// is the broker's default.
	Partitions, Replicas int
	TopicConfig          map[string]string
	// CollectionSpec, unless it is nil, gives a collection's own Partitions and TopicConfig.
	CollectionSpec func(event.Namespace) kafkaconn.TopicSpec
	// IsOurKey, unless it is nil, reports whether a key looks like one of a collection's. Only Preflight uses it.
	IsOurKey func(ns event.Namespace, sharedTopic bool, key []byte) bool
	// MaxRequestBytes bounds a request, for a broker that does not report its own limit. Zero is Kafka's default.
	MaxRequestBytes int
	// Journals has the topics of the triggers that read this sink, by name. Only Preflight uses it.
	Journals map[string]kafkaconn.TopicSpec
	Log      *slog.Logger
}

// Compression names a codec.
type Compression string

func (c Compression) codec() kgo.CompressionCodec {
	switch c {
	case "gzip":
		return kgo.GzipCompression()
	case "snappy":
		return kgo.SnappyCompression()
	case "lz4":
		return kgo.Lz4Compression()
	case "zstd":
		return kgo.ZstdCompression()
	}
	return kgo.NoCompression()
}

func (o Options) ownPrefix() string     { return cmp.Or(o.InternalPrefix, o.Prefix) }
func (o Options) positionTopic() string { return wire.PositionTopic(o.ownPrefix(), o.Pipeline) }
func (o Options) metaTopic() string     { return wire.Meta(o.ownPrefix(), o.Pipeline) }
func (o Options) largeTopic() string    { return wire.LargeTopic(o.ownPrefix(), o.Pipeline) }

// key returns how one of the sink's keys is written.
func (o Options) key(name string) string { return cmp.Or(o.Section, "sink.kafka") + "." + name }

// isOfAnyPipeline reports whether a topic is one that this pipeline, or another beside it, keeps for itself.
func (o Options) isOfAnyPipeline(topic string) bool {
	return o.isOwn(topic) || strings.HasPrefix(topic, wire.Meta(o.Prefix, "")) ||
		strings.HasPrefix(topic, wire.Meta(o.ownPrefix(), ""))
}

// isOwn reports whether a topic is one that the pipeline keeps for all collections.
func (o Options) isOwn(topic string) bool {
	return topic == o.metaTopic() || topic == o.largeTopic() || topic == o.Transactions
}

// transactionalID is empty under at-least-once delivery.
func (o Options) transactionalID() string {
	if o.Delivery != sink.ExactlyOnce {
		return ""
	}
	return cmp.Or(o.TransactionalID, o.Pipeline)
}

// Sink is a sink.Sink for one cluster.
type Sink struct {
	opts  Options
	names *names
	// validated says that the existing collections have claimed their topics' names.
	validated bool
	existing  []event.Namespace
	pace      *pace
	// refuted has the entries of the ledger that a writer has seen to be false, for the next Open to report.
	refuted map[partitionID]partitionEnd
	// held is the collections that the ledger had at the last Open.
	held atomic.Pointer[[]event.Namespace]
}

// New returns a Sink without touching the network.
func New(opts Options) *Sink {
	return &Sink{
		opts:    opts,
		names:   newNames(opts),
		pace:    newPace(kafkaconn.Timeout),
		refuted: map[partitionID]partitionEnd{},
	}
}

// Address implements sink.Sink.
func (s *Sink) Address() string {
	return strings.Join(slices.Sorted(slices.Values(s.opts.Cluster.Brokers)), ",") + "/" + s.opts.positionTopic()
}

// Identify implements sink.Sink. The identity is the id of the position topic.
func (s *Sink) Identify(ctx context.Context) (string, error) {
	topics, err := dialTopicAdmin(ctx, s.opts)
	if err != nil {
		return "", err
	}
	defer topics.client.Close()
	t, err := topics.locate(ctx, s.opts.positionTopic())
	if errors.Is(err, kerr.UnknownTopicOrPartition) {
		return "", nil
	}
	return t.id, topics.client.Explain("look up the topic "+s.opts.positionTopic(), err)
}

// Open implements sink.Sink.
func (s *Sink) Open(ctx context.Context, stamp sink.Stamper) (sink.Writer, sink.Tail, error) {
	if err := s.Validate(ctx); err != nil {
		return nil, sink.Tail{}, err
	}
	marked := map[marking]bool{}
	for {
		w, err := s.dialWriter(ctx, stamp)
		if err != nil {
			return nil, sink.Tail{}, err
		}
		w.marked = marked
		tail, err := w.open(ctx, s.existing)
		if err == nil {
			s.held.Store(new(w.ledger.collections(func(tenancy) bool { return true })))
			return w, tail, nil
		}
		w.Close()
		beginsAgain := errors.Is(err, errMarked) || errors.Is(err, errShortTransactions) && s.pace.transactionRefused()
		if !beginsAgain {
			return nil, sink.Tail{}, err
		}
	}
}

// dialWriter connects twice, as a client's limit on requests cannot change once it has learnt the broker's.
func (s *Sink) dialWriter(ctx context.Context, stamp sink.Stamper) (*writer, error) {
	topics, err := dialTopicAdmin(ctx, s.opts)
	if err != nil {
		return nil, err
	}
	err = topics.readLimits(ctx)
	topics.client.Close()
	if err != nil {
		return nil, err
	}
	topics.client, err = kafkaconn.Dial(ctx, s.opts.Cluster, s.producerOptions(topics)...)
	if err != nil {
		return nil, err
	}
	return &writer{
		opts:     s.opts,
		client:   topics.client,
		topics:   topics,
		stamp:    stamp,
		name:     s.opts.writerName(),
		names:    s.names,
		pace:     s.pace,
		refuted:  s.refuted,
		patience: s.pace.timeout,
		routes:   map[sink.Target]route{},
	}, nil
}

// Validate implements sink.Sink.
func (s *Sink) Validate(ctx context.Context) error {
	if s.validated {
		return nil
	}
	existing, err := s.opts.Existing(ctx)
	if err != nil {
		return err
	}
	for _, ns := range existing {
		if s.opts.Topics.For(ns).VariesByMessage() {
			continue
		}
		if _, _, err := s.names.claim(sink.Target{Namespace: ns}); err != nil {
			return err
		}
	}
	s.validated = true
	s.existing = existing
	return nil
}

func (s *Sink) producerOptions(topics *topicAdmin) []kgo.Opt {
	opts := []kgo.Opt{
		// Nothing is sent before a whole batch is buffered, so a failure takes all of a partition's later records
		// with it, and none overtakes another.
		kgo.ManualFlushing(),
		kgo.MaxBufferedRecords(1 << 20),
		kgo.StopProducerOnDataLossDetected(),
		kgo.ProducerBatchCompression(s.opts.Compression.codec()),
		kgo.ProducerBatchMaxBytesFn(topics.batchLimit),
		kgo.BrokerMaxWriteBytes(int32(topics.limits.request)),
		kgo.RequestTimeoutOverhead(s.pace.silence / 2),
		// The client hides a broker's refusal for as long as it tries again. These take less than the sink's timeout.
		kgo.RecordRetries(30),
		kgo.RecordPartitioner(partitioner()),
	}
	if s.opts.Delivery == sink.ExactlyOnce {
		opts = append(opts,
			kgo.TransactionalID(s.opts.transactionalID()),
			kgo.TransactionTimeout(s.pace.transaction),
			kgo.ConcurrentTransactionsBackoff(2*time.Millisecond),
		)
	}
	return opts
}

// byKey is the Partition of a record that goes where a Java client would put its key.
const byKey = -1

// likeJava has state only for records without a key.
var likeJava = kgo.StickyKeyPartitioner(nil).ForTopic("")

func partitioner() kgo.Partitioner {
	return kgo.BasicConsistentPartitioner(func(topic string) func(*kgo.Record, int) int {
		java := kgo.StickyKeyPartitioner(nil).ForTopic(topic)
		return func(r *kgo.Record, partitions int) int {
			if r.Partition == byKey {
				return java.Partition(r, partitions)
			}
			return int(r.Partition)
		}
	})
}
