package snapshot

import (
	"maps"

	"tailrace/internal/event"
)

// changeLog says when a collection's documents last changed, as far back as a page that is being read needs.
type changeLog struct {
	namespace event.Namespace
	documents map[uint64]event.Time
	// all is when any of them may have changed: at a drop or a rename, or when they were too many to remember.
	all event.Time
}

func (l *changeLog) note(c changed, at event.Time) {
	const most = 100_000
	switch {
	case c.namespace != l.namespace:
	case c.document == 0 || len(l.documents) >= most:
		l.all = at
		clear(l.documents)
	default:
		l.documents[c.document] = at
	}
}

// changedAfter reports whether a document may have changed after a time.
func (l *changeLog) changedAfter(document uint64, at event.Time) bool {
	return max(l.all, l.documents[document]) > at
}

// forget is for when nothing from before a time is being read.
func (l *changeLog) forget(upTo event.Time) {
	maps.DeleteFunc(l.documents, func(_ uint64, at event.Time) bool { return at <= upTo })
}
