package stages

import (
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"

	"tailrace/internal/event"
	"tailrace/internal/rules"
)

// maxKeyParts bounds the nesting that one key of updatedFields can cause.
const maxKeyParts = 100

// redactEvents removes what drop, keep and keys_only hide. It leaves
// documentKey alone: the token repeats it, and lookups need it.
func redactEvents(set *rules.Set) []bson.D {
	var stripping []rules.Entry
	var keysOnly []expr
	for _, e := range set.Redacting {
		switch {
		case !slices.ContainsFunc(set.Watch, e.Pattern.Overlaps):
		case e.Redaction.KeysOnly:
			keysOnly = append(keysOnly, inNamespace(e.Pattern))
		case len(e.Redaction.Paths(rules.Drop)) > 0 || len(e.Redaction.Keeps) > 0:
			stripping = append(stripping, e)
		}
	}
	var stages []bson.D
	if keysOnly != nil {
		stages = append(stages, onlyKeys(op("$or", keysOnly...)))
	}
	if stripping == nil {
		return stages
	}
	if paths, ok := plainDrops(stripping); ok && everywhere(set, stripping) {
		return append(stages, unsetEvents(paths)...)
	}
	return append(stages, stripEvents(set, stripping))
}

// plainDrops returns the entries' paths if $unset can take them all: without
// those that lie within another, which it refuses.
func plainDrops(entries []rules.Entry) (paths []rules.Path, ok bool) {
	for _, e := range entries {
		if len(e.Redaction.Keeps) > 0 {
			return nil, false
		}
		paths = append(paths, e.Redaction.Paths(rules.Drop)...)
	}
	paths = slices.Compact(slices.Sorted(slices.Values(paths)))
	outermost := slices.DeleteFunc(slices.Clone(paths), func(p rules.Path) bool {
		return slices.ContainsFunc(paths, func(outer rules.Path) bool { return strings.HasPrefix(string(p), string(outer)+".") })
	})
	return outermost, !slices.ContainsFunc(paths, func(p rules.Path) bool { return strings.ContainsAny(string(p), "*$") })
}

// unsetEvents is stripEvents for the common case, in which MongoDB's own
// projection does the documents at half the cost of an expression.
func unsetEvents(paths []rules.Path) []bson.D {
	var fields []string
	for _, path := range paths {
		fields = append(fields, "fullDocument."+string(path), "fullDocumentBeforeChange."+string(path))
	}
	apply := let("doc", dress(), strip(rules.NewRedaction(paths, nil, nil, nil, false), "$$doc"))
	updated := present(mapOver("$$pairs", "pair", bson.D{field("k", "$$pair.k"), field("v", undress(apply))}))
	return []bson.D{
		doc("$unset", fields),
		doc("$set", doc("updateDescription", let("pairs", updatedPairs(), cond("$$pairs", withUpdated(updated), "$updateDescription")))),
	}
}

func withUpdated(fields expr) bson.D {
	return op("$mergeObjects", "$updateDescription", doc("updatedFields", fields))
}

func onlyKeys(applies expr) bson.D {
	// Whole keys, so that the sidecar can leave out those of dropped fields.
	names := cond(isOperation(event.Update), changedKeys(), remove)
	result := expr(op("$mergeObjects", "$$ROOT", doc("changedFields", names)))
	for _, name := range []string{"fullDocument", "fullDocumentBeforeChange", "updateDescription"} {
		result = unsetField(result, name)
	}
	return doc("$replaceWith", cond(applies, result, "$$ROOT"))
}

