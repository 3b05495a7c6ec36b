package encode_test

import (
	"bytes"
	"encoding/json"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"pgregory.net/rapid"

	"tailrace/internal/event"
	"tailrace/internal/extjson"
	"tailrace/internal/rawbson"
	"tailrace/internal/wire"
	"tailrace/pipeline/encode"
	"tailrace/test/testenv"
	"tailrace/test/testenv/gen"
)

var formats = []wire.Format{wire.JSON, wire.CanonicalJSON, wire.BSON, wire.CloudEvents, wire.Debezium}

func deleteOf(documentKey bson.D) *event.Change {
	raw, _ := bson.Marshal(bson.D{{Key: "documentKey", Value: documentKey}})
	return &event.Change{ID: "id", Op: event.Delete, Namespace: orders, Fields: rawbson.Fields(raw)}
}

// asParsed returns what is left of some JSON in a consumer that has parsed it.
func asParsed(t *rapid.T, text []byte) string {
	var parsed any
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	if err := decoder.Decode(&parsed); err != nil || !json.Valid(text) {
		t.Fatalf("%s is not JSON: %v", text, err)
	}
	again, _ := json.Marshal(parsed)
	return string(again)
}

// wantDistinct fails if name gives one name to two documents. Either _id or the shard key is a lookalike.
func wantDistinct(t *rapid.T, inShardKey bool, name func(*event.Change) []byte) {
	owners := map[string]string{}
	for _, value := range rapid.SliceOfN(gen.Lookalike(), 40, 40).Draw(t, "values") {
		documentKey := bson.D{{Key: "region", Value: "eu"}, {Key: "_id", Value: value}}
		if inShardKey {
			documentKey = bson.D{{Key: "region", Value: value}, {Key: "_id", Value: 1}}
		}
		named, identity := asParsed(t, name(deleteOf(documentKey))), gen.Identity(value)
		if owner, taken := owners[named]; taken && owner != identity {
			t.Fatalf("%.100s and %.100s are both %.200s", owner, identity, named)
		}
		owners[named] = identity
	}
}

func TestDistinctDocumentsHaveDistinctKeys(t *testing.T) {
	gen.Check(t, 200, func(t *rapid.T) {
		encoder := encode.New(encode.Form{Format: rapid.SampledFrom(formats).Draw(t, "format"), Origin: "cdc"})
		options := encode.KeyOptions{WholeKey: rapid.Bool().Draw(t, "whole")}
		wantDistinct(t, options.WholeKey && rapid.Bool().Draw(t, "in the shard key"), func(c *event.Change) []byte {
			key, err := encoder.AppendKey(nil, c, options)
			if err != nil {
				t.Fatal(err)
			}
			return key
		})
	})
}

func TestABodyTellsDistinctDocumentsApart(t *testing.T) {
	gen.Check(t, 100, func(t *rapid.T) {
		format := rapid.SampledFrom([]wire.Format{wire.JSON, wire.CanonicalJSON, wire.CloudEvents}).Draw(t, "format")
		wantDistinct(t, rapid.Bool().Draw(t, "in the shard key"), func(c *event.Change) []byte {
			var w extjson.Writer
			encode.New(encode.Form{Format: format, Origin: "cdc"}).WriteBody(&w, c)
			body, err := w.Finish()
			if err != nil {
				t.Fatal(err)
			}
			return body
		})
	})
}

func TestOnlyAKeyThatJSONBlursHasItsBytes(t *testing.T) {
	const exact = `"tailraceKey":{"_id":"EQAAAAJfaWQAAwAAAGH/AAA="}`
	withID := func(id any) bson.D { return bson.D{{Key: "region", Value: "\xff"}, {Key: "_id", Value: id}} }
	reference := bson.D{{Key: "$ref", Value: "a"}, {Key: "$id", Value: "b"}}
	odd := encode.KeyOptions{Namespace: event.Namespace{DB: "a", Collection: "\xff"}}
	for _, c := range []struct {
		format  wire.Format
		options encode.KeyOptions
		id      any
		want    string
	}{
		{format: wire.JSON, id: "a\xff", want: `{"_id":"a\ufffd",` + exact + `}`},
		{format: wire.Debezium, id: "a\xff", want: `{"id":"\"a\\ufffd\"",` + exact + `}`},
		{format: wire.JSON, id: "a\ufffd", want: "{\"_id\":\"a\ufffd\"}"},
		{format: wire.JSON, id: reference, want: `{"_id":{"$ref":"a","$id":"b"}}`},
		{format: wire.JSON, id: "a", options: odd, want: `{"_id":"a","ns":{"db":"a","coll":"\ufffd","base64":"YS7/"}}`},
		// Its BSON is over 16 KiB, and its text is not.
		{
			format: wire.Debezium, id: bson.D{{Key: "a", Value: make([]int32, 3000)}},
			want: `{"id":"{\"a\": [0` + strings.Repeat(",0", 2999) + `]}"}`,
		},
	} {
		key, err := encode.New(encode.Form{Format: c.format, Origin: "cdc"}).
			AppendKey(nil, deleteOf(withID(c.id)), c.options)
		testenv.Must(t, err)
		if string(key) != c.want {
			t.Errorf("got %.200s, want %.200s", key, c.want)
		}
	}
}
