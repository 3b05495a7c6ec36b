package encode

import (
	"encoding/binary"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"tailrace/internal/avrobson"
	"tailrace/internal/event"
	"tailrace/internal/extjson"
	"tailrace/internal/fault"
	"tailrace/internal/rawbson"
	"tailrace/internal/wire"
)

func newDocument(f Form) Encoder {
	whole := documentEncoder{mode: f.Mode()}
	switch {
	case f.Schema == wire.Avro:
		return avroDocumentEncoder{schema: f.Avro}
	case f.Body != "":
		return fieldEncoder{documentEncoder: whole, path: f.Body}
	}
	return whole
}

// documentEncoder writes the document alone, in JSON.
type documentEncoder struct{ mode extjson.Mode }

func (documentEncoder) Traits() Traits {
	return Traits{ContentType: wire.ContentJSON, AlwaysKeyed: true, DocumentsOnly: true, DocumentAlone: true}
}

func (e documentEncoder) AppendKey(dst []byte, change *event.Change, options KeyOptions) ([]byte, error) {
	if e.mode == extjson.Legacy {
		return appendKey(dst, change, options, connectorKey)
	}
	return appendKey(dst, change, options, canonicalKey)
}

func (e documentEncoder) WriteBody(w *extjson.Writer, change *event.Change) {
	if document := DocumentOf(change); document.Type != 0 {
		if e.mode == extjson.Legacy {
			w.BeginJava(extjson.SpaceAfterBoth)
			defer w.EndJava()
		}
		w.Value(byte(document.Type), document.Data, e.mode)
		return
	}
	// Only a stub has no document.
	_, ref, _ := rawbson.Cut(change.Fields, wire.RefField)
	w.Raw(`{"` + wire.RefField + `":`)
	w.Value(byte(ref.Type), ref.Data, extjson.Relaxed)
	w.Raw("}")
}

// DocumentOf returns a change's fullDocument, or the zero value if it has none or null.
func DocumentOf(change *event.Change) bsoncore.Value {
	if _, document, _ := rawbson.Cut(change.Fields, "fullDocument"); document.Type == bsoncore.TypeEmbeddedDocument {
		return document
	}
	return bsoncore.Value{}
}

// fieldEncoder writes one field of the document: a string or binary data as it is, and anything else in JSON.
type fieldEncoder struct {
	documentEncoder
	path string
}

func (e fieldEncoder) ContentTypeOf(change *event.Change) string {
	switch rawbson.At(DocumentOf(change), e.path).Type {
	case bsoncore.TypeString:
		return wire.ContentText
	case bsoncore.TypeBinary:
		return wire.ContentBinary
	default:
		return wire.ContentJSON
	}
}

func (e fieldEncoder) WriteBody(w *extjson.Writer, change *event.Change) {
	document := DocumentOf(change)
	if document.Type == 0 {
		e.documentEncoder.WriteBody(w, change)
		return
	}
	value := rawbson.At(document, e.path)
	if text, ok := rawbson.String(value); ok {
		w.Bytes(text)
	} else if _, data, ok := value.BinaryOK(); ok {
		w.Bytes(data)
	} else if value.Type != 0 {
		w.Value(byte(value.Type), value.Data, e.mode)
	} else {
		// An empty body would be taken for a delete, or hide a misspelt name.
		w.Fail(fault.Fatalf("it has no field %q to send as its body", e.path).Fixf("correct the sink's body"))
	}
}

// avroDocumentEncoder writes the document in Avro, under the user's schema.
type avroDocumentEncoder struct {
	documentEncoder
	schema *avrobson.Schema
	id     int
}

func (e avroDocumentEncoder) Traits() Traits {
	traits := e.documentEncoder.Traits()
	traits.ContentType = wire.ContentAvro
	return traits
}

func (e avroDocumentEncoder) Schemas() (key, value string) { return "", e.schema.Text }

func (e avroDocumentEncoder) WithIDs(_, value int) Encoder {
	e.id = value
	return e
}

func (e avroDocumentEncoder) WriteBody(w *extjson.Writer, change *event.Change) {
	w.Append(func(dst []byte) ([]byte, error) {
		dst, err := e.schema.Append(appendSchemaID(dst, e.id), DocumentOf(change).Data)
		if err != nil {
			return nil, fault.Fatalf("it does not fit its Avro schema: %v", err).
				Fixf("correct the sink's schema_file or drop that field, and reload or start again")
		}
		return dst, nil
	})
}

// appendSchemaID appends what Confluent's serializers put before the data.
func appendSchemaID(dst []byte, id int) []byte {
	return binary.BigEndian.AppendUint32(append(dst, 0), uint32(id))
}
