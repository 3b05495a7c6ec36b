// Package kafka makes a consumer.Source on Kafka.
//
// A source is a consumer group that reads only committed records. The instances of one name share the partitions.
package kafka

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kgo"

	"tailrace/consumer"
	kafkaconn "tailrace/internal/conn/kafka"
	"tailrace/internal/message"
	"tailrace/internal/queue"
	"tailrace/internal/queue/kafkaqueue"
	"tailrace/internal/read/kafkaread"
	"tailrace/internal/rules"
	"tailrace/internal/wire"
)

// Options says what to read.
type Options struct {
	// Name is that of the group: 1 to 64 letters, digits, - or _. A new one starts with the oldest records.
	Name string
	// Collections are names or patterns, such as "shop.orders" or "shop.*". The default is all.
	Collections []string
	// Prefix, InternalPrefix and Topic are the sink's keys, and have their defaults, such as "cdc" for Prefix.
	Prefix, InternalPrefix, Topic string
	// Pipeline is its name. The default is "tailrace".
	Pipeline string
}

// NewSource touches no network. It makes further clients with the brokers, logins and other options of yours, which
// must therefore not consume or have a transactional id itself.
func NewSource(client *kgo.Client, opts Options) (consumer.Source, error) {
	group, _ := client.OptValue(kgo.ConsumerGroup).(string)
	transactionalID, _ := client.OptValue(kgo.TransactionalID).(*string)
	if group != "" || len(client.GetConsumeTopics()) > 0 || transactionalID != nil {
		return nil, errors.New(
			"the client consumes, or has a transactional id; give one that only knows how to connect",
		)
	}
	topic := cmp.Or(wire.Template(opts.Topic), wire.DefaultTopic)
	if err := topic.CheckTopic(); err != nil {
		return nil, fmt.Errorf("the topic %q: %w", topic, err)
	}
	topics := kafkaread.Kafka{
		Cluster:        kafkaconn.Options{Borrowed: append([]kgo.Opt{}, client.Opts()...), Section: "client"},
		Pipeline:       cmp.Or(opts.Pipeline, "tailrace"),
		Prefix:         cmp.Or(opts.Prefix, "cdc"),
		InternalPrefix: opts.InternalPrefix,
		Topics:         rules.Setting[wire.Template]{Default: topic},
	}
	source, err := queue.NewSource(opts.Name, opts.Collections, kafkaqueue.Broker{Kafka: topics}.Open)
	if err != nil {
		return nil, err
	}
	source.Locate = func(m message.Message) (string, bool) {
		partition := kafkaread.Partition{Topic: m.Destination, Number: m.Partition}
		return partition.String(), m.Destination == topics.OwnTopic()
	}
	return source, nil
}
