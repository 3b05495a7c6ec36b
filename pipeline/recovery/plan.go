package recovery

import (
	"cmp"
	"log/slog"
	"maps"
	"slices"

	"tailrace/checkpoint"
	"tailrace/internal/event"
	"tailrace/internal/rules"
)

// Plan is how some sinks go on. Nothing may be published under it until Apply's changes are stored.
type Plan struct {
	Source checkpoint.Source
	// Term is the lease term for these sinks' stamps and markers.
	Term uint64
	// Starts has the state that each of them starts in.
	Starts map[string]checkpoint.Sink
	// Markers are the stored ones that their sinks turned out not to have. They are published first.
	Markers []checkpoint.Marker
	Gaps    []checkpoint.Gap
	// NewJobs are snapshots to queue. Restarts are the sinks whose running ones must begin again, as rows on either
	// side of a gap do not make a whole copy.
	NewJobs  []checkpoint.SnapshotJob
	Restarts []string
	// Warnings are for the log, once the plan is stored.
	Warnings []Warning

	version               uint64
	configured            []string
	views                 map[string]checkpoint.View
	retrySnapshots        bool
	published             []string
	publishedIsIncomplete bool
	// opening is nil for sinks that are joining.
	opening *opening
}

// opening is the part of a plan that concerns the whole pipeline, and can be stored only while no sink is publishing.
type opening struct {
	// unopened has the states of the sinks that the plan goes on without.
	unopened       map[string]checkpoint.Sink
	lastSeen       checkpoint.LastSeenEvent
	watched        rules.Selection
	completedReset event.Time
	newTimeline    bool
	// rewoundFrom is for a new timeline.
	rewoundFrom event.Time
}

// Warning is something that a person should know.
type Warning struct {
	Message string
	Attrs   []slog.Attr
}

// Apply makes the plan's changes to a record.
func (p *Plan) Apply(r *checkpoint.Record) {
	r.SetSource(p.Source)
	r.RaiseCounters(p.Term, p.version)
	states := maps.Clone(p.Starts)
	if p.opening != nil {
		maps.Copy(states, p.opening.unopened)
		p.opening.apply(r)
	}
	r.SetSinks(states, p.configured)

	sinks := slices.Sorted(maps.Keys(p.Starts))
	r.ReplaceMarkers(sinks, p.Markers)
	r.SeparateSnapshots(sinks)
	r.RestartSnapshots(p.Restarts)
	r.SetViews(p.views)
	r.ReplaceSweeps(p.Restarts)
	r.NotePublished(p.published...)
	if p.publishedIsIncomplete {
		r.DistrustPublished()
	}
	if p.retrySnapshots {
		r.RetryFailedSnapshots()
	}
	for _, gap := range p.Gaps {
		r.AddGap(gap)
	}
	for _, job := range p.NewJobs {
		r.QueueSnapshot(job)
	}
}

func (o *opening) apply(r *checkpoint.Record) {
	r.SetLastSeenEvent(o.lastSeen)
	r.SetWatched(o.watched)
	r.CompleteReset(o.completedReset)
	if o.newTimeline {
		r.ForgetPoisons()
		r.NoteRewind(o.rewoundFrom)
	}
}

func (d *decision) plan() *Plan {
	record := d.in.Record
	newestTerm, newestVersion := d.newestStamp()
	p := &Plan{
		Source:         checkpoint.Source{ID: cmp.Or(d.in.Cluster.ID, record.Source.ID), Set: d.in.Cluster.Set},
		Term:           record.Lease.Term,
		Starts:         map[string]checkpoint.Sink{},
		Gaps:           slices.Concat(d.gaps, d.collectionGaps),
		NewJobs:        d.newJobs(),
		Restarts:       namesOf(slices.DeleteFunc(d.all(), func(s *sinkState) bool { return !s.discontinuous })),
		Warnings:       slices.Concat(d.warnings, d.resumeWarnings()),
		version:        newestVersion,
		configured:     namesOf(d.all()),
		views:          map[string]checkpoint.View{},
		retrySnapshots: d.in.RetrySnapshots,
		published:      d.published,

		publishedIsIncomplete: d.publishedIsIncomplete,
	}
	// A tail that is newer than the record has two possible causes. If another instance has taken over and written it,
	// storing this plan fails. If storing it succeeds, the lease is ours and the record has gone back in time. Terms
	// must then go on from the brokers' own, or an old tail would look newer than the markers of this session.
	if d.recordIsOutdated() || newestTerm > p.Term {
		p.Term = max(p.Term, newestTerm) + 1
	}
	if !d.in.Joining {
		p.opening = d.opening()
	}
	for _, s := range d.sinks {
		recheckFrom := s.start.ReadFrom()
		s.start.RecheckFrom = 0
		if d.in.Cluster.Sharded() {
			s.start.RecheckFrom = recheckFrom
		}
		p.Starts[s.Name] = s.start
		p.Markers = append(p.Markers, s.missingMarkers(record.Markers, p.Term)...)
	}
	for _, s := range d.underNewViews() {
		p.views[s.Name] = s.view
	}
	return p
}

