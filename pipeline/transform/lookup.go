package transform

import (
	"bytes"
	"context"
	"sync/atomic"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"
	"golang.org/x/sync/errgroup"

	"tailrace/internal/event"
	"tailrace/internal/query"
	"tailrace/internal/rawbson"
)

const maxLookupBytes = 8 << 20

// lookupSizer says how many documents to look up at once. Their size is not known before they are read, so it starts
// with few, and goes by the last round.
type lookupSizer struct {
	limit, most int
	// small says that the last round's documents were small enough to ask several collections at once.
	small bool
}

func newLookupSizer(sharded bool) lookupSizer {
	if sharded {
		// A key with a shard key is a clause of its own, and MongoDB plans each of those.
		return lookupSizer{limit: 16, most: 1000}
	}
	return lookupSizer{limit: 16, most: 10_000}
}

func (s *lookupSizer) tooLarge(keys int) {
	s.limit = keys / 2
	s.small = false
}

// collectionsAtOnce keeps a round over many collections from taking a round trip for each. Each answer may be a
// whole reply, so they are few, and one while documents are large.
func (s *lookupSizer) collectionsAtOnce() int {
	const few = 4
	if s.small {
		return few
	}
	return 1
}

func (s *lookupSizer) observe(keys, bytes int) {
	const growth, aim, smallDocument = 4, maxLookupBytes * 3 / 4, 32 << 10
	s.small = bytes/keys < smallDocument
	fitting := max(aim/(bytes/keys+1), 1)
	s.limit = min(fitting, max(s.limit, growth*keys), s.most)
}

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

// collectionLookup is the query for one collection's documents, and then its answer.
type collectionLookup struct {
	query query.Lookup
	// indexOf has each key's place in the query, by the IDText of its _id.
	indexOf map[string]int
	answer  query.Answer
	// found has the answer to each key, or nil.
	found []*query.Found
}

// lookupPlan is the queries for a round's events. Each document is in it once, however often it has changed.
type lookupPlan struct {
	events  []pendingEvent
	lookups []*collectionLookup
	keys    int
}

// planLookups plans for as many of the events as have at most so many documents. It also stops where one answer could
// be taken for another: at an _id that is on two shards, or at a name that has come to mean another collection.
func planLookups(events []pendingEvent, mostKeys int) lookupPlan {
	var plan lookupPlan
	lookupOf := map[*collection]*collectionLookup{}
	n, keyBytes := 0, 0
	for ; n < len(events) && keyBytes < maxLookupBytes/2; n++ {
		e := &events[n]
		if !e.needsLookup() {
			continue
		}
		uuid, id := e.position.Token.Collection(), IDText(e.documentKey.Lookup("_id"))
		lookup := lookupOf[e.collection]
		if lookup == nil {
			lookup = &collectionLookup{
				query:   query.Lookup{Namespace: e.collection.rules.Namespace, Collection: uuid},
				indexOf: map[string]int{},
			}
			lookupOf[e.collection] = lookup
		}
		index, repeated := lookup.indexOf[id]
		otherCollection := !bytes.Equal(lookup.query.Collection, uuid)
		otherShard := repeated && !bytes.Equal(lookup.query.Keys[index], e.lookupKey)
		if otherCollection || otherShard || !repeated && plan.keys == mostKeys {
			break
		}
		if !repeated {
			index = len(lookup.query.Keys)
			if index == 0 {
				plan.lookups = append(plan.lookups, lookup)
			}
			lookup.indexOf[id] = index
			lookup.query.Keys = append(lookup.query.Keys, e.lookupKey)
			keyBytes += len(e.lookupKey)
			plan.keys++
		}
		lookup.query.NotBefore = e.position.Time
		e.lookup = lookup
		e.keyIndex = index
	}
	plan.events = events[:n]
	return plan
}

// run gives each event its answer, and returns the bytes read.
func (p lookupPlan) run(ctx context.Context, documents Documents, atOnce int) (int, error) {
	defer func() {
		for i := range p.events {
			p.events[i].lookup = nil // an event that is left for the next round must not keep this one's documents
		}
	}()
	var size atomic.Int64
	// A failure cancels no lookup that is under way, as that would cost its connection.
	lookups, unfailed := errgroup.WithContext(ctx)
	lookups.SetLimit(atOnce)
	for _, lookup := range p.lookups {
		lookups.Go(func() error {
			if err := unfailed.Err(); err != nil {
				return err
			}
			return lookup.run(ctx, documents, &size)
		})
	}
	if err := lookups.Wait(); err != nil {
		return 0, err
	}
	for i := range p.events {
		if e := &p.events[i]; e.needsLookup() {
			e.found = e.lookup.found[e.keyIndex]
			e.lookedUpAt = e.lookup.answer.At
			e.unknownCollection = e.lookup.answer.UnknownCollection
		}
	}
	return int(size.Load()), nil
}

// run adds the bytes that it reads to those of its round.
func (l *collectionLookup) run(ctx context.Context, documents Documents, roundBytes *atomic.Int64) (err error) {
	l.query.MaxBytes = maxLookupBytes - int(roundBytes.Load())
	if l.query.MaxBytes <= 0 {
		return query.ErrResultTooLarge
	}
	if l.answer, err = documents.Lookup(ctx, l.query); err != nil {
		return err
	}
	l.found = make([]*query.Found, len(l.query.Keys))
	for i := range l.answer.Found {
		found := &l.answer.Found[i]
		if index, asked := l.indexOf[IDText(found.ID)]; asked {
			l.found[index] = found
		}
		roundBytes.Add(int64(len(found.Document)))
	}
	return nil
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
