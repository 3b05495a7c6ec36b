package verify

import (
	"bytes"
	"encoding/json"
	"fmt"
	"hash/maphash"
	"maps"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"tailrace/internal/extjson"
	"tailrace/internal/message"
	"tailrace/internal/rawbson"
	"tailrace/internal/rules"
	"tailrace/internal/wire"
)

// documentKey is a documentKey as consumers see it.
type documentKey struct {
	json json.RawMessage
	// exact is the message's tailraceKey: each field that JSON cannot tell from another value, as a BSON document.
	exact map[string][]byte
}

// keyOfBSON returns what a message in JSON would have of a key.
func keyOfBSON(raw []byte, mode extjson.Mode) (key documentKey, err error) {
	key.json, err = extjson.AppendDocument(nil, raw, mode)
	if err != nil {
		return documentKey{}, err
	}
	for field := range rawbson.Elements(rawbson.Fields(raw)) {
		if extjson.IsExact(field) {
			continue
		}
		if key.exact == nil {
			key.exact = map[string][]byte{}
		}
		key.exact[field.Key()] = bsoncore.BuildDocument(nil, field)
	}
	return key, nil
}

// keyOfMessage returns the key of a message that has one, and has been decoded.
func (v *Verifier) keyOfMessage(m message.Message, change *message.Change) (documentKey, error) {
	mode := v.mode()
	if m.ContentType == wire.ContentBSON {
		return keyOfBSON(bsoncore.Document(m.Body).Lookup("documentKey").Data, mode)
	}
	if m.Format.IsForeign() {
		if key := wire.ReadKey(m.Format, m.Key, v.usesWholeKey()); key != nil {
			return keyOfBSON(key, mode)
		}
	}
	var body struct {
		Exact map[string][]byte `json:"tailraceKey"`
	}
	var err error
	if bytes.Contains(change.JSON, []byte(`"tailraceKey":`)) {
		err = json.Unmarshal(change.JSON, &body)
	}
	return documentKey{json: []byte(change.Key), exact: body.Exact}, err
}

// usesWholeKey reports whether consumers know a document by its shard key and _id, and not by its _id alone.
func (v *Verifier) usesWholeKey() bool { return v.Collection.Key == rules.WholeKey }

// identify returns the part of a documentKey by which consumers know the document, and a hash of that.
func (v *Verifier) identify(key documentKey) (documentKey, uint64) {
	if !v.usesWholeKey() {
		var only struct {
			ID json.RawMessage `json:"_id"`
		}
		_ = json.Unmarshal(key.json, &only) // it has been parsed or written here
		key.json = fmt.Appendf(nil, `{"_id":%s}`, only.ID)
		maps.DeleteFunc(key.exact, func(name string, _ []byte) bool { return name != "_id" })
	}
	hash := maphash.Bytes(seed, equalValuesAlike(key.json))
	for _, field := range key.exact {
		hash += maphash.Bytes(seed, field)
	}
	return key, hash
}

// shown returns the key for a report, with its tailraceKey as a last member.
func (k documentKey) shown() json.RawMessage {
	if len(k.exact) == 0 {
		return slices.Clone(k.json)
	}
	exact, _ := json.Marshal(k.exact) // a map of strings to bytes always has a form
	return fmt.Appendf(nil, `%s,"tailraceKey":%s}`, k.json[:len(k.json)-1], exact)
}

// nameExtra names a document that only the broker has. The name is zero if the present rules would hide more of the
// key. The message is then older than the rules, and its key must not be shown or published again.
func (v *Verifier) nameExtra(m message.Message, key documentKey) documentName {
	raw, isExact := key.exact["_id"]
	if !isExact || v.usesWholeKey() {
		if err := bson.UnmarshalExtJSON(key.json, false, (*bson.Raw)(&raw)); err != nil {
			return documentName{}
		}
	}
	if bsoncore.Document(raw).Validate() != nil || !v.isRedacted(raw) {
		return documentName{}
	}
	if v.usesWholeKey() || v.places.route.PlacesByFields() {
		return documentName{key: key.shown()} // a job has only ids, and this delete would need other fields too
	}
	id := bsoncore.Document(raw).Lookup("_id")
	// Relaxed JSON loses a number's type, but a Kafka record's own key has it.
	var recordKey bson.Raw
	if !isExact && bson.UnmarshalExtJSON(m.Key, false, &recordKey) == nil {
		if typed := bsoncore.Document(recordKey).Lookup("_id"); typed.Type != 0 {
			return newDocumentName(key, typed)
		}
	}
	if v.mode() == extjson.Plain {
		return documentName{key: key.shown()} // an ObjectId looks like a string there
	}
	return newDocumentName(key, id)
}

// isRedacted reports whether a key is already as the rules would leave it. Hashing a hash again changes its hex digits,
// so those may differ.
func (v *Verifier) isRedacted(key []byte) bool {
	before := bsoncore.AppendDocumentElement(nil, "documentKey", key)
	after, err := v.redactor.Event(nil, before)
	if err != nil {
		return false
	}
	return slices.EqualFunc(before, after, func(a, b byte) bool {
		return a == b || strings.IndexByte("0123456789abcdef", a) >= 0
	})
}

// mayHashIDs reports whether a rule reaches _id, or into it.
func (v *Verifier) mayHashIDs() bool {
	id := v.Collection.Redaction.Start().Step([]byte(rules.IDPath))
	return id.Action == rules.Hash || !id.Settled()
}
