package transform

import (
	"fmt"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"tailrace/checkpoint"
	"tailrace/internal/event"
	"tailrace/internal/extjson"
	"tailrace/internal/query"
	"tailrace/internal/rawbson"
	"tailrace/internal/rules"
	"tailrace/internal/seal"
	"tailrace/pipeline/redact"
)

// Synthesizer makes the changes that do not come from the oplog: rows, removals and markers. They look like
// MongoDB's events, and rows pass the same redaction. The caller gives each its position. It belongs to one goroutine.
type Synthesizer struct {
	ids         *idMaker
	collections *collections
	views       []*rules.View
	redacted    rawbson.Scratch
}

// NewSynthesizer takes the same rules, keys and salt as the session's Transformer, and the views of all sinks.
func NewSynthesizer(set *rules.Set, views []*rules.View, keys seal.Keyring, salt []byte) *Synthesizer {
	return &Synthesizer{ids: newIDMaker(salt), collections: newCollections(set, keys), views: views}
}

// Rules returns what applies to a collection.
func (s *Synthesizer) Rules(ns event.Namespace) rules.Collection {
	return s.collections.named(ns).rules
}

// FilterDigest stands for a collection's where and match. It is keyed, as their values may be secret.
func (s *Synthesizer) FilterDigest(ns event.Namespace) string {
	c := s.Rules(ns)
	return s.ids.make(0, event.Token(string(c.Where)+string(c.Match)))
}

// RulesFingerprint stands for a collection's redaction on a sink, and its key.
func (s *Synthesizer) RulesFingerprint(view *rules.View, ns event.Namespace) string {
	return view.For(ns).Redaction.Fingerprint(s.collections.keys.NewMAC())
}

// ExposesID reports whether storing an _id as it is would reveal something that the rules hide.
func (s *Synthesizer) ExposesID(ns event.Namespace, id bsoncore.Value) bool {
	return !s.collections.keys.Seals() && s.redactKey(ns, KeyOf(id)) == nil
}

// redactKey is for the log and the record, which may have nothing that any sink hides.
func (s *Synthesizer) redactKey(ns event.Namespace, key bsoncore.Document) bsoncore.Document {
	key = s.collections.named(ns).redactKey(key)
	own := rules.HiddenByAny(s.views, ns)
	if key == nil || own.Empty() {
		return key
	}
	further := collection{redactor: redact.New(own, s.collections.keys.NewMAC())}
	return further.redactKey(key)
}

// KeyText returns a documentKey in JSON, redacted, or "" if it cannot be shown.
func (s *Synthesizer) KeyText(ns event.Namespace, key bsoncore.Document) string {
	redacted := s.redactKey(ns, key)
	if redacted == nil {
		return ""
	}
	text, err := extjson.AppendDocument(nil, redacted, extjson.Relaxed)
	if err != nil {
		return ""
	}
	return string(text)
}

// DocumentID stands for a document, whenever it is read. Like an event id, it does not reveal the key.
func (s *Synthesizer) DocumentID(ns event.Namespace, key bsoncore.Document) string {
	return s.ids.make(0, event.Token(ns.String()+string(key)))
}

// DocumentHashes returns what event.Change.Document is for each of a collection's rows.
func DocumentHashes(ns event.Namespace, rows []query.Row) []uint64 {
	name := namespaceDocument(ns)
	hashes := make([]uint64, len(rows))
	for i, row := range rows {
		hashes[i] = documentHash(name, row.Key)
	}
	return hashes
}

// Copy is one copy of a collection, or of some of its documents.
type Copy struct {
	Namespace  event.Namespace
	SnapshotID string
	// Serial tells it from an earlier attempt at the same snapshot.
	Serial string
	// Trigger is as in checkpoint.SnapshotJob.
	Trigger string
}

// Rows calls emit with each of a copy's rows, as read at a time. A result is good only until emit returns.
func (s *Synthesizer) Rows(of Copy, at event.Time, rows []query.Row, emit func(*Result) error) error {
	c := s.collections.named(of.Namespace)
	fields := bsoncore.AppendStringElement(commonFields(event.Snapshot, at, c.ns), "snapshotId", of.SnapshotID)
	common := len(fields)
	var result Result
	for _, row := range rows {
		fields = bsoncore.AppendDocumentElement(fields[:common], "documentKey", row.Key)
		fields = bsoncore.AppendDocumentElement(fields, "fullDocument", row.Document)
		result = Result{Key: row.Key, Change: event.Change{
			ID:        s.ids.make(at, event.Token(of.Serial+string(row.Key)+at.Hex())),
			Op:        event.Snapshot,
			Namespace: of.Namespace,
			Document:  documentHash(c.ns, row.Key),
			Fields:    fields,
			Trigger:   of.Trigger,
		}}
		result.Poison = c.redact(&result.Change, &s.redacted)
		if err := emit(&result); err != nil {
			return err
		}
	}
	return nil
}

// Leave returns the leave of a key that a copy has found no row for.
func (s *Synthesizer) Leave(of Copy, at event.Time, key bsoncore.Document) *Result {
	result := s.removal(event.Leave, of, at, key)
	result.Poison = s.collections.named(of.Namespace).redact(&result.Change, new(rawbson.Scratch))
	return result
}

