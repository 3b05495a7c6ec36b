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
	// tokens has the indexes of a subject's tokens that come from a document's fields.
	tokens []int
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
	token := 0
	for _, part := range template.Parts() {
		switch part.Placeholder {
		case wire.Doc:
			p.tokens = append(p.tokens, token)
		case wire.Prefix:
			token += strings.Count(routes.Prefix, ".")
		case "":
			token += strings.Count(part.Text, ".")
		}
	}
	return p
}

func (p places) areMany() bool { return p.byTopic || p.tokens != nil }

// of returns a hash of the copy that a subject or topic belongs to.
func (p places) of(destination string) uint64 {
	switch {
	case !p.areMany():
		return 0
	case p.byTopic:
		return maphash.String(seed, destination)
	}
	tokens := strings.Split(destination, ".")
	var values []string
	for _, i := range p.tokens {
		if i < len(tokens) { // it may be from an earlier template
			values = append(values, tokens[i])
		}
	}
	return maphash.String(seed, strings.Join(values, "."))
}

// ofRow is of for the fields of a redacted row.
func (p places) ofRow(fields []byte) uint64 {
	if !p.areMany() {
		return 0
	}
	values := p.route.Read(&event.Change{Op: event.Snapshot, Fields: fields}).After
	return p.of(p.route.Destination(event.Snapshot, values))
}
