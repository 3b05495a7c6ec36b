package stages

import (
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"tailrace/internal/rules"
)

// The fields of what Documents yields.
const (
	FoundID       = "id"
	FoundDocument = "document"
	FoundSelected = "selected"
)

// Documents returns the stage that redacts a collection's own documents as a Plan does those in its events, and says
// whether where selects each. With drop = ["ssn"] and no where, {_id: 1, name: "Ann", ssn: "123"} becomes
// {document: {_id: 1, name: "Ann"}, selected: true}.
//
// FoundID is there only if a rule may have changed the document's _id. A second copy of a large one would take the
// result over 16 MB.
func Documents(c rules.Collection) bson.D {
	c.Redaction = serverShare(c.Redaction)
	fields := bson.D{field(FoundDocument, redactedRoot(c)), field(FoundSelected, selects(c.Where, "$$ROOT"))}
	startsWithWildcard := func(path rules.Path) bool { return path.Segments()[0] == rules.Wildcard }
	if slices.ContainsFunc(c.Redaction.Paths(rules.Drop), startsWithWildcard) {
		fields = append(fields, field(FoundID, cond(isObject("$_id"), "$_id", remove)))
	}
	return doc("$replaceWith", fields)
}

// PlainDocuments returns stages that yield the documents themselves, redacted as by Documents at less cost. It reports
// false if the rules need more than a $unset.
func PlainDocuments(c rules.Collection) (_ []bson.D, ok bool) {
	paths, ok := plainDrops([]rules.Entry{{Redaction: serverShare(c.Redaction)}})
	if !ok || c.Where != "" || c.Redaction.KeysOnly {
		return nil, false
	}
	if len(paths) == 0 {
		return nil, true
	}
	return []bson.D{doc("$unset", paths)}, true
}

func redactedRoot(c rules.Collection) expr {
	if c.Redaction.KeysOnly {
		return doc("_id", "$_id")
	}
	return strip(c.Redaction, "$$ROOT")
}

// Selected returns the stage that leaves the documents which c's where selects.
func Selected(c rules.Collection) bson.D {
	return doc("$match", doc("$expr", selects(c.Where, "$$ROOT")))
}

// Reaches returns a stage that says, for each path, whether it names a field in a document. No value leaves the
// server. With the paths a.b and c, {a: {b: 1}} becomes {reached: [true, false]}.
func Reaches(paths []rules.Path) bson.D {
	reached := make(bson.A, len(paths))
	for i, path := range paths {
		if path.HasAnyDepth() {
			reached[i] = literal(true) // it may, further down than an expression can look
			continue
		}
		// A path names a field if dropping it changes the document.
		reached[i] = op("$ne", "$$ROOT", new(stripper).object(dropping(path).Start(), "$$ROOT", 0))
	}
	return doc("$replaceWith", doc("reached", reached))
}
