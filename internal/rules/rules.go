// Package rules decides, from the configuration, which namespaces are watched
// and which filters and redaction apply to each.
package rules

import (
	"slices"

	"tailrace/internal/event"
)

// Entry is one [[collection]] table. A zero field is a key that is not set.
type Entry struct {
	Pattern Pattern
	// RulesOnly is watch = false: the entry applies to what other entries select, and selects nothing itself.
	RulesOnly     bool
	Operations    []event.Op
	After, Before event.ImageMode
	Where         *Where
	Match         Match
	Ignored       []Path
	Key           Key
	Snapshot      *bool
	Redaction     Redaction
	// Reviewed has fields that may look sensitive, and are meant to be published.
	Reviewed []Path
}

// Key is what a message's key is made of.
type Key string

// WholeKey is the shard key and _id, where _id alone is the default.
const WholeKey Key = "document_key"

// Options is what a Set is made from.
type Options struct {
	// Watch selects the namespaces. Entries only say how each is treated.
	Watch   []Pattern
	Entries []Entry
	Exclude []Pattern
	// CheckpointDB is never watched, or each checkpoint would cause another.
	CheckpointDB string
	// After and Before are the image modes where no entry sets one.
	After, Before event.ImageMode
}

// Set is the checked rules of one pipeline.
type Set struct {
	Watch []Pattern
	// Named is every pattern that is watched or has an entry.
	Named []Pattern
	// NamedBySinks is the patterns of the sinks' own entries. They have no effect here.
	NamedBySinks []Pattern
	// ImageUsers names, for each collection, a trigger or realtime that cannot work without its pre- and post-images.
	ImageUsers Setting[string]
	// Exclude includes the namespaces that are never watched.
	Exclude []Pattern
	// Redacting holds the entries that have redaction rules. All that match a
	// namespace apply to it.
	Redacting []Entry
	// reviewing holds the entries that have reviewed fields.
	reviewing     []Entry
	Operations    Setting[OpSet]
	After, Before Setting[event.ImageMode]
	Where         Setting[Where]
	Match         Setting[Match]
	Ignored       Setting[Ignored]
	Key           Setting[Key]
	Snapshot      Setting[bool]
	// Kinds has a stand-in for each kind of watched namespace, named with * in it.
	Kinds []Collection
	// Cursor is the image modes of the one stream that serves every collection.
	Cursor Images
}

// Collection is what applies to one namespace.
type Collection struct {
	Namespace  event.Namespace
	Watched    bool
	Operations OpSet
	Images
	Where     Where
	Match     Match
	Ignored   Ignored
	Key       Key
	Redaction Redaction
}

// New checks the options, and returns every mistake in them.
func New(o Options) (*Set, []error) {
	s := &Set{
		Watch:   o.Watch,
		Named:   slices.Clone(o.Watch),
		Exclude: slices.Concat(reserved(o.CheckpointDB), o.Exclude),
	}
	s.Operations.Default = NewOpSet(event.DocumentOps())
	s.After.Default = o.After
	s.Before.Default = o.Before
	for _, e := range o.Entries {
		s.add(e)
	}
	s.Kinds = s.kinds(s.Named[len(s.Watch):], s.For)
	s.Cursor = cursorImages(s.Kinds)
	return s, slices.Concat(
		s.unwatchable(o.CheckpointDB),
		s.Operations.Ties("operations"),
		s.After.Ties("full_document"),
		s.Before.Ties("full_document_before_change"),
		s.Where.Ties("where"),
		s.Match.Ties("match"),
		s.Ignored.Ties("ignore_updates_to"),
		s.Key.Ties("key"),
		s.Snapshot.Ties("snapshot"),
		s.conflicts(),
	)
}

func (s *Set) add(e Entry) {
	s.Named = append(s.Named, e.Pattern)
	if e.Operations != nil {
		s.Operations.Add(e.Pattern, NewOpSet(e.Operations))
	}
	if e.After != "" {
		s.After.Add(e.Pattern, e.After)
	}
	if e.Before != "" {
		s.Before.Add(e.Pattern, e.Before)
	}
	if e.Where != nil {
		s.Where.Add(e.Pattern, *e.Where)
	}
	if e.Match != "" {
		s.Match.Add(e.Pattern, e.Match)
	}
	if e.Ignored != nil {
		s.Ignored.Add(e.Pattern, NewIgnored(e.Ignored))
	}
	if e.Key != "" {
		s.Key.Add(e.Pattern, e.Key)
	}
	if e.Snapshot != nil {
		s.Snapshot.Add(e.Pattern, *e.Snapshot)
	}
	if !e.Redaction.Empty() {
		s.Redacting = append(s.Redacting, e)
	}
	if e.Reviewed != nil {
		s.reviewing = append(s.reviewing, e)
	}
}

// ReviewedIn returns the reviewed fields of all the entries that match a namespace.
func (s *Set) ReviewedIn(ns event.Namespace) (paths []Path) {
	for _, e := range s.reviewing {
		if e.Pattern.Match(ns) {
			paths = append(paths, e.Reviewed...)
		}
	}
	return paths
}

// For returns what applies to ns. It is too slow to call for every event.
func (s *Set) For(ns event.Namespace) Collection {
	matches := func(p Pattern) bool { return p.Match(ns) }
	return Collection{
		Namespace:  ns,
		Watched:    slices.ContainsFunc(s.Watch, matches) && !slices.ContainsFunc(s.Exclude, matches),
		Operations: s.Operations.For(ns),
		Images:     Images{After: s.After.For(ns), Before: s.Before.For(ns)},
		Where:      s.Where.For(ns),
		Match:      s.Match.For(ns),
		Ignored:    s.Ignored.For(ns),
		Key:        s.Key.For(ns),
		Redaction:  redactionOf(s.Redacting, ns),
	}
}

// redactionOf joins the rules of all the entries that match a namespace.
func redactionOf(entries []Entry, ns event.Namespace) (all Redaction) {
	for _, e := range entries {
		if e.Pattern.Match(ns) {
			all = all.with(e.Redaction)
		}
	}
	return all
}

// kinds returns a stand-in for each kind of watched namespace: every watched
// pattern, and its overlap with each entry and each pair of entries, read as
// if * were a letter.
func (s *Set) kinds(entries []Pattern, resolve func(event.Namespace) Collection) []Collection {
	patterns := slices.Clone(s.Watch)
	seen := map[Pattern]bool{}
	// The second round finds the overlaps of the first round's overlaps.
	for range 2 {
		for _, p := range slices.Clone(patterns) {
			if seen[p] || p.Literal() {
				continue
			}
			seen[p] = true
			for _, e := range entries {
				if !p.Overlaps(e) {
					continue
				}
				overlap := p.commonExample(e)
				if !slices.Contains(patterns, overlap) {
					patterns = append(patterns, overlap)
				}
			}
		}
	}
	var kinds []Collection
	for _, p := range patterns {
		if c := resolve(event.Namespace{DB: string(p.DB), Collection: string(p.Collection)}); c.Watched {
			kinds = append(kinds, c)
		}
	}
	return kinds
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
