package encode

import (
	"cmp"
	"fmt"
	"strconv"
	"time"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"tailrace/internal/event"
	"tailrace/internal/extjson"
	"tailrace/internal/rawbson"
	"tailrace/internal/wire"
	"tailrace/internal/wire/connect"
)

var debeziumOps = map[event.Op]string{
	event.Insert:   "c",
	event.Update:   "u",
	event.Replace:  "u",
	event.Delete:   "d",
	event.Leave:    "d",
	event.Snapshot: "r",
}

// nullDocumentField stands for "fullDocument": null in the formats that write a null document as they do an absent one.
// A reader needs the difference: a delete follows a lookup that found nothing, but nothing makes up for an update that
// was sent without its document. Package message reads it back.
const nullDocumentField = "fullDocumentNull"

func newDebezium(f Form) Encoder {
	d := debeziumEncoder{origin: f.Origin}
	key, value := connect.Debezium(f.Origin, f.Namespace)
	switch f.Schema {
	case wire.Embedded:
		d.keyOpening = `{"schema":` + key.JSON() + `,"payload":`
		d.valueOpening = `{"schema":` + value.JSON() + `,"payload":`
	case wire.Avro:
		inAvro := avroDebeziumEncoder{debeziumEncoder: d, valueSchema: value.Avro()}
		if !f.TextKeys {
			inAvro.keySchema = key.Avro()
		}
		return inAvro
	default:
	}
	return d
}

// debeziumEncoder writes what Debezium's MongoDB connector does through Connect's JSON converter.
type debeziumEncoder struct {
	origin string
	// keyOpening and valueOpening come before the payloads, and are empty without schemas.
	keyOpening, valueOpening string
	// processedAt, unless it is zero, stands in for the clock.
	processedAt time.Time
}

// Repeatable returns an Encoder that writes the same bytes each time that it is given the same change. Debezium's
// envelope would otherwise have the time of each writing.
func Repeatable(e Encoder) Encoder {
	switch d := e.(type) {
	case debeziumEncoder:
		d.processedAt = time.Now()
		return d
	case avroDebeziumEncoder:
		d.processedAt = time.Now()
		return d
	}
	return e
}

func (d debeziumEncoder) now() time.Time {
	if d.processedAt.IsZero() {
		return time.Now()
	}
	return d.processedAt
}

func (debeziumEncoder) Traits() Traits {
	return Traits{ContentType: wire.ContentJSON, AlwaysKeyed: true, DocumentsOnly: true}
}

func (d debeziumEncoder) AppendKey(dst []byte, change *event.Change, options KeyOptions) (_ []byte, err error) {
	dst = append(dst, d.keyOpening...)
	if change.Op.OfTransaction() {
		dst = fmt.Appendf(dst, `{"id":"%s"}`, change.Transaction)
	} else {
		dst, err = appendKey(dst, change, options, debeziumKey)
	}
	if d.keyOpening != "" {
		dst = append(dst, '}')
	}
	return dst, err
}

func (d debeziumEncoder) WriteBody(w *extjson.Writer, c *event.Change) {
	w.Raw(d.valueOpening)
	if c.Op.OfTransaction() {
		envelope{w}.boundary(c)
	} else {
		d.writeChange(w, c)
	}
	if d.valueOpening != "" {
		w.Raw("}")
	}
}

// parts is what an envelope is made of. A value that the change lacks is zero.
type parts struct {
	before, after, description, session, transaction, place, wall bsoncore.Value
	// millis is the time of the change, and ordinal the increment of its cluster time.
	millis, ordinal int64
	// own is Tailrace's own fields, end to end. They follow Debezium's in JSON.
	own []byte
}

func partsOf(c *event.Change) (p parts) {
	for element := range rawbson.Elements(c.Fields) {
		switch value := element.Value(); string(element.KeyBytes()) {
		case "fullDocumentBeforeChange":
			p.before = value
		case "fullDocument":
			p.after = value
			if value.Type == bsoncore.TypeNull {
				p.own = bsoncore.AppendBooleanElement(p.own, nullDocumentField, true)
			}
		case "updateDescription":
			p.description = value
		case "lsid":
			p.session = value
		case "txnNumber":
			p.transaction = value
		case TransactionField:
			p.place = value
		case "wallTime":
			p.wall = bsoncore.Value{Type: bsoncore.TypeInt64, Data: value.Data}
		case "changedFields", "imageMissing", event.TooLargeField, wire.RefField:
			p.own = append(p.own, element...)
		}
	}
	seconds, increment := c.Position.Time.Split()
	p.ordinal = int64(increment)
	millis, hasWall := p.wall.Int64OK()
	p.millis = millis
	if !hasWall || c.Op == event.Snapshot {
		p.millis = int64(seconds) * 1e3
		p.wall = bsoncore.Value{}
	}
	return p
}

// listOf returns an array of a description, or the zero value if it is empty. Debezium writes null for that.
func listOf(description bsoncore.Document, name string) bsoncore.Value {
	if v := description.Lookup(name); len(v.Data) > bsoncore.EmptyDocumentLength {
		return v
	}
	return bsoncore.Value{}
}

