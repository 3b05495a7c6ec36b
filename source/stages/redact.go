package stages

import (
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"

	"tailrace/internal/event"
	"tailrace/internal/rules"
)

// redactEvents removes what drop, keep and keys_only hide, from an event's documents and from its updated fields. For
// example, with drop = ["ssn"], an update that sets name and ssn arrives with only name in updatedFields, and with no
// ssn in fullDocument. It leaves documentKey alone: the resume token repeats that, and lookups need it.
func redactEvents(set *rules.Set) []bson.D {
	var stripping []rules.Entry
	var keysOnly []expr
	for _, e := range set.Redacting {
		e.Redaction = serverShare(e.Redaction)
		switch {
		case !slices.ContainsFunc(set.Watch, e.Pattern.Overlaps):
			// No event can meet this entry.
		case e.Redaction.KeysOnly:
			keysOnly = append(keysOnly, inNamespace(e.Pattern))
		case removesFields(e.Redaction):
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
	if paths, ok := plainDrops(stripping); ok && applyToAll(set, stripping) {
		return append(stages, unsetEvents(paths)...)
	}
	return append(stages, stripEvents(set, stripping))
}

// plainDrops returns the entries' dropped paths, and reports whether $unset can do all of the entries' work. It cannot
// do keep, wildcards or names with a $. It also refuses a path that lies within another, so those are left out.
func plainDrops(entries []rules.Entry) (paths []rules.Path, ok bool) {
	for _, e := range entries {
		if len(e.Redaction.Keeps) > 0 {
			return nil, false
		}
		paths = append(paths, droppedPaths(e.Redaction)...)
	}
	paths = slices.Compact(slices.Sorted(slices.Values(paths)))
	isWithinAnother := func(path rules.Path) bool {
		return slices.ContainsFunc(paths, func(outer rules.Path) bool {
			return strings.HasPrefix(string(path), string(outer)+".")
		})
	}
	isSpecial := func(path rules.Path) bool { return strings.ContainsAny(string(path), "*$") }
	outermost := slices.DeleteFunc(slices.Clone(paths), isWithinAnother)
	return outermost, !slices.ContainsFunc(paths, isSpecial)
}

// unsetEvents does what stripEvents does, for the common case of plain drops that apply to every event. $unset then
// strips the documents at half the cost of an expression, which only updatedFields still needs.
func unsetEvents(paths []rules.Path) []bson.D {
	var fields []string
	for _, path := range paths {
		fields = append(fields, "fullDocument."+string(path), "fullDocumentBeforeChange."+string(path))
	}
	strippedPair := let("doc", nestPair(), strip(dropping(paths...), "$$doc"))
	updated := objectOf(mapOver("$$pairs", "pair", bson.D{field("k", "$$pair.k"), field("v", unnest(strippedPair))}))
	description := let("pairs", updatedPairs(), cond("$$pairs", withUpdated(updated), "$updateDescription"))
	description = cond(updatesAnyOf(paths), description, "$updateDescription")
	return []bson.D{doc("$unset", fields), doc("$set", doc("updateDescription", description))}
}

// updatesAnyOf is true if one of an event's updated fields starts with the same name as one of the paths. Most updates
// have no such field, and finding that out costs a fraction of stripping them.
func updatesAnyOf(paths []rules.Path) expr {
	var names []string
	for _, path := range paths {
		names = append(names, path.Segments()[0])
	}
	const fields = "$updateDescription.updatedFields"
	firstName := op("$first", op("$split", "$$pair.k", "."))
	isNamed := op("$in", firstName, literal(slices.Compact(names)))
	return op("$and", fields, op("$anyElementTrue", mapOver(op("$objectToArray", fields), "pair", isNamed)))
}

// withUpdated is the event's updateDescription, with these as its updatedFields. $$pairs has the original ones. A key
// that is left out loses its entry in disambiguatedPaths too, as that repeats its names.
func withUpdated(fields expr) bson.D {
	const paths = "$updateDescription.disambiguatedPaths"
	leftOut := op("$setDifference", "$$pairs.k", mapOver(op("$objectToArray", "$$fields"), "pair", "$$pair.k"))
	blanks := op("$arrayToObject", mapOver("$$leftOut", "key", bson.D{field("k", "$$key"), field("v", nil)}))
	blanked := op("$objectToArray", op("$mergeObjects", paths, blanks))
	remaining := op("$arrayToObject", doc("$filter", bson.D{field("input", blanked), field("cond", "$$this.v")}))
	newPaths := let("leftOut", leftOut, cond(op("$size", "$$leftOut"), doc("disambiguatedPaths", remaining), nil))
	return let("fields", fields, op("$mergeObjects", "$updateDescription", doc("updatedFields", "$$fields"),
		cond(op("$size", describedPairs("disambiguatedPaths")), newPaths, nil)))
}

// onlyKeys removes the documents and the description from each event for which applies is true. An update gets the
// names of what it changed in their place: one that sets a.b to 1 gets changedFields: ["a.b"].
func onlyKeys(applies expr) bson.D {
	// These are whole dotted keys, so that the sidecar can leave out those of dropped fields. After them come the exact
	// paths of those that are ambiguous.
	exactPaths := mapOver(describedPairs("disambiguatedPaths"), "pair", "$$pair.v")
	names := cond(isOperation(event.Update), op("$concatArrays", changedKeys(), exactPaths), remove)
	result := expr(op("$mergeObjects", "$$ROOT", doc("changedFields", names)))
	for _, name := range []string{"fullDocument", "fullDocumentBeforeChange", "updateDescription"} {
		result = unsetField(result, name)
	}
	return doc("$replaceWith", cond(applies, result, "$$ROOT"))
}

// stripEvents applies the entries' drop and keep to an event's documents and to its updatedFields.
//
// The rules are written for whole documents, whereas updatedFields has dotted keys. So each updated field is first
// nested in a document that has only that field, and taken out again afterwards. With drop = ["a.secret"]:
//
//	updated field       nested                    stripped       result
//	"a.secret": 1       {a: {secret: 1}}          {a: {}}        left out
//	"a": {secret: 1}    {a: {secret: 1}}          {a: {}}        "a": {}
//	"a.b": 2            {a: {b: 2}}               {a: {b: 2}}    "a.b": 2
//
// The images and the nested fields go through the rules as one list, so the stage needs only one copy of the rules.
// $$done is that list afterwards: the images, and then the fields.
func stripEvents(set *rules.Set, entries []rules.Entry) bson.D {
	images := bson.A{"$fullDocument"}
	results := bson.D{field("fullDocument", strippedImage(0, "$fullDocument"))}
	if set.Cursor.Before != event.ImageOff {
		images = append(images, "$fullDocumentBeforeChange")
		results = append(results, field("fullDocumentBeforeChange", strippedImage(1, "$fullDocumentBeforeChange")))
	}
	pair := let("pair", op("$arrayElemAt", "$$pairs", "$$i"), bson.D{
		field("k", "$$pair.k"),
		field("v", unnest(op("$arrayElemAt", "$$done", op("$add", "$$i", len(images))))),
	})
	updated := objectOf(mapOver(op("$range", 0, op("$size", "$$pairs")), "i", pair))
	results = append(results, field("updateDescription", cond("$$pairs", withUpdated(updated), remove)))

	inputs := cond("$$pairs", op("$concatArrays", images, mapOver("$$pairs", "pair", nestPair())), images)
	// rewrite is the event with stripDoc applied to each of its documents, which stripDoc finds in $$doc.
	rewrite := func(stripDoc expr) bson.D {
		done := mapOver(inputs, "doc", cond(isObject("$$doc"), stripDoc, nil))
		return let("pairs", updatedPairs(), let("done", done, op("$mergeObjects", "$$ROOT", results)))
	}
	if applyToAll(set, entries) {
		byAll := expr("$$doc")
		for _, e := range entries {
			byAll = let("whole", byAll, strip(e.Redaction, "$$whole"))
		}
		return doc("$replaceWith", rewrite(byAll))
	}
	byMatching := reduce("$$entries", "$$doc", applyNumbered(entries, 0))
	rewritten := cond(op("$size", "$$entries"), rewrite(byMatching), "$$ROOT")
	return doc("$replaceWith", let("entries", matchingEntries(entries), rewritten))
}

// applyToAll reports whether the entries are few and each covers all that is watched. The stage then need not look at
// an event's namespace.
func applyToAll(set *rules.Set, entries []rules.Entry) bool {
	const few = 4
	if len(entries) > few {
		return false
	}
	for _, entry := range entries {
		for _, watched := range set.Watch {
			if !entry.Pattern.Contains(watched) {
				return false
			}
		}
	}
	return true
}

// strippedImage takes an image from $$done. Where the event has no such document, it yields nothing to merge.
func strippedImage(index int, original string) bson.D {
	return cond(isObject(original), op("$arrayElemAt", "$$done", index), remove)
}

// updatedPairs is updatedFields as {k, v} pairs, or null. Rebuilding an object
// would merge keys that repeat, so such an update is left to the sidecar.
func updatedPairs() bson.D {
	const fields = "$updateDescription.updatedFields"
	distinct := op("$eq", op("$size", "$$all"), op("$size", op("$setUnion", "$$all.k")))
	return cond(fields, let("all", op("$objectToArray", fields), cond(distinct, "$$all", nil)), nil)
}

// nestPair makes a document of the updated field in $$pair: {k: "a.0.b", v: 1} becomes {a: [{b: 1}]}.
func nestPair() bson.D {
	object := func(name, value expr) bson.D {
		return op("$arrayToObject", bson.A{bson.D{field("k", name), field("v", value)}})
	}
	inner := reduce(op("$reverseArray", op("$slice", "$$parts", 1, maxKeyParts)), "$$pair.v",
		cond(isNumber("$$this"), bson.A{"$$value"}, object("$$this", "$$value")))
	return let("parts", keyParts("$$pair.k"), object(op("$first", "$$parts"), inner))
}

// unnest takes the value of $$pair back out of what nestPair made: {a: [{b: 1}]} becomes 1. The result is missing if
// the rules have removed the value, or anything around it.
func unnest(nested expr) bson.D {
	return reduce(keyParts("$$pair.k"), nested, firstOf([]branch{
		{isArray("$$value"), op("$first", "$$value")},
		{isObject("$$value"), let("only", op("$first", op("$objectToArray", "$$value")), "$$only.v")},
	}, "$$value"))
}

// matchingEntries lists the indexes of the entries that apply to the event. MongoDB finds a literal name by hash, so
// that hundreds cost no more than one.
func matchingEntries(entries []rules.Entry) bson.D {
	var names []string
	var numbers [][]int // for each of names, its entries
	var lists []expr
	for i, e := range entries {
		if !e.Pattern.Literal() {
			lists = append(lists, cond(inNamespace(e.Pattern), literal([]int{i}), literal(bson.A{})))
			continue
		}
		if at := slices.Index(names, e.Pattern.String()); at >= 0 {
			numbers[at] = append(numbers[at], i)
		} else {
			names = append(names, e.Pattern.String())
			numbers = append(numbers, []int{i})
		}
	}
	if names != nil {
		// A name that is not found has the index -1, which picks the empty list at the end.
		index := op("$indexOfArray", literal(names), op("$concat", "$ns.db", ".", "$ns.coll"))
		lists = append(lists, op("$arrayElemAt", literal(append(numbers, []int{})), index))
	}
	return op("$concatArrays", lists...)
}

// applyNumbered strips $$value by the entry whose index is $$this, which it finds by binary search. first is the index
// of entries[0].
func applyNumbered(entries []rules.Entry, first int) expr {
	if len(entries) == 1 {
		return let("whole", "$$value", strip(entries[0].Redaction, "$$whole"))
	}
	half := len(entries) / 2
	return cond(op("$lt", "$$this", first+half),
		applyNumbered(entries[:half], first),
		applyNumbered(entries[half:], first+half))
}
