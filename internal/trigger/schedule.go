package trigger

import (
	"container/list"
	"context"
	"sync"
	"time"

	"tailrace/internal/queue"
	"tailrace/internal/retry"
)

const (
	// Window is the most jobs of one trigger that an instance has running, or next in line.
	Window = 1000
	// MaxHeld is the most jobs of one trigger that an instance holds, with those that are set aside.
	MaxHeld = 100_000
	// windowBytes bounds the messages of the jobs in the Window, and once more those of the jobs that are set aside.
	windowBytes = 32 << 20
)

// ticket is a job that this instance holds.
type ticket struct {
	id    string
	claim queue.Claim
	// lane is its document in an ordered trigger, and otherwise empty.
	lane string
	size int
	// These belong to whoever runs an attempt.
	attempts int
	waits    retry.Backoff

	// The schedule's mu guards the rest. job is nil if its message was not kept, and must be read again.
	job *job
	// aside says that it has left the Window.
	aside, running, over bool
	// asRetry says that its attempt has one of the places for retries.
	asRetry bool
	// inAll is its element in the schedule's list all.
	inAll *list.Element
	// unwatch stops the watch on its claim, and stopWaiting the timer of its next attempt.
	unwatch, stopWaiting func() bool
}

// schedule decides which job is attempted next. It is safe for concurrent use.
//
// A job that has failed is set aside, and so are the later jobs of its document. They hold no place in the Window, keep
// their messages only while there is room, and get at most half of the calls. So jobs that fail, even slowly, never
// keep a new one waiting.
type schedule struct {
	concurrency int
	// backlog is the trigger's MaxBacklog.
	backlog int
	// start begins an attempt, which ends with retryIn or remove. job is the ticket's.
	start func(t *ticket, job *job)

	mu sync.Mutex
	// room is signalled when add may be able to go on.
	room    *sync.Cond
	stopped bool
	// all has every ticket, oldest first.
	all list.List
	// fresh and due may begin at once. due has retries, and what has waited behind one. Both may have some that are
	// over.
	fresh, due []*ticket
	// lanes has each document's tickets in order. Only the first may begin.
	lanes map[string][]*ticket
	// inWindow counts the tickets that are not aside. The bytes are those of the messages that are kept.
	inWindow, bytesInWindow, bytesAside int
	running, retrying                   int
	lastWasRetry                        bool
}

func newSchedule(t Trigger, start func(*ticket, *job)) *schedule {
	s := &schedule{concurrency: t.Concurrency, backlog: t.MaxBacklog, start: start, lanes: map[string][]*ticket{}}
	s.room = sync.NewCond(&s.mu)
	return s
}

// add waits until there is room for a ticket. Under a limit on the backlog it never waits, as the jobs can be counted
// only by reading them. It then returns the oldest ticket that is past the limit, which it has removed.
func (s *schedule) add(t *ticket) (skipped *ticket) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for !s.stopped && s.backlog == 0 && !s.hasRoomFor(t) {
		s.room.Wait()
	}
	if s.stopped {
		return nil
	}
	staysOut := s.waitsBehindRetry(t) || s.windowIsFull(t)
	t.inAll = s.all.PushBack(t)
	s.inWindow++
	s.bytesInWindow += t.size
	if staysOut {
		s.setAside(t)
	}
	t.unwatch = context.AfterFunc(t.claim.Held(), func() { s.lose(t) })
	if len(s.lanes[t.lane]) == 0 {
		s.fresh = append(s.fresh, t)
	}
	if t.lane != "" {
		s.lanes[t.lane] = append(s.lanes[t.lane], t)
	}
	if s.backlog > 0 && s.all.Len() > s.backlog {
		skipped = s.oldestIdle()
		s.forget(skipped)
	}
	s.pump()
	return skipped
}

// hasRoomFor is false while a job waits for a call, so that other instances get their part of the messages.
func (s *schedule) hasRoomFor(t *ticket) bool {
	return s.all.Len() < MaxHeld && (s.waitsBehindRetry(t) || len(s.fresh) == 0 && !s.windowIsFull(t))
}

