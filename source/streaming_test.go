package source

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/google/go-cmp/cmp"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"tailrace/internal/conn"
	mongoconn "tailrace/internal/conn/mongo"
	"tailrace/internal/event"
	"tailrace/internal/rules"
	"tailrace/pipeline/readahead"
	"tailrace/test/testenv"
)

// history is a database of one test, whose changes are read from the time at which it was made.
type history struct {
	*testing.T
	server *testenv.Mongo
	db     *mongo.Database
	from   event.Time
	// uri is what a source connects to.
	uri string
}

func newHistory(t *testing.T, server *testenv.Mongo) *history {
	t.Helper()
	h := &history{T: t, server: server, db: server.NewDatabase(), uri: server.URI}
	h.from = h.now()
	return h
}

func (h *history) must(err error) {
	h.Helper()
	testenv.Must(h, err)
}

func (h *history) now() event.Time {
	h.Helper()
	now, err := h.server.Now(h.Context())
	h.must(err)
	return now
}

// entry starts the rules of some of the database's collections.
func (h *history) entry(collections string) rules.Entry {
	return rules.Entry{Pattern: rules.PatternOf(h.db.Name() + "." + collections)}
}

// matching is the entry of orders, with a match.
func (h *history) matching(match string) rules.Entry {
	h.Helper()
	entry := h.entry("orders")
	h.must(entry.Match.UnmarshalText([]byte(match)))
	return entry
}

// source watches the entries' collections, with no images unless an entry asks for them.
func (h *history) source(entries ...rules.Entry) Source {
	h.Helper()
	opts := rules.Options{Entries: entries, CheckpointDB: "_tailrace", After: event.ImageOff, Before: event.ImageOff}
	for _, entry := range entries {
		opts.Watch = append(opts.Watch, entry.Pattern)
	}
	set, errs := rules.New(opts)
	h.must(errors.Join(errs...))
	client := mongoconn.New(conn.Secret(h.uri))
	h.Cleanup(client.Close)
	s := New(client, Options{Rules: set, BatchBytes: 1 << 20})
	_, err := s.Oplog.Inspect(h.Context())
	h.must(err)
	return s
}

func (h *history) parse(text string) bson.D {
	h.Helper()
	var doc bson.D
	h.must(bson.UnmarshalExtJSON([]byte(text), false, &doc))
	return doc
}

// insert takes documents, or their JSON.
func (h *history) insert(collection string, docs ...any) {
	h.Helper()
	for i, doc := range docs {
		if text, ok := doc.(string); ok {
			docs[i] = h.parse(text)
		}
	}
	_, err := h.db.Collection(collection).InsertMany(h.Context(), docs)
	h.must(err)
}

func (h *history) update(collection, filter, update string) {
	h.Helper()
	_, err := h.db.Collection(collection).UpdateOne(h.Context(), h.parse(filter), h.parse(update))
	h.must(err)
}

// admin runs a command, in whose JSON %[1]s stands for the database.
func (h *history) admin(format string) {
	h.Helper()
	h.must(h.server.Admin(h.Context(), h.parse(fmt.Sprintf(format, h.db.Name()))))
}

// read returns what one Read delivers of the changes so far. It checks that no event comes before a time that an
// earlier batch has reached.
func (h *history) read(s Source) (events []bson.Raw, err error) {
	h.Helper()
	return h.readStream(s.Stream)
}

func (h *history) readStream(stream readahead.Source) (events []bson.Raw, err error) {
	h.Helper()
	until := h.now()
	ctx, cancel := context.WithTimeout(h.Context(), testenv.Patience)
	defer cancel()
	done := errors.New("done")
	var reached event.Time
	err = stream.Read(ctx, h.from, func(batch event.Batch) error {
		for _, raw := range batch.Events {
			if at, _ := timeOf(boundOf(raw)); at < reached {
				h.Errorf("an event at %s follows a batch that reached %s", at, reached)
			}
			events = append(events, raw)
		}
		if reached = batch.Reached; reached >= until {
			return done
		}
		return nil
	})
	if errors.Is(err, done) {
		err = nil
	}
	return events, err
}

func (h *history) events(s Source) []bson.Raw {
	h.Helper()
	events, err := h.read(s)
	h.must(err)
	return events
}

// want compares each event's operation, its collection, and its _id if that is a number.
func (h *history) want(events []bson.Raw, want ...string) {
	h.Helper()
	var got []string
	for _, raw := range events {
		line := operationOf(raw) + " " + namespaceOf(raw).Collection
		if id, ok := raw.Lookup("documentKey", "_id").AsInt64OK(); ok {
			line += fmt.Sprint(" ", id)
		}
		got = append(got, line)
	}
	if diff := cmp.Diff(want, got); diff != "" {
		h.Fatalf("(-want +got):\n%s", diff)
	}
}
