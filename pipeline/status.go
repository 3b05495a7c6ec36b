package pipeline

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"tailrace/checkpoint"
	"tailrace/internal/event"
	"tailrace/internal/query"
	"tailrace/pipeline/output"
)

// repeatInterval is how often a lasting fault is logged.
const repeatInterval = 30 * time.Second

const (
	stateStreaming = "streaming"
	statePaused    = "paused"
)

// status keeps the pipeline's state for Ready and Activity. It logs each change of state, without flooding the log
// during an outage.
type status struct {
	log *slog.Logger

	mu sync.Mutex
	// ready and summary hold while no sink is streaming.
	ready      bool
	summary    string
	isStopping bool
	// isBetweenAttempts says that this instance waits or stands by, which goes before a pause.
	isBetweenAttempts bool
	// openIsLogged says that the log's last word on the stream is already that it is open.
	openIsLogged bool
	// loggedHolder is the holder of the lease that the log last named.
	loggedHolder string
	// loggedFaults has the time at which each kind of fault was last logged.
	loggedFaults map[string]time.Time
	attempts     int
	sinks        map[string]*sinkStatus
	// cursors are those that are open, oldest first.
	cursors []*cursorStatus
}

type sinkStatus struct {
	// streaming is set when a cursor opens for the sink. It stays while the sink moves to another.
	streaming bool
	// awaitsTurn says that it works, but every cursor that is allowed is taken.
	awaitsTurn bool
	paused     bool
	// fault is its last error.
	fault checkpoint.Fault
}

func (s *sinkStatus) works() bool { return (s.streaming || s.awaitsTurn) && !s.fault.Lasts }

// cursorStatus is one session's part of the status, and is guarded by its lock.
type cursorStatus struct {
	status *status
	sinks  []string
	// stalled has the reads beside the stream that keep failing.
	stalled [readerCount]stall
}

// reader is what reads MongoDB beside the stream.
type reader int

const (
	ofSnapshot reader = iota
	ofRereads
	ofSweeps
	readerCount
)

// stall is a run of failures, or zero.
type stall struct {
	since time.Time
	cause string
}

// stallGrace is how long reads may fail, as during an election, before the pipeline counts as unhealthy.
const stallGrace = 5 * time.Second

// configure names the sinks that there are from now on.
func (s *status) configure(sinks []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	before := s.sinks
	s.sinks = map[string]*sinkStatus{}
	for _, name := range sinks {
		s.sinks[name] = cmp.Or(before[name], &sinkStatus{})
	}
}

func (s *status) state() (ready bool, summary string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.summarize()
}

func (s *status) summarize() (ready bool, summary string) {
	var notWorking, paused []string
	streaming := false
	for _, name := range slices.Sorted(maps.Keys(s.sinks)) {
		sink := s.sinks[name]
		streaming = streaming || sink.streaming
		if sink.paused {
			paused = append(paused, name)
		} else if !sink.works() {
			notWorking = append(notWorking, name)
		}
	}
	switch {
	case s.isStopping:
		return false, "stopping"
	case len(paused) > 0 && len(paused) == len(s.sinks) && !s.isBetweenAttempts:
		return true, statePaused
	case !streaming:
		return s.ready, cmp.Or(s.summary, "starting")
	}
	summary = stateStreaming
	if len(notWorking) > 0 && len(notWorking) < len(s.sinks) {
		summary += "; not working: " + strings.Join(notWorking, ", ")
	}
	if len(paused) > 0 {
		summary += "; paused: " + strings.Join(paused, ", ")
	}
	return true, summary
}

func (s *status) activity() checkpoint.Activity {
	s.mu.Lock()
	defer s.mu.Unlock()
	_, state := s.summarize()
	activity := checkpoint.Activity{
		At:        time.Now().UTC(),
		State:     state,
		Streaming: state == stateStreaming,
		Cursors:   len(s.cursors),
		Sinks:     map[string]checkpoint.SinkActivity{},
		Faults:    map[string]checkpoint.Fault{},
	}
	for name, sink := range s.sinks {
		activity.Streaming = activity.Streaming && sink.works()
		activity.Sinks[name] = checkpoint.SinkActivity{
			Streaming: sink.streaming && !s.isStopping,
			OwnCursor: s.hasOwnCursor(name),
			Paused:    sink.paused,
		}
		if sink.fault.Error != "" {
			activity.Faults[name] = sink.fault
		}
	}
	for _, cursor := range s.cursors {
		for _, stall := range cursor.stalled {
			if activity.Publishes() && time.Since(stall.since) > stallGrace {
				activity.Stalled = cmp.Or(activity.Stalled, stall.cause)
			}
		}
	}
	return activity
}

// hasOwnCursor reports whether a sink was last given a cursor that opened beside an older one.
func (s *status) hasOwnCursor(sink string) bool {
	return s.sinks[sink].streaming && len(s.cursors) > 1 &&
		slices.ContainsFunc(s.cursors[1:], func(c *cursorStatus) bool { return slices.Contains(c.sinks, sink) })
}

