package encode

import (
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"tailrace/internal/event"
	"tailrace/internal/extjson"
	"tailrace/internal/rawbson"
	"tailrace/internal/wire"
)

// connectorEncoder writes what MongoDB's Kafka source connector does with its defaults: the change event in the old
// strict mode.
type connectorEncoder struct{ updatesMayAdd bool }

func (connectorEncoder) Traits() Traits {
	return Traits{ContentType: wire.ContentJSON, AlwaysKeyed: true, DocumentsOnly: true}
}

func (connectorEncoder) AppendKey(dst []byte, change *event.Change, options KeyOptions) ([]byte, error) {
	return appendKey(dst, change, options, connectorKey)
}

func (e connectorEncoder) WriteBody(w *extjson.Writer, change *event.Change) {
	w.BeginJava(extjson.SpaceAfterBoth)
	defer w.EndJava()
	op := e.operationOf(change)
	_, key, _ := rawbson.Cut(change.Fields, "documentKey")
	if id := rawbson.At(key, "_id"); change.Op == event.Snapshot && id.Type != 0 {
		w.Raw(`{"_id":{"_id":`)
		w.Value(byte(id.Type), id.Data, extjson.Legacy)
		w.Raw(`,"copyingData":true}`)
	} else {
		w.Raw(`{"_id":{"_data":"` + change.ID + `"}`) // a resume token would show the key that the rules may hide
	}
	w.Raw(`,"operationType":"` + string(op) + `"`)
	for element := range rawbson.Elements(change.Fields) {
		switch {
		case string(element.KeyBytes()) == "fullDocument" && element.Value().Type == bsoncore.TypeNull:
			// MongoDB's sink fails on null. Without the field, it uses the description.
			w.Raw(`,"` + nullDocumentField + `":true`)
		case keepsField(element, change.Op, op):
			w.Raw(",")
			w.Members(element, extjson.Legacy)
		}
	}
	w.Raw("}")
}

// operationOf returns one that MongoDB's sink connector knows, and with which it does the right thing. It inserts a
// missing document for a replace, but not for an update.
func (e connectorEncoder) operationOf(change *event.Change) event.Op {
	switch {
	case change.Op == event.Snapshot:
		return event.Insert
	case change.Op == event.Leave:
		return event.Delete
	case change.Op == event.Update && e.updatesMayAdd && DocumentOf(change).Type != 0:
		return event.Replace
	}
	return change.Op
}

// keepsField reports whether a field of a change is written. op is the change's operation, and writtenAs the one that
// operationOf gives it.
func keepsField(element bsoncore.Element, op, writtenAs event.Op) bool {
	switch string(element.KeyBytes()) {
	case "operationType", "snapshotId":
		return false
	case "clusterTime", "wallTime":
		return op != event.Snapshot
	case "updateDescription":
		return writtenAs == event.Update
	}
	return true
}
