package kafka

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"tailrace/internal/conn"
	"tailrace/internal/event"
	"tailrace/internal/wire"
	"tailrace/sink"
)

// chunkGrace is how much longer than its stub a large message is kept.
const chunkGrace = 24 * time.Hour

// storeLarge writes a body as consecutive records of the side topic, within any
// open transaction, and returns the offset of the first.
func (w *writer) storeLarge(ctx context.Context, large *sink.Object, stubs topic) (int64, error) {
	retention := stubs.retention
	if retention != forever {
		retention += chunkGrace.Milliseconds()
	}
	side, err := w.ensure(ctx, wire.LargeTopic(w.opts.Prefix, w.opts.Pipeline), spec{partitions: 1, config: map[string]string{
		"cleanup.policy": "delete", "retention.ms": strconv.FormatInt(retention, 10), "retention.bytes": "-1",
	}})
	if err == nil {
		err = w.outlive(ctx, side, retention)
	}
	if err != nil {
		return 0, err
	}
	const largestChunk = 512 << 10
	var chunks []kgo.Record
	for part := range slices.Chunk(large.Body, max(min(side.maxBytes-recordRoom, largestChunk), 1)) {
		chunks = append(chunks, kgo.Record{Topic: side.name, Key: []byte(large.Name), Value: part})
	}
	if err := w.send(ctx, chunks); err != nil {
		return 0, err
	}
	return chunks[0].Offset, nil
}

// outlive lengthens the side topic's retention for a stub in a topic that keeps
// records longer than any before it.
func (w *writer) outlive(ctx context.Context, side topic, retention int64) error {
	if side.compacted {
		return event.Fatalf("the topic %s is compacted, which would remove parts of large messages", side.name).Fixf("set its cleanup.policy to delete")
	}
	if side.retention == forever || retention != forever && side.retention >= retention {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, conn.KafkaTimeout)
	defer cancel()
	value := strconv.FormatInt(retention, 10)
	replies, err := kadm.NewClient(w.client.Client).AlterTopicConfigs(ctx, []kadm.AlterConfig{{Name: "retention.ms", Value: &value}}, side.name)
	if err != nil {
		return w.client.Explain("change the topic "+side.name, err)
	}
	if reply, err := replies.On(side.name, nil); cmp.Or(err, reply.Err) != nil {
		return event.Fatalf("large messages in %s would expire before their stubs, and it cannot be changed: %v", side.name, cmp.Or(err, reply.Err)).
			Fixf("set its retention.ms to %s, or allow the user AlterConfigs on it", value)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	side.retention = retention
	w.topics[side.name] = side
	return nil
}
