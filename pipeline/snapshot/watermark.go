package snapshot

import (
	"slices"

	"tailrace/internal/event"
)

// Watermark is how far the stream has been passed to the outputs. It is the place where the next row or marker goes.
//
// Say that the watermark is at cluster time T. Every event before T has been passed on, and perhaps some at T itself:
// one time can have many events, and there is no telling whether more will come. So a page is read as of T-1. Its rows
// are then right at the watermark for every document but those that have changed at T, which the watermark remembers.
type Watermark struct {
	position event.Position
	// changed has what has changed at the position's own time. overflowed says that it was too much to remember.
	changed    []changed
	overflowed bool
	// lastAssigned is the furthest position that any sink started at, or was given a row or a marker at.
	lastAssigned event.Position
	// furthestEvent is the last event that some sink already had when the cursor started.
	furthestEvent event.Position
	// log, unless it is nil, gets every change too.
	log *changeLog
}

// changed is a document, or a whole collection if document is zero.
type changed struct {
	namespace event.Namespace
	document  uint64
}

// NewWatermark returns the watermark of a cursor which starts at from's time. furthest is the start of the sink that
// is most ahead.
func NewWatermark(from, furthest event.Position) *Watermark {
	furthestEvent := furthest
	furthestEvent.Count = 0 // rows and markers are not in the oplog, so the cursor never passes them
	return &Watermark{position: from.StartOfTime(), lastAssigned: furthest, furthestEvent: furthestEvent}
}

// Position returns the last event's position, or a later one without a token.
func (w *Watermark) Position() event.Position { return w.position }

// ReadTime is the cluster time as of which documents are read.
func (w *Watermark) ReadTime() event.Time { return w.position.Time - 1 }

// AdvanceTo says that every event before a time has been passed on.
func (w *Watermark) AdvanceTo(at event.Time) {
	w.advance(event.Position{Generation: w.position.Generation, Time: at})
}

func (w *Watermark) advance(to event.Position) {
	if to.Time > w.position.Time {
		w.changed = w.changed[:0]
		w.overflowed = false
	}
	w.position = event.Later(w.position, to)
}

// Pass moves the watermark past an event, whether that is published or not.
func (w *Watermark) Pass(change *event.Change) {
	w.advance(change.Position)
	w.remember(changed{namespace: change.Namespace, document: change.Document})
	if change.Op == event.Rename {
		w.remember(changed{namespace: change.RenamedTo})
	}
}

// PassEnd moves the watermark past all events at its time.
func (w *Watermark) PassEnd(end event.Position) { w.advance(end) }

func (w *Watermark) remember(c changed) {
	const most = 10_000
	if w.log != nil {
		w.log.note(c, w.position.Time)
	}
	w.overflowed = len(w.changed) == most
	if !w.overflowed {
		w.changed = append(w.changed, c)
	}
}

// logChanges returns a log of a collection's changes from the watermark's own time on. It replaces any earlier one.
func (w *Watermark) logChanges(ns event.Namespace) *changeLog {
	w.log = &changeLog{namespace: ns, documents: map[uint64]event.Time{}}
	for _, c := range w.changed {
		w.log.note(c, w.position.Time)
	}
	if w.overflowed {
		w.log.all = w.position.Time
	}
	return w.log
}

func (w *Watermark) stopLogging() { w.log = nil }

// Assign returns the position for the next row: the watermark's own, with a higher count than any before.
func (w *Watermark) Assign() event.Position {
	w.lastAssigned = event.Later(w.position, w.lastAssigned).Next()
	return w.lastAssigned
}

// Reserve says that a marker has a position, so that later rows come after it.
func (w *Watermark) Reserve(position event.Position) {
	w.lastAssigned = event.Later(w.lastAssigned, position)
}

// LastAssigned returns the position of the last row or marker, or the furthest sink's start if that is later.
func (w *Watermark) LastAssigned() event.Position { return w.lastAssigned }

// caughtUp reports whether the cursor has passed every event that some sink already has. Until then, a row would be
// older than the changes before it in that sink.
func (w *Watermark) caughtUp() bool { return w.position.Compare(w.furthestEvent) >= 0 }

// hasRows reports whether some sink may have a row or a marker at the watermark's own time.
func (w *Watermark) hasRows() bool {
	return w.lastAssigned.Count > 0 && w.lastAssigned.Compare(w.position.StartOfTime()) > 0
}

// hasChanged reports whether anything in a collection may have changed at the watermark's own time.
func (w *Watermark) hasChanged(ns event.Namespace) bool {
	return w.overflowed || slices.ContainsFunc(w.changed, func(c changed) bool { return c.namespace == ns })
}

// allMayHaveChanged reports whether a collection was dropped or renamed at the watermark's own time, or had more
// changes there than are remembered.
func (w *Watermark) allMayHaveChanged(ns event.Namespace) bool {
	return w.overflowed || slices.Contains(w.changed, changed{namespace: ns})
}

// anyChanged reports whether any of the documents has changed at the watermark's own time.
func (w *Watermark) anyChanged(documents []uint64) bool {
	changed := w.changedDocuments()
	return slices.ContainsFunc(documents, func(document uint64) bool { return changed[document] })
}

func (w *Watermark) changedDocuments() map[uint64]bool {
	changed := make(map[uint64]bool, len(w.changed))
	for _, c := range w.changed {
		changed[c.document] = true
	}
	return changed
}
