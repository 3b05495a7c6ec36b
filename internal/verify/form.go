package verify

import (
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"tailrace/internal/event"
	"tailrace/internal/extjson"
	"tailrace/internal/message"
	"tailrace/internal/wire"
	"tailrace/pipeline/encode"
)

// mode is the kind of JSON in which keys and documents are compared. A foreign format is read as relaxed.
func (v *Verifier) mode() extjson.Mode {
	if v.Form.Format.IsForeign() {
		return extjson.Relaxed
	}
	return v.Form.Mode()
}

// contentOf returns what is compared of a message, and whether it has its document.
func contentOf(m message.Message, change *message.Change) ([]byte, bool) {
	if m.Format == wire.Document {
		return withoutSchemaID(m.Body, m.ContentType), true
	}
	return change.After, change.After != nil
}

func withoutSchemaID(body []byte, contentType string) []byte {
	if contentType == wire.ContentAvro {
		return body[min(wire.AvroHeader, len(body)):]
	}
	return body
}

// renderer returns a function that appends what contentOf would give for a redacted document's message.
func (v *Verifier) renderer() func(dst, document []byte) ([]byte, error) {
	switch mode := v.mode(); {
	case v.Form.Format == wire.Document:
		encoder := encode.New(v.Form)
		return func(dst, document []byte) ([]byte, error) {
			w := extjson.Appending(dst)
			encoder.WriteBody(&w, &event.Change{Fields: bsoncore.AppendDocumentElement(nil, "fullDocument", document)})
			body, err := w.Finish()
			if err != nil {
				return dst, nil //nolint:nilerr // no message can have this document, so it differs from any
			}
			return withoutSchemaID(body, encoder.Traits().ContentType), nil
		}
	case v.Form.Format.IsForeign():
		return func(dst, document []byte) ([]byte, error) {
			text, err := extjson.AppendDocument(dst, document, extjson.Legacy)
			if err != nil {
				return nil, err
			}
			read, err := message.FromLegacy(text)
			if err != nil {
				return text, nil //nolint:nilerr // nor can its message be read, which is reported
			}
			return extjson.AppendDocument(dst, read, mode)
		}
	default:
		return func(dst, document []byte) ([]byte, error) { return extjson.AppendDocument(dst, document, mode) }
	}
}
