package output

import (
	"sync"
	"time"

	"tailrace/checkpoint"
	"tailrace/internal/event"
	"tailrace/sink"
)

// queue holds the units that one sink has not acknowledged, within a number of bytes.
//
// It is the only place where a sink's position moves, and it moves in two ways. An acknowledgement moves it to the
// last unit acknowledged. And once no unit waits, it moves on to wherever the reader has got to, so that a quiet
// stream's checkpoint does not fall out of the oplog. The reader's position must never be taken while a unit waits:
// a crash would then resume past a message that the broker does not have.
type queue struct {
	capacity int
	// filled is signalled after each push and on close, and acked after each acknowledgement.
	filled, acked chan struct{}

	mu     sync.Mutex
	units  []sink.Unit
	chunks []queuedChunk
	// held is the memory that the chunks take.
	held int
	// ackedInFirst counts the acknowledged units of the first chunk.
	ackedInFirst int
	closed       bool
	// abandoned says that nothing more will be acknowledged.
	abandoned bool

	readerPosition event.Position
	// pages are those of a copy that have been pushed since the one in state.
	pages []queuedPage
	state checkpoint.Acknowledged
}

type queuedPage struct {
	lastRow  event.Position
	progress checkpoint.CollectionProgress
}

type queuedChunk struct {
	chunk *chunk
	// changedAt is when its changes were made, by this process's clock.
	changedAt time.Time
	queuedAt  time.Time
}

func newQueue(capacity int, start checkpoint.Sink, acked chan struct{}) *queue {
	return &queue{
		capacity: capacity,
		filled:   make(chan struct{}, 1),
		acked:    acked,
		state:    checkpoint.Acknowledged{Position: start.Position, Sequence: start.Sequence},
	}
}

// hasRoom lets a chunk that is larger than the queue pass, alone. Only the caller pushes, so the room stays.
func (q *queue) hasRoom(bytes int) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.held == 0 || q.held+bytes <= q.capacity
}

// push takes over a chunk that has at least one unit. changedAt is when its changes were made.
func (q *queue) push(c *chunk, changedAt time.Time) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.abandoned {
		return
	}
	q.units = append(q.units, c.units...)
	q.chunks = append(q.chunks, queuedChunk{chunk: c, changedAt: changedAt, queuedAt: time.Now()})
	q.held += c.size()
	signal(q.filled)
}

// advance says that every unit up to a position has been pushed.
func (q *queue) advance(to event.Position) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if !q.abandoned {
		q.readerPosition = event.Later(q.readerPosition, to)
	}
}

// notePage says that a page's rows have been pushed.
func (q *queue) notePage(page queuedPage) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if !q.abandoned {
		q.pages = append(q.pages, page)
	}
}

func (q *queue) noteRecheckFrom(at event.Time) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if !q.abandoned {
		q.state.RecheckFrom = at
	}
}

// abandon frees the units that wait, and leaves the position before them for good.
func (q *queue) abandon() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.settle()
	q.abandoned = true
	if len(q.chunks) > 0 {
		q.chunks = []queuedChunk{{changedAt: q.chunks[0].changedAt}} // for age
	}
	q.readerPosition = event.Position{}
	q.units = nil
	q.pages = nil
	q.held = 0
	signal(q.acked)
}

func (q *queue) close() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.closed = true
	signal(q.filled)
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// waiting returns the unacknowledged units, and whether more may follow.
func (q *queue) waiting() (units []sink.Unit, open bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.units, !q.closed
}

func (q *queue) empty() bool {
	units, _ := q.waiting()
	return len(units) == 0
}

// acknowledge removes the leading units, and frees the chunks that have none left.
func (q *queue) acknowledge(ack sink.Ack) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.state.Position = q.units[ack.Units-1].Position
	q.state.Sequence = ack.Sequence
	clear(q.units[:ack.Units])
	q.units = q.units[ack.Units:]

	q.ackedInFirst += ack.Units
	for len(q.chunks) > 0 && q.ackedInFirst >= len(q.chunks[0].chunk.units) {
		first := q.chunks[0].chunk
		q.chunks[0] = queuedChunk{}
		q.chunks = q.chunks[1:]
		q.ackedInFirst -= len(first.units)
		q.held -= first.size()
		first.release()
	}
	signal(q.acked)
}

// acknowledged returns the position up to which the sink has everything, with what else holds there.
func (q *queue) acknowledged() checkpoint.Acknowledged {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.settle()
	return q.state
}

func (q *queue) settle() {
	if len(q.units) == 0 {
		q.state.Position = event.Later(q.state.Position, q.readerPosition)
	}
	for len(q.pages) > 0 && q.state.Position.Compare(q.pages[0].lastRow) >= 0 {
		q.state.Page = q.pages[0].progress
		q.pages = q.pages[1:]
	}
}

// age is that of the oldest change that waits.
func (q *queue) age() time.Duration {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.chunks) == 0 {
		return 0
	}
	return time.Since(q.chunks[0].changedAt)
}

func (q *queue) wait() time.Duration {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.units) == 0 {
		return 0
	}
	return time.Since(q.chunks[0].queuedAt)
}

func (q *queue) used() int64 {
	q.mu.Lock()
	defer q.mu.Unlock()
	return int64(q.held)
}
