package stages

import (
	"fmt"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"tailrace/internal/event"
	"tailrace/internal/rules"
)

// Invalidate is the operation with which MongoDB ends a cursor.
const Invalidate = "invalidate"

// Create is the operation with which MongoDB reports a new collection.
const Create = "create"

// Uses returns the stages of one collection's stream that says only which collections have had its name, and what was
// done with them. The changes of indexes are left out, as movePrimary makes them in a copy that is not in use yet.
func Uses() []bson.D {
	uses := op("$in", event.Insert, event.Update, event.Replace, event.Delete, event.Drop, event.Rename,
		Create, ShardCollection, Invalidate)
	return []bson.D{
		doc("$match", doc("operationType", uses)),
		doc("$project", bson.D{{Key: "operationType", Value: 1}, {Key: "collectionUUID", Value: 1}}),
	}
}

// The operations with which MongoDB reports a collection's new shard key.
const (
	ShardCollection   = "shardCollection"
	RefineShardKey    = "refineCollectionShardKey"
	ReshardCollection = "reshardCollection"
)

// selectEvents leaves the events of the watched collections and of their chosen operations. For example, a stream of
// shop.orders and shop.carts is opened on the whole database, and this stage discards the events of shop.logs.
//
// It adds no stage if the stream's scope already gives just what is wanted, as even a $match that passes everything
// costs MongoDB 8% more. The sidecar then discards the rare events of other operations, such as createIndexes.
func selectEvents(set *rules.Set, opts Options) []bson.D {
	all := rules.NewOpSet(event.DocumentOps())
	if set.Scope().Collection != "" && set.Operations.For(set.Scope()) == all {
		return nil
	}
	return []bson.D{doc("$match", eventFilter(set, opts))}
}

// eventFilter selects events by namespace and operation. MongoDB applies all of it before it fetches images, and
// as much of it as it can while it scans the oplog.
func eventFilter(set *rules.Set, opts Options) bson.D {
	wanted := settingFilter(set.Operations, operations)
	if opts.Sharded && set.Key.Any(func(key rules.Key) bool { return key == rules.WholeKey }) {
		wanted = anyOf(wanted, doc("operationType", op("$in", ShardCollection, RefineShardKey, ReshardCollection)))
	}
	return anyOf(
		allOf(watched(set, "ns"), wanted),
		// A rename onto a watched name has that name only in "to".
		allOf(doc("operationType", event.Rename), watched(set, "to")),
		doc("operationType", Invalidate),
	)
}

// watched matches the events whose namespace in field, "ns" or "to", is watched and not excluded.
func watched(set *rules.Set, field string) bson.D {
	if set.Scope().Collection != "" && field == "ns" {
		// A stream of one collection has only that collection's events and the renames onto it, and all are wanted.
		return nil
	}
	excluded := filtered(set.Exclude, func(p rules.Pattern) bool { return slices.ContainsFunc(set.Watch, p.Overlaps) })
	return allOf(namespaces(field, set.Watch), outside(field, excluded))
}

// region is the namespaces that get one value of a setting: those that fit any of patterns, and none of shadowing. With
// no patterns, it is all that fit none of shadowing.
type region[T comparable] struct {
	value               T
	patterns, shadowing []rules.Pattern
}

// regions divides all namespaces by the first choice that matches each. The literal names that have the same value
// share a region, so that thousands of alike entries make one list of names.
func regions[T comparable](setting rules.Setting[T]) []region[T] {
	var all []region[T]
	var earlier []rules.Pattern
	literalRegion := map[T]int{}
	for _, choice := range setting.Choices {
		pattern := choice.Pattern
		if !pattern.Literal() {
			shadowing := filtered(earlier, pattern.Overlaps)
			all = append(all, region[T]{choice.Value, []rules.Pattern{pattern}, shadowing})
		} else if at, ok := literalRegion[choice.Value]; ok {
			// Nothing is more specific than a literal name, so nothing shadows it.
			all[at].patterns = append(all[at].patterns, pattern)
		} else {
			literalRegion[choice.Value] = len(all)
			all = append(all, region[T]{value: choice.Value, patterns: []rules.Pattern{pattern}})
		}
		earlier = append(earlier, pattern)
	}
	return append(all, region[T]{value: setting.Default, shadowing: earlier})
}

