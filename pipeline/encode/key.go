package encode

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"hash"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"tailrace/internal/event"
	"tailrace/internal/extjson"
	"tailrace/internal/rawbson"
	"tailrace/internal/wire"
)

// KeyOptions says what a key is made of.
type KeyOptions struct {
	// WholeKey takes the shard key as well as _id.
	WholeKey bool
	// Namespace, unless it is zero, is added, to tell apart the collections that share a topic.
	Namespace event.Namespace
}

// maxKey is the longest key that is published as it is. An _id can be larger than any broker's limit, and a key
// cannot go by reference.
const maxKey = 16 << 10

// keyStyle is how a key names its document.
type keyStyle int

const (
	canonicalKey keyStyle = iota
	debeziumKey
	connectorKey
)

// appendKey does what the keys of all formats have in common.
func appendKey(dst []byte, change *event.Change, options KeyOptions, style keyStyle) (key []byte, err error) {
	_, value, _ := rawbson.Cut(change.Fields, "documentKey")
	ns := options.Namespace
	hasNamespace := ns != event.Namespace{}
	if documentKey, ok := value.DocumentOK(); ok {
		key, err = style.appendStart(dst, documentKey, options.WholeKey)
	} else {
		// The change concerns a whole collection, but a compacted topic refuses a record without a key.
		key = fmt.Appendf(dst, `{"operationType":"%s"`, change.Op)
		ns = change.Namespace
		hasNamespace = true
	}
	if err != nil {
		return nil, err
	}
	w := extjson.Appending(key)
	if hasNamespace {
		writeNamespace(&w, ns)
	}
	w.Raw("}")
	return w.Finish()
}

func writeNamespace(w *extjson.Writer, ns event.Namespace) {
	w.Raw(`,"ns":{"db":`)
	w.String([]byte(ns.DB))
	w.Raw(`,"coll":`)
	w.String([]byte(ns.Collection))
	if !w.Exact() {
		w.Raw(`,"base64":"`)
		w.Base64([]byte(ns.String()))
		w.Raw(`"`)
	}
	w.Raw("}")
}

// appendStart appends what writeStart writes, or its digest if that is too long.
func (s keyStyle) appendStart(dst []byte, documentKey bsoncore.Document, whole bool) ([]byte, error) {
	if len(documentKey) <= maxKey {
		w := extjson.Appending(dst)
		s.writeStart(&w, documentKey, whole)
		if key, err := w.Finish(); len(key)-len(dst) <= maxKey {
			return key, err
		}
	}
	long := &longKey{digest: sha256.New()}
	w := extjson.InPieces(long)
	s.writeStart(&w, documentKey, whole)
	_, err := w.Finish()
	if len(long.head) <= maxKey {
		return append(dst, long.head...), err
	}
	return fmt.Appendf(dst, `{"sha256":"%x"`, long.digest.Sum(nil)), err
}

// longKey digests a key, and keeps only enough of it to show whether it is over maxKey.
type longKey struct {
	head   []byte
	digest hash.Hash
}

func (k *longKey) Write(piece []byte) (int, error) {
	if len(k.head) <= maxKey {
		k.head = append(k.head, piece...)
	}
	return k.digest.Write(piece)
}

// writeStart writes a JSON object that names the document, without its closing brace.
func (s keyStyle) writeStart(w *extjson.Writer, documentKey bsoncore.Document, whole bool) {
	fields := rawbson.Fields(documentKey)
	value := bsoncore.Value{Type: bsoncore.TypeEmbeddedDocument, Data: documentKey}
	if !whole {
		before, id, after := rawbson.Cut(fields, "_id")
		fields = fields[len(before) : len(fields)-len(after)]
		value = id
	}
	switch {
	case s == debeziumKey && value.Type == 0:
		w.Raw(`{"id":null`)
	case s == debeziumKey:
		w.Raw(`{"id":`)
		w.ValueAsText(byte(value.Type), value.Data, extjson.Relaxed, extjson.SpaceAfterColon)
	case s == connectorKey:
		w.BeginJava(extjson.SpaceAfterBoth)
		w.Raw("{")
		w.Members(fields, extjson.Legacy)
		w.EndJava()
	case whole:
		w.Raw("{")
		w.Members(fields, extjson.Canonical)
	default:
		w.Raw(`{"_id":`)
		w.Value(byte(value.Type), value.Data, extjson.Canonical)
	}
	if !w.Exact() {
		writeExactKey(w, fields)
	}
}

// writeExactKey writes a comma and wire.ExactKeyField, if JSON loses something of any of a key's fields. It has
// each such field as a BSON document of its own, in base64. The ids "a\xfe" and "a\xff" are both "a\ufffd" in JSON, and
// if they shared a key, the tombstone of one would remove the other.
func writeExactKey(w *extjson.Writer, keyFields []byte) {
	written := false
	for field := range rawbson.Elements(keyFields) {
		if extjson.IsExact(field) {
			continue
		}
		if written {
			w.Raw(",")
		} else {
			w.Raw(`,"` + wire.ExactKeyField + `":{`)
		}
		written = true
		w.String(field.KeyBytes())
		w.Raw(`:"`)
		w.Base64(bsoncore.BuildDocument(nil, field))
		w.Raw(`"`)
	}
	if written {
		w.Raw("}")
	}
}

// IsKeyOf reports whether a form gives some document exactly this key. A schema's id in a registry is not compared.
func IsKeyOf(f Form, options KeyOptions, key []byte) bool {
	documentKey := wire.ReadKey(f.Format, key, options.WholeKey)
	if documentKey == nil {
		return false
	}
	encoder := New(f)
	if registered, ok := encoder.(Registered); ok && key[0] == 0 {
		encoder = registered.WithIDs(int(binary.BigEndian.Uint32(key[1:])), 0)
	}
	change := event.Change{Fields: bsoncore.AppendDocumentElement(nil, "documentKey", documentKey)}
	ours, err := encoder.AppendKey(nil, &change, options)
	return err == nil && bytes.Equal(ours, key)
}
