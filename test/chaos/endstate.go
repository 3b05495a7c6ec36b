package main

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
)

// versions is a copy of some documents.
type versions map[document]int64

// endState reads what MongoDB has, as far as the configuration selects it.
func (r *rig) endState(ctx context.Context) (versions, error) {
	state := versions{}
	for _, name := range []string{"orders", "stock", "visits", "people", "files", "offers", "moving", "end", "log"} {
		db, filter := database, bson.M{}
		if name == "log" {
			db = "audit"
		}
		if name == "offers" && r.config.OnlyLiveOffers {
			filter["live"] = true
		}
		short := options.Find().SetProjection(bson.M{"version": 1, "number": 1})
		cursor, err := r.mongo.Client.Database(db).Collection(name).Find(ctx, filter, short)
		if err != nil {
			return nil, err
		}
		var documents []bson.Raw
		if err := cursor.All(ctx, &documents); err != nil {
			return nil, err
		}
		for _, d := range documents {
			id, isNumber := d.Lookup("_id").Int32OK()
			if !isNumber {
				id = d.Lookup("number").Int32()
			}
			state[document{name, id}] = versionOf(d)
		}
	}
	return state, nil
}

// copyOf follows one sequence as the manual tells a consumer to.
func copyOf(sequence []change) versions {
	held := versions{}
	// seen has, for each collection that is within a snapshot, the documents that have had a message since.
	seen := map[string]map[document]bool{}
	begun := map[string]string{}
	for _, c := range sequence {
		switch c.op {
		case "snapshot_begin":
			seen[c.collection] = map[document]bool{}
			begun[c.collection] = c.snapshot
		case "snapshot_end":
			if !c.partial && begun[c.collection] == c.snapshot {
				maps.DeleteFunc(held, func(d document, _ int64) bool {
					return d.collection == c.collection && !seen[c.collection][d]
				})
			}
			delete(begun, c.collection)
		case "delete", "leave":
			delete(held, c.document)
		case "insert", "update", "replace", "snapshot":
			if seen[c.collection] != nil {
				seen[c.collection][c.document] = true
			}
			if c.lookedUp != foundNothing {
				held[c.document] = cmp.Or(c.lookedUp, c.version)
			}
		}
	}
	return held
}

// checkEndState compares the copy that a sink's consumer has with MongoDB. A table's consumer reads no markers.
func checkEndState(found findings, s sink, sequences [][]change, want versions) {
	held := versions{}
	for _, sequence := range sequences {
		if s.table {
			sequence = slices.DeleteFunc(slices.Clone(sequence), func(c change) bool { return c.id < 0 })
		}
		maps.Copy(held, copyOf(sequence))
	}
	for d, version := range want {
		if got, has := held[d]; s.gets(d.collection) && (!has || got != version) {
			found.add(endsUpRight, "%s leaves %s %d missing or stale; it has it: %t", s.name, d.collection, d.id, has)
		}
	}
	for d := range held {
		if _, exists := want[d]; !exists {
			found.add(endsUpRight, "%s leaves %s %d, which is gone", s.name, d.collection, d.id)
		}
	}
}