func (s *schedule) waitsBehindRetry(t *ticket) bool {
	lane := s.lanes[t.lane]
	return len(lane) > 0 && lane[len(lane)-1].aside
}

func (s *schedule) windowIsFull(t *ticket) bool {
	return s.inWindow >= Window || s.inWindow > 0 && s.bytesInWindow+t.size > windowBytes
}

// oldestIdle always finds one, as the newest has not begun.
func (s *schedule) oldestIdle() *ticket {
	for e := s.all.Front(); ; e = e.Next() {
		if t, _ := e.Value.(*ticket); !t.running {
			return t
		}
	}
}

func (s *schedule) setAside(t *ticket) {
	if t.aside || t.over {
		return
	}
	t.aside = true
	s.inWindow--
	s.bytesInWindow -= t.size
	if s.bytesAside+t.size > windowBytes {
		t.job = nil
		t.size = 0
	}
	s.bytesAside += t.size
}

// pump begins as many attempts as may be under way.
func (s *schedule) pump() {
	defer s.room.Broadcast()
	for !s.stopped && s.running < s.concurrency {
		s.fresh, s.due = withoutOver(s.fresh), withoutOver(s.due)
		mayRetry := len(s.due) > 0 && s.retrying < max(s.concurrency/2, 1)
		s.lastWasRetry = mayRetry && (len(s.fresh) == 0 || !s.lastWasRetry)
		line := &s.fresh
		if s.lastWasRetry {
			line = &s.due
			s.retrying++
		} else if len(s.fresh) == 0 {
			return
		}
		t := (*line)[0]
		*line = (*line)[1:]
		t.running = true
		t.asRetry = s.lastWasRetry
		s.running++
		s.start(t, t.job)
	}
}

// withoutOver removes those that are over from the start of a line.
func withoutOver(line []*ticket) []*ticket {
	for len(line) > 0 && line[0].over {
		line = line[1:]
	}
	return line
}

// endCall frees the place of a ticket's call, while its acknowledgement may still take time.
func (s *schedule) endCall(t *ticket) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.running--
	if t.asRetry {
		s.retrying--
	}
	s.pump()
}

// retryIn sets a ticket aside until its next attempt.
func (s *schedule) retryIn(t *ticket, wait time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	defer s.pump()
	t.running = false
	if t.claim.Held().Err() != nil {
		s.forget(t)
		return
	}
	s.setAside(t)
	for _, later := range s.lanes[t.lane] {
		s.setAside(later)
	}
	t.stopWaiting = time.AfterFunc(wait, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.due = append(s.due, t)
		s.pump()
	}).Stop
}

// remove lets the next job of a ticket's document begin.
func (s *schedule) remove(t *ticket) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.forget(t)
	s.pump()
}

// lose removes a ticket that may be another instance's. One that is running finds that out by itself.
func (s *schedule) lose(t *ticket) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !t.running && !t.over {
		s.forget(t)
		s.pump()
	}
}

func (s *schedule) forget(t *ticket) {
	t.over = true
	t.job = nil
	t.stopWatching()
	s.all.Remove(t.inAll)
	if t.aside {
		s.bytesAside -= t.size
	} else {
		s.inWindow--
		s.bytesInWindow -= t.size
	}
	s.fresh, s.due = withoutOver(s.fresh), withoutOver(s.due)
	lane := s.lanes[t.lane]
	if len(lane) == 0 || lane[0] != t {
		return
	}
	lane = withoutOver(lane)
	s.lanes[t.lane] = lane
	switch {
	case len(lane) == 0:
		delete(s.lanes, t.lane)
	case t.asRetry:
		s.due = append(s.due, lane[0])
	default:
		s.fresh = append(s.fresh, lane[0])
	}
}

func (t *ticket) stopWatching() {
	t.unwatch()
	if t.stopWaiting != nil {
		t.stopWaiting()
	}
}

// aside counts the tickets that are set aside.
func (s *schedule) aside() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.all.Len() - s.inWindow
}

// stop begins no more attempts.
func (s *schedule) stop() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stopped = true
	for e := s.all.Front(); e != nil; e = e.Next() {
		t, _ := e.Value.(*ticket)
		t.stopWatching()
	}
	s.room.Broadcast()
}
