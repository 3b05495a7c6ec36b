// Package docid tells which messages are about one document, in any format, and whether or not its _id is hashed.
package docid

import (
	"encoding/json"
	"errors"
	"fmt"
	"math/big"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"tailrace/internal/extjson"
	"tailrace/internal/rawbson"
)

// errNoID does not quote the text, which may be personal.
var errNoID = errors.New(`want an _id in Extended JSON, such as 42, '"ada"' or '{"$uuid": "…"}', ` +
	`or an ObjectId's 24 digits`)

// Parse reads an _id as a person gives it.
func Parse(text string) (bsoncore.Value, error) {
	if id, err := bson.ObjectIDFromHex(text); err == nil {
		return bsoncore.Value{Type: bsoncore.TypeObjectID, Data: id[:]}, nil
	}
	if !json.Valid([]byte(text)) {
		return bsoncore.Value{}, errNoID
	}
	id := idInJSON([]byte(`{"_id":` + text + `}`))
	document, _ := id.DocumentOK()
	first, err := document.IndexErr(0)
	if isQuery := err == nil && strings.HasPrefix(first.Key(), "$"); isQuery || id.Type == 0 ||
		id.Type == bsoncore.TypeArray {
		return bsoncore.Value{}, errNoID
	}
	return id, nil
}

// ParseList reads a text in which each line is an id, a document, or an event as tail prints it.
func ParseList(text string) (ids []bsoncore.Value, err error) {
	number := 0
	for line := range strings.Lines(text) {
		number++
		line = strings.TrimSpace(line)
		if line == "" {
			continue
		}
		id, err := parseLine(line)
		if err != nil {
			return nil, fmt.Errorf("line %d: %w", number, err)
		}
		ids = append(ids, id)
	}
	return ids, nil
}

func parseLine(line string) (bsoncore.Value, error) {
	if !utf8.ValidString(line) {
		return bsoncore.Value{}, errors.New("it is not UTF-8; save the file in that encoding")
	}
	var event struct {
		Key json.RawMessage `json:"documentKey"`
	}
	_ = json.Unmarshal([]byte(line), &event) // the line need not be an event
	for _, document := range [][]byte{event.Key, []byte(line)} {
		if id := idInJSON(document); id.Type != 0 {
			return id, nil
		}
	}
	id, err := Parse(line)
	if err != nil {
		return id, errors.New(`want one _id on each line, such as 42, "ada" with its quotes, or an ObjectId's ` +
			`24 digits; or else a document, or an event as tail prints it`)
	}
	return id, nil
}

// Distinct leaves out the ids that equal an earlier one.
func Distinct(ids []bsoncore.Value) []bsoncore.Value {
	seen := map[string]bool{}
	return slices.DeleteFunc(ids, func(id bsoncore.Value) bool {
		repeated := seen[canonical(id)]
		seen[canonical(id)] = true
		return repeated
	})
}

// idInJSON returns the _id of a document or a key, or zero.
func idInJSON(text []byte) bsoncore.Value {
	var fields map[string]json.RawMessage // a struct would take _ID for _id too
	var parsed bson.Raw
	if json.Unmarshal(text, &fields) != nil || fields["_id"] == nil ||
		bson.UnmarshalExtJSON(slices.Concat([]byte(`{"_id":`), fields["_id"], []byte(`}`)), false, &parsed) != nil {
		return bsoncore.Value{}
	}
	return bsoncore.Document(parsed).Lookup("_id")
}

func textOf(text string) bsoncore.Value {
	return bsoncore.Value{Type: bsoncore.TypeString, Data: bsoncore.AppendString(nil, text)}
}

func keyOf(id bsoncore.Value) bsoncore.Document {
	return bsoncore.NewDocumentBuilder().AppendValue("_id", id).Build()
}

// asPlain returns what is read back of an id that was written with values = "plain".
func asPlain(id bsoncore.Value) bsoncore.Value {
	text, _ := extjson.AppendDocument(nil, keyOf(id), extjson.Plain) // without it there is no id
	return idInJSON(text)
}

// Twin returns another _id that looks the same with values = "plain", and whether there is one.
func Twin(id bsoncore.Value) (bsoncore.Value, bool) {
	twin := asPlain(id)
	if text, isText := id.StringValueOK(); isText {
		twin, _ = Parse(text)
		if twin.Type != bsoncore.TypeObjectID {
			twin = idInJSON(fmt.Appendf(nil, `{"_id":{"$uuid":%q}}`, text))
		}
	}
	return twin, twin.Type != 0 && !equal(id, twin)
}

// variants returns an id with each type that its whole numbers could have, up to a bound. JSON does not show those, and
// the hash of a document depends on them.
func variants(id bsoncore.Value) []bsoncore.Value {
	const most = 243
	if n := numberOf(id); n != nil && n.IsInt() && n.Num().IsInt64() {
		whole := n.Num().Int64()
		all := []bsoncore.Value{
			id,
			{Type: bsoncore.TypeInt32, Data: bsoncore.AppendInt32(nil, int32(whole))},
			{Type: bsoncore.TypeInt64, Data: bsoncore.AppendInt64(nil, whole)},
			{Type: bsoncore.TypeDouble, Data: bsoncore.AppendDouble(nil, float64(whole))},
		}
		isNoVariant := func(v bsoncore.Value) bool { return v.Type == id.Type || !equal(v, id) }
		return append(all[:1], slices.DeleteFunc(all[1:], isNoVariant)...)
	}
	if id.Type != bsoncore.TypeEmbeddedDocument {
		return []bsoncore.Value{id}
	}
	starts := [][]byte{nil}
	for field := range rawbson.Elements(rawbson.Fields(id.Data)) {
		var longer [][]byte
		for _, value := range variants(field.Value()) {
			for _, start := range starts {
				longer = append(longer, bsoncore.AppendValueElement(slices.Clip(start), field.Key(), value))
			}
		}
		starts = longer[:min(len(longer), most)]
	}
	var all []bsoncore.Value
	for _, fields := range starts {
		all = append(all, bsoncore.Value{Type: id.Type, Data: bsoncore.BuildDocument(nil, fields)})
	}
	return all
}

// canonical is the same for ids that MongoDB holds equal without a collation: numbers count by their values.
func canonical(id bsoncore.Value) string {
	if number := numberOf(id); number != nil {
		return "#" + number.RatString()
	}
	if id.Type != bsoncore.TypeEmbeddedDocument && id.Type != bsoncore.TypeArray {
		return string(rune(id.Type)) + string(id.Data)
	}
	text := []byte{byte(id.Type)}
	for field := range rawbson.Elements(rawbson.Fields(id.Data)) {
		text = fmt.Appendf(text, "%q%q", field.Key(), canonical(field.Value()))
	}
	return string(text)
}

func equal(a, b bsoncore.Value) bool { return canonical(a) == canonical(b) }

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
