package checkpoint

import (
	"cmp"
	"maps"
	"slices"

	"tailrace/internal/event"
)

// Sink is what is known about one broker.
type Sink struct {
	// Address is where the broker was, and Identity tells its stream from a later one at the same address.
	Address  string `json:"address"`
	Identity string `json:"identity"`
	// Origin is where the sink began or last skipped to, and so where it starts over if it loses everything.
	Origin event.Position `json:"origin"`
	// Position is what the broker has acknowledged, and Sequence the broker's own count at that point.
	Position event.Position `json:"position"`
	Sequence uint64         `json:"sequence"`

	// RecheckFrom is the time of the first event whose document may still have to be read again, though the sink has
	// the event. Its cursor starts no later. It is zero unless the source is sharded.
	RecheckFrom event.Time `json:"recheckFrom,omitzero"`
	// LastMarker is the position of its newest marker. If it falls back before that, it has lost messages which the
	// oplog cannot bring back.
	LastMarker event.Position `json:"lastMarker,omitzero"`
	// Unopened is set while other sinks go on, and no leader has been able to read this one's tail.
	Unopened Unopened `json:"unopened,omitzero"`
}

// Unopened keeps what the record said when the others went on without a sink. Its tail is compared with that once it
// can be read, as the rest of the record has moved on by then.
type Unopened struct {
	Is bool `json:"is"`
	// Version was the record's CommittedVersion, and Scope that of its LastSeenEvent.
	Version uint64 `json:"version"`
	Scope   string `json:"scope,omitempty"`
	// Ever says that the sink has never been opened under this record, and FirstRun that no other had been either.
	Ever     bool `json:"ever,omitempty"`
	FirstRun bool `json:"firstRun,omitempty"`
	// TailCountsUntil is set if the stream has started over since. A tail of its generation, up to its time, still
	// has changes that the sink must not get again.
	TailCountsUntil event.Position `json:"tailCountsUntil,omitzero"`
}

// ReadFrom is where a cursor for the sink has to start.
func (s Sink) ReadFrom() event.Time {
	return min(s.Position.Time, cmp.Or(s.RecheckFrom, s.Position.Time))
}

func (s Sink) mapPositions(change func(event.Position) event.Position) Sink {
	s.Origin = change(s.Origin)
	s.Position = change(s.Position)
	s.LastMarker = change(s.LastMarker)
	return s
}

// Acknowledged is how far a sink has got.
type Acknowledged struct {
	Position event.Position
	Sequence uint64
	// RecheckFrom says that no event before it has left a document in doubt.
	RecheckFrom event.Time
	// Page is the last one that it has of a collection's copy. SaveProgress takes those of all sinks at once.
	Page CollectionProgress
}

// Acknowledge stores how far a sink has got, and forgets the markers that it has.
func (r *Record) Acknowledge(name string, acked Acknowledged) {
	s, configured := r.Sinks[name]
	if !configured {
		return
	}
	s.Position = acked.Position
	s.Sequence = acked.Sequence
	if s.RecheckFrom != 0 {
		// A later event may be what has settled a document's state, and the sink may not have that event yet. So the
		// time never passes its position.
		s.RecheckFrom = min(max(s.RecheckFrom, acked.RecheckFrom), s.Position.Time)
	}
	r.Sinks[name] = s
	r.Markers = slices.DeleteFunc(r.Markers, func(m Marker) bool {
		return m.Sink == name && s.Position.Compare(m.Position) >= 0
	})
	r.followSlowestSink()
}

// SetSinks stores the states of some sinks. configured names all that there are from now on.
func (r *Record) SetSinks(states map[string]Sink, configured []string) {
	before := r.SinkNames()
	for _, name := range except(before, configured) {
		r.removeSink(name)
	}
	if stay := r.SinkNames(); len(stay) > 0 && len(except(configured, stay)) > 0 {
		r.keepWorkAmong(stay)
	}
	for i := range r.Snapshots {
		// A copy may have been asked for before any sink was known.
		for _, name := range except(r.Snapshots[i].Sinks, configured) {
			r.Snapshots[i].dropSink(name)
		}
	}
	if r.Sinks == nil {
		r.Sinks = map[string]Sink{}
	}
	maps.Copy(r.Sinks, states)
	for name, state := range states {
		if !state.Unopened.Ever {
			delete(r.AbsentSinks, name)
		}
	}
	r.forgetLongAbsentSinks()
	r.followSlowestSink()
}

// keepWorkAmong makes the gaps and jobs that are for all sinks name the present ones, before others are added. A new
// sink has not missed what the gaps are about, and gets its own copy.
func (r *Record) keepWorkAmong(sinks SinkSet) {
	for i := range r.Gaps {
		if gap := &r.Gaps[i]; gap.Sinks == nil && (gap.IsOpen() || gap.Unannounced) {
			gap.Sinks = sinks
		}
	}
	for i := range r.Snapshots {
		job := &r.Snapshots[i]
		if job.Sinks == nil && (job.State == Running || job.isAutomatic() && job.isOwed()) {
			job.Sinks = sinks
		}
	}
}

// followSlowestSink moves the checkpoint.
func (r *Record) followSlowestSink() {
	first := true
	for _, s := range r.Sinks {
		if first || s.Position.Compare(r.Position) < 0 {
			r.Position = s.Position
		}
		first = false
	}
	r.forgetPassedPoisons()
}

// Furthest returns the position of the sink that is most ahead.
func (r *Record) Furthest() event.Position {
	furthest := r.Position
	for _, s := range r.Sinks {
		furthest = event.Later(furthest, s.Position)
	}
	return furthest
}
