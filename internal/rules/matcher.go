package rules

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"strconv"
)

// State is how far each path of a redaction has matched on the way to a value.
// The states form an automaton whose input is the names of fields.
// States are made on first use, so those of one Start belong to one goroutine.
type State struct {
	// Action is the strictest of the rules that cover the value.
	Action Action
	// Partial says that only some fields within the value are kept, so that a
	// value without fields is not.
	Partial bool

	matcher *matcher
	// marks has the paths that may still match further down.
	marks []mark
	// names are what those paths can go on with, and next is where each name leads.
	names []string
	next  []*State
	// position and other are where any other number, and any other name, lead.
	position, other *State
}

// mark says which segment of which of the matcher's paths is to match next.
type mark struct{ path, segment int }

// matcher holds what the states of one redaction share.
type matcher struct {
	paths  []matchedPath
	states map[string]*State
}

// matchedPath is a rule's path with its action, or a path of a keep list.
type matchedPath struct {
	segments []string
	action   Action
	// keepList counts the keep lists from 1, and is 0 for a rule's path.
	keepList int
}

// Start returns the state of a whole document.
func (r Redaction) Start() *State {
	m := &matcher{states: map[string]*State{}}
	for _, rule := range r.Rules {
		m.paths = append(m.paths, matchedPath{segments: rule.Path.Segments(), action: rule.Action})
	}
	for i, keep := range r.Keeps {
		for _, path := range append([]Path{IDPath}, keep...) {
			m.paths = append(m.paths, matchedPath{segments: path.Segments(), keepList: i + 1})
		}
	}
	marks := make([]mark, len(m.paths))
	for i := range marks {
		marks[i].path = i
	}
	return m.state(Pass, marks)
}

// state returns the one State that has this action and these marks.
func (m *matcher) state(action Action, marks []mark) *State {
	if action == Drop {
		marks = nil
	}
	for _, at := range slices.Clone(marks) {
		if m.paths[at.path].segments[at.segment] == AnyDepth {
			marks = append(marks, mark{at.path, at.segment + 1}) // it may stand for no name
		}
	}
	slices.SortFunc(marks, func(a, b mark) int { return cmp.Or(a.path-b.path, a.segment-b.segment) })
	marks = slices.Compact(marks)
	key := fmt.Sprint(action, marks)
	if s, ok := m.states[key]; ok {
		return s
	}
	s := &State{Action: action, matcher: m, marks: marks}
	for _, at := range marks {
		path := m.paths[at.path]
		if path.keepList > 0 {
			s.Partial = true
		}
		name := path.segments[at.segment]
		if name != Wildcard && name != AnyDepth && !slices.Contains(s.names, name) {
			s.names = append(s.names, name)
		}
	}
	s.next = make([]*State, len(s.names))
	m.states[key] = s
	return s
}

// Settled reports whether Action is all there is to do, here and below.
func (s *State) Settled() bool { return len(s.marks) == 0 }

// Names returns the names for which Step may differ from Other and Position.
func (s *State) Names() []string { return s.names }

// Field returns the state of a field, whose name may have dots in it.
func (s *State) Field(name []byte) *State {
	for {
		first, rest, dotted := bytes.Cut(name, []byte("."))
		s = s.Step(first)
		if !dotted {
			return s
		}
		name = rest
	}
}

// Step returns the state after one name or array position.
func (s *State) Step(name []byte) *State {
	for i, known := range s.names {
		if string(name) == known {
			if s.next[i] == nil {
				s.next[i] = s.advance(known, IsNumeric(known))
			}
			return s.next[i]
		}
	}
	if IsNumeric(name) {
		return s.Position()
	}
	return s.Other()
}

// Element returns the state of an array's element.
func (s *State) Element(position int) *State {
	if !slices.ContainsFunc(s.names, IsNumeric) {
		return s.Position()
	}
	var digits [20]byte
	return s.Step(strconv.AppendInt(digits[:0], int64(position), 10))
}

// Position returns the state after a number that is not among Names.
func (s *State) Position() *State {
	if s.position == nil {
		s.position = s.advance("", true)
	}
	return s.position
}

// Other returns the state after any other name.
func (s *State) Other() *State {
	if s.other == nil {
		s.other = s.advance("", false)
	}
	return s.other
}

// advance works out the state after a name. The empty name is one that no path has.
func (s *State) advance(name string, numeric bool) *State {
	paths := s.matcher.paths
	action := s.Action
	var marks []mark
	// kept holds the keep lists that name this value, and so all within it.
	kept := map[int]bool{}
	for _, at := range s.marks {
		path := paths[at.path]
		if numeric {
			marks = append(marks, at) // a path passes through array positions
		}
		switch segment := path.segments[at.segment]; {
		case segment == AnyDepth:
			marks = append(marks, at)
		case segment != name && segment != Wildcard:
		case at.segment+1 < len(path.segments):
			marks = append(marks, mark{at.path, at.segment + 1})
		case path.keepList > 0:
			kept[path.keepList] = true
		default:
			action = max(action, path.action)
		}
	}
	marks = slices.DeleteFunc(marks, func(at mark) bool { return kept[paths[at.path].keepList] })

	// A keep list drops the value if it names neither the value nor anything within it.
	for _, before := range s.marks {
		list := paths[before.path].keepList
		ofList := func(at mark) bool { return paths[at.path].keepList == list }
		if list > 0 && !kept[list] && !slices.ContainsFunc(marks, ofList) {
			action = Drop
		}
	}
	return s.matcher.state(action, marks)
}
