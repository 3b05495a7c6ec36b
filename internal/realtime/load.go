package realtime

import (
	"context"
	"slices"
	"time"

	"tailrace/internal/message"
	"tailrace/internal/read"
	"tailrace/internal/retry"
	"tailrace/internal/rules"
)

// load joins a stream to the hub, and returns a frame for each document of its views. The frames count against the
// budget until release is called. Call leave afterwards, whatever the error.
//
// The stream takes live messages from the start, and the table is read up to that point beside them. A document that
// changes meanwhile is therefore had one way or the other, and the live message wins.
func (h *tableHub) load(ctx context.Context, s *stream) (frames [][]byte, release func(), err error) {
	if err := h.loads.Acquire(ctx, 1); err != nil {
		return nil, nil, err
	}
	defer h.loads.Release(1)
	log, err := h.connection()
	if err != nil {
		return nil, nil, err
	}
	joinedAt, holdings := h.join(s)
	for _, held := range holdings {
		if err := h.readTable(ctx, log, held, joinedAt); err != nil {
			return nil, nil, err
		}
	}
	return h.goLive(holdings)
}

func (h *tableHub) join(s *stream) (at read.Place, holdings []*holding) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.streams[s] = struct{}{}
	for _, v := range s.views {
		held := &holding{view: v, entries: map[uint64]row{}, fresh: map[uint64]struct{}{}}
		h.holdings[v] = held
		h.loading[held] = struct{}{}
		h.index.add(v)
		holdings = append(holdings, held)
	}
	return h.at.Clone(), holdings
}

func (h *tableHub) readTable(ctx context.Context, log read.Log, to *holding, joinedAt read.Place) error {
	filter := message.Filter{Namespaces: []rules.Pattern{rules.PatternOf(to.ns.String())}, Ops: entryOperations}
	topics := h.Table.TopicsOf(to.ns)[:1] // any other has only markers
	err := log.Follow(
		ctx,
		read.Span{Until: joinedAt.Only(topics), Filter: filter},
		func(at read.Point, m message.Message) error {
			o := newOccurrence(m)
			entry := entryOf(at, m)
			h.mu.Lock()
			defer h.mu.Unlock()
			if _, isOutdated := to.fresh[entry]; !isOutdated && o.setsEntry() {
				h.noteUnreadable(o)
				h.apply(to, entry, o)
			}
			return to.failure
		},
	)
	if err != nil {
		return err
	}
	// An entry that was replaced before it could be read is in a message that the hub may not have had yet.
	extents, err := log.Extents(ctx, filter)
	for err == nil && !h.position().Covers(extents.End().Only(topics)) {
		_, err = h.connection()
		if err == nil && !retry.Sleep(ctx, 2*time.Millisecond) {
			err = ctx.Err()
		}
	}
	return err
}

func (h *tableHub) goLive(holdings []*holding) (frames [][]byte, release func(), err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, held := range holdings {
		if held.failure != nil {
			return nil, nil, held.failure
		}
		if len(held.entries) > h.MaxInitial {
			return nil, nil, h.tooLarge(held)
		}
	}
	var bytes int64
	for _, held := range holdings {
		for entry, r := range held.entries {
			frames = append(frames, r.frame)
			bytes += int64(len(r.frame))
			held.bytes -= int64(len(r.frame))
			held.entries[entry] = row{key: r.key}
		}
		held.fresh = nil
		delete(h.loading, held)
	}
	// Frames start alike up to their order, so this sends the least recently changed document first.
	slices.SortFunc(frames, slices.Compare)
	return frames, func() { h.budget.borrow(-bytes) }, nil
}
