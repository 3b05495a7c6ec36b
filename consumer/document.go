package consumer

import (
	"bytes"
	"encoding/json"
	"errors"
	"strconv"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// Document is a MongoDB document in Extended JSON, or nil.
type Document []byte

// ErrNoDocument is the error of decoding a Document that is nil.
var ErrNoDocument = errors.New("the event has no such document")

// Decode fills a struct with bson tags, as the MongoDB driver would.
func (d Document) Decode(into any) error {
	if d == nil {
		return ErrNoDocument
	}
	return bson.UnmarshalExtJSON(d, false, into)
}

// UnmarshalJSON implements json.Unmarshaler. Anything but an object leaves the document nil.
func (d *Document) UnmarshalJSON(text []byte) error {
	if bytes.HasPrefix(text, []byte("{")) {
		*d = bytes.Clone(text)
	}
	return nil
}

// MarshalJSON implements json.Marshaler.
func (d Document) MarshalJSON() ([]byte, error) { return json.RawMessage(d).MarshalJSON() }

func (d Document) String() string { return string(d) }

// Int is an integer that is read from relaxed and from canonical Extended JSON.
type Int int

// UnmarshalJSON implements json.Unmarshaler.
func (n *Int) UnmarshalJSON(text []byte) error {
	var canonical struct {
		Int  string `json:"$numberInt"`
		Long string `json:"$numberLong"`
	}
	digits := string(text)
	if json.Unmarshal(text, &canonical) == nil {
		digits = canonical.Int + canonical.Long
	}
	value, err := strconv.Atoi(digits)
	*n = Int(value)
	return err
}
