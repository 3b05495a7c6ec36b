package kafka

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	kafkaconn "tailrace/internal/conn/kafka"
	"tailrace/internal/event"
	"tailrace/internal/wire"
)

// checkKeys warns if the last records that another program has written to a topic have other keys than Tailrace would
// give their documents. It says nothing where it cannot read, which a user who only writes need not.
func (c *checker) checkKeys(ctx context.Context, topic string, ns event.Namespace, shared bool) {
	if c.opts.IsOurKey == nil || c.keysChecked >= maxKeyChecks {
		return
	}
	const lastRecords, timeout = 20, 3 * time.Second
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	starts, errStarts := c.client.StartOffsets(ctx, topic)
	ends, errEnds := c.client.EndOffsets(ctx, topic)
	if errStarts != nil || errEnds != nil {
		return
	}
	var fullest int32
	for partition, end := range ends {
		if end-starts[partition] > ends[fullest]-starts[fullest] {
			fullest = partition
		}
	}
	if ends[fullest] > starts[fullest] {
		c.keysChecked++
	}
	errUnlike := errors.New("unlike")
	from := max(starts[fullest], ends[fullest]-lastRecords)
	err := c.opts.Cluster.Scan(ctx, topic, fullest, from, ends[fullest],
		func(record *kgo.Record) error {
			isForeign := !record.Attrs.IsControl() && kafkaconn.Headers(record)(wire.HeaderID) == ""
			if isForeign && !c.opts.IsOurKey(ns, shared, record.Key) {
				return errUnlike
			}
			return nil
		})
	if errors.Is(err, errUnlike) {
		c.report.Warn("the topic %s has keys unlike those that Tailrace would write, so documents would change "+
			"partition, and compaction would keep their old records; compare %s, schema and key with the earlier "+
			"producer's converters", topic, c.opts.key("format"))
	}
}

// maxKeyChecks bounds the topics that are read. One producer gives all its topics keys of one kind.
const maxKeyChecks = 20
