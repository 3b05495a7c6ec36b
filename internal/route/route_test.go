package route_test

import (
	"fmt"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"
	"pgregory.net/rapid"

	"tailrace/internal/event"
	"tailrace/internal/rawbson"
	"tailrace/internal/route"
	"tailrace/internal/rules"
	"tailrace/internal/wire"
	"tailrace/test/testenv"
	"tailrace/test/testenv/gen"
)

func subjects(template wire.Template, after event.ImageMode) *route.Route {
	settings := route.Settings{Prefix: "p", Subjects: true}
	settings.Destination.Default = template
	var collection rules.Collection
	collection.After = after
	return settings.For(collection)
}

// change takes an event's fields in JSON with single quotes.
func change(t *testing.T, op event.Op, fields string) *event.Change {
	t.Helper()
	var raw bson.Raw
	testenv.Must(t, bson.UnmarshalExtJSON([]byte("{"+strings.ReplaceAll(fields, "'", `"`)+"}"), false, &raw))
	return &event.Change{Op: op, Fields: rawbson.Fields(raw)}
}

func TestWhatAFieldIsAsText(t *testing.T) {
	r := subjects("{prefix}.{doc.a.b}", event.ImageRequired)
	for value, want := range map[string]string{
		"'x y'": "x%20y", "-7": "-7", "7.0": "7", "true": "true", "{'$numberLong': '5000000000'}": "5000000000",
		"{'$oid': '0123456789abcdef01234567'}":              "0123456789abcdef01234567",
		"{'$uuid': '01234567-89ab-cdef-0123-456789abcdef'}": "01234567-89ab-cdef-0123-456789abcdef",
		"7.5": "_none", "null": "_none", "''": "_none", "['x']": "_none", "{'c': 1}": "_none", "1e300": "_none",
	} {
		insert := change(t, event.Insert, "'fullDocument': {'a': {'b': "+value+"}}")
		if got := r.Destination(event.Insert, r.Read(insert).After); got != "p."+want {
			t.Errorf("%s goes to %s, want p.%s", value, got, want)
		}
	}
}

func TestDifferentIDsHaveDifferentTokens(t *testing.T) {
	r := subjects("{prefix}.{id}", event.ImageLookup)
	gen.Check(t, 100, func(t *rapid.T) {
		owners := map[string]string{r.Destination(event.Drop, nil): "a marker"}
		for _, id := range rapid.SliceOfN(gen.Lookalike(), 30, 30).Draw(t, "ids") {
			key := bsoncore.NewDocumentBuilder().
				AppendValue("_id", bsoncore.Value{Type: bsoncore.Type(id.Type), Data: id.Value}).Build()
			deletion := event.Change{Op: event.Delete, Fields: bsoncore.AppendDocumentElement(nil, "documentKey", key)}
			subject := r.Destination(event.Delete, r.Read(&deletion).After)
			if other, taken := owners[subject]; taken && other != gen.Identity(id) {
				t.Fatalf("%s and %s go to %s", other, id, subject)
			}
			owners[subject] = gen.Identity(id)
		}
	})
}

func TestWhereAChangeFindsAndLeavesItsDocument(t *testing.T) {
	const (
		wasA, isB = "'fullDocumentBeforeChange': {'t': 'a'}", "'fullDocument': {'t': 'b'}"
		keyA      = "'documentKey': {'t': 'a', '_id': 1}"
		setsB     = "'updateDescription': {'updatedFields': {'t': 'b'}}"
		setsOther = "'updateDescription': {'updatedFields': {'n': 1}}"
		unsets    = "'updateDescription': {'updatedFields': {}, 'removedFields': ['t']}"
	)
	for _, c := range []struct {
		op     event.Op
		fields []string
		after  event.ImageMode
		want   string
	}{
		{event.Insert, []string{isB}, event.ImageRequired, "b b"},
		{event.Delete, []string{wasA}, event.ImageRequired, "a a"},
		{event.Delete, []string{keyA}, event.ImageLookup, "a a"},
		{event.Delete, []string{"'documentKey': {'_id': 1}"}, event.ImageRequired, "_none _none incomplete"},
		{event.Replace, []string{wasA, isB}, event.ImageRequired, "a b moved"},
		{event.Replace, []string{isB}, event.ImageRequired, "_none b incomplete"},
		{event.Update, []string{wasA, isB, setsB}, event.ImageRequired, "a b moved"},
		{event.Update, []string{wasA, unsets}, event.ImageRequired, "a _none moved"},
		{event.Update, []string{isB, setsOther}, event.ImageRequired, "b b"},
		{event.Update, []string{keyA, setsB}, event.ImageLookup, "a b moved"},
		// The document that was looked up is from after a later move.
		{event.Update, []string{keyA, isB, setsOther}, event.ImageLookup, "a a"},
	} {
		r := subjects("{prefix}.{doc.t}", c.after)
		reading := r.Read(change(t, c.op, strings.Join(c.fields, ",")))
		got := r.Destination(c.op, reading.Before) + " " + r.Destination(c.op, reading.After)
		got = strings.ReplaceAll(got, "p.", "")
		if reading.Moved {
			got += " moved"
		}
		if reading.Incomplete {
			got += " incomplete"
		}
		if got != c.want {
			t.Errorf("%s with %s: got %q, want %q", c.op, c.fields, got, c.want)
		}
	}
}

func TestAnArrivalShowsNothingOfWhereItWas(t *testing.T) {
	update := change(t, event.Update, "'documentKey': {'t': 'old', '_id': 1},"+
		"'fullDocumentBeforeChange': {'t': 'old'}, 'updateDescription': {'updatedFields': {'t': 'new'}}")
	got := fmt.Sprint(bson.Raw(bsoncore.BuildDocument(nil, route.Arrival(*update).Fields)))
	testenv.Contains(t, got, `"documentKey": {"t": "new","_id"`)
	if strings.Contains(got, "old") {
		t.Errorf("got %s", got)
	}
}

func TestABucketIsForTheSubjectsUpToTheTenant(t *testing.T) {
	insert := change(t, event.Insert, "'documentKey': {'_id': 1}, 'fullDocument': {'t': 'acme', 'u': 'transaction'}")
	for template, want := range map[wire.Template]string{
		"{prefix}.{id}":               "p.1 B",
		"{prefix}.{doc.t}.{op}":       "p.acme.insert B_acme",
		"{prefix}.internal.{doc.t}":   "p.internal.acme B_internal__acme",
		"{prefix}.{id}.t-{doc.t}.end": "p.1.t-acme.end B__any__t-acme",
		"{prefix}.{doc.u}":            "p.transactio%6E B_transactio_6E",
	} {
		r := subjects(template, event.ImageRequired)
		subject := r.Destination(event.Insert, r.Read(insert).After)
		if got := subject + " " + r.Bucket("B", subject); got != want {
			t.Errorf("%s: got %q, want %q", template, got, want)
		}
	}
}
