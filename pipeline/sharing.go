package pipeline

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"tailrace/checkpoint"
	"tailrace/internal/event"
	"tailrace/internal/fault"
	"tailrace/pipeline/output"
	"tailrace/pipeline/recovery"
)

// These decide which sinks share a cursor.
const (
	// gatherTime is how long sinks wait for others that are about to be ready, so as to start on one cursor.
	gatherTime = 400 * time.Millisecond
	// Sinks start together if their positions are within startTogether. Idle positions differ by some seconds.
	startTogether = 30 * time.Second
	// Sessions are joined if their lags are within joinLag.
	joinLag = time.Second
	// turn is how long a session that is behind keeps its cursor while other sinks wait for one.
	turn = 5 * time.Second
)

// startWaiting makes a plan for the sinks that are waiting, and starts as many sessions as there may be.
func (s *supervisor) startWaiting(ctx, active context.Context) {
	sinks := s.in(waiting)
	isNew := func(sink *supervised) bool { return !sink.hasNoCursor }
	if len(sinks) == 0 || s.gathers(sinks) || s.freeCursors() == 0 && !slices.ContainsFunc(sinks, isNew) {
		return
	}
	plan, err := s.recover(active, sinks)
	refusal, refused := errors.AsType[recovery.Refusal](err)
	startOver, mustStartOver := errors.AsType[recovery.StartOver](err)
	switch {
	case err == nil:
		s.startGroups(ctx, active, plan, sinks)
	case active.Err() != nil:
	case refused:
		s.fail(slices.DeleteFunc(sinks, func(sink *supervised) bool {
			return !slices.Contains(refusal.Sinks, sink.name())
		}), refusal.Err)
		s.startWaiting(ctx, active)
	case mustStartOver:
		s.pipeline.awaitedSinks = startOver.Sinks
		s.end(err)
	case fault.IsFatal(err):
		s.end(err)
	default:
		s.fail(sinks, err)
	}
}

// gathers reports whether the sinks that are waiting should wait a little longer for others.
func (s *supervisor) gathers(ready []*supervised) bool {
	if s.result != nil {
		return true
	}
	first := slices.MinFunc(ready, bySince)
	for _, sink := range s.sinks {
		comesSoon := sink.phase == opening && !sink.wasDown && time.Since(first.since) < gatherTime
		regroups := sink.phase == publishing && sink.session.isEnding && time.Since(sink.since) < gatherTime
		hasEvidence := sink.phase == opening && slices.Contains(s.pipeline.awaitedSinks, sink.name())
		if comesSoon || regroups || hasEvidence {
			return true
		}
	}
	return false
}

func bySince(a, b *supervised) int { return a.since.Compare(b.since) }

func (s *supervisor) freeCursors() int {
	return max(1+s.pipeline.opts.Settings.CatchUpCursors-len(s.sessions), 0)
}

// startGroups gives the free cursors first to the sinks that are most ahead, and then to those that have waited
// longest.
func (s *supervisor) startGroups(ctx, active context.Context, plan *recovery.Plan, sinks []*supervised) {
	groups := groupsOf(sinks, plan.Starts)
	// The first group keeps its place only if no running session is as far ahead. Sorting rest reorders groups.
	rest := groups
	if !slices.ContainsFunc(s.sessions, func(running *session) bool {
		return s.position(running).Compare(plan.Starts[groups[0][0].name()].Position) >= 0
	}) {
		rest = groups[1:]
	}
	slices.SortStableFunc(rest, func(a, b []*supervised) int {
		return bySince(slices.MinFunc(a, bySince), slices.MinFunc(b, bySince))
	})
	for _, group := range groups {
		if s.freeCursors() > 0 {
			s.start(ctx, active, plan, slices.DeleteFunc(slices.Clone(sinks), func(sink *supervised) bool {
				return !slices.Contains(group, sink)
			}))
			continue
		}
		for _, sink := range group {
			sink.hasNoCursor = true
			s.pipeline.status.sinkAwaitsTurn(sink.name())
		}
	}
}

