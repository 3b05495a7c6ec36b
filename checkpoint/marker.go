package checkpoint

import (
	"slices"

	"tailrace/internal/event"
)

// Marker is a snapshot_begin, snapshot_end or gap message for one sink.
//
// A change that a crash interrupts is read from the oplog again. A marker is in no oplog, so it is stored here, with
// its position, before it is published. After a crash the sink's tail then shows whether it got there. Publishing
// first and storing afterwards would repeat it, and a repeated snapshot_begin makes a consumer forget which documents
// it has seen.
type Marker struct {
	Sink     string         `json:"sink"`
	Position event.Position `json:"position"`
	// Term is that of the leader which chose the position. A tail from an earlier term can lie past the position
	// without holding the marker.
	Term uint64 `json:"term"`

	// Serial and Time make its event id.
	Serial     string     `json:"serial"`
	Time       event.Time `json:"time"`
	Op         event.Op   `json:"op"`
	Namespaces []string   `json:"namespaces"`
	// ID is the gap's or the snapshot's.
	ID      string     `json:"id"`
	Reason  Reason     `json:"reason"`
	From    event.Time `json:"from,omitzero"`
	To      event.Time `json:"to,omitzero"`
	Partial bool       `json:"partial,omitempty"`
	Count   int64      `json:"count,omitempty"`
	// Unlisted says that a gap may also concern collections that are gone, and whose names nothing has kept.
	Unlisted bool `json:"unlisted,omitempty"`
}

// AddressedTo returns the marker for each sink of a set. For all sinks, that is one marker which names none.
func (m Marker) AddressedTo(sinks SinkSet) []Marker {
	if sinks == nil {
		return []Marker{m}
	}
	markers := make([]Marker, len(sinks))
	for i, name := range sinks {
		markers[i] = m
		markers[i].Sink = name
	}
	return markers
}

// AddMarker stores a marker that has its sink and position.
func (r *Record) AddMarker(m Marker) {
	r.Markers = append(r.Markers, m)
	r.LastMarker = event.Later(r.LastMarker, m.Position)
	if s, configured := r.Sinks[m.Sink]; configured {
		s.LastMarker = event.Later(s.LastMarker, m.Position)
		r.Sinks[m.Sink] = s
	}
}

// MarkersOf returns the markers that some sinks have not acknowledged yet.
func (r *Record) MarkersOf(sinks SinkSet) []Marker {
	return slices.DeleteFunc(slices.Clone(r.Markers), func(m Marker) bool { return !sinks.Has(m.Sink) })
}

// ReplaceMarkers stores these markers in place of those that wait for some sinks.
func (r *Record) ReplaceMarkers(sinks SinkSet, markers []Marker) {
	r.Markers = slices.DeleteFunc(r.Markers, func(m Marker) bool { return sinks.Has(m.Sink) })
	for _, m := range markers {
		r.AddMarker(m)
	}
}

// PromiseEnds stores the snapshot_end markers of a copy that no job describes. They have no positions yet. If a
// session finds any for its sinks at its start, it publishes them.
func (r *Record) PromiseEnds(ends []Marker) { r.PromisedEnds = append(r.PromisedEnds, ends...) }

// HasPromisedEnds reports whether TakePromisedEnds would return any.
func (r *Record) HasPromisedEnds(sinks []string) bool {
	return slices.ContainsFunc(r.PromisedEnds, func(m Marker) bool { return slices.Contains(sinks, m.Sink) })
}

// TakePromisedEnds removes and returns those of some sinks. The caller must add them as markers in the same write.
func (r *Record) TakePromisedEnds(sinks []string) (taken []Marker) {
	var kept []Marker
	for _, m := range r.PromisedEnds {
		if slices.Contains(sinks, m.Sink) {
			taken = append(taken, m)
		} else {
			kept = append(kept, m)
		}
	}
	r.PromisedEnds = kept
	return taken
}
