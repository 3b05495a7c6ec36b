package rules

import (
	"bytes"
	"fmt"
	"slices"
)

// State is how far each path of a redaction has matched on the way to a value.
// States are made on first use, so those of one Start belong to one goroutine.
type State struct {
	// Action is the strictest of the rules that cover the value.
	Action Action
	// Partial says that only some fields within the value are kept, so that a
	// value without fields is not.
	Partial bool

	matcher *matcher
	marks   []mark
	// names are what the paths can go on with, and next is where each leads.
	names         []string
	next          []*State
	number, other *State
}

// mark says that a path has matched up to a segment.
type mark struct{ path, segment int }

type matcher struct {
	paths  []track
	states map[string]*State
}

// track is one path: a rule's, or one of the keep list with this number.
type track struct {
	segments []string
	action   Action
	keep     int
}

// Start returns the state of a whole document.
func (r Redaction) Start() *State {
	m := &matcher{states: map[string]*State{}}
	for _, rule := range r.Rules {
		m.paths = append(m.paths, track{segments: rule.Path.Segments(), action: rule.Action})
	}
	for i, keep := range r.Keeps {
		for _, path := range append([]Path{IDPath}, keep...) {
			m.paths = append(m.paths, track{segments: path.Segments(), keep: i + 1})
		}
	}
	marks := make([]mark, len(m.paths))
	for i := range marks {
		marks[i].path = i
	}
	return m.state(Pass, marks)
}

func (m *matcher) state(action Action, marks []mark) *State {
	if action == Drop {
		marks = nil
	}
	key := fmt.Sprint(action, marks)
	if s, ok := m.states[key]; ok {
		return s
	}
	s := &State{Action: action, matcher: m, marks: marks}
	for _, at := range marks {
		t := m.paths[at.path]
		s.Partial = s.Partial || t.keep > 0
		if name := t.segments[at.segment]; name != Wildcard && !slices.Contains(s.names, name) {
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
		if s, name = s.Step(first), rest; !dotted {
			return s
		}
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

// Position returns the state after a number that is not among Names.
func (s *State) Position() *State {
	if s.number == nil {
		s.number = s.advance("", true)
	}
	return s.number
}

// Other returns the state after any other name.
func (s *State) Other() *State {
	if s.other == nil {
		s.other = s.advance("", false)
	}
	return s.other
}

func (s *State) advance(name string, numeric bool) *State {
	paths, action := s.matcher.paths, s.Action
	var marks []mark
	// kept holds the keep lists that name this value, and so all within it.
	kept := map[int]bool{}
	for _, at := range s.marks {
		t := paths[at.path]
		if numeric {
			marks = append(marks, at)
		}
		switch segment := t.segments[at.segment]; {
		case segment != name && segment != Wildcard:
		case at.segment+1 < len(t.segments):
			marks = append(marks, mark{at.path, at.segment + 1})
		case t.keep > 0:
			kept[t.keep] = true
		default:
			action = max(action, t.action)
		}
	}
	marks = slices.DeleteFunc(marks, func(at mark) bool { return kept[paths[at.path].keep] })
	for _, before := range s.marks {
		list := paths[before.path].keep
		if list > 0 && !kept[list] && !slices.ContainsFunc(marks, func(at mark) bool { return paths[at.path].keep == list }) {
			action = Drop
		}
	}
	return s.matcher.state(action, slices.Compact(marks))
}
