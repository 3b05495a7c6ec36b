package checkpoint

import (
	"crypto/rand"
	"maps"
	"slices"
	"strings"

	"tailrace/internal/event"
	"tailrace/internal/rules"
)

// Record is all that a pipeline remembers. Other packages read its fields, and change it only through its methods,
// inside Leader.Commit or Client.Update. The JSON names are the stored format, so they stay when a field is renamed.
//
// It has four counters. Version counts writes of the record, Lease.Term counts leaders, a position's Generation counts
// the times that the stream started over, and a sink's Sequence is the broker's own count of what it has stored.
type Record struct {
	Name string `json:"name"`
	// Version counts the times that the record was stored.
	Version uint64 `json:"writes"`
	// Salt keys the digest in event ids.
	Salt []byte `json:"salt"`
	// Key is the fingerprint of the redaction key that seals the stored tokens.
	Key    string `json:"key,omitempty"`
	Lease  Lease  `json:"lease"`
	Source Source `json:"source"`
	// Position is the checkpoint: every sink has acknowledged all up to it.
	Position event.Position `json:"position"`
	// Sinks has the configured sinks by name, and is empty until a leader has opened one of them.
	Sinks map[string]Sink `json:"sinks"`

	// CommittedVersion is Version as of the last Leader.Commit. Each stamp in a broker carries it. A stamp with a
	// greater one shows that the record has gone back in time. Version would not show that, as renewals and commands
	// raise it in a restored record too.
	CommittedVersion uint64        `json:"publishing"`
	LastSeenEvent    LastSeenEvent `json:"witness,omitzero"`
	// Watched is what the last leader watched.
	Watched rules.Selection `json:"watched,omitzero"`
	// CopiedInFormat2 is what View.Copied was for every sink. It is empty once the record has been read.
	CopiedInFormat2 rules.Selection `json:"copied,omitzero"`
	Snapshots       []SnapshotJob   `json:"snapshots,omitempty"`
	Gaps            []Gap           `json:"gaps,omitempty"`
	// Markers are those that their sinks have not acknowledged yet.
	Markers []Marker `json:"markers,omitempty"`
	// LastMarker is the position of the newest marker ever made. A sink that was left out before it has missed
	// messages which the oplog cannot bring back.
	LastMarker event.Position `json:"lastMarker,omitzero"`
	// ResetTo is a time that the leader is asked to go on from.
	ResetTo  event.Time   `json:"reset,omitzero"`
	Audit    []AuditEntry `json:"audit,omitempty"`
	Activity Activity     `json:"activity,omitzero"`

	// ResetSkips says that the reset was asked for in order to skip changes, so it must not repeat any.
	ResetSkips bool `json:"resetSkips,omitempty"`
	// AbsentSinks are those that have been left out of the configuration, as they last were.
	AbsentSinks map[string]AbsentSink `json:"absentSinks,omitempty"`
	// PromisedEnds are markers that will be stored in Markers, as soon as the rows before them are acknowledged.
	PromisedEnds []Marker `json:"promisedEnds,omitempty"`
	// Poisons are the changes that sinks have stopped at, and have not passed yet.
	Poisons []Poison `json:"poisons,omitempty"`
	// Views has what each sink, absent ones too, was configured to get when it was last opened.
	Views map[string]View `json:"views,omitempty"`
	// Published is the collections whose documents consumers may hold, as far as the configuration does not say so.
	Published NameSet `json:"published,omitzero"`
	// LastEmptied is the latest time at which a collection was emptied that has since left Published.
	LastEmptied event.Time `json:"lastEmptied,omitzero"`
	// Emptied has the last few of those collections, so that a gap can still name them.
	Emptied []Emptied `json:"emptied,omitempty"`
	// Sweeps are those that have not ended.
	Sweeps []Sweep `json:"sweeps,omitempty"`
	// Unsurveyed has the sinks whose tables may have collections that Published has lost.
	Unsurveyed []string `json:"unsurveyed,omitempty"`
	// RewoundFrom is a time after every message from before the stream last started over. Until the stream is there
	// again, a sweep would take those messages for new ones.
	RewoundFrom event.Time `json:"rewoundFrom,omitzero"`
	// Pauses is replaced, and never changed. That of a sink which is left out stays, for when it is back.
	Pauses []Pause `json:"pauses,omitempty"`
	// KeyFields is kept, by collection, only where MongoDB does not report a refined shard key. It is replaced, and
	// never changed.
	KeyFields map[string]KeyFields `json:"keyFields,omitempty"`
}

