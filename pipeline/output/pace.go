package output

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"
)

// Patience is how far one sink may set the others back. With the time to notice it, that stays under a second.
const Patience = 700 * time.Millisecond

// ErrSlow is why an output has left a group whose other members it held up. Its writer is still good.
var ErrSlow = errors.New("the sink holds the others up")

// await is the one way in which the dispatcher waits for sinks. It returns once each member is ready, or has left.
//
// While some member has nothing to do, the wait is charged to those that have. The charges add up, as many short waits
// set the stream back as far as one long one, and are paid off by the time that the dispatcher spends waiting for
// MongoDB. An idle member is never charged, so the last one never leaves.
func (g *Group) await(ctx context.Context, ready func(*Output) bool) error {
	for slices.ContainsFunc(g.Members(), func(o *Output) bool { return !ready(o) }) {
		var holdingUp []*Output
		var patienceEnds <-chan time.Time
		if busy := g.busy(); len(busy) > 0 && (len(busy) < len(g.members) || g.hurried.Load()) {
			holdingUp = busy
			worst := slices.MaxFunc(busy, func(a, b *Output) int { return cmp.Compare(a.heldUp, b.heldUp) })
			patienceEnds = time.After(Patience - worst.heldUp)
		}
		started := time.Now()
		select {
		case <-g.changed:
		case <-patienceEnds:
		case <-ctx.Done():
			return ctx.Err()
		}
		g.charge(holdingUp, time.Since(started))
	}
	return nil
}

func (g *Group) busy() []*Output {
	return slices.DeleteFunc(slices.Clone(g.Members()), (*Output).IsIdle)
}

func (g *Group) charge(outputs []*Output, wait time.Duration) {
	for _, o := range outputs {
		o.heldUp += wait
		switch {
		case o.heldUp < Patience:
		case g.hurried.Load():
			o.Leave(nil)
		default:
			o.Leave(ErrSlow)
		}
	}
}

// Hurry says that sinks outside the group wait for its cursor, so that even its last member can hold others up. It may
// be called from any goroutine.
func (g *Group) Hurry() {
	g.hurried.Store(true)
	signal(g.changed)
}

// HeldUp says that a member has waited for those that are busy.
func (g *Group) HeldUp(wait time.Duration) {
	if busy := g.busy(); len(busy) < len(g.members) {
		g.charge(busy, wait)
	}
}

// Rested says that the dispatcher has had nothing to do for a while.
func (g *Group) Rested(rest time.Duration) {
	for _, o := range g.Members() {
		o.heldUp = max(o.heldUp-rest, 0)
	}
}

// IsIdle reports whether the sink has nothing to acknowledge or to prepare.
func (o *Output) IsIdle() bool { return o.queue.empty() && len(o.preparing) == 0 }

// Leave takes the output out of its group. What was added and not flushed is dropped, and its position no longer
// follows the cursor. Run publishes what is queued, and then returns the reason.
func (o *Output) Leave(reason error) {
	o.left.CompareAndSwap(nil, &reason)
	o.filling = nil
	o.queue.close()
}

// HasLeft reports whether the output has left its group. From then on nothing may be stored for its sink on the group's
// behalf, as another session may have taken it over.
func (o *Output) HasLeft() bool { return o.left.Load() != nil }

// errLeft is what an output's own methods return to each other when it has left during a wait.
var errLeft = errors.New("the output has left its group")

func (o *Output) awaitRoom(ctx context.Context, bytes int) error {
	return o.await(ctx, func() bool { return o.queue.hasRoom(bytes) })
}

func (o *Output) await(ctx context.Context, ready func() bool) error {
	err := o.group.await(ctx, func(member *Output) bool { return member != o || ready() })
	if err == nil && o.HasLeft() {
		return errLeft
	}
	return err
}
