package route

import (
	"strings"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"tailrace/internal/event"
	"tailrace/internal/rawbson"
	"tailrace/internal/rules"
	"tailrace/internal/wire"
)

// Reading is where a change finds its document, and where it leaves it. It is good until the next Read.
type Reading struct {
	Before, After *Values
	// Moved says that the document's messages go elsewhere from now on.
	Moved bool
	// Incomplete says that an image is missing, so that a message may not reach those whom it concerns.
	Incomplete bool
}

// images is the parts of an event that can hold a field's value. Each is zero if the event lacks it.
type images struct {
	op                                               event.Op
	key, oldKey, before, after, description, changed bsoncore.Value
}

func imagesOf(change *event.Change) (found images) {
	fields := change.Fields
	if change.Origin != nil {
		fields = change.Origin
	}
	found.op = change.Op
	for element := range rawbson.Elements(fields) {
		value := element.Value()
		if value.Type == bsoncore.TypeNull {
			continue
		}
		switch string(element.KeyBytes()) {
		case "documentKey":
			found.key = value
		case "fullDocumentBeforeChange":
			found.before = value
		case "fullDocument":
			found.after = value
		case "updateDescription":
			found.description = value
		case "changedFields":
			found.changed = value
		}
	}
	found.oldKey = found.key
	if change.Leave != nil {
		_, found.oldKey, _ = rawbson.Cut(change.Leave.Fields, "documentKey")
	}
	return found
}

// Read finds the values of a change to one document.
func (r *Route) Read(change *event.Change) Reading {
	reading := Reading{Before: &r.before, After: &r.after}
	if !r.usesID && r.paths == nil {
		return reading
	}
	found := imagesOf(change)
	if r.usesID {
		r.after.id = idValue(rawbson.At(found.key, string(rules.IDPath)))
		r.before.id = r.after.id
	}
	r.before.fields = r.before.fields[:0]
	r.after.fields = r.after.fields[:0]
	for i, path := range r.paths {
		before, after := found.valuesAt(path, r.exactAfter)
		if i < r.placing {
			reading.Moved = reading.Moved || before.known && before.value != after.value
			reading.Incomplete = reading.Incomplete || !before.known || !after.known
		}
		r.before.fields = append(r.before.fields, before.value)
		r.after.fields = append(r.after.fields, after.value)
	}
	return reading
}

// finding is a value, or wire.None if the event does not show it.
type finding struct {
	value wire.Value
	known bool
}

var unknown = finding{value: wire.None}

func known(v bsoncore.Value) finding { return finding{value: fieldValue(v), known: true} }

// valuesAt returns a field's values before and after the change. They are the same if it has only one side.
//
// A document that was looked up is never used. It is from a later time, at which it may be another tenant's.
func (m *images) valuesAt(path string, exactAfter bool) (before, after finding) {
	before = inDocument(m.before, path, inKey(m.oldKey, path))
	switch m.op {
	case event.Insert, event.Snapshot:
		after = inDocument(m.after, path, inKey(m.key, path))
		return after, after
	case event.Replace:
		after = inDocument(m.after, path, unknown)
		if rules.IsInID(path) {
			after = before
		}
		return before, after
	default:
	}
	written, effect, described := m.effectAt(path)
	after = unknown
	if exactAfter {
		after = inDocument(m.after, path, unknown)
	}
	switch {
	case rules.IsInID(path) || described && effect == event.Untouched:
		before = firstKnown(before, after)
		after = before
	case described:
		after = firstKnown(after, known(written))
	}
	if m.op != event.Update {
		return before, before // a delete or a leave goes where the document was
	}
	return before, after
}

func firstKnown(first, second finding) finding {
	if first.known {
		return first
	}
	return second
}

// effectAt reports false if the event does not say what has become of a path.
func (m *images) effectAt(path string) (written bsoncore.Value, effect event.Effect, described bool) {
	if description, ok := m.description.DocumentOK(); ok {
		written, effect = event.EffectAt(description, path)
		return written, effect, true
	}
	names, listed := m.changed.ArrayOK()
	if !listed {
		return written, effect, false
	}
	first, _, _ := strings.Cut(path, ".")
	for name := range rawbson.Elements(rawbson.Fields(names)) {
		if text, _ := name.Value().StringValueOK(); text == first {
			return written, event.Written, false
		}
	}
	return written, event.Untouched, true
}

func inDocument(document bsoncore.Value, path string, otherwise finding) finding {
	if document.Type != bsoncore.TypeEmbeddedDocument {
		return otherwise
	}
	return known(rawbson.At(document, path))
}

// inKey looks in a documentKey, whose names are whole paths.
func inKey(key bsoncore.Value, path string) finding {
	if key.Type != bsoncore.TypeEmbeddedDocument {
		return unknown
	}
	for element := range rawbson.Elements(rawbson.Fields(key.Data)) {
		if name := element.Key(); name == path {
			return known(element.Value())
		} else if rest, within := strings.CutPrefix(path, name+"."); within {
			return known(rawbson.At(element.Value(), rest))
		}
	}
	return unknown
}

// Arrival returns a change as the destination that its document has moved to gets it: without what the document was
// before, in its pre-image or in its key.
func Arrival(change event.Change) event.Change {
	found := imagesOf(&change)
	change.Fields = rawbson.Without(change.Fields, "fullDocumentBeforeChange")
	if change.Leave != nil || found.key.Type != bsoncore.TypeEmbeddedDocument {
		return change // it has its new key already
	}
	var key []byte
	for element := range rawbson.Elements(rawbson.Fields(found.key.Data)) {
		path := element.Key()
		value, effect, described := found.effectAt(path)
		switch {
		case rules.IsInID(path) || described && effect == event.Untouched:
			value = element.Value()
		case found.op == event.Replace:
			value = rawbson.At(found.after, path)
		}
		if value.Type != 0 {
			key = bsoncore.AppendValueElement(key, path, value)
		}
	}
	change.SetKey(bsoncore.BuildDocument(nil, key))
	return change
}
