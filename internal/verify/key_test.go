package verify

import (
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"pgregory.net/rapid"

	"tailrace/internal/event"
	"tailrace/internal/extjson"
	"tailrace/internal/message"
	"tailrace/internal/rawbson"
	"tailrace/internal/wire"
	"tailrace/pipeline/encode"
	"tailrace/test/testenv/gen"
)

// messageOf returns a change as the pipeline publishes it, some seconds into the stream.
func messageOf(format wire.Format, second uint32, op event.Op, fields ...bson.E) message.Message {
	raw, _ := bson.Marshal(append(bson.D{{Key: "operationType", Value: op}}, fields...))
	change := event.Change{ID: event.NewTime(second, 0).Hex(), Op: op, Fields: rawbson.Fields(raw)}
	var w extjson.Writer
	encode.New(encode.Form{Format: format, Origin: "cdc"}).WriteBody(&w, &change)
	body, _ := w.Finish()
	return message.Message{ID: change.ID, Op: op, ContentType: format.ContentType(), Body: body}
}

func keyField(id any) bson.E {
	return bson.E{Key: "documentKey", Value: bson.D{{Key: "_id", Value: id}}}
}

func TestDocumentsAreToldApartAsInMongoDB(t *testing.T) {
	gen.Check(t, 100, func(t *rapid.T) {
		format := rapid.SampledFrom([]wire.Format{wire.JSON, wire.CanonicalJSON, wire.BSON, wire.CloudEvents}).
			Draw(t, "format")
		v := Verifier{Form: encode.Form{Format: format}}
		identities, hashes := map[uint64]string{}, map[string]uint64{}
		for _, id := range rapid.SliceOfN(gen.Lookalike(), 30, 30).Draw(t, "ids") {
			raw, _ := bson.Marshal(keyField(id).Value)
			scanned, err := keyOfBSON(raw, v.mode())
			_, hash := v.identify(scanned)
			l := newLedger(false)
			if err == nil {
				err = v.apply(l, messageOf(format, 1, event.Insert, keyField(id)), keepAll)
			}
			if err != nil || l.get(hash).state == absent {
				t.Fatalf("the message of %.100s is not found by its document's key (%v)", id, err)
			}

			identity := gen.Identity(id)
			if other, taken := identities[hash]; taken && other != identity {
				t.Fatalf("%.100s is taken for %.100s", identity, other)
			}
			identities[hash] = identity
			// A key with tailraceKey is known by its bytes, and its type cannot change without a leave.
			if scanned.exact != nil {
				continue
			}
			if other, seen := hashes[identity]; seen && other != hash {
				t.Fatalf("%.100s is taken for two documents", identity)
			}
			hashes[identity] = hash
		}
	})
}
