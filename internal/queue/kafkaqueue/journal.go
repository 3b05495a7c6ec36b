package kafkaqueue

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	kafkaconn "tailrace/internal/conn/kafka"
	"tailrace/internal/fault"
	"tailrace/internal/queue"
	"tailrace/internal/read/kafkaread"
)

// largestEntry is larger than any message that the pipeline publishes.
const largestEntry = 66 << 20

// journal is a queue.Journal in the first partition of a compacted topic. A record's key is its entry's kind and id,
// and a record without headers removes the entry. Compaction may not have run yet, so the journal keeps an index of
// which records are live.
type journal struct {
	kafka  kafkaread.Kafka
	client *kafkaconn.Conn
	topic  string

	// writing is shared by the writes that may be batched, and held by one that must go alone.
	writing sync.RWMutex

	mu sync.Mutex
	// index has the live entries by key, as of the records before the offset next.
	index map[string]indexed
	next  int64
}

// indexed is where an entry is.
type indexed struct {
	offset int64
	// small is the whole entry unless it is a dead letter. The others have no body, and are read often.
	small *queue.Entry
}

func keyOf(entry queue.Entry) []byte { return []byte(string(entry.Kind) + "." + entry.ID) }

func entryOf(record *kgo.Record) queue.Entry {
	kind, id, _ := strings.Cut(string(record.Key), ".")
	return queue.EntryOf(queue.Kind(kind), id, record.Timestamp, kafkaconn.Headers(record), record.Value)
}

func (j *journal) Record(ctx context.Context, entry queue.Entry) error {
	headers, body := entry.Stored()
	value := append([]byte{}, body...) // never nil, which compaction would take for a removal
	record := kgo.Record{Key: keyOf(entry), Value: value}
	for name, value := range headers {
		record.Headers = append(record.Headers, kgo.RecordHeader{Key: name, Value: []byte(value)})
	}
	return j.write(ctx, record)
}

func (j *journal) Remove(ctx context.Context, entry queue.Entry) error {
	return j.write(ctx, kgo.Record{Key: keyOf(entry)})
}

// write stores a record. The client does not know the topic's limit, and can put together a batch that is over it. A
// record that fails so is sent again by itself.
func (j *journal) write(ctx context.Context, record kgo.Record) error {
	record.Topic = j.topic
	produce := func(lock sync.Locker) error {
		lock.Lock()
		defer lock.Unlock()
		return j.client.ProduceSync(ctx, new(record)).FirstErr()
	}
	err := produce(j.writing.RLocker())
	if tooLarge(err) {
		err = produce(&j.writing)
	}
	if tooLarge(err) {
		return fault.Fatalf("the topic %s has no room for a dead letter of %d bytes", j.topic, len(record.Value)).
			Fixf("raise its max.message.bytes, and its segment.bytes if that is smaller")
	}
	return j.client.Explain("write to the topic "+j.topic, err)
}

func tooLarge(err error) bool {
	return errors.Is(err, kerr.MessageTooLarge) || errors.Is(err, kerr.RecordListTooLarge)
}

func (j *journal) Find(ctx context.Context, kind queue.Kind, id string) (entry queue.Entry, found bool, err error) {
	j.mu.Lock()
	err = j.refresh(ctx)
	at, isIndexed := j.index[string(keyOf(queue.Entry{Kind: kind, ID: id}))]
	j.mu.Unlock()
	if err != nil || !isIndexed {
		return entry, false, err
	}
	if at.small != nil {
		return *at.small, true, nil
	}
	err = j.kafka.Cluster.Scan(ctx, j.topic, 0, at.offset, at.offset+1, func(record *kgo.Record) error {
		entry, found = entryOf(record), record.Offset == at.offset
		return nil
	})
	return entry, found, err
}

func (j *journal) Count(ctx context.Context, kind queue.Kind) (int, error) {
	entries, err := j.list(ctx, kind)
	return len(entries), err
}

func (j *journal) Entries(ctx context.Context, kind queue.Kind, visit func(queue.Entry) error) error {
	entries, err := j.list(ctx, kind)
	if err != nil || len(entries) == 0 {
		return err
	}
	if kind != queue.DeadLetter {
		for _, entry := range entries {
			if err := visit(*entry.small); err != nil {
				return err
			}
		}
		return nil
	}
	first, last := entries[0].offset, entries[len(entries)-1].offset
	return j.kafka.Cluster.Scan(ctx, j.topic, 0, first, last+1, func(record *kgo.Record) error {
		if _, live := slices.BinarySearchFunc(entries, indexed{offset: record.Offset}, byOffset); !live {
			return nil
		}
		return visit(entryOf(record))
	})
}

func byOffset(a, b indexed) int { return cmp.Compare(a.offset, b.offset) }

// list returns the entries of a kind, oldest first.
func (j *journal) list(ctx context.Context, kind queue.Kind) (entries []indexed, err error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	err = j.refresh(ctx)
	for key, entry := range j.index {
		if strings.HasPrefix(key, string(kind)+".") {
			entries = append(entries, entry)
		}
	}
	slices.SortFunc(entries, byOffset)
	return entries, err
}

// end returns the offset after the journal's last record.
func (j *journal) end(ctx context.Context) (int64, error) {
	ends, err := j.client.EndOffsets(ctx, j.topic)
	return ends[0], err
}

// refresh brings the index up to the topic's end. mu must be held.
func (j *journal) refresh(ctx context.Context) error {
	end, err := j.end(ctx)
	if errors.Is(err, kafkaconn.ErrNoTopic) {
		return nil
	}
	if err != nil {
		return j.client.Explain("read the topic "+j.topic, err)
	}
	return j.kafka.Cluster.Scan(ctx, j.topic, 0, j.next, end, func(record *kgo.Record) error {
		j.next = record.Offset + 1
		if record.Headers == nil {
			delete(j.index, string(record.Key))
			return nil
		}
		entry := indexed{offset: record.Offset}
		if e := entryOf(record); e.Kind != queue.DeadLetter {
			entry.small = &e
		}
		j.index[string(record.Key)] = entry
		return nil
	})
}
