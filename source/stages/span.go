package stages

import (
	"cmp"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// Placeholder is the operation of an event that has been reduced to its resume token, so that no rule can fail on it.
const Placeholder = "placeholder"

// Bound is a place among the events. Bounds sort as their events do. One holds a document's key, so it must never be
// logged.
type Bound string

// afterAllDigits sorts after every hex digit.
const afterAllDigits = "~"

// BoundOf returns the place of the event whose resume token has this _data. A token is twice as long as its document's
// key, and a pipeline has room for 16 MB. So a huge one is cut, and stands for all that start in the same way.
func BoundOf(data string) Bound {
	const longest = 2 << 20
	if len(data) > longest {
		return Bound(data[:longest] + afterAllDigits)
	}
	return Bound(data)
}

// Span is the events after one place, up to and including another. An empty bound leaves that end open.
type Span struct{ After, Through Bound }

// stages keeps the rules from the events outside the span. Earlier ones are discarded. Later ones become placeholders,
// as the first of those shows that the span is over, whereas a cursor that discarded them would search to the end of
// the oplog before it answered. An invalidate always passes, because it ends the cursor.
//
// MongoDB moves no later stage in front of a $replaceWith, so that is there even if the end is open.
func (s Span) stages() []bson.D {
	if s == (Span{}) {
		return nil
	}
	notEarlier := anyOf(doc("_id._data", doc("$gt", s.After)), doc("operationType", Invalidate))
	notLater := op("$lte", "$_id._data", cmp.Or(s.Through, afterAllDigits))
	return []bson.D{doc("$match", notEarlier), replaceUnless(op("$or", notLater, isOperation(Invalidate)))}
}

// replaceUnless turns each event for which kept is false into a placeholder.
func replaceUnless(kept expr) bson.D {
	placeholder := bson.D{field("_id", "$_id"), field("operationType", Placeholder)}
	return doc("$replaceWith", cond(kept, "$$ROOT", placeholder))
}

// Trial returns stages that apply the rules to the events in a span, and send only placeholders. They fail if a rule
// does, and not because an event is too large to send.
func (p Plan) Trial(span Span) []bson.D {
	return p.endingIn(span, []bson.D{replaceUnless(isOperation(Invalidate))})
}

// Headers returns stages that send, for each selected event after a place, only what identifies it. No rule is applied.
// A documentKey is left out if it is so large that it may be the reason why its event cannot be sent.
func (p Plan) Headers(after Bound) []bson.D {
	const largestKey = 1 << 20
	header := bson.D{
		field("_id", "$_id"),
		field("operationType", "$operationType"),
		field("clusterTime", "$clusterTime"),
		field("ns", "$ns"),
		field("lsid", "$lsid"),
		field("txnNumber", "$txnNumber"),
		field("documentKey", cond(op("$gt", op("$bsonSize", "$documentKey"), largestKey), remove, "$documentKey")),
	}
	return p.Only(nil).endingIn(Span{After: after}, []bson.D{doc("$replaceWith", header)})
}
