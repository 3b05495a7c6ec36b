package pipeline

import (
	"context"
	"slices"

	"tailrace/checkpoint"
	"tailrace/internal/event"
	"tailrace/internal/rules"
	"tailrace/pipeline/output"
	"tailrace/pipeline/snapshot"
)

// Announce stores a change to the record together with the markers that tell of it, and then queues those.
//
// It first lets the sinks acknowledge all that they were given. A stored marker is then always the very next thing that
// its sink needs, and after a crash the next session can publish it before anything else. Without that wait, a
// snapshot_end could overtake the rows that were still queued when the process died.
func (s *sequencer) Announce(ctx context.Context, change snapshot.Announcement) error {
	if err := s.Drain(ctx); err != nil {
		return err
	}
	var markers, placed []checkpoint.Marker
	err := s.committer.Commit(ctx, func(r *checkpoint.Record) {
		// A sink that fails from here on finds its markers in the record. One that has failed before may already be in
		// another session.
		members := s.outputs.Names()
		markers = change(r, members)
		placed = s.place(markers, members, r)
		for _, m := range placed {
			r.AddMarker(m)
		}
	})
	if err != nil {
		return err
	}
	for _, m := range markers {
		s.published.noteMarker(m, s.watermark.Position().StartOfNextTime())
	}
	return s.publishMarkers(ctx, placed)
}

// publishLeftOver publishes the markers that an earlier session stored or promised, and did not deliver.
func (s *sequencer) publishLeftOver(ctx context.Context) error {
	if err := s.publishMarkers(ctx, s.committer.Record().MarkersOf(s.outputs.Names())); err != nil {
		return err
	}
	if !s.committer.Record().HasPromisedEnds(s.outputs.Names()) {
		return nil
	}
	return s.Announce(ctx, (*checkpoint.Record).TakePromisedEnds)
}

// place returns a copy of each marker for each member that it is for, right after what that sink has acknowledged.
func (s *sequencer) place(markers []checkpoint.Marker, members []string, r *checkpoint.Record) []checkpoint.Marker {
	var placed []checkpoint.Marker
	for _, name := range members {
		position := r.Sinks[name].Position
		for _, m := range markers {
			if m.Sink != "" && m.Sink != name {
				continue
			}
			position = position.Next()
			m.Sink = name
			m.Position = position
			m.Term = s.term
			placed = append(placed, m)
		}
	}
	return placed
}

// publishMarkers queues markers that are stored with their positions.
func (s *sequencer) publishMarkers(ctx context.Context, markers []checkpoint.Marker) error {
	for _, m := range markers {
		for _, out := range s.outputs.Members() {
			if out.Name() != m.Sink {
				continue
			}
			if err := s.dismissIfFailed(ctx, out, s.addMarker(ctx, out, m)); err != nil {
				return err
			}
		}
		s.watermark.Reserve(m.Position)
	}
	return s.flush(ctx)
}

// addMarker adds a message for each collection that a marker concerns.
func (s *sequencer) addMarker(ctx context.Context, out *output.Output, m checkpoint.Marker) error {
	collections, err := s.collectionsOf(ctx, m)
	if err != nil {
		return err
	}
	if m.Op == event.Gap {
		collections = slices.DeleteFunc(collections, func(ns event.Namespace) bool { return !out.View().Selects(ns) })
	}
	if unnamed := s.unnamedMarker(out.View(), m, collections); unnamed != nil {
		if len(collections) > 0 {
			unnamed.Position.Count--
		}
		if err := out.AddToMeta(ctx, unnamed); err != nil {
			return err
		}
	}
	for i, ns := range collections {
		change := s.ordered(s.synthesizer.Marker(m, ns))
		// A tail at the marker's position says that the sink has the marker. So only the last message has that
		// position, and after a crash between two of them all are published again.
		if isLast := i == len(collections)-1; !isLast {
			change.Position.Count--
		}
		if err := s.makeRoom(ctx, out, change); err != nil {
			return err
		}
		if err := out.Add(ctx, change); err != nil {
			return err
		}
	}
	return nil
}

// unnamedMarker returns the message for the pipeline's own subject or topic, or nil if the named collections are all
// that a marker can concern.
//
// A pattern may have watched a collection that was made and dropped inside a gap. Neither the oplog nor the catalog has
// a trace of it, so the gap can only be told to whoever reads any collection of that pattern.
func (s *sequencer) unnamedMarker(view *rules.View, m checkpoint.Marker, named []event.Namespace) *event.Change {
	patterns := slices.DeleteFunc(slices.Clone(view.Shared.Watch), func(p rules.Pattern) bool {
		return p.Literal() || !view.Touches(p)
	})
	switch {
	case m.Unlisted && len(patterns) > 0:
		return s.ordered(s.synthesizer.GapOfPatterns(m, patterns, named))
	case len(named) == 0:
		return s.ordered(s.synthesizer.MarkerWithoutCollection(m))
	}
	return nil
}

