package event

import (
	"iter"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"tailrace/internal/rawbson"
)

// Effect is what an update has done at a path.
type Effect int

const (
	// Untouched is a path that it has left alone.
	Untouched Effect = iota
	// Written is one that it has set or removed, by itself or with what lies around it.
	Written
	// WrittenWithin is one that holds a document or an array, of which it has changed a part.
	WrittenWithin
)

// EffectAt reads an updateDescription. If the path was Written, it returns the new value, or zero if there is none.
func EffectAt(description bsoncore.Document, path string) (bsoncore.Value, Effect) {
	for element := range membersOf(description, "updatedFields") {
		switch key := element.Key(); {
		case key == path:
			return element.Value(), Written
		case strings.HasPrefix(path, key+"."):
			return rawbson.At(element.Value(), path[len(key)+1:]), Written
		case strings.HasPrefix(key, path+"."):
			return bsoncore.Value{}, WrittenWithin
		}
	}
	for element := range membersOf(description, "removedFields") {
		switch key, _ := element.Value().StringValueOK(); {
		case key == path, strings.HasPrefix(path, key+"."):
			return bsoncore.Value{}, Written
		case strings.HasPrefix(key, path+"."):
			return bsoncore.Value{}, WrittenWithin
		}
	}
	return bsoncore.Value{}, Untouched
}

// membersOf walks the elements of a document or an array within a description.
func membersOf(description bsoncore.Document, name string) iter.Seq[bsoncore.Element] {
	container := description.Lookup(name)
	if container.Type != bsoncore.TypeEmbeddedDocument && container.Type != bsoncore.TypeArray {
		return rawbson.Elements(nil)
	}
	return rawbson.Elements(rawbson.Fields(container.Data))
}

// AsLeave returns the change as a leave, which has its metadata and documentKey, and none of its documents.
func (c Change) AsLeave() Change {
	rest := rawbson.Without(c.Fields,
		"operationType", "fullDocument", "fullDocumentBeforeChange", "updateDescription", "changedFields")
	c.Op = Leave
	c.Fields = append(bsoncore.AppendStringElement(nil, "operationType", string(Leave)), rest...)
	return c
}

// SetKey gives the change another documentKey.
func (c *Change) SetKey(key bsoncore.Document) {
	head, _, tail := rawbson.Cut(c.Fields, "documentKey")
	c.Fields = slices.Concat(head, bsoncore.AppendDocumentElement(nil, "documentKey", key), tail)
}
