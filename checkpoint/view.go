package checkpoint

import (
	"maps"
	"slices"

	"tailrace/internal/event"
	"tailrace/internal/rules"
)

// View is what a sink was configured to get.
type View struct {
	// Select has the patterns of its entries. With none, it gets all that is watched.
	Select []string `json:"select,omitempty"`
	// Copied is its collections with snapshot = true, whose first snapshot has therefore been queued.
	Copied  rules.Selection `json:"copied,omitzero"`
	Filters Filters         `json:"filters,omitzero"`
	// HashKey is the fingerprint of the redaction key, and Hashed has the patterns of the entries that hash with it.
	HashKey string   `json:"hashKey,omitempty"`
	Hashed  []string `json:"hashed,omitempty"`
	// Stale is no part of the configuration. SetViews carries it over.
	Stale StaleHashes `json:"stale,omitzero"`
}

// ViewOf returns the stored form of a view. The digests in it are keyed, as the values may be secret.
func ViewOf(view *rules.View, salt []byte, hashKey string) View {
	return View{
		Select: view.Selected(), Copied: view.Copied(), Filters: filtersOf(view, salt),
		HashKey: hashKey, Hashed: view.Hashed(),
	}
}

// Touches reports whether the sink may get any of a pattern.
func (v View) Touches(p rules.Pattern) bool {
	return len(v.Select) == 0 || rules.Selection{Include: v.Select}.Touches(p)
}

func (v View) equal(other View) bool {
	return slices.Equal(v.Select, other.Select) && v.Copied.Equal(other.Copied) && v.Filters.Equal(other.Filters) &&
		v.HashKey == other.HashKey && slices.Equal(v.Hashed, other.Hashed) && v.Stale.equal(other.Stale)
}

// SetViews stores the views of some sinks. A copy starts over for the sinks that would get the rest of its collection
// in another way than the beginning, or not at all.
func (r *Record) SetViews(views map[string]View) {
	for _, job := range slices.Clone(r.Snapshots) {
		ns := event.ParseNamespace(job.Current.Namespace)
		var changed []string
		for name, now := range views {
			before := r.Views[name].Filters
			refiltered := before.Known && before.For(ns) != now.Filters.For(ns)
			if job.IsCopyingTo(name) && (refiltered || !now.Touches(rules.PatternOf(job.Current.Namespace))) {
				changed = append(changed, name)
			}
		}
		r.restartFor(job.ID, changed)
	}
	if r.Views == nil {
		r.Views = map[string]View{}
	}
	for _, name := range slices.Sorted(maps.Keys(views)) {
		view := views[name]
		view.Stale = r.staleHashesUnder(name, view)
		r.Views[name] = view
	}
}
