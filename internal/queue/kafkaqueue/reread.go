package kafkaqueue

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	kafkaconn "tailrace/internal/conn/kafka"
	"tailrace/internal/message"
	"tailrace/internal/read"
	"tailrace/internal/read/kafkaread"
)

// rereader gets single records again, over a client of its own. It is safe for concurrent use.
type rereader struct {
	kafka kafkaread.Kafka

	mu sync.Mutex
	// client is nil until it is needed.
	client *kafkaconn.Conn
	// fetched has the last fetch of a few partitions. A fetch brings a whole batch, and the next record that is wanted
	// is often in the same.
	fetched map[kafkaread.Partition][]*kgo.Record
}

func (r *rereader) get(ctx context.Context, id kafkaread.Partition, offset int64) (message.Message, error) {
	record, err := r.record(ctx, id, offset)
	if err != nil {
		return message.Message{}, err
	}
	m, _ := kafkaread.FromKafka(record)
	return m, r.kafka.Resolve(ctx, &m)
}

func (r *rereader) record(ctx context.Context, id kafkaread.Partition, offset int64) (*kgo.Record, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	at, found := slices.BinarySearchFunc(r.fetched[id], offset, func(record *kgo.Record, offset int64) int {
		return cmp.Compare(record.Offset, offset)
	})
	if found {
		return r.fetched[id][at], nil
	}
	records, err := r.fetch(ctx, id, offset)
	if errors.Is(err, kerr.OffsetOutOfRange) || err == nil && records[0].Offset != offset {
		return nil, read.ErrOvertaken
	}
	if err != nil {
		return nil, err
	}
	const keptPartitions = 8
	if len(r.fetched) >= keptPartitions {
		clear(r.fetched)
	}
	r.fetched[id] = records
	return records[0], nil
}

// fetch returns one record or more, from an offset on.
func (r *rereader) fetch(ctx context.Context, id kafkaread.Partition, offset int64) (_ []*kgo.Record, err error) {
	if r.client == nil {
		r.fetched = map[kafkaread.Partition][]*kgo.Record{}
		r.client, err = kafkaconn.Dial(ctx, r.kafka.Cluster, kafkaconn.Committed(
			kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{}),
			kgo.ConsumeResetOffset(kgo.NoResetOffset()),
			kgo.FetchMaxPartitionBytes(64<<10),
		)...)
		if err != nil {
			return nil, err
		}
	}
	r.client.AddConsumePartitions(id.From(offset))
	defer r.client.RemoveConsumePartitions(id.AsSet())
	polling, cancel := r.client.WithPatience(ctx, kafkaconn.Timeout)
	defer cancel()
	for {
		fetches := r.client.PollFetches(polling)
		err := r.client.Explain("read the topic "+id.Topic, cmp.Or(context.Cause(polling), fetches.Err()))
		if records := fetches.Records(); err != nil || len(records) > 0 {
			return records, err
		}
	}
}

func (r *rereader) close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.client != nil {
		r.client.Close()
	}
}
