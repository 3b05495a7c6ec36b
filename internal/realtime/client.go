package realtime

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"time"

	"tailrace/internal/read"
)

// writeTimeout is how long a client may take no bytes before it is cut off.
const writeTimeout = time.Minute

// client is the writing side of one stream.
type client struct {
	*engine
	stream    *stream
	out       http.ResponseWriter
	heartbeat time.Duration
}

func (c client) write(timeout time.Duration, frames ...[]byte) error {
	control := http.NewResponseController(c.out)
	for _, text := range frames {
		_ = control.SetWriteDeadline(time.Now().Add(timeout)) // the server supports it
		if _, err := c.out.Write(text); err != nil {
			return err
		}
	}
	return control.Flush()
}

// serve returns when the stream is over. A browser then connects again by itself, unless it is refused. If the error is
// a refusal, nothing has been written.
func (c client) serve(ctx context.Context, lastID string) error {
	ctx, cancel := context.WithDeadline(ctx, c.stream.token.expires)
	defer cancel()
	defer c.stream.close()
	err := c.run(ctx, lastID)
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return c.write(time.Second, endFrame(reasonTokenExpired))
	}
	return err
}

func (c client) run(ctx context.Context, lastID string) error {
	if c.stream.isInitial && len(c.Revokers) == 0 {
		return c.runInitial(ctx)
	}
	h := c.history.acquire()
	defer c.history.release()
	if err := h.awaitOpening(ctx); err != nil {
		return err
	}
	if err := h.checkToken(ctx, c.stream.token); err != nil {
		return err
	}
	if !c.stream.isInitial {
		return c.runHistory(ctx, h, lastID)
	}
	h.join(c.stream, nil) // only to be revoked
	defer h.leave(c.stream)
	return c.runInitial(ctx)
}

// runHistory catches the client up, and then follows the hub.
//
// A client that resumes is replayed to twice. The first replay covers most of the way before it joins the hub, because
// from then on live events wait in its buffer. The second covers what has happened in between.
func (c client) runHistory(ctx context.Context, h *hub, lastID string) (err error) {
	var seen read.Place
	if lastID != "" {
		seen, err = c.resume(ctx, h, lastID)
		if err != nil {
			return err
		}
	}
	live := h.join(c.stream, seen)
	defer h.leave(c.stream)
	frames := [][]byte{greeting}
	if lastID == "" {
		frames = append(frames, frame(c.idOf(live), kindReady, payload{}))
	} else if !c.stream.hasEnded() {
		_, err = c.replay(ctx, h, seen, live)
	}
	if err == nil {
		err = c.write(writeTimeout, frames...)
	}
	if err != nil {
		return err
	}
	return c.follow(ctx, func() { h.heartbeat(c.stream) })
}

// runInitial sends a table's present documents, and then follows it.
func (c client) runInitial(ctx context.Context) error {
	h := c.table.acquire()
	defer c.table.release()
	if err := h.awaitOpening(ctx); err != nil {
		return err
	}
	defer h.leave(c.stream)
	rows, release, err := h.load(ctx, c.stream)
	if err != nil {
		return err
	}
	if c.stream.hasEnded() {
		rows = nil
	} else {
		rows = slices.Insert(rows, 0, greeting, resetFrame("", reasonInitial))
		rows = append(rows, frame("", kindReady, payload{}))
	}
	err = c.write(writeTimeout, rows...)
	release()
	if err != nil {
		return err
	}
	return c.follow(ctx, func() { c.stream.push("", heartbeat(""), nil) })
}

func (c client) follow(ctx context.Context, sendHeartbeat func()) error {
	beat := time.NewTicker(c.heartbeat)
	defer beat.Stop()
	for ctx.Err() == nil {
		b := c.stream.take()
		if b.reset != "" {
			c.server.metrics.countOwnReset(b.reset)
		}
		if len(b.frames) > 0 {
			if err := c.write(writeTimeout, b.frames...); err != nil || b.isLast {
				return err
			}
			continue
		}
		select {
		case <-ctx.Done():
		case <-c.stream.filled:
		case <-beat.C:
			sendHeartbeat()
		}
	}
	return ctx.Err()
}
