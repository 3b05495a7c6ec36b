package pipelinetest

import (
	"cmp"
	"fmt"
	"slices"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"tailrace/internal/event"
	"tailrace/internal/rawbson"
	"tailrace/internal/rules"
)

// eventFields returns a change's event without its _id, or nil if the stream's filters leave it out. Nothing is
// redacted, so the pipeline's own layer has to hide every secret.
func eventFields(c Change, set *rules.Set) []byte {
	collection := set.For(c.Namespace)
	renamedHere := c.Op == event.Rename && set.For(c.To).Watched
	if c.Op == "" || !renamedHere && (!collection.Watched || !collection.Operations.Has(c.Op)) {
		return nil
	}
	op := c.Op
	if c.Poison {
		op = event.Unreadable
	}
	seconds, increment := c.Time.Split()
	fields := bsoncore.AppendStringElement(nil, "operationType", string(op))
	fields = bsoncore.AppendTimestampElement(fields, "clusterTime", seconds, increment)
	fields = bsoncore.AppendTimeElement(fields, "wallTime", c.Time.Wall())
	fields = bsoncore.AppendInt64Element(fields, "serial", c.Serial)
	fields = appendNamespace(fields, "ns", c.Namespace)
	if c.Op == event.Rename {
		fields = appendNamespace(fields, "to", c.To)
	}
	if c.Op.WholeCollection() {
		return fields
	}
	fields = bsoncore.AppendDocumentElement(fields, "documentKey", cmp.Or(c.Before, c.After).key())
	if c.transaction != 0 {
		fields = bsoncore.AppendDocumentElement(fields, "lsid", bsoncore.NewDocumentBuilder().Build())
		fields = bsoncore.AppendInt64Element(fields, "txnNumber", c.transaction)
	}
	if c.Poison {
		fields = bsoncore.AppendStringElement(fields, event.CauseField, "its match fails")
		return bsoncore.AppendStringElement(fields, event.FixField, "correct the match")
	}
	fields = appendDescription(fields, c)

	after, hasAfter := imageAfter(c, collection)
	if hasAfter {
		fields = appendImage(fields, "fullDocument", after)
	}
	var before *Document
	if collection.Before != event.ImageOff && c.Op != event.Insert {
		if !c.ImageMissing {
			before = c.Before
		}
		fields = appendImage(fields, "fullDocumentBeforeChange", before)
	}
	if collection.Where != "" {
		fields = appendJudgement(fields, c, collection.Where, before, after)
	}
	return fields
}

func appendNamespace(fields []byte, name string, ns event.Namespace) []byte {
	value := bsoncore.NewDocumentBuilder().AppendString("db", ns.DB).AppendString("coll", ns.Collection).Build()
	return bsoncore.AppendDocumentElement(fields, name, value)
}

func movesRegion(c Change) bool { return c.Op == event.Update && c.Before.Region != c.After.Region }

func appendDescription(fields []byte, c Change) []byte {
	if c.Op != event.Update {
		return fields
	}
	if c.TooLarge {
		omitted := bsoncore.NewArrayBuilder().AppendString("updateDescription").Build()
		return bsoncore.AppendArrayElement(fields, event.TooLargeField, omitted)
	}
	updated := c.After.fields()
	if movesRegion(c) {
		updated = bsoncore.AppendStringElement(updated, "region", c.After.Region)
	}
	if c.Before.Zone != c.After.Zone {
		updated = appendZone(updated, c.After.Zone)
	}
	description := bsoncore.NewDocumentBuilder().
		AppendDocument("updatedFields", bsoncore.BuildDocument(nil, updated)).
		AppendArray("removedFields", bsoncore.NewArrayBuilder().Build()).
		AppendArray("truncatedArrays", bsoncore.NewArrayBuilder().Build())
	return bsoncore.AppendDocumentElement(fields, "updateDescription", description.Build())
}

// imageAfter returns the event's fullDocument, and whether it has that field at all. The cursor makes no lookups, as
// only a match calls for those.
func imageAfter(c Change, collection rules.Collection) (*Document, bool) {
	switch {
	case c.Op != event.Update:
		return c.After, c.Op != event.Delete
	case collection.After == event.ImageOff, collection.After == event.ImageLookup:
		return nil, false
	case c.ImageMissing:
		return nil, true
	}
	return c.After, true
}

func appendImage(fields []byte, name string, image *Document) []byte {
	if image == nil {
		return bsoncore.AppendNullElement(fields, name)
	}
	return bsoncore.AppendDocumentElement(fields, name, image.bson())
}

func appendJudgement(fields []byte, c Change, where rules.Where, before, after *Document) []byte {
	judgement := bsoncore.NewDocumentBuilder()
	if after != nil {
		judgement.AppendBoolean(event.JudgedAfter, after.SelectedBy(where))
	}
	if before != nil {
		judgement.AppendBoolean(event.JudgedBefore, before.SelectedBy(where))
	}
	judgement.AppendBoolean(event.JudgedTouched, c.Op == event.Replace || movesRegion(c))
	return bsoncore.AppendDocumentElement(fields, event.JudgementField, judgement.Build())
}

// tokenElement returns an event's _id, laid out as MongoDB's is. fragment is empty if the event is whole.
func tokenElement(c Change, fragment string) []byte {
	data := fmt.Sprintf("82%016X%016X6E5A1004%X%08X%s04", uint64(c.Time), c.Serial, c.uuid, c.ID, fragment)
	return bsoncore.AppendDocumentElement(nil, "_id", bsoncore.NewDocumentBuilder().AppendString("_data", data).Build())
}

// fragments returns the event as the cursor sends it: whole, or in two or three parts.
func fragments(c Change, fields []byte, parts int) [][]byte {
	if parts == 1 && c.transaction != 0 {
		// In a transaction, _id is not the first field.
		return [][]byte{bsoncore.BuildDocument(nil, fields, tokenElement(c, ""))}
	}
	if parts == 1 {
		return [][]byte{bsoncore.BuildDocument(nil, tokenElement(c, ""), fields)}
	}
	elements := slices.Collect(rawbson.Elements(fields))
	var all [][]byte
	for i, number := range []string{"29", "2B02", "2B04"}[:parts] {
		split := bsoncore.NewDocumentBuilder().AppendInt32("fragment", int32(i+1)).AppendInt32("of", int32(parts))
		fragment := bsoncore.AppendDocumentElement(tokenElement(c, number), "splitEvent", split.Build())
		for _, element := range elements[i*len(elements)/parts : (i+1)*len(elements)/parts] {
			fragment = append(fragment, element...)
		}
		all = append(all, bsoncore.BuildDocument(nil, fragment))
	}
	return all
}
