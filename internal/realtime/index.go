package realtime

import (
	"fmt"
	"maps"
	"slices"

	"tailrace/internal/event"
)

type views = map[*view]struct{}

// index finds the views that a change may concern. Views of one collection that
// are indexed on the same paths are found together, by their values.
type index map[event.Namespace]map[string]*shape

// shape is the views of one collection that are indexed on the same paths.
type shape struct {
	paths []string
	all   views
	// byValue is keyed by a combination: one key for each path.
	byValue map[string]views
}

// combine returns each way to take one key from every list, or false if there are too many.
func combine(lists [][]string) ([]string, bool) {
	combined := []string{""}
	for _, keys := range lists {
		if len(combined)*len(keys) > maxKeys {
			return nil, false
		}
		var longer []string
		for _, start := range combined {
			for _, key := range keys {
				longer = append(longer, start+key+"\x00")
			}
		}
		combined = longer
	}
	return combined, true
}

// indexKeys returns the name and paths of the view's shape, and each combination of values that it accepts.
func (v *view) indexKeys() (name string, paths, values []string) {
	var lists [][]string
	for _, path := range slices.Sorted(maps.Keys(v.indexed)) {
		paths = append(paths, path)
		lists = append(lists, v.indexed[path])
	}
	values, _ = combine(lists) // newView has bounded them
	return fmt.Sprintf("%q", paths), paths, values
}

func (x index) add(v *view) {
	name, paths, values := v.indexKeys()
	if x[v.ns] == nil {
		x[v.ns] = map[string]*shape{}
	}
	s := x[v.ns][name]
	if s == nil {
		s = &shape{paths: paths, all: views{}, byValue: map[string]views{}}
		x[v.ns][name] = s
	}
	s.all[v] = struct{}{}
	for _, value := range values {
		if s.byValue[value] == nil {
			s.byValue[value] = views{}
		}
		s.byValue[value][v] = struct{}{}
	}
}

func (x index) remove(v *view) {
	name, _, values := v.indexKeys()
	s := x[v.ns][name]
	for _, value := range values {
		delete(s.byValue[value], v)
		if len(s.byValue[value]) == 0 {
			delete(s.byValue, value)
		}
	}
	delete(s.all, v)
	if len(s.all) == 0 {
		delete(x[v.ns], name)
	}
	if len(x[v.ns]) == 0 {
		delete(x, v.ns)
	}
}

// candidates returns the views that have the document on some sides of a change. Where the evidence does not show that,
// or is nil, it returns all that might.
func (x index) candidates(ns event.Namespace, e *evidence, sides ...side) views {
	found := views{}
	for _, s := range x[ns] {
		values, known := s.valuesOf(e, sides)
		if !known {
			maps.Copy(found, s.all)
		}
		for _, value := range values {
			maps.Copy(found, s.byValue[value])
		}
	}
	return found
}

// valuesOf returns the document's combinations of values, if the evidence shows them.
func (s *shape) valuesOf(e *evidence, sides []side) (values []string, known bool) {
	if e == nil {
		return nil, false
	}
	for _, side := range sides {
		lists := make([][]string, len(s.paths))
		for i, path := range s.paths {
			lists[i], known = e.keysOn(side, path)
			if !known {
				return nil, false
			}
		}
		combined, few := combine(lists)
		if !few {
			return nil, false
		}
		values = append(values, combined...)
	}
	return values, true
}
