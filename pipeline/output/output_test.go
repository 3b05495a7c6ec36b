package output

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"pgregory.net/rapid"

	"tailrace/internal/event"
	"tailrace/internal/fault"
	"tailrace/internal/rawbson"
	"tailrace/internal/rules"
	"tailrace/internal/wire"
	"tailrace/pipeline/encode"
	"tailrace/sink"
	"tailrace/test/testenv"
	"tailrace/test/testenv/gen"
)

var (
	orders  = event.Namespace{DB: "shop", Collection: "orders"}
	archive = event.Namespace{DB: "shop", Collection: "archive"}
	other   = event.Namespace{DB: "other", Collection: "orders"}
)

// limitOnly is a writer that can only prepare.
type limitOnly struct {
	sink.Writer
	limit sink.Limit
}

func (w limitOnly) Prepare(context.Context, sink.Target) (sink.Limit, error) { return w.limit, nil }

// messagesOf adds a change to an output that watches shop.*.
func messagesOf(ctx context.Context, config Config, limit sink.Limit, change event.Change) ([]sink.Message, error) {
	o := stalledOutput(config, limit, 0)
	if err := o.Add(ctx, &change); err != nil {
		return nil, err
	}
	return o.filling.units[0].Messages, nil
}

func fieldsOf(doc bson.D) []byte {
	raw, _ := bson.Marshal(doc)
	return rawbson.Fields(raw)
}

func TestWhereAChangeGoes(t *testing.T) {
	const key, dropKey = `{"_id":{"$numberInt":"7"}}`, `{"operationType":"drop","ns":{"db":"shop","coll":"orders"}}`
	plain, debezium := Config{Forms: only(wire.JSON)}, Config{Forms: only(wire.Debezium)}
	keyed := Config{Forms: only(wire.JSON), Keyed: true, Tombstones: always(true)}
	for _, c := range []struct {
		name     string
		config   Config
		shared   bool
		op       event.Op
		from, to event.Namespace
		want     []string
	}{
		{name: "to its collection", config: plain, op: event.Delete, from: orders, want: []string{"shop.orders"}},
		{
			name: "a delete with its tombstone", config: keyed, op: event.Delete, from: orders,
			want: []string{"shop.orders " + key, "shop.orders " + key + " tombstone"},
		},
		{
			name: "a leave with its tombstone", config: keyed, op: event.Leave, from: orders,
			want: []string{"shop.orders " + key, "shop.orders " + key + " tombstone"},
		},
		{
			name:   "a shared topic's key names the collection",
			config: keyed, shared: true, op: event.Insert, from: orders,
			want: []string{`shop.orders {"_id":{"$numberInt":"7"},"ns":{"db":"shop","coll":"orders"}}`},
		},
		{
			name: "a rename to both names", config: plain, op: event.Rename, from: orders, to: archive,
			want: []string{"shop.orders", "shop.archive"},
		},
		{
			name: "a rename to the watched name only", config: plain, op: event.Rename, from: other, to: archive,
			want: []string{"shop.archive"},
		},
		{
			name: "a marker of what is no longer watched", config: plain, op: event.SnapshotEnd, from: other,
			want: []string{"other.orders meta"},
		},
		{
			name: "debezium always has a key", config: debezium, op: event.Insert, from: orders,
			want: []string{`shop.orders {"id":"7"}`},
		},
		{
			name: "debezium has no drop", config: debezium, op: event.Drop, from: orders,
			want: []string{"shop.orders meta"},
		},
		{
			name: "debezium has no drop, with keys", config: Config{Forms: only(wire.Debezium), Keyed: true},
			op: event.Drop, from: orders, want: []string{"shop.orders " + dropKey + " meta"},
		},
	} {
		t.Run(c.name, func(t *testing.T) {
			fields := bson.D{{Key: "operationType", Value: c.op}}
			if !c.op.WholeCollection() {
				fields = append(fields, bson.E{Key: "documentKey", Value: bson.D{{Key: "_id", Value: 7}}})
			}
			change := event.Change{Op: c.op, Namespace: c.from, RenamedTo: c.to, Fields: fieldsOf(fields)}
			messages, err := messagesOf(t.Context(), c.config, sink.Limit{Bytes: 1 << 20, Shared: c.shared}, change)
			testenv.Must(t, err)
			var got []string
			for _, m := range messages {
				got = append(got, describe(m))
			}
			if !slices.Equal(got, c.want) {
				t.Errorf("got %q, want %q", got, c.want)
			}
		})
	}
}

