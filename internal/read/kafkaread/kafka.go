// Package kafkaread reads the topics of a sink.
package kafkaread

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	kafkaconn "tailrace/internal/conn/kafka"
	"tailrace/internal/event"
	"tailrace/internal/message"
	"tailrace/internal/read"
	"tailrace/internal/rules"
	"tailrace/internal/wire"
)

// Kafka is the topics that one pipeline publishes to.
type Kafka struct {
	Cluster          kafkaconn.Options
	Pipeline, Prefix string
	// InternalPrefix is that of the pipeline's own topics, unless it is empty.
	InternalPrefix string
	Topics         rules.Setting[wire.Template]
	// MarkersApart says that some collection's markers go to the pipeline's own topic, whatever its template.
	MarkersApart bool
	// Table says that the topics keep only each document's last record.
	Table bool
}

func (k Kafka) ownPrefix() string { return cmp.Or(k.InternalPrefix, k.Prefix) }

// OwnTopic returns the pipeline's own topic, with whose name its others start.
func (k Kafka) OwnTopic() string { return wire.Meta(k.ownPrefix(), k.Pipeline) }

// LargeTopic returns that of the large bodies.
func (k Kafka) LargeTopic() string { return wire.LargeTopic(k.ownPrefix(), k.Pipeline) }

// IsOwn reports whether a topic is one that some pipeline keeps for itself.
func (k Kafka) IsOwn(topic string) bool {
	return strings.HasPrefix(topic, wire.Meta(k.Prefix, "")) || strings.HasPrefix(topic, wire.Meta(k.ownPrefix(), ""))
}

// expressionFor matches the topics that a filter's changes can be in.
func (k Kafka) expressionFor(filter message.Filter) string {
	var named []string
	for _, pattern := range filter.Namespaces {
		if ns := event.ParseNamespace(pattern.String()); pattern.Literal() {
			named = append(named, k.Topics.For(ns).RegexpFor(k.Prefix, ns))
		}
	}
	if len(named) > 0 && len(named) == len(filter.Namespaces) {
		return strings.Join(named, "|")
	}
	patterns := []string{k.Topics.Default.Regexp(k.Prefix)}
	for _, choice := range k.Topics.Choices {
		patterns = append(patterns, choice.Value.Regexp(k.Prefix))
	}
	return strings.Join(patterns, "|")
}

// Subscription returns expressions for the topics that a consumer group should read, and for those among them that it
// should not.
func (k Kafka) Subscription(filter message.Filter) (wanted, unwanted string) {
	own := "^" + regexp.QuoteMeta(wire.Meta(k.ownPrefix(), ""))
	pipeline := own + regexp.QuoteMeta(k.Pipeline)
	switch {
	case slices.Contains(filter.Ops, event.TransactionEnd):
		// The expressions cannot say "all but .transactions". So the second excludes each suffix that does not start
		// with a t, and .trigger., which is the only other one that does.
		return k.expressionFor(filter) + "|" + pipeline + `(\.transactions)?$`, own + `[^.]*\.([^t]|trigger\.)`
	case k.needsOwnTopic(filter):
		return k.expressionFor(filter) + "|" + pipeline + "$", own + `.*\.`
	}
	return k.expressionFor(filter), own
}

// HasMarkersApart reports whether some collection's drops and markers go to the pipeline's own topic.
func (k Kafka) HasMarkersApart() bool {
	return k.MarkersApart || k.Topics.Any(wire.Template.VariesByMessage)
}

func (k Kafka) needsOwnTopic(filter message.Filter) bool {
	wantsMarkers := len(filter.Ops) == 0 || slices.ContainsFunc(filter.Ops, event.Op.WholeCollection)
	return filter.UnnamedGaps || k.HasMarkersApart() && wantsMarkers
}

// Retention is that of a collection's topics.
func (k Kafka) Retention(ctx context.Context, ns event.Namespace) (r read.Retention, err error) {
	client, err := kafkaconn.Dial(ctx, k.Cluster)
	if err != nil {
		return r, err
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(ctx, kafkaconn.Timeout)
	defer cancel()
	admin := kadm.NewClient(client.Client)
	all, err := admin.ListTopics(ctx)
	wanted := regexp.MustCompile(k.Topics.For(ns).RegexpFor(k.Prefix, ns))
	topics := slices.DeleteFunc(all.Names(), func(name string) bool {
		return !wanted.MatchString(name) || k.IsOwn(name)
	})
	if err != nil || len(topics) == 0 {
		return r, client.Explain("list the topics", err)
	}
	starts, err := admin.ListStartOffsets(ctx, topics...)
	starts.Each(func(start kadm.ListedOffset) {
		if start.Offset > 0 {
			r.Trimmed = append(r.Trimmed, start.Partition)
		}
	})
	return r, client.Explain("read the topics of "+ns.String(), cmp.Or(err, starts.Error()))
}

// offsets returns the bounds of a topic's partitions. They are nil if the topic is gone.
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

func (p Partition) String() string { return fmt.Sprint(p.Topic, "/", p.Number) }

// AsSet returns the partition as the client takes it.
func (p Partition) AsSet() map[string][]int32 { return map[string][]int32{p.Topic: {p.Number}} }

// From returns the partition as the client takes it, to be read from an offset.
func (p Partition) From(offset int64) map[string]map[int32]kgo.Offset {
	return map[string]map[int32]kgo.Offset{p.Topic: {p.Number: kgo.NewOffset().At(offset)}}
}
