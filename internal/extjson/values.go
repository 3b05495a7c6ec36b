package extjson

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"iter"
	"maps"
	"math"
	"slices"
	"strconv"
	"time"
	"unicode/utf8"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// fixedSize is the length of each type that has only one.
var fixedSize = [256]uint8{
	bson.TypeDouble: 8, bson.TypeObjectID: 12, bson.TypeBoolean: 1, bson.TypeDateTime: 8,
	bson.TypeInt32: 4, bson.TypeTimestamp: 8, bson.TypeInt64: 8, bson.TypeDecimal128: 16,
}

func (w *Writer) value(kind byte, in []byte) []byte {
	size := int(fixedSize[kind])
	if len(in) < size {
		return w.fail(ErrMalformed)
	}
	if w.mode == Plain && hasWrapper[kind] {
		return w.plainValue(kind, in)
	}
	le := binary.LittleEndian
	switch bson.Type(kind) {
	case bson.TypeString:
		return w.text(in)
	case bson.TypeEmbeddedDocument:
		return w.document(in, true)
	case bson.TypeArray:
		return w.document(in, false)
	case bson.TypeInt32:
		w.integer(`{"$numberInt":"`, int64(int32(le.Uint32(in))), w.mode == Canonical)
	case bson.TypeInt64:
		w.integer(`{"$numberLong":"`, int64(le.Uint64(in)), w.mode == Canonical || w.mode == Legacy)
	case bson.TypeDouble:
		w.double(math.Float64frombits(le.Uint64(in)))
	case bson.TypeObjectID:
		w.objectID(in)
	case bson.TypeDateTime:
		w.date(int64(le.Uint64(in)))
	case bson.TypeBoolean:
		if in[0] > 1 {
			return w.fail(ErrMalformed)
		}
		w.out = strconv.AppendBool(w.out, in[0] == 1)
	case bson.TypeNull:
		w.Raw("null")
	case bson.TypeTimestamp:
		w.Raw(`{"$timestamp":{"t":`)
		w.out = strconv.AppendUint(w.out, uint64(le.Uint32(in[4:])), 10)
		w.Raw(`,"i":`)
		w.out = strconv.AppendUint(w.out, uint64(le.Uint32(in)), 10)
		w.Raw("}}")
	case bson.TypeDecimal128:
		w.Raw(`{"$numberDecimal":"`)
		w.Raw(bson.NewDecimal128(le.Uint64(in[8:]), le.Uint64(in)).String())
		w.Raw(`"}`)
	case bson.TypeBinary:
		return w.binary(in)
	case bson.TypeRegex:
		return w.regex(in)
	case bson.TypeJavaScript:
		return w.wrappedText(`{"$code":`, in)
	case bson.TypeSymbol:
		return w.wrappedText(`{"$symbol":`, in)
	case bson.TypeCodeWithScope:
		return w.codeWithScope(in, `{"$code":`, `,"$scope":`)
	case bson.TypeDBPointer:
		return w.dbPointer(in)
	case bson.TypeUndefined:
		w.Raw(`{"$undefined":true}`)
	case bson.TypeMinKey:
		w.Raw(`{"$minKey":1}`)
	case bson.TypeMaxKey:
		w.Raw(`{"$maxKey":1}`)
	default:
		return w.fail(ErrMalformed)
	}
	return in[size:]
}

func (w *Writer) text(in []byte) []byte {
	size, ok := length(in)
	if !ok || size < 1 || size > len(in)-4 || in[3+size] != 0 {
		return w.fail(ErrMalformed)
	}
	w.String(in[4 : 3+size])
	return in[4+size:]
}

func (w *Writer) wrappedText(opening string, in []byte) []byte {
	w.Raw(opening)
	rest := w.text(in)
	w.Raw("}")
	return rest
}

// integer writes n bare, or if wrap is set as the string of the object that opening starts.
func (w *Writer) integer(opening string, n int64, wrap bool) {
	if !wrap {
		w.out = strconv.AppendInt(w.out, n, 10)
		return
	}
	w.Raw(opening)
	w.out = strconv.AppendInt(w.out, n, 10)
	w.Raw(`"}`)
}

func (w *Writer) double(f float64) {
	wrap := w.mode == Canonical || math.IsNaN(f) || math.IsInf(f, 0)
	if wrap && w.mode == Plain {
		w.Raw("null") // JSON has no such number, and a string would change the field's type
		return
	}
	if wrap {
		w.Raw(`{"$numberDouble":"`)
	}
	switch {
	case math.IsNaN(f):
		w.Raw("NaN")
	case math.IsInf(f, 1):
		w.Raw("Infinity")
	case math.IsInf(f, -1):
		w.Raw("-Infinity")
	default:
		w.out = appendFinite(w.out, f)
	}
	if wrap {
		w.Raw(`"}`)
	}
}

