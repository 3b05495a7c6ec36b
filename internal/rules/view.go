package rules

import (
	"fmt"
	"slices"

	"tailrace/internal/event"
)

// View is what one sink gets of the stream. It can only take less, and hide more, than the shared rules.
type View struct {
	Shared *Set
	// Select has the patterns of the sink's entries. With none, the sink gets all that is watched.
	Select []Pattern
	// Redacting holds the sink's entries that have redaction rules.
	Redacting  []Entry
	Operations Setting[OpSet]
	// Snapshot has the sink's own choices, which go before the shared ones.
	Snapshot Setting[bool]
	// Placement has, as text, the keys that say where a document's messages go and under which key. If one of them
	// changes, consumers need a new copy. The empty text is the default.
	Placement []Setting[string]

	// named has the patterns of all its entries.
	named []Pattern
}

// WholeView is the view of a sink that has no entries.
func (s *Set) WholeView() *View {
	view, _ := NewView(s, nil)
	return view
}

// NewView checks a sink's entries, and returns every mistake in them.
func NewView(shared *Set, entries []Entry) (*View, []error) {
	v := &View{Shared: shared}
	v.Operations.Default = NewOpSet(event.DocumentOps())
	var errs []error
	for _, e := range entries {
		v.named = append(v.named, e.Pattern)
		if !e.RulesOnly {
			v.Select = append(v.Select, e.Pattern)
		}
		if len(shared.Watch) > 0 && !shared.Watched().Touches(e.Pattern) {
			errs = append(errs, fmt.Errorf("%q is not watched; add a [[collection]] for it", e.Pattern))
		}
		if e.Operations != nil {
			v.Operations.Add(e.Pattern, NewOpSet(e.Operations))
		}
		if e.Snapshot != nil {
			v.Snapshot.Add(e.Pattern, *e.Snapshot)
		}
		if !e.Redaction.Empty() {
			v.Redacting = append(v.Redacting, e)
		}
	}
	return v, slices.Concat(errs, v.Operations.Ties("operations"), v.Snapshot.Ties("snapshot"))
}

// Selects reports whether the sink gets a collection whenever that is watched.
func (v *View) Selects(ns event.Namespace) bool {
	return v.Select == nil || slices.ContainsFunc(v.Select, func(p Pattern) bool { return p.Match(ns) })
}

// Touches reports whether the sink may get any of a pattern.
func (v *View) Touches(p Pattern) bool {
	return v.Select == nil || slices.ContainsFunc(v.Select, p.Overlaps)
}

// For returns all that applies to a collection on this sink. It is too slow to call for every event.
func (v *View) For(ns event.Namespace) Collection {
	c := v.Shared.For(ns)
	c.Watched = c.Watched && v.Selects(ns)
	c.Operations &= v.Operations.For(ns)
	c.Redaction = c.Redaction.with(redactionOf(v.Redacting, ns))
	return c
}

// Kinds is Set.Kinds for what the sink gets.
func (v *View) Kinds() []Collection {
	return v.Shared.kinds(slices.Concat(v.Shared.Named[len(v.Shared.Watch):], v.named), v.For)
}

// OwnRedaction returns what the sink hides beyond the shared rules. What those have hashed is not hashed again.
func (v *View) OwnRedaction(ns event.Namespace) Redaction {
	own, shared := redactionOf(v.Redacting, ns), redactionOf(v.Shared.Redacting, ns)
	own.Rules = slices.DeleteFunc(own.Rules, shared.hasRuleFor)
	return own
}

// HiddenByAny returns all that some sinks hide beyond the shared rules.
func HiddenByAny(views []*View, ns event.Namespace) (hidden Redaction) {
	for _, v := range views {
		hidden = hidden.with(v.OwnRedaction(ns))
	}
	return hidden
}

// Hashed returns the patterns of the entries that hash a field of something that the sink gets.
func (v *View) Hashed() []string {
	var patterns []Pattern
	watched := v.Shared.Watched()
	for _, e := range slices.Concat(v.Shared.Redacting, v.Redacting) {
		if e.Redaction.Paths(Hash) != nil && watched.Touches(e.Pattern) && v.Touches(e.Pattern) {
			patterns = append(patterns, e.Pattern)
		}
	}
	return texts(patterns)
}

// Narrows reports whether some events are kept from the sink.
func (v *View) Narrows() bool { return v.Select != nil || v.Operations.Choices != nil }

// Selected returns Select in a form that can be stored.
func (v *View) Selected() []string { return texts(v.Select) }

// Copied returns the sink's collections that have snapshot = true.
func (v *View) Copied() Selection {
	choices := slices.Concat(v.Snapshot.Choices, v.Shared.Snapshot.Choices)
	if !slices.ContainsFunc(choices, func(c Choice[bool]) bool { return c.Value }) {
		return Selection{}
	}
	copied := v.Shared.Watched()
	copied.Within = v.Selected()
	for _, c := range choices {
		copied.Only = append(copied.Only, Pick{c.Pattern.String(), c.Value})
	}
	return copied
}
