package kafka

import (
	"context"
	"crypto/tls"
	"net"
	"slices"
	"sync"
	"time"
)

// stride is how many bytes of one request or reply count as progress. Small requests that keep being refused do not.
const stride = 16 << 10

// dialer returns the client's way to connect. The watcher hears of each stride of a transfer.
func dialer(config *tls.Config, watch *watcher) func(ctx context.Context, network, address string) (net.Conn, error) {
	plain := &net.Dialer{Timeout: 5 * time.Second}
	dial := plain.DialContext
	if config != nil {
		dial = (&tls.Dialer{NetDialer: plain, Config: config}).DialContext
	}
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := dial(ctx, network, address)
		if err != nil {
			return nil, err
		}
		return newLink(conn, watch), nil
	}
}

// link is a connection whose deadlines begin again with each stride. The client gives a whole request or reply a fixed
// time, and over a slow link would start a large one again for ever.
type link struct {
	net.Conn
	reading, writing *deadline
}

func newLink(conn net.Conn, watch *watcher) *link {
	return &link{
		Conn:    conn,
		reading: &deadline{apply: conn.SetReadDeadline, moved: watch.noteRead},
		writing: &deadline{apply: conn.SetWriteDeadline, moved: watch.noteWritten},
	}
}

func (l *link) Read(p []byte) (int, error) {
	n, err := l.Conn.Read(p)
	l.reading.count(n)
	return n, err
}

func (l *link) Write(p []byte) (written int, err error) {
	for piece := range slices.Chunk(p, 4*stride) {
		n, err := l.Conn.Write(piece)
		written += n
		if err != nil {
			return written, err
		}
		l.writing.count(n)
	}
	return written, nil
}

func (l *link) SetReadDeadline(t time.Time) error  { return l.reading.set(t) }
func (l *link) SetWriteDeadline(t time.Time) error { return l.writing.set(t) }

func (l *link) SetDeadline(t time.Time) error {
	if err := l.reading.set(t); err != nil {
		return err
	}
	return l.writing.set(t)
}

// deadline is a link's deadline for reading, or for writing.
type deadline struct {
	apply func(time.Time) error
	moved func(bytes int)

	mu sync.Mutex
	// idleTimeout is how far off the deadline was when it was set. It is not positive if there is none, or if the
	// client has set it to the present to interrupt a transfer.
	idleTimeout time.Duration
	// bytes counts those since the deadline last began.
	bytes int
}

func (d *deadline) set(t time.Time) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.idleTimeout = time.Until(t)
	d.bytes = 0
	return d.apply(t)
}

func (d *deadline) count(bytes int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.bytes += bytes
	if d.bytes < stride || d.idleTimeout <= 0 {
		return
	}
	_ = d.apply(time.Now().Add(d.idleTimeout)) // it fails only on a closed connection, as the next read or write will
	d.moved(d.bytes)
	d.bytes = 0
}
