// Package route fills in a sink's templates for each change: its subject or topic, its key and its headers. It is given
// only what redaction has left, and does no I/O.
package route

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"tailrace/internal/event"
	"tailrace/internal/rules"
	"tailrace/internal/wire"
	"tailrace/sink"
)

// Settings is one sink's templates. With the zero value, every message takes its broker's default way.
type Settings struct {
	Prefix string
	// Subjects says that Destination is a NATS subject, and not a Kafka topic.
	Subjects    bool
	Destination rules.Setting[wire.Template]
	// Key is empty where the format's own key applies.
	Key rules.Setting[wire.Template]
	// Headers has a setting for each name. It is empty where a collection has no such header.
	Headers map[string]rules.Setting[wire.Template]
	// Partitions is the number of values of {partition}.
	Partitions rules.Setting[int]
}

// Placement returns the settings that say where a document's messages go, in the form of rules.View.Placement.
func (s Settings) Placement() []rules.Setting[string] {
	var partitions rules.Setting[int] // those of a topic are the broker's matter
	if s.Subjects {
		partitions = s.Partitions
	}
	return []rules.Setting[string]{
		AsText(s.Destination, wire.DefaultSubject, wire.DefaultTopic), AsText(s.Key), AsText(partitions),
	}
}

// AsText returns a setting in the form of rules.View.Placement.
func AsText[T comparable](setting rules.Setting[T], defaults ...T) (text rules.Setting[string]) {
	var zero T
	everything := rules.Choice[T]{Pattern: rules.Pattern{DB: "*", Collection: "*"}, Value: setting.Default}
	for _, choice := range append(slices.Clip(setting.Choices), everything) {
		written := rules.Choice[string]{Pattern: choice.Pattern}
		if choice.Value != zero && !slices.Contains(defaults, choice.Value) {
			written.Value = fmt.Sprint(choice.Value)
		}
		text.Choices = append(text.Choices, written)
	}
	return text
}

// HasOwnSubjects reports whether any subject is laid out otherwise than by default.
func (s Settings) HasOwnSubjects() bool {
	return s.Subjects && s.Destination.Any(func(t wire.Template) bool { return t != wire.DefaultSubject })
}

// SeparatesReaders reports whether a document's values decide who may read its messages.
func (s Settings) SeparatesReaders() bool {
	return s.Destination.Any(func(t wire.Template) bool { return t.Has(wire.Doc, wire.ID) })
}

// Describe returns the subject or topic of a collection, or of a pattern's, with all that is known filled in.
func (s Settings) Describe(ns event.Namespace) string {
	name := func(text, placeholder string) string {
		switch {
		case strings.Contains(text, "*"):
			return placeholder
		case s.Subjects:
			return wire.SubjectToken(text)
		}
		return wire.Template("{db}").Topic("", event.Namespace{DB: text})
	}
	return strings.NewReplacer("{prefix}", s.Prefix, "{db}", name(ns.DB, "{db}"),
		"{collection}", name(ns.Collection, "{collection}")).Replace(string(s.Destination.For(ns)))
}

// Route is the templates of one collection on one sink. It belongs to one goroutine.
type Route struct {
	prefix     string
	namespace  event.Namespace
	subjects   bool
	partitions int
	// exactAfter says that an update's fullDocument is the one that it left, and not a later one.
	exactAfter bool

	// destination is nil where the broker's own layout applies.
	destination, key []wire.Part
	headers          []header
	// reserved is a subject of Tailrace's own that a value could spell, and that it gets with a letter escaped.
	reserved string
	// paths are those of all {doc.…}. The first placing of them say where a document's messages go.
	paths                 []string
	placing               int
	usesID, usesPartition bool

	// These are used again for each change.
	before, after Values
	text          []byte
}

type header struct {
	name  string
	parts []wire.Part
}

// For returns a collection's route, or nil if all its messages take their broker's default way.
func (s Settings) For(c rules.Collection) *Route {
	ns := c.Namespace
	r := &Route{
		prefix:     s.Prefix,
		namespace:  ns,
		subjects:   s.Subjects,
		exactAfter: c.After != event.ImageLookup,
	}
	if t := s.Destination.For(ns); s.Subjects && t != wire.DefaultSubject || !s.Subjects && t.VariesByMessage() {
		r.destination = r.use(t)
		if t.Has(wire.Doc, wire.ID, wire.DB, wire.Collection) {
			r.reserved = wire.Transactions(s.Prefix, "", wire.Debezium)
		}
	}
	r.key = r.use(s.Key.For(ns))
	r.placing = len(r.paths)
	for _, name := range slices.Sorted(maps.Keys(s.Headers)) {
		if t := s.Headers[name].For(ns); t != "" {
			r.headers = append(r.headers, header{name: name, parts: r.use(t)})
		}
	}
	if r.usesPartition {
		r.partitions = s.Partitions.For(ns)
	}
	if r.destination == nil && r.key == nil && r.headers == nil {
		return nil
	}
	return r
}

