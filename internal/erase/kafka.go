package erase

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"hash"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	kafkaconn "tailrace/internal/conn/kafka"
	"tailrace/internal/event"
	"tailrace/internal/message"
	"tailrace/internal/read/kafkaread"
	"tailrace/internal/wire"
)

// Kafka is a Broker that can remove no single record. In a compacted topic a tombstone has the record compacted away.
// Elsewhere it stays until it expires.
type Kafka struct{ kafkaread.Kafka }

// topicFindings is where a document is in one topic.
type topicFindings struct {
	name   string
	what   What
	config map[string]string
	count  int
	// newest is the time of the last record that was found.
	newest time.Time
	// readTo has the offset up to which each partition has been read.
	readTo kafkaconn.Offsets
	// keys has each that a record of the document has, with what leaves it without a value. That is nil if a later
	// record has taken its place.
	keys map[keyInPartition]*kgo.Record
}

type keyInPartition struct {
	partition int32
	key       string
}

// Find implements Broker.
func (k Kafka) Find(ctx context.Context, s *Search) (Removal, error) {
	client, err := kafkaconn.Dial(ctx, k.Cluster)
	if err != nil {
		return nil, err
	}
	defer client.Close()
	topics, err := k.topicsToSearch(ctx, client, s)
	if err != nil {
		return nil, err
	}
	for _, t := range topics {
		if err := k.search(ctx, client, s, t); err != nil {
			return nil, client.Explain("read the topic "+t.name, err)
		}
		if t.count == 0 {
			continue
		}
		t.config, err = client.TopicConfig(ctx, t.name)
		if err != nil && !errors.Is(err, kerr.TopicAuthorizationFailed) {
			return nil, client.Explain("describe the topic "+t.name, err)
		}
		if t.config["cleanup.policy"] == "" && (t.what == DeadLetters || k.Table && t.what == Messages) {
			t.config = map[string]string{"cleanup.policy": "compact"} // these work no other way
		}
		finding := Finding{Where: "the topic " + t.name, What: t.what, Count: t.count, Tombstones: len(t.tombstones())}
		finding.Remains, finding.GoneBy = remains(t.config, t.newest, time.Now())
		s.add(finding)
	}
	return func(ctx context.Context) error { return k.remove(ctx, s, topics) }, nil
}

// topicsToSearch has the topic of large bodies last, as the stubs say whose most of those are.
func (k Kafka) topicsToSearch(ctx context.Context, client *kafkaconn.Conn, s *Search) ([]*topicFindings, error) {
	listing, cancel := context.WithTimeout(ctx, kafkaconn.Timeout)
	defer cancel()
	all, err := client.Topics(listing)
	if err != nil {
		return nil, client.Explain("list the topics", err)
	}
	ofCollection := regexp.MustCompile(k.Topics.For(s.namespace).RegexpFor(k.Prefix, s.namespace))
	var topics []*topicFindings
	add := func(name string, what What) {
		topics = append(topics, &topicFindings{
			name: name, what: what, readTo: kafkaconn.Offsets{}, keys: map[keyInPartition]*kgo.Record{},
		})
	}
	for _, name := range all.Names() {
		if strings.HasPrefix(name, k.OwnTopic()+".trigger.") {
			add(name, DeadLetters)
		} else if ofCollection.MatchString(name) && !k.IsOwn(name) {
			add(name, Messages)
		}
	}
	if all.Has(k.LargeTopic()) {
		add(k.LargeTopic(), LargeBodies)
	}
	return topics, nil
}

// search reads a topic from where it last stopped.
func (k Kafka) search(ctx context.Context, client *kafkaconn.Conn, s *Search, t *topicFindings) error {
	starts, errStarts := client.StartOffsets(ctx, t.name)
	ends, errEnds := client.EndOffsets(ctx, t.name)
	if err := errors.Join(errStarts, errEnds); err != nil {
		return err
	}
	for partition, end := range ends {
		body := &largeBody{search: s, topic: t, digest: sha256.New()}
		from := max(starts[partition], t.readTo[partition])
		err := k.Cluster.Scan(ctx, t.name, partition, from, end, func(record *kgo.Record) error {
			switch {
			case record.Attrs.IsControl():
			case t.what == LargeBodies:
				body.add(record)
			default:
				t.take(s, record)
			}
			return nil
		})
		if err != nil {
			return err
		}
		body.end()
		t.readTo[partition] = end
	}
	return nil
}

