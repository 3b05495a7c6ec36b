package redact

import (
	"bytes"
	"slices"
	"strconv"
	"strings"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"tailrace/internal/rawbson"
	"tailrace/internal/rules"
)

// The members of an updateDescription.
const (
	updatedFields      = "updatedFields"
	removedFields      = "removedFields"
	truncatedArrays    = "truncatedArrays"
	disambiguatedPaths = "disambiguatedPaths"
)

// description is a redacted updateDescription. A member that it does not know
// could repeat any value, and is left out.
type description struct {
	// members are the names that the original had, in its order.
	members []string
	// updated and disambiguated are elements, end to end.
	updated, disambiguated []byte
	removed, truncated     []bsoncore.Value
	// opaque holds the hidden values that changed within.
	opaque map[string]bool
}

func (r *Redactor) describe(v bsoncore.Value) *description {
	d := &description{}
	for member := range r.elements(r.fieldsOf(v, bsoncore.TypeEmbeddedDocument)) {
		name, kind := member.Key(), bsoncore.TypeArray
		if name == updatedFields || name == disambiguatedPaths {
			kind = bsoncore.TypeEmbeddedDocument
		} else if name != removedFields && name != truncatedArrays {
			continue
		}
		d.need(name)
		for element := range r.elements(r.fieldsOf(member.Value(), kind)) {
			r.entry(d, name, element)
		}
	}
	return d
}

func (r *Redactor) entry(d *description, member string, element bsoncore.Element) {
	key, value, ok := element.KeyBytes(), element.Value(), true
	switch member {
	case removedFields:
		key, ok = rawbson.String(value)
	case truncatedArrays:
		_, field, _ := rawbson.Cut(r.fieldsOf(value, bsoncore.TypeEmbeddedDocument), "field")
		key, ok = rawbson.String(field)
	}
	if !ok {
		r.fail(ErrMalformed)
		return
	}
	switch s, visible := r.follow(key, member != removedFields); {
	case s.Action == rules.Drop:
	case member == disambiguatedPaths:
		if len(visible) == len(key) {
			d.disambiguated = append(d.disambiguated, element...)
		}
	case len(visible) < len(key), member == truncatedArrays && s.Action == rules.Mask:
		d.changedWithin(visible)
	case member == removedFields:
		d.removed = append(d.removed, value)
	case member == truncatedArrays:
		d.truncated = append(d.truncated, value)
	default:
		var kept bool
		if d.updated, kept = r.value(d.updated, key, value, s, false); !kept {
			d.emptied(key)
		}
	}
}

// follow returns the state at the end of a dotted key, and the start of the key
// that may be shown. Names within a masked or hashed value are part of it,
// but positions in a hashed array are not. The key does not say which a number
// is, so only a short one counts as a position, and only where one can occur.
func (r *Redactor) follow(key []byte, positions bool) (s *rules.State, visible []byte) {
	const longestPosition = 3
	s, visible = r.root, key
	end := -1
	for part := range bytes.SplitSeq(key, []byte(".")) {
		position := positions && rules.IsNumeric(part) && len(part) <= longestPosition
		if len(visible) == len(key) && (s.Action == rules.Mask || s.Action == rules.Hash && !position) {
			visible = key[:end]
		}
		s, end = s.Step(part), end+1+len(part)
	}
	return s, visible
}

// changedWithin reports a change inside a hidden value. The new hash of a
// document cannot be known from one of its fields, so it shows as masked too.
func (d *description) changedWithin(key []byte) {
	if d.opaque == nil {
		d.opaque = map[string]bool{}
	}
	if !d.opaque[string(key)] {
		d.opaque[string(key)] = true
		d.need(updatedFields)
		d.updated = appendMasked(d.updated, key)
	}
}

// emptied reports that a value with kept fields was replaced by one that has
// no fields, so that a copy loses them too.
func (d *description) emptied(key []byte) {
	if rules.IsNumeric(key[bytes.LastIndexByte(key, '.')+1:]) {
		if bytes.Contains(key, []byte(".")) {
			d.updated = header(d.updated, bsoncore.TypeNull, key)
		}
		return
	}
	d.need(removedFields)
	d.removed = append(d.removed, stringValue(string(key)))
}

func (d *description) need(member string) {
	if !slices.Contains(d.members, member) {
		d.members = append(d.members, member)
	}
}

func (d *description) appendTo(dst []byte) []byte {
	index, dst := bsoncore.AppendDocumentElementStart(dst, "updateDescription")
	for _, member := range d.members {
		switch member {
		case updatedFields:
			dst = bsoncore.BuildDocumentElement(dst, member, d.updated)
		case disambiguatedPaths:
			dst = bsoncore.BuildDocumentElement(dst, member, d.disambiguated)
		case removedFields:
			dst = appendArray(dst, member, d.removed)
		case truncatedArrays:
			dst = appendArray(dst, member, d.truncated)
		}
	}
	dst, _ = bsoncore.AppendDocumentEnd(dst, index) // the index is our own
	return dst
}

// names returns the key of each change.
func (d *description) names() []string {
	var names []string
	for element := range rawbson.Elements(d.updated) {
		names = append(names, element.Key())
	}
	for _, v := range d.removed {
		names = append(names, v.StringValue())
	}
	for _, v := range d.truncated {
		_, field, _ := rawbson.Cut(rawbson.Fields(v.Data), "field")
		names = append(names, field.StringValue())
	}
	return names
}

func (r *Redactor) strings(v bsoncore.Value) []string {
	var all []string
	for element := range r.elements(r.fieldsOf(v, bsoncore.TypeArray)) {
		text, ok := element.Value().StringValueOK()
		if !ok {
			r.fail(ErrMalformed)
		}
		all = append(all, text)
	}
	return all
}

// changedFields appends the top-level names among keys, sorted, without those
// that are dropped.
func (r *Redactor) changedFields(dst []byte, keys []string) []byte {
	keys = slices.DeleteFunc(keys, func(key string) bool { return r.root.Field([]byte(key)).Action == rules.Drop })
	for i, key := range keys {
		keys[i], _, _ = strings.Cut(key, ".")
	}
	slices.Sort(keys)
	var names []bsoncore.Value
	for _, name := range slices.Compact(keys) {
		names = append(names, stringValue(name))
	}
	return appendArray(dst, "changedFields", names)
}

func stringValue(text string) bsoncore.Value {
	return bsoncore.Value{Type: bsoncore.TypeString, Data: bsoncore.AppendString(nil, text)}
}

func appendArray(dst []byte, name string, values []bsoncore.Value) []byte {
	index, dst := bsoncore.AppendArrayElementStart(dst, name)
	for i, v := range values {
		dst = bsoncore.AppendValueElement(dst, strconv.Itoa(i), v)
	}
	dst, _ = bsoncore.AppendArrayEnd(dst, index) // the index is our own
	return dst
}
