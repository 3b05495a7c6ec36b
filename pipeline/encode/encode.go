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
	// AppendKey appends a message's key to dst, which must be empty. The key is made of the redacted documentKey.
	AppendKey(dst []byte, change *event.Change, options KeyOptions) ([]byte, error)
}

// Traits is what an output must know about a format.
type Traits struct {
	ContentType string
	// AlwaysKeyed says that messages need a key even on a broker that has no use for one.
	AlwaysKeyed bool
	// DocumentsOnly says that the format has no form for drops, renames and markers.
	DocumentsOnly bool
}

// New returns the Encoder of a format. origin names the publisher in the formats that have a place for that.
func New(format wire.Format, origin string) Encoder {
	switch format {
	case wire.BSON:
		return bsonEncoder{}
	case wire.CanonicalJSON:
		return jsonEncoder{mode: extjson.Canonical}
	case wire.CloudEvents:
		return cloudEventsEncoder{origin: origin}
	case wire.Debezium:
		return debeziumEncoder{origin: origin}
	default:
		return jsonEncoder{mode: extjson.Relaxed}
	}
}

// TransactionField is the member of a change that has its transaction's id, and its index there. For Debezium, that has
// IndexInCollection too.
const (
	TransactionField  = "transaction"
	IndexInCollection = "indexInCollection"
)