// LastSeenEvent is the newest event that was read. A MongoDB whose oplog covers that time and has no event there was
// restored from a backup.
type LastSeenEvent struct {
	Time event.Time `json:"time"`
	// Scope is the collection or database that the stream was opened on. A narrower stream may not see the event.
	Scope string `json:"scope"`
}

// Source identifies the MongoDB deployment that the positions belong to.
type Source struct {
	// ID is empty until a user who may read it has connected.
	ID  string `json:"id"`
	Set string `json:"set"`
}

// SetSource says which MongoDB the positions belong to from now on.
func (r *Record) SetSource(source Source) { r.Source = source }

// SetWatched stores what the leader watches.
func (r *Record) SetWatched(watched rules.Selection) { r.Watched = watched }

// SetLastSeenEvent replaces the last seen event, even with an earlier one.
func (r *Record) SetLastSeenEvent(last LastSeenEvent) { r.LastSeenEvent = last }

// SawEventAt notes that an event was read.
func (r *Record) SawEventAt(at event.Time) { r.LastSeenEvent.Time = max(r.LastSeenEvent.Time, at) }

// RaiseCounters brings a restored record's lease term and version up to those that the brokers have seen.
func (r *Record) RaiseCounters(term, version uint64) {
	r.Lease.Term = max(r.Lease.Term, term)
	r.Version = max(r.Version, version)
}

// RequestReset asks the leader to go on from another time, even if that repeats changes.
func (r *Record) RequestReset(to event.Time) {
	r.ResetTo = to
	r.ResetSkips = false
}

// RequestSkipTo asks the leader to skip the changes before a time. A sink that has passed it by then stays where it is.
func (r *Record) RequestSkipTo(to event.Time) {
	r.ResetTo = to
	r.ResetSkips = true
}

// CompleteReset removes the request for a reset to a time. A request for another time has come since, and stays.
func (r *Record) CompleteReset(to event.Time) {
	if r.ResetTo == to {
		r.RequestReset(0)
	}
}

// clone copies the record's own lists. It shares the lists inside their entries, which are replaced and never changed.
func (r Record) clone() Record {
	r.Sinks = maps.Clone(r.Sinks)
	r.Markers = slices.Clone(r.Markers)
	r.Snapshots = slices.Clone(r.Snapshots)
	r.Gaps = slices.Clone(r.Gaps)
	r.Audit = slices.Clone(r.Audit)
	r.AbsentSinks = maps.Clone(r.AbsentSinks)
	r.Poisons = slices.Clone(r.Poisons)
	r.PromisedEnds = slices.Clone(r.PromisedEnds)
	r.Views = maps.Clone(r.Views)
	r.Sweeps = slices.Clone(r.Sweeps)
	return r
}

// mapSensitive returns a copy in which everything that can hold a document's key or content has been through one of
// the functions. That is how a record is sealed and unsealed.
func (r Record) mapSensitive(position func(event.Position) event.Position, data func([]byte) []byte) Record {
	r = r.clone()
	r.Position = position(r.Position)
	r.LastMarker = position(r.LastMarker)
	for name, s := range r.Sinks {
		r.Sinks[name] = s.mapPositions(position)
	}
	for name, absent := range r.AbsentSinks {
		absent.Last = absent.Last.mapPositions(position)
		r.AbsentSinks[name] = absent
	}
	for i := range r.Markers {
		r.Markers[i].Position = position(r.Markers[i].Position)
	}
	for i := range r.Snapshots {
		job := &r.Snapshots[i]
		job.Filter = data(job.Filter)
		job.Current.Cursor = data(job.Current.Cursor)
	}
	return r
}

// dropOldest removes entries that are disposable, oldest first, until at most limit of those are left.
func dropOldest[T any](entries []T, limit int, disposable func(T) bool) []T {
	seen := 0
	for i, entry := range slices.Backward(entries) {
		if !disposable(entry) {
			continue
		}
		seen++
		if seen > limit {
			entries = slices.Delete(entries, i, i+1)
		}
	}
	return entries
}

// NewID returns a short random name for a gap or a snapshot.
func NewID() string { return strings.ToLower(rand.Text()[:10]) }
