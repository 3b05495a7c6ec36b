package transform

import (
	"bytes"
	"context"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"tailrace/internal/event"
	"tailrace/internal/fault"
	"tailrace/internal/rawbson"
	"tailrace/internal/rules"
)

// Doubt is a document whose state an event may have left wrong downstream. Unless a later event settles it, the
// document has to be read again.
//
// In a replica set, a lookup that finds nothing is always followed by a delete, a drop or a rename in the stream. On a
// sharded cluster it proves nothing. The document's shard key may have changed, and movePrimary, moveCollection and
// resharding give a collection another UUID, all without such an event. Nor does a delete prove that a document is
// gone. A change of shard key is a transaction that deletes on one shard and inserts on another. Each shard dates its
// own part, so the delete can come second.
type Doubt struct {
	// Key is the documentKey that a later event of the document would have. It is not redacted.
	Key bsoncore.Document
	// Until is the time by which the stream will have shown any delete that the lookup saw.
	Until event.Time
	// MayBeGone says that consumers must be told if the key turns out to have no row. No delete may ever say so.
	MayBeGone bool
	Match     MatchOutcome
}

// MatchOutcome says how a doubt's row is to meet the collection's match. A row is judged as an insert, which will not
// do for a match that tests what a change did. Of two outcomes for one document, the greater holds.
type MatchOutcome int

const (
	// JudgeRow applies the match to the row.
	JudgeRow MatchOutcome = iota
	// Undecided is for a change that the match could not judge without its document. If that exists, there is a gap.
	Undecided
	// Passed is for a change that has passed the match, so that its row needs no judging.
	Passed
)

// planOnShards finds the key that an event leaves its document with, and decides what to look up. It does so for the
// events that every sink already has too, as their doubts may still be open.
func (r *Resolver) planOnShards(ctx context.Context, e *pendingEvent) error {
	c := e.collection
	c.noteKeyWidth(e.documentKey)
	switch e.op {
	case event.Rekey, event.Drop:
		c.shardKeyKnown = false
		c.widestKey = 0
	case event.Delete:
		if e.transaction != nil {
			e.lookupKey = KeyOf(e.documentKey.Lookup("_id"))
		}
	case event.Update, event.Replace:
		wholeKey := c.rules.Key == rules.WholeKey
		if wholeKey && !c.shardKeyKnown {
			// An event's key lacks the fields of the shard key that its document lacks.
			paths, err := r.opts.Documents.ShardKey(ctx, c.rules.Namespace)
			if err != nil {
				return err
			}
			c.shardKey = paths
			c.shardKeyKnown = true
		}
		newKey, known := keyAfter(e, c.shardKey)
		if known && !bytes.Equal(newKey, e.documentKey) {
			e.newKey = newKey
		}
		if e.lacksDocument() || e.cursorMissed() || wholeKey && !known {
			e.lookupKey = e.presentKey()
		}
	default:
	}
	return nil
}

// noteKeyWidth has the shard key read again after a key with more fields than any before. On MongoDB 6.0, that is the
// only sign of a refinement.
func (c *collection) noteKeyWidth(key bsoncore.Document) {
	if key == nil || c.rules.Key != rules.WholeKey {
		return
	}
	width := 0
	for range rawbson.Elements(rawbson.Fields(key)) {
		width++
	}
	if width > c.widestKey {
		c.widestKey = width
		c.shardKeyKnown = false
	}
}

// presentKey is the document's key after the change, as far as the event shows it.
func (e *pendingEvent) presentKey() bsoncore.Document {
	if e.newKey != nil {
		return e.newKey
	}
	return e.documentKey
}

// cursorMissed reports whether MongoDB looked up an update's document for the cursor, and may have found none.
func (e *pendingEvent) cursorMissed() bool {
	c := e.collection
	if e.op != event.Update || c.rules.After != event.ImageLookup || c.ownLookups {
		return false
	}
	if c.rules.Redaction.KeysOnly {
		// No event has a document, so only the sidecar's own lookup can tell.
		return c.matchTestsLookup && e.found == nil
	}
	return !e.hasAfter
}

// decideOnShards sets what an event settles or puts in doubt, and corrects the outcome that where has given it.
func (t *Transformer) decideOnShards(ctx context.Context, e *pendingEvent, decided outcome) (outcome, error) {
	c, result := e.collection, &t.result
	if e.op == event.Delete {
		result.Settles = decided != discard
		if (e.found != nil || e.unknownCollection) && decided != discard && !c.keyShowsPlace(e.documentKey) {
			result.Doubt = &Doubt{Key: e.lookupKey, Until: e.lookedUpAt}
		}
		return decided, nil
	}

	doubt := Doubt{Key: e.presentKey(), Until: e.lookedUpAt, MayBeGone: c.rules.Key == rules.WholeKey}
	if c.matchJudgesChanges {
		doubt.Match = Passed
	}
	missed := e.needsLookup() && e.found == nil
	if missed && decided == leave && e.lacksDocument() {
		decided = discard
		doubt.MayBeGone = true
	}
	if c.matchTestsLookup && e.cursorMissed() {
		// The stream lets every such update through, or there would be no knowing of it.
		missed = true
		passes, err := t.opts.Documents.Matches(ctx, c.rules.Namespace, bsoncore.BuildDocument(nil, e.fields))
		if err != nil && !fault.IsFatal(err) {
			return decided, err
		}
		if !passes {
			decided = discard
			doubt.Match = min(doubt.Match, Undecided)
		}
	}
	hasState := e.hasAfter || e.takesLookup() && e.found != nil && e.found.Document != nil
	result.Settles = decided == leave || decided == publish && hasState
	oldKeyMayRemain := e.changesKey() && (decided != discard || e.verdictBefore() != outside)
	if decided == discard && oldKeyMayRemain {
		// Nothing else tells consumers that the old key is gone.
		doubt.Key = e.documentKey
		missed = true
	}
	if missed || oldKeyMayRemain && !result.Settles {
		result.Doubt = new(doubt) // a copy, so that an event without a doubt allocates nothing
	} else if decided == leave && e.lacksDocument() {
		doubt.MayBeGone = true
		result.DoubtIfHeld = new(doubt)
	}
	return decided, nil
}

// keyShowsPlace reports whether a document's messages have another key on another shard. A late delete then does no
// harm. The rules can hide what tells the two apart.
func (c *collection) keyShowsPlace(key bsoncore.Document) bool {
	return c.rules.Key == rules.WholeKey && bytes.Equal(c.redactKey(key), key)
}

// changesKey reports whether the event gives its document's messages another key.
func (e *pendingEvent) changesKey() bool {
	c := e.collection
	if e.newKey == nil || c.rules.Key != rules.WholeKey {
		return false
	}
	return !bytes.Equal(c.redactKey(e.documentKey), c.redactKey(e.newKey))
}

// moveToNewKey gives a change its document's new key, and returns the leave of the old one. MongoDB reports a change of
// shard key within one shard under the old key, and every later change under the new one. Without the leave, the old
// key would outlive the document.
func (t *Transformer) moveToNewKey(change *event.Change, e *pendingEvent) *event.Change {
	old := change.AsLeave()
	old.ID = t.ids.make(e.position.Time, e.position.Token+"leave")
	change.SetKey(e.newKey)
	return &old
}
