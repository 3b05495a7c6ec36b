package encode_test

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	cloudevents "github.com/cloudevents/sdk-go/v2/event"
	"go.mongodb.org/mongo-driver/v2/bson"

	"tailrace/internal/event"
	"tailrace/internal/extjson"
	"tailrace/internal/rawbson"
	"tailrace/internal/wire"
	"tailrace/pipeline/encode"
	"tailrace/test/testenv"
)

var orders = event.Namespace{DB: "shop", Collection: "order lines"}

func change(t *testing.T, op event.Op, text string) *event.Change {
	t.Helper()
	var doc bson.Raw
	testenv.Must(t, bson.UnmarshalExtJSON([]byte(text), false, &doc))
	return &event.Change{
		Position:  event.Position{Time: event.NewTime(1700000000, 3)},
		ID:        "id",
		Op:        op,
		Namespace: orders,
		Fields:    rawbson.Fields(doc),
	}
}

func body(t *testing.T, format wire.Format, op event.Op, text string) []byte {
	t.Helper()
	var w extjson.Writer
	encode.New(encode.Form{Format: format, Origin: "cdc"}).WriteBody(&w, change(t, op, text))
	encoded, err := w.Finish()
	testenv.Must(t, err)
	return encoded
}

func TestKeys(t *testing.T) {
	const sharded, ns = `{"documentKey":{"region":"eu","_id":7}}`, `"ns":{"db":"shop","coll":"order lines"}`
	withID := func(id string) string { return `{"documentKey":{"_id":` + id + `}}` }
	plain := encode.KeyOptions{}
	for _, c := range []struct {
		format      wire.Format
		options     encode.KeyOptions
		event, want string
	}{
		{wire.JSON, plain, sharded, `{"_id":{"$numberInt":"7"}}`},
		{wire.BSON, encode.KeyOptions{Namespace: orders}, sharded, `{"_id":{"$numberInt":"7"},` + ns + `}`},
		{wire.JSON, encode.KeyOptions{WholeKey: true}, sharded, `{"region":"eu","_id":{"$numberInt":"7"}}`},
		{wire.JSON, plain, `{"ns":{}}`, `{"operationType":"delete",` + ns + `}`},
		{wire.CloudEvents, plain, sharded, `{"_id":{"$numberInt":"7"}}`},
		{wire.Debezium, plain, sharded, `{"id":"7"}`},
		{wire.Debezium, encode.KeyOptions{WholeKey: true}, sharded, `{"id":"{\"region\": \"eu\",\"_id\": 7}"}`},
		{wire.Debezium, plain, withID(`"a:\"b"`), `{"id":"\"a:\\\"b\""}`},
		{
			wire.Debezium, plain, withID(`{"$oid":"596e275826f08b2730779e1f"}`),
			`{"id":"{\"$oid\": \"596e275826f08b2730779e1f\"}"}`,
		},
		{wire.Debezium, plain, withID(`{"a":1,"b":2}`), `{"id":"{\"a\": 1,\"b\": 2}"}`},
		{
			wire.JSON, plain, withID(`"` + strings.Repeat("k", 20_000) + `"`),
			`{"sha256":"c144c542a979ba8c6fd803fe9dbdee43b2e7dfc18022b5ae946f51933efdd717"}`,
		},
	} {
		key, err := encode.New(encode.Form{Format: c.format, Origin: "cdc"}).
			AppendKey(nil, change(t, event.Delete, c.event), c.options)
		if err != nil || string(key) != c.want {
			t.Errorf("%.100s: got %s (%v), want %s", c.event, key, err, c.want)
		}
	}
}

var processingTime = regexp.MustCompile(`"ts_ms":\d+,"transaction"`)

