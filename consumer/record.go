package consumer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kgo"

	kafkaconn "tailrace/internal/conn/kafka"
	"tailrace/internal/wire"
)

// Headers returns a lookup of a record's headers.
func Headers(record *kgo.Record) func(string) string {
	return func(key string) string {
		if i := slices.IndexFunc(record.Headers, func(h kgo.RecordHeader) bool { return h.Key == key }); i >= 0 {
			return string(record.Headers[i].Value)
		}
		return ""
	}
}

// FromKafka reads a record. It reports false for a tombstone, and for all but one
// copy of what is in every partition.
func FromKafka(record *kgo.Record) (Message, bool) {
	m := MessageOf(Headers(record), record.Value)
	m.Destination = record.Topic
	m.Key = record.Key
	m.Partition = record.Partition
	extraCopy := m.Op.WholeCollection() && record.Partition != 0
	return m, !m.IsTombstone() && !extraCopy
}

// Scan visits a partition's records, its control records too, from an offset until
// one reaches end.
func (k Kafka) Scan(
	ctx context.Context, topic string, partition int32, from, end int64, visit func(*kgo.Record) error,
) error {
	if from >= end {
		return nil
	}
	start := Partition{topic, partition}.from(from)
	client, err := kafkaconn.Dial(ctx, k.Cluster, Committed(kgo.ConsumePartitions(start))...)
	if err != nil {
		return err
	}
	defer client.Close()
	for {
		polling, cancel := client.WithPatience(ctx, kafkaconn.Timeout)
		fetches := client.PollFetches(polling)
		errPoll := cmp.Or(context.Cause(polling), fetches.Err())
		cancel()
		for record := range fetches.RecordsAll() {
			if err := visit(record); err != nil {
				return err
			}
			if record.Offset+1 >= end {
				return nil
			}
		}
		if errPoll != nil {
			return client.Explain("read the topic "+topic, errPoll)
		}
	}
}

// Resolve puts the large body in a stub's place. It fails only if trying again may help.
func (k Kafka) Resolve(ctx context.Context, m *Message) error {
	return m.resolve(func(ref wire.Ref) ([]byte, error) {
		offset, _ := strconv.ParseInt(m.reference.offset, 10, 64)
		return k.readChunks(ctx, ref, offset)
	})
}

// readChunks joins the consecutive records, from offset on, that hold a large body.
func (k Kafka) readChunks(ctx context.Context, ref wire.Ref, offset int64) ([]byte, error) {
	starts, ends, err := k.offsets(ctx, ref.Topic)
	if err != nil {
		return nil, err
	}
	gone := fmt.Errorf("%w from %s", errGone, ref.Topic)
	if starts[0] > offset {
		return nil, gone
	}
	var body []byte
	errComplete := errors.New("complete")
	err = k.Scan(ctx, ref.Topic, 0, offset, ends[0], func(chunk *kgo.Record) error {
		if string(chunk.Key) != ref.Name {
			return gone
		}
		body = append(body, chunk.Value...)
		if int64(len(body)) >= ref.Bytes {
			return errComplete
		}
		return nil
	})
	if errors.Is(err, errComplete) {
		return body, nil
	}
	return nil, cmp.Or(err, gone)
}
