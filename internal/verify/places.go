package verify

import (
	"hash/maphash"
	"strings"

	"tailrace/internal/event"
	"tailrace/internal/route"
	"tailrace/internal/rules"
	"tailrace/internal/wire"
)

// places tells apart the copies of a collection that is routed by content. Each value has consumers of its own, so a
// document must be in the copy of its present value, and in no other. The zero value has one copy.
type places struct {
	route *route.Route
	// subject is set if it has a document's fields.
	subject []wire.Part
	prefix  string
	// manyTopics says that the markers are in a topic of their own, and byTopic that each topic is a copy.
	manyTopics, byTopic bool
	// interleaved says that one copy's messages are in several topics.
	interleaved bool
}

func newPlaces(routes route.Settings, c rules.Collection) places {
	template := routes.Destination.For(c.Namespace)
	p := places{route: routes.For(c)}
	if !routes.Subjects {
		p.manyTopics = template.VariesByMessage()
		p.interleaved = template.Has(wire.Op)
		p.byTopic = template.Has(wire.Doc) && !p.interleaved
		return p
	}
	if template.Has(wire.Doc) {
		p.subject, p.prefix = template.Parts(), routes.Prefix
	}
	return p
}

func (p places) areMany() bool { return p.byTopic || p.subject != nil }

// of returns a hash of the copy that a subject or topic belongs to.
func (p places) of(destination string) uint64 {
	switch {
	case !p.areMany():
		return 0
	case p.byTopic:
		return maphash.String(seed, destination)
	}
	return maphash.String(seed, strings.Join(wire.DocTokens(p.subject, p.prefix, destination), "."))
}

// ofRow is of for the fields of a redacted row.
func (p places) ofRow(fields []byte) uint64 {
	if !p.areMany() {
		return 0
	}
	values := p.route.Read(&event.Change{Op: event.Snapshot, Fields: fields}).After
	return p.of(p.route.Destination(event.Snapshot, values))
}
