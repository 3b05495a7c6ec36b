package testenv

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

// KafkaClient looks into a cluster, real or fake.
type KafkaClient struct {
	Address string
	Admin   *kadm.Client
}

// NewKafkaClient returns a client whose metadata is never stale.
func NewKafkaClient(address string) (*KafkaClient, error) {
	admin, err := kadm.NewOptClient(kgo.SeedBrokers(address), kgo.MetadataMinAge(10*time.Millisecond))
	return &KafkaClient{Address: address, Admin: admin}, err
}

// Topics returns the topics whose names start with prefix, in order.
func (k *KafkaClient) Topics(ctx context.Context, prefix string) ([]string, error) {
	all, err := k.Admin.ListTopics(ctx)
	return slices.DeleteFunc(all.Names(), func(name string) bool { return !strings.HasPrefix(name, prefix) }), err
}

// Committed returns what a read_committed consumer can read in the topics, by
// topic, partition and offset.
func (k *KafkaClient) Committed(ctx context.Context, topics ...string) (records []*kgo.Record, err error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	err = k.Each(ctx, topics, func(r *kgo.Record) error {
		records = append(records, r)
		return nil
	})
	slices.SortStableFunc(records, func(a, b *kgo.Record) int {
		return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Partition, b.Partition))
	})
	return records, err
}

// Each visits those records in the order of each partition.
func (k *KafkaClient) Each(ctx context.Context, topics []string, visit func(*kgo.Record) error) error {
	return k.each(ctx, topics, k.Admin.ListCommittedOffsets, kgo.ReadCommitted(), visit)
}

// EachWritten visits the records of aborted and open transactions too.
func (k *KafkaClient) EachWritten(ctx context.Context, topics []string, visit func(*kgo.Record) error) error {
	return k.each(ctx, topics, k.Admin.ListEndOffsets, kgo.ReadUncommitted(), visit)
}

func (k *KafkaClient) each(
	ctx context.Context, topics []string, listEnds func(context.Context, ...string) (kadm.ListedOffsets, error),
	isolation kgo.IsolationLevel, visit func(*kgo.Record) error,
) error {
	if len(topics) == 0 {
		return nil
	}
	ends, err := listEnds(ctx, topics...)
	if err := cmp.Or(err, ends.Error()); err != nil {
		return err
	}
	// A partition may end with a transaction's marker, which shows only among the control records.
	reader, err := kgo.NewClient(kgo.SeedBrokers(k.Address), kgo.ConsumeTopics(topics...),
		kgo.FetchMaxWait(20*time.Millisecond), kgo.FetchIsolationLevel(isolation), kgo.KeepControlRecords())
	if err != nil {
		return err
	}
	defer reader.Close()
	unfinished := 0
	ends.Each(func(end kadm.ListedOffset) { unfinished += int(min(end.Offset, 1)) })
	for unfinished > 0 && err == nil {
		fetches := reader.PollFetches(ctx)
		err = fetches.Err()
		for r := range fetches.RecordsAll() {
			if r.Offset+1 == ends[r.Topic][r.Partition].Offset {
				unfinished--
			}
			if !r.Attrs.IsControl() && err == nil {
				err = visit(r)
			}
		}
	}
	return err
}