func (s *sequencer) ordered(marker *event.Change) *event.Change {
	marker.Order = s.orders.At(marker.Position)
	return marker
}

// collectionsOf returns the collections that a marker concerns. Only a gap can name patterns.
func (s *sequencer) collectionsOf(ctx context.Context, m checkpoint.Marker) ([]event.Namespace, error) {
	var collections []event.Namespace
	var patterns []rules.Pattern
	for _, text := range m.Namespaces {
		if pattern := rules.PatternOf(text); m.Op == event.Gap && !pattern.Literal() {
			patterns = append(patterns, pattern)
		} else {
			collections = append(collections, event.ParseNamespace(text))
		}
	}
	if len(patterns) == 0 {
		return collections, nil
	}
	matching, err := s.listWatched(ctx, patterns)
	named := func(ns event.Namespace) bool { return slices.Contains(collections, ns) }
	return append(collections, slices.DeleteFunc(matching, named)...), err
}

// announceGaps publishes a marker for each gap that the members' consumers have not been told of, and returns those
// gaps.
func (s *sequencer) announceGaps(ctx context.Context) ([]checkpoint.Announcement, error) {
	if !s.pending.urgent && !s.committer.Record().HasUnannouncedGaps(s.outputs.Names()) {
		return nil, nil
	}
	s.pending.urgent = false
	var taken []checkpoint.Announcement
	err := s.Announce(ctx, func(r *checkpoint.Record, members []string) (markers []checkpoint.Marker) {
		taken = r.TakeUnannouncedGaps(members)
		for _, due := range taken {
			marker := s.markerOf(due.Gap)
			marker.Unlisted = due.Gap.ListedAt != 0 || r.Published.Incomplete && !due.Gap.Reason.OfOneEvent()
			// Only the collections that exist are named, and a sink's own may have been dropped during a longer gap.
			concerned := slices.DeleteFunc(slices.Clone(due.Sinks), func(sink string) bool {
				touched := slices.ContainsFunc(rules.PatternsOf(marker.Namespaces), r.Views[sink].Touches)
				return marker.Reason.OfOneEvent() && !touched
			})
			markers = append(markers, marker.AddressedTo(concerned)...)
		}
		return markers
	})
	if err != nil {
		return nil, err
	}
	return taken, nil
}

// announceOverlooked comes before a drop or a rename, and tells the collection of each gap that could not name it. Only
// this event shows that a collection existed if it had had no message before the gap, and was gone before recovery.
func (s *sequencer) announceOverlooked(ctx context.Context, change *event.Change) error {
	if !s.published.rules.For(change.Namespace).Watched {
		return nil
	}
	var markers []checkpoint.Marker
	for _, gap := range s.committer.Record().Gaps {
		if !gap.MayHaveOverlooked(change.Namespace, change.Position) {
			continue
		}
		marker := s.markerOf(gap)
		marker.Namespaces = []string{change.Namespace.String()}
		for _, out := range s.takers(change.Namespace, gap.Sinks) {
			if !out.Holds(change.Position) && gap.ToldBefore[out.Name()] != change.ID {
				marker.Sink = out.Name()
				markers = append(markers, marker)
			}
		}
	}
	if len(markers) == 0 {
		return nil
	}
	return s.Announce(ctx, func(r *checkpoint.Record, members []string) []checkpoint.Marker {
		for _, m := range markers {
			at := slices.IndexFunc(r.Gaps, func(gap checkpoint.Gap) bool { return gap.ID == m.ID })
			if at >= 0 && slices.Contains(members, m.Sink) {
				r.Gaps[at].NoteToldBefore(m.Sink, change.ID)
			}
		}
		return markers
	})
}

func (s *sequencer) markerOf(gap checkpoint.Gap) checkpoint.Marker {
	return checkpoint.Marker{
		Op:         event.Gap,
		ID:         gap.ID,
		Reason:     gap.Reason,
		Namespaces: gap.Namespaces,
		From:       gap.From,
		To:         gap.To,
		Serial:     checkpoint.NewID(),
		Time:       s.watermarkTime(),
	}
}
