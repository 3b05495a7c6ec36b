package realtime

import (
	"encoding/json"
	"hash/maphash"
	"strconv"
	"strings"

	"tailrace/consumer"
	"tailrace/internal/message"
)

// side is the document before or after a change.
type side int

const (
	before side = iota
	after
)

// evidence is what can be known of a document on both sides of a change.
type evidence struct {
	*message.Change
	// left and followsLeave are as in its message.
	left         map[string]string
	followsLeave bool
	// remembered has the keys that the document had at some paths when a stream was last sent it.
	remembered allowedKeys
}

// exists reports whether there is a document on one side. One that has left the pipeline's filter, or its old key,
// counts as gone.
func (e *evidence) exists(s side) bool {
	if s == before {
		return e.Op != consumer.Insert && (!e.followsLeave || e.left != nil)
	}
	return e.Op != consumer.Delete && e.Op != consumer.Leave
}

func (e *evidence) image(s side) message.Document {
	if s == before {
		return e.BeforeValues()
	}
	return e.AfterValues()
}

// documentFor returns a document that has at a path what the real one had on one side, if there is any.
func (e *evidence) documentFor(s side, path string) (message.Document, bool) {
	if own := e.image(s); own != nil {
		return own, true
	}
	field, _, _ := strings.Cut(path, ".")
	_, inKey := e.KeyValues()[field]
	written, isWritten := e.Updated()[field]
	switch other := e.image(after - s); {
	case inKey && (field == "_id" || e.Op == consumer.Delete && field == path):
		return e.KeyValues(), true // which has the shard key too
	case s == after && isWritten:
		return message.Document{field: written}, true
	case other != nil && e.EffectOn(path) == message.Untouched:
		return other, true
	}
	return nil, false
}

// keysOn returns the keys at a path on one side, if they can be known.
func (e *evidence) keysOn(s side, path string) (keys []string, known bool) {
	if !e.exists(s) {
		return nil, true
	}
	remembered, isRemembered := e.remembered[path]
	// This goes before a looked-up document, which may have changed hands since.
	if s == before && isRemembered && e.Before == nil {
		return remembered, true
	}
	if document, known := e.documentFor(s, path); known {
		return keysAt(document, path), true
	}
	if s == before && e.left[path] != "" {
		return keysSpelt(e.left[path]), true
	}
	// Where documents are looked up, the one that is remembered may be from after this change.
	return remembered, s == after && isRemembered && e.EffectOn(path) == message.Untouched && !e.hasNullDocument()
}

// hasNullDocument reports whether the event's own fullDocument is null, as after a lookup that found nothing.
func (e *evidence) hasNullDocument() bool {
	var event struct {
		FullDocument json.RawMessage `json:"fullDocument"`
	}
	_ = json.Unmarshal(e.JSON, &event) // the event as a whole has parsed
	return string(event.FullDocument) == "null"
}

// keysSpelt returns the keys of the values that a subject writes as this text: a string, and perhaps a number or a
// boolean.
func keysSpelt(text string) []string {
	keys := []string{strconv.Quote(text)}
	if _, err := strconv.ParseInt(text, 10, 64); err == nil || text == "true" || text == "false" {
		keys = append(keys, text)
	}
	return keys
}

// owners remembers whose the documents are that were sent last. It lets a delete without a pre-image reach the clients
// that have been sent the document, and no others.
type owners struct{ recent, older map[uint64]allowedKeys }

// take returns what is remembered of a document, and forgets it.
func (o *owners) take(document uint64) allowedKeys {
	keys := o.recent[document]
	if keys == nil {
		keys = o.older[document]
	}
	delete(o.recent, document)
	delete(o.older, document)
	return keys
}

func (o *owners) remember(document uint64, keys allowedKeys) {
	const generation = 25_000
	if o.recent == nil || len(o.recent) >= generation {
		o.older = o.recent
		o.recent = map[uint64]allowedKeys{}
	}
	o.recent[document] = keys
}

var hashSeed = maphash.MakeSeed()

// hashOf stands for a document within this process.
func hashOf(where string, key []byte) uint64 {
	return maphash.String(hashSeed, where+"\x00"+string(key))
}
