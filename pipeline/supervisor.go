package pipeline

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"tailrace/internal/fault"
	"tailrace/internal/query"
	"tailrace/pipeline/output"
	"tailrace/pipeline/recovery"
	"tailrace/sink"
)

const (
	// tick is how often the supervisor looks again, while not all sinks share one session.
	tick = 100 * time.Millisecond
	// retryStopped is how often a sink is tried whose fault needs a person, who may have mended the broker.
	retryStopped = time.Minute
)

// supervisor keeps the sinks going during one attempt. Each goes from closed to opening, waiting and publishing, and
// back, whatever the others do. All decisions are made on one goroutine, to which the others send what has happened.
type supervisor struct {
	pipeline  *Pipeline
	committer *committer
	// cluster is as it was last inspected.
	cluster query.Cluster
	sinks   []*supervised
	// sessions are those whose cursor is open, oldest first.
	sessions []*session

	// events has room for all that can happen before the supervisor acts again, so no sender waits.
	events  chan func()
	workers sync.WaitGroup
	// lastFault is the latest one that has closed a sink and passes by itself.
	lastFault error
	// result is set once the attempt is ending.
	result error
	// abort ends all publishing at once.
	abort func()
}

// allDown ends an attempt in which no sink works. Each fault has been counted, so it does not unwrap to a passing one.
type allDown struct {
	cause error
	// stopped says that each of them needs a person.
	stopped bool
}

func (e allDown) Error() string { return e.cause.Error() }

func (e allDown) Unwrap() error {
	if e.stopped {
		return e.cause
	}
	return nil
}

func newSupervisor(p *Pipeline, cluster query.Cluster) *supervisor {
	outputs := p.opts.Settings.Outputs
	s := &supervisor{
		pipeline:  p,
		committer: newCommitter(p.opts.Leader, &p.status, p.opts.Interval, p.opts.Log),
		cluster:   cluster,
		events:    make(chan func(), 2*len(outputs)+p.opts.Settings.CatchUpCursors+1),
	}
	before := p.histories
	p.histories = map[string]*sinkHistory{}
	for _, config := range outputs {
		p.histories[config.Name] = cmp.Or(before[config.Name], &sinkHistory{backoff: p.opts.NewBackoff()})
		s.sinks = append(s.sinks, &supervised{config: config, sinkHistory: p.histories[config.Name]})
	}
	return s
}

// run returns when stop ends, when no sink is working or paused, or after a fault that concerns them all.
func (s *supervisor) run(stop context.Context) error {
	// ctx outlives a stop by drainTimeout, so that what has been read can still reach the brokers.
	ctx, abort := context.WithCancel(context.WithoutCancel(stop))
	defer abort()
	s.abort = abort
	active, deactivate := context.WithCancel(stop)
	defer deactivate()
	s.workers.Go(func() { s.committer.run(ctx) })

	for s.result == nil {
		s.followPauses()
		s.openDue(active)
		s.startWaiting(ctx, active)
		s.regroup()
		s.endIfAllDown()
		if s.result == nil {
			s.awaitEvent(stop)
		}
	}
	deactivate()
	s.drain(stop)

	abort()
	s.workers.Wait()
	for _, sink := range s.sinks {
		sink.closeWriter()
	}
	s.committer.commitLast(stop)
	return s.result
}

func (s *supervisor) awaitEvent(stop context.Context) {
	var ticks <-chan time.Time
	if len(s.sessions) != 1 || len(s.in(publishing)) < len(s.sinks) {
		ticks = time.After(s.untilNextOpening(tick))
	}
	select {
	case handle := <-s.events:
		handle()
	case err := <-s.committer.failed:
		s.end(err)
	case <-stop.Done():
		s.result = stop.Err()
	case <-s.committer.pauseRequested:
	case <-ticks:
	}
}

func (s *supervisor) untilNextOpening(most time.Duration) time.Duration {
	for _, sink := range s.in(closed) {
		most = min(most, time.Until(sink.notBefore))
	}
	return most
}

// end ends the attempt without a drain. A fatal error goes before a passing one, which may only follow from it.
func (s *supervisor) end(err error) {
	if s.result == nil || fault.IsFatal(err) && !fault.IsFatal(s.result) {
		s.result = err
	}
	s.abort()
}

// drain waits for the sinks to acknowledge what has been read. The sessions have stopped reading.
func (s *supervisor) drain(stop context.Context) {
	reloads := errors.Is(context.Cause(stop), errReload)
	if stop.Err() != nil && !reloads {
		s.pipeline.status.stopping()
	}
	timeout := time.NewTimer(drainTimeout)
	defer timeout.Stop()
	for len(s.in(opening, publishing)) > 0 {
		if reloads && len(s.in(waiting)) > 0 {
			reloads = false
			timeout.Reset(output.Patience) // one sink is ready to go on, and must not wait long for another
		}
		select {
		case handle := <-s.events:
			handle()
		case err := <-s.committer.failed:
			s.end(err)
		case <-timeout.C:
			s.abort()
		}
	}
}

func (s *supervisor) in(phases ...phase) []*supervised {
	return slices.DeleteFunc(slices.Clone(s.sinks), func(sink *supervised) bool {
		return !slices.Contains(phases, sink.phase)
	})
}

