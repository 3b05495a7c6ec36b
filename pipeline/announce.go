package pipeline

import (
	"context"
	"slices"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"tailrace/checkpoint"
	"tailrace/internal/event"
	"tailrace/internal/rules"
)

// announce stores a change to the record, with the markers that tell of it, and
// queues those. It first lets the sinks acknowledge all that they were given, so
// that a stored marker is always the next thing that its sink needs.
func (d *dispatcher) announce(ctx context.Context, change func(*checkpoint.Record) []checkpoint.Marker) error {
	if err := d.drain(ctx); err != nil {
		return err
	}
	var placed []checkpoint.Marker
	err := d.commit(ctx, func(r *checkpoint.Record) {
		placed = nil
		markers := change(r)
		for _, l := range d.lanes {
			at := r.Sinks[l.output.Name].Position
			for _, m := range markers {
				if l.takes(m.Sink) {
					at = at.Next()
					m.Sink, m.Position, m.Term = l.output.Name, at, d.term
					r.AddMarker(m)
					placed = append(placed, m)
				}
			}
		}
	})
	if err != nil {
		return err
	}
	return d.publishMarkers(ctx, placed)
}

func (d *dispatcher) drain(ctx context.Context) error {
	if err := d.flushAll(ctx); err != nil {
		return err
	}
	for slices.ContainsFunc(d.lanes, func(l *lane) bool { return !l.queue.empty() }) {
		select {
		case <-d.acked:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

func (d *dispatcher) newMarker(op event.Op, id string, reason checkpoint.Reason, sink string, namespaces ...string) checkpoint.Marker {
	return checkpoint.Marker{Op: op, ID: id, Reason: reason, Sink: sink, Namespaces: namespaces, Serial: checkpoint.NewID(), Time: d.moment.Time}
}

func (d *dispatcher) publishMarkers(ctx context.Context, markers []checkpoint.Marker) error {
	for _, m := range markers {
		lane := slices.IndexFunc(d.lanes, func(l *lane) bool { return l.output.Name == m.Sink })
		homes, err := d.homesOf(ctx, m)
		if err != nil {
			return err
		}
		for i, home := range homes {
			change := event.Change{Position: m.Position, Op: m.Op, Namespace: home.Namespace, Fields: markerFields(m, home)}
			change.ID = d.ids.id(m.Time, event.Token(m.Serial+home.Namespace.String()))
			// Only the last message may vouch for the marker.
			if i < len(homes)-1 {
				change.Position.Count--
			}
			if !home.Watched {
				home = d.meta
			}
			if err := d.append(ctx, lane, &change, []*collection{home}); err != nil {
				return err
			}
		}
		d.floor = event.Later(d.floor, m.Position)
	}
	return d.flushAll(ctx)
}

// homesOf returns the collections that a marker concerns, or one that is not
// watched if there are none.
func (d *dispatcher) homesOf(ctx context.Context, m checkpoint.Marker) ([]*collection, error) {
	var names []event.Namespace
	var patterns []rules.Pattern
	for _, text := range m.Namespaces {
		if p := rules.PatternOf(text); p.Literal() || m.Op != event.Gap {
			names = append(names, event.ParseNamespace(text))
		} else {
			patterns = append(patterns, p)
		}
	}
	matching, err := d.subjects(ctx, patterns)
	var homes []*collection
	for _, ns := range append(names, matching...) {
		if home := d.named(ns); !slices.Contains(homes, home) {
			homes = append(homes, home)
		}
	}
	if homes == nil {
		homes = []*collection{{Collection: rules.Collection{Namespace: event.ParseNamespace(m.Namespaces[0])}}}
	}
	return homes, err
}

// ownFields starts an event that is not from the oplog.
func ownFields(dst []byte, op event.Op, at event.Time, home *collection) []byte {
	dst = bsoncore.AppendStringElement(dst, "operationType", string(op))
	dst = appendTime(dst, "clusterTime", at)
	dst = bsoncore.AppendTimeElement(dst, "wallTime", at.Wall())
	if home.ns != nil {
		dst = bsoncore.AppendDocumentElement(dst, "ns", home.ns)
	}
	return dst
}

func appendTime(dst []byte, name string, at event.Time) []byte {
	seconds, increment := at.Split()
	return bsoncore.AppendTimestampElement(dst, name, seconds, increment)
}

func markerFields(m checkpoint.Marker, home *collection) []byte {
	fields := ownFields(nil, m.Op, m.Time, home)
	if m.Op == event.Gap {
		fields = bsoncore.AppendStringElement(fields, "gapId", m.ID)
		fields = bsoncore.AppendStringElement(fields, "reason", string(m.Reason))
		return appendTime(appendTime(fields, "from", m.From), "to", m.To)
	}
	fields = bsoncore.AppendStringElement(fields, "snapshotId", m.ID)
	fields = bsoncore.AppendStringElement(fields, "reason", string(m.Reason))
	fields = bsoncore.AppendBooleanElement(fields, "partial", m.Partial)
	if m.Op == event.SnapshotEnd {
		fields = bsoncore.AppendInt64Element(fields, "count", m.Count)
	}
	return fields
}
