package consumer

import (
	"cmp"
	"context"
	"errors"
	"regexp"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	kafkaconn "tailrace/internal/conn/kafka"
	"tailrace/internal/event"
	"tailrace/internal/rules"
	"tailrace/internal/wire"
)

// Kafka is the topics that one pipeline publishes to.
type Kafka struct {
	Cluster          kafkaconn.Options
	Pipeline, Prefix string
	Topics           rules.Setting[wire.Template]
}

// TopicsOf returns an expression for the topics that a filter's messages can be in.
func (k Kafka) TopicsOf(filter Filter) string {
	if len(filter.Namespaces) == 1 && filter.Namespaces[0].Literal() {
		ns := event.ParseNamespace(filter.Namespaces[0].String())
		return k.Topics.For(ns).RegexpFor(k.Prefix, ns)
	}
	patterns := []string{k.Topics.Default.Regexp(k.Prefix)}
	for _, choice := range k.Topics.Choices {
		patterns = append(patterns, choice.Value.Regexp(k.Prefix))
	}
	return strings.Join(patterns, "|")
}

// OwnTopics returns an expression for the topics that pipelines keep for themselves.
func (k Kafka) OwnTopics() string { return "^" + regexp.QuoteMeta(wire.Meta(k.Prefix, "")) }

// Retention is that of a collection's topic.
func (k Kafka) Retention(ctx context.Context, ns event.Namespace) (r Retention, err error) {
	starts, _, err := k.offsets(ctx, k.Topics.For(ns).Topic(k.Prefix, ns))
	for partition, start := range starts {
		if start > 0 {
			r.Trimmed = append(r.Trimmed, partition)
		}
	}
	return r, err
}

// offsets returns the bounds of a topic's partitions, of which one that is gone has none.
func (k Kafka) offsets(ctx context.Context, topic string) (starts, ends kafkaconn.Offsets, err error) {
	client, err := kafkaconn.Dial(ctx, k.Cluster)
	if err != nil {
		return nil, nil, err
	}
	defer client.Close()
	starts, errStarts := client.StartOffsets(ctx, topic)
	ends, errEnds := client.EndOffsets(ctx, topic)
	err = cmp.Or(errStarts, errEnds)
	if errors.Is(err, kafkaconn.ErrNoTopic) {
		return nil, nil, nil
	}
	return starts, ends, client.Explain("read the topic "+topic, err)
}

// Partition names one partition of a topic.
type Partition struct {
	Topic  string
	Number int32
}

// from returns the partition as the client takes it, to be read from an offset.
func (p Partition) from(offset int64) map[string]map[int32]kgo.Offset {
	return map[string]map[int32]kgo.Offset{p.Topic: {p.Number: kgo.NewOffset().At(offset)}}
}

// Committed adds the options of a client that reads only committed records, and sees how far it has got through the
// others.
func Committed(more ...kgo.Opt) []kgo.Opt {
	return append(more,
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.KeepControlRecords(),
		kgo.FetchMaxWait(500*time.Millisecond),
	)
}
