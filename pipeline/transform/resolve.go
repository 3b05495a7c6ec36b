package transform

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"tailrace/internal/event"
	"tailrace/internal/fault"
	"tailrace/internal/query"
	"tailrace/internal/rules"
)

// Round is some of a batch's events, whole and with their documents. A batch is cut into several if the documents that
// it looks up do not fit in memory together.
type Round struct {
	events []pendingEvent
	// Reached and Quiet are those of a batch that ends with the same event.
	Reached event.Time
	Quiet   bool
	// Bytes is the size of the events, and of the documents that were looked up.
	Bytes int
}

func newRound(events []pendingEvent, lookedUpBytes int) Round {
	round := Round{events: events, Bytes: lookedUpBytes}
	for i := range events {
		round.Bytes += len(events[i].fields)
		round.Reached = events[i].position.Time
	}
	return round
}

// FirstTime returns the cluster time of the first event, or false if there is none.
func (r Round) FirstTime() (event.Time, bool) {
	if len(r.events) == 0 {
		return 0, false
	}
	return r.events[0].position.Time, true
}

// pendingEvent is a whole event whose rules are not applied yet.
type pendingEvent struct {
	header
	position   event.Position
	fields     []byte
	collection *collection
	// renamedTo is set for a rename.
	renamedTo   *collection
	reassembled bool
	// alreadyPublished says that every sink has it.
	alreadyPublished bool
	// newKey is the documentKey that the document has after the change, if that is known to be another.
	newKey bsoncore.Document

	// lookupKey is the key by which the document is to be looked up, or nil.
	lookupKey bsoncore.Document
	// lookup is the query that answers for it, and keyIndex its place among that query's keys.
	lookup   *collectionLookup
	keyIndex int
	// found is the answer, if the lookup found something. lookedUpAt is when it was made, and unknownCollection says
	// that it had no collection to look in.
	found             *query.Found
	lookedUpAt        event.Time
	unknownCollection bool
}

// Resolver is the half of the work that waits for MongoDB: it joins split events, and looks documents up. From batch to
// batch it keeps only an unfinished split event, and caches. It belongs to one goroutine, which need not be the
// Transformer's.
//
// Its lookups are made one after another, so from one member a document's later change gets no earlier version.
type Resolver struct {
	opts        Options
	collections *collections
	assembler   assembler
	sizer       lookupSizer
}

// NewResolver returns a Resolver for a cursor that has delivered nothing yet.
func NewResolver(opts Options) *Resolver {
	return &Resolver{
		opts:        opts,
		collections: newCollections(opts.Rules, opts.Keys),
		sizer:       newLookupSizer(opts.Sharded),
	}
}

// Batch calls emit with the events that a batch completes, in the stream's order and in at least one round. If an event
// fails, those before it have still been emitted.
func (r *Resolver) Batch(ctx context.Context, batch event.Batch, emit func(Round) error) error {
	waiting, readErr := r.readEvents(ctx, batch)
	for {
		n, size, lookupErr := r.lookUpFirst(ctx, waiting)
		round := newRound(waiting[:n], size)
		waiting = waiting[n:]
		failure := cmp.Or(lookupErr, readErr)
		if len(waiting) == 0 && failure == nil {
			round.Reached = batch.Reached
			round.Quiet = batch.Quiet
		}
		if n > 0 || failure == nil {
			if err := emit(round); err != nil {
				return err
			}
		}
		if len(waiting) == 0 || lookupErr != nil {
			return failure
		}
	}
}

// readEvents returns the whole events, up to one that fails.
func (r *Resolver) readEvents(ctx context.Context, batch event.Batch) ([]pendingEvent, error) {
	events := make([]pendingEvent, 0, len(batch.Events))
	for _, raw := range batch.Events {
		whole, complete, err := r.assembler.add(raw)
		if err != nil {
			return events, err
		}
		if !complete {
			continue
		}
		events = append(events, pendingEvent{
			header:      readHeader(whole.fields),
			position:    event.Position{Generation: r.opts.From.Generation, Time: whole.time, Token: whole.token},
			fields:      whole.fields,
			reassembled: whole.split,
		})
		if err := r.plan(ctx, &events[len(events)-1]); err != nil {
			return events[:len(events)-1], err
		}
	}
	return events, nil
}

// plan finds an event's collection, and decides what to look up for it.
func (r *Resolver) plan(ctx context.Context, e *pendingEvent) error {
	e.collection = r.collections.of(e.ns)
	e.alreadyPublished = r.opts.From.Covers(e.position)
	switch {
	case e.op == event.Rename:
		e.renamedTo = r.collections.of(e.to)
		e.collection.shardKeyKnown = false
		e.renamedTo.shardKeyKnown = false
		if !e.alreadyPublished && e.renamedTo.rules.Watched {
			return r.checkRename(e.collection.rules, e.renamedTo.rules)
		}
	case !e.collection.rules.Watched:
	case r.opts.Sharded:
		return r.planOnShards(ctx, e)
	case !e.alreadyPublished && e.lacksDocument():
		e.lookupKey = e.documentKey
	}
	return nil
}

// lookUpFirst makes the lookups of as many events as fit in a round. It returns how many are ready, and the bytes read.
// After an error, those are the ones before the first lookup.
func (r *Resolver) lookUpFirst(ctx context.Context, events []pendingEvent) (n, size int, err error) {
	first := slices.IndexFunc(events, func(e pendingEvent) bool { return e.lookupKey != nil })
	if first < 0 {
		return len(events), 0, nil
	}
	for {
		planned := planLookups(events, r.sizer.limit)
		size, err := planned.run(ctx, r.opts.Documents, r.sizer.collectionsAtOnce())
		if errors.Is(err, query.ErrResultTooLarge) && planned.keys > 1 {
			r.sizer.tooLarge(planned.keys)
			continue
		}
		if err != nil {
			return first, 0, err
		}
		r.sizer.observe(planned.keys, size)
		return len(planned.events), size, nil
	}
}

// checkRename stops before documents with secrets come under weaker rules, or are looked up under them.
func (r *Resolver) checkRename(from, to rules.Collection) error {
	if rules.Temporary.Match(from.Namespace) && len(r.opts.Rules.Redacting) > 0 {
		r.opts.Log.Warn("a collection was moved here from another database; MongoDB does not say from which, "+
			"so its rules cannot be compared with those of its new name", "collection", to.Namespace.String())
	}
	lacking := to.Redaction.Lacks(from.Redaction)
	if len(lacking) == 0 {
		return nil
	}
	return fault.Fatalf("%s was renamed to %s, whose rules are weaker, so nothing from the rename on is published",
		from.Namespace, to.Namespace).
		Fixf("add to a [[collection]] named %q: %s; or stop watching it", to.Namespace, strings.Join(lacking, "; "))
}
