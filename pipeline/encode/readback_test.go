package encode_test

import (
	"context"
	"encoding/json"
	"testing"

	"github.com/google/go-cmp/cmp"

	"tailrace/consumer"
	"tailrace/consumer/consumertest"
	"tailrace/internal/event"
	"tailrace/internal/message"
	"tailrace/internal/wire"
	"tailrace/pipeline/encode"
	"tailrace/test/testenv"
)

// updateIn returns the message of an update that has some more fields.
func updateIn(t *testing.T, form encode.Form, more string) message.Message {
	t.Helper()
	form.Namespace = orders
	update := change(t, event.Update, inDoubleQuotes("{'operationType': 'update', 'documentKey': {'_id': 1}"+more+"}"))
	encoder := encode.New(form)
	key, err := encoder.AppendKey(nil, update, encode.KeyOptions{})
	testenv.Must(t, err)
	body, err := written(encoder, update)
	testenv.Must(t, err)
	return message.Message{
		ID: update.ID, Op: event.Update, Namespace: orders, Format: form.Format,
		ContentType: encoder.Traits().ContentType, Key: key, Body: []byte(body),
	}
}

// mirrored returns what a Mirror makes of a message: "error", the reason of a gap, or "nothing".
func mirrored(t *testing.T, m message.Message) string {
	t.Helper()
	decoded, err := m.Decode()
	testenv.Must(t, err)
	outcome := "nothing"
	mirror := consumer.Mirror{Collection: orders.String(), Store: consumertest.NewStore()}
	mirror.OnGap = func(_ context.Context, gap *consumer.Change) error {
		outcome = gap.Reason
		return nil
	}
	if mirror.Handle(t.Context(), decoded.Change) != nil {
		return "error"
	}
	return outcome
}

// absenceIn returns the members of a message's event that say why it has no document.
func absenceIn(t *testing.T, m message.Message) map[string]string {
	t.Helper()
	decoded, err := m.Decode()
	testenv.Must(t, err)
	var members map[string]json.RawMessage
	testenv.Must(t, json.Unmarshal(decoded.JSON, &members))
	absence := map[string]string{}
	for _, name := range []string{"fullDocument", "fullDocumentNull", "imageMissing", "tooLarge"} {
		absence[name] = string(members[name])
	}
	return absence
}

func TestEveryFormatSaysWhyAnUpdateHasNoDocument(t *testing.T) {
	const lookalikes = ", 'updateDescription': {'updatedFields': {'fullDocument': null, 'imageMissing': true}}"
	for name, c := range map[string]struct{ fields, want string }{
		"images are off":            {"", "error"},
		"keys only":                 {", 'changedFields': ['n']", "error"},
		"the lookup found nothing":  {", 'fullDocument': null", "nothing"},
		"the image is missing":      {", 'fullDocument': null, 'imageMissing': true", "image_missing"},
		"the image is too large":    {", 'tooLarge': ['fullDocument']", "event_too_large"},
		"a user's fields, and off":  {lookalikes, "error"},
		"a user's fields, and null": {lookalikes + ", 'fullDocument': null", "nothing"},
	} {
		t.Run(name, func(t *testing.T) {
			inJSON := absenceIn(t, updateIn(t, encode.Form{Format: wire.JSON}, c.fields))
			for _, form := range []encode.Form{
				{Format: wire.JSON},
				{Format: wire.Debezium},
				{Format: wire.Debezium, Schema: wire.Embedded},
				{Format: wire.MongoDBKafka},
				{Format: wire.MongoDBKafka, UpdatesMayAdd: true},
			} {
				m := updateIn(t, form, c.fields)
				if got := mirrored(t, m); got != c.want {
					t.Errorf("%s %s: got %s, want %s", form.Format, form.Schema, got, c.want)
				}
				if diff := cmp.Diff(inJSON, absenceIn(t, m)); diff != "" {
					t.Errorf("%s %s (-json +read):\n%s", form.Format, form.Schema, diff)
				}
			}
			inAvro := updateIn(t, encode.Form{Format: wire.Debezium, Schema: wire.Avro}, c.fields)
			if got := mirrored(t, inAvro); got != "image_missing" {
				t.Errorf("Avro, which cannot say why: got %s, want a gap", got)
			}
		})
	}
}

func TestAnEarlierReleasesUpdateWithoutAfterIsAGap(t *testing.T) {
	m := updateIn(t, encode.Form{Format: wire.Debezium}, "")
	m.Format = ""
	if got := mirrored(t, m); got != "image_missing" {
		t.Errorf("got %s", got)
	}
}