// RepairDelete returns the delete of a document that a broker has and MongoDB does not. The id comes from the broker,
// so it is redacted already.
func (s *Synthesizer) RepairDelete(jobID string, ns event.Namespace, at event.Time, id bsoncore.Value) *Result {
	result := s.removal(event.Delete, Copy{Namespace: ns, Serial: jobID}, at, KeyOf(id))
	result.Change.Fields = bsoncore.AppendBooleanElement(result.Change.Fields, "repair", true)
	result.Change.Redacted = true
	return result
}

// SweptDelete returns the delete of an entry that a table has, without its documentKey.
func (s *Synthesizer) SweptDelete(ns event.Namespace, at event.Position, entry string) *event.Change {
	name := namespaceDocument(ns)
	return &event.Change{
		Position:  at,
		ID:        s.ids.make(at.Time, event.Token("sweep"+ns.String()+entry)),
		Op:        event.Delete,
		Namespace: ns,
		Document:  documentHash(name, bsoncore.NewDocumentBuilder().AppendString("_id", entry).Build()),
		Fields:    bsoncore.AppendBooleanElement(commonFields(event.Delete, at.Time, name), "repair", true),
	}
}

func (s *Synthesizer) removal(op event.Op, of Copy, at event.Time, key bsoncore.Document) *Result {
	name := namespaceDocument(of.Namespace)
	return &Result{Key: key, Change: event.Change{
		ID:        s.ids.make(at, event.Token(of.Serial+string(key))),
		Op:        op,
		Namespace: of.Namespace,
		Document:  documentHash(name, key),
		Fields:    bsoncore.AppendDocumentElement(commonFields(op, at, name), "documentKey", key),
	}}
}

// Marker returns a stored marker's message for one collection, at the marker's position.
func (s *Synthesizer) Marker(m checkpoint.Marker, ns event.Namespace) *event.Change {
	return s.marker(m, ns, namespaceDocument(ns))
}

// MarkerWithoutCollection returns the message of a marker whose patterns match no collection. Its body has no ns.
func (s *Synthesizer) MarkerWithoutCollection(m checkpoint.Marker) *event.Change {
	return s.marker(m, event.ParseNamespace(m.Namespaces[0]), nil)
}

// GapOfPatterns returns a gap's message for the collections of some patterns that it cannot name. Its body has no ns.
// It lists those that get a message of their own, unless they are many.
func (s *Synthesizer) GapOfPatterns(
	m checkpoint.Marker, patterns []rules.Pattern, named []event.Namespace,
) *event.Change {
	const maxListed = 100
	change := s.marker(m, event.ParseNamespace(patterns[0].String()), nil)
	change.Fields = appendTexts(change.Fields, "patterns", patterns)
	if len(named) <= maxListed {
		change.Fields = appendTexts(change.Fields, "except", named)
	}
	return change
}

func appendTexts[T fmt.Stringer](dst []byte, name string, values []T) []byte {
	array := bsoncore.NewArrayBuilder()
	for _, value := range values {
		array.AppendString(value.String())
	}
	return bsoncore.AppendArrayElement(dst, name, array.Build())
}

func (s *Synthesizer) marker(m checkpoint.Marker, ns event.Namespace, name bsoncore.Document) *event.Change {
	fields := commonFields(m.Op, m.Time, name)
	if m.Op == event.Gap {
		fields = bsoncore.AppendStringElement(fields, "gapId", m.ID)
		fields = bsoncore.AppendStringElement(fields, "reason", string(m.Reason))
		fields = appendTime(fields, "from", m.From)
		fields = appendTime(fields, "to", m.To)
	} else {
		fields = bsoncore.AppendStringElement(fields, "snapshotId", m.ID)
		fields = bsoncore.AppendStringElement(fields, "reason", string(m.Reason))
		fields = bsoncore.AppendBooleanElement(fields, "partial", m.Partial)
	}
	if m.Op == event.SnapshotEnd {
		fields = bsoncore.AppendInt64Element(fields, "count", m.Count)
	}
	return &event.Change{
		Position:  m.Position,
		ID:        s.ids.make(m.Time, event.Token(m.Serial+ns.String())),
		Op:        m.Op,
		Namespace: ns,
		Fields:    fields,
	}
}

// commonFields returns those that every event starts with. ns may be nil.
func commonFields(op event.Op, at event.Time, ns bsoncore.Document) []byte {
	fields := bsoncore.AppendStringElement(nil, "operationType", string(op))
	fields = appendTime(fields, "clusterTime", at)
	fields = bsoncore.AppendTimeElement(fields, "wallTime", at.Wall())
	if ns != nil {
		fields = bsoncore.AppendDocumentElement(fields, "ns", ns)
	}
	return fields
}

func appendTime(dst []byte, name string, at event.Time) []byte {
	seconds, increment := at.Split()
	return bsoncore.AppendTimestampElement(dst, name, seconds, increment)
}

// KeyOf returns the documentKey that has only an _id.
func KeyOf(id bsoncore.Value) bsoncore.Document {
	return bsoncore.NewDocumentBuilder().AppendValue("_id", id).Build()
}
