package wire

import (
	"encoding/binary"
	"encoding/json"
	"fmt"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"tailrace/internal/rawbson"
)

// ExactKeyField is the member of a key or a JSON body that tells apart the documents whose keys have the same JSON.
const ExactKeyField = "tailraceKey"

// AvroHeader is the bytes before the data of a key or a body in Avro: a zero, and the id of the schema.
const AvroHeader = 5

// ReadKey returns a message's documentKey. It returns nil for a key that does not show its document's, as a
// digest or a template's does not.
//
// mayBeWhole says that a debezium id which has an _id of its own is a whole documentKey.
func ReadKey(format Format, key []byte, mayBeWhole bool) bsoncore.Document {
	if format == Debezium {
		return readDebeziumKey(key, mayBeWhole)
	}
	var parsed bson.Raw
	if bson.UnmarshalExtJSON(key, false, &parsed) != nil || parsed.Lookup("_id").Type == 0 {
		return nil
	}
	fields := rawbson.Without(rawbson.Fields(parsed), ExactKeyField)
	if parsed.Lookup("ns", "coll").Type != 0 {
		fields = rawbson.Without(fields, "ns")
	}
	return withExactFields(fields, key)
}

func readDebeziumKey(key []byte, mayBeWhole bool) bsoncore.Document {
	var parsed struct {
		ID      string          `json:"id"`
		Payload json.RawMessage `json:"payload"`
	}
	if len(key) > AvroHeader && key[0] == 0 {
		_, size := binary.Varint(key[AvroHeader:])
		key = key[AvroHeader+max(size, 0):]
		if json.Unmarshal(key, &parsed) != nil || parsed.ID == "" {
			parsed.ID = string(key)
		}
	} else if json.Unmarshal(key, &parsed) == nil && parsed.Payload != nil {
		return readDebeziumKey(parsed.Payload, mayBeWhole)
	}
	var wrapped bson.Raw
	if bson.UnmarshalExtJSON(fmt.Appendf(nil, `{"_id":%s}`, parsed.ID), false, &wrapped) != nil {
		return nil
	}
	if mayBeWhole && wrapped.Lookup("_id", "_id").Type != 0 {
		wrapped = wrapped.Lookup("_id").Value
	}
	return withExactFields(rawbson.Fields(wrapped), key)
}

// withExactFields puts what a JSON key has in ExactKeyField in the place of those fields.
func withExactFields(fields, key []byte) bsoncore.Document {
	var parsed struct {
		Exact map[string][]byte `json:"tailraceKey"`
	}
	_ = json.Unmarshal(key, &parsed) // without it there is nothing to replace
	var exact []byte
	for field := range rawbson.Elements(fields) {
		if document := bsoncore.Document(parsed.Exact[field.Key()]); document.Validate() == nil {
			field = rawbson.Fields(document)
		}
		exact = append(exact, field...)
	}
	return bsoncore.BuildDocument(nil, exact)
}
