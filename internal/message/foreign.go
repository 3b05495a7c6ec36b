package message

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"slices"
	"sync"

	"github.com/twmb/avro"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"tailrace/internal/event"
	"tailrace/internal/extjson"
	"tailrace/internal/rawbson"
	"tailrace/internal/wire"
	"tailrace/internal/wire/connect"
)

// The formats that are made for other people's programs are read here, by making Tailrace's own event of each message.

var errNoDocumentKey = errors.New("its format says which document it is about only in the key, " +
	"and that key is a digest or from a template")

// format returns the message's format. An earlier release wrote no header for it, so Debezium's is also known by how
// its body starts.
func (m Message) format() wire.Format {
	if m.Format == "" && bytes.HasPrefix(m.Body, []byte(`{"before":`)) {
		return wire.Debezium
	}
	return m.Format
}

// event returns an event with the fields that the headers give, a documentKey unless that is nil, and some more.
func (m Message) event(key bsoncore.Document, more []byte) ([]byte, error) {
	seconds, increment := m.ClusterTime().Split()
	ns := bsoncore.NewDocumentBuilder().AppendString("db", m.Namespace.DB).AppendString("coll", m.Namespace.Collection)
	fields := bsoncore.AppendStringElement(nil, "operationType", string(m.Op))
	fields = bsoncore.AppendTimestampElement(fields, "clusterTime", seconds, increment)
	fields = bsoncore.AppendDocumentElement(fields, "ns", ns.Build())
	if key != nil {
		fields = bsoncore.AppendDocumentElement(fields, "documentKey", key)
	}
	var w extjson.Writer
	w.Raw("{")
	w.Members(slices.Concat(bsoncore.AppendStringElement(nil, "_id", m.ID), fields, more), extjson.Relaxed)
	w.Raw("}")
	return w.Finish()
}

// eventOfDocument makes an event of a message in the format document. The body becomes its fullDocument, or its member
// "body" if it is no document. A key from which no documentKey can be read becomes its member "key".
func (m Message) eventOfDocument() ([]byte, error) {
	key := wire.ReadKey(m.Format, m.Key, false)
	var more []byte
	if key == nil {
		more = bsoncore.AppendStringElement(more, "key", string(m.Key))
	}
	body, name := m.Body, "fullDocument"
	switch {
	case m.Op.Removes():
		return m.event(key, more)
	case m.ContentType == wire.ContentText:
		return m.event(key, bsoncore.AppendStringElement(more, "body", string(body)))
	case m.ContentType == wire.ContentBinary, m.ContentType == wire.ContentAvro && m.Schema == nil:
		return m.event(key, bsoncore.AppendBinaryElement(more, "body", 0, body))
	case m.ContentType == wire.ContentAvro:
		var err error
		body, err = avroAsJSON(m.Schema, body)
		if err != nil {
			return nil, err
		}
	case !bytes.HasPrefix(body, []byte("{")):
		name = "body"
	}
	head, err := m.event(key, more)
	if err != nil {
		return nil, err
	}
	return slices.Concat(head[:len(head)-1], []byte(`,"`+name+`":`), body, []byte("}")), nil
}

// SchemaID returns the registry's id of the message's schema. It reports false unless the body is a document in Avro.
func (m Message) SchemaID() (int, bool) {
	if m.Format != wire.Document || m.ContentType != wire.ContentAvro || len(m.Body) < wire.AvroHeader {
		return 0, false
	}
	return int(binary.BigEndian.Uint32(m.Body[1:])), true
}

// debeziumAvro has the schema of a change, and under true that of a transaction's bounds.
var debeziumAvro = map[bool]func() *avro.Schema{
	false: sync.OnceValue(func() *avro.Schema { return avro.MustParse(connect.DebeziumAvro(event.Insert)) }),
	true:  sync.OnceValue(func() *avro.Schema { return avro.MustParse(connect.DebeziumAvro(event.TransactionEnd)) }),
}

func avroAsJSON(schema *avro.Schema, body []byte) ([]byte, error) {
	var value Value
	if _, err := schema.Decode(body[min(wire.AvroHeader, len(body)):], &value); err != nil {
		return nil, errors.New("it is not in the Avro of its schema") // the decoder's own error could quote it
	}
	return schema.EncodeJSON(value)
}

// FromLegacy reads a document in the old strict mode of Extended JSON.
func FromLegacy(text []byte) (bsoncore.Document, error) {
	var document bson.Raw
	err := bson.UnmarshalExtJSON(text, false, &document)
	return bsoncore.Document(document), err
}

