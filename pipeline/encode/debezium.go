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
)

var debeziumOps = map[event.Op]string{
	event.Insert:   "c",
	event.Update:   "u",
	event.Replace:  "u",
	event.Delete:   "d",
	event.Leave:    "d",
	event.Snapshot: "r",
}

// debeziumEncoder writes what Debezium's MongoDB connector does through the JSON converter without schemas.
type debeziumEncoder struct {
	origin string
	// processedAt, unless it is zero, stands in for the clock.
	processedAt time.Time
}

// Repeatable returns an Encoder that writes the same bytes each time that it is given the same change. Debezium's
// envelope would otherwise have the time of each writing.
func Repeatable(e Encoder) Encoder {
	if d, ok := e.(debeziumEncoder); ok {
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

func (debeziumEncoder) AppendKey(dst []byte, change *event.Change, options KeyOptions) ([]byte, error) {
	if change.Op.OfTransaction() {
		return fmt.Appendf(dst, `{"id":"%s"}`, change.Transaction), nil
	}
	return appendKey(dst, change, options, debeziumKey)
}

func (d debeziumEncoder) WriteBody(w *extjson.Writer, c *event.Change) {
	if c.Op.OfTransaction() {
		envelope{w}.boundary(c)
		return
	}
	var before, after, description, session, transaction, place, wall bsoncore.Value
	own := make([]bsoncore.Element, 0, 4) // Tailrace's own fields, which follow Debezium's
	for element := range rawbson.Elements(c.Fields) {
		switch value := element.Value(); string(element.KeyBytes()) {
		case "fullDocumentBeforeChange":
			before = value
		case "fullDocument":
			after = value
		case "updateDescription":
			description = value
		case "lsid":
			session = value
		case "txnNumber":
			transaction = value
		case TransactionField:
			place = value
		case "wallTime":
			wall = bsoncore.Value{Type: bsoncore.TypeInt64, Data: value.Data}
		case "changedFields", "imageMissing", event.TooLargeField, wire.RefField:
			own = append(own, element)
		}
	}
	e := envelope{w}
	e.text(`{"before":`, before, extjson.Legacy, extjson.SpaceAfterColon)
	e.text(`,"after":`, after, extjson.Legacy, extjson.SpaceAfterColon)
	e.description(description)

	seconds, increment := c.Position.Time.Split()
	millis, hasWall := wall.Int64OK()
	if !hasWall || c.Op == event.Snapshot {
		millis = int64(seconds) * 1e3
		wall = bsoncore.Value{}
	}
	e.string(`,"source":{"version":"tailrace","connector":"mongodb","name":`, d.origin)
	e.number(`,"ts_ms":`, millis)
	e.string(`,"snapshot":`, strconv.FormatBool(c.Op == event.Snapshot))
	e.string(`,"db":`, c.Namespace.DB)
	e.number(`,"sequence":null,"ts_us":`, millis*1e3)
	e.number(`,"ts_ns":`, millis*1e6)
	e.string(`,"collection":`, c.Namespace.Collection)
	e.number(`,"ord":`, int64(increment))
	e.text(`,"lsid":`, session, extjson.Legacy, extjson.SpaceAfterColon)
	e.value(`,"txnNumber":`, transaction)
	e.value(`,"wallTime":`, wall)

	e.string(`},"op":`, debeziumOps[c.Op])
	e.number(`,"ts_ms":`, d.now().UnixMilli())
	e.place(place)
	for _, element := range own {
		w.Raw(",")
		w.Members(element, extjson.Relaxed)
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
	status := "BEGIN"
	if c.Op == event.TransactionEnd {
		status = "END"
	}
	_, count, _ := rawbson.Cut(c.Fields, "count")
	_, collections, _ := rawbson.Cut(c.Fields, "collections")
	e.string(`{"status":`, status)
	e.string(`,"id":`, c.Transaction)
	e.value(`,"event_count":`, count)
	if counts, ok := collections.ArrayOK(); ok {
		opening := `,"data_collections":[{"data_collection":`
		for element := range rawbson.Elements(rawbson.Fields(counts)) {
			entry := element.Value().Document()
			e.string(opening, entry.Lookup("ns", "db").StringValue()+"."+entry.Lookup("ns", "coll").StringValue())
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

func (e envelope) description(v bsoncore.Value) {
	description, ok := v.DocumentOK()
	if !ok {
		e.value(`,"updateDescription":`, bsoncore.Value{})
		return
	}
	// Debezium writes null for an empty list.
	list := func(name string) bsoncore.Value {
		if v := description.Lookup(name); len(v.Data) > bsoncore.EmptyDocumentLength {
			return v
		}
		return bsoncore.Value{}
	}
	e.value(`,"updateDescription":{"removedFields":`, list("removedFields"))
	e.text(`,"updatedFields":`, description.Lookup("updatedFields"), extjson.Relaxed, extjson.SpaceAfterBoth)
	arrays, ok := list("truncatedArrays").ArrayOK()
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
