package e2e

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"

	"tailrace/internal/event"
)

// change is the top-level fields of one event: a change, a snapshot's row or a marker.
type change map[string]bson.RawValue

// absorb adds the fields of doc, which is an event or one fragment of it.
func (c change) absorb(w *world, doc bson.Raw) change {
	w.Helper()
	elements, err := doc.Elements()
	w.must(err)
	for _, element := range elements {
		c[element.Key()] = element.Value()
	}
	return c
}

func (c change) has(field string) bool {
	_, ok := c[field]
	return ok
}

func (c change) id() string { return c["_id"].StringValue() }

func (c change) op() string { return c["operationType"].StringValue() }

func (c change) time() event.Time { return event.NewTime(c["clusterTime"].Timestamp()) }

// collection is "" for a gap that names none.
func (c change) collection() string {
	if !c.has("ns") {
		return ""
	}
	return c["ns"].Document().Lookup("coll").StringValue()
}

// document names the document that the event is about.
func (c change) document() string { return c.collection() + c.json("documentKey") }

// json returns a field as relaxed Extended JSON, or "" if it is absent.
func (c change) json(field string) string {
	if !c.has(field) {
		return ""
	}
	text, _ := bson.MarshalExtJSON(bson.M{"v": c[field]}, false, false)
	return string(text[len(`{"v":`) : len(text)-1])
}

// line is short, and differs if any byte of any field but _id does.
func (c change) line() string {
	var fields []string
	for name, value := range c {
		if name != "_id" {
			fields = append(fields, fmt.Sprintf("%s %d %x", name, value.Type, sha256.Sum256(value.Value)))
		}
	}
	slices.Sort(fields)
	digest := sha256.Sum256([]byte(strings.Join(fields, ",")))
	return fmt.Sprintf("%s %s %.60s %.6x", c.op(), c.collection(), c.json("documentKey"), digest)
}

func lines(changes []change) []string {
	all := make([]string, len(changes))
	for i, c := range changes {
		all[i] = c.line()
	}
	return all
}

// filter returns the changes that keep accepts.
func filter(changes []change, keep func(change) bool) []change {
	return slices.DeleteFunc(slices.Clone(changes), func(c change) bool { return !keep(c) })
}
