package kafkaqueue

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	kafkaconn "tailrace/internal/conn/kafka"
	"tailrace/internal/queue"
)

// Backlog goes by the group's commits, and so needs no running instance.
func (q *connection) Backlog(ctx context.Context) (backlog queue.Backlog, err error) {
	ctx, cancel := context.WithTimeout(ctx, kafkaconn.Timeout)
	defer cancel()
	topics, err := q.topics(ctx)
	if err != nil || len(topics) == 0 {
		return backlog, q.client.Explain("list the topics", err)
	}
	committed, err := q.admin.FetchOffsets(ctx, q.name)
	if errors.Is(err, kerr.GroupIDNotFound) {
		return backlog, nil
	}
	starts, errStarts := q.admin.ListStartOffsets(ctx, topics...)
	ends, errEnds := q.admin.ListCommittedOffsets(ctx, topics...)
	if err := cmp.Or(err, errStarts, errEnds, starts.Error(), ends.Error()); err != nil {
		return backlog, q.client.Explain("read the offsets of the group "+q.name, err)
	}
	// heads has the first record that is not done, of each partition that has one.
	var heads []kadm.ListedOffset
	ends.Each(func(end kadm.ListedOffset) {
		commit, _ := committed.Lookup(end.Topic, end.Partition)
		p := decodeProgress(commit.At, commit.Metadata)
		first := max(p.first(), starts[end.Topic][end.Partition].Offset)
		notDone := int64(len(p.pending)) + end.Offset - p.next
		retained := end.Offset - first
		if waiting := min(notDone, retained); waiting > 0 {
			backlog.Messages += waiting
			heads = append(heads, kadm.ListedOffset{Topic: end.Topic, Partition: end.Partition, Offset: first})
		}
	})
	backlog.Oldest, err = q.oldestOf(ctx, heads)
	return backlog, err
}

// oldestOf returns the earliest time among some records. Each takes a read, so of many it reads only a sample.
func (q *connection) oldestOf(ctx context.Context, records []kadm.ListedOffset) (oldest time.Time, err error) {
	const sample = 16
	note := func(record *kgo.Record) error {
		if oldest.IsZero() || record.Timestamp.Before(oldest) {
			oldest = record.Timestamp
		}
		return nil
	}
	for _, r := range records[:min(len(records), sample)] {
		errScan := q.broker.Cluster.Scan(ctx, r.Topic, r.Partition, r.Offset, r.Offset+1, note)
		err = cmp.Or(err, errScan)
	}
	return oldest, err
}
