package rules

import (
	"fmt"
	"slices"

	"tailrace/internal/event"
)

// Choice is the value that one [[collection]] entry gives a key.
type Choice[T comparable] struct {
	Pattern Pattern
	Value   T
}

// Setting is one key's value across namespaces. The most specific entry that
// sets the key wins: the one whose pattern lies inside the others'.
type Setting[T comparable] struct {
	// Choices lists each pattern before any that contains it, so the first
	// match is the winner.
	Choices []Choice[T]
	Default T
}

// For returns the value for ns.
func (s Setting[T]) For(ns event.Namespace) T {
	for _, c := range s.Choices {
		if c.Pattern.Match(ns) {
			return c.Value
		}
	}
	return s.Default
}

// Add records an entry's value.
func (s *Setting[T]) Add(p Pattern, value T) {
	at := slices.IndexFunc(s.Choices, func(c Choice[T]) bool { return p.narrower(c.Pattern) })
	if at < 0 {
		at = len(s.Choices)
	}
	s.Choices = slices.Insert(s.Choices, at, Choice[T]{p, value})
}

// Ties reports each pair of entries that disagree about a namespace which no
// more specific entry decides.
func (s Setting[T]) Ties(key string) []error {
	var errs []error
	for i, a := range s.Choices {
		for _, b := range s.Choices[i+1:] {
			if a.Value == b.Value || !a.Pattern.Overlaps(b.Pattern) || a.Pattern.narrower(b.Pattern) {
				continue
			}
			shared := a.Pattern.bound(b.Pattern)
			decided := slices.ContainsFunc(s.Choices, func(c Choice[T]) bool {
				return c.Pattern.Contains(shared) && c.Pattern.narrower(a.Pattern) && c.Pattern.narrower(b.Pattern)
			})
			if !decided {
				errs = append(errs, fmt.Errorf(
					"%q and %q disagree on %s and neither is more specific; "+
						"make them agree, or add an entry for what they share",
					a.Pattern, b.Pattern, key))
			}
		}
	}
	return errs
}

// Any reports whether the default or any choice satisfies test.
func (s Setting[T]) Any(test func(T) bool) bool {
	return test(s.Default) || slices.ContainsFunc(s.Choices, func(c Choice[T]) bool { return test(c.Value) })
}

// AnyWithin is Any for the values that namespaces of a pattern may have.
func (s Setting[T]) AnyWithin(p Pattern, test func(T) bool) bool {
	for _, c := range s.Choices {
		if c.Pattern.Overlaps(p) && test(c.Value) {
			return true
		}
		if c.Pattern.Contains(p) {
			return false
		}
	}
	return test(s.Default)
}
