package pipelinetest_test

import (
	"maps"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"tailrace/internal/event"
	"tailrace/internal/rules"
)

// The collections that the simulation writes to.
var (
	orders   = event.Namespace{DB: "shop", Collection: "orders"}
	users    = event.Namespace{DB: "shop", Collection: "users"}
	stock    = event.Namespace{DB: "shop", Collection: "stock"}
	visits   = event.Namespace{DB: "logs", Collection: "visits"}
	searches = event.Namespace{DB: "logs", Collection: "searches"}
	// staging is never watched.
	staging = event.Namespace{DB: "shop", Collection: "staging"}

	collections = []event.Namespace{orders, users, stock, visits, searches, staging}
	// patterns are what can be watched.
	patterns = []string{"shop.orders", "shop.users", "shop.stock", "logs.*"}
)

// config is what a person writes in the configuration file.
type config struct {
	// version rises with each change.
	version int
	// entries has the watched patterns.
	entries        map[string]entry
	sinks          []string
	snapshotRate   int
	stopOnLoss     bool
	catchUpCursors int
	readers        int
}

// entry is a [[collection]] table.
type entry struct {
	snapshot      bool
	hideSecret    bool
	onlyEU        bool
	wholeKey      bool
	after, before event.ImageMode
}

func (c config) clone() config {
	c.entries = maps.Clone(c.entries)
	c.sinks = slices.Clone(c.sinks)
	return c
}

// entryOf returns the entry that watches a collection.
func (c config) entryOf(ns event.Namespace) (entry, bool) {
	for pattern, e := range c.entries {
		if rules.PatternOf(pattern).Match(ns) {
			return e, true
		}
	}
	return entry{}, false
}

func (c config) watches(ns event.Namespace) bool {
	_, watched := c.entryOf(ns)
	return watched
}

func (w *world) rules(c config) *rules.Set {
	options := rules.Options{After: event.ImageLookup, Before: event.ImageOff}
	for _, pattern := range slices.Sorted(maps.Keys(c.entries)) {
		e := c.entries[pattern]
		rule := rules.Entry{Pattern: rules.PatternOf(pattern), Snapshot: &e.snapshot, After: e.after, Before: e.before}
		if e.hideSecret {
			rule.Redaction = rules.NewRedaction([]rules.Path{"secret"}, nil, nil, nil, false)
		}
		if e.wholeKey {
			rule.Key = rules.WholeKey
		}
		if e.onlyEU {
			regions := bson.RawArray(bsoncore.NewArrayBuilder().AppendString("eu").Build())
			where, err := rules.NewWhere([]rules.Condition{{Path: "region", Values: regions}})
			w.must(err)
			rule.Where = &where
		}
		options.Watch = append(options.Watch, rule.Pattern)
		options.Entries = append(options.Entries, rule)
	}
	set, mistakes := rules.New(options)
	for _, mistake := range mistakes {
		w.must(mistake)
	}
	return set
}
