package stages

import (
	"regexp"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"

	"tailrace/internal/event"
	"tailrace/internal/rules"
)

// judge adds event.JudgementField, and discards the events that it rules out
// whatever a later lookup finds. The pipeline decides on the rest.
func judge(setting rules.Setting[rules.Where]) []bson.D {
	if len(setting.Choices) == 0 {
		return nil
	}
	judgement := bySetting(setting, func(where rules.Where) expr {
		if where == "" {
			return remove
		}
		image := func(path string) expr { return cond(isObject(path), selects(where, path), remove) }
		return bson.D{
			field(event.JudgedAfter, image("$fullDocument")),
			field(event.JudgedBefore, image("$fullDocumentBeforeChange")),
			field(event.JudgedTouched, op("$or", isOperation(event.Replace), touches(where))),
		}
	})
	const prefix = event.JudgementField + "."
	after, before, touched := prefix+event.JudgedAfter, prefix+event.JudgedBefore, prefix+event.JudgedTouched
	return []bson.D{
		doc("$set", doc(event.JudgementField, cond("$documentKey", judgement, remove))),
		doc("$match", op("$nor",
			bson.D{field(after, false), field("operationType", event.Insert)},
			bson.D{field(before, false), field(after, false)},
			bson.D{field(before, false), field(touched, false)},
			bson.D{field(after, false), field(touched, false), field(before, doc("$exists", false))},
		)),
	}
}

// selects is true for a document that has, at each path, one of the values, or
// an array with one of them.
func selects(where rules.Where, document string) expr {
	all := []expr{true}
	for _, c := range where.Conditions() {
		// Each array on the way adds a level of nesting.
		values := expr(bson.A{document + "." + string(c.Path)})
		for range c.Path.Segments() {
			values = reduce(values, bson.A{}, op("$concatArrays", "$$value", cond(isArray("$$this"), "$$this", bson.A{"$$this"})))
		}
		allowed := literal(bson.RawValue{Type: bson.TypeArray, Value: c.Values})
		all = append(all, op("$anyElementTrue", mapOver(values, "one", op("$and", op("$in", "$$one", allowed), sameBytes("$$one", allowed)))))
	}
	return op("$and", all...)
}

// sameBytes is true unless value is a string that only a collation finds among
// the allowed ones.
func sameBytes(value string, allowed expr) expr {
	equal := cond(isType("$$text", "string"), sameText("$$text", value), false)
	return cond(isType(value, "string"), op("$anyElementTrue", mapOver(allowed, "text", equal)), true)
}

// touches is true for an update at, above or below any of where's paths.
func touches(where rules.Where) expr {
	var patterns []string
	for _, c := range where.Conditions() {
		pattern := `(?:\.|\z)`
		for i, segment := range slices.Backward(c.Path.Segments()) {
			if pattern = regexp.QuoteMeta(segment) + pattern; i > 0 {
				pattern = `(?:\.[0-9]+)*(?:\z|\.` + pattern + `)`
			}
		}
		patterns = append(patterns, "^"+pattern)
	}
	return op("$anyElementTrue", mapOver(changedKeys(), "key", regexMatch("$$key", strings.Join(patterns, "|"))))
}

// changedKeys is every dotted key in an update, and is empty for other events.
func changedKeys() bson.D {
	member := func(name string, otherwise expr) bson.D { return op("$ifNull", "$updateDescription."+name, otherwise) }
	return op("$concatArrays",
		mapOver(op("$objectToArray", member("updatedFields", literal(bson.D{}))), "pair", "$$pair.k"),
		member("removedFields", bson.A{}),
		member("truncatedArrays.field", bson.A{}))
}

// ignoreUpdates discards an update whose every key is at or below an ignored path.
func ignoreUpdates(setting rules.Setting[rules.Ignored]) []bson.D {
	if len(setting.Choices) == 0 {
		return nil
	}
	ignored := bySetting(setting, func(ignored rules.Ignored) expr {
		matches := []expr{false}
		for _, path := range ignored.Paths() {
			matches = append(matches, regexMatch("$$key", path.Regexp()))
		}
		return let("keys", changedKeys(),
			op("$and", op("$size", "$$keys"), op("$allElementsTrue", mapOver("$$keys", "key", op("$or", matches...)))))
	})
	return []bson.D{doc("$match", doc("$expr", cond(isOperation(event.Update), op("$not", ignored), true)))}
}
