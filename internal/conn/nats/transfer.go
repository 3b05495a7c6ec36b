package nats

import (
	"context"
	"errors"
	"net"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
)

// ErrStalled says that a request got no answer, or that a transfer has stood still for longer than its patience.
var ErrStalled = errors.New("NATS did not answer in time")

// TimeFor returns how long to wait for the answer to one message. Nothing shows how far a message has got once the
// kernel has taken it, so the wait allows for a slow link.
func TimeFor(bytes int) time.Duration {
	const bytesPerSecond = 64 << 10
	return Timeout + time.Duration(bytes/bytesPerSecond)*time.Second
}

// Transfer runs do for as long as the server keeps sending something, be it a large answer or the acknowledgements of
// a large write. After a silence of patience it closes the connection, as a blocked write takes no context.
//
// Any traffic on the connection counts, so this cannot tell that a request was lost while others are answered.
func (n *Conn) Transfer(ctx context.Context, patience time.Duration, do func(context.Context) error) error {
	// The client gives a context without a deadline a short one.
	const never = 365 * 24 * time.Hour
	ctx, dropDeadline := context.WithTimeout(ctx, never)
	defer dropDeadline()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	unbind := context.AfterFunc(n.lifetime, func() { cancel(nats.ErrConnectionClosed) })
	defer unbind()
	// Most transfers are over before there is anything to watch.
	watcher := time.AfterFunc(watchInterval, func() {
		if n.fallsSilent(ctx, patience-watchInterval) {
			cancel(ErrStalled)
			n.Close()
		}
	})
	defer watcher.Stop()
	err := do(ctx)
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

const watchInterval = time.Second

// fallsSilent waits until nothing has arrived for patience. It reports false if ctx ends first.
func (n *Conn) fallsSilent(ctx context.Context, patience time.Duration) bool {
	ticker := time.NewTicker(watchInterval)
	defer ticker.Stop()
	arrived := n.arrivals()
	// Ticks are counted, and not time, so that a pause of this process is not held against the server.
	for silence := time.Duration(0); silence < patience; {
		select {
		case <-ctx.Done():
			return false
		case <-ticker.C:
		}
		silence += watchInterval
		if arrived() {
			silence = 0
		}
	}
	return true
}

// arrivals returns a function that reports whether a message, or a part of one, has come since it was last called. It
// reads the socket's counter, so neither it nor Transfer works on a borrowed connection.
func (n *Conn) arrivals() func() bool {
	const pings = 512 // so few bytes may be no message
	// Core.Stats would wait for a blocked write.
	count := func() (uint64, int64) { return atomic.LoadUint64(&n.Core.InMsgs), n.socket.received.Load() }
	messages, bytes := count()
	return func() bool {
		messagesBefore, bytesBefore := messages, bytes
		messages, bytes = count()
		return messages > messagesBefore || bytes > bytesBefore+pings
	}
}

// meteredSocket counts the bytes that it has read.
type meteredSocket struct {
	net.Conn
	received atomic.Int64
}

func (s *meteredSocket) Read(p []byte) (int, error) {
	n, err := s.Conn.Read(p)
	s.received.Add(int64(n))
	return n, err
}