// eventOfConnector takes the operation from the header, as the body has a row as an insert and a leave as a delete.
func (m Message) eventOfConnector() ([]byte, error) {
	body, err := FromLegacy(m.Body)
	if err != nil {
		return nil, err
	}
	fields := rawbson.Without(rawbson.Fields(body), "_id", "operationType", "clusterTime", "ns", "fullDocumentNull")
	if isNull, _ := body.Lookup("fullDocumentNull").BooleanOK(); isNull {
		fields = bsoncore.AppendNullElement(fields, "fullDocument")
	}
	return m.event(nil, fields)
}

// debeziumEnvelope is the part of Debezium's envelope from which an event is made.
type debeziumEnvelope struct {
	Before      *string `json:"before"`
	After       *string `json:"after"`
	Description *struct {
		Removed   []string `json:"removedFields"`
		Updated   *string  `json:"updatedFields"`
		Truncated []struct {
			Field string `json:"field" bson:"field"`
			Size  int32  `json:"size" bson:"newSize"`
		} `json:"truncatedArrays"`
	} `json:"updateDescription"`
	// These four are Tailrace's own. FullDocumentNull tells a null document from an absent one, as After is null for
	// both.
	ChangedFields    []string `json:"changedFields"`
	FullDocumentNull bool     `json:"fullDocumentNull"`
	ImageMissing     bool     `json:"imageMissing"`
	TooLarge         []string `json:"tooLarge"`
	// Payload is set beside a schema.
	Payload *debeziumEnvelope `json:"payload"`
}

func (m Message) eventOfDebezium(body []byte) ([]byte, error) {
	var e debeziumEnvelope
	if err := json.Unmarshal(body, &e); err != nil {
		return nil, err
	}
	if e.Payload != nil {
		e = *e.Payload
	}
	key := wire.ReadKey(wire.Debezium, m.Key, true)
	asID := wire.ReadKey(wire.Debezium, m.Key, false)
	if key == nil {
		return nil, errNoDocumentKey
	}
	var failure error
	document := func(name string, text *string) bson.D {
		if text == nil {
			return nil
		}
		parsed, err := FromLegacy([]byte(*text))
		failure = errors.Join(failure, err)
		if err == nil && parsed.Lookup("_id").Equal(asID.Lookup("_id")) {
			key = asID // the _id has an _id of its own, and only looks like a whole documentKey
		}
		return bson.D{{Key: name, Value: bson.Raw(parsed)}}
	}
	fields := slices.Concat(document("fullDocument", e.After), document("fullDocumentBeforeChange", e.Before))
	fields = append(fields, m.absencesIn(e)...)
	if d := e.Description; d != nil {
		description := append(document("updatedFields", d.Updated),
			bson.E{Key: "removedFields", Value: orEmpty(d.Removed)},
			bson.E{Key: "truncatedArrays", Value: orEmpty(d.Truncated)})
		fields = append(fields, bson.E{Key: "updateDescription", Value: description})
	}
	if e.ChangedFields != nil {
		fields = append(fields, bson.E{Key: "changedFields", Value: e.ChangedFields})
	}
	if failure != nil {
		return nil, failure
	}
	more, err := bson.Marshal(orEmpty(fields))
	if err != nil {
		return nil, err
	}
	return m.event(key, rawbson.Fields(more))
}

// absencesIn returns the fields of the event that say what it lacks, and why.
//
// Avro has none of Tailrace's own fields, and a release that wrote no format header wrote no fullDocumentNull. There,
// an update without its document may be a lookup that found nothing, or a change that its reader will never see. It is
// read as a missing image. A plain null would lose that change in silence, and an absent document would stop a mirror
// for good at an ordinary update of a document that was then deleted.
func (m Message) absencesIn(e debeziumEnvelope) bson.D {
	cannotSay := m.ContentType == wire.ContentAvro || m.Format == ""
	unexplained := cannotSay && m.Op == event.Update && e.After == nil && e.ChangedFields == nil
	var fields bson.D
	if e.FullDocumentNull || unexplained {
		fields = append(fields, bson.E{Key: "fullDocument", Value: nil})
	}
	if e.ImageMissing || unexplained {
		fields = append(fields, bson.E{Key: "imageMissing", Value: true})
	}
	if e.TooLarge != nil {
		fields = append(fields, bson.E{Key: event.TooLargeField, Value: e.TooLarge})
	}
	return fields
}

func orEmpty[S ~[]E, E any](list S) S {
	if list == nil {
		return S{}
	}
	return list
}
