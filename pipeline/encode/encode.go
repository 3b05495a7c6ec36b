// Package encode writes changes in the formats that consumers read. Each format is an Encoder, in a file of its own.
package encode

import (
	"tailrace/internal/event"
	"tailrace/internal/extjson"
	"tailrace/internal/wire"
)

// Encoder is one format. It keeps no reference to what it is given. Encoders can be compared with ==, and equal ones
// write the same bodies.
type Encoder interface {
	Traits() Traits
	// WriteBody writes a message's body. If the change cannot be encoded, w's Finish says why.
	WriteBody(w *extjson.Writer, change *event.Change)
	// AppendKey appends a message's key to dst. The key is made of the redacted documentKey.
	AppendKey(dst []byte, change *event.Change, options KeyOptions) ([]byte, error)
}

// Traits is what an output must know about a format.
type Traits struct {
	// ContentType is that of every body, unless the Encoder is Typed.
	ContentType string
	// AlwaysKeyed says that messages need a key even on a broker that has no use for one.
	AlwaysKeyed bool
	// DocumentsOnly says that the format has no form for drops, renames and markers.
	DocumentsOnly bool
	// DocumentAlone says that a message is nothing without its document. A delete or a leave then has no body.
	DocumentAlone bool
}

// Typed is an Encoder whose bodies are of several types.
type Typed interface {
	ContentTypeOf(change *event.Change) string
}

// Registered is an Encoder whose messages start with the ids that a registry has given their schemas.
type Registered interface {
	// Schemas returns those in Avro's JSON. That of the key is empty if keys are JSON.
	Schemas() (key, value string)
	WithIDs(key, value int) Encoder
}

// New returns the Encoder of a form.
func New(f Form) Encoder {
	switch f.Format {
	case wire.BSON:
		return bsonEncoder{}
	case wire.CloudEvents:
		return cloudEventsEncoder{origin: f.Origin, mode: f.Mode()}
	case wire.Debezium:
		return newDebezium(f)
	case wire.MongoDBKafka:
		return connectorEncoder{updatesMayAdd: f.UpdatesMayAdd}
	case wire.Document:
		return newDocument(f)
	default:
		return jsonEncoder{mode: f.Mode()}
	}
}

// TransactionField is the member of a change that has its transaction's id, and its index there. For Debezium, that has
// IndexInCollection too.
const (
	TransactionField  = "transaction"
	IndexInCollection = "indexInCollection"
)