// stripEvents runs every document of an event through one copy of the rules.
// Each entry of updatedFields is first dressed as a document that has only that
// field, so that it needs no rules of its own, and is undressed afterwards.
func stripEvents(set *rules.Set, entries []rules.Entry) bson.D {
	images := bson.A{"$fullDocument"}
	results := bson.D{field("fullDocument", stripped(0, "$fullDocument"))}
	if set.Cursor.Before != event.ImageOff {
		images = append(images, "$fullDocumentBeforeChange")
		results = append(results, field("fullDocumentBeforeChange", stripped(1, "$fullDocumentBeforeChange")))
	}
	pair := let("pair", op("$arrayElemAt", "$$pairs", "$$i"), bson.D{
		field("k", "$$pair.k"),
		field("v", undress(op("$arrayElemAt", "$$done", op("$add", "$$i", len(images))))),
	})
	updated := present(mapOver(op("$range", 0, op("$size", "$$pairs")), "i", pair))
	results = append(results, field("updateDescription", cond("$$pairs", withUpdated(updated), remove)))

	inputs := cond("$$pairs", op("$concatArrays", images, mapOver("$$pairs", "pair", dress())), images)
	rewrite := func(apply expr) bson.D {
		return let("pairs", updatedPairs(),
			let("done", mapOver(inputs, "doc", cond(isObject("$$doc"), apply, nil)), op("$mergeObjects", "$$ROOT", results)))
	}
	if everywhere(set, entries) {
		apply := expr("$$doc")
		for _, e := range entries {
			apply = let("whole", apply, strip(e.Redaction, "$$whole"))
		}
		return doc("$replaceWith", rewrite(apply))
	}
	return doc("$replaceWith", let("entries", matching(entries),
		cond(op("$size", "$$entries"), rewrite(reduce("$$entries", "$$doc", numbered(entries, 0))), "$$ROOT")))
}

// everywhere reports whether a few entries apply to all that is watched.
func everywhere(set *rules.Set, entries []rules.Entry) bool {
	const few = 4
	return len(entries) <= few && !slices.ContainsFunc(entries, func(e rules.Entry) bool {
		return slices.ContainsFunc(set.Watch, func(p rules.Pattern) bool { return !e.Pattern.Contains(p) })
	})
}

func stripped(index int, original string) bson.D {
	return cond(isObject(original), op("$arrayElemAt", "$$done", index), remove)
}

// updatedPairs is updatedFields as {k, v} pairs, or null. Rebuilding an object
// would merge keys that repeat, so such an update is left to the sidecar.
func updatedPairs() bson.D {
	const fields = "$updateDescription.updatedFields"
	distinct := op("$eq", op("$size", "$$all"), op("$size", op("$setUnion", "$$all.k")))
	return cond(fields, let("all", op("$objectToArray", fields), cond(distinct, "$$all", nil)), nil)
}

func keyParts() bson.D { return op("$slice", op("$split", "$$pair.k", "."), maxKeyParts) }

// dress turns {k: "a.0.b", v: 1} into {a: [{b: 1}]}.
func dress() bson.D {
	object := func(name, value expr) bson.D {
		return op("$arrayToObject", bson.A{bson.D{field("k", name), field("v", value)}})
	}
	inner := reduce(op("$reverseArray", op("$slice", "$$parts", 1, maxKeyParts)), "$$pair.v",
		cond(regexMatch("$$this", `^[0-9]+\z`), bson.A{"$$value"}, object("$$this", "$$value")))
	return let("parts", keyParts(), object(op("$first", "$$parts"), inner))
}

// undress undoes dress. The result is missing if the rules removed the way to it.
func undress(dressed expr) bson.D {
	return reduce(keyParts(), dressed, firstOf([]branch{
		{isArray("$$value"), op("$first", "$$value")},
		{isObject("$$value"), let("only", op("$first", op("$objectToArray", "$$value")), "$$only.v")},
	}, "$$value"))
}

// matching lists the numbers of the entries that apply to the event. Literal
// names are found by hash, so that hundreds cost no more than one.
func matching(entries []rules.Entry) bson.D {
	var names []string
	var numbers [][]int
	var lists []expr
	for i, e := range entries {
		if !e.Pattern.Literal() {
			lists = append(lists, cond(inNamespace(e.Pattern), literal([]int{i}), literal(bson.A{})))
		} else if at := slices.Index(names, e.Pattern.String()); at >= 0 {
			numbers[at] = append(numbers[at], i)
		} else {
			names, numbers = append(names, e.Pattern.String()), append(numbers, []int{i})
		}
	}
	if names != nil {
		// A name that is not found has the index -1, which is the last element.
		index := op("$indexOfArray", literal(names), op("$concat", "$ns.db", ".", "$ns.coll"))
		lists = append(lists, op("$arrayElemAt", literal(append(numbers, []int{})), index))
	}
	return op("$concatArrays", lists...)
}

// numbered applies the entry whose number is $$this to $$value, by halving.
func numbered(entries []rules.Entry, first int) expr {
	if len(entries) == 1 {
		return let("whole", "$$value", strip(entries[0].Redaction, "$$whole"))
	}
	half := len(entries) / 2
	return cond(op("$lt", "$$this", first+half), numbered(entries[:half], first), numbered(entries[half:], first+half))
}
