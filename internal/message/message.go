// Package message reads one published message, whatever its broker and format.
package message

import (
	"encoding/base64"
	"maps"
	"slices"

	"github.com/twmb/avro"

	"tailrace/internal/event"
	"tailrace/internal/extjson"
	"tailrace/internal/rules"
	"tailrace/internal/wire"
)

// Message is one published change.
type Message struct {
	ID          string
	Namespace   event.Namespace
	Op          event.Op
	ContentType string
	Format      wire.Format
	// Order sorts as the stream does. It is empty in a message of a release that had none.
	Order string
	// Body is the whole event, also where the broker held a stub.
	Body []byte
	// Unresolved is set if Body is still a stub, because the large message is
	// gone or damaged.
	Unresolved error
	// Destination is its subject or topic.
	Destination string
	// Left has, for a leave on NATS, the fields that its subject shows the document to have had, by their paths. It is
	// nil if the subject has none. A change that FollowsLeave has those of the leave.
	Left map[string]string
	// FollowsLeave says that the document has just left its old key or subject. Only a reader that follows
	// a NATS stream sets it.
	FollowsLeave bool
	// Trigger is, for a row of a rescan, the one trigger that it is to fire.
	Trigger string
	// HashKey names the key that made its hashes, if it has any.
	HashKey string
	// Sequence is its place in a NATS stream, or one more than its offset in its Partition of Kafka.
	Sequence  uint64
	Partition int32
	// Key is the Kafka record's, or on NATS the header's.
	Key []byte
	// Schema is for the caller to set, before it reads a document in Avro.
	Schema *avro.Schema

	// stub is what the broker held in place of a large body, and reference its headers.
	stub      []byte
	reference reference
}

// IsTombstone reports whether the message only removes its key. In the format document, that is all there is of a
// delete, and it counts as one.
func (m Message) IsTombstone() bool {
	return len(m.Body) == 0 && m.Op.Removes() && m.Format != wire.Document
}

// JSON returns the body as Extended JSON, relaxed if it was BSON. A document alone is shown within its event.
func (m Message) JSON() ([]byte, error) {
	switch {
	case m.ContentType == wire.ContentBSON:
		return extjson.AppendDocument(nil, m.Body, extjson.Relaxed)
	case m.Format == wire.Document:
		return m.eventOfDocument()
	case m.ContentType == wire.ContentAvro:
		return avroAsJSON(debeziumAvro[m.Op.OfTransaction()](), m.Body)
	}
	return m.Body, nil
}

// Filter selects messages. An empty list lets everything through, but for the bounds of transactions.
type Filter struct {
	Namespaces []rules.Pattern
	Ops        []event.Op
	// UnnamedGaps adds the gaps that name no collection, if they may concern one of Namespaces.
	UnnamedGaps bool
	// Trigger, if set, leaves out the rows of other triggers' rescans. OnlyRescans leaves out those of snapshots too.
	Trigger     string
	OnlyRescans bool
}

// Match reports whether a message is Tailrace's, and is selected.
func (f Filter) Match(m Message) bool {
	if m.ID == "" {
		return false
	}
	if (len(f.Ops) > 0 || m.Op.OfTransaction()) && !slices.Contains(f.Ops, m.Op) {
		return false
	}
	if m.Op == event.Snapshot && f.Trigger != "" && m.Trigger != f.Trigger && (m.Trigger != "" || f.OnlyRescans) {
		return false
	}
	if gap := m.UnnamedGap(); gap != nil && f.UnnamedGaps {
		return len(f.Namespaces) == 0 || slices.ContainsFunc(f.Namespaces, gap.Concerns)
	}
	return m.Op.OfTransaction() || f.Selects(m.Namespace)
}

// Selects reports whether a collection is among the filter's.
func (f Filter) Selects(ns event.Namespace) bool {
	return len(f.Namespaces) == 0 ||
		slices.ContainsFunc(f.Namespaces, func(p rules.Pattern) bool { return p.Match(ns) })
}

// Of reads a message as a broker holds it.
func Of(header func(string) string, body []byte) Message {
	m := Message{
		ID:          header(wire.HeaderID),
		Namespace:   event.ParseNamespace(header(wire.HeaderNamespace)),
		Op:          event.Op(header(wire.HeaderOp)),
		ContentType: header(wire.HeaderContentType),
		Format:      wire.Format(header(wire.HeaderFormat)),
		Order:       header(wire.HeaderOrder),
		Trigger:     header(wire.HeaderTrigger),
		HashKey:     header(wire.HeaderHashKey),
		Body:        body,
		reference:   reference{name: header(wire.HeaderRef), offset: header(wire.HeaderRefOffset)},
	}
	if m.reference.name != "" {
		m.stub = body
	}
	if key := header(headerStoredKey); key != "" {
		m.Key, _ = base64.StdEncoding.DecodeString(key) // without it, Decode says what is lacking
	}
	return m
}

// headerStoredKey has the key of a stored message whose format says which document it is about only there.
const headerStoredKey = "Tailrace-Key-Base64"

// Stored undoes Of.
func (m Message) Stored() (headers map[string]string, body []byte) {
	headers = map[string]string{
		wire.HeaderID:          m.ID,
		wire.HeaderNamespace:   wire.NamespaceHeader(m.Namespace),
		wire.HeaderOp:          string(m.Op),
		wire.HeaderContentType: m.ContentType,
		wire.HeaderFormat:      string(m.Format),
		wire.HeaderOrder:       m.Order,
		wire.HeaderTrigger:     m.Trigger,
		wire.HeaderHashKey:     m.HashKey,
		wire.HeaderRef:         m.reference.name,
		wire.HeaderRefOffset:   m.reference.offset,
	}
	if m.format().IsForeign() {
		headers[headerStoredKey] = base64.StdEncoding.EncodeToString(m.Key)
	}
	maps.DeleteFunc(headers, func(_, value string) bool { return value == "" })
	if m.stub != nil {
		return headers, m.stub
	}
	if m.Format == wire.Document && len(m.Body) == 0 {
		return headers, []byte("null") // where it is stored, no body may mean no entry
	}
	return headers, m.Body
}
