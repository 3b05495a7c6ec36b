package readahead

import (
	"context"
	"sync"

	"tailrace/internal/event"
)

// cursor is one read of the source on a goroutine of its own, with the batches that it has brought.
type cursor struct {
	from  event.Time
	ctx   context.Context //nolint:containedctx // it is the life of the cursor, which its waits end with
	close context.CancelFunc

	mu      sync.Mutex
	changed *sync.Cond
	queue   []event.Batch
	bytes   int
	// reached is the latest time that it has come to.
	reached event.Time
	// It reads on while it holds at most limit bytes and is before until. Otherwise it waits until it holds none.
	limit int
	until event.Time
	// err is why it has ended.
	err error
}

func newCursor(ctx context.Context, from event.Time) *cursor {
	c := &cursor{from: from, reached: from}
	c.ctx, c.close = context.WithCancel(ctx)
	c.changed = sync.NewCond(&c.mu)
	context.AfterFunc(c.ctx, func() { c.update(func() {}) })
	return c
}

func (c *cursor) update(change func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change()
	c.changed.Broadcast()
}

func (c *cursor) run(source Source) {
	err := c.ctx.Err()
	if err == nil {
		err = source.Read(c.ctx, c.from, c.push)
	}
	c.update(func() { c.err = err })
}

func (c *cursor) push(batch event.Batch) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.queue = append(c.queue, batch)
	c.bytes += sizeOf(batch)
	c.reached = max(c.reached, batch.Reached)
	if n := len(batch.Events); n > 0 {
		c.reached = max(c.reached, timeOf(batch.Events[n-1]))
	}
	c.changed.Broadcast()
	for c.ctx.Err() == nil && c.bytes > 0 && (c.bytes > c.limit || c.until != 0 && c.reached >= c.until) {
		c.changed.Wait()
	}
	return c.ctx.Err()
}

// readAhead says how much it may hold, and unless until is zero, where the next cursor starts.
func (c *cursor) readAhead(limit int, until event.Time) {
	c.update(func() {
		c.limit = limit
		c.until = until
	})
}

func (c *cursor) position() event.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.reached
}

// peek waits for the oldest batch, which it holds until pop. After the last one it returns why the cursor has ended.
func (c *cursor) peek() (event.Batch, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for len(c.queue) == 0 && c.err == nil {
		c.changed.Wait()
	}
	if len(c.queue) == 0 {
		return event.Batch{}, c.err
	}
	return c.queue[0], nil
}

func (c *cursor) pop() {
	c.update(func() {
		c.bytes -= sizeOf(c.queue[0])
		c.queue[0] = event.Batch{}
		c.queue = c.queue[1:]
	})
}

// firstEvent discards the empty batches, and returns the event after them. It returns nil if the cursor has ended or
// found nothing, as one does that has reached another MongoDB.
func (c *cursor) firstEvent() []byte {
	for {
		batch, err := c.peek()
		switch {
		case len(batch.Events) > 0:
			return batch.Events[0]
		case err != nil || batch.Quiet:
			return nil
		}
		c.pop()
	}
}

// sizeOf is never zero, so that empty batches cannot pile up without end.
func sizeOf(batch event.Batch) int {
	size := 64
	for _, raw := range batch.Events {
		size += len(raw)
	}
	return size
}
