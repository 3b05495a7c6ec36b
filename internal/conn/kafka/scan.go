package kafka

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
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

// Committed adds the options of a client that reads only committed records, and sees how far it has got through the
// others.
func Committed(more ...kgo.Opt) []kgo.Opt {
	return append(more,
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.KeepControlRecords(),
		kgo.FetchMaxWait(500*time.Millisecond),
	)
}

// Scan visits a partition's records, its control records too, from an offset until
// one reaches end.
func (o Options) Scan(
	ctx context.Context, topic string, partition int32, from, end int64, visit func(*kgo.Record) error,
) error {
	return o.scan(ctx, topic, partition, from, end, kgo.ReadCommitted(), visit)
}

// ScanUncommitted is Scan with the records of open and aborted transactions.
func (o Options) ScanUncommitted(
	ctx context.Context, topic string, partition int32, from, end int64, visit func(*kgo.Record) error,
) error {
	return o.scan(ctx, topic, partition, from, end, kgo.ReadUncommitted(), visit)
}

func (o Options) scan(
	ctx context.Context, topic string, partition int32, from, end int64, isolation kgo.IsolationLevel,
	visit func(*kgo.Record) error,
) error {
	if from >= end {
		return nil
	}
	start := map[string]map[int32]kgo.Offset{topic: {partition: kgo.NewOffset().At(from)}}
	client, err := Dial(ctx, o, append(Committed(kgo.ConsumePartitions(start)), kgo.FetchIsolationLevel(isolation))...)
	if err != nil {
		return err
	}
	defer client.Close()
	for {
		polling, cancel := client.WithPatience(ctx, Timeout)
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