// appendFinite writes the shortest digits that read back as f.
func appendFinite(dst []byte, f float64) []byte {
	// Prices and whole numbers are common, and need no search for their digits.
	cents := int64(f*100 + 0.5)
	if f > 0 && f < 1e6 && float64(cents)/100 == f {
		dst = strconv.AppendInt(dst, cents/100, 10)
		dst = append(dst, '.', byte('0'+cents/10%10))
		if last := cents % 10; last != 0 {
			dst = append(dst, byte('0'+last))
		}
		return dst
	}
	start := len(dst)
	dst = strconv.AppendFloat(dst, f, 'G', -1, 64)
	// Without a point or an exponent it would read back as an integer.
	if !bytes.ContainsAny(dst[start:], ".E") {
		dst = append(dst, ".0"...)
	}
	return dst
}

func (w *Writer) objectID(in []byte) {
	w.Raw(`{"$oid":"`)
	w.out = hex.AppendEncode(w.out, in[:12])
	w.Raw(`"}`)
}

func (w *Writer) date(millis int64) {
	const year10000 = 253402300800000
	w.Raw(`{"$date":`)
	if w.mode != Relaxed || millis < 0 || millis >= year10000 {
		w.integer(`{"$numberLong":"`, millis, w.mode != Legacy)
	} else {
		w.Raw(`"`)
		w.out = time.UnixMilli(millis).UTC().AppendFormat(w.out, time.RFC3339Nano)
		w.Raw(`"`)
	}
	w.Raw("}")
}

func (w *Writer) binary(in []byte) []byte {
	size, ok := length(in)
	if !ok || size > len(in)-5 {
		return w.fail(ErrMalformed)
	}
	subtype := in[4:5]
	data := in[5 : 5+size]
	// The old binary subtype repeats its length. MongoDB also stores values of
	// it that do not, and those are written whole.
	if subtype[0] == bson.TypeBinaryBinaryOld {
		if inner, ok := length(data); ok && inner == size-4 {
			data = data[4:]
		} else {
			w.inexact = true
		}
	}
	if w.mode == Legacy {
		w.Raw(`{"$binary":"`)
		w.Base64(data)
		w.out = fmt.Appendf(w.out, `","$type":"%X"}`, subtype)
		return in[5+size:]
	}
	w.Raw(`{"$binary":{"base64":"`)
	w.Base64(data)
	w.Raw(`","subType":"`)
	w.out = hex.AppendEncode(w.out, subtype)
	w.Raw(`"}}`)
	return in[5+size:]
}

// Base64 writes the inside of a string that holds data.
func (w *Writer) Base64(data []byte) {
	const wholeGroups = pieceSize / 3 * 3 // so that only the last piece is padded
	for piece := range slices.Chunk(data, wholeGroups) {
		w.out = base64.StdEncoding.AppendEncode(w.out, piece)
		w.endPiece()
	}
}

func (w *Writer) regex(in []byte) []byte {
	pattern, rest := w.cstring(in)
	options, rest := w.cstring(rest)
	opening, between, closing := `{"$regularExpression":{"pattern":`, `,"options":`, "}}"
	if w.mode == Legacy {
		opening, between, closing = `{"$regex":`, `,"$options":`, "}"
	}
	w.Raw(opening)
	w.String(pattern)
	w.Raw(between)
	w.regexOptions(options)
	w.Raw(closing)
	return rest
}

// regexOptions writes the letters in order. They are counted and not sorted, as MongoDB stores any number of them.
func (w *Writer) regexOptions(options []byte) {
	if utf8.Valid(options) && inOrder(options) {
		w.String(options)
		return
	}
	w.inexact = true
	counts := map[rune]int{}
	for letter := range runes(options) {
		counts[letter]++
	}
	w.Raw(`"`)
	for _, letter := range slices.Sorted(maps.Keys(counts)) {
		text := utf8.AppendRune(nil, letter)
		for range counts[letter] {
			w.characters(text)
			w.endPiece()
		}
	}
	w.Raw(`"`)
}

func inOrder(letters []byte) bool {
	var last rune
	for letter := range runes(letters) {
		if letter < last {
			return false
		}
		last = letter
	}
	return true
}

// runes walks text without the copy that a conversion to string makes.
func runes(text []byte) iter.Seq[rune] {
	return func(yield func(rune) bool) {
		for len(text) > 0 {
			r, size := utf8.DecodeRune(text)
			if !yield(r) {
				return
			}
			text = text[size:]
		}
	}
}

func (w *Writer) codeWithScope(in []byte, opening, between string) []byte {
	size, ok := length(in)
	if !ok || size < 4 || size > len(in) {
		return w.fail(ErrMalformed)
	}
	w.Raw(opening)
	scope := w.text(in[4:size])
	w.Raw(between)
	extra := w.document(scope, true)
	if len(extra) > 0 {
		return w.fail(ErrMalformed)
	}
	w.Raw("}")
	return in[size:]
}

func (w *Writer) dbPointer(in []byte) []byte {
	opening, closing := `{"$dbPointer":{"$ref":`, "}}"
	if w.mode == Legacy {
		opening, closing = `{"$ref":`, "}"
	}
	w.Raw(opening)
	id := w.text(in)
	w.Raw(`,"$id":`)
	rest := w.value(byte(bson.TypeObjectID), id)
	w.Raw(closing)
	return rest
}
