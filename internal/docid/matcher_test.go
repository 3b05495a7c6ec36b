package docid

import (
	"encoding/hex"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"tailrace/internal/event"
	"tailrace/internal/message"
	"tailrace/internal/seal"
	"tailrace/internal/wire"
	"tailrace/test/testenv"
)

func TestWhomAMessageIsAbout(t *testing.T) {
	const oid = "65b9f0c2a1d4e5f60718293a"
	keys, err := seal.NewKeyring(strings.Repeat("k", seal.MinKeyBytes))
	testenv.Must(t, err)
	stored, err := Parse(`{"tenant": "a", "n": {"$numberLong": "7"}}`)
	testenv.Must(t, err)
	hash := hex.EncodeToString(seal.Digest(nil, keys.NewMAC(), stored))
	typed := func(id string) string {
		return `{"operationType":"insert","clusterTime":{"$timestamp":{"t":1,"i":1}},"documentKey":{"_id":` + id + `}}`
	}
	plain := `{"operationType":"insert","clusterTime":{"t":1,"i":1},"documentKey":{"_id":"` + oid + `"}}`
	for name, c := range map[string]struct {
		id, key, body string
		format        wire.Format
		template      wire.Template
		hasTwin       bool
		want          Verdict
	}{
		"a number of another type":      {id: "7.0", body: typed(`{"$numberLong":"7"}`), want: Match},
		"its digits as a string":        {id: "7", body: typed(`"7"`), want: Other},
		"an ObjectId's digits as text":  {id: oid, body: typed(`"` + oid + `"`), want: Other},
		"plain values":                  {id: oid, body: plain, want: Match},
		"plain values and a twin":       {id: oid, body: plain, hasTwin: true, want: Unknown},
		"plain values and a twin's key": {id: oid, body: plain, key: `{"_id":"` + oid + `"}`, want: Other},
		"a hash with a long in it":      {id: `{"tenant":"a","n":7}`, body: typed(`"` + hash + `"`), want: Match},
		"a field _Id": {
			id: "2", format: wire.Document, key: "x", body: `{"_id":1,"_Id":2}`, want: Other,
		},
		"a twin's document": {
			id: oid, format: wire.Document, key: "x", body: `{"_id":"` + oid + `"}`, want: Other,
		},
		"a key from before a template": {
			id: "1", format: wire.Debezium, key: `{"id":"1"}`, template: "order-{id}", want: Match,
		},
		"an envelope under another key": {
			id: "1", format: wire.Debezium, key: "x", body: `{"after":"{\"_id\": 1}"}`, want: Match,
		},
		"a template's key": {
			id: "1", format: wire.Document, key: "order-1", template: "order-{id}", want: Match,
		},
		"another's key of that template": {
			id: "1", format: wire.Document, key: "order-12", template: "order-{id}", want: Other,
		},
		"an earlier template's key": {
			id: "1", format: wire.Document, key: "o/1", template: "order-{id}", want: Unknown,
		},
	} {
		id, err := Parse(c.id)
		testenv.Must(t, err)
		matcher := Matcher{IDs: []bsoncore.Value{id}, Keys: keys, HasTwin: c.hasTwin}
		matcher.Routes.Key.Default = c.template
		m := message.Message{Op: event.Insert, Format: c.format, Key: []byte(c.key), Body: []byte(c.body)}
		if got := matcher.Judge(m); got != c.want {
			t.Errorf("%s: got %d, want %d", name, got, c.want)
		}
	}
}

func TestTwins(t *testing.T) {
	const oid, uuid = "65b9f0c2a1d4e5f60718293a", `"550e8400-e29b-41d4-a716-446655440000"`
	hasTwin := map[string]bool{oid: true, `"` + oid + `"`: true, uuid: true, `"ada"`: false, `"7"`: false, "7": false}
	for text, want := range hasTwin {
		id, err := Parse(text)
		testenv.Must(t, err)
		if twin, has := Twin(id); has != want || has && twin.Type == id.Type {
			t.Errorf("the twin of %s is %v", text, twin)
		}
	}
}

func TestAListHasIDsOrEvents(t *testing.T) {
	ids, err := ParseList("1234567890123456789\r\n\n" + `{"operationType":"delete","documentKey":{"_id":"ada"}}` + "\n")
	if err != nil || len(ids) != 2 || ids[0].Int64() != 1234567890123456789 || ids[1].StringValue() != "ada" {
		t.Errorf("got %v, %v", ids, err)
	}
	ids, err = ParseList(`{"_id":42,"name":"Ada"}` + "\n" + `{"region":"eu","n":1}`)
	if err != nil || len(ids) != 2 || ids[0].Int32() != 42 || ids[1].Document().Lookup("n").Int32() != 1 {
		t.Errorf("got %v, %v", ids, err)
	}
	if _, err := ParseList("\"zo\xeb\""); err == nil || !strings.Contains(err.Error(), "line 1: it is not UTF-8") {
		t.Errorf("in Windows-1252, got %v", err)
	}
	for _, bad := range []string{"1\nada", "1\n[1]", "1\n" + `{"$in": [7, 8]}`} {
		if _, err := ParseList(bad); err == nil || !strings.HasPrefix(err.Error(), "line 2: want") {
			t.Errorf("%q: got %v", bad, err)
		}
	}
}
