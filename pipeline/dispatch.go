package pipeline

import (
	"cmp"
	"context"

	"tailrace/internal/event"
	"tailrace/pipeline/encode"
)

// dispatcher turns the cursor's batches into units on each lane's queue.
type dispatcher struct {
	*session
	assembler assembler
	ids       *identifier
	// collections is keyed by the BSON of an event's ns.
	collections map[string]*collection
	// meta stands for the pipeline's own subject or topic.
	meta *collection
	// window is the events that are looked up together, before any is queued.
	window     []incoming
	windowSize int
	redacted   []byte
	// filling holds each lane's chunk that is not yet on its queue.
	filling []*encode.Chunk
}

// incoming is a whole event that some lane lacks.
type incoming struct {
	outline
	position event.Position
	fields   []byte
	home     *collection
	// found is the answer to a lookup, if there was one and it found something.
	found *event.Found
}

func newDispatcher(s *session) *dispatcher {
	return &dispatcher{
		session: s, ids: newIdentifier(s.salt), windowSize: firstWindow,
		meta:        &collection{routes: make([]*encode.Route, len(s.lanes))},
		collections: map[string]*collection{}, filling: make([]*encode.Chunk, len(s.lanes)),
	}
}

// batch queues a batch's events. If one fails, those before it are still queued.
func (d *dispatcher) batch(ctx context.Context, batch event.Batch) error {
	var err error
	for _, raw := range batch.Events {
		if err = d.take(ctx, raw); err != nil {
			break
		}
	}
	err = cmp.Or(d.emptyWindow(ctx), err)
	for i := range d.lanes {
		err = cmp.Or(err, d.flush(ctx, i))
	}
	if err != nil {
		return err
	}
	// Having no token, this position lies before an event that is still partial.
	for _, l := range d.lanes {
		l.queue.reach(event.Position{Generation: d.from.Generation, Time: batch.Reached})
	}
	return nil
}

func (d *dispatcher) take(ctx context.Context, raw []byte) error {
	w, complete, err := d.assembler.add(raw)
	position := event.Position{Generation: d.from.Generation, Time: w.time, Token: w.token}
	if !complete || d.from.Covers(position) {
		return err
	}
	in := incoming{outline: outlineOf(w.fields), position: position, fields: w.fields}
	in.home = d.collection(in.ns)
	if len(d.window) == 0 && !in.needsLookup() {
		return d.event(ctx, &in)
	}
	if d.window = append(d.window, in); len(d.window) >= d.windowSize {
		return d.emptyWindow(ctx)
	}
	return nil
}

// event applies the rules to one event, and adds it to each lane that lacks it.
func (d *dispatcher) event(ctx context.Context, in *incoming) error {
	concerned := make([]*collection, 0, 2)
	if in.home.Watched && in.home.Operations.Has(in.op) {
		concerned = append(concerned, in.home)
	}
	if in.op == event.Rename {
		if to := d.collection(in.to); to.Watched {
			if err := d.checkRename(in.home, to); err != nil {
				return err
			}
			concerned = append(concerned, to)
		}
	}
	if len(concerned) == 0 {
		return nil
	}
	change, wanted, err := d.prepare(in)
	if !wanted {
		return err
	}
	for i, l := range d.lanes {
		if l.start.Position.Covers(change.Position) {
			continue
		}
		if err := d.append(ctx, i, &change, concerned); err != nil {
			return err
		}
	}
	return nil
}

func (d *dispatcher) append(ctx context.Context, lane int, change *event.Change, concerned []*collection) error {
	encoding := d.lanes[lane].output.Encoding
	if encoding.GoesToMeta(change.Op) {
		concerned = []*collection{d.meta}
	}
	routes := make([]encode.Route, 0, 2)
	for _, c := range concerned {
		route, err := d.route(ctx, c, lane)
		if err != nil {
			return err
		}
		routes = append(routes, route)
	}
	if chunk := d.filling[lane]; chunk != nil && !chunk.Fits(change) {
		if err := d.flush(ctx, lane); err != nil {
			return err
		}
	}
	if d.filling[lane] == nil {
		d.filling[lane] = encode.NewChunk()
	}
	return encoding.Append(d.filling[lane], change, routes...)
}

func (d *dispatcher) flush(ctx context.Context, lane int) error {
	chunk := d.filling[lane]
	if chunk == nil || len(chunk.Units) == 0 {
		return nil
	}
	d.filling[lane] = nil
	return d.lanes[lane].queue.push(ctx, chunk)
}
