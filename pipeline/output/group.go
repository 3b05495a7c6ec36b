package output

import (
	"context"
	"slices"
	"sync/atomic"

	"tailrace/internal/event"
	"tailrace/pipeline/encode"
)

// Group is the outputs that share one cursor. An output leaves it when its sink fails or holds the others up, and
// never comes back. The Group belongs to the dispatcher's goroutine.
type Group struct {
	members []*Output
	bodies  *sharedBodies
	// changed is signalled when a member has had an acknowledgement, has prepared a route, or has ended.
	changed chan struct{}
	// hurried says that the cursor is needed for other sinks.
	hurried atomic.Bool
}

// NewGroup makes an Output for each of the options.
func NewGroup(options ...Options) *Group {
	g := &Group{changed: make(chan struct{}, 1), bodies: new(sharedBodies)}
	if len(options) > 1 {
		g.bodies.bodies = map[encode.Encoder][]byte{}
	}
	for _, opts := range options {
		g.members = append(g.members, newOutput(opts, g))
	}
	return g
}

// Members returns the outputs that have not left, in the order of their options. The list is never changed.
func (g *Group) Members() []*Output {
	if slices.ContainsFunc(g.members, (*Output).HasLeft) {
		g.members = slices.DeleteFunc(slices.Clone(g.members), (*Output).HasLeft)
	}
	return g.members
}

// Names returns those of the members. It is never nil, which as a checkpoint.SinkSet would stand for all sinks.
func (g *Group) Names() []string {
	names := []string{}
	for _, o := range g.Members() {
		names = append(names, o.name)
	}
	return names
}

// Position returns the position up to which every member has acknowledged everything. It is zero without members.
func (g *Group) Position() (slowest event.Position) {
	for i, o := range g.Members() {
		if own := o.Acknowledged().Position; i == 0 || own.Compare(slowest) < 0 {
			slowest = own
		}
	}
	return slowest
}

// Changed is signalled after each acknowledgement, and when a member has failed.
func (g *Group) Changed() <-chan struct{} { return g.changed }

// Advance says that every message up to a position has been flushed. It lets the position of an idle sink move.
func (g *Group) Advance(to event.Position) {
	for _, o := range g.Members() {
		o.queue.advance(to)
	}
}

// NoteRecheckFrom says that no event before a time has left a document in doubt for the members.
func (g *Group) NoteRecheckFrom(at event.Time) {
	for _, o := range g.Members() {
		o.queue.noteRecheckFrom(at)
	}
}

// AwaitRoomFor returns once the queues have room for the copies that are made of an event on its way here: to join its
// fragments, to add its document, and to redact it. The largest events are thus transformed while the queues are empty,
// and the two never take their memory at once.
func (g *Group) AwaitRoomFor(ctx context.Context, eventBytes int) error {
	const copies = 4
	return g.await(ctx, func(o *Output) bool { return o.queue.hasRoom(copies * eventBytes / len(g.members)) })
}

// Drain waits until every member has acknowledged all that was flushed.
func (g *Group) Drain(ctx context.Context) error { return g.await(ctx, (*Output).IsIdle) }

// CloseQueues says that nothing more will be flushed, so that each Run returns once its queue is empty.
func (g *Group) CloseQueues() {
	for _, o := range g.Members() {
		o.queue.close()
	}
}