// groupsOf returns the sinks that can start on one cursor, from the most ahead to the furthest behind.
func groupsOf(sinks []*supervised, starts map[string]checkpoint.Sink) (groups [][]*supervised) {
	sinks = slices.SortedStableFunc(slices.Values(sinks), func(a, b *supervised) int {
		return starts[b.name()].Position.Compare(starts[a.name()].Position)
	})
	var first *supervised
	for _, sink := range sinks {
		if first == nil || first.wasKeptWaiting != sink.wasKeptWaiting ||
			!areNear(starts[first.name()].Position, starts[sink.name()].Position) {
			first = sink
			groups = append(groups, nil)
		}
		groups[len(groups)-1] = append(groups[len(groups)-1], sink)
	}
	return groups
}

func areNear(a, b event.Position) bool {
	return a.Generation == b.Generation && a.Time.Wall().Sub(b.Time.Wall()).Abs() <= startTogether
}

// membersOf returns the outputs that are still on a session's cursor.
func membersOf(running *session) []*output.Output {
	return slices.DeleteFunc(slices.Clone(running.outputs), (*output.Output).HasLeft)
}

// position is that of a session's sink which is most ahead.
func (s *supervisor) position(running *session) (furthest event.Position) {
	for _, out := range membersOf(running) {
		furthest = event.Later(furthest, out.Acknowledged().Position)
	}
	return furthest
}

func (s *supervisor) lag(running *session) (lag time.Duration) {
	for _, out := range membersOf(running) {
		lag = max(lag, s.pipeline.meter.lag(out.Name()))
	}
	return lag
}

// regroup ends the sessions whose sinks can share a cursor again, or one whose turn is over.
func (s *supervisor) regroup() {
	if len(s.sessions) < 2 || slices.ContainsFunc(s.sessions, func(running *session) bool { return running.isEnding }) {
		return
	}
	if level := s.levelSessions(); len(level) > 1 {
		var names []string
		for _, running := range level {
			names = append(names, namesOf(membersOf(running))...)
			s.endSession(running)
		}
		s.pipeline.opts.Log.Info("the sinks share a cursor again", "sinks", strings.Join(names, ","))
		return
	}
	if !slices.ContainsFunc(s.sinks, func(sink *supervised) bool { return sink.hasNoCursor }) {
		return
	}
	ahead := slices.MaxFunc(s.sessions, func(a, b *session) int { return s.position(a).Compare(s.position(b)) })
	for _, running := range s.sessions {
		// One that has got nowhere, as in a long scan of the oplog, would have to begin again each time.
		progressed := s.position(running).Time > running.from.Time
		if running != ahead && progressed && time.Since(running.startedAt) >= turn {
			s.endSession(running)
			return
		}
	}
}

// levelSessions returns those that are settled, and about as far as the best of them.
func (s *supervisor) levelSessions() []*session {
	settled := slices.DeleteFunc(slices.Clone(s.sessions), func(running *session) bool { return !s.isSettled(running) })
	if len(settled) == 0 {
		return nil
	}
	best := slices.MinFunc(settled, func(a, b *session) int { return cmp.Compare(s.lag(a), s.lag(b)) })
	return slices.DeleteFunc(settled, func(running *session) bool {
		return s.lag(running)-s.lag(best) > joinLag || !areNear(s.position(running), s.position(best))
	})
}

// isSettled reports whether a session's sinks have kept up for long enough, and have no copy to make.
func (s *supervisor) isSettled(running *session) bool {
	members := membersOf(running)
	return len(members) > 0 && !slices.ContainsFunc(members, func(out *output.Output) bool {
		hasJob := s.committer.Record().NextSnapshot(checkpoint.SinkSet{out.Name()}) != nil
		return hasJob || out.Wait() >= output.Patience ||
			time.Since(running.startedAt) < s.pipeline.histories[out.Name()].timeApart()
	})
}

func (s *supervisor) endSession(running *session) {
	running.isEnding = true
	running.stopReading()
	running.group.Hurry()
	for _, sink := range s.sinks {
		if sink.session == running {
			sink.since = time.Now()
		}
	}
}
