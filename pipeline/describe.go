package pipeline

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"hash"
	"hash/maphash"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"tailrace/internal/event"
	"tailrace/internal/rawbson"
)

// outline is the top-level facts of an event. Its documents refer to the event.
type outline struct {
	op                  event.Op
	ns, to, documentKey bsoncore.Document
	hasAfter, hasBefore bool
	tooLarge            bool
	// judgement is set if the collection has a where.
	judgement bsoncore.Document
}

var knownOps = event.Ops()

func outlineOf(fields []byte) outline {
	var o outline
	for element := range rawbson.Elements(fields) {
		switch string(element.KeyBytes()) {
		case "operationType":
			name, _ := rawbson.String(element.Value())
			for _, op := range knownOps {
				if string(name) == string(op) {
					o.op = op
				}
			}
		case "ns":
			o.ns, _ = element.Value().DocumentOK()
		case "to":
			o.to, _ = element.Value().DocumentOK()
		case "documentKey":
			o.documentKey, _ = element.Value().DocumentOK()
		case event.JudgementField:
			o.judgement, _ = element.Value().DocumentOK()
		case event.TooLargeField:
			o.tooLarge = true
		case "fullDocument":
			o.hasAfter = bsoncore.Type(element[0]) == bsoncore.TypeEmbeddedDocument
		case "fullDocumentBeforeChange":
			o.hasBefore = bsoncore.Type(element[0]) == bsoncore.TypeEmbeddedDocument
		}
	}
	return o
}

// lacksImage reports whether an image that the modes require is missing.
func (o outline) lacksImage(after, before event.ImageMode) bool {
	changesDocument := o.op == event.Update || o.op == event.Replace || o.op == event.Delete
	return after == event.ImageRequired && o.op == event.Update && !o.hasAfter ||
		before == event.ImageRequired && changesDocument && !o.hasBefore
}

var documentSeed = maphash.MakeSeed()

// documentHash returns the value of event.Change.Document.
func documentHash(ns, key bsoncore.Document) uint64 {
	if key == nil {
		return 0
	}
	id := key.Lookup("_id")
	// A replace can change a number's type and leave it the same document.
	if n, ok := id.AsInt64OK(); ok {
		return maphash.Bytes(documentSeed, ns) ^ maphash.Comparable(documentSeed, n) | 1
	}
	return maphash.Bytes(documentSeed, ns) ^ maphash.Bytes(documentSeed, id.Data) | 1
}

// identifier makes event ids: the cluster time, then a digest of the token.
// The digest is keyed, or a guessable document key could be found from it.
type identifier struct {
	mac     hash.Hash
	scratch []byte
}

func newIdentifier(salt []byte) *identifier { return &identifier{mac: hmac.New(sha256.New, salt)} }

func (i *identifier) id(at event.Time, token event.Token) string {
	const timeBytes, digestBytes = 8, 16
	i.scratch = append(i.scratch[:0], token...)
	i.mac.Reset()
	i.mac.Write(i.scratch)
	i.scratch = i.mac.Sum(binary.BigEndian.AppendUint64(i.scratch[:0], uint64(at)))
	var text [2 * (timeBytes + digestBytes)]byte
	hex.Encode(text[:], i.scratch[:timeBytes+digestBytes])
	return string(text[:])
}
