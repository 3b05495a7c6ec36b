package redact

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"errors"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"tailrace/internal/rules"
	"tailrace/internal/seal"
)

// maxDepth bounds the stack. MongoDB stores nothing deeper than 200 levels.
const maxDepth = 4096

func header(dst []byte, kind bsoncore.Type, name []byte) []byte {
	return append(append(append(dst, byte(kind)), name...), 0)
}

func appendMasked(dst, name []byte) []byte {
	return bsoncore.AppendString(header(dst, bsoncore.TypeString, name), rules.Masked)
}

// value appends the element name with what the rules leave of v, and reports
// whether they left anything. hashing is set within a document that is about
// to be hashed as a whole.
func (r *Redactor) value(dst, name []byte, v bsoncore.Value, s *rules.State, hashing bool) ([]byte, bool) {
	container := v.Type == bsoncore.TypeEmbeddedDocument || v.Type == bsoncore.TypeArray
	hash := s.Action == rules.Hash && !hashing
	start := len(dst)
	switch {
	case s.Action == rules.Drop, s.Partial && !container:
		return dst, false
	case s.Action == rules.Mask:
		return appendMasked(dst, name), true
	case hash && v.Type == bsoncore.TypeArray:
		// Element by element, as that is how updates name them.
		return r.container(header(dst, v.Type, name), v, s, false), true
	case container && !s.Settled():
		dst = r.container(header(dst, v.Type, name), v, s, hashing || hash)
	default:
		dst = append(header(dst, v.Type, name), v.Data...)
	}
	if hash {
		sum := r.hash(bsoncore.Element(dst[start:]).Value())
		dst = binary.LittleEndian.AppendUint32(header(dst[:start], bsoncore.TypeString, name), uint32(hex.EncodedLen(len(sum))+1))
		dst = append(hex.AppendEncode(dst, sum), 0)
	}
	return dst, true
}

func (r *Redactor) container(dst []byte, v bsoncore.Value, s *rules.State, hashing bool) []byte {
	if r.depth >= maxDepth {
		r.fail(ErrMalformed)
		v.Data = nil
	}
	r.depth++
	index, dst := bsoncore.AppendDocumentStart(dst)
	for element := range r.elements(r.fieldsOf(v, v.Type)) {
		name, start := element.KeyBytes(), len(dst)
		inner := s.Field(name)
		if inner.Settled() && inner.Action == rules.Pass {
			dst = append(dst, element...)
			continue
		}
		var kept bool
		dst, kept = r.value(dst, name, element.Value(), inner, hashing)
		switch {
		case v.Type == bsoncore.TypeArray && !kept:
			dst = header(dst, bsoncore.TypeNull, name) // the others keep their positions
		case v.Type != bsoncore.TypeArray && kept && inner.Partial && hasNumber(name) && hollow(bsoncore.Element(dst[start:]).Value()):
			dst = dst[:start] // no keep list names this key, and it leads to nothing that one does
		}
	}
	r.depth--
	dst, _ = bsoncore.AppendDocumentEnd(dst, index) // the index is our own
	return dst
}

func hasNumber(name []byte) bool {
	for part := range bytes.SplitSeq(name, []byte(".")) {
		if rules.IsNumeric(part) {
			return true
		}
	}
	return false
}

// hollow reports whether a value is an empty document, or an array of nothing
// but nulls and hollow values.
func hollow(v bsoncore.Value) bool {
	if array, ok := v.ArrayOK(); ok {
		values, _ := array.Values()
		for _, inner := range values {
			if inner.Type != bsoncore.TypeNull && !hollow(inner) {
				return false
			}
		}
		return true
	}
	return v.Type == bsoncore.TypeEmbeddedDocument && len(v.Data) == bsoncore.EmptyDocumentLength
}

// hash returns the value's HMAC, which is good until the next call.
func (r *Redactor) hash(v bsoncore.Value) []byte {
	if r.mac == nil {
		r.fail(errors.New("hash needs redaction.key"))
		return nil
	}
	r.scratch = seal.Digest(r.scratch, r.mac, v)
	return r.scratch
}
