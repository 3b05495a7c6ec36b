package realtime

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"tailrace/internal/message"
	"tailrace/internal/read"
	"tailrace/internal/retry"
)

// receiver is what a feed gives its messages to.
type receiver interface {
	position() read.Place
	// canResume reports whether nothing that matters has gone from the broker since the last message.
	canResume(read.Extents) bool
	// connect returns the place after which to read. With skip that is the broker's end, and every stream is reset, so
	// that no client misses an event without being told.
	connect(log read.Log, extents read.Extents, skip bool) read.Place
	disconnect()
	// advance moves over messages that concern no stream.
	advance(read.Point)
	dispatch(read.Point, message.Message)
}

// feed is a hub's one subscription to the broker, over one connection after another.
type feed struct {
	broker read.Broker
	filter message.Filter
	to     receiver
	log    *slog.Logger
	// report is told of each fault, and of nil when the subscription works again.
	report func(error)
	// overtaken says that the last subscription lost messages.
	overtaken bool
}

// run waits out every fault until ctx ends.
func (f *feed) run(ctx context.Context) {
	faults := rate.Sometimes{Interval: 30 * time.Second}
	for {
		err := f.follow(ctx)
		if ctx.Err() != nil {
			return
		}
		f.report(err)
		faults.Do(func() { f.log.Warn("waiting to try again", "cause", err) })
		if !retry.Sleep(ctx, 250*time.Millisecond) {
			return
		}
	}
}

// follow goes on from where the hub is, over a new connection. If it cannot, or the hub is new, it skips to the
// broker's end.
func (f *feed) follow(ctx context.Context) error {
	log, err := f.broker.Connect(ctx)
	if err != nil {
		return err
	}
	defer log.Close()
	extents, err := log.Extents(ctx, f.filter)
	if err != nil {
		return err
	}
	skips := f.overtaken || f.to.position() == nil || !f.to.canResume(extents)
	from := f.to.connect(log, extents, skips)
	defer f.to.disconnect()
	f.report(nil)

	live := read.Span{After: from, Filter: f.filter, Passed: f.to.advance}
	err = log.Follow(ctx, live, func(at read.Point, m message.Message) error {
		f.to.dispatch(at, m)
		return nil
	})
	f.overtaken = errors.Is(err, read.ErrOvertaken)
	return err
}

// subscription is what both kinds of hub keep of their feed, and of its streams.
type subscription struct {
	// opened is closed once at is known.
	opened chan struct{}

	// mu guards the rest of the hub too.
	mu sync.Mutex
	// log is the feed's connection, which the clients' own reads share. It is nil while the broker is away.
	log read.Log
	// at is the place up to which every message has been handed out.
	at      read.Place
	streams map[*stream]struct{}
}

func newSubscription() subscription {
	return subscription{opened: make(chan struct{}), streams: map[*stream]struct{}{}}
}

// attach takes a new connection. mu must be held.
func (s *subscription) attach(log read.Log, extents read.Extents, skip bool) {
	if s.at == nil {
		close(s.opened)
	}
	if skip {
		s.at = extents.End()
	}
	s.log = log
	for stream := range s.streams {
		stream.push("", brokerIsThere, nil)
	}
}

func (s *subscription) disconnect() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.log = nil
	for stream := range s.streams {
		stream.push("", brokerIsAway, nil)
	}
}

var errBrokerAway = errors.New("the broker is away")

func (s *subscription) connection() (read.Log, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.log == nil {
		return nil, errBrokerAway
	}
	return s.log, nil
}

// position is nil until the feed has connected.
func (s *subscription) position() read.Place {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.at == nil {
		return nil
	}
	return s.at.Clone()
}

func (s *subscription) advance(to read.Point) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.at.Move(to)
}

// awaitOpening waits a few seconds for the feed's first connection.
func (s *subscription) awaitOpening(ctx context.Context) error {
	select {
	case <-s.opened:
		return nil
	case <-ctx.Done():
	case <-time.After(5 * time.Second):
	}
	return errBrokerAway
}
