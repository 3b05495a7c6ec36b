// Package transform turns the cursor's raw events into changes that may be published. It joins split events, looks
// documents up, applies where, and redacts, in that order. It knows nothing of sinks or of the checkpoint's store.
package transform

import (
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

// Options configures a Resolver, and the Transformer that takes its rounds.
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
	// Change always has its position, operation, namespaces and document hash. It has fields only if it is to be
	// published, and an id and a transaction only then or with Poison.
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
	// DoubtIfHeld takes its place if a sink is already past the event. That reading's lookup may have missed, and so
	// have sent nothing.
	DoubtIfHeld *Doubt
}

// Gap is something that one event leaves a collection's consumers without.
type Gap struct {
	Reason    checkpoint.Reason
	Namespace event.Namespace
}

// Transformer is the half of the work that applies the rules, to the rounds of one Resolver. It belongs to one
// goroutine.
type Transformer struct {
	opts Options
	ids  *idMaker
	// own is set for a helper, which cannot share the redactors of the Resolver's collections.
	own *collections

	// These are used again for each event.
	result                            Result
	withLookup, redacted, redactedKey rawbson.Scratch
}

// New returns a Transformer.
func New(opts Options) *Transformer { return &Transformer{opts: opts, ids: newIDMaker(opts.Salt)} }

// Apply calls emit with the result of each of a round's events, in order, and uses the round up. A result is good only
// until emit returns. If an event fails, those before it have still been emitted.
func (t *Transformer) Apply(ctx context.Context, round Round, emit func(*Result) error) error {
	defer clear(round.events) // the batch's later rounds would keep this one's documents in memory
	for i := range round.events {
		if err := t.applyRules(ctx, &round.events[i]); err != nil {
			return err
		}
		if err := emit(&t.result); err != nil {
			return err
		}
	}
	return nil
}
