package checkpoint

import (
	"slices"

	"tailrace/internal/event"
)

const (
	maxNames       = 5000
	maxRecentNames = 64
)

// NameSet is a bounded set of namespaces. Its latest changes are kept apart, so that the long list, which a store
// writes only when it has changed, seldom does. Its lists are replaced, and never changed.
type NameSet struct {
	// Kept is false in a record from before format 3.
	Kept bool `json:"kept"`
	// Sorted is the set as it was before Added and Removed.
	Sorted  []string `json:"sorted,omitempty"`
	Added   []string `json:"added,omitempty"`
	Removed []string `json:"removed,omitempty"`
	// Incomplete says that some names did not fit, or were lost when the record was restored.
	Incomplete bool `json:"incomplete,omitempty"`
}

// Has reports whether a name is in the set.
func (s NameSet) Has(name string) bool {
	_, wasThere := slices.BinarySearch(s.Sorted, name)
	return wasThere && !slices.Contains(s.Removed, name) || slices.Contains(s.Added, name)
}

// Full reports whether names have been left out, and no more would fit.
func (s NameSet) Full() bool { return s.Incomplete && s.size() >= maxNames }

func (s NameSet) size() int { return len(s.Sorted) + len(s.Added) - len(s.Removed) }

// All returns the names in order.
func (s NameSet) All() []string {
	all := slices.DeleteFunc(slices.Clone(s.Sorted), func(name string) bool { return slices.Contains(s.Removed, name) })
	all = append(all, s.Added...)
	slices.Sort(all)
	return all
}

func (s *NameSet) add(name string) {
	switch {
	case s.Has(name):
	case s.size() >= maxNames:
		s.Incomplete = true
	case slices.Contains(s.Removed, name):
		s.Removed = without(s.Removed, name)
	default:
		s.Added = append(slices.Clip(s.Added), name)
	}
	s.compact()
}

func (s *NameSet) remove(name string) {
	switch {
	case !s.Has(name):
	case slices.Contains(s.Added, name):
		s.Added = without(s.Added, name)
	default:
		s.Removed = append(slices.Clip(s.Removed), name)
	}
	s.compact()
}

func (s *NameSet) compact() {
	if len(s.Added)+len(s.Removed) > maxRecentNames {
		*s = NameSet{Kept: s.Kept, Sorted: s.All(), Incomplete: s.Incomplete}
	}
}

func without(names []string, name string) []string {
	return slices.DeleteFunc(slices.Clone(names), func(other string) bool { return other == name })
}

// NotePublished adds collections to Published.
func (r *Record) NotePublished(names ...string) {
	r.Published.Kept = true
	for _, name := range names {
		r.Published.add(name)
	}
}

// DistrustPublished notes that Published may lack collections which no longer exist.
func (r *Record) DistrustPublished() {
	r.Published.Incomplete = true
	r.Unsurveyed = r.SinkNames()
}

// Emptied is a collection of which consumers have held nothing since a time at the latest.
type Emptied struct {
	Name string     `json:"name"`
	At   event.Time `json:"at"`
}

// ForgetPublished removes collections of which consumers have held nothing since a time at the latest.
func (r *Record) ForgetPublished(since event.Time, names ...string) {
	r.LastEmptied = max(r.LastEmptied, since)
	for _, name := range names {
		r.Published.remove(name)
		others := slices.DeleteFunc(slices.Clone(r.Emptied), func(e Emptied) bool { return e.Name == name })
		others = append(others, Emptied{Name: name, At: since})
		r.Emptied = others[max(len(others)-maxRecentNames, 0):]
	}
}

// EmptiedDuring returns the collections in Emptied that were emptied since a gap began, if the gap comes from a
// broker's loss or a reset. They have left Published, and consumers may have missed the message that emptied them.
func (r *Record) EmptiedDuring(gap Gap) (names []string) {
	reachesBack := gap.Reason == SinkLost || gap.Reason == Reset
	if !reachesBack || gap.ListedAt == 0 {
		return nil
	}
	for _, e := range r.Emptied {
		if gap.From <= e.At {
			names = append(names, e.Name)
		}
	}
	return names
}
