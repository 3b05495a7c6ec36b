// Package rules decides, from the configuration, which namespaces are watched
// and what applies to each.
package rules

import (
	"fmt"
	"slices"

	"tailrace/internal/event"
)

// Entry is one [[collection]] table. A zero field is a key that is not set.
type Entry struct {
	Pattern    Pattern
	Operations []event.Op
}

// Options is what a Set is made from.
type Options struct {
	// Watch selects the namespaces. Entries only say how each is treated.
	Watch   []Pattern
	Entries []Entry
	Exclude []Pattern
	// CheckpointDB is never watched, or each checkpoint would cause another.
	CheckpointDB string
	// After and Before are the image modes.
	After, Before event.ImageMode
}

// Set is the checked rules of one pipeline.
type Set struct {
	Watch []Pattern
	// Exclude includes the namespaces that are never watched.
	Exclude       []Pattern
	Operations    Setting[OpSet]
	After, Before event.ImageMode
}

// Collection is what applies to one namespace.
type Collection struct {
	Watched       bool
	Operations    OpSet
	After, Before event.ImageMode
}

// New checks the options, and returns every mistake in them.
func New(o Options) (*Set, []error) {
	reserved := []Pattern{{"admin", "*"}, {"config", "*"}, {"local", "*"}, {Glob(o.CheckpointDB), "*"}, {"*", "system.*"}}
	s := &Set{
		Watch:      o.Watch,
		Exclude:    slices.Concat(reserved, o.Exclude),
		Operations: Setting[OpSet]{Default: NewOpSet(event.DocumentOps())},
		After:      o.After,
		Before:     o.Before,
	}
	var errs []error
	for _, p := range o.Watch {
		switch at := slices.IndexFunc(s.Exclude, func(x Pattern) bool { return x.Contains(p) }); {
		case at >= len(reserved):
			errs = append(errs, fmt.Errorf("%q would publish nothing, because source.exclude has %q", p, s.Exclude[at]))
		case at >= 0:
			errs = append(errs, fmt.Errorf("%q cannot be watched: admin, config, local, %s and system.* never are", p, o.CheckpointDB))
		}
	}
	for _, e := range o.Entries {
		if e.Operations != nil {
			s.Operations.add(e.Pattern, NewOpSet(e.Operations))
		}
	}
	return s, append(errs, s.Operations.ties("operations")...)
}

// For returns what applies to ns. It is too slow to call for every event.
func (s *Set) For(ns event.Namespace) Collection {
	matches := func(p Pattern) bool { return p.Match(ns) }
	return Collection{
		Watched:    slices.ContainsFunc(s.Watch, matches) && !slices.ContainsFunc(s.Exclude, matches),
		Operations: s.Operations.For(ns),
		After:      s.After,
		Before:     s.Before,
	}
}

// Scope returns the narrowest thing MongoDB can watch that covers the set: a
// collection, a database (no Collection), or the deployment (no DB either).
func (s *Set) Scope() event.Namespace {
	first := s.Watch[0]
	if !first.DB.Literal() || slices.ContainsFunc(s.Watch, func(p Pattern) bool { return p.DB != first.DB }) {
		return event.Namespace{}
	}
	if !first.Literal() || slices.ContainsFunc(s.Watch, func(p Pattern) bool { return p != first }) {
		return event.Namespace{DB: string(first.DB)}
	}
	return event.Namespace{DB: string(first.DB), Collection: string(first.Collection)}
}
