package natsqueue

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"tailrace/internal/message"
)

// ackWait is how long a dead instance keeps its messages. A live one renews them.
const ackWait = 6 * time.Second

// What a reader can reply to a message.
const (
	replyAck = "+ACK"
	replyNak = "-NAK"
	// replyInProgress starts its ackWait afresh.
	replyInProgress = "+WPI"
)

// heldMessages is those that this instance has fetched and that are not done. It is safe for concurrent use.
type heldMessages struct {
	conn *nats.Conn

	mu sync.Mutex
	// replies has the subject on which to acknowledge each. It is keyed by the sequence in the stream, which stays the
	// same when a message is delivered again.
	replies map[uint64]string
}

// add reports false if the message is held already.
func (h *heldMessages) add(sequence uint64, reply string) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if _, held := h.replies[sequence]; held {
		return false
	}
	h.replies[sequence] = reply
	return true
}

func (h *heldMessages) replyTo(sequence uint64) string {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.replies[sequence]
}

func (h *heldMessages) remove(sequence uint64, earlierToo bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.replies, sequence)
	if earlierToo {
		maps.DeleteFunc(h.replies, func(other uint64, _ string) bool { return other < sequence })
	}
}

func (h *heldMessages) count() int {
	h.mu.Lock()
	defer h.mu.Unlock()
	return len(h.replies)
}

func (h *heldMessages) sequences() []uint64 {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Sorted(maps.Keys(h.replies))
}

// tellAll sends one reply to each message.
func (h *heldMessages) tellAll(reply string) error {
	for _, sequence := range h.sequences() {
		if subject := h.replyTo(sequence); subject != "" {
			if err := h.conn.Publish(subject, []byte(reply)); err != nil {
				return err
			}
		}
	}
	return nil
}

// claim is a queue.Claim.
type claim struct {
	reader   *reader
	sequence uint64
}

func (c claim) Held() context.Context { return c.reader.held }

// Begin goes by this instance's own clock, so that it knows at once after a pause.
func (c claim) Begin() bool {
	r := c.reader
	if r.subscription.Ordered && r.lease.expired() {
		r.release(errors.New("the lease was not renewed in time"))
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.leaving || r.holding.Err() != nil {
		return false
	}
	// A serial service is never handed over, and has no Done for each message that would clear the entry.
	if !r.subscription.IsSerial() {
		r.working[c.sequence] = true
	}
	return true
}

func (c claim) Pause() {
	c.reader.mu.Lock()
	defer c.reader.mu.Unlock()
	delete(c.reader.working, c.sequence)
}

func (c claim) Done(confirm bool) error {
	r := c.reader
	defer c.Pause()
	defer r.messages.remove(c.sequence, r.subscription.IsSerial())
	r.mu.Lock()
	if r.unacknowledged == c.sequence {
		r.unacknowledged = 0
	}
	r.mu.Unlock()
	subject := r.messages.replyTo(c.sequence)
	if !confirm {
		return r.conn.Core.Publish(subject, []byte(replyAck))
	}
	ctx, cancel := context.WithTimeout(r.conn.Lifetime(), ackWait)
	defer cancel()
	_, err := r.conn.Core.RequestWithContext(ctx, subject, []byte(replyAck))
	return r.conn.Explain("acknowledge a message", err)
}

func (c claim) Reread(ctx context.Context) (message.Message, error) {
	return c.reader.stream.Get(ctx, c.sequence)
}
