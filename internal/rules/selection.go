package rules

import (
	"slices"

	"tailrace/internal/event"
)

// Selection is a set of namespaces in a form that can be stored.
type Selection struct {
	Include []string `json:"include,omitempty"`
	Exclude []string `json:"exclude,omitempty"`
	// Within, unless it is empty, narrows the set to the namespaces that match one of its patterns.
	Within []string `json:"within,omitempty"`
	// Only, unless it is empty, narrows the set to the namespaces whose first
	// match in it is selected.
	Only []Pick `json:"only,omitempty"`
}

// Pick is one line of Selection.Only.
type Pick struct {
	Pattern  string `json:"pattern"`
	Selected bool   `json:"selected"`
}

// Watched returns the namespaces that are watched.
func (s *Set) Watched() Selection {
	return Selection{Include: texts(s.Watch), Exclude: texts(s.Exclude)}
}

// NeedsRemembering reports whether the checkpoint must say that a collection has been published. Only then can one that
// a pattern watches be told of a gap in which it was dropped. And a new shard key leaves old keys behind only if there
// were any.
func (s *Set) NeedsRemembering(ns event.Namespace) bool {
	named := Pattern{DB: Glob(ns.DB), Collection: Glob(ns.Collection)}
	return !slices.Contains(s.Watch, named) || s.Key.For(ns) == WholeKey
}

// texts returns each pattern once, as it is written.
func texts(patterns []Pattern) []string {
	var all []string
	seen := map[Pattern]bool{}
	for _, p := range patterns {
		if !seen[p] {
			seen[p] = true
			all = append(all, p.String())
		}
	}
	return all
}

// Has reports whether ns is in the set.
func (s Selection) Has(ns event.Namespace) bool {
	matches := func(text string) bool { return PatternOf(text).Match(ns) }
	if !slices.ContainsFunc(s.Include, matches) || slices.ContainsFunc(s.Exclude, matches) {
		return false
	}
	if len(s.Within) > 0 && !slices.ContainsFunc(s.Within, matches) {
		return false
	}
	for _, pick := range s.Only {
		if matches(pick.Pattern) {
			return pick.Selected
		}
	}
	return len(s.Only) == 0
}

// Contains reports whether the set has all of p that is not excluded. In doubt it says no.
func (s Selection) Contains(p Pattern) bool {
	contains := func(text string) bool { return PatternOf(text).Contains(p) }
	if !slices.ContainsFunc(s.Include, contains) || len(s.Within) > 0 && !slices.ContainsFunc(s.Within, contains) {
		return false
	}
	for _, pick := range s.Only {
		picked := PatternOf(pick.Pattern)
		leavesSomeOut := !pick.Selected && picked.Overlaps(p)
		if picked.Contains(p) || leavesSomeOut {
			return pick.Selected
		}
	}
	return len(s.Only) == 0
}

// Touches reports whether the set may have any of p.
func (s Selection) Touches(p Pattern) bool {
	overlaps := func(text string) bool { return PatternOf(text).Overlaps(p) }
	contains := func(text string) bool { return PatternOf(text).Contains(p) }
	return slices.ContainsFunc(s.Include, overlaps) && !slices.ContainsFunc(s.Exclude, contains)
}

// Equal reports whether both are written alike.
func (s Selection) Equal(other Selection) bool {
	return slices.Equal(s.Include, other.Include) &&
		slices.Equal(s.Exclude, other.Exclude) &&
		slices.Equal(s.Within, other.Within) &&
		slices.Equal(s.Only, other.Only)
}