func (d *decision) opening() *opening {
	record := d.in.Record
	o := &opening{
		unopened:       map[string]checkpoint.Sink{},
		lastSeen:       checkpoint.LastSeenEvent{Scope: d.in.Rules.Scope().String()},
		watched:        d.in.Rules.Watched(),
		completedReset: record.ResetTo,
		newTimeline:    d.newTimeline,
	}
	o.rewoundFrom = max(d.in.Cluster.Latest, record.Furthest().Time) + 1
	if !d.newTimeline && d.scopeHas(record.LastSeenEvent.Scope) {
		o.lastSeen.Time = record.LastSeenEvent.Time
	}
	for _, s := range d.others {
		if d.sourceChanged || d.recordIsOutdated() {
			s.start.Unopened.Version = anyVersion
		}
		o.unopened[s.Name] = s.start
	}
	return o
}

// missingMarkers returns the stored markers that the sink lacks, placed right after its start.
//
// The sink has a marker if its tail is at or past the marker's position, and was written in the marker's term or a
// later one. The term matters because a leader that lost its lease may have published rows at those same positions
// after its successor stored the marker. A marker that moves takes this session's term for the same reason.
func (s *sinkState) missingMarkers(stored []checkpoint.Marker, term uint64) []checkpoint.Marker {
	var missing []checkpoint.Marker
	position := s.start.Position
	for _, m := range stored {
		delivered := s.Stamp.Position.Compare(m.Position) >= 0 && s.Stamp.Term >= m.Term
		if m.Sink != s.Name || delivered {
			continue
		}
		position = position.Next()
		if m.Position != position {
			m.Position = position
			m.Term = term
		}
		// A whole snapshot_end tells consumers to delete what they have not seen, and this broker may have lost rows.
		lostItsTopic := slices.ContainsFunc(s.Tail.Lost, func(ns event.Namespace) bool {
			return slices.Contains(m.Namespaces, ns.String())
		})
		m.Partial = m.Partial || s.mayLackMessages() || lostItsTopic
		missing = append(missing, m)
	}
	return missing
}

// resumeWarnings says what has happened to the record and the sinks since the last session.
func (d *decision) resumeWarnings() []Warning {
	var warnings []Warning
	if d.recordIsOutdated() && !d.firstRun() && !d.newTimeline {
		const restored = "the checkpoint is older than the broker's last message, so it was restored; " +
			"resuming after that message"
		warnings = append(warnings, Warning{Message: restored})
	}
	removed := maps.Clone(d.in.Record.Sinks)
	for _, s := range d.all() {
		delete(removed, s.Name)
		if s.reason != Continues {
			warnings = append(warnings, sinkWarning(s.reason.String(), s.Name, s.start.Position))
		}
	}
	for _, name := range slices.Sorted(maps.Keys(removed)) {
		const gone = "the sink is no longer configured, and the checkpoint no longer waits for it"
		warnings = append(warnings, sinkWarning(gone, name, removed[name].Position))
	}
	return warnings
}

func sinkWarning(message, sink string, position event.Position) Warning {
	attrs := []slog.Attr{slog.String("sink", sink), slog.String("position", position.String())}
	return Warning{Message: message, Attrs: attrs}
}
