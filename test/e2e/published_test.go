package e2e

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"strings"

	"github.com/google/go-cmp/cmp"
	"github.com/nats-io/nats.go"
	"go.mongodb.org/mongo-driver/v2/bson"

	"tailrace/test/testenv"
)

// message is what either broker holds.
type message struct {
	subject string
	header  nats.Header
	body    []byte
}

// format is that of the sink that the world reads.
func (w *world) format() string {
	key := "sink.nats.format"
	if w.kafka != nil {
		key = "sink.kafka.format"
	}
	if format := w.keys[key]; format != "" {
		return format
	}
	return "json"
}

// sequence counts the messages so far, and is 0 while the broker is away.
func (w *world) sequence() uint64 {
	if w.kafka != nil {
		records, _ := w.records()
		return uint64(len(records))
	}
	return w.nats.LastSequence(w.Context(), stream)
}

func (w *world) awaitSequence(least uint64) {
	w.Helper()
	testenv.Eventually(w, func() error {
		if got := w.sequence(); got < least {
			return fmt.Errorf("the stream has reached %d, want %d", got, least)
		}
		return nil
	})
}

func (w *world) messages() (all []message) {
	w.Helper()
	if w.kafka != nil {
		records, err := w.records()
		w.must(err)
		for _, r := range records {
			all = append(all, messageOf(r))
		}
		return all
	}
	messages, err := w.nats.Messages(w.Context(), stream)
	w.must(err)
	for _, m := range messages {
		all = append(all, message{m.Subject(), m.Headers(), m.Data()})
	}
	return all
}

func (w *world) lastMessage() (message, error) {
	if w.kafka != nil {
		records, err := w.records()
		if len(records) == 0 {
			return message{}, errors.Join(err, errors.New("there are no records"))
		}
		return messageOf(records[len(records)-1]), nil
	}
	s, err := w.nats.JS.Stream(w.Context(), stream)
	if err != nil {
		return message{}, err
	}
	last, err := s.GetMsg(w.Context(), s.CachedInfo().State.LastSeq)
	if err != nil {
		return message{}, err
	}
	return message{last.Subject, last.Header, last.Data}, nil
}

// published decodes the stream, with large messages in place of their stubs.
func (w *world) published() []change {
	w.Helper()
	var all []change
	for _, m := range w.messages() {
		c := w.decode(m.header, m.body)
		if ref, ok := c["tailraceRef"]; ok {
			c = w.decode(m.header, w.fetch(ref.Document()))
		}
		if m.header.Get("Tailrace-Id") != c.id() || m.header.Get("Tailrace-Op") != c.op() {
			w.Fatalf("the headers %v are not those of %s", m.header, c.line())
		}
		all = append(all, c)
	}
	return all
}

func (w *world) publishedTo(collection string) []change {
	w.Helper()
	return filter(w.published(), func(c change) bool { return c.collection() == collection })
}

// rows returns the documents that snapshots of a collection have published.
func (w *world) rows(collection string) []change {
	w.Helper()
	return filter(w.publishedTo(collection), func(c change) bool { return c.op() == "snapshot" })
}

func (w *world) decode(header nats.Header, body []byte) change {
	w.Helper()
	if header.Get("Content-Type") == "application/bson" {
		return change{}.absorb(w, body)
	}
	var doc bson.Raw
	w.must(bson.UnmarshalExtJSON(body, false, &doc))
	return change{}.absorb(w, doc)
}

// fetch returns the large message that a stub refers to.
func (w *world) fetch(ref bson.Raw) []byte {
	w.Helper()
	name := ref.Lookup("name").StringValue()
	var body []byte
	if w.kafka != nil {
		body = w.chunks(ref.Lookup("topic").StringValue(), name)
	} else {
		objects, err := w.nats.JS.ObjectStore(w.Context(), ref.Lookup("bucket").StringValue())
		w.must(err)
		body, err = objects.GetBytes(w.Context(), name)
		w.must(err)
	}
	sameDigest := fmt.Sprintf("%x", sha256.Sum256(body)) == ref.Lookup("sha256").StringValue()
	sameSize := int64(len(body)) == ref.Lookup("bytes").AsInt64()
	if !sameDigest || !sameSize {
		w.Fatalf("the object is not what %s describes", ref)
	}
	return body
}

// story is the operations on a collection, such as "insert gap:reset delete". A run of changes or rows with one
// operation is one word, and every marker is a word.
func (w *world) story(collection string) string {
	w.Helper()
	var words []string
	for _, c := range w.publishedTo(collection) {
		word := c.op()
		if c.has("reason") && word != "snapshot_end" {
			word += ":" + c["reason"].StringValue()
		}
		if c.json("partial") == "true" {
			word += ":partial"
		}
		continuesRun := c.has("documentKey") && len(words) > 0 && words[len(words)-1] == word
		if !continuesRun {
			words = append(words, word)
		}
	}
	return strings.Join(words, " ")
}

func (w *world) wantStory(collection, want string) {
	w.Helper()
	w.awaitSequence(1)
	testenv.Eventually(w, func() error {
		if got := w.story(collection); got != want {
			return fmt.Errorf("%s has had: %s\nwant: %s", collection, got, want)
		}
		return nil
	})
}

// wantEvents compares the operation and some fields of every message, with ' for ".
func (w *world) wantEvents(fields string, want ...string) {
	w.Helper()
	w.awaitCheckpoint()
	var got []string
	for _, c := range w.published() {
		line := c.op()
		for field := range strings.FieldsSeq(fields) {
			line = strings.TrimSpace(line + " " + strings.ReplaceAll(c.json(field), `"`, "'"))
		}
		got = append(got, line)
	}
	if diff := cmp.Diff(want, got); diff != "" {
		w.Fatalf("(-want +got):\n%s", diff)
	}
}

func (w *world) wantSubjects(want ...string) {
	w.Helper()
	w.awaitSequence(uint64(len(want)))
	var got []string
	for _, m := range w.messages() {
		got = append(got, strings.TrimPrefix(m.subject, "cdc."+w.db.Name()+"."))
	}
	if diff := cmp.Diff(want, got); diff != "" {
		w.Fatalf("(-want +got):\n%s", diff)
	}
}