func (d debeziumEncoder) writeChange(w *extjson.Writer, c *event.Change) {
	p, e := partsOf(c), envelope{w}
	e.text(`{"before":`, p.before, extjson.Legacy, extjson.SpaceAfterColon)
	e.text(`,"after":`, p.after, extjson.Legacy, extjson.SpaceAfterColon)
	e.description(p.description)

	e.string(`,"source":{"version":"tailrace","connector":"mongodb","name":`, d.origin)
	e.number(`,"ts_ms":`, p.millis)
	e.string(`,"snapshot":`, strconv.FormatBool(c.Op == event.Snapshot))
	e.string(`,"db":`, c.Namespace.DB)
	e.number(`,"sequence":null,"ts_us":`, p.millis*1e3)
	e.number(`,"ts_ns":`, p.millis*1e6)
	e.string(`,"collection":`, c.Namespace.Collection)
	e.number(`,"ord":`, p.ordinal)
	e.text(`,"lsid":`, p.session, extjson.Legacy, extjson.SpaceAfterColon)
	e.value(`,"txnNumber":`, p.transaction)
	e.value(`,"wallTime":`, p.wall)

	e.string(`},"op":`, debeziumOps[c.Op])
	e.number(`,"ts_ms":`, d.now().UnixMilli())
	e.place(p.place)
	if p.own != nil {
		w.Raw(",")
		w.Members(p.own, extjson.Relaxed)
	}
	w.Raw("}")
}

// envelope writes Debezium's value member by member. Each method takes the JSON that comes before its value.
type envelope struct{ w *extjson.Writer }

// place writes where in its transaction a change is. Debezium counts from one.
func (e envelope) place(v bsoncore.Value) {
	block, ok := v.DocumentOK()
	if !ok {
		e.w.Raw(`,"transaction":null`)
		return
	}
	e.value(`,"transaction":{"id":`, block.Lookup("id"))
	e.number(`,"total_order":`, block.Lookup("index").Int64()+1)
	e.number(`,"data_collection_order":`, block.Lookup(IndexInCollection).Int64()+1)
	e.w.Raw("}")
}

// boundary writes a whole message of Debezium's transaction topic.
func (e envelope) boundary(c *event.Change) {
	_, count, _ := rawbson.Cut(c.Fields, "count")
	_, collections, _ := rawbson.Cut(c.Fields, "collections")
	e.string(`{"status":`, statusOf(c))
	e.string(`,"id":`, c.Transaction)
	e.value(`,"event_count":`, count)
	if counts, ok := collections.ArrayOK(); ok {
		opening := `,"data_collections":[{"data_collection":`
		for element := range rawbson.Elements(rawbson.Fields(counts)) {
			entry := element.Value().Document()
			e.string(opening, collectionIn(entry))
			e.value(`,"event_count":`, entry.Lookup("count"))
			opening = `},{"data_collection":`
		}
		e.w.Raw("}]")
	} else {
		e.w.Raw(`,"data_collections":null`)
	}
	e.number(`,"ts_ms":`, c.Position.Time.Wall().UnixMilli())
	e.w.Raw("}")
}

func statusOf(boundary *event.Change) string {
	if boundary.Op == event.TransactionEnd {
		return "END"
	}
	return "BEGIN"
}

// collectionIn takes one of the counts of a transaction's end.
func collectionIn(count bsoncore.Document) string {
	return count.Lookup("ns", "db").StringValue() + "." + count.Lookup("ns", "coll").StringValue()
}

func (e envelope) description(v bsoncore.Value) {
	description, ok := v.DocumentOK()
	if !ok {
		e.value(`,"updateDescription":`, bsoncore.Value{})
		return
	}
	e.value(`,"updateDescription":{"removedFields":`, listOf(description, "removedFields"))
	e.text(`,"updatedFields":`, description.Lookup("updatedFields"), extjson.Relaxed, extjson.SpaceAfterBoth)
	arrays, ok := listOf(description, "truncatedArrays").ArrayOK()
	if !ok {
		e.w.Raw(`,"truncatedArrays":null}`)
		return
	}
	opening := `,"truncatedArrays":[{"field":`
	for element := range rawbson.Elements(rawbson.Fields(arrays)) {
		entry, _ := element.Value().DocumentOK()
		e.value(opening, entry.Lookup("field"))
		e.value(`,"size":`, entry.Lookup("newSize"))
		opening = `},{"field":`
	}
	e.w.Raw("}]}")
}

// text writes a document as a string that holds its JSON.
func (e envelope) text(opening string, v bsoncore.Value, mode extjson.Mode, spacing extjson.Spacing) {
	if v.Type != bsoncore.TypeEmbeddedDocument {
		e.value(opening, bsoncore.Value{})
		return
	}
	e.w.Raw(opening)
	e.w.ValueAsText(byte(v.Type), v.Data, mode, spacing)
}

// value writes a missing value as null.
func (e envelope) value(opening string, v bsoncore.Value) {
	e.w.Raw(opening)
	e.w.Value(byte(cmp.Or(v.Type, bsoncore.TypeNull)), v.Data, extjson.Relaxed)
}

func (e envelope) string(opening, text string) {
	e.w.Raw(opening)
	e.w.String([]byte(text))
}

func (e envelope) number(opening string, n int64) {
	e.w.Raw(opening)
	e.w.Int(n)
}
