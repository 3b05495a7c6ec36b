package transform

import (
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"tailrace/internal/event"
	"tailrace/internal/rawbson"
)

// keyAfter works out the documentKey that an update or a replace leaves its document with. It reports false if the
// event does not show that. shardKey may be empty, and the event's own key then stands for it.
//
// For example, an update with the key {"home.zone": 1, _id: 7} that sets home to {zone: 2} leaves the key
// {"home.zone": 2, _id: 7}.
func keyAfter(e *pendingEvent, shardKey []string) (_ bsoncore.Document, known bool) {
	var ownPaths []string
	for element := range rawbson.Elements(rawbson.Fields(e.documentKey)) {
		ownPaths = append(ownPaths, element.Key())
	}
	paths := shardKey
	if !slices.Contains(paths, "_id") {
		paths = append(slices.Clip(paths), "_id")
	}
	// A shard key that lacks one of the event's fields is a later one.
	if slices.ContainsFunc(ownPaths, func(path string) bool { return !slices.Contains(paths, path) }) {
		paths = ownPaths
	}
	if len(paths) == 1 {
		return e.documentKey, true
	}
	var fields []byte
	for _, path := range paths {
		value, known := e.valueAfter(path)
		if !known {
			return nil, false
		}
		if value.Type != 0 {
			fields = bsoncore.AppendValueElement(fields, path, value)
		}
	}
	return bsoncore.BuildDocument(nil, fields), true
}

// valueAfter returns the value that the event leaves at a path of the shard key, or zero if it leaves none.
func (e *pendingEvent) valueAfter(path string) (_ bsoncore.Value, known bool) {
	before := e.documentKey.Lookup(path)
	if path == "_id" || strings.HasPrefix(path, "_id.") {
		return before, true
	}
	if e.op == event.Replace {
		_, document, _ := rawbson.Cut(e.fields, "fullDocument")
		return rawbson.At(document, path), e.hasAfter
	}
	_, value, _ := rawbson.Cut(e.fields, "updateDescription")
	description, ok := value.DocumentOK()
	if !ok {
		return bsoncore.Value{}, false
	}
	after, effect := event.EffectAt(description, path)
	if effect == event.Untouched {
		return before, true
	}
	return after, effect == event.Written
}
