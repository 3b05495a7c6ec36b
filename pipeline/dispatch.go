package pipeline

import (
	"cmp"
	"context"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"tailrace/internal/event"
	"tailrace/internal/rules"
	"tailrace/pipeline/encode"
)

// dispatcher turns the cursor's batches into units on each lane's queue.
type dispatcher struct {
	*session
	assembler assembler
	ids       *identifier
	// collections is keyed by the BSON of an event's ns.
	collections map[string]*collection
	// filling holds each lane's chunk that is not yet on its queue.
	filling []*encode.Chunk
}

// collection is what is worked out once for each namespace.
type collection struct {
	rules.Collection
	namespace event.Namespace
	// routes has one entry for each lane.
	routes []encode.Route
	warned time.Time
}

func newDispatcher(s *session) *dispatcher {
	return &dispatcher{
		session: s, ids: newIdentifier(s.salt),
		collections: map[string]*collection{}, filling: make([]*encode.Chunk, len(s.lanes)),
	}
}

// batch queues a batch's events. If one fails, those before it are still queued.
func (d *dispatcher) batch(ctx context.Context, batch event.Batch) error {
	var err error
	for _, raw := range batch.Events {
		var w whole
		var complete bool
		if w, complete, err = d.assembler.add(raw); complete {
			err = d.event(ctx, w)
		}
		if err != nil {
			break
		}
	}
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

func (d *dispatcher) event(ctx context.Context, w whole) error {
	o := outlineOf(w.fields)
	home := d.collection(o.ns)
	concerned := make([]*collection, 0, 2)
	if home.Watched && home.Operations.Has(o.op) {
		concerned = append(concerned, home)
	}
	if o.op == event.Rename {
		if to := d.collection(o.to); to.Watched {
			concerned = append(concerned, to)
		}
	}
	if len(concerned) == 0 {
		return nil
	}
	change := event.Change{
		Position: event.Position{Generation: d.from.Generation, Time: w.time, Token: w.token},
		ID:       d.ids.id(w.time, w.token), Op: o.op, Namespace: home.namespace, Document: o.document(), Fields: w.fields,
	}
	if o.lacksImage(home.After, home.Before) {
		change.Fields = bsoncore.AppendBooleanElement(slices.Clip(change.Fields), "imageMissing", true)
		d.warnOfMissingImage(home, change.ID)
	}
	for i, l := range d.lanes {
		if l.start.Position.Covers(change.Position) {
			continue
		}
		routes := make([]encode.Route, 0, 2)
		for _, c := range concerned {
			routes = append(routes, c.routes[i])
		}
		if err := d.append(ctx, i, &change, routes); err != nil {
			return err
		}
	}
	return nil
}

func (d *dispatcher) append(ctx context.Context, lane int, change *event.Change, routes []encode.Route) error {
	if chunk := d.filling[lane]; chunk != nil && !chunk.Fits(change) {
		if err := d.flush(ctx, lane); err != nil {
			return err
		}
	}
	if d.filling[lane] == nil {
		d.filling[lane] = encode.NewChunk()
	}
	return d.lanes[lane].output.Encoding.Append(d.filling[lane], change, routes...)
}

func (d *dispatcher) flush(ctx context.Context, lane int) error {
	chunk := d.filling[lane]
	if chunk == nil || len(chunk.Units) == 0 {
		return nil
	}
	d.filling[lane] = nil
	return d.lanes[lane].queue.push(ctx, chunk)
}

func (d *dispatcher) collection(ns bsoncore.Document) *collection {
	if c, ok := d.collections[string(ns)]; ok {
		return c
	}
	const maxCollections = 50_000 // temporary collections would fill it without end
	if len(d.collections) >= maxCollections {
		clear(d.collections)
	}
	c := &collection{}
	c.namespace.DB, _ = ns.Lookup("db").StringValueOK()
	c.namespace.Collection, _ = ns.Lookup("coll").StringValueOK()
	c.Collection = d.opts.Rules.For(c.namespace)
	for _, l := range d.lanes {
		c.routes = append(c.routes, encode.Route{Namespace: c.namespace, Limit: l.writer.Limit(c.namespace)})
	}
	d.collections[string(ns)] = c
	return c
}

func (d *dispatcher) warnOfMissingImage(c *collection, id string) {
	if time.Since(c.warned) > time.Minute {
		c.warned = time.Now()
		d.opts.Log.Warn("a required image is missing, so the event is published with imageMissing: true; "+
			"enable changeStreamPreAndPostImages on the collection with collMod", "collection", c.namespace.String(), "event", id)
	}
}
