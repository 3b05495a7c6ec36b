package rules

import (
	"slices"

	"tailrace/internal/event"
)

// Selection is a set of namespaces in a form that can be stored.
type Selection struct {
	Include []string `json:"include,omitempty"`
	Exclude []string `json:"exclude,omitempty"`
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

// Copied returns the watched namespaces that have snapshot = true.
func (s *Set) Copied() Selection {
	if !s.Snapshot.Any(func(on bool) bool { return on }) {
		return Selection{}
	}
	copied := s.Watched()
	for _, c := range s.Snapshot.Choices {
		copied.Only = append(copied.Only, Pick{c.Pattern.String(), c.Value})
	}
	return copied
}

func texts(patterns []Pattern) []string {
	var all []string
	for _, p := range patterns {
		if !slices.Contains(all, p.String()) {
			all = append(all, p.String())
		}
	}
	return all
}

// Has reports whether ns is in the set.
func (s Selection) Has(ns event.Namespace) bool {
	matches := func(text string) bool { return PatternOf(text).Match(ns) }
	first := slices.IndexFunc(s.Only, func(p Pick) bool { return matches(p.Pattern) })
	return slices.ContainsFunc(s.Include, matches) && !slices.ContainsFunc(s.Exclude, matches) &&
		(len(s.Only) == 0 || first >= 0 && s.Only[first].Selected)
}

// Contains reports whether the set has all of p that is not excluded. In doubt it says no.
func (s Selection) Contains(p Pattern) bool {
	if !slices.ContainsFunc(s.Include, func(text string) bool { return PatternOf(text).Contains(p) }) {
		return false
	}
	for _, pick := range s.Only {
		if q := PatternOf(pick.Pattern); q.Contains(p) || q.Overlaps(p) && !pick.Selected {
			return pick.Selected
		}
	}
	return len(s.Only) == 0
}

// Touches reports whether the set may have any of p.
func (s Selection) Touches(p Pattern) bool {
	return slices.ContainsFunc(s.Include, func(text string) bool { return PatternOf(text).Overlaps(p) }) &&
		!slices.ContainsFunc(s.Exclude, func(text string) bool { return PatternOf(text).Contains(p) })
}

// Equal reports whether both are written alike.
func (s Selection) Equal(other Selection) bool {
	return slices.Equal(s.Include, other.Include) && slices.Equal(s.Exclude, other.Exclude) && slices.Equal(s.Only, other.Only)
}
