package recovery

import (
	"slices"

	"tailrace/checkpoint"
	"tailrace/internal/rules"
)

// compareCollections finds what the configuration and the record mean for single collections.
func (d *decision) compareCollections() error {
	record := d.in.Record
	refiltered := slices.DeleteFunc(d.underNewViews(), func(s *sinkState) bool {
		before := d.viewBefore(s).Filters
		return !before.Known || before.Equal(s.view.Filters)
	})
	// Nothing says which collections an earlier release, or the pipeline before its record was lost or restored,
	// has published.
	adopts := slices.ContainsFunc(d.sinks, func(s *sinkState) bool { return s.hasStamp() })
	unknownPast := !record.Published.Kept && (!d.firstRun() || adopts) || d.recordIsOutdated()
	// A restore of MongoDB takes the newest collections out of the catalog and the record at once.
	hasWildcard := slices.ContainsFunc(d.in.Rules.Watch, func(p rules.Pattern) bool { return !p.Literal() })
	d.publishedIsIncomplete = unknownPast && hasWildcard && d.sourceChanged
	if len(refiltered) == 0 && !unknownPast {
		return nil
	}
	watched, err := d.in.Facts.watched()
	if err != nil {
		return err
	}
	for _, ns := range watched {
		if unknownPast && d.in.Rules.NeedsRemembering(ns) {
			d.published = append(d.published, ns.String())
		}
		for _, s := range refiltered {
			before := d.viewBefore(s)
			if before.Filters.For(ns) != s.view.Filters.For(ns) && s.view.Copied.Has(ns) && before.Copied.Has(ns) {
				s.reconfigured = append(s.reconfigured, ns.String())
			}
		}
	}
	return nil
}

// viewBefore returns what a sink was last configured to get. A new one has had nothing, whoever had its name before.
func (d *decision) viewBefore(s *sinkState) checkpoint.View {
	if s.reason == Added {
		return checkpoint.View{}
	}
	return d.in.Record.Views[s.Name]
}

// underNewViews returns the sinks whose configuration takes effect with this plan. One that is not open otherwise keeps
// its stored view, and compares that when it opens. But its gap names only what is watched now, so a collection that is
// watched again by then has to count as new.
func (d *decision) underNewViews() []*sinkState {
	skipsNothing := func(s *sinkState) bool { return !s.discontinuous || s.recorded.Unopened.Ever }
	return slices.Concat(d.sinks, slices.DeleteFunc(slices.Clone(d.others), skipsNothing))
}
