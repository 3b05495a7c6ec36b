package realtime

import (
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"tailrace/internal/event"
	"tailrace/internal/extjson"
	"tailrace/test/testenv"
)

func TestMain(m *testing.M) { os.Exit(testenv.Main(m)) }

// inventor makes documents and filters in Extended JSON, from so few names and values that they often meet.
type inventor struct{ *rand.Rand }

func (in inventor) pick(from ...string) string { return from[in.IntN(len(from))] }

func (in inventor) list(most int, item func() string) string {
	items := make([]string, in.IntN(most+1))
	for i := range items {
		items[i] = item()
	}
	return strings.Join(items, ",")
}

func (in inventor) plain() string {
	return in.pick(
		`null`,
		`null`,
		`0`,
		`1`,
		`1.0`,
		`1.5`,
		`-1`,
		`{"$numberLong":"9007199254740993"}`,
		`9007199254740992.0`,
		`{"$numberDouble":"NaN"}`,
		`{"$numberDouble":"-Infinity"}`,
		`{"$numberDecimal":"1.5"}`,
		`""`,
		`"1"`,
		`"a"`,
		`"é"`,
		`true`,
		`false`,
		`{"$date":"2026-01-01T00:00:00Z"}`,
		`{"$date":{"$numberLong":"-5"}}`,
	)
}

func (in inventor) value(depth int) string {
	switch n := in.IntN(10); {
	case depth == 0 || n < 3:
		return in.plain()
	case n == 3:
		return in.pick(in.plain(), `{"$timestamp":{"t":1,"i":1}}`)
	case n < 7:
		return "[" + in.list(3, func() string { return in.value(depth - 1) }) + "]"
	}
	return "{" + in.fields(depth-1) + "}"
}

func (in inventor) fields(depth int) string {
	var fields []string
	for _, name := range []string{"a", "b", "0"} {
		if in.IntN(4) > 0 && (name != "0" || in.IntN(3) == 0) {
			fields = append(fields, fmt.Sprintf("%q:%s", name, in.value(depth)))
		}
	}
	return strings.Join(fields, ",")
}

func (in inventor) operand() string {
	if in.IntN(6) == 0 {
		return "[" + in.list(2, in.plain) + "]"
	}
	return in.plain()
}

func (in inventor) filter(depth int) string {
	if depth > 0 && in.IntN(4) == 0 {
		return fmt.Sprintf(`{%q:[%s,%s]}`, in.pick("$and", "$or"), in.filter(depth-1), in.filter(depth-1))
	}
	path := []string{in.pick("a", "b")}
	for range in.IntN(4) {
		path = append(path, in.pick("a", "b", "0", "1"))
	}
	test := in.pick(
		in.plain(),
		fmt.Sprintf(`{%q:%s}`, in.pick("$eq", "$ne"), in.operand()),
		fmt.Sprintf(`{%q:[%s]}`, in.pick("$in", "$nin"), in.list(3, in.operand)),
		fmt.Sprintf(`{%q:%s}`, in.pick("$gt", "$gte", "$lt", "$lte"), in.plain()),
		fmt.Sprintf(`{%q:%s,%q:%s}`, in.pick("$gt", "$gte"), in.plain(), in.pick("$lt", "$lte", "$ne"), in.plain()),
		fmt.Sprintf(`{"$exists":%s}`, in.pick("true", "false", "0", "1")),
	)
	return fmt.Sprintf(`{%q:%s}`, strings.Join(path, "."), test)
}

func TestAFilterSelectsWhatMongoDBDoes(t *testing.T) {
	in := inventor{rand.New(rand.NewPCG(1, 2))}
	collection := testenv.SharedMongo(t).NewDatabase().Collection("documents")
	toBSON := func(text string) (raw bson.Raw) {
		testenv.Must(t, bson.UnmarshalExtJSON([]byte(text), false, &raw))
		return raw
	}
	var stored []bson.Raw
	var inserts []*occurrence
	for id := range 400 {
		stored = append(stored, toBSON(strings.Replace(fmt.Sprintf(`{"_id":%d,%s}`, id, in.fields(4)), ",}", "}", 1)))
		published, err := extjson.AppendDocument(nil, []byte(stored[id]), extjson.Relaxed)
		testenv.Must(t, err)
		inserts = append(inserts, newOccurrence(changeOf(event.Insert, id, `,"fullDocument":`+string(published))))
	}
	_, err := collection.InsertMany(t.Context(), stored)
	testenv.Must(t, err)

	for range 1200 {
		query := in.filter(2)
		cursor, err := collection.Find(t.Context(), toBSON(query), options.Find().SetProjection(bson.M{"_id": 1}))
		testenv.Must(t, err)
		selected := map[int]bool{}
		for cursor.Next(t.Context()) {
			selected[int(cursor.Current.Lookup("_id").AsInt64())] = true
		}
		v, x := mustView(t, allowedKeys{}, query), index{}
		x.add(v)
		for id, insert := range inserts {
			_, found := x.candidates(orders, insert.evidence, after)[v]
			if got := insert.kindFor(v) == kindInsert; got != selected[id] || got && !found {
				t.Errorf("%s on %s: got %t, and the index has found it: %t", query, insert.evidence.After, got, found)
				break
			}
		}
	}
}

func TestFiltersThatAreRefused(t *testing.T) {
	for query, cause := range map[string]string{
		`[]`:                       "want an object",
		`{"a": {"$regex": "x"}}`:   `"$regex" is not supported`,
		`{"$where": "true"}`:       `"$where" is not supported`,
		`{"a": {"b": 1}}`:          "use a dotted path",
		`{"a": {}}`:                "use a dotted path",
		`{"a": {"$eq": {"b": 1}}}`: "use a dotted path",
		`{"a": {"$in": 1}}`:        "needs a list",
		`{"a..b": 1}`:              "is not a path",
		`{"$or": []}`:              "needs a list",
		`{"$or": [` + strings.Repeat(`{"a": 1},`, maxConditions) + `{}]}`:                 "32 conditions",
		`{"a": [` + strings.Repeat(`1,`, maxValues) + `1]}`:                               "1024 values",
		strings.Repeat(`{"$or": [`, maxDepth+1) + `{}` + strings.Repeat(`]}`, maxDepth+1): "8 deep",
	} {
		if _, err := parseFilter(query); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%.60s: got %v, want %q", query, err, cause)
		}
	}
}