func TestDebeziumEnvelope(t *testing.T) {
	const source = `"source":{"version":"tailrace","connector":"mongodb","name":"cdc","ts_ms":1700000000000,` +
		`"snapshot":"false","db":"shop",` +
		`"sequence":null,"ts_us":1700000000000000,"ts_ns":1700000000000000000,"collection":"order lines","ord":3,`
	for _, c := range []struct {
		op          event.Op
		event, want string
	}{
		{
			event.Insert,
			`{"wallTime":{"$date":{"$numberLong":"1700000000123"}},"documentKey":{"_id":1},` +
				`"fullDocument":{"_id":1,"at":{"$date":"2022-11-10T17:50:00.716Z"}}}`,
			`{"before":null,"after":"{\"_id\": 1,\"at\": {\"$date\": 1668102600716}}","updateDescription":null,` +
				strings.ReplaceAll(source, "1700000000000", "1700000000123") +
				`"lsid":null,"txnNumber":null,"wallTime":1700000000123},"op":"c","transaction":null}`,
		},
		{
			event.Update,
			`{"txnNumber":{"$numberLong":"4"},"lsid":{"id":1},"documentKey":{"_id":1},"fullDocument":null,` +
				`"fullDocumentBeforeChange":{"n":{"$numberLong":"1"}},` +
				`"updateDescription":{"updatedFields":{"a":{"$numberLong":"1"},"b":2},"removedFields":[],` +
				`"truncatedArrays":[{"field":"x","newSize":1},{"field":"y","newSize":0}]}}`,
			`{"before":"{\"n\": {\"$numberLong\": \"1\"}}","after":null,` +
				`"updateDescription":{"removedFields":null,"updatedFields":"{\"a\": 1, \"b\": 2}",` +
				`"truncatedArrays":[{"field":"x","size":1},{"field":"y","size":0}]},` + source +
				`"lsid":"{\"id\": 1}","txnNumber":4,"wallTime":null},"op":"u","transaction":null,` +
				`"fullDocumentNull":true}`,
		},
		{
			event.Snapshot,
			`{"wallTime":{"$date":{"$numberLong":"1700000000123"}},"documentKey":{"_id":1},` +
				`"fullDocument":{"n":[1234567.0,1e10,-12345678.9,0.001,0.0005,1e-7],"s":"é😀ー\u007f, :1E1"}}`,
			`{"before":null,"after":"{\"n\": [1234567.0,1.0E10,-1.23456789E7,0.001,5.0E-4,1.0E-7],` +
				`\"s\": \"é\\ud83d\\ude00\\u30fc\\u007f, :1E1\"}","updateDescription":null,` +
				strings.Replace(source, "false", "true", 1) +
				`"lsid":null,"txnNumber":null,"wallTime":null},"op":"r","transaction":null}`,
		},
		{
			event.Leave, `{"documentKey":{"_id":1}}`,
			`{"before":null,"after":null,"updateDescription":null,` + source +
				`"lsid":null,"txnNumber":null,"wallTime":null},"op":"d","transaction":null}`,
		},
	} {
		got := body(t, wire.Debezium, c.op, c.event)
		if got := processingTime.ReplaceAllString(string(got), `"transaction"`); got != c.want {
			t.Errorf("got  %s\nwant %s", got, c.want)
		}
	}
}

// The expected text is what MongoDB's Java library, org.mongodb:bson 5.6.1, writes
// with the settings that Debezium gives it.
func TestDebeziumDocumentsAreSpeltAsInJava(t *testing.T) {
	var envelope struct {
		After string `json:"after"`
	}
	encoded := body(t, wire.Debezium, event.Insert, `{"documentKey":{"_id":1},"fullDocument":`+
		`{"i":1,"l":{"$numberLong":"2"},"d":2.5,"s":"a, b: \"c\"\n","o":{"$oid":"596e275826f08b2730779e1f"},`+
		`"t":{"$date":{"$numberLong":"-5"}},"b":{"$binary":{"base64":"AQI=","subType":"8a"}},`+
		`"r":{"$regularExpression":{"pattern":"a","options":"i"}},"ts":{"$timestamp":{"t":1,"i":2}},`+
		`"m":{"$numberDecimal":"1.5"},"a":[1,{},[],null,true],"k":{"$minKey":1}}}`)
	testenv.Must(t, json.Unmarshal(encoded, &envelope))
	const want = `{"i": 1,"l": {"$numberLong": "2"},"d": 2.5,"s": "a, b: \"c\"\n",` +
		`"o": {"$oid": "596e275826f08b2730779e1f"},"t": {"$date": -5},"b": {"$binary": "AQI=",` +
		`"$type": "8A"},"r": {"$regex": "a","$options": "i"},"ts": {"$timestamp": {"t": 1,"i": 2}},` +
		`"m": {"$numberDecimal": "1.5"},"a": [1,{},[],null,true],"k": {"$minKey": 1}}`
	if envelope.After != want {
		t.Errorf("got  %s\nwant %s", envelope.After, want)
	}
}

func TestCloudEventsDecodeWithTheSDK(t *testing.T) {
	encoded := body(t, wire.CloudEvents, event.Insert,
		`{"operationType":"insert","wallTime":{"$date":"2026-01-31T09:00:00.25Z"},"fullDocument":{"n":1}}`)
	var got cloudevents.Event
	testenv.Must(t, json.Unmarshal(encoded, &got))
	testenv.Must(t, got.Validate())
	contentType := encode.New(encode.Form{Format: wire.CloudEvents, Origin: "cdc"}).Traits().ContentType
	attributes := []string{got.SpecVersion(), got.ID(), got.Source(), got.Type(), contentType}
	want := []string{
		"1.0", "id", "/cdc/shop/order%20lines", "tailrace.mongodb.insert", cloudevents.ApplicationCloudEventsJSON,
	}
	const data = `{"_id":"id","operationType":"insert","wallTime":{"$date":"2026-01-31T09:00:00.25Z"},` +
		`"fullDocument":{"n":1}}`
	at := time.Date(2026, 1, 31, 9, 0, 0, 25e7, time.UTC)
	if !slices.Equal(attributes, want) || !got.Time().Equal(at) || string(got.Data()) != data {
		t.Errorf("got %s", got)
	}
}
