package checkpoint

import "tailrace/internal/event"

// Marker is a snapshot_begin, snapshot_end or gap message for one sink. It is
// stored with its position before it is published, so that after a crash the
// sink's tail shows whether it got there.
type Marker struct {
	Sink     string         `json:"sink"`
	Position event.Position `json:"position"`
	// Term is that of the leader which chose the position. A tail from an earlier
	// term can lie past it without holding it.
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
}

// AddMarker stores a marker that has its position.
func (r *Record) AddMarker(m Marker) {
	r.Markers, r.LastMarker = append(r.Markers, m), event.Later(r.LastMarker, m.Position)
}
