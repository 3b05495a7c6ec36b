// Package docid tells which messages are about one document, in any format, and whether or not its _id is hashed.
package docid

import (
	"encoding/json"
	"errors"
	"math/big"
	"slices"
	"strconv"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"tailrace/internal/extjson"
	"tailrace/internal/rawbson"
)

// errNoID does not quote the text, which may be personal.
var errNoID = errors.New(
	`want the _id as Extended JSON, such as 42, '"ada"' or '{"$oid": "…"}', or an ObjectId's 24 digits`,
)

// Parse reads an _id as a person gives it.
func Parse(text string) (bsoncore.Value, error) {
	if id, err := bson.ObjectIDFromHex(text); err == nil {
		return bsoncore.Value{Type: bsoncore.TypeObjectID, Data: id[:]}, nil
	}
	if !json.Valid([]byte(text)) {
		return bsoncore.Value{}, errNoID
	}
	id := idInJSON([]byte(`{"_id":` + text + `}`))
	if id.Type == 0 || id.Type == bsoncore.TypeArray {
		return bsoncore.Value{}, errNoID
	}
	return id, nil
}

// idInJSON returns the _id of a document or a key, or zero.
func idInJSON(text []byte) bsoncore.Value {
	var only struct {
		ID json.RawMessage `json:"_id"`
	}
	var parsed bson.Raw
	if json.Unmarshal(text, &only) != nil || only.ID == nil ||
		bson.UnmarshalExtJSON(slices.Concat([]byte(`{"_id":`), only.ID, []byte(`}`)), false, &parsed) != nil {
		return bsoncore.Value{}
	}
	return bsoncore.Document(parsed).Lookup("_id")
}

func keyOf(id bsoncore.Value) bsoncore.Document {
	return bsoncore.NewDocumentBuilder().AppendValue("_id", id).Build()
}

// asPlain returns what is read back of an id that was written with values = "plain".
func asPlain(id bsoncore.Value) bsoncore.Value {
	text, _ := extjson.AppendDocument(nil, keyOf(id), extjson.Plain) // without it there is no id
	return idInJSON(text)
}

// equal compares as MongoDB does without a collation: numbers by their values, whatever their types.
func equal(a, b bsoncore.Value) bool {
	if x, y := numberOf(a), numberOf(b); x != nil && y != nil {
		return x.Cmp(y) == 0
	}
	if a.Type != b.Type || a.Type != bsoncore.TypeEmbeddedDocument && a.Type != bsoncore.TypeArray {
		return a.Type != 0 && a.Equal(b)
	}
	fields := func(v bsoncore.Value) []bsoncore.Element {
		return slices.Collect(rawbson.Elements(rawbson.Fields(v.Data)))
	}
	return slices.EqualFunc(fields(a), fields(b), func(x, y bsoncore.Element) bool {
		return x.Key() == y.Key() && equal(x.Value(), y.Value())
	})
}

// numberOf returns nil for anything but a finite number.
func numberOf(v bsoncore.Value) *big.Rat {
	var text string
	switch v.Type {
	case bsoncore.TypeInt32, bsoncore.TypeInt64:
		text = strconv.FormatInt(v.AsInt64(), 10)
	case bsoncore.TypeDouble:
		return new(big.Rat).SetFloat64(v.Double())
	case bsoncore.TypeDecimal128:
		text = bson.NewDecimal128(v.Decimal128()).String()
	default:
		return nil
	}
	number, _ := new(big.Rat).SetString(text)
	return number
}
