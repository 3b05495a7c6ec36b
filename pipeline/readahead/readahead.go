// Package readahead reads a backlog with several cursors, and joins what they bring into the one stream that a single
// cursor would have delivered.
//
// One cursor keeps one thread of MongoDB busy, and that is the most it can do. So while it is behind, further cursors
// are opened at later times, each a slice of the backlog on. Only the first cursor, the head, is delivered. When it
// comes to the very event with which the next one began, that one takes over, with what it has read meanwhile:
//
//	head    a b c d | e        closed
//	next            | e f g h i j k l | m        closed
//	next                              | m n o p …
//
// Nothing depends on where a slice begins. Every cursor is a whole stream that could go on for ever, and two are joined
// only at an event that both have brought. If they disagree, or the later one has failed before its first event, the
// head simply goes on. The event is the first of its cluster time, so no transaction or split event is cut.
package readahead

import (
	"bytes"
	"context"
	"slices"
	"sync"
	"time"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"tailrace/internal/event"
	"tailrace/internal/rawbson"
)

// Source is a change stream that can be read several times at once.
type Source interface {
	Read(ctx context.Context, from event.Time, deliver func(event.Batch) error) error
}

// Stream is a Source that reads ahead in another.
type Stream struct {
	Source Source
	// Readers is the most cursors that are open at once.
	Readers int
	// Bytes is shared among them. One that holds its share asks for no further reply.
	Bytes int
	// MayOpen reports whether there is a use for a further cursor at a time.
	MayOpen func(event.Time) bool
	// OnJoin, unless it is nil, is told the time at which a cursor has taken over.
	OnJoin func(event.Time)
}

// Read delivers what Source.Read would, though not in the same batches.
func (s Stream) Read(ctx context.Context, from event.Time, deliver func(event.Batch) error) error {
	if s.Readers <= 1 {
		return s.Source.Read(ctx, from, deliver)
	}
	ctx, cancel := context.WithCancel(ctx)
	r := &reading{Stream: s, slots: make(chan struct{}, s.Readers), pace: pace{sliceBytes: s.Bytes / s.Readers}}
	defer r.running.Wait()
	defer cancel()
	r.open(ctx, from)
	for ctx.Err() == nil {
		asked := time.Now()
		batch, release, err := r.next(ctx)
		if err != nil {
			return err
		}
		came := time.Now()
		if err := deliver(batch); err != nil {
			return err
		}
		release()
		r.pace.observe(batch, came.Sub(asked), time.Since(came))
		r.sinceJoin += sizeOf(batch)
		r.adjust(ctx, batch)
	}
	return ctx.Err()
}

// reading is one call of Read.
type reading struct {
	Stream
	// cursors begins with the head. Each of the others starts later than the one before.
	cursors []*cursor
	// slots has an entry for each cursor that is open, or still being closed.
	slots   chan struct{}
	running sync.WaitGroup
	pace    pace
	// sinceJoin is the bytes that the head has delivered on its way to the next cursor.
	sinceJoin int
}

func (r *reading) open(ctx context.Context, from event.Time) {
	c := newCursor(ctx, from)
	if len(r.cursors) > 0 {
		r.cursors[len(r.cursors)-1].readAhead(r.pace.sliceBytes, from)
		c.readAhead(r.pace.sliceBytes, 0)
	}
	r.cursors = append(r.cursors, c)
	r.running.Go(func() {
		r.slots <- struct{}{}
		defer func() { <-r.slots }()
		c.run(r.Source)
	})
}

// next returns the batch to deliver, and a function to call after that.
func (r *reading) next(ctx context.Context) (_ event.Batch, release func(), _ error) {
	head := r.cursors[0]
	batch, err := head.peek()
	if err != nil || len(r.cursors) == 1 {
		return batch, head.pop, err
	}
	successor := r.cursors[1]
	join, _ := slices.BinarySearchFunc(batch.Events, successor.from, func(raw []byte, from event.Time) int {
		if timeOf(raw) < from {
			return -1
		}
		return 1
	})
	if join == len(batch.Events) {
		return batch, head.pop, nil
	}
	if first := successor.firstEvent(); !bytes.Equal(tokenOf(first), tokenOf(batch.Events[join])) {
		r.closeAhead()
		return batch, head.pop, nil
	}
	head.close()
	r.cursors = slices.Delete(r.cursors, 0, 1)
	r.sinceJoin = 0
	if r.pace.cursorsAreStillSlow() {
		r.openAhead(ctx)
	}
	if len(r.cursors) == 1 {
		successor.readAhead(0, 0)
	}
	at := timeOf(batch.Events[join])
	if r.OnJoin != nil {
		r.OnJoin(at)
	}
	return event.Batch{Events: batch.Events[:join], Reached: at}, func() {}, nil
}

// adjust opens or closes the cursors ahead, after a batch has been delivered.
func (r *reading) adjust(ctx context.Context, delivered event.Batch) {
	// A burst can put the next cursor so far away that the head would be alone for most of the backlog.
	const mostSlices = 6
	switch {
	case len(r.cursors) > 1 && (delivered.Quiet || r.sinceJoin > mostSlices*r.pace.sliceBytes):
		r.closeAhead()
	case len(r.cursors) == 1 && len(delivered.Events) > 0 && r.pace.oneCursorIsSlow():
		r.sinceJoin = 0
		r.openAhead(ctx)
	}
}

func (r *reading) openAhead(ctx context.Context) {
	for len(r.cursors) < r.Readers {
		from := r.pace.sliceAfter(r.cursors[len(r.cursors)-1].position())
		if !r.MayOpen(from) {
			return
		}
		r.open(ctx, from)
	}
}

func (r *reading) closeAhead() {
	for _, c := range r.cursors[1:] {
		c.close()
	}
	r.cursors = slices.Delete(r.cursors, 1, len(r.cursors))
	r.cursors[0].readAhead(0, 0)
	r.pace.forget()
}

// tokenOf returns the resume token of an event or a fragment, or nil if raw is nil.
func tokenOf(raw bsoncore.Document) []byte {
	data, _ := raw.LookupErr("_id", "_data")
	token, _ := rawbson.String(data)
	return token
}

// timeOf returns zero for a token that cannot be read. Whoever gets that event reports it.
func timeOf(raw []byte) event.Time {
	at, _, _ := event.ParseToken(tokenOf(raw), false)
	return at
}
