package realtime

import (
	"cmp"
	"slices"
	"sync"

	"tailrace/internal/event"
	"tailrace/internal/read"
)

// stream is one client. The hub fills it without ever waiting, and the client's
// own goroutine empties it.
type stream struct {
	token  *token
	views  []*view
	budget *budget
	// isInitial says that it follows a table, and begins with the present documents.
	isInitial bool
	// topics are those of its collections, and topicsKey is equal for equal topics.
	topics    []string
	topicsKey string
	// after is the place up to which the client has had everything by other means. The hub's mu guards it.
	after read.Place
	// filled is signalled when there is something to take.
	filled chan struct{}

	mu     sync.Mutex
	frames [][]byte
	// size is the bytes of frames, and writing the bytes of those that were last taken.
	size, writing int64
	// hasLarge says that one of frames is larger than the whole buffer, and counted is size without that one.
	hasLarge bool
	counted  int64
	// overrun says that frames have been dropped since the last take.
	overrun bool
	// reached is the id of the last frame, whether that was dropped or not.
	reached string
	// resetting is the view whose reset is the last frame.
	resetting *view
	// ending is why the stream is over.
	ending string
	// restart is why an initial stream must begin again.
	restart string
}

// viewOf must be given one of the stream's collections.
func (s *stream) viewOf(ns event.Namespace) *view {
	i := slices.IndexFunc(s.views, func(v *view) bool { return v.ns == ns })
	return s.views[i]
}

func (s *stream) signal() {
	select {
	case s.filled <- struct{}{}:
	default:
	}
}

// push queues a frame, which has this id or none. resets is the view that it resets, if any. If the frame does not fit,
// all that wait are dropped, and the client gets one reset in their place.
func (s *stream) push(id string, text []byte, resets *view) {
	s.mu.Lock()
	defer s.mu.Unlock()
	repeatsReset := resets != nil && resets == s.resetting
	if s.ending != "" || s.restart != "" || repeatsReset {
		return
	}
	defer s.signal()
	s.reached = cmp.Or(id, s.reached)
	size := int64(len(text))
	counted := size
	// One frame that is larger than the whole buffer may wait beside it.
	large := size > s.budget.perStream && !s.hasLarge
	if large {
		counted = 0
	}
	held := s.size + s.writing
	fits := !s.overrun && s.counted+counted <= s.budget.perStream
	if fits {
		fits = s.budget.resize(held, held+size)
	}
	if !fits {
		s.budget.resize(held, s.writing)
		s.clear()
		s.overrun = true
		return
	}
	s.frames = append(s.frames, text)
	s.size += size
	s.counted += counted
	s.hasLarge = s.hasLarge || large
	s.resetting = resets
}

// startOver ends an initial stream with a reset. Its client connects again, and so gets the documents anew.
func (s *stream) startOver(reason string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.restart = reason
	s.signal()
}

func (s *stream) clear() {
	s.frames = nil
	s.size = 0
	s.counted = 0
	s.hasLarge = false
	s.resetting = nil
}

func (s *stream) end(reason string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ending = reason
	s.signal()
}

// batch is what a client is to be sent next.
type batch struct {
	frames [][]byte
	// reset is the reason of the reset that the stream itself has added to frames, or empty.
	reset string
	// isLast says that the stream is over.
	isLast bool
}

// take returns the waiting frames, which count against the budget until the next call.
func (s *stream) take() batch {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.budget.resize(s.size+s.writing, s.size)
	b := batch{frames: s.frames, reset: s.restart}
	if s.overrun {
		b.reset = reasonSlow
	}
	if b.reset != "" {
		b.frames = append(b.frames, resetFrame(s.reached, b.reset))
	}
	if s.ending != "" {
		b.frames = append(b.frames, endFrame(s.ending))
	}
	b.isLast = s.ending != "" || s.isInitial && b.reset != ""
	s.writing = s.size
	s.overrun = false
	s.clear()
	return b
}

func (s *stream) hasEnded() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.ending != ""
}

// close gives all its memory back.
func (s *stream) close() {
	s.end(reasonRevoked) // any reason stops further pushes
	s.take()             // releases the frames that were being written
	s.take()             // and those that were waiting
}
