package output

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"slices"

	"tailrace/internal/event"
	"tailrace/internal/route"
	"tailrace/pipeline/encode"
	"tailrace/sink"
)

// delivery is a change on its way to one place.
type delivery struct {
	change *event.Change
	format *format
	// target's namespace is sink.Meta for the pipeline's own subject or topic.
	target sink.Target
	limit  sink.Limit
	// collection is nil for the pipeline's own subject or topic.
	collection *collection
	// values is nil unless the collection has templates, and the change is to one document.
	values *route.Values
	// destination is set if the templates do not give it, and it is not the usual one.
	destination string
	// stale is set if the change removes that entry of a table, and keyOnly if it cannot say which document that was.
	stale   *sink.Entry
	keyOnly bool
}

// prepared is what a target's messages need to know of it.
type prepared struct {
	limit sink.Limit
	// registered, unless it is nil, is the target's format with the ids of its schemas.
	registered *format
}

// router decides whose subscribers get a change, and in which form. It asks the sink to prepare a target only when
// there is something to send there, as that may create a topic.
type router struct {
	collections collections
	prepare     func(context.Context, sink.Target, *format) (prepared, error)
	targets     map[sink.Target]prepared

	// deliveries, moved and incomplete are about the last change, and as in route.Reading. It is also incomplete if
	// it lacks a document that its consumers need.
	deliveries        []delivery
	moved, incomplete bool
}

func (r *router) begin() {
	clear(r.deliveries)
	r.deliveries = r.deliveries[:0]
	r.moved = false
	r.incomplete = false
}

// route adds the deliveries of a change that the sink's own rules have been applied to.
func (r *router) route(ctx context.Context, change *event.Change) error {
	c := r.collections.of(change.Namespace)
	if change.Op.WholeCollection() {
		return r.routeToAll(ctx, change, c)
	}
	if !c.rules.Watched {
		return r.toMeta(ctx, change)
	}
	var reading route.Reading
	if c.route != nil {
		reading = c.route.Read(change)
		r.moved = reading.Moved
		r.incomplete = reading.Incomplete
	}
	// If a lookup has found nothing, a later change says why. A missing image is never made up for.
	lacksDocument := c.lacksDocument(change)
	r.incomplete = r.incomplete || lacksDocument && c.rules.After != event.ImageLookup
	leave := change.Leave
	if reading.Moved {
		if leave == nil {
			leave = new(change.AsLeave())
			leave.ID = derivedID(change.ID, "leave")
		}
		change = new(route.Arrival(*change))
	}
	if leave != nil {
		leave.Order = event.OrderOfLeave(change.Order)
		if err := r.toCollection(ctx, leave, c, reading.Before); err != nil {
			return err
		}
	}
	if lacksDocument && c.format.documentAlone {
		return nil // without a body it would be a delete
	}
	return r.toCollection(ctx, change, c, reading.After)
}

// derivedID returns the id of a message that accompanies another. It has the same cluster time.
func derivedID(id, purpose string) string {
	const timeDigits, digestBytes = 16, 16
	sum := sha256.Sum256([]byte(id + purpose))
	return id[:min(timeDigits, len(id))] + hex.EncodeToString(sum[:digestBytes])
}

// routeToAll is for what concerns a whole collection, or two in a rename. It goes to the pipeline's own subject or
// topic if a collection is no longer watched, or has no one place for it.
func (r *router) routeToAll(ctx context.Context, change *event.Change, c *collection) error {
	concerned := []*collection{c}
	if change.Op == event.Rename {
		concerned = append(concerned, r.collections.of(change.RenamedTo))
	}
	concerned = slices.DeleteFunc(concerned, func(c *collection) bool { return !c.rules.Watched })
	needsMeta := len(concerned) == 0
	for _, c := range concerned {
		_, hasForm := c.formatOf(change.Op)
		hasManyTopics := c.route.HasDestination() && !r.collections.config.Routes.Subjects
		if !hasForm || hasManyTopics {
			needsMeta = true
		} else if err := r.toCollection(ctx, change, c, nil); err != nil {
			return err
		}
	}
	if needsMeta {
		return r.toMeta(ctx, change)
	}
	return nil
}

func (r *router) toCollection(ctx context.Context, change *event.Change, c *collection, values *route.Values) error {
	d := delivery{change: change, format: &c.format, collection: c, values: values}
	d.target.Namespace = c.rules.Namespace
	if c.route.HasDestination() && !r.collections.config.Routes.Subjects {
		d.target.Topic = c.route.Destination(change.Op, values)
		d.destination = d.target.Topic
	}
	return r.add(ctx, d)
}

func (r *router) toMeta(ctx context.Context, change *event.Change) error {
	c := r.collections.of(change.Namespace)
	f, _ := c.formatOf(change.Op)
	if _, registered := f.encoder.(encode.Registered); registered || f.documentAlone {
		f = &c.fallback // the pipeline's own topic has no one schema
	}
	return r.add(ctx, delivery{change: change, format: f, target: sink.Target{Namespace: sink.Meta}})
}

func (r *router) add(ctx context.Context, d delivery) (err error) {
	target, known := r.targets[d.target]
	if !known {
		if target, err = r.prepare(ctx, d.target, d.format); err != nil {
			return err
		}
		if r.targets == nil || len(r.targets) >= maxCached {
			r.targets = map[sink.Target]prepared{}
		}
		r.targets[d.target] = target
	}
	d.limit = target.limit
	d.format = cmp.Or(target.registered, d.format)
	r.deliveries = append(r.deliveries, d)
	return nil
}
