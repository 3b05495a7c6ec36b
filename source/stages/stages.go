// Package stages compiles rules to the aggregation stages that MongoDB runs.
package stages

import (
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"tailrace/internal/event"
	"tailrace/internal/rules"
)

// Stream returns what follows $changeStream. The filters come before redaction,
// which would hide from them the very fields that they test.
func Stream(set *rules.Set) []bson.D { return stream(set, nil) }

// GuardedStream is Stream for getting past a field over 16 MB. It costs MongoDB more.
func GuardedStream(set *rules.Set) []bson.D { return stream(set, guardSize()) }

func stream(set *rules.Set, guard []bson.D) []bson.D {
	return slices.Concat(
		selectEvents(set),
		unwantedImages(set),
		literalMatch(set.Match),
		judge(set.Where),
		ignoreUpdates(set.Ignored),
		guard,
		redactEvents(set),
		// Always there: without it 6.0 writes another version of the token.
		[]bson.D{doc("$changeStreamSplitLargeEvent", bson.D{})},
	)
}

// The fields of what Documents yields.
const (
	FoundID       = "id"
	FoundDocument = "document"
	FoundSelected = "selected"
)

// Documents returns the stage that does to a collection's own documents what
// Stream does to those in its events.
func Documents(c rules.Collection) bson.D {
	return doc("$replaceWith", bson.D{
		field(FoundID, "$_id"), field(FoundDocument, redactedRoot(c)), field(FoundSelected, selects(c.Where, "$$ROOT")),
	})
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

// Reaches returns a stage that yields {reached: [bool]} for each document:
// whether each path names a field in it. No value leaves the server.
func Reaches(paths []rules.Path) bson.D {
	reached := make(bson.A, len(paths))
	for i, path := range paths {
		only := rules.NewRedaction([]rules.Path{path}, nil, nil, nil, false)
		reached[i] = op("$ne", "$$ROOT", strip(only, "$$ROOT"))
	}
	return doc("$replaceWith", doc("reached", reached))
}

// unwantedImages removes what the cursor fetches only for other collections' sake.
func unwantedImages(set *rules.Set) []bson.D {
	var fields bson.D
	unwanted := func(mode event.ImageMode) bool {
		return mode == event.ImageOff || mode == event.ImageLookup && set.Cursor.After != event.ImageLookup
	}
	if set.Cursor.After != event.ImageOff && set.After.Any(unwanted) {
		drop := op("$and", isOperation(event.Update), bySetting(set.After, func(mode event.ImageMode) expr { return unwanted(mode) }))
		fields = append(fields, field("fullDocument", cond(drop, remove, "$fullDocument")))
	}
	if set.Cursor.Before != event.ImageOff && set.Before.Any(unwanted) {
		drop := bySetting(set.Before, func(mode event.ImageMode) expr { return unwanted(mode) })
		fields = append(fields, field("fullDocumentBeforeChange", cond(drop, remove, "$fullDocumentBeforeChange")))
	}
	if fields == nil {
		return nil
	}
	return []bson.D{doc("$set", fields)}
}

func isOperation(operation event.Op) bson.D { return op("$eq", "$operationType", operation) }
