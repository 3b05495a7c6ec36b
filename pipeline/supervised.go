package pipeline

import (
	"errors"
	"time"

	"tailrace/internal/query"
	"tailrace/internal/retry"
	"tailrace/pipeline/output"
	"tailrace/sink"
)

// phase is what the supervisor is doing about a sink.
type phase int

const (
	// closed is a sink that is opened at notBefore.
	closed phase = iota
	opening
	// waiting is an open sink that has no session.
	waiting
	publishing
	// stopped is a closed sink whose fault needs a person.
	stopped
	// paused is a closed sink that a person has asked to wait.
	paused
)

// supervised is one configured sink during one attempt. It belongs to the supervisor's goroutine.
type supervised struct {
	config output.Config
	*sinkHistory

	phase phase
	// since is when it entered its phase, or was last asked to leave its session.
	since     time.Time
	notBefore time.Time
	// fault is why it is closed or stopped.
	fault error

	writer sink.Writer
	stamps *stamper
	// tail is what it had on opening, until a plan has been made from that.
	tail *sink.Tail
	// session is set while it is publishing.
	session *session
	// wasKeptWaiting says that its last session was busy with sinks far behind it. hasNoCursor says that it is waiting
	// because all are taken.
	wasKeptWaiting, hasNoCursor bool
}

func (s *supervised) name() string { return s.config.Name }

func sinkNames(sinks []*supervised) (names []string) {
	for _, s := range sinks {
		names = append(names, s.name())
	}
	return names
}

func (s *supervised) enter(phase phase) {
	s.phase = phase
	s.since = time.Now()
	s.hasNoCursor = false
}

func (s *supervised) closeWriter() {
	if s.writer != nil {
		s.writer.Close()
		s.writer = nil
	}
}

// A sink that has left the others stays apart from them for a while. That doubles each time, so a sink that flaps
// costs ever fewer cursors.
const (
	firstHoldoff   = 2 * time.Second
	longestHoldoff = 2 * time.Minute
	// After calmAfter without trouble, the doubling starts over.
	calmAfter = 10 * time.Minute
)

// sinkHistory is what one attempt leaves for the next about a sink.
type sinkHistory struct {
	backoff retry.Backoff
	// historyLosses counts the times in a row that MongoDB has refused its position.
	historyLosses int
	// wasDown says that it could not be opened the last time, so the others do not wait for it.
	wasDown bool
	// loggedStaleHashes is the id of those that the log has named.
	loggedStaleHashes string

	holdoff     time.Duration
	lastTrouble time.Time
}

// noteTrouble says that the sink has left a session by its own fault.
func (h *sinkHistory) noteTrouble() {
	h.holdoff = min(2*h.holdoff, longestHoldoff)
	if time.Since(h.lastTrouble) > calmAfter {
		h.holdoff = firstHoldoff
	}
	h.lastTrouble = time.Now()
}

// timeApart is how long the sink must have had a session before that is joined with another.
func (h *sinkHistory) timeApart() time.Duration {
	if time.Since(h.lastTrouble) > calmAfter {
		return firstHoldoff
	}
	return h.holdoff
}

// noteSession takes the end of a session, and whether the sink got anywhere in it.
func (h *sinkHistory) noteSession(progressed bool, err error) {
	if progressed {
		h.historyLosses = 0
		h.backoff.Reset()
	}
	if errors.Is(err, query.ErrHistoryLost) {
		h.historyLosses++
	} else {
		// Any count above zero makes recovery look up the oplog's start, which it still has to do. A higher one makes
		// it keep a margin from there, and another kind of fault is no reason for that.
		h.historyLosses = min(h.historyLosses, 1)
	}
}
