package checkpoint

import (
	"maps"
	"slices"
)

const maxAbsentSinks = 32

// AbsentSink is a sink that has been left out. When it is back, its broker may no longer have a message that says where
// it stopped, and it would pass for a new sink that has missed nothing.
type AbsentSink struct {
	Last Sink `json:"last"`
	// OwedCopy says that it was still waiting for a snapshot, or had a gap.
	OwedCopy bool `json:"owedCopy,omitempty"`
}

// removeSink notes that a sink is absent, and drops the work that was for it alone.
func (r *Record) removeSink(name string) {
	last := r.Sinks[name]
	hasJob := slices.ContainsFunc(r.Snapshots, func(j SnapshotJob) bool { return j.Sinks.Has(name) && j.isOwed() })
	hasGap := slices.ContainsFunc(r.Gaps, func(g Gap) bool { return g.IsOpen() && g.Sinks.Has(name) })
	if !last.Unopened.Ever {
		if r.AbsentSinks == nil {
			r.AbsentSinks = map[string]AbsentSink{}
		}
		r.AbsentSinks[name] = AbsentSink{Last: last, OwedCopy: hasJob || hasGap}
	}
	delete(r.Sinks, name)

	isItsOwn := func(m Marker) bool { return m.Sink == name }
	r.Markers = slices.DeleteFunc(r.Markers, isItsOwn)
	r.PromisedEnds = slices.DeleteFunc(r.PromisedEnds, isItsOwn)
	r.releaseFromPoisons([]string{name})
	for i := range r.Snapshots {
		r.Snapshots[i].dropSink(name)
	}
	for i := range r.Gaps {
		gap := &r.Gaps[i]
		if !gap.Sinks.Has(name) || gap.Sinks == nil && len(r.Sinks) == 0 {
			continue
		}
		r.closeAnnouncement(gap)
		if rest := except(gap.Sinks, []string{name}); len(rest) > 0 {
			gap.Sinks = rest
		}
		if gap.IsOpen() {
			r.closeIfRepaired(gap, "the sink "+name+" was removed")
		}
	}
}

// dropSink takes a sink out of a job. If it was the last, the job ends, and no marker is due.
func (j *SnapshotJob) dropSink(name string) {
	if j.Sinks.Only() == name && j.isOwed() {
		j.RetryNamespaces = nil
		if !j.Ended() {
			j.State = Cancelled
			j.Current = CollectionProgress{}
			j.Filter = nil
		}
	}
	if j.isOwed() {
		j.keepFor(func(sink string) bool { return sink != name })
	}
}

func (r *Record) forgetLongAbsentSinks() {
	for len(r.AbsentSinks) > maxAbsentSinks {
		longestGone := slices.MinFunc(slices.Sorted(maps.Keys(r.AbsentSinks)), func(a, b string) int {
			return r.AbsentSinks[a].Last.Position.Compare(r.AbsentSinks[b].Last.Position)
		})
		delete(r.AbsentSinks, longestGone)
	}
	maps.DeleteFunc(r.Views, func(name string, _ View) bool {
		_, configured := r.Sinks[name]
		_, absent := r.AbsentSinks[name]
		return !configured && !absent
	})
}
