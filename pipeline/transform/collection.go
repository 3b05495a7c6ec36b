package transform

import (
	"slices"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"tailrace/internal/event"
	"tailrace/internal/fault"
	"tailrace/internal/rawbson"
	"tailrace/internal/rules"
	"tailrace/internal/seal"
	"tailrace/pipeline/redact"
)

// collection is what is worked out once for each namespace. Its redactor belongs to the Transformer, and its shard key
// to the Resolver. The rest never changes.
type collection struct {
	rules rules.Collection
	// ns is the name as events have it.
	ns bsoncore.Document
	// redactor is nil if there is nothing to hide.
	redactor *redact.Redactor
	// ownLookups says that the cursor brings no documents for its updates, so the sidecar looks them up.
	ownLookups bool
	// matchTestsLookup says that its match has judged the document which the cursor looked up.
	matchTestsLookup bool
	// matchJudgesChanges says that its match tests more than the document.
	matchJudgesChanges bool
	// shardKey is read when it is first needed, and sets shardKeyKnown.
	shardKey      []string
	shardKeyKnown bool
	// widestKey is the most fields that a documentKey has had under this shard key.
	widestKey int
}

// redact replaces a change's fields with ones that are good until buffer is next used. If that fails, the change is
// left without any.
func (c *collection) redact(change *event.Change, buffer *rawbson.Scratch) *fault.FatalError {
	if c.redactor == nil {
		return nil
	}
	return c.redactor.Change(change, buffer)
}

// redactKey returns a documentKey as a message would have it, or nil if it cannot be redacted.
func (c *collection) redactKey(key bsoncore.Document) bsoncore.Document {
	change := event.Change{Fields: bsoncore.AppendDocumentElement(nil, "documentKey", key)}
	if c.redact(&change, new(rawbson.Scratch)) != nil {
		return nil
	}
	return bsoncore.Element(change.Fields).Value().Data
}

// collections is a cache, as finding a namespace's rules is too slow to do for every event.
type collections struct {
	rules *rules.Set
	keys  seal.Keyring
	byNS  map[string]*collection
}

func newCollections(set *rules.Set, keys seal.Keyring) *collections {
	return &collections{rules: set, keys: keys, byNS: map[string]*collection{}}
}

// of returns the collection that an event's ns names.
func (cs *collections) of(ns bsoncore.Document) *collection {
	if c, ok := cs.byNS[string(ns)]; ok {
		return c
	}
	const maxCollections = 20_000 // short-lived collections would fill it without end
	if len(cs.byNS) >= maxCollections {
		clear(cs.byNS)
	}
	var name event.Namespace
	name.DB, _ = ns.Lookup("db").StringValueOK()
	name.Collection, _ = ns.Lookup("coll").StringValueOK()
	c := &collection{rules: cs.rules.For(name), ns: slices.Clone(ns)}
	c.ownLookups = cs.rules.LooksUpItself(c.rules)
	c.matchTestsLookup = c.rules.MatchTestsLookup()
	c.matchJudgesChanges = c.rules.Match != "" && c.rules.Match.JudgesChanges()
	if !c.rules.Redaction.Empty() {
		c.redactor = redact.New(c.rules.Redaction, cs.keys.NewMAC())
	}
	cs.byNS[string(ns)] = c
	return c
}

func (cs *collections) named(ns event.Namespace) *collection { return cs.of(namespaceDocument(ns)) }

func namespaceDocument(ns event.Namespace) bsoncore.Document {
	return bsoncore.NewDocumentBuilder().AppendString("db", ns.DB).AppendString("coll", ns.Collection).Build()
}
