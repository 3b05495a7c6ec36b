package e2e

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/twmb/franz-go/pkg/kgo"

	"tailrace/test/testenv"
)

// addKafka gives the pipeline a Kafka sink with one topic of one partition, whose
// order can be compared with MongoDB's. The world then reads from there.
func (w *world) addKafka(k *testenv.Kafka) {
	w.kafka = k
	w.keys["sink.kafka.brokers"] = k.Address
	w.keys["sink.kafka.prefix"] = w.db.Name()
	w.keys["sink.kafka.topic"] = "{prefix}.all"
}

func (w *world) useKafka(k *testenv.Kafka) {
	for key := range w.keys {
		if strings.HasPrefix(key, "sink.nats.") {
			delete(w.keys, key)
		}
	}
	w.addKafka(k)
}

func kafkaWorld(t *testing.T) *world {
	t.Helper()
	w := newWorld(t)
	w.useKafka(testenv.SharedKafka(t))
	return w
}

// records returns what a read_committed consumer gets from the collections' topics.
func (w *world) records() ([]*kgo.Record, error) {
	topics, err := w.kafka.Topics(w.Context(), w.keys["sink.kafka.prefix"]+".")
	if err != nil {
		return nil, err
	}
	isJournal := func(topic string) bool { return strings.Contains(topic, ".trigger.") }
	topics = slices.DeleteFunc(topics, func(name string) bool {
		return strings.HasSuffix(name, ".position") || strings.HasSuffix(name, ".large") || isJournal(name)
	})
	return w.kafka.Committed(w.Context(), topics...)
}

func (w *world) awaitRecords(count int) []*kgo.Record {
	w.Helper()
	w.awaitSequence(uint64(count))
	records, err := w.records()
	w.must(err)
	if len(records) != count {
		w.Fatalf("there are %d records, want %d", len(records), count)
	}
	return records
}

func messageOf(r *kgo.Record) message {
	m := message{subject: r.Topic, header: nats.Header{}, body: r.Value}
	for _, h := range r.Headers {
		m.header.Set(h.Key, string(h.Value))
	}
	return m
}

func (w *world) chunks(topic, name string) (body []byte) {
	w.Helper()
	testenv.Eventually(w, func() error {
		records, err := w.kafka.Committed(w.Context(), topic)
		body = nil
		for _, r := range records {
			if string(r.Key) == name {
				body = append(body, r.Value...)
			}
		}
		if err == nil && body == nil {
			return fmt.Errorf("%s has no chunk of %s", topic, name)
		}
		return err
	})
	return body
}

// deleteTopics returns once the broker, and not only the controller, has done it.
func (w *world) deleteTopics(names ...string) {
	w.Helper()
	before, errList := w.kafka.Admin.ListTopics(w.Context(), names...)
	_, err := w.kafka.Admin.DeleteTopics(w.Context(), names...)
	w.must(errors.Join(errList, err))
	testenv.Eventually(w, func() error {
		now, err := w.kafka.Admin.ListTopics(w.Context())
		if slices.ContainsFunc(names, func(name string) bool { return now[name].ID == before[name].ID }) {
			return errors.New("a topic is still there")
		}
		return err
	})
}

// wantInBoth compares Kafka, and then NATS, with MongoDB.
func (w *world) wantInBoth(kafka, nats []change) {
	w.Helper()
	w.wantExactly(kafka)
	onlyNATS := *w
	onlyNATS.kafka = nil
	onlyNATS.wantExactly(nats)
}

// expireAll removes every message of the stream, or of a collection's own topic.
func (w *world) expireAll(collection string) {
	w.Helper()
	if w.kafka == nil {
		w.must(w.stream().Purge(w.Context()))
		return
	}
	ends, err := w.kafka.Admin.ListEndOffsets(w.Context(), w.ns(w.ns(collection)))
	w.must(err)
	_, err = w.kafka.Admin.DeleteRecords(w.Context(), ends.Offsets())
	w.must(err)
}
