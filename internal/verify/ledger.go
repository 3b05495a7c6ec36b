package verify

import (
	"encoding/json"
	"fmt"
	"hash/maphash"

	"tailrace/consumer"
	"tailrace/internal/event"
)

// entry is what the broker says of one document. It has no pointer, and no id, so
// that ten million take little memory.
type entry struct {
	at      event.Time
	digest  uint32
	state   state
	finding finding
}

type state uint8

const (
	absent state = iota
	whole
	// changed is a document whose last message has only a delta.
	changed
)

// ledger is a consumer's copy of one collection, as digests.
type ledger struct {
	entries map[uint64]entry
	// floor is the time before which no message counts, as a drop or a sweep has followed.
	floor event.Time
	// complete says that everything from a moment with no documents, or from a whole
	// snapshot, is still in the broker.
	complete bool
	// begins has the time at which each snapshot began.
	begins map[string]event.Time
}

func newLedger() *ledger {
	return &ledger{entries: map[uint64]entry{}, begins: map[string]event.Time{}}
}

var seed = maphash.MakeSeed()

func digestOf(document []byte) uint32 { return uint32(maphash.Bytes(seed, document)) }

// name returns a documentKey, or just its _id, with a hash of that.
func (v *Verify) name(key json.RawMessage) (json.RawMessage, uint64) {
	if !v.wholeKey() {
		var only struct {
			ID json.RawMessage `json:"_id"`
		}
		_ = json.Unmarshal(key, &only) // it has been parsed or written here
		key = fmt.Appendf(nil, `{"_id":%s}`, only.ID)
	}
	return key, maphash.Bytes(seed, key)
}

// fold applies a message. keep is asked whether its document is wanted.
func (v *Verify) fold(l *ledger, m consumer.Message, keep func(hash uint64, key json.RawMessage) bool) error {
	c, err := m.Decode()
	if err != nil {
		return event.Fatalf("the message %s cannot be verified: %v", m.ID, err).Fixf("verify another sink, with --sink")
	}
	if m.Op.WholeCollection() {
		l.mark(m, c)
		return nil
	}
	key, hash := v.name(c.Key.JSON)
	if !c.Key.Present() || !keep(hash, key) {
		return nil
	}
	e := entry{at: m.ClusterTime(), state: changed}
	if m.Op == event.Delete || m.Op == event.Leave {
		e.state = absent
	} else if c.After.Present() || v.Collection.Redaction.KeysOnly {
		e.state, e.digest = whole, digestOf(c.After.JSON)
	}
	l.entries[hash] = e
	return nil
}

func (l *ledger) mark(m consumer.Message, c *consumer.Change) {
	switch m.Op { //nolint:exhaustive // a gap changes no document
	case event.Drop:
		l.floor, l.complete = max(l.floor, m.ClusterTime()), true
	case event.Rename:
		l.floor = max(l.floor, m.ClusterTime())
	case event.SnapshotBegin:
		l.begins[c.SnapshotID] = m.ClusterTime()
	case event.SnapshotEnd:
		if began, known := l.begins[c.SnapshotID]; known && !c.Partial {
			l.floor, l.complete = max(l.floor, began-1), true // its rows are read just before it
		}
	}
}

// at returns the entry of a document, which is the zero one if it has none that counts.
func (l *ledger) at(hash uint64) entry {
	if e := l.entries[hash]; e.at >= l.floor {
		return e
	}
	return entry{}
}
