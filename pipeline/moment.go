package pipeline

import (
	"slices"

	"tailrace/internal/event"
)

// moment is how far the reader is, with what has changed at that very cluster
// time. A snapshot reads as of the time before, so its rows are right at this
// position for every document but those.
type moment struct {
	event.Position
	touched []touch
	// crowded says that there were too many changes to remember.
	crowded bool
}

// touch is a change to a document, or to the whole collection if that is zero.
type touch struct {
	namespace event.Namespace
	document  uint64
}

func (m *moment) advance(to event.Position) {
	if to.Time > m.Time {
		m.touched, m.crowded = m.touched[:0], false
	}
	m.Position = event.Later(m.Position, to)
}

func (m *moment) touch(ns event.Namespace, document uint64) {
	const maxTouches = 10_000
	if m.crowded = len(m.touched) == maxTouches; !m.crowded {
		m.touched = append(m.touched, touch{ns, document})
	}
}

func (m *moment) touches(ns event.Namespace) bool {
	return m.crowded || slices.ContainsFunc(m.touched, func(t touch) bool { return t.namespace == ns })
}

// documents returns those of a collection that have changed, or false if any may have.
func (m *moment) documents(ns event.Namespace) (map[uint64]bool, bool) {
	changed := map[uint64]bool{}
	for _, t := range m.touched {
		if t.namespace == ns {
			changed[t.document] = true
		}
	}
	return changed, !m.crowded && !changed[0]
}
