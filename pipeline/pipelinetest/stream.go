package pipelinetest

import (
	"context"
	"errors"
	"time"

	"tailrace/internal/event"
	"tailrace/internal/query"
)

const (
	// A quiet cursor answers every awaitTime, and a quiet server moves its cluster time every noopInterval.
	awaitTime    = time.Second
	noopInterval = 10 * time.Second
)

// cursor is one open change stream.
type cursor struct {
	client   mongoClient
	restarts int
	// next is the place in the history of the first change that was not read, and reached the time of the one before.
	next    int
	reached event.Time
	// unsent is the rest of the fragments of the last event.
	unsent [][]byte
}

// Read implements pipeline.Stream. Like MongoDB, it finds out only after its first reply that from is too old.
func (c mongoClient) Read(ctx context.Context, from event.Time, deliver func(event.Batch) error) error {
	cur := &cursor{client: c, reached: from}
	err := c.call(ctx, CallGetMore, func() error {
		cur.restarts = c.mongo.restarts
		return nil
	})
	batch := event.Batch{Reached: from}
	for first := true; err == nil; first = false {
		if err := deliver(batch); err != nil {
			return err
		}
		if !first {
			cur.await(ctx)
		}
		err = c.call(ctx, CallGetMore, func() (err error) {
			batch, err = cur.read(from)
			return err
		})
	}
	return err
}

// await returns when there is an event to read, or awaitTime has passed.
func (cur *cursor) await(ctx context.Context) {
	timeout := time.After(awaitTime)
	for len(cur.unsent) == 0 {
		written, hasEvent := cur.peek()
		if hasEvent {
			return
		}
		select {
		case <-written:
		case <-timeout:
			return
		case <-ctx.Done():
			return
		}
	}
}

func (cur *cursor) peek() (written <-chan struct{}, hasEvent bool) {
	m := cur.client.mongo
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, change := range m.history[min(cur.next, len(m.history)):] {
		hasEvent = hasEvent || change.Op != ""
	}
	return m.written, hasEvent
}

// read makes one reply. It can end anywhere: inside a transaction, or between the fragments of an event.
func (cur *cursor) read(from event.Time) (event.Batch, error) {
	m := cur.client.mongo
	if cur.restarts != m.restarts {
		return event.Batch{}, errors.New("the connection to MongoDB was interrupted")
	}
	if time.Since(m.last().Time.Wall()) >= noopInterval {
		m.tick()
	}
	fellBehind := cur.next < len(m.history) && m.history[cur.next].Time < m.oldest
	if cur.next == 0 {
		fellBehind = from < m.oldest
	}
	if fellBehind {
		return event.Batch{}, query.ErrHistoryLost
	}
	cur.next = max(cur.next, m.indexFrom(from))

	limit := 1 + cur.client.link.intN("reply size", 100)
	if cur.client.link.intN("small reply", 3) == 0 {
		limit = 1 + limit%3
	}
	for len(cur.unsent) < limit && cur.next < len(m.history) {
		change := m.history[cur.next]
		cur.next++
		cur.reached = change.Time
		fields := eventFields(change, cur.client.rules)
		if fields == nil {
			continue
		}
		// An event can split differently each time that it is read.
		parts := 1
		if len(fields) > m.opts.SplitAbove {
			parts = 2 + cur.client.link.intN("fragments", 2)
		}
		cur.unsent = append(cur.unsent, fragments(change, fields, parts)...)
	}
	n := min(limit, len(cur.unsent))
	batch := event.Batch{Events: cur.unsent[:n:n], Reached: cur.reached, Quiet: n == 0}
	cur.unsent = cur.unsent[n:]
	return batch, nil
}
