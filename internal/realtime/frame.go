package realtime

import (
	"encoding/json"
	"fmt"
	"slices"

	"tailrace/consumer"
	"tailrace/internal/event"
	"tailrace/internal/message"
	"tailrace/internal/rules"
)

// The reasons of a reset or an end, beside the operations drop and rename.
const (
	reasonExpired      = "expired"
	reasonImageMissing = "image_missing"
	reasonUnreadable   = "unreadable"
	reasonSlow         = "slow"
	reasonInitial      = "initial"
	reasonTooLarge     = "too_large"
	reasonRefused      = "refused"
	reasonTokenExpired = "token_expired"
	reasonRevoked      = "revoked"
)

// payload is an event's data. It never has the document before a change, which
// may have been someone else's.
type payload struct {
	Collection    string            `json:"collection,omitempty"`
	Order         string            `json:"order,omitempty"`
	Key           json.RawMessage   `json:"key,omitempty"`
	Document      consumer.Document `json:"document,omitempty"`
	Description   json.RawMessage   `json:"updateDescription,omitempty"`
	ChangedFields []string          `json:"changedFields,omitempty"`
	Reason        string            `json:"reason,omitempty"`
}

// frame returns one Server-Sent Event. Its id may be empty.
func frame(id, kind string, p payload) []byte {
	var text []byte
	if id != "" {
		text = fmt.Appendf(text, "id: %s\n", id)
	}
	data, _ := json.Marshal(p) // its raw parts have been parsed
	return fmt.Appendf(text, "event: %s\ndata: %s\n\n", kind, data)
}

func resetFrame(id, reason string) []byte { return frame(id, kindReset, payload{Reason: reason}) }

func endFrame(reason string) []byte { return frame("", "end", payload{Reason: reason}) }

// heartbeat moves a quiet client's Last-Event-ID on, and raises no event.
func heartbeat(id string) []byte {
	if id == "" {
		return []byte(": heartbeat\n\n")
	}
	return fmt.Appendf(nil, ": heartbeat\nid: %s\n\n", id)
}

// These raise no event either. greeting says that a client has caught up, and the others whether the broker is away.
var (
	greeting      = []byte("retry: 1000\n\n")
	brokerIsAway  = []byte(": stalled\n\n")
	brokerIsThere = []byte(": flowing\n\n")
)

// occurrence is one message, with the frames that have been made of it.
type occurrence struct {
	message.Message
	// evidence is nil if the message cannot be read, or concerns a whole collection.
	evidence *evidence
	// unnamed is set for a gap that names no collection.
	unnamed *message.UnnamedGap
	frames  map[frameKey][]byte
	// isUnattributed says that it has been counted as such.
	isUnattributed bool
}

type frameKey struct{ id, kind string }

func newOccurrence(m message.Message) *occurrence {
	o := &occurrence{Message: m, unnamed: m.UnnamedGap(), frames: map[frameKey][]byte{}}
	if m.Unresolved != nil || m.Op.WholeCollection() {
		return o
	}
	if change, err := m.Decode(); err == nil {
		o.evidence = &evidence{Change: change, left: m.Left, followsLeave: m.FollowsLeave}
	}
	return o
}

// concerns reports whether the message is about a collection, or may be.
func (o *occurrence) concerns(ns event.Namespace) bool {
	if o.unnamed != nil {
		return o.unnamed.Concerns(rules.PatternOf(ns.String()))
	}
	return o.Namespace == ns
}

func (o *occurrence) concernsStream(s *stream) bool {
	return slices.ContainsFunc(s.views, func(v *view) bool { return o.concerns(v.ns) })
}

// kindFor says what the message is to a view, or "" if it is nothing.
func (o *occurrence) kindFor(v *view) string {
	switch {
	case o.PrecedesChange() && o.Left != nil:
		return "" // the change shows more of the document, and has the old subject's fields too
	case o.evidence != nil:
		return v.judge(o.evidence)
	case o.Op.WholeCollection() || !v.isRestricted():
		return kindReset
	}
	return kindUnattributed
}

func (o *occurrence) frame(id, kind string) []byte {
	key := frameKey{id, kind}
	if o.frames[key] == nil {
		o.frames[key] = frame(id, kind, o.payload(kind))
	}
	return o.frames[key]
}

func (o *occurrence) resetReason() string {
	switch {
	case o.Op.WholeCollection():
		return string(o.Op)
	case o.evidence == nil:
		return reasonUnreadable
	}
	return reasonImageMissing
}

func (o *occurrence) payload(kind string) payload {
	p := payload{Collection: o.Namespace.String(), Order: o.SortKey()}
	if kind == kindReset {
		p.Reason = o.resetReason()
		return p
	}
	p.Key = o.key()
	switch change := o.evidence; {
	case kind == kindLeave || kind == kindDelete:
	case change.After != nil:
		// A document that was looked up is newer than the description, and may have changed hands.
		p.Document = change.After
	default:
		var event struct {
			Description json.RawMessage `json:"updateDescription"`
		}
		_ = json.Unmarshal(change.JSON, &event) // it has been parsed
		p.Description = event.Description
		p.ChangedFields = change.ChangedFields
	}
	return p
}

// key leaves out the shard key, which can be that of the document before the change.
func (o *occurrence) key() json.RawMessage {
	var key struct {
		ID json.RawMessage `json:"_id"`
	}
	_ = json.Unmarshal(o.evidence.Key, &key) // it has been parsed
	text, _ := json.Marshal(key)
	return text
}

// historyOf returns the filter for all that clients can be told of some collections.
func historyOf(collections []rules.Pattern) message.Filter {
	return message.Filter{Namespaces: collections, Ops: operations, UnnamedGaps: true}
}

// operations are those that a client can be told of. Rows of a snapshot are no news to it.
var operations = []event.Op{
	event.Insert, event.Update, event.Replace, event.Delete, event.Leave, event.Drop, event.Rename, event.Gap,
}
