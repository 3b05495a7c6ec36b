package route

import (
	"encoding/hex"
	"fmt"
	"hash/crc32"
	"regexp"
	"strconv"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"tailrace/internal/wire"
)

// Values is what one state of a document gives the placeholders.
type Values struct {
	id wire.Value
	// fields has one for each of the route's paths.
	fields []wire.Value
	keySum uint32
}

// SetKey takes the message's key, which decides its {partition}.
func (v *Values) SetKey(key []byte) { v.keySum = crc32.ChecksumIEEE(key) }

// fieldValue returns a field as text.
func fieldValue(v bsoncore.Value) wire.Value {
	if text, ok := v.StringValueOK(); ok {
		return wire.Value{Text: text}
	}
	if yes, ok := v.BooleanOK(); ok {
		return wire.Value{Text: strconv.FormatBool(yes)}
	}
	if id, ok := v.ObjectIDOK(); ok {
		return wire.Value{Text: hex.EncodeToString(id[:])}
	}
	const uuidSubtype, uuidSize = 4, 16
	if subtype, b, ok := v.BinaryOK(); ok && subtype == uuidSubtype && len(b) == uuidSize {
		return wire.Value{Text: fmt.Sprintf("%x-%x-%x-%x-%x", b[:4], b[4:6], b[6:8], b[8:10], b[10:])}
	}
	// JavaScript has one kind of number, and its drivers store a large whole one as a double.
	n, isNumber := v.AsInt64OK()
	if fraction, isDouble := v.DoubleOK(); isNumber && (!isDouble || float64(n) == fraction) {
		return wire.Value{Text: strconv.FormatInt(n, 10)}
	}
	return wire.None
}

// otherID matches the strings that the text of an _id of another type, or a marked one, could be.
var otherID = regexp.MustCompile(
	`^(|-?\d+|true|false|[0-9a-f]{24}|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|_all|_none|_[sx](?s:.*))$`)

// idValue returns an _id as text. Different ids have different values.
func idValue(id bsoncore.Value) wire.Value {
	value := fieldValue(id)
	switch {
	case id.Type == 0:
	case value == wire.None:
		return wire.Digest(string(rune(id.Type)) + string(id.Data))
	case id.Type == bsoncore.TypeString && otherID.MatchString(value.Text):
		value.Mark = wire.MarkString
	}
	return value
}
