// Package rawbson walks BSON without decoding it.
package rawbson

import (
	"iter"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"
)

// Fields returns a whole document's or array's elements, laid end to end.
func Fields(doc []byte) []byte { return doc[4 : len(doc)-1] }

// Elements walks elements that are laid end to end. It stops at a malformed one.
func Elements(fields []byte) iter.Seq[bsoncore.Element] {
	return func(yield func(bsoncore.Element) bool) {
		for {
			element, rest, ok := bsoncore.ReadElement(fields)
			if !ok || !yield(element) {
				return
			}
			fields = rest
		}
	}
}

// Cut finds the first element called name, and returns its value with the
// elements before and after it. If there is none, all are before.
func Cut(fields []byte, name string) (before []byte, value bsoncore.Value, after []byte) {
	offset := 0
	for element := range Elements(fields) {
		if string(element.KeyBytes()) == name {
			return fields[:offset], element.Value(), fields[offset+len(element):]
		}
		offset += len(element)
	}
	return fields, bsoncore.Value{}, nil
}

// String returns the bytes of a string, and false for any other value.
func String(v bsoncore.Value) ([]byte, bool) {
	if v.Type != bsoncore.TypeString || len(v.Data) < 5 {
		return nil, false
	}
	return Fields(v.Data), true
}

// Without copies the elements of fields that have none of the names.
func Without(fields []byte, names ...string) []byte {
	var kept []byte
	for element := range Elements(fields) {
		if !slices.Contains(names, element.Key()) {
			kept = append(kept, element...)
		}
	}
	return kept
}

// At returns the value at a dotted path within a document, or zero. It does not pass through arrays.
func At(value bsoncore.Value, path string) bsoncore.Value {
	for name := range strings.SplitSeq(path, ".") {
		if value.Type != bsoncore.TypeEmbeddedDocument {
			return bsoncore.Value{}
		}
		_, value, _ = Cut(Fields(value.Data), name)
	}
	return value
}

// Scratch is memory for an event's fields that is used again.
type Scratch []byte

// WithRoom returns an empty buffer for about size bytes. Growing it step by step would hold a large event twice.
func (s *Scratch) WithRoom(size int) []byte {
	const spare = 1 << 10
	return slices.Grow((*s)[:0], size+spare)
}

// Keep takes over a buffer that has grown, unless it has grown large.
func (s *Scratch) Keep(grown []byte) {
	const largestKept = 1 << 20
	if cap(grown) <= largestKept {
		*s = grown
	}
}