// endIfAllDown has the next attempt begin with the lease, as the fault may lie anywhere.
func (s *supervisor) endIfAllDown() {
	select {
	case err := <-s.committer.failed:
		s.end(err)
		return
	default:
	}
	switch {
	case s.result != nil || len(s.in(opening, waiting, publishing)) > 0:
	case len(s.in(closed)) > 0:
		s.end(allDown{cause: s.lastFault})
	case len(s.in(paused)) > 0:
	default:
		s.end(allDown{cause: s.sinks[0].fault, stopped: true})
	}
}

// openDue opens each sink whose time has come, on a goroutine of its own.
func (s *supervisor) openDue(ctx context.Context) {
	if s.lastFault != nil && len(s.in(closed)) > 0 && len(s.in(opening, waiting, publishing)) == 0 {
		return // the attempt is about to end
	}
	for _, member := range s.in(closed, stopped) {
		wasSkipped := errors.As(member.fault, new(poisonError)) && s.committer.Record().StopOf(member.name()) == nil
		if time.Now().Before(member.notBefore) && !wasSkipped {
			continue
		}
		member.enter(opening)
		member.stamps = &stamper{keys: s.pipeline.opts.Keys, leader: s.pipeline.opts.Leader}
		stamp := member.stamps.stamp
		s.workers.Go(func() {
			writer, tail, err := member.config.Sink.Open(ctx, stamp)
			s.events <- func() { s.opened(member, writer, tail, err) }
		})
	}
}

func (s *supervisor) opened(member *supervised, writer sink.Writer, tail sink.Tail, err error) {
	member.wasDown = err != nil && (s.result == nil || member.wasDown)
	if err != nil {
		s.fail([]*supervised{member}, output.SinkError{Sink: member.name(), Err: err})
		return
	}
	member.writer = writer
	member.tail = &tail
	member.enter(waiting)
}

// start gives some sinks a session. It reads until reading ends, and publishes until ctx does.
func (s *supervisor) start(ctx, reading context.Context, plan *recovery.Plan, sinks []*supervised) {
	started := s.pipeline.newSession(s.cluster, plan, sinks, s.committer)
	reading, stopReading := context.WithCancel(reading)
	started.stopReading = stopReading
	s.sessions = append(s.sessions, started)
	for _, sink := range sinks {
		sink.enter(publishing)
		sink.session = started
		sink.wasKeptWaiting = false
	}
	events := sessionEvents{
		cursorClosed: func() {
			s.events <- func() {
				s.sessions = slices.DeleteFunc(s.sessions, func(other *session) bool { return other == started })
			}
		},
		released: func(out *output.Output, err error) {
			member := sinks[slices.Index(started.outputs, out)]
			s.events <- func() { s.released(member, out, err) }
		},
	}
	s.workers.Go(func() {
		defer stopReading()
		started.run(ctx, reading, events)
	})
}

// released takes a sink back from its session.
func (s *supervisor) released(sink *supervised, out *output.Output, err error) {
	p, left := s.pipeline, sink.session
	sink.session = nil
	p.meter.freeze(sink.name())
	progressed := out.Acknowledged().Position.Time > out.Start().Time
	sink.noteSession(progressed, err)
	if progressed {
		p.backoff.Reset()
	}

	uneven, isUneven := errors.AsType[unevenError](err)
	switch {
	case err == nil:
		sink.enter(waiting)
	case isUneven:
		sink.enter(waiting)
		sink.wasKeptWaiting = slices.Contains(uneven.ahead, sink.name())
	case errors.Is(err, output.ErrSlow):
		p.opts.Log.Info("the sink holds the others up, and goes on with a cursor of its own", "sink", sink.name())
		sink.noteTrouble()
		sink.enter(waiting)
	case errors.Is(err, output.ErrLeaseExpired):
		sink.enter(closed)
		s.end(err)
	case errors.As(err, new(output.SinkError)):
		sink.noteTrouble()
		s.fail([]*supervised{sink}, err)
		sink.notBefore = later(sink.notBefore, time.Now().Add(sink.holdoff/4))
	case errors.Is(err, left.fault):
		s.close(sink, err, left.faultIsFinal)
	default:
		left.fault = err
		left.faultIsFinal = s.fail([]*supervised{sink}, err)
	}
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

// fail closes the sinks that one fault concerns. It reports whether that needs a person.
func (s *supervisor) fail(sinks []*supervised, err error) (final bool) {
	select {
	case storeErr := <-s.committer.failed:
		s.end(storeErr) // err may be the very same
	default:
	}
	if s.result == nil {
		final = s.pipeline.isFinal(err)
		if !final {
			s.pipeline.opts.Observer.Reopening(causeOf(err))
		}
	}
	for _, sink := range sinks {
		s.close(sink, err, final)
	}
	return final
}

func (s *supervisor) close(sink *supervised, err error, final bool) {
	sink.closeWriter()
	sink.fault = err
	if final {
		sink.enter(stopped)
		sink.notBefore = time.Now().Add(retryStopped)
	} else {
		sink.enter(closed)
		sink.notBefore = time.Now().Add(sink.backoff.NextBackOff())
		s.lastFault = err
	}
	if s.result != nil {
		return
	}
	s.pipeline.status.sinkFailed(sink.name(), err, final)
	isOwn := final || errors.As(err, new(output.SinkError))
	if isOwn && len(s.sinks) > 1 || len(s.sessions) > 1 {
		s.pipeline.status.logSinkFault(sink.name(), err, final)
	}
}