func (r *Route) use(t wire.Template) []wire.Part {
	for _, path := range t.Paths() {
		if !slices.Contains(r.paths, path) {
			r.paths = append(r.paths, path)
		}
	}
	r.usesID = r.usesID || t.Has(wire.ID)
	r.usesPartition = r.usesPartition || t.Has(wire.Partition)
	return t.Parts()
}

// Paths returns the fields that the templates use.
func (r *Route) Paths() []string {
	if r == nil {
		return nil
	}
	return r.paths
}

// NeedInKey returns the fields of a collection's templates that only its documentKey could show in every event.
func (s Settings) NeedInKey(c rules.Collection) []string {
	onlyInserts := c.Operations&^rules.NewOpSet([]event.Op{event.Insert}) == 0
	if onlyInserts || c.HasExactImages() {
		return nil
	}
	return slices.DeleteFunc(s.For(c).Paths(), rules.IsInID)
}

// HasDestination reports whether the route chooses the subject or topic, so that Destination may be called.
func (r *Route) HasDestination() bool { return r != nil && r.destination != nil }

// PlacesByFields reports whether more than a document's _id decides where its messages go.
func (r *Route) PlacesByFields() bool {
	return len(r.PlacingFields()) > 0
}

// PlacingFields returns the fields outside _id whose change moves a document to another subject, topic or key.
func (r *Route) PlacingFields() []string {
	if r == nil {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(r.paths[:r.placing]), rules.IsInID)
}

// HasKey reports whether the key comes from a template, so that AppendKey may be called.
func (r *Route) HasKey() bool { return r != nil && r.key != nil }

// HasPartitions reports whether Values.SetKey must be called before Destination and Headers.
func (r *Route) HasPartitions() bool { return r != nil && r.partitions > 0 }

// Destination returns a message's subject or topic.
func (r *Route) Destination(op event.Op, values *Values) string {
	if !r.subjects {
		value := func(part wire.Part) wire.Value { return r.value(part, op, values) }
		return wire.TopicOf(r.destination, r.prefix, r.namespace, value)
	}
	r.text = r.text[:0]
	for _, part := range r.destination {
		text := r.value(part, op, values).Text
		switch {
		case part.FromDocument():
			text = r.value(part, op, values).Token()
		case part.Placeholder == wire.DB || part.Placeholder == wire.Collection:
			text = wire.SubjectToken(text)
			if len(r.text) == len(r.prefix)+1 && text == "_tailrace" {
				text = wire.Value{Text: text}.Token()
			}
		}
		r.text = append(r.text, text...)
	}
	if string(r.text) == r.reserved {
		last := len(r.text) - 1
		r.text = fmt.Appendf(r.text[:last], "%%%02X", r.text[last])
	}
	return string(r.text)
}

// AppendKey appends a message's key to dst.
func (r *Route) AppendKey(dst []byte, op event.Op, values *Values) []byte {
	for _, part := range r.key {
		dst = append(dst, r.value(part, op, values).InKey()...)
	}
	return dst
}

// Headers returns the headers that the templates give a message.
func (r *Route) Headers(op event.Op, values *Values) []sink.Header {
	if r == nil || r.headers == nil {
		return nil
	}
	headers := make([]sink.Header, len(r.headers))
	for i, h := range r.headers {
		r.text = r.text[:0]
		for _, part := range h.parts {
			r.text = append(r.text, r.value(part, op, values).InHeader()...)
		}
		headers[i] = sink.Header{Name: h.name, Value: wire.HeaderValue(string(r.text))}
	}
	return headers
}

// Bucket returns where the large body of a message with a subject goes, given the sink's shared bucket. A tenant is the
// subject's tokens up to its last {doc.…}, but for those that differ between one tenant's messages.
func (r *Route) Bucket(shared, subject string) string {
	if !r.HasDestination() || !r.subjects {
		return shared
	}
	tokens := strings.Split(strings.TrimPrefix(subject, r.prefix+"."), ".")
	at, tenantEnd := -1, 0
	for _, part := range r.destination {
		switch part.Placeholder {
		case "":
			at += strings.Count(part.Text, ".")
		case wire.Doc:
			tenantEnd = at + 1
		case wire.ID, wire.Partition, wire.Op:
			tokens[at] = "_any"
		default:
		}
	}
	if tenantEnd == 0 {
		return shared
	}
	return wire.TenantBucket(shared, tokens[:tenantEnd])
}

// value returns what one part of a template stands for. values is nil for a message about the whole collection.
func (r *Route) value(part wire.Part, op event.Op, values *Values) wire.Value {
	if values == nil && part.FromDocument() {
		return wire.All
	}
	text := part.Text
	switch part.Placeholder {
	case wire.Prefix:
		text = r.prefix
	case wire.DB:
		text = r.namespace.DB
	case wire.Collection:
		text = r.namespace.Collection
	case wire.Op:
		text = string(op)
	case wire.Partition:
		text = strconv.Itoa(int(values.keySum % uint32(r.partitions)))
	case wire.ID:
		return values.id
	case wire.Doc:
		return values.fields[slices.Index(r.paths, part.Text)]
	}
	return wire.Value{Text: text}
}
