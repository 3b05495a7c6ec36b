package encode_test

import (
	"encoding/json"
	"errors"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/twmb/avro"
	"go.mongodb.org/mongo-driver/v2/bson"

	"tailrace/internal/event"
	"tailrace/internal/extjson"
	"tailrace/internal/wire"
	"tailrace/pipeline/encode"
	"tailrace/test/testenv"
)

var inDoubleQuotes = strings.NewReplacer("'", `"`).Replace

func written(e encode.Encoder, c *event.Change) (string, error) {
	var w extjson.Writer
	e.WriteBody(&w, c)
	text, err := w.Finish()
	return string(text), err
}

func TestTheBodiesOfForeignFormats(t *testing.T) {
	const (
		key      = "'documentKey': {'_id': {'$numberLong': '1'}}"
		document = "'fullDocument': {'_id': 1, 'at': {'$date': '1970-01-01T00:00:01Z'}, 'p': {'s': 'é\\n', 'n': [1]}}"
		update   = key + ", 'updateDescription': {'updatedFields': {'n': 2}}"
		legacy   = "'fullDocument': {'_id': 1, 'at': {'$date': 1000}, 'p': {'s': 'é\\n', 'n': [1]}}"
	)
	connector := encode.Form{Format: wire.MongoDBKafka}
	for _, c := range []struct {
		form         encode.Form
		op           event.Op
		fields, want string
	}{
		{
			encode.Form{Format: wire.Document, Values: wire.Plain}, event.Insert, document,
			"{'_id':1,'at':'1970-01-01T00:00:01.000Z','p':{'s':'é\\n','n':[1]}}",
		},
		{encode.Form{Format: wire.Document, Values: wire.Legacy}, event.Insert, document,
			legacy[len("'fullDocument': "):]},
		{encode.Form{Format: wire.Document, Body: "p.s"}, event.Insert, document, "é\n"},
		{encode.Form{Format: wire.Document, Body: "p.n"}, event.Insert, document, "[1]"},
		{encode.Form{Format: wire.Document, Body: "q"}, event.Insert, document, ""},
		{
			connector, event.Snapshot, "'operationType': 'snapshot', 'snapshotId': 's', " + key + ", " + document,
			"{'_id': {'_id': {'$numberLong': '1'}, 'copyingData': true}, 'operationType': 'insert', " + key + ", " +
				legacy + "}",
		},
		{connector, event.Leave, key, "{'_id': {'_data': 'id'}, 'operationType': 'delete', " + key + "}"},
		{
			connector, event.Update, update + ", 'fullDocument': null",
			"{'_id': {'_data': 'id'}, 'operationType': 'update', " + update + ", 'fullDocumentNull': true}",
		},
		{
			encode.Form{Format: wire.MongoDBKafka, UpdatesMayAdd: true}, event.Update, update + ", " + document,
			"{'_id': {'_data': 'id'}, 'operationType': 'replace', " + key + ", " + legacy + "}",
		},
	} {
		got, err := written(encode.New(c.form), change(t, c.op, inDoubleQuotes("{"+c.fields+"}")))
		if want := inDoubleQuotes(c.want); got != want || (err != nil) != (want == "") {
			t.Errorf("%+v, %s:\n got %s (%v)\nwant %s", c.form, c.op, got, err, want)
		}
	}
}

func TestDebeziumsAvroHasWhatItsJSONHas(t *testing.T) {
	const update = `{'wallTime': {'$date': '2026-01-01T00:00:00Z'}, 'lsid': {'id': 1},
'txnNumber': {'$numberLong': '4'},
		'fullDocument': {'s': 'é😀', 'long': 'TEXT'}, 'fullDocumentBeforeChange': {'d': 1e10},
		'transaction': {'id': 't', 'index': {'$numberLong': '1'}, 'indexInCollection': {'$numberLong': '0'}},
		'updateDescription': {'updatedFields': {'a': 1, 'b': 2}, 'removedFields': ['c', 'd'],
			'truncatedArrays': [{'field': 'e', 'newSize': 3}]}}`
	const end = `{'count': {'$numberLong': '2'},
		'collections': [{'ns': {'db': 'a', 'coll': 'b'}, 'count': {'$numberLong': '2'}}]}`
	for _, c := range []*event.Change{
		change(t, event.Update, inDoubleQuotes(update)),
		change(t, event.Update, inDoubleQuotes(strings.Replace(update, "TEXT", strings.Repeat("é", 200_000), 1))),
		change(t, event.Delete, "{}"),
		change(t, event.TransactionBegin, "{}"),
		change(t, event.TransactionEnd, inDoubleQuotes(end)),
	} {
		form := encode.Form{Format: wire.Debezium, Origin: "my-cdc", Namespace: orders}
		if c.Op.OfTransaction() {
			form.Namespace = event.Namespace{}
		}
		inJSON, _ := written(encode.New(form), c)
		form.Schema = wire.Avro
		registered, _ := encode.New(form).(encode.Registered)
		inAvro, err := written(registered.WithIDs(1, 258), c)
		testenv.Must(t, err)
		_, schemaText := registered.Schemas()
		schema := avro.MustParse(schemaText)
		var decoded any
		data, hasID := strings.CutPrefix(inAvro, "\x00\x00\x00\x01\x02")
		if rest, err := schema.Decode([]byte(data), &decoded); !hasID || err != nil || len(rest) > 0 {
			t.Fatalf("%s: %v", c.Op, err)
		}
		readBack, _ := schema.EncodeJSON(decoded)
		var want, got map[string]any
		testenv.Must(t, errors.Join(json.Unmarshal([]byte(inJSON), &want), json.Unmarshal(readBack, &got)))
		got["ts_ms"] = want["ts_ms"]
		if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("%s (-JSON +Avro):\n%.2000s", c.Op, diff)
		}
	}
}

func TestEveryKeyCanBeReadBack(t *testing.T) {
	forms := []encode.Form{
		{Format: wire.JSON},
		{Format: wire.MongoDBKafka},
		{Format: wire.Document, Values: wire.Legacy},
		{
			Format: wire.Debezium,
		},
		{Format: wire.Debezium, Schema: wire.Embedded},
		{Format: wire.Debezium, Schema: wire.Avro},
	}
	for i, form := range forms {
		form.Namespace = orders
		for _, options := range []encode.KeyOptions{{}, {WholeKey: true}, {Namespace: orders}} {
			for _, id := range []any{int32(7), "a\"é", "a\xff", bson.ObjectID{1}, bson.D{{Key: "_id", Value: 1.5}}} {
				documentKey := bson.D{{Key: "_id", Value: id}}
				if options.WholeKey {
					documentKey = append(bson.D{{Key: "zone", Value: "z"}}, documentKey...)
				}
				raw, _ := bson.Marshal(bson.D{{Key: "documentKey", Value: documentKey}})
				key, err := encode.New(form).AppendKey(nil, &event.Change{Fields: raw[4 : len(raw)-1]}, options)
				testenv.Must(t, err)
				got := wire.ReadKey(form.Format, key, options.WholeKey)
				if string(got) != string(bson.Raw(raw).Lookup("documentKey").Value) {
					t.Errorf("%q is read as %s", key, got)
				}
				other := forms[(i+3)%len(forms)]
				if !encode.IsKeyOf(form, options, key) || encode.IsKeyOf(other, options, key) {
					t.Errorf("%q is taken for another form's key", key)
				}
			}
		}
	}
}
