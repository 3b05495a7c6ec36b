// Package natsread reads the JetStream stream of a sink.
package natsread

import (
	"context"
	"errors"
	"math"

	"github.com/nats-io/nats.go/jetstream"

	natsconn "tailrace/internal/conn/nats"
	"tailrace/internal/event"
	"tailrace/internal/message"
	"tailrace/internal/read"
	"tailrace/internal/rules"
	"tailrace/internal/wire"
)

// NATS is a JetStream stream that Tailrace publishes to.
type NATS struct {
	Server natsconn.Options
	// Client, unless it is nil, is a connection of the caller's to use in place of Server.
	Client         jetstream.JetStream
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
func (n NATS) Read(ctx context.Context, opts read.Options, handle func(message.Message) error) error {
	// at has the stream that is being read and, in Last, the sequence that was handled last. It is nil at first.
	var at *Bounds
	return read.ThroughFaults(ctx, opts, func(ctx context.Context) error {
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
		part := span{After: min(at.Last, now.Last), Filter: opts.Filter, Meta: true}
		if at.Last == 0 {
			part.Since = opts.Since
		}
		if !opts.Follow {
			part.Until = &now.Last
		}
		if !opts.Follow && n.Table {
			part.Until = new(uint64(math.MaxUint64)) // a document that changes meanwhile is only at the new end
		}
		return s.follow(ctx, part, func(m message.Message) error {
			if m.IsTombstone() && !opts.Tombstones {
				return nil
			}
			if err := handle(m); err != nil {
				return read.HandlerError{Err: err}
			}
			at.Last = m.Sequence
			return nil
		})
	})
}

// Retention is that of the stream.
func (n NATS) Retention(ctx context.Context, _ event.Namespace) (r read.Retention, err error) {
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
