package pipeline

import (
	"context"
	"maps"
	"time"

	"tailrace/checkpoint"
)

// idleInterval is the longest time between checkpoints. An idle position waits
// for it, because in MongoDB each checkpoint moves the idle position again.
const idleInterval = 5 * time.Second

// commitRegularly stores progress and renews the lease until ctx ends.
func (s *session) commitRegularly(ctx context.Context) error {
	keeper := s.opts.Keeper
	renewal := min(keeper.Record().Lease.TTL/3, max(idleInterval, s.opts.Interval))
	for last := time.Now(); ; {
		if !sleep(ctx, min(s.opts.Interval, renewal-time.Since(last))) {
			return nil
		}
		published := !maps.EqualFunc(s.acknowledged(), keeper.Record().Sinks, func(a, b checkpoint.Sink) bool { return a.Sequence == b.Sequence })
		if !published && time.Since(last) < renewal {
			continue
		}
		last = time.Now()
		if err := s.commit(ctx); err != nil && ctx.Err() == nil {
			return err
		}
	}
}

// commitLast stores what was acknowledged before the session ended. If it
// fails, the next session finds its place from the brokers' tails.
func (s *session) commitLast(stop context.Context) {
	if maps.Equal(s.acknowledged(), s.opts.Keeper.Record().Sinks) {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(stop), commitTimeout)
	defer cancel()
	if err := s.commit(ctx); err != nil && stop.Err() != nil {
		s.opts.Log.Warn("could not store the last checkpoint; nothing is lost", "cause", err)
	}
}

func (s *session) commit(ctx context.Context) error {
	sinks := s.acknowledged()
	return s.opts.Keeper.Update(ctx, func(r *checkpoint.Record) { r.SetSinks(sinks) })
}

func (s *session) acknowledged() map[string]checkpoint.Sink {
	sinks := make(map[string]checkpoint.Sink, len(s.lanes))
	for _, l := range s.lanes {
		state := l.start
		state.Position, state.Sequence = l.queue.acknowledged()
		sinks[l.output.Name] = state
	}
	return sinks
}
