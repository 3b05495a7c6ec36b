package encode

import (
	"encoding/json"
	"slices"
	"strconv"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"tailrace/internal/avrobson"
	"tailrace/internal/event"
	"tailrace/internal/extjson"
	"tailrace/internal/rawbson"
	"tailrace/internal/wire"
)

// avroDebeziumEncoder writes what Debezium's MongoDB connector does through Confluent's Avro converter. Its methods
// follow the order of the fields in connect.Debezium.
type avroDebeziumEncoder struct {
	debeziumEncoder
	// keySchema is empty if keys are JSON.
	keySchema, valueSchema string
	keyID, valueID         int
}

func (d avroDebeziumEncoder) Traits() Traits {
	traits := d.debeziumEncoder.Traits()
	traits.ContentType = wire.ContentAvro
	return traits
}

func (d avroDebeziumEncoder) Schemas() (key, value string) { return d.keySchema, d.valueSchema }

func (d avroDebeziumEncoder) WithIDs(key, value int) Encoder {
	d.keyID = key
	d.valueID = value
	return d
}

// AppendKey puts the whole JSON key into the id if that has more than an id, as two documents must not share a key.
func (d avroDebeziumEncoder) AppendKey(dst []byte, change *event.Change, options KeyOptions) ([]byte, error) {
	key, err := d.debeziumEncoder.AppendKey(dst, change, options)
	if err != nil || d.keySchema == "" {
		return key, err
	}
	id := string(key[len(dst):])
	const opening, closing = `{"id":`, "}"
	if len(id) > len(opening) && id[:len(opening)] == opening {
		_ = json.Unmarshal(key[len(dst)+len(opening):len(key)-len(closing)], &id) // it fails if there is more
	}
	return avrobson.AppendBytes(appendSchemaID(dst, d.keyID), []byte(id)), nil
}

func (d avroDebeziumEncoder) WriteBody(w *extjson.Writer, c *event.Change) {
	a := avroWriter{w}
	w.Append(func(dst []byte) ([]byte, error) { return appendSchemaID(dst, d.valueID), nil })
	if c.Op.OfTransaction() {
		a.boundary(c)
		return
	}
	p := partsOf(c)
	a.text(p.before, extjson.Legacy, extjson.SpaceAfterColon)
	a.text(p.after, extjson.Legacy, extjson.SpaceAfterColon)
	a.description(p.description)

	a.strings("tailrace", "mongodb", d.origin)
	a.longs(p.millis, 0) // snapshot has its string as the first branch
	a.strings(strconv.FormatBool(c.Op == event.Snapshot), c.Namespace.DB)
	a.longs(absent, present, p.millis*1e3, present, p.millis*1e6)
	a.strings(c.Namespace.Collection)
	a.longs(p.ordinal)
	a.text(p.session, extjson.Legacy, extjson.SpaceAfterColon)
	a.optionalLong(p.transaction)
	a.optionalLong(p.wall)

	a.longs(present)
	a.strings(debeziumOps[c.Op])
	a.longs(present, d.now().UnixMilli())
	if block, ok := p.place.DocumentOK(); a.has(ok) {
		a.strings(block.Lookup("id").StringValue())
		a.longs(block.Lookup("index").Int64()+1, block.Lookup(IndexInCollection).Int64()+1)
	}
}

// The branches of an optional field.
const (
	absent  = 0
	present = 1
)

type avroWriter struct{ w *extjson.Writer }

func (a avroWriter) longs(numbers ...int64) {
	a.w.Append(func(dst []byte) ([]byte, error) {
		for _, n := range numbers {
			dst = avrobson.AppendLong(dst, n)
		}
		return dst, nil
	})
}

func (a avroWriter) strings(texts ...string) {
	a.w.Append(func(dst []byte) ([]byte, error) {
		for _, text := range texts {
			dst = avrobson.AppendString(dst, []byte(text))
		}
		return dst, nil
	})
}

// has writes an optional field's branch.
func (a avroWriter) has(isPresent bool) bool {
	if isPresent {
		a.longs(present)
	} else {
		a.longs(absent)
	}
	return isPresent
}

func (a avroWriter) optionalLong(v bsoncore.Value) {
	if n, ok := v.AsInt64OK(); a.has(ok) {
		a.longs(n)
	}
}

// optionalArray has each write an item.
func (a avroWriter) optionalArray(v bsoncore.Value, each func(bsoncore.Value)) {
	array, ok := v.ArrayOK()
	if !a.has(ok) {
		return
	}
	for element := range rawbson.Elements(rawbson.Fields(array)) {
		a.longs(1) // a block of one item
		each(element.Value())
	}
	a.longs(0)
}

func (a avroWriter) description(v bsoncore.Value) {
	description, ok := v.DocumentOK()
	if !a.has(ok) {
		return
	}
	a.optionalArray(listOf(description, "removedFields"), func(name bsoncore.Value) { a.strings(name.StringValue()) })
	a.text(description.Lookup("updatedFields"), extjson.Relaxed, extjson.SpaceAfterBoth)
	a.optionalArray(listOf(description, "truncatedArrays"), func(entry bsoncore.Value) {
		a.strings(entry.Document().Lookup("field").StringValue())
		a.longs(entry.Document().Lookup("newSize").AsInt64())
	})
}

func (a avroWriter) boundary(c *event.Change) {
	_, count, _ := rawbson.Cut(c.Fields, "count")
	_, collections, _ := rawbson.Cut(c.Fields, "collections")
	a.strings(statusOf(c), c.Transaction)
	a.optionalLong(count)
	a.optionalArray(collections, func(entry bsoncore.Value) {
		a.longs(present)
		a.strings(collectionIn(entry.Document()))
		a.longs(entry.Document().Lookup("count").Int64())
	})
	a.longs(c.Position.Time.Wall().UnixMilli())
}

// text writes a document as an optional string that holds its JSON. A string starts with its length. So a large
// document, whose JSON need not fit in memory, is written twice: first only to be measured.
func (a avroWriter) text(v bsoncore.Value, mode extjson.Mode, spacing extjson.Spacing) {
	if !a.has(v.Type == bsoncore.TypeEmbeddedDocument) {
		return
	}
	write := func(w *extjson.Writer) {
		w.BeginJava(spacing)
		w.Value(byte(v.Type), v.Data, mode)
		w.EndJava()
	}
	const large = 256 << 10
	if len(v.Data) > large {
		var size byteCount
		measuring := extjson.InPieces(&size)
		write(&measuring)
		_, _ = measuring.Finish() // the second writing fails in the same way
		a.longs(int64(size))
		write(a.w)
		return
	}
	a.w.Append(func(dst []byte) ([]byte, error) {
		w := extjson.Appending(dst)
		write(&w)
		out, err := w.Finish()
		var length [10]byte
		return slices.Insert(out, len(dst), avrobson.AppendLong(length[:0], int64(len(out)-len(dst)))...), err
	})
}

type byteCount int

func (n *byteCount) Write(piece []byte) (int, error) {
	*n += byteCount(len(piece))
	return len(piece), nil
}
