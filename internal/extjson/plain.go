package extjson

import (
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"
)

// hasWrapper marks the types that relaxed JSON writes as an object with a $ name, whatever their value.
var hasWrapper = [256]bool{
	bson.TypeObjectID: true, bson.TypeDateTime: true, bson.TypeTimestamp: true, bson.TypeDecimal128: true,
	bson.TypeBinary: true, bson.TypeRegex: true, bson.TypeJavaScript: true, bson.TypeSymbol: true,
	bson.TypeCodeWithScope: true, bson.TypeDBPointer: true, bson.TypeUndefined: true,
	bson.TypeMinKey: true, bson.TypeMaxKey: true,
}

// plainValue writes a value of a type that hasWrapper marks. The caller has checked that in holds its fixedSize.
func (w *Writer) plainValue(kind byte, in []byte) []byte {
	le := binary.LittleEndian
	switch bson.Type(kind) {
	case bson.TypeObjectID:
		w.out = append(hex.AppendEncode(append(w.out, '"'), in[:12]), '"')
	case bson.TypeDateTime:
		w.out = append(AppendDate(append(w.out, '"'), int64(le.Uint64(in))), '"')
	case bson.TypeTimestamp:
		w.Raw(`{"t":`)
		w.Int(int64(le.Uint32(in[4:])))
		w.Raw(`,"i":`)
		w.Int(int64(le.Uint32(in)))
		w.Raw("}")
	case bson.TypeDecimal128:
		w.Raw(`"` + bson.NewDecimal128(le.Uint64(in[8:]), le.Uint64(in)).String() + `"`)
	case bson.TypeBinary:
		return w.plainBinary(in)
	case bson.TypeRegex:
		pattern, rest := w.cstring(in)
		options, rest := w.cstring(rest)
		w.Raw(`{"pattern":`)
		w.String(pattern)
		w.Raw(`,"options":`)
		w.regexOptions(options)
		w.Raw("}")
		return rest
	case bson.TypeJavaScript, bson.TypeSymbol:
		return w.text(in)
	case bson.TypeCodeWithScope:
		return w.codeWithScope(in, `{"code":`, `,"scope":`)
	case bson.TypeDBPointer:
		w.Raw(`{"ref":`)
		id := w.text(in)
		w.Raw(`,"id":`)
		rest := w.value(byte(bson.TypeObjectID), id)
		w.Raw("}")
		return rest
	case bson.TypeMinKey:
		w.Raw(`"MinKey"`)
	case bson.TypeMaxKey:
		w.Raw(`"MaxKey"`)
	default:
		w.Raw("null")
	}
	return in[fixedSize[kind]:]
}

func (w *Writer) plainBinary(in []byte) []byte {
	size, ok := length(in)
	if !ok || size > len(in)-5 {
		return w.fail(ErrMalformed)
	}
	subtype, data := in[4], in[5:5+size]
	if inner, ok := length(data); ok && subtype == bson.TypeBinaryBinaryOld && inner == size-4 {
		data = data[4:]
	}
	w.Raw(`"`)
	if isUUID(subtype, data) {
		w.out = appendUUID(w.out, data)
	} else {
		w.Base64(data)
	}
	w.Raw(`"`)
	return in[5+size:]
}

func isUUID(subtype byte, data []byte) bool { return subtype == bson.TypeBinaryUUID && len(data) == 16 }

func appendUUID(dst, uuid []byte) []byte {
	dst = hex.AppendEncode(dst, uuid[:4])
	for _, group := range [][]byte{uuid[4:6], uuid[6:8], uuid[8:10], uuid[10:]} {
		dst = hex.AppendEncode(append(dst, '-'), group)
	}
	return dst
}

// AppendDate appends a date in RFC 3339, always with three digits of a second, so that a loader which guesses a format
// from some dates can read all. A year that RFC 3339 cannot write has ISO 8601's sign and six or more digits.
func AppendDate(dst []byte, millis int64) []byte {
	at := time.UnixMilli(millis).UTC()
	if year := at.Year(); year < 0 || year > 9999 {
		return at.AppendFormat(fmt.Appendf(dst, "%+07d", year), "-01-02T15:04:05.000Z")
	}
	dst = at.AppendFormat(dst, time.RFC3339) // much faster than a layout with the fraction
	fraction := at.Nanosecond() / 1e6
	return append(dst[:len(dst)-1], '.', byte('0'+fraction/100), byte('0'+fraction/10%10), byte('0'+fraction%10), 'Z')
}

// AppendPlainText appends what Plain has between the quotes of an ObjectId, a date, a decimal or a UUID. It reports
// false for any other value.
func AppendPlainText(dst []byte, v bsoncore.Value) ([]byte, bool) {
	if id, ok := v.ObjectIDOK(); ok {
		return hex.AppendEncode(dst, id[:]), true
	}
	if millis, ok := v.DateTimeOK(); ok {
		return AppendDate(dst, millis), true
	}
	if high, low, ok := v.Decimal128OK(); ok {
		return append(dst, bson.NewDecimal128(high, low).String()...), true
	}
	if subtype, data, ok := v.BinaryOK(); ok && isUUID(subtype, data) {
		return appendUUID(dst, data), true
	}
	return dst, false
}
