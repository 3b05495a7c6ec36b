package source

import (
	"context"
	"errors"
	"sync/atomic"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	mongoconn "tailrace/internal/conn/mongo"
	"tailrace/internal/event"
	"tailrace/internal/rules"
	"tailrace/source/stages"
)

var errNeedsGuard = errors.New("a change has a field over 16 MB; reading it again without that field")

// Stream reads the change stream. It keeps only what one Read must pass on to the next.
type Stream struct {
	mongo       *mongoconn.Conn
	rules       *rules.Set
	batchBytes  int
	traits      *serverTraits
	idleTimeout *idleTimeout
	// stages are those that were last compiled.
	stages atomic.Pointer[streamStages]

	// Each of these has a cost, and is set only after a cursor has needed it.

	// guarded says to leave out fields over 16 MB.
	guarded atomic.Bool
	// wholeEvents says to deliver the fragments of a split event together.
	wholeEvents atomic.Bool
}

// streamStages is what follows $changeStream in a cursor's aggregation.
type streamStages struct {
	opts stages.Options
	plan stages.Plan
	// pipeline is plan's stages for the whole stream.
	pipeline []bson.D
}

func newStream(mongo *mongoconn.Conn, opts Options, traits *serverTraits, idle *idleTimeout) *Stream {
	s := &Stream{mongo: mongo, rules: opts.Rules, batchBytes: opts.BatchBytes, traits: traits, idleTimeout: idle}
	s.currentStages()
	return s
}

// currentStages returns the stages for what is known of the deployment and its events by now.
func (s *Stream) currentStages() *streamStages {
	opts := stages.Options{Sharded: s.traits.sharded.Load(), Guarded: s.guarded.Load()}
	current := s.stages.Load()
	if current == nil || current.opts != opts {
		plan := stages.NewPlan(s.rules, opts)
		current = &streamStages{opts: opts, plan: plan, pipeline: plan.Stages(stages.Span{})}
		s.stages.Store(current)
	}
	return current
}

// Read delivers every event at or after from, in order, until ctx ends or something fails. The first batch is empty,
// and shows that the stream is open. The cursor waits while deliver does. A change on which MongoDB's stages fail is
// delivered as an event.Unreadable notice, and reading goes on after it.
//
// Reading starts at a time and not after a resume token, because MongoDB refuses a token whose event the filter now
// hides or splits differently. Several events can share a time, so the caller skips those that it has already seen.
func (s *Stream) Read(ctx context.Context, from event.Time, deliver func(event.Batch) error) error {
	r := &reader{stream: s, plan: s.currentStages().plan, deliver: deliver, reached: from}
	for {
		err := r.read(ctx, r.plan, "")
		failure, failed := errors.AsType[cursorFailure](err)
		if !failed {
			return err
		}
		if r.midEvent {
			// The caller has part of an event, which another cursor may split differently. It has to start over.
			s.wholeEvents.Store(true)
			return err
		}
		if err := r.passPoison(ctx, failure); err != nil {
			return err
		}
	}
}

// reader is one call of Read, and knows how far that has delivered.
type reader struct {
	stream  *Stream
	plan    stages.Plan
	deliver func(event.Batch) error

	// Every event before the time reached has been delivered, and so has every event up to last.
	reached event.Time
	last    stages.Bound
	// midEvent says that the last thing delivered was a fragment, and that more of its event is to come.
	midEvent bool
	filter   eventFilter
}

// read delivers the next events, up to and including the one at through. If that is empty, it goes on until it fails.
func (r *reader) read(ctx context.Context, plan stages.Plan, through stages.Bound) error {
	request := r.request(plan.Stages(stages.Span{After: r.last, Through: through}))
	if through == "" {
		request.awaitTime = awaitTime
		request.wholeEvents = r.stream.wholeEvents.Load()
		hasWaited := false // a cursor's first reply comes at once
		return r.scan(ctx, request, func(next reply) (bool, error) {
			quiet := hasWaited && len(next.events) == 0 && !r.midEvent
			hasWaited = true
			return false, r.deliverReply(ctx, next, quiet)
		})
	}
	end, err := timeOf(through)
	if err != nil {
		return err
	}
	return r.scan(ctx, request, func(next reply) (bool, error) {
		done := next.cutAtPlaceholder() || next.passes(through)
		next.reached = min(next.reached, end)
		if err := r.deliverReply(ctx, next, false); err != nil || !done {
			return false, err
		}
		r.last = through
		return true, nil
	})
}

// request asks for a short-lived cursor from where delivery has reached.
func (r *reader) request(pipeline []bson.D) cursorRequest {
	return cursorRequest{
		from:        r.reached,
		pipeline:    pipeline,
		images:      r.stream.rules.Cursor,
		awaitTime:   briefAwaitTime,
		wholeEvents: true,
	}
}

func (r *reader) deliverReply(ctx context.Context, next reply, quiet bool) error {
	if len(next.events) > 0 {
		last := next.events[len(next.events)-1]
		r.last = boundOf(last)
		r.midEvent = fragmentsAfter(last) > 0
	}
	r.reached = max(r.reached, next.reached)
	events, err := r.stream.withoutMoves(ctx, next.events)
	if err != nil {
		return err
	}
	events = r.filter.apply(r.stream.rules, events)
	return r.deliver(event.Batch{Events: events, Reached: r.reached, Quiet: quiet})
}

// scan calls visit with each reply of a cursor, until that is done or something fails.
func (r *reader) scan(ctx context.Context, request cursorRequest, visit func(reply) (done bool, err error)) error {
	for {
		invalidateToken, err := r.stream.scanCursor(ctx, request, visit)
		failure, failed := errors.AsType[cursorFailure](err)
		if failed && failure.tooLarge() && !r.plan.Has(stages.SizeGuard) {
			r.stream.guarded.Store(true)
			return errNeedsGuard
		}
		if invalidateToken == nil {
			return err
		}
		// A drop or a rename has ended the cursor. The name may be used again, so reading goes on.
		request.startAfter = invalidateToken
	}
}

// scanCursor opens one cursor and reads it. If that ends before visit is done, it returns the token of the invalidate
// event that ended it.
func (s *Stream) scanCursor(
	ctx context.Context, request cursorRequest, visit func(reply) (done bool, err error),
) (bson.Raw, error) {
	changes, err := s.open(ctx, request)
	if err != nil {
		return nil, err
	}
	return s.readCursor(ctx, changes, request, visit)
}

// readCursor is scanCursor for a cursor that is open.
func (s *Stream) readCursor(
	ctx context.Context, changes *mongo.Cursor, request cursorRequest, visit func(reply) (done bool, err error),
) (bson.Raw, error) {
	defer closeCursor(ctx, changes)

	c := newCursor(s, changes, request)
	for {
		next, err := c.next(ctx)
		if err != nil {
			return nil, err
		}
		invalidateToken := next.takeInvalidate()
		if done, err := visit(next); done || err != nil {
			return nil, err
		}
		if invalidateToken != nil {
			return invalidateToken, nil
		}
		if changes.ID() == 0 {
			return nil, errCursorEnded
		}
	}
}

// probe opens a cursor and closes it again.
func (s *Stream) probe(ctx context.Context) error {
	changes, err := s.open(ctx, cursorRequest{pipeline: s.currentStages().pipeline, images: s.rules.Cursor})
	if err != nil {
		return err
	}
	closeCursor(ctx, changes)
	return nil
}
