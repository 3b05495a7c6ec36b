package avrobson_test

import (
	"strings"
	"testing"

	"github.com/twmb/avro"
	"go.mongodb.org/mongo-driver/v2/bson"
	"pgregory.net/rapid"

	"tailrace/internal/avrobson"
	"tailrace/test/testenv"
	"tailrace/test/testenv/gen"
)

var quoted = strings.NewReplacer("'", `"`).Replace

// readBack has the library decode what a schema makes of a document.
func readBack(schemaText string, document bson.Raw) (string, error) {
	schema, err := avrobson.Parse(schemaText)
	if err != nil {
		return "", err
	}
	encoded, err := schema.Append(nil, []byte(document))
	if err != nil {
		return "", err
	}
	var value any
	library := avro.MustParse(schemaText)
	if rest, err := library.Decode(encoded, &value); err != nil || len(rest) > 0 {
		return "not Avro", err
	}
	text, err := library.EncodeJSON(value)
	return string(text), err
}

func TestAValueFitsExactlyOrNamesItsField(t *testing.T) {
	const (
		millis  = "{'type': 'long', 'logicalType': 'timestamp-millis'}"
		day     = "{'type': 'int', 'logicalType': 'date'}"
		decimal = "{'type': 'bytes', 'logicalType': 'decimal', 'precision': 4, 'scale': 2}"
		inner   = "{'type': 'record', 'name': 'i', 'fields': [{'name': 'b', 'mongodb': 'b c', 'type': 'int'}, " +
			"{'name': 'd', 'type': 'string', 'default': 'none'}, {'name': 'e', 'type': ['i', 'null']}]}"
	)
	for _, c := range []struct{ schema, value, want string }{
		{"'int'", "7.0", "7"},
		{"'int'", "7.5", `error: the field "a" has a value of the type double that does not fit the schema's int`},
		{"'int'", "5000000000", "error: does not fit"},
		{"'double'", "{'$numberLong': '9007199254740993'}", "error: does not fit"},
		{"'float'", "0.1", "error: does not fit"},
		{"['null', 'double', 'long']", "9007199254740993", "9007199254740993"},
		{"['null', 'string']", "true", "error: the schema's null or string"},
		{"'string'", "{'$oid': '0123456789abcdef01234567'}", "'0123456789abcdef01234567'"},
		{millis, "{'$date': {'$numberLong': '-5'}}", "-5"},
		{day, "{'$date': '1970-01-03T00:00:00Z'}", "2"},
		{day, "{'$date': '1970-01-03T00:00:01Z'}", "error: does not fit"},
		{decimal, "{'$numberDecimal': '-1.290'}", `'\u00ff\u007f'`},
		{decimal, "{'$numberDecimal': '1.234'}", "error: does not fit"},
		{decimal, "100", "error: does not fit"},
		{"{'type': 'enum', 'name': 'e', 'symbols': ['x', 'y']}", "'y'", "'y'"},
		{"{'type': 'map', 'values': 'int'}", "{'k': 1}", "{'k':1}"},
		{"{'type': 'array', 'items': 'int'}", "[1, 'x']", `error: the field "a.1" has`},
		{inner, "{'e': {'b c': 2}, 'b c': 1}", "{'b':1,'d':'none','e':{'b':2,'d':'none','e':null}}"},
		{inner, "{'b c': 1, 'e': {}}", `error: the field "a.e.b c" is missing`},
		{inner, "{'b c': 1, 'z': 1}", `error: the field "a.z" is not in the schema`},
	} {
		var document bson.Raw
		testenv.Must(t, bson.UnmarshalExtJSON([]byte(quoted("{'a': "+c.value+"}")), false, &document))
		got, err := readBack(quoted("{'type': 'record', 'name': 'r', 'fields': [{'name': 'a', 'type': "+c.schema+"}]}"),
			document)
		if cause, wantsError := strings.CutPrefix(c.want, "error: "); wantsError {
			if err == nil || !strings.Contains(err.Error(), cause) {
				t.Errorf("%s as %s: got %s (%v), want %s", c.value, c.schema, got, err, c.want)
			}
		} else if want := quoted("{'a':" + c.want + "}"); got != want {
			t.Errorf("%s as %s: got %s (%v), want %s", c.value, c.schema, got, err, want)
		}
	}
}

func TestAProposedSchemaFitsItsDocuments(t *testing.T) {
	gen.Check(t, 300, func(t *rapid.T) {
		var proposal avrobson.Proposal
		var documents []bson.Raw
		for _, document := range rapid.SliceOfN(gen.Document(2), 1, 4).Draw(t, "documents") {
			raw, _ := bson.Marshal(document)
			if new(avrobson.Proposal).Add(raw) == nil && proposal.Add(raw) == nil {
				documents = append(documents, raw)
			}
		}
		schema, err := proposal.Schema("order lines")
		if err != nil {
			t.Fatal(err)
		}
		for _, document := range documents {
			got, err := readBack(string(schema), document)
			if got == "not Avro" || err != nil && !strings.Contains(err.Error(), "twice") {
				t.Fatalf("%s does not fit %s: %v", document, schema, err)
			}
		}
	})
}
