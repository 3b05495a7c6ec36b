package checkpoint

import (
	"maps"
	"slices"
	"time"

	"tailrace/internal/event"
	"tailrace/internal/rules"
)

// AddGap stores a gap, or merges it into an open one of its kind. It reports false for an event that was recorded
// before and is being read again, which is not announced a second time.
func (r *Record) AddGap(gap Gap) bool {
	for _, name := range r.EmptiedDuring(gap) {
		if slices.Contains(gap.Namespaces, name) {
			r.NotePublished(name) // consumers may have missed its drop, so a repair must find it
		}
	}
	r.shortenNamespaces(&gap)
	recorded := slices.ContainsFunc(r.Gaps, func(stored Gap) bool { return stored.hasEvent(gap) })
	at := r.mergeTarget(gap)
	switch {
	case recorded && at < 0:
		return false
	case at < 0 || !gap.IsOpen():
		gap.ID = NewID()
		gap.Recorded = time.Now().UTC()
		gap.Unannounced = true
		if gap.IsOpen() {
			gap.Unrepaired = gap.Namespaces
		}
		at = len(r.Gaps)
		r.Gaps = append(r.Gaps, gap)
	default:
		gap.Unannounced = gap.Unannounced && !recorded
		r.Gaps[at].Merge(gap)
	}
	r.shortenNamespaces(&r.Gaps[at])
	r.Gaps = dropOldest(r.Gaps, maxResolvedGaps, func(g Gap) bool { return !g.IsOpen() && !g.Unannounced })
	return !recorded
}

// shortenNamespaces makes a gap that names too many collections concern all that are watched.
func (r *Record) shortenNamespaces(gap *Gap) {
	if len(gap.Namespaces) <= maxGapNamespaces {
		return
	}
	gap.Namespaces = r.watchedPatterns()
	if gap.IsOpen() {
		gap.Unrepaired = gap.Namespaces
		gap.CopiedTo = nil
	}
}

// watchedPatterns returns patterns for all that is watched, few enough for a gap.
func (r *Record) watchedPatterns() []string {
	if len(r.Watched.Include) <= maxGapNamespaces {
		return r.Watched.Include
	}
	var databases []string
	for _, name := range r.Watched.Include {
		databases = append(databases, event.ParseNamespace(name).DB+".*")
	}
	slices.Sort(databases)
	databases = slices.Compact(databases)
	if len(databases) > maxGapNamespaces {
		return []string{"*.*"}
	}
	return databases
}

// SelectsAllWatched reports whether a selection has all that is watched of a pattern.
func (r *Record) SelectsAllWatched(selection rules.Selection, pattern rules.Pattern) bool {
	if selection.Contains(pattern) {
		return true
	}
	watched := slices.DeleteFunc(rules.PatternsOf(r.Watched.Include), func(p rules.Pattern) bool {
		return !p.Overlaps(pattern)
	})
	leftOut := func(p rules.Pattern) bool { return !selection.Contains(p) }
	return len(watched) > 0 && !slices.ContainsFunc(watched, leftOut)
}

// mergeTarget returns the index of the open gap that a new one is merged into, or -1. When too many are open, any with
// the same cause will do, and at last any with the same reason.
func (r *Record) mergeTarget(gap Gap) int {
	find := func(fits func(Gap) bool) int {
		return slices.IndexFunc(r.Gaps, func(stored Gap) bool { return stored.IsOpen() && fits(stored) })
	}
	open := len(r.OpenGaps())
	at := find(func(stored Gap) bool { return stored.canTakeIn(gap) })
	if at < 0 && open >= maxOpenGaps {
		at = find(gap.sameCause)
	}
	if at < 0 && open >= 2*maxOpenGaps {
		at = find(func(stored Gap) bool { return stored.Reason == gap.Reason })
	}
	return at
}