// filter matches the region's events.
func (r region[T]) filter() bson.D {
	if r.patterns == nil {
		return outside("ns", r.shadowing)
	}
	return allOf(namespaces("ns", r.patterns), outside("ns", r.shadowing))
}

// settingFilter gives each namespace the filter of the first choice that matches it.
func settingFilter[T comparable](setting rules.Setting[T], filter func(T) bson.D) bson.D {
	var clauses []bson.D
	for _, r := range regions(setting) {
		clauses = append(clauses, allOf(r.filter(), filter(r.value)))
	}
	return anyOf(clauses...)
}

// filtered returns a new slice of the patterns that pass a test.
func filtered(patterns []rules.Pattern, test func(rules.Pattern) bool) []rules.Pattern {
	return slices.DeleteFunc(slices.Clone(patterns), func(p rules.Pattern) bool { return !test(p) })
}

func operations(ops rules.OpSet) bson.D { return doc("operationType", doc("$in", ops.List())) }

// namespaces matches any of the patterns. The databases that list the same collections share a clause.
func namespaces(field string, patterns []rules.Pattern) bson.D {
	var dbs []rules.Glob
	collections := map[rules.Glob][]rules.Glob{}
	for _, p := range patterns {
		if collections[p.DB] == nil {
			dbs = append(dbs, p.DB)
		}
		collections[p.DB] = append(collections[p.DB], p.Collection)
	}
	var groups [][]rules.Glob
	groupOf := map[string]int{}
	for _, db := range dbs {
		list := fmt.Sprintf("%q", collections[db])
		if _, ok := groupOf[list]; !ok {
			groupOf[list] = len(groups)
			groups = append(groups, nil)
		}
		groups[groupOf[list]] = append(groups[groupOf[list]], db)
	}
	clauses := make([]bson.D, len(groups))
	for i, group := range groups {
		clauses[i] = allOf(names(field+".db", group), names(field+".coll", collections[group[0]]))
	}
	if len(clauses) > fewNames {
		return afterScan(anyOf(clauses...))
	}
	return anyOf(clauses...)
}

// outside matches the namespaces that fit none of the patterns. The literal names get a clause of their own, which
// MongoDB can apply in the oplog scan.
func outside(field string, patterns []rules.Pattern) bson.D {
	var clauses []bson.D
	for _, literal := range []bool{true, false} {
		some := filtered(patterns, func(p rules.Pattern) bool { return p.Literal() == literal })
		if len(some) > 0 {
			clauses = append(clauses, doc("$nor", []bson.D{orEmpty(namespaces(field, some))}))
		}
	}
	return allOf(clauses...)
}

const (
	// fewNames is the most names that are worth testing in the oplog scan.
	fewNames = 16
	// atlasNames is the most collections that a Free or Flex cluster of Atlas can have.
	atlasNames = 500
)

// names matches a database or collection name, in field, against any of the globs.
//
// Atlas's Free and Flex clusters let a change stream's filter compare a database name only with a string or a regular
// expression, and refuse an operator such as $in. So any list that could serve there is written as an $or, which
// MongoDB turns into an $in by itself.
func names(field string, globs []rules.Glob) bson.D {
	if slices.Contains(globs, "*") {
		return nil
	}
	costly := len(globs) > fewNames
	values := make(bson.A, len(globs))
	alternatives := make([]bson.D, len(globs))
	for i, glob := range globs {
		if glob.Literal() {
			values[i] = string(glob)
		} else {
			values[i] = bson.Regex{Pattern: glob.Regexp()}
			costly = true
		}
		alternatives[i] = doc(field, values[i])
	}
	filter := anyOf(alternatives...)
	if len(globs) > atlasNames {
		filter = doc(field, doc("$in", values))
	}
	// In the scan, MongoDB tries names one by one, and spends as much on a pattern as on making the event.
	if costly {
		return afterScan(filter)
	}
	return filter
}

// afterScan keeps a filter out of the oplog scan, by adding "or the resume token is an integer". That is never true, so
// the result is the same. But the scan has no tokens, so MongoDB applies the whole filter afterwards.
func afterScan(filter bson.D) bson.D { return anyOf(filter, doc("_id", doc("$type", "int"))) }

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