// sinkHealthy notes that a sink has taken a write, or passed a check.
func (s *status) sinkHealthy(sink string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	fault := &s.sinks[sink].fault
	if fault.Lasts && len(s.sinks) > 1 && s.dueForLog(sink, "works again") {
		s.log.Info("the sink works again", "sink", sink)
	}
	fault.End()
}

// sinkAwaitsTurn notes that no cursor is free for a sink.
func (s *status) sinkAwaitsTurn(sink string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sinks[sink].streaming = false
	s.sinks[sink].awaitsTurn = true
}

// sinkFailed notes the fault that has closed a sink.
func (s *status) sinkFailed(name string, err error, stopped bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	sink := s.sinks[name]
	sink.streaming = false
	sink.awaitsTurn = false
	s.ready = false
	s.summary = "waiting: " + err.Error()
	if stopped || errors.As(err, new(output.SinkError)) {
		sink.fault = checkpoint.Fault{At: time.Now().UTC(), Error: err.Error(), Lasts: true, NeedsPerson: stopped}
	}
}

// logSinkFault is for a fault that the other sinks go on without.
func (s *status) logSinkFault(name string, err error, stopped bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	level, message := slog.LevelWarn, "the sink is waiting to try again"
	if stopped {
		level, message = slog.LevelError, "the sink has stopped"
	}
	if !s.dueForLog(name, err.Error()) {
		level = slog.LevelDebug
	}
	s.log.Log(context.Background(), level, message, "sink", name, "cause", err)
}

func (c *cursorStatus) closed() {
	s := c.status
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cursors = slices.DeleteFunc(s.cursors, func(other *cursorStatus) bool { return other == c })
}

// opened notes that the cursor is open, for those of its sinks that have not left.
func (c *cursorStatus) opened(members []string, from event.Position, cluster query.Cluster, scope event.Namespace) {
	s := c.status
	s.mu.Lock()
	defer s.mu.Unlock()
	c.sinks = members
	s.cursors = append(s.cursors, c)
	for _, name := range members {
		s.sinks[name].streaming = true
		s.sinks[name].awaitsTurn = false
	}
	s.loggedHolder = ""
	s.attempts = 0
	if s.openIsLogged {
		return
	}
	s.openIsLogged = true
	const unknown = "unknown"
	window := unknown
	if cluster.Oldest != 0 {
		window = cluster.Latest.Wall().Sub(cluster.Oldest.Wall()).String()
	}
	s.log.Info("the change stream is open",
		"from", from.String(),
		"scope", cmp.Or(scope.DB, "*")+"."+cmp.Or(scope.Collection, "*"),
		"mongodb", cmp.Or(cluster.Version, unknown),
		"cluster_id", cmp.Or(cluster.ID, unknown),
		"oplog_window", window)
}

func (s *status) standingBy(lease checkpoint.Lease) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ready = true
	s.summary = "standby"
	s.isBetweenAttempts = true
	s.noSinkStreams()
	s.openIsLogged = false
	s.attempts = 0
	if s.loggedHolder != lease.Holder {
		s.loggedHolder = lease.Holder
		s.log.Info("standing by: another instance holds the lease",
			"host", lease.Host, "pid", lease.PID, "term", lease.Term)
	}
}

func (s *status) noSinkStreams() {
	for _, sink := range s.sinks {
		sink.streaming = false
		sink.awaitsTurn = false
	}
}

func (s *status) stopping() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.isStopping = true
}

// waiting notes the fault that ended an attempt.
func (s *status) waiting(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ready = false
	s.summary = "waiting: " + err.Error()
	s.isBetweenAttempts = true
	s.attempts++
	s.noSinkStreams()
	level := slog.LevelDebug
	if s.dueForLog("", err.Error()) {
		level = slog.LevelWarn
		s.openIsLogged = false
	}
	s.log.Log(context.Background(), level, "waiting to try again", "cause", err, "attempt", s.attempts)
}

// stalls returns a function that notes why a reader has failed, or with nil, that it no longer waits.
func (c *cursorStatus) stalls(of reader) func(error) {
	s := c.status
	return func(err error) {
		s.mu.Lock()
		defer s.mu.Unlock()
		if err == nil {
			c.stalled[of] = stall{}
			return
		}
		c.stalled[of] = stall{since: cmp.Or(c.stalled[of].since, time.Now()), cause: err.Error()}
		if s.dueForLog("", err.Error()) {
			s.log.Warn("the snapshot is waiting", "cause", err)
		}
	}
}

// numbers differ between errors of one kind: ports, sequences, connections.
var numbers = regexp.MustCompile(`\d+`)

// dueForLog reports whether no fault of this kind was logged lately, and if so counts it as logged.
func (s *status) dueForLog(sink, text string) bool {
	const maxKinds = 100
	kind := sink + " " + numbers.ReplaceAllString(text, "")
	if time.Since(s.loggedFaults[kind]) < repeatInterval {
		return false
	}
	if s.loggedFaults == nil || len(s.loggedFaults) > maxKinds {
		s.loggedFaults = map[string]time.Time{}
	}
	s.loggedFaults[kind] = time.Now()
	return true
}
