package kafkaread

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kgo"

	kafkaconn "tailrace/internal/conn/kafka"
	"tailrace/internal/message"
	"tailrace/internal/wire"
)

// FromKafka reads a record. It reports false for a tombstone, and for all but one
// copy of what is in every partition.
func FromKafka(record *kgo.Record) (message.Message, bool) {
	m := message.Of(kafkaconn.Headers(record), record.Value)
	m.Destination = record.Topic
	m.Key = record.Key
	m.Partition = record.Partition
	m.Sequence = uint64(record.Offset) + 1
	extraCopy := m.Op.WholeCollection() && record.Partition != 0
	return m, !m.IsTombstone() && !extraCopy
}

// Resolve puts the large body in a stub's place. It fails only if trying again may help.
func (k Kafka) Resolve(ctx context.Context, m *message.Message) error {
	return m.Resolve(func(ref wire.Ref) ([]byte, error) { return k.readChunks(ctx, ref, m.RefOffset()) })
}

// readChunks joins the consecutive records, from offset on, that hold a large body.
func (k Kafka) readChunks(ctx context.Context, ref wire.Ref, offset int64) ([]byte, error) {
	starts, ends, err := k.offsets(ctx, ref.Topic)
	if err != nil {
		return nil, err
	}
	gone := fmt.Errorf("%w from %s", message.ErrGone, ref.Topic)
	if starts[0] > offset {
		return nil, gone
	}
	var body []byte
	errComplete := errors.New("complete")
	err = k.Cluster.Scan(ctx, ref.Topic, 0, offset, ends[0], func(chunk *kgo.Record) error {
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
