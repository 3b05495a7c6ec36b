package checkpoint

import (
	"encoding/json"
	"maps"
	"slices"
)

// SinkSet is the names of some sinks, in order. Nil stands for all that are configured.
type SinkSet []string

// Has reports whether a sink is in the set.
func (s SinkSet) Has(sink string) bool { return s == nil || slices.Contains(s, sink) }

// Among returns those of the names that are in the set.
func (s SinkSet) Among(names []string) []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !s.Has(name) })
}

// HasAny reports whether any of the names is in the set.
func (s SinkSet) HasAny(names []string) bool { return slices.ContainsFunc(names, s.Has) }

// Only returns the set's one sink, or "" if it has several or is nil.
func (s SinkSet) Only() string {
	if len(s) != 1 {
		return ""
	}
	return s[0]
}

func (s SinkSet) contains(other SinkSet) bool {
	return s == nil || other != nil && len(s.Among(other)) == len(other)
}

func (s SinkSet) union(other SinkSet) SinkSet {
	if s == nil || other == nil {
		return nil
	}
	return joined(s, other)
}

// UnmarshalJSON also reads format 2, which had one name at most.
func (s *SinkSet) UnmarshalJSON(data []byte) error {
	var name string
	if json.Unmarshal(data, &name) == nil && name != "" {
		*s = SinkSet{name}
		return nil
	}
	return json.Unmarshal(data, (*[]string)(s))
}

// SetOf returns the set of some sinks, which is nil if they are all of the configured ones.
func SetOf(names, configured []string) SinkSet {
	if len(except(configured, names)) == 0 {
		return nil
	}
	return append(SinkSet{}, joined(names, nil)...)
}

// SinkNames returns those of the configured sinks, in order.
func (r *Record) SinkNames() []string { return slices.Sorted(maps.Keys(r.Sinks)) }

// KnownSinks adds to SinkNames those that a leader has been configured with, and has not opened yet.
func (r *Record) KnownSinks() []string {
	return joined(r.SinkNames(), slices.Collect(maps.Keys(r.Activity.Sinks)))
}

// SetOf returns the set of some of the record's sinks.
func (r *Record) SetOf(names []string) SinkSet { return SetOf(names, r.SinkNames()) }

// joined returns each name of both lists once, in order.
func joined(a, b []string) []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(a, b))))
}

// except returns the names that are not among the others.
func except(names, others []string) []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return slices.Contains(others, name) })
}
