package stages

import (
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"

	"tailrace/internal/event"
	"tailrace/internal/rules"
)

// Invalidate is the operation with which MongoDB ends a cursor.
const Invalidate = "invalidate"

// selectEvents adds no stage where the stream's scope already gives just what is
// wanted, as even a $match that passes everything costs MongoDB 8% more.
func selectEvents(set *rules.Set) []bson.D {
	all := rules.NewOpSet(event.DocumentOps())
	if set.Scope().Collection != "" && set.Operations.For(set.Scope()) == all {
		return nil
	}
	return []bson.D{doc("$match", eventFilter(set))}
}

// eventFilter selects events by namespace and operation. MongoDB applies it before
// it fetches images, and what it can of it already in its scan of the oplog.
func eventFilter(set *rules.Set) bson.D {
	return anyOf(
		allOf(watched(set, "ns"), settingFilter(set.Operations, operations)),
		// A rename onto a watched name has that name only in "to".
		allOf(doc("operationType", event.Rename), watched(set, "to")),
		doc("operationType", Invalidate),
	)
}

func watched(set *rules.Set, field string) bson.D {
	if set.Scope().Collection != "" && field == "ns" {
		// The stream's scope has done the work, but for a rename onto it,
		// which is wanted too.
		return nil
	}
	var excluded []rules.Pattern
	for _, x := range set.Exclude {
		if slices.ContainsFunc(set.Watch, x.Overlaps) {
			excluded = append(excluded, x)
		}
	}
	return allOf(namespaces(field, set.Watch), outside(field, excluded))
}

// literalMatch applies each collection's match to the events of its documents.
func literalMatch(setting rules.Setting[rules.Match]) []bson.D {
	if len(setting.Choices) == 0 {
		return nil
	}
	matches := settingFilter(setting, func(m rules.Match) bson.D {
		if m == "" {
			return nil
		}
		return op("$and", bson.Raw(m))
	})
	filter := anyOf(doc("operationType", doc("$nin", event.DocumentOps())), matches)
	// An expression can fail, so it must not meet the collections that the scan lets through.
	if setting.Any(func(m rules.Match) bool { return strings.Contains(string(m), "$expr") }) {
		filter = afterScan("ns.db", filter)
	}
	return []bson.D{doc("$match", orEmpty(filter))}
}

// settingFilter gives each namespace the filter of the first choice that matches it.
func settingFilter[T comparable](setting rules.Setting[T], filter func(T) bson.D) bson.D {
	var clauses []bson.D
	var earlier []rules.Pattern
	for _, choice := range setting.Choices {
		shadowing := slices.DeleteFunc(slices.Clone(earlier), func(p rules.Pattern) bool { return !p.Overlaps(choice.Pattern) })
		clauses = append(clauses, allOf(namespaces("ns", []rules.Pattern{choice.Pattern}), outside("ns", shadowing), filter(choice.Value)))
		earlier = append(earlier, choice.Pattern)
	}
	return anyOf(append(clauses, allOf(outside("ns", earlier), filter(setting.Default)))...)
}

func operations(ops rules.OpSet) bson.D { return doc("operationType", doc("$in", ops.List())) }

// namespaces matches any of the patterns, with one clause for each database.
func namespaces(field string, patterns []rules.Pattern) bson.D {
	var dbs []rules.Glob
	collections := map[rules.Glob][]rules.Glob{}
	for _, p := range patterns {
		if collections[p.DB] == nil {
			dbs = append(dbs, p.DB)
		}
		collections[p.DB] = append(collections[p.DB], p.Collection)
	}
	clauses := make([]bson.D, len(dbs))
	for i, db := range dbs {
		clauses[i] = allOf(names(field+".db", []rules.Glob{db}), names(field+".coll", collections[db]))
	}
	return anyOf(clauses...)
}

// outside has the literal names apart, so that they can be left out in the oplog scan.
func outside(field string, patterns []rules.Pattern) bson.D {
	var clauses []bson.D
	for _, literal := range []bool{true, false} {
		if some := slices.DeleteFunc(slices.Clone(patterns), func(p rules.Pattern) bool { return p.Literal() != literal }); len(some) > 0 {
			clauses = append(clauses, doc("$nor", []bson.D{orEmpty(namespaces(field, some))}))
		}
	}
	return allOf(clauses...)
}

func names(field string, globs []rules.Glob) bson.D {
	if slices.Contains(globs, "*") {
		return nil
	}
	const few = 16
	values, costly := make(bson.A, len(globs)), len(globs) > few
	for i, g := range globs {
		if values[i] = string(g); !g.Literal() {
			values[i], costly = bson.Regex{Pattern: g.Regexp()}, true
		}
	}
	filter := doc(field, doc("$in", values))
	// In the scan, MongoDB tries names one by one, and spends as much on a pattern as on making the event.
	if costly {
		return afterScan(field, filter)
	}
	return filter
}

// afterScan keeps a filter out of the oplog scan. MongoDB cannot move a test of
// a name's type there, and no name is a number.
func afterScan(name string, filter bson.D) bson.D {
	return anyOf(filter, doc(name, doc("$type", "int")))
}

// In allOf and anyOf, a nil filter is one that matches everything.

func allOf(filters ...bson.D) bson.D {
	filters = slices.DeleteFunc(filters, func(f bson.D) bool { return f == nil })
	switch len(filters) {
	case 0:
		return nil
	case 1:
		return filters[0]
	}
	return doc("$and", filters)
}

func anyOf(filters ...bson.D) bson.D {
	if slices.ContainsFunc(filters, func(f bson.D) bool { return f == nil }) {
		return nil
	}
	if len(filters) == 1 {
		return filters[0]
	}
	return doc("$or", filters)
}

func orEmpty(filter bson.D) bson.D {
	if filter == nil {
		return bson.D{}
	}
	return filter
}
