package realtime

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"tailrace/internal/event"
	"tailrace/internal/message"
	"tailrace/internal/read"
	"tailrace/internal/rules"
)

// resume replays to a client from its last id, and returns where it then is.
func (c client) resume(ctx context.Context, h *hub, lastID string) (read.Place, error) {
	upTo := h.position().Only(c.stream.topics)
	lastID, wasBlind := strings.CutSuffix(lastID, blindMark)
	if wasBlind && slices.ContainsFunc(c.stream.views, (*view).isRestricted) {
		return upTo, c.write(writeTimeout, c.reset(upTo, reasonImageMissing))
	}
	if lastID == idOf(upTo) {
		return upTo, nil
	}
	log, err := h.connection()
	if err != nil {
		return nil, err
	}
	extents, err := log.Extents(ctx, c.filter())
	if err != nil {
		return nil, err
	}
	seen, known := placeOf(lastID, extents)
	if !known || !extents.HoldAllAfter(seen) {
		return upTo, c.write(writeTimeout, c.reset(upTo, reasonExpired))
	}
	return c.replay(ctx, h, seen, upTo)
}

func (c client) filter() message.Filter {
	filter := historyOf(nil)
	for _, v := range c.stream.views {
		filter.Namespaces = append(filter.Namespaces, rules.PatternOf(v.ns.String()))
	}
	return filter
}

func (c client) reset(at read.Place, reason string) []byte {
	c.server.metrics.countReset(reason)
	return resetFrame(c.idOf(at), reason)
}

// replay sends what the client has missed between two places, or a reset if that cannot be had, and returns where the
// client then is.
func (c client) replay(ctx context.Context, h *hub, seen, upTo read.Place) (read.Place, error) {
	for !seen.Covers(upTo) {
		frames, reached, err := c.replayTurn(ctx, h, seen, upTo)
		if err == nil {
			err = h.checkToken(ctx, c.stream.token) // a long replay must not outlast it
		}
		if errors.As(err, new(refusal)) {
			// The response may have begun, so the client gets a frame, and the error must no longer be a refusal.
			return nil, cmp.Or(c.write(writeTimeout, endFrame(reasonRevoked)), errors.New(err.Error()))
		}
		if err == nil {
			err = c.write(writeTimeout, frames...)
		}
		if err != nil {
			return nil, err
		}
		seen = reached
	}
	return seen, nil
}

// replayTurn returns the next few frames. It writes nothing, so that a slow client keeps no other from its turn.
func (c client) replayTurn(
	ctx context.Context,
	h *hub,
	seen, upTo read.Place,
) (frames [][]byte, reached read.Place, err error) {
	if err := c.replays.Acquire(ctx, 1); err != nil {
		return nil, nil, err
	}
	defer c.replays.Release(1)
	log, err := h.connection()
	if err != nil {
		return nil, nil, err
	}
	frames, reached, errRead := c.readFrames(ctx, log, seen, upTo)
	// Messages can expire before they are read, and while they are.
	extents, err := log.Extents(ctx, c.filter())
	if err == nil && !extents.HoldAllAfter(seen) {
		return [][]byte{c.reset(upTo, reasonExpired)}, upTo, nil
	}
	return frames, reached, cmp.Or(errRead, err)
}

// readFrames reads on from seen until it reaches upTo, or has used up a turn's bytes or time.
func (c client) readFrames(
	ctx context.Context,
	log read.Log,
	seen, upTo read.Place,
) (frames [][]byte, reached read.Place, err error) {
	const (
		turnBytes = 32 << 10
		turnTime  = 250 * time.Millisecond
	)
	errTurnOver := errors.New("the turn is over")
	started := time.Now()
	size := 0
	reached = seen.Clone()
	err = log.Follow(
		ctx,
		read.Span{After: seen, Until: upTo, Filter: c.filter()},
		func(at read.Point, m message.Message) error {
			reached.Move(at)
			if frame := c.frameOf(newOccurrence(m), reached); frame != nil {
				frames = append(frames, frame)
				size += len(frame)
			}
			if size > turnBytes || time.Since(started) > turnTime {
				return errTurnOver
			}
			return nil
		},
	)
	if errors.Is(err, errTurnOver) {
		return frames, reached, nil
	}
	reached.Join(upTo)
	return frames, reached, err
}

// frameOf returns what the client is told of a past message that its filter selects, or nil.
func (c client) frameOf(o *occurrence, at read.Place) []byte {
	if o.unnamed != nil {
		return c.reset(at, string(event.Gap))
	}
	kind := c.kindOf(o, c.stream.viewOf(o.Namespace))
	if kind == kindReset {
		c.server.metrics.countReset(o.resetReason())
	}
	if kind == "" {
		return nil
	}
	return o.frame(c.idOf(at), kind)
}
