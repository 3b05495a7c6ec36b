package output

import (
	"tailrace/internal/event"
	"tailrace/pipeline/encode"
)

// sharedBodies keeps the bodies of the change that a group's members are given in turn, so that it is encoded once in
// each format. A member that alters the change works on a copy, which is never taken for it.
type sharedBodies struct {
	// The transformer uses one change's memory for the next, so the pointer alone does not say which it is.
	change   *event.Change
	id       string
	position event.Position

	// bodies is nil for a group of one.
	bodies map[encode.Encoder][]byte
	// early has the bodies that other goroutines have made of the change, and formats tells those which to make.
	early   []earlyBody
	formats Formats
}

// begin forgets the bodies, unless they are this change's.
func (s *sharedBodies) begin(change *event.Change) {
	if s.change == change && s.id == change.ID && s.position == change.Position {
		return
	}
	s.change = change
	s.id = change.ID
	s.position = change.Position
	for e, body := range s.bodies {
		s.bodies[e] = body[:0]
	}
}

// get returns nothing if no member has made that body.
func (s *sharedBodies) get(change *event.Change, e encode.Encoder) []byte {
	if s.change != change {
		return nil
	}
	for _, early := range s.early {
		if early.change == change && early.encoder == e {
			return early.body
		}
	}
	return s.bodies[e]
}

// put makes a copy, as the member's own may be acknowledged and written over before the next one's turn.
func (s *sharedBodies) put(change *event.Change, f *format, body []byte) {
	if s.change != change {
		return
	}
	if !f.inFormats && change.Document != 0 {
		f.inFormats = true
		s.formats.add(change.Namespace, f.encoder)
	}
	if s.bodies != nil && len(body) <= slabSize {
		s.bodies[f.encoder] = append(s.bodies[f.encoder][:0], body...)
	}
}
