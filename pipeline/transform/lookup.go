package transform

import (
	"bytes"
	"context"
	"errors"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"tailrace/internal/event"
	"tailrace/internal/query"
	"tailrace/internal/rawbson"
)

// The size of documents is not known before they are read, so a batch grows while they are small, and is halved when
// they are not.
const (
	firstLookupBatch = 16
	maxLookupBatch   = 1000
	maxLookupBytes   = 8 << 20
)

// lacksDocument reports whether the sidecar must read an update's document: to publish it, or for where to judge when
// the cursor brought none.
func (e *pendingEvent) lacksDocument() bool {
	c := e.collection
	if e.op != event.Update {
		return false
	}
	return c.ownLookups || c.rules.Where != "" && e.judgement.Lookup(event.JudgedAfter).Type != bsoncore.TypeBoolean
}

func (e *pendingEvent) needsLookup() bool { return e.lookupKey != nil }

// lookupBatch holds events back so that their documents can be read together.
type lookupBatch struct {
	documents Documents
	events    []pendingEvent
	// limit is how many events are looked up at once.
	limit int
}

// mayWait reports whether the batch has a lookup to make, and room for more events to share it.
func (b *lookupBatch) mayWait() bool { return b.events[0].needsLookup() && len(b.events) < b.limit }

// flush makes the lookups, and passes each event to finish in order. The batch is empty afterwards, even on an error.
func (b *lookupBatch) flush(ctx context.Context, finish func(*pendingEvent) error) error {
	defer func() {
		clear(b.events)
		b.events = b.events[:0]
	}()
	if len(b.events) == 1 && !b.events[0].needsLookup() {
		return finish(&b.events[0])
	}
	for waiting := b.events; len(waiting) > 0; {
		lookups, n := planLookups(waiting[:min(len(waiting), b.limit)])
		size, err := b.lookUp(ctx, lookups, waiting[:n])
		if errors.Is(err, query.ErrResultTooLarge) && n > 1 {
			b.limit = n / 2
			continue
		}
		if err != nil {
			return err
		}
		if size > maxLookupBytes {
			b.limit = max(n/2, 1)
		} else if n == b.limit && size < maxLookupBytes/4 {
			b.limit = min(2*n, maxLookupBatch)
		}
		for i := range n {
			if err := finish(&waiting[i]); err != nil {
				return err
			}
		}
		clear(waiting[:n]) // frees their documents before the next are read
		waiting = waiting[n:]
	}
	return nil
}

// documentID tells documents apart within one round of lookups.
type documentID struct {
	collection *collection
	id         string
}

func (e *pendingEvent) documentID() documentID {
	return documentID{collection: e.collection, id: IDText(e.documentKey.Lookup("_id"))}
}

// collectionLookup is the query for one collection's documents.
type collectionLookup struct {
	collection *collection
	query      query.Lookup
}

// planLookups returns a lookup for each collection among the first n events. It stops where one answer could be taken
// for another: at an _id that is on two shards, or at a name that has come to mean another collection.
func planLookups(events []pendingEvent) (lookups []collectionLookup, n int) {
	indexOf := map[*collection]int{}
	keys := map[documentID][]byte{}
	keyBytes := 0
	for ; n < len(events) && keyBytes < maxLookupBytes/2; n++ {
		e := &events[n]
		if !e.needsLookup() {
			continue
		}
		uuid := e.position.Token.Collection()
		if _, planned := indexOf[e.collection]; !planned {
			indexOf[e.collection] = len(lookups)
			empty := query.Lookup{Namespace: e.collection.rules.Namespace, Collection: uuid}
			lookups = append(lookups, collectionLookup{collection: e.collection, query: empty})
		}
		lookup := &lookups[indexOf[e.collection]].query
		id := e.documentID()
		earlierKey, repeated := keys[id]
		otherCollection := !bytes.Equal(lookup.Collection, uuid)
		otherShard := repeated && !bytes.Equal(earlierKey, e.lookupKey)
		if otherCollection || otherShard {
			break
		}
		lookup.NotBefore = e.position.Time
		if !repeated {
			keys[id] = e.lookupKey
			keyBytes += len(e.lookupKey)
			lookup.Keys = append(lookup.Keys, e.lookupKey)
		}
	}
	return lookups, n
}

// lookUp sets found in each event that needs it, and returns the bytes read.
func (b *lookupBatch) lookUp(
	ctx context.Context, lookups []collectionLookup, events []pendingEvent,
) (size int, err error) {
	answers := map[*collection]query.Answer{}
	found := make(map[documentID]*query.Found, len(events))
	for _, lookup := range lookups {
		lookup.query.MaxBytes = maxLookupBytes - size
		if lookup.query.MaxBytes <= 0 {
			return 0, query.ErrResultTooLarge
		}
		answer, err := b.documents.Lookup(ctx, lookup.query)
		if err != nil {
			return 0, err
		}
		answers[lookup.collection] = answer
		for i := range answer.Found {
			document := &answer.Found[i]
			found[documentID{collection: lookup.collection, id: IDText(document.ID)}] = document
			size += len(document.Document)
		}
	}
	for i := range events {
		if e := &events[i]; e.needsLookup() {
			answer := answers[e.collection]
			e.found = found[e.documentID()]
			e.lookedUpAt = answer.At
			e.unknownCollection = answer.UnknownCollection
		}
	}
	return size, nil
}

// withDocument returns fields with what was found as fullDocument, or with null. That goes before ns, where MongoDB
// puts it. The result is good until buffer is next used.
func withDocument(buffer *rawbson.Scratch, fields []byte, found *query.Found) []byte {
	size := len(fields)
	if found != nil {
		size += len(found.Document)
	}
	out := buffer.WithRoom(size)
	for element := range rawbson.Elements(fields) {
		switch name := string(element.KeyBytes()); {
		case name == "fullDocument":
			continue
		case name == "ns" && found != nil && found.Document != nil:
			out = bsoncore.AppendDocumentElement(out, "fullDocument", found.Document)
		case name == "ns":
			out = bsoncore.AppendNullElement(out, "fullDocument")
		}
		out = append(out, element...)
	}
	buffer.Keep(out)
	return out
}
