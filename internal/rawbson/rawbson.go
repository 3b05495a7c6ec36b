// Package rawbson walks BSON without decoding it.
package rawbson

import (
	"iter"
	"slices"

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
