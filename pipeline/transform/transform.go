// Package transform turns the cursor's raw events into changes that may be published. It joins split events, looks
// documents up, applies where, and redacts, in that order. It knows nothing of sinks or of the checkpoint's store.
package transform

import (
	"cmp"
	"context"
	"log/slog"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"tailrace/checkpoint"
	"tailrace/internal/event"
	"tailrace/internal/fault"
	"tailrace/internal/query"
	"tailrace/internal/rawbson"
	"tailrace/internal/rules"
	"tailrace/internal/seal"
)

// Documents reads documents as they are now.
type Documents interface {
	Lookup(ctx context.Context, lookup query.Lookup) (query.Answer, error)
	Matches(ctx context.Context, ns event.Namespace, change []byte) (bool, error)
	ShardKey(ctx context.Context, ns event.Namespace) ([]string, error)
}

// Options configures a Transformer.
type Options struct {
	Rules     *rules.Set
	Documents Documents
	// Keys hashes the values that the rules say to, and Salt makes event ids.
	Keys seal.Keyring
	Salt []byte
	// From is the position up to which every sink has the events.
	From event.Position
	// Sharded says that the events come through mongos.
	Sharded bool
	// Transactions gives each change the id of its transaction.
	Transactions bool
	Log          *slog.Logger
}

// Result is what became of one event.
type Result struct {
	// Change always has its position, operation, namespaces and document hash. It has an id and fields only if it is
	// to be published.
	Change event.Change
	// Publish is false for an event that the rules leave out, or that every sink already has.
	Publish bool
	// Reassembled says that the event came in fragments.
	Reassembled bool
	// Gaps has the ways in which the event tells consumers less than they need.
	Gaps []Gap
	// Key is the documentKey as MongoDB has it, or nil. It is not redacted.
	Key bsoncore.Document
	// Poison says why the change cannot be published although it should be, or is nil. The change then has an id.
	Poison *fault.FatalError

	// The rest is set only on a sharded cluster, and also for an event that every sink already has.

	// Settles says that the event leaves consumers with the document's state, or knowing that it is gone.
	Settles bool
	// Doubt, unless it is nil, says that consumers may be left with the wrong state.
	Doubt *Doubt
}

// Gap is something that one event leaves a collection's consumers without.
type Gap struct {
	Reason    checkpoint.Reason
	Namespace event.Namespace
}

// Transformer transforms the events of one cursor. From batch to batch it keeps only an unfinished split event, and
// caches. It belongs to one goroutine.
type Transformer struct {
	opts        Options
	ids         *idMaker
	collections *collections
	assembler   assembler
	lookups     lookupBatch

	// These are used again for each event.
	result                            Result
	withLookup, redacted, redactedKey rawbson.Scratch
}

// New returns a Transformer for a cursor that has delivered nothing yet.
func New(opts Options) *Transformer {
	return &Transformer{
		opts:        opts,
		ids:         newIDMaker(opts.Salt),
		collections: newCollections(opts.Rules, opts.Keys),
		lookups:     lookupBatch{documents: opts.Documents, limit: firstLookupBatch},
	}
}

// Batch calls emit with the result of each event that a batch completes, in the stream's order. A result is good only
// until emit returns. If an event fails, those before it have still been emitted.
//
// The results are not returned as a list, because the documents that one batch looks up may not fit in memory together.
func (t *Transformer) Batch(ctx context.Context, batch event.Batch, emit func(*Result) error) error {
	finish := func(e *pendingEvent) error {
		if err := t.applyRules(ctx, e); err != nil {
			return err
		}
		return emit(&t.result)
	}
	var err error
	for _, raw := range batch.Events {
		err = t.add(ctx, raw, finish)
		if err != nil {
			break
		}
	}
	return cmp.Or(t.lookups.flush(ctx, finish), err)
}

// pendingEvent is a whole event whose rules are not applied yet.
type pendingEvent struct {
	header
	position    event.Position
	fields      []byte
	collection  *collection
	reassembled bool
	// alreadyPublished says that every sink has it.
	alreadyPublished bool
	// newKey is the documentKey that the document has after the change, if that is known to be another.
	newKey bsoncore.Document

	// lookupKey is the key by which the document is to be looked up, or nil.
	lookupKey bsoncore.Document
	// found is the answer, if the lookup found something. lookedUpAt is when it was made, and unknownCollection says
	// that it had no collection to look in.
	found             *query.Found
	lookedUpAt        event.Time
	unknownCollection bool
}

// add takes an event or a fragment. An event that needs a lookup waits for others to share it, and to keep the order,
// so does every event behind it.
func (t *Transformer) add(ctx context.Context, raw []byte, finish func(*pendingEvent) error) error {
	whole, complete, err := t.assembler.add(raw)
	if !complete {
		return err
	}
	e := pendingEvent{
		header:      readHeader(whole.fields),
		position:    event.Position{Generation: t.opts.From.Generation, Time: whole.time, Token: whole.token},
		fields:      whole.fields,
		reassembled: whole.split,
	}
	e.collection = t.collections.of(e.ns)
	e.alreadyPublished = t.opts.From.Covers(e.position)
	switch {
	case e.op == event.Rename:
		e.collection.shardKeyKnown = false
		t.collections.of(e.to).shardKeyKnown = false
	case !e.collection.rules.Watched:
	case t.opts.Sharded:
		if err := t.planOnShards(ctx, &e); err != nil {
			return err
		}
	case !e.alreadyPublished && e.lacksDocument():
		e.lookupKey = e.documentKey
	}
	t.lookups.events = append(t.lookups.events, e)
	if t.lookups.mayWait() {
		return nil
	}
	return t.lookups.flush(ctx, finish)
}
