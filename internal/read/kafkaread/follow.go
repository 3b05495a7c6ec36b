package kafkaread

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	kafkaconn "tailrace/internal/conn/kafka"
	"tailrace/internal/message"
	"tailrace/internal/read"
)

// follower reads one span, over a client of its own.
type follower struct {
	log    *log
	span   read.Span
	handle func(read.Point, message.Message) error
	// wants says which records to handle. isMessage is as FromKafka has it.
	wants  func(m message.Message, isMessage bool) bool
	client *kafkaconn.Conn
	// at is how far the span has been read, and reading counts the partitions of each topic that the client has.
	at      read.Place
	reading map[string]int
}

// run returns at the end of the span, or when something fails.
func (f *follower) run(ctx context.Context) (err error) {
	const discoveryInterval = time.Second
	f.at = f.span.After.Clone()
	f.reading = map[string]int{}
	if !f.span.Since.IsZero() {
		f.at, err = f.log.placeAt(ctx, f.span.Filter, f.span.Since)
		if err != nil {
			return err
		}
	}
	if f.isOver() {
		return nil
	}
	f.client, err = kafkaconn.Dial(ctx, f.log.kafka.Cluster, kafkaconn.Committed(
		kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{}),
		kgo.ConsumeResetOffset(kgo.NoResetOffset()),
		kgo.FetchMaxBytes(4<<20),
	)...)
	if err != nil {
		return err
	}
	defer f.client.Close()
	for {
		if err := f.discover(ctx); err != nil {
			return err
		}
		for until := time.Now().Add(discoveryInterval); time.Now().Before(until); {
			if f.isOver() {
				return nil
			}
			if err := f.poll(ctx, discoveryInterval); err != nil {
				return err
			}
		}
	}
}

func (f *follower) isOver() bool { return f.span.Until != nil && f.at.Covers(f.span.Until) }

// discover makes the client read the partitions that are new to it, and fails if a topic has been made anew.
func (f *follower) discover(ctx context.Context) error {
	topics, err := f.log.topics(ctx, f.span.Filter)
	if err != nil {
		return err
	}
	for name, position := range f.at {
		if topic, listed := topics[name]; listed && lifeOf(topic) != position.Life {
			return fmt.Errorf("%s was made anew: %w", name, read.ErrOvertaken)
		}
	}
	for name := range f.span.Until {
		if _, listed := topics[name]; !listed {
			return fmt.Errorf("%s is gone: %w", name, read.ErrOvertaken)
		}
	}
	maps.DeleteFunc(
		topics,
		func(name string, topic kadm.TopicDetail) bool { return len(topic.Partitions) <= f.reading[name] },
	)
	extents, err := f.log.extentsOf(ctx, topics)
	if err != nil {
		return err
	}
	watchesLoss := f.span.Passed != nil && !f.log.kafka.Table
	for name, extent := range extents {
		for number := int32(f.reading[name]); int(number) < len(extent.Removed); number++ {
			start := read.Point{Topic: name, Life: extent.Life, Partition: number, Sequence: extent.Removed[number]}
			if watchesLoss && start.Sequence > 0 && !f.at.Has(start) {
				return read.ErrOvertaken
			}
			f.at.Move(start)
			f.client.AddConsumePartitions(Partition{name, number}.From(int64(f.at[name].At(number))))
		}
		f.reading[name] = len(extent.Removed)
	}
	return nil
}

func (f *follower) poll(ctx context.Context, wait time.Duration) error {
	polling, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	fetches := f.client.PollFetches(polling)
	err := fetches.Err()
	if errors.Is(err, kerr.OffsetOutOfRange) || errors.As(err, new(*kgo.ErrDataLoss)) {
		return read.ErrOvertaken
	}
	if err != nil && !errors.Is(err, context.DeadlineExceeded) {
		return f.client.Explain("read the topics", err)
	}
	for record := range fetches.RecordsAll() {
		if err := f.take(ctx, record); err != nil {
			return err
		}
	}
	return ctx.Err()
}

func (f *follower) take(ctx context.Context, record *kgo.Record) error {
	m, isMessage := FromKafka(record)
	point := read.Point{
		Topic:     record.Topic,
		Life:      f.at[record.Topic].Life,
		Partition: m.Partition,
		Sequence:  m.Sequence,
	}
	f.at.Move(point)
	switch {
	case f.span.Until != nil && !f.span.Until.Has(point):
		f.client.PauseFetchPartitions(Partition{point.Topic, point.Partition}.AsSet())
	case f.wants(m, isMessage) && f.span.Filter.Match(m):
		if err := f.log.kafka.Resolve(ctx, &m); err != nil {
			return err
		}
		return f.handle(point, m)
	case f.span.Passed != nil:
		f.span.Passed(point)
	}
	return nil
}
