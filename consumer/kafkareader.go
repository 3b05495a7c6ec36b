package consumer

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	kafkaconn "tailrace/internal/conn/kafka"
	"tailrace/internal/event"
	"tailrace/internal/wire"
)

// Read calls handle for each committed message until ctx ends or handle fails.
// The order is that of each partition. It leaves out tombstones, gives what is in
// every partition once, and joins no group.
func (k Kafka) Read(ctx context.Context, opts Options, handle func(Message) error) error {
	metaTopic := k.OwnTopic()
	topics := "^" + regexp.QuoteMeta(metaTopic) + "$|" + k.TopicsOf(opts.Filter)
	if slices.ContainsFunc(opts.Filter.Ops, event.Op.OfTransaction) {
		topics += "|^" + regexp.QuoteMeta(wire.Transactions(k.Prefix, k.Pipeline, wire.Debezium)) + "$"
	}
	r := &kafkaReader{
		kafka:    k,
		opts:     opts,
		handle:   handle,
		topics:   regexp.MustCompile(topics),
		next:     map[Partition]int64{},
		topicIDs: map[string]kadm.TopicID{},
	}
	return readThroughFaults(ctx, opts, r.read)
}

// kafkaReader keeps the place of one Read, from one client to the next.
type kafkaReader struct {
	kafka  Kafka
	opts   Options
	handle func(Message) error
	topics *regexp.Regexp
	// next is the offset to read in each partition that has been seen.
	next map[Partition]int64
	// looked says that the topics have been listed once. A partition that appears later is read from its start.
	looked bool
	// topicIDs tells a topic that is being read from a later one of its name.
	topicIDs map[string]kadm.TopicID
}

// read uses one client, until something fails or, without Follow, every partition has been read to its end.
func (r *kafkaReader) read(ctx context.Context) error {
	const discoveryInterval = time.Second
	noPartitions := kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{})
	client, err := kafkaconn.Dial(ctx, r.kafka.Cluster, kafkaconn.Committed(noPartitions)...)
	if err != nil {
		return err
	}
	defer client.Close()
	// ends has the partitions that this client reads, and where each ended when it was discovered.
	ends := map[Partition]int64{}
	for {
		if err := r.discover(ctx, client, ends); err != nil {
			return client.Explain("list the topics", err)
		}
		nextDiscovery := time.Now().Add(discoveryInterval)
		for !r.opts.Follow || time.Now().Before(nextDiscovery) {
			if !r.opts.Follow && r.reached(ends) {
				return nil
			}
			if err := r.poll(ctx, client, discoveryInterval); err != nil {
				return err
			}
		}
	}
}

func (r *kafkaReader) reached(ends map[Partition]int64) bool {
	for p, end := range ends {
		if r.next[p] < end {
			return false
		}
	}
	return true
}

// wants reports whether a topic can have selected messages. Of Tailrace's own, only two of this pipeline's can.
func (r *kafkaReader) wants(topic string) bool {
	if topic == wire.Transactions(r.kafka.ownPrefix(), r.kafka.Pipeline, wire.JSON) {
		return slices.ContainsFunc(r.opts.Filter.Ops, event.Op.OfTransaction)
	}
	if r.kafka.isOwn(topic) {
		return topic == r.kafka.OwnTopic()
	}
	return r.topics.MatchString(topic)
}

// discover makes the client read the wanted partitions that are not in ends yet, and adds them there.
func (r *kafkaReader) discover(ctx context.Context, client *kafkaconn.Conn, ends map[Partition]int64) error {
	ctx, cancel := context.WithTimeout(ctx, kafkaconn.Timeout)
	defer cancel()
	admin := kadm.NewClient(client.Client)
	all, err := admin.ListTopics(ctx)
	if err != nil {
		return err
	}
	if err := r.forgetReplaced(all); err != nil {
		return err
	}
	grown := slices.DeleteFunc(all.Names(), func(name string) bool {
		lastPartition := Partition{name, int32(len(all[name].Partitions) - 1)}
		_, reading := ends[lastPartition]
		return reading || !r.wants(name)
	})
	if len(grown) == 0 {
		r.looked = true
		return nil
	}
	first, errFirst := admin.ListStartOffsets(ctx, grown...)
	last, errLast := admin.ListCommittedOffsets(ctx, grown...)
	if err := errors.Join(errFirst, errLast, first.Error(), last.Error()); err != nil {
		return err
	}
	last.Each(func(end kadm.ListedOffset) {
		p := Partition{end.Topic, end.Partition}
		if _, reading := ends[p]; reading {
			return
		}
		r.topicIDs[p.Topic] = all[p.Topic].ID
		_, seen := r.next[p]
		if !r.looked && !r.opts.FromStart {
			r.next[p] = end.Offset
		} else if !seen {
			r.next[p] = first[p.Topic][p.Number].Offset
		}
		ends[p] = end.Offset
		client.AddConsumePartitions(p.from(r.next[p]))
	})
	r.looked = true
	return nil
}

// forgetReplaced fails if a topic has been made anew, and forgets its offsets so that the next client reads all of it.
func (r *kafkaReader) forgetReplaced(all kadm.TopicDetails) error {
	for name, before := range r.topicIDs {
		if now, listed := all[name]; listed && now.Err == nil && now.ID != before {
			maps.DeleteFunc(r.next, func(p Partition, _ int64) bool { return p.Topic == name })
			delete(r.topicIDs, name)
			return fmt.Errorf("%s was made anew", name)
		}
	}
	return nil
}

func (r *kafkaReader) poll(ctx context.Context, client *kafkaconn.Conn, wait time.Duration) error {
	polling, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	fetches := client.PollFetches(polling)
	if err := fetches.Err(); err != nil && !errors.Is(err, context.DeadlineExceeded) {
		return client.Explain("read the topics", err)
	}
	for record := range fetches.RecordsAll() {
		if err := r.deliver(ctx, record); err != nil {
			return err
		}
		r.next[Partition{record.Topic, record.Partition}] = record.Offset + 1
	}
	return nil
}

func (r *kafkaReader) deliver(ctx context.Context, record *kgo.Record) error {
	m, wanted := FromKafka(record)
	if r.opts.EachCopy && m.Op.WholeCollection() || r.opts.Tombstones && m.IsTombstone() {
		wanted = true
	}
	if !wanted || !r.opts.Filter.Match(m) {
		return nil
	}
	if err := r.kafka.Resolve(ctx, &m); err != nil {
		return err
	}
	if err := r.handle(m); err != nil {
		return handlerError{err}
	}
	return nil
}
