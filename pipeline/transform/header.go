package transform

import (
	"crypto/sha256"
	"encoding/hex"
	"slices"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"tailrace/internal/event"
	"tailrace/internal/rawbson"
	"tailrace/internal/rules"
)

// header is what the top level of an event says. Its documents point into the event.
type header struct {
	op                  event.Op
	ns, to, documentKey bsoncore.Document
	hasAfter, hasBefore bool
	tooLarge            bool
	// session and transaction are its lsid and txnNumber, if it is part of a transaction.
	session, transaction []byte
	// judgement is MongoDB's verdict on the event, if the collection has a where.
	judgement bsoncore.Document
}

var knownOps = append(event.Ops(), event.Unreadable, event.Rekey)

func readHeader(fields []byte) header {
	var h header
	for element := range rawbson.Elements(fields) {
		switch string(element.KeyBytes()) {
		case "operationType":
			name, _ := rawbson.String(element.Value())
			for _, op := range knownOps {
				if string(name) == string(op) {
					h.op = op
				}
			}
		case "ns":
			h.ns, _ = element.Value().DocumentOK()
		case "to":
			h.to, _ = element.Value().DocumentOK()
		case "documentKey":
			h.documentKey, _ = element.Value().DocumentOK()
		case event.JudgementField:
			h.judgement, _ = element.Value().DocumentOK()
		case event.TooLargeField:
			h.tooLarge = true
		case "txnNumber":
			h.transaction = element
		case "lsid":
			h.session = element
		case "fullDocument":
			h.hasAfter = bsoncore.Type(element[0]) == bsoncore.TypeEmbeddedDocument
		case "fullDocumentBeforeChange":
			h.hasBefore = bsoncore.Type(element[0]) == bsoncore.TypeEmbeddedDocument
		}
	}
	return h
}

// transactionID returns "" for an event that is no part of one.
func (h *header) transactionID() string {
	if h.transaction == nil {
		return ""
	}
	sum := sha256.Sum256(slices.Concat(h.session, h.transaction))
	return hex.EncodeToString(sum[:16])
}

// lacksImage reports whether an image that the modes require is missing.
func (h *header) lacksImage(modes rules.Images) bool {
	hadDocument := h.op == event.Update || h.op == event.Replace || h.op == event.Delete
	lacksAfter := modes.After == event.ImageRequired && h.op == event.Update && !h.hasAfter
	lacksBefore := modes.Before == event.ImageRequired && hadDocument && !h.hasBefore
	return lacksAfter || lacksBefore
}
