package transform

import (
	"slices"

	"tailrace/internal/event"
	"tailrace/internal/rawbson"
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
	// publishWithoutDocument is for a change to a selected document that a lookup found outside the selection, where
	// a later change has put it.
	publishWithoutDocument
	// leave tells consumers to remove a document that is no longer selected.
	leave
)

// outcomeOf keeps a downstream copy equal to the selected documents. after may be from a lookup, and so from a later
// time. touched says that the change wrote a field that where tests, so it may have moved the document in or out.
func outcomeOf(op event.Op, after, before verdict, touched bool) outcome {
	switch {
	case op == event.Delete && before != outside:
		return publish
	case op == event.Delete, !touched && before == outside:
		return discard
	case after == inside:
		return publish
	case !touched && before == inside:
		return publishWithoutDocument
	case touched && before != outside:
		return leave
	}
	return discard
}

// judge returns what where makes of an event. It reports false if the event lacks MongoDB's judgement.
func (e *pendingEvent) judge() (_ outcome, judged bool) {
	if e.collection.rules.Where == "" || e.documentKey == nil {
		return publish, true
	}
	touched, judged := e.judgement.Lookup(event.JudgedTouched).BooleanOK()
	after := verdictOf(e.judgement.Lookup(event.JudgedAfter).BooleanOK())
	if e.found != nil && e.lacksDocument() {
		after = verdictOf(e.found.Selected, true)
	}
	return outcomeOf(e.op, after, e.verdictBefore(), touched), judged
}

func (e *pendingEvent) verdictBefore() verdict {
	return verdictOf(e.judgement.Lookup(event.JudgedBefore).BooleanOK())
}

// applyWhere changes an event that is to be published as its outcome demands.
func applyWhere(change *event.Change, decided outcome) {
	head, _, tail := rawbson.Cut(change.Fields, event.JudgementField)
	change.Fields = slices.Concat(head, tail)
	switch decided {
	case publishWithoutDocument:
		change.Fields = withDocument(new(rawbson.Scratch), change.Fields, nil)
	case leave:
		origin := change.Fields
		*change = change.AsLeave()
		change.Origin = origin
	case publish, discard:
	}
}
