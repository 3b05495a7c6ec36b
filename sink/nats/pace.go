package nats

import (
	"context"
	"errors"
	"sync"
	"time"

	natsconn "tailrace/internal/conn/nats"
	"tailrace/sink"
)

const (
	// maxBatchMessages is the server's default limit on an atomic batch.
	maxBatchMessages = 1000
	// maxFastMessages makes a round trip a small part of a write, and is a tenth of what the server queues by default.
	maxFastMessages = 10_000

	// A write's budget of bytes starts at firstBudget, and stays between the other two.
	leastBudget, firstBudget, mostBudget = 4 << 10, 256 << 10, 16 << 20
	// writeTime is how long a write should take at most.
	writeTime = 2 * time.Second
	// messageOverhead is about what a message takes on the wire beside its body and key.
	messageOverhead = 384
	// bytesPerReport is how much of a batch is sent for each report of progress that the server is asked for.
	bytesPerReport = 128 << 10
)

// pace fits writes to the link. It outlasts a connection, so that the next attempt is smaller and more patient than one
// that has failed.
type pace struct {
	mu sync.Mutex
	// budget is about the bytes that the link carries in writeTime.
	budget int
}

func newPace() *pace { return &pace{budget: firstBudget} }

// leading returns the units of the next write.
func (p *pace) leading(units []sink.Unit, maxMessages int) []sink.Unit {
	p.mu.Lock()
	defer p.mu.Unlock()
	return sink.Leading(units, min(maxMessages, p.budget/messageOverhead), p.budget)
}

// patience returns how long the server may be silent while a message of a size is on its way.
func (p *pace) patience(size int) time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	return max(natsconn.TimeFor(size), natsconn.Timeout*time.Duration(size/p.budget))
}

// load is the bytes of a transfer, and those of its largest message.
type load struct{ bytes, largest int }

func loadOf(units []sink.Unit) (l load) {
	for m := range sink.Messages(units) {
		size := len(m.Body) + len(m.Key) + len(m.Destination) + sink.HeaderBytes(m.Headers) + messageOverhead
		l.bytes += size
		l.largest = max(l.largest, size)
	}
	return l
}

// transfer runs do for as long as it moves, and learns from how it went.
func (p *pace) transfer(ctx context.Context, nc *natsconn.Conn, l load, do func(context.Context) error) error {
	started := time.Now()
	err := nc.Transfer(ctx, p.patience(l.largest), do)
	p.learn(l.bytes, time.Since(started), err)
	return err
}

func (p *pace) learn(bytes int, took time.Duration, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	carried := int(min(float64(bytes)*float64(writeTime)/float64(max(took, 1)), mostBudget))
	switch {
	case took <= writeTime && err == nil:
		p.budget = max(p.budget, min(carried, 4*bytes))
	case took <= writeTime || bytes < leastBudget:
		// Neither a quick refusal nor a wait for so few bytes says anything of the link.
	case errors.Is(err, natsconn.ErrStalled):
		p.budget = min(p.budget, bytes) / 4
	default:
		p.budget = min(p.budget, max(carried, p.budget/4))
	}
	p.budget = min(max(p.budget, leastBudget), mostBudget)
}