func TestTheLeaveOfAnOldKeyGoesJustBeforeItsChange(t *testing.T) {
	inRegion := func(op event.Op, region string) *event.Change {
		key := bson.D{{Key: "region", Value: region}, {Key: "_id", Value: "a"}}
		fields := fieldsOf(bson.D{{Key: "operationType", Value: op}, {Key: "documentKey", Value: key}})
		return &event.Change{ID: region, Position: at(7), Op: op, Namespace: orders, Fields: fields}
	}
	change := inRegion(event.Update, "uk")
	change.Leave = inRegion(event.Leave, "eu")
	set, _ := rules.New(rules.Options{
		Watch:   rules.PatternsOf([]string{"shop.orders"}),
		Entries: []rules.Entry{{Pattern: rules.PatternOf("shop.orders"), Key: rules.WholeKey}},
	})
	for _, format := range formats {
		config := Config{View: set.WholeView(), Forms: only(format), Keyed: true, Tombstones: always(true)}
		o := stalledOutput(config, inPieces, 1<<20)
		testenv.Must(t, o.Add(t.Context(), change))
		units := o.filling.seal().units
		if len(units) != 1 || units[0].Position != change.Position {
			t.Fatalf("%s: got the units %+v", format, units)
		}
		var got []string
		for _, m := range units[0].Messages {
			testenv.Contains(t, string(m.Key), m.ID)
			got = append(got, fmt.Sprintf("%s %s, tombstone %t", m.Op, m.ID, m.Body == nil))
		}
		want := []string{"leave eu, tombstone false", "leave eu, tombstone true", "update uk, tombstone false"}
		if !slices.Equal(got, want) {
			t.Errorf("%s: got %q, want %q", format, got, want)
		}
	}
}

func TestAChangeThatFailsTakesItsLeaveWithIt(t *testing.T) {
	config := Config{Forms: only(wire.JSON), Keyed: true, OnTooLarge: Stop}
	o := stalledOutput(config, sink.Limit{Bytes: sink.LeastLimit}, 1<<20)
	failing := insertOf("failing", strings.Repeat("x", sink.LeastLimit))
	failing.Leave = insertOf("old", 1)
	failing.Leave.Op = event.Leave

	testenv.Must(t, o.Add(t.Context(), insertOf("first", 1)))
	if err := o.Add(t.Context(), failing); !fault.IsFatal(err) {
		t.Fatalf("got %v", err)
	}
	testenv.Must(t, o.Add(t.Context(), insertOf("last", 1)))
	testenv.Must(t, o.Flush(t.Context(), 0))
	units, _ := o.queue.waiting()
	var got []string
	for m := range sink.Messages(units) {
		got = append(got, string(m.Key))
	}
	if want := []string{`{"_id":"first"}`, `{"_id":"last"}`}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func describe(m sink.Message) string {
	text := strings.TrimSpace(fmt.Sprintf("%s %s", m.Namespace, m.Key))
	if m.Meta {
		text += " meta"
	}
	if m.Body == nil {
		text += " tombstone"
	}
	return text
}

func TestAMessageThatIsTooLargeStopsOnRequest(t *testing.T) {
	fields := fieldsOf(bson.D{{Key: "fullDocument", Value: bson.D{{Key: "pad", Value: strings.Repeat("x", 5000)}}}})
	change := event.Change{ID: "a1", Op: event.Insert, Namespace: orders, Fields: fields}
	_, err := messagesOf(t.Context(), Config{OnTooLarge: Stop}, sink.Limit{Bytes: sink.LeastLimit}, change)
	if !fault.IsFatal(err) {
		t.Fatalf("got %v", err)
	}
	testenv.Contains(t, err.Error(), "a1 in shop.orders", `on_too_large = "reference"`)
}

func TestEveryJSONFormatIsValidWholeOrAsAStub(t *testing.T) {
	gen.Check(t, 500, func(t *rapid.T) {
		doc := append(bson.D{{Key: "pad", Value: strings.Repeat("x", 4000)}}, gen.Document(2).Draw(t, "document")...)
		change := event.Change{ID: "id", Op: event.Insert, Namespace: orders, Fields: fieldsOf(bson.D{
			{Key: "documentKey", Value: bson.D{{Key: "_id", Value: gen.Text().Draw(t, "id")}}},
			{Key: "fullDocument", Value: doc},
		})}
		format := rapid.SampledFrom([]wire.Format{wire.JSON, wire.Debezium, wire.CloudEvents}).Draw(t, "format")
		limit := sink.Limit{Bytes: rapid.SampledFrom([]int{4000, 1 << 20}).Draw(t, "limit")}
		config := Config{Forms: only(format), Keyed: true, OnTooLarge: Reference}
		messages, err := messagesOf(t.Context(), config, limit, change)
		if err != nil {
			t.Fatal(err)
		}
		m := messages[0]
		var inner struct {
			After *string `json:"after"`
		}
		valid := json.Unmarshal(m.Body, &inner) == nil && json.Valid(m.Key)
		innerValid := inner.After == nil || json.Valid([]byte(*inner.After))
		fits := len(m.Body)+len(m.Key) <= limit.Bytes
		isStub := strings.Contains(string(m.Body), `"tailraceRef":`)
		if !valid || !innerValid || !fits || isStub != (m.Large != nil) {
			t.Fatalf("key %s, body %s", m.Key, m.Body)
		}
	})
}

func always[T comparable](value T) rules.Setting[T] { return rules.Setting[T]{Default: value} }

func only(format wire.Format) encode.Forms { return encode.Forms{Format: always(format)} }
