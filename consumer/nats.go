package consumer

import (
	"context"
	"errors"
	"math"

	natsconn "tailrace/internal/conn/nats"
	"tailrace/internal/event"
	"tailrace/internal/rules"
	"tailrace/internal/wire"
)

// NATS is a JetStream stream that Tailrace publishes to.
type NATS struct {
	Server         natsconn.Options
	Stream, Prefix string
	// Templates has those of the subjects. It may be zero.
	Templates rules.Setting[wire.Template]
	// MarkersApart says that some collection's markers go to the pipeline's own subject.
	MarkersApart bool
	// Table says that the stream is meant to keep only each document's last message.
	Table bool
}

// ErrNoStream says that nothing has been published yet.
var ErrNoStream = errors.New("the stream does not exist; tailrace run creates it")

// Read calls handle for each message in order, until ctx ends or handle fails.
// It leaves nothing behind in the broker.
func (n NATS) Read(ctx context.Context, opts Options, handle func(Message) error) error {
	// at has the stream that is being read and, in Last, the sequence that was handled last. It is nil at first.
	var at *Bounds
	return readThroughFaults(ctx, opts, func(ctx context.Context) error {
		s, err := n.Dial(ctx)
		if err != nil {
			return err
		}
		defer s.Close()
		now, err := s.Bounds(ctx)
		switch {
		case errors.Is(err, ErrNoStream):
			at = &Bounds{} // all that it will hold is new
			return err
		case err != nil:
			return err
		case at == nil && !opts.FromStart:
			at = new(now)
		case at == nil || at.Identity != now.Identity:
			at = &Bounds{Identity: now.Identity}
		}
		span := Span{After: min(at.Last, now.Last), Filter: opts.Filter, Meta: true}
		if !opts.Follow {
			span.Until = &now.Last
		}
		if !opts.Follow && n.Table {
			span.Until = new(uint64(math.MaxUint64)) // a document that changes meanwhile is only at the new end
		}
		return s.Follow(ctx, span, func(m Message) error {
			if m.IsTombstone() && !opts.Tombstones {
				return nil
			}
			if err := handle(m); err != nil {
				return handlerError{err}
			}
			at.Last = m.Sequence
			return nil
		})
	})
}

// Retention is that of the stream.
func (n NATS) Retention(ctx context.Context, _ event.Namespace) (r Retention, err error) {
	s, err := n.Dial(ctx)
	if err != nil {
		return r, err
	}
	defer s.Close()
	bounds, err := s.Bounds(ctx)
	if n.Table {
		return r, err
	}
	r.Lossy = bounds.Lossy != nil
	if bounds.First > 1 {
		r.Trimmed = []int32{0}
	}
	return r, err
}