// OpenGaps returns the gaps that need repair, oldest first.
func (r *Record) OpenGaps() []Gap {
	return slices.DeleteFunc(slices.Clone(r.Gaps), func(g Gap) bool { return !g.IsOpen() })
}

// untold returns those of some sinks that are still to get the gap's marker.
func (g Gap) untold(sinks []string) []string {
	if !g.Unannounced {
		return nil
	}
	return except(g.Sinks.Among(sinks), g.Told)
}

// HasUnannouncedGaps reports whether TakeUnannouncedGaps would return any.
func (r *Record) HasUnannouncedGaps(sinks []string) bool {
	return slices.ContainsFunc(r.Gaps, func(g Gap) bool { return len(g.untold(sinks)) > 0 })
}

// Announcement is a gap, with the sinks that are now told of it.
type Announcement struct {
	Gap   Gap
	Sinks SinkSet
}

// TakeUnannouncedGaps returns the gaps that some sinks are still to be told of, and notes that they have been. The
// caller must add the markers in the same write.
func (r *Record) TakeUnannouncedGaps(sinks []string) (taken []Announcement) {
	for i := range r.Gaps {
		gap := &r.Gaps[i]
		due := gap.untold(sinks)
		if len(due) == 0 {
			continue
		}
		gap.Told = joined(gap.Told, due)
		taken = append(taken, Announcement{Gap: *gap, Sinks: due})
		r.closeAnnouncement(gap)
	}
	return taken
}

// closeAnnouncement notes that a gap is announced, if no sink is left to tell.
func (r *Record) closeAnnouncement(gap *Gap) {
	if len(gap.untold(r.SinkNames())) == 0 {
		gap.Unannounced = false
		gap.Told = nil
	}
}

// ResolveGap closes an open gap without a repair.
func (r *Record) ResolveGap(id, how string) {
	for i := range r.Gaps {
		if r.Gaps[i].ID == id && r.Gaps[i].IsOpen() {
			r.Gaps[i].Resolve(how)
		}
	}
}

// WholeCopy is a copy that lacks no document.
type WholeCopy struct {
	SnapshotID string
	Sinks      SinkSet
	BeganAt    event.Position
	// Has reports whether it is of all of a gap's name or pattern.
	Has func(rules.Pattern) bool
}

// RepairGaps notes a whole copy. A gap closes when each of its namespaces has been copied to each of its sinks that
// gets that namespace.
func (r *Record) RepairGaps(by WholeCopy) {
	r.refreshHashes(by)
	for i := range r.Gaps {
		gap := &r.Gaps[i]
		reached := by.Sinks.Among(gap.Sinks.Among(r.SinkNames()))
		if !gap.IsOpen() || len(reached) == 0 || by.BeganAt.Compare(gap.RepairableFrom) < 0 {
			continue
		}
		copiedTo := map[string][]string{}
		maps.Copy(copiedTo, gap.CopiedTo)
		for _, name := range gap.Unrepaired {
			if by.Has(rules.PatternOf(name)) {
				copiedTo[name] = joined(copiedTo[name], reached)
			}
		}
		gap.CopiedTo = copiedTo
		r.closeIfRepaired(gap, "repaired by snapshot "+by.SnapshotID)
	}
}

// closeIfRepaired drops the namespaces that no sink needs a copy of any more, and closes a gap that has none left.
func (r *Record) closeIfRepaired(gap *Gap, how string) {
	gap.CopiedTo = maps.Clone(gap.CopiedTo)
	gap.Unrepaired = slices.DeleteFunc(slices.Clone(gap.Unrepaired), func(name string) bool {
		takesIt := func(sink string) bool { return r.Views[sink].Touches(rules.PatternOf(name)) }
		if slices.ContainsFunc(except(gap.Sinks.Among(r.SinkNames()), gap.CopiedTo[name]), takesIt) {
			return false
		}
		delete(gap.CopiedTo, name)
		return true
	})
	if len(gap.Unrepaired) == 0 {
		gap.Resolve(how)
	}
}