func (t *topicFindings) note(at time.Time) {
	t.count++
	if at.After(t.newest) {
		t.newest = at
	}
}

func (t *topicFindings) take(s *Search, record *kgo.Record) {
	key := keyInPartition{record.Partition, string(record.Key)}
	if _, wasOurs := t.keys[key]; wasOurs {
		t.keys[key] = nil
	}
	if record.Value == nil {
		return // a tombstone has only the key, and goes by itself
	}
	m, _ := kafkaread.FromKafka(record)
	if t.what == DeadLetters {
		m = message.Of(kafkaconn.Headers(record), record.Value) // the record's key is the letter's
	}
	if s.matches(m) {
		t.note(record.Timestamp)
		t.keys[key] = t.tombstoneFor(record)
	}
}

// tombstoneFor returns one that Tailrace's own readers take as they do a sweep's. It has none of the configured
// headers, which may hold the document's fields.
func (t *topicFindings) tombstoneFor(record *kgo.Record) *kgo.Record {
	tombstone := &kgo.Record{Topic: t.name, Partition: record.Partition, Key: slices.Clone(record.Key)}
	if t.what == DeadLetters {
		return tombstone
	}
	header := kafkaconn.Headers(record)
	set := func(name, value string) {
		if value != "" {
			tombstone.Headers = append(tombstone.Headers, kgo.RecordHeader{Key: name, Value: []byte(value)})
		}
	}
	const timeDigits = 16
	var unique [16]byte
	_, _ = rand.Read(unique[:]) // never fails
	set(wire.HeaderID, fmt.Sprintf("%.*s%x", timeDigits, header(wire.HeaderID), unique))
	set(wire.HeaderOp, string(event.Delete))
	if order := header(wire.HeaderOrder); order != "" {
		set(wire.HeaderOrder, order+"e") // just after the record, and before any other
	}
	for _, name := range []string{wire.HeaderNamespace, wire.HeaderContentType, wire.HeaderFormat, wire.HeaderWriter} {
		set(name, header(name))
	}
	return tombstone
}

func (t *topicFindings) tombstones() []*kgo.Record {
	if !isCompacted(t.config) {
		return nil
	}
	return slices.DeleteFunc(slices.Collect(maps.Values(t.keys)), func(r *kgo.Record) bool { return r == nil })
}

// remove first reads what has come while a person was asked. Another document may have taken a key over since.
func (k Kafka) remove(ctx context.Context, s *Search, topics []*topicFindings) error {
	client, err := kafkaconn.Dial(ctx, k.Cluster,
		kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ProducerBatchCompression(kgo.NoCompression()), // which every service takes
		kgo.RecordDeliveryTimeout(kafkaconn.Timeout))
	if err != nil {
		return err
	}
	defer client.Close()
	for _, t := range topics {
		if len(t.tombstones()) == 0 {
			continue
		}
		err := k.search(ctx, client, s, t)
		if err == nil {
			err = client.ProduceSync(ctx, t.tombstones()...).FirstErr()
		}
		if err != nil {
			return client.Explain("write a tombstone to the topic "+t.name, err)
		}
	}
	return nil
}

// largeBody joins consecutive chunks that have one name.
type largeBody struct {
	search *Search
	topic  *topicFindings

	name   string
	data   []byte
	digest hash.Hash
	at     time.Time
}

func (b *largeBody) add(chunk *kgo.Record) {
	// A replay can store one body twice in a row.
	if string(chunk.Key) != b.name || fmt.Sprintf("%x", b.digest.Sum(nil)) == b.name {
		b.end()
	}
	b.name, b.at = string(chunk.Key), chunk.Timestamp
	b.data = append(b.data, chunk.Value...)
	b.digest.Write(chunk.Value)
}

func (b *largeBody) end() {
	if b.name != "" {
		if isOurs, _ := b.search.matchesLarge(b.name, func() ([]byte, error) { return b.data, nil }); isOurs {
			b.topic.note(b.at)
		}
	}
	b.name, b.data = "", nil
	b.digest.Reset()
}
