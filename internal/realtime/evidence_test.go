package realtime

import (
	"testing"

	"tailrace/internal/event"
	"tailrace/internal/message"
	"tailrace/internal/wire"
	"tailrace/test/testenv"
)

func TestARememberedOwnerHoldsUnlessALookupFoundNothing(t *testing.T) {
	const update = `{"operationType":"update","documentKey":{"_id":1},"updateDescription":{"updatedFields":`
	const envelope = `{"before":null,"after":null,"updateDescription":{"updatedFields":"{\"n\":1}"}`
	for _, c := range []struct {
		format wire.Format
		body   string
		known  bool
	}{
		{wire.JSON, update + `{"n":1}},"fullDocument":null}`, false},
		{wire.JSON, update + `{"fullDocument":null}}}`, true},
		{wire.MongoDBKafka, update + `{"n":1}}}`, true},
		{wire.MongoDBKafka, update + `{"n":1}},"fullDocumentNull":true}`, false},
		{wire.Debezium, envelope + `}`, true},
		{wire.Debezium, envelope + `,"fullDocumentNull":true}`, false},
		{"", envelope + `}`, false},
	} {
		m := message.Message{Op: event.Update, Format: c.format, Key: []byte(`{"id":"1"}`), Body: []byte(c.body)}
		change, err := m.Decode()
		testenv.Must(t, err)
		e := evidence{Change: change, remembered: allowedKeys{"tenant": {"1"}}}
		if _, known := e.keysOn(after, "tenant"); known != c.known {
			t.Errorf("%s %s: known is %t", c.format, c.body, known)
		}
	}
}
