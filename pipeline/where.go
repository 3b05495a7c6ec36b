package pipeline

import (
	"slices"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"tailrace/internal/event"
	"tailrace/internal/rawbson"
	"tailrace/pipeline/redact"
)

// verdict says whether a collection's where selects a document.
type verdict int

const (
	noDocument verdict = iota
	outside
	inside
)

func verdictOf(selected, known bool) verdict {
	switch {
	case !known:
		return noDocument
	case selected:
		return inside
	}
	return outside
}

// outcome is what becomes of an event under where.
type outcome int

const (
	discard outcome = iota
	publish
	// publishBare is for a change to a selected document that a lookup found
	// outside, where a later change has put it.
	publishBare
	leave
)

// decide keeps a downstream copy equal to the selected documents. after may be
// from a lookup, and so from a later moment. touched says that the change may
// have moved the document in or out.
func decide(op event.Op, after, before verdict, touched bool) outcome {
	switch {
	case op == event.Delete && before != outside:
		return publish
	case op == event.Delete, !touched && before == outside:
		return discard
	case after == inside:
		return publish
	case !touched && before == inside:
		return publishBare
	case touched && before != outside:
		return leave
	}
	return discard
}

// applyWhere changes an event as its outcome demands, and reports whether it
// is still wanted.
func applyWhere(change *event.Change, in *incoming) (bool, error) {
	touched, judged := in.judgement.Lookup(event.JudgedTouched).BooleanOK()
	if !judged {
		return false, unredactable(*change, redact.ErrMalformed)
	}
	after := verdictOf(in.judgement.Lookup(event.JudgedAfter).BooleanOK())
	if in.found != nil {
		after = verdictOf(in.found.Selected, true)
	}
	head, _, tail := rawbson.Cut(change.Fields, event.JudgementField)
	change.Fields = slices.Concat(head, tail)

	switch decide(change.Op, after, verdictOf(in.judgement.Lookup(event.JudgedBefore).BooleanOK()), touched) {
	case discard:
		return false, nil
	case publishBare:
		change.Fields = withDocument(change.Fields, nil)
	case leave:
		rest := rawbson.Without(change.Fields, "operationType", "fullDocument", "fullDocumentBeforeChange", "updateDescription", "changedFields")
		change.Op, change.Fields = event.Leave, append(bsoncore.AppendStringElement(nil, "operationType", string(event.Leave)), rest...)
	case publish:
	}
	return true, nil
}
