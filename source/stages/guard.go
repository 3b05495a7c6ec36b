package stages

import (
	"go.mongodb.org/mongo-driver/v2/bson"

	"tailrace/internal/event"
)

// largestField leaves room for the rest of a fragment, which may be 16 KiB over
// MongoDB's limit on a document.
const largestField = 16<<20 + 8<<10

// guardSize removes each field that cannot be sent even in a fragment of its
// own, and names it in event.TooLargeField.
func guardSize() []bson.D {
	// $bsonSize fails on what is too large, so a description is measured in parts.
	parts := func(list expr) expr {
		return op("$sum", mapOver(op("$ifNull", list, bson.A{}), "part", op("$bsonSize", doc("part", "$$part"))))
	}
	description := op("$add", parts(op("$objectToArray", "$updateDescription.updatedFields")),
		parts("$updateDescription.removedFields"), parts("$updateDescription.truncatedArrays"))
	size := func(path string) expr { return op("$ifNull", op("$bsonSize", path), 0) }
	// Each fragment has the token, which has the key in hex.
	room := op("$subtract", largestField, op("$multiply", 2, size("$documentKey")))

	var names []expr
	var fields bson.D
	for _, f := range []bson.E{
		field("updateDescription", description), field("fullDocument", size("$fullDocument")),
		field("fullDocumentBeforeChange", size("$fullDocumentBeforeChange")),
	} {
		names = append(names, cond(op("$gt", f.Value, room), bson.A{f.Key}, bson.A{}))
		fields = append(fields, field(f.Key, cond(op("$in", f.Key, "$"+event.TooLargeField), remove, "$"+f.Key)))
	}
	fields = append(fields, field(event.TooLargeField, cond(op("$size", "$"+event.TooLargeField), "$"+event.TooLargeField, remove)))
	return []bson.D{doc("$set", doc(event.TooLargeField, op("$concatArrays", names...))), doc("$set", fields)}
}
