package output

import (
	"cmp"
	"context"
	"errors"
	"strings"

	"tailrace/internal/event"
	"tailrace/internal/fault"
	"tailrace/internal/rules"
	"tailrace/sink"
)

// Holds reports whether the sink had the event at a position when the session began. The cursor starts where the
// slowest sink stands, so it brings the others events that they must not get twice.
func (o *Output) Holds(position event.Position) bool { return o.start.Position.Covers(position) }

// Takes reports whether a change or a row is in the sink's view.
func (o *Output) Takes(change *event.Change) bool {
	collections := &o.router.collections
	return collections.of(change.Namespace).takes(change) ||
		change.Op == event.Rename && collections.of(change.RenamedTo).selected
}

// GetsImages reports whether the sink gets a collection's documents, and not only their keys.
func (o *Output) GetsImages(ns event.Namespace) bool {
	return !o.router.collections.of(ns).rules.Redaction.KeysOnly
}

// NeedsFlush reports whether the messages added so far should be flushed before a change is added.
func (o *Output) NeedsFlush(change *event.Change) bool {
	return o.filling != nil && !o.filling.fits(change)
}

// Add encodes a change for its collection's subscribers. Nothing is published before Flush. It keeps no reference to
// the change.
//
// A fatal error that is no SinkError means that this one change cannot be published. Nothing of it has been added, and
// the Output can take the next change. Its transaction has counted it.
func (o *Output) Add(ctx context.Context, shared *event.Change) error {
	o.router.begin()
	o.builder.shared.begin(shared)
	change, err := o.inView(shared)
	if err != nil {
		o.CountSkipped(shared)
		return err
	}
	counted := o.isCounted(shared)
	if counted {
		change, err = o.inTransaction(ctx, change)
	}
	if err == nil {
		err = o.router.route(ctx, change)
	}
	if err == nil {
		err = o.addUnit(ctx, change)
	}
	if err == nil && counted {
		o.transactions.of(shared).published = true
	}
	return unlessLeft(err)
}

// Misrouted reports whether the last change that was added lacks an image which says where it should go, or which
// is all that its consumers read.
func (o *Output) Misrouted() bool { return o.router.incomplete }

// AddToMeta is Add for a marker on the pipeline's own subject or topic.
func (o *Output) AddToMeta(ctx context.Context, change *event.Change) error {
	o.router.begin()
	err := o.router.toMeta(ctx, change)
	if err == nil {
		err = o.addUnit(ctx, change)
	}
	return unlessLeft(err)
}

// unlessLeft hides that an output has left. Its sink gets the change in a later session, and the group goes on.
func unlessLeft(err error) error {
	if errors.Is(err, errLeft) {
		return nil
	}
	return err
}

// inView applies the sink's own redaction. The other sinks share the change, so it is copied first.
func (o *Output) inView(shared *event.Change) (*event.Change, error) {
	c := o.router.collections.of(shared.Namespace)
	if shared.Op == event.Rename {
		return shared, o.checkRename(c.rules, o.router.collections.of(shared.RenamedTo).rules)
	}
	if c.redactor == nil || shared.Op.WholeCollection() || shared.Redacted {
		return shared, nil
	}
	change := *shared
	poison := c.redactor.Change(&change, &o.redacted[0])
	if change.Leave != nil {
		change.Leave = new(*change.Leave)
		poison = cmp.Or(poison, c.redactor.Change(change.Leave, &o.redacted[1]))
	}
	if poison != nil {
		return nil, poison
	}
	return &change, nil
}

// checkRename stops the sink before documents with secrets come under weaker rules of its own.
func (o *Output) checkRename(from, to rules.Collection) error {
	lacking := to.Redaction.Lacks(from.Redaction)
	if !to.Watched || len(lacking) == 0 {
		return nil
	}
	err := fault.Fatalf("%s was renamed to %s, whose rules on the sink %s are weaker, "+
		"so nothing from the rename on is published there", from.Namespace, to.Namespace, o.name).
		Fixf("add to a [[sink.%s.collection]] named %q: %s", o.name, to.Namespace, strings.Join(lacking, "; "))
	return SinkError{Sink: o.name, Err: err}
}

// addUnit encodes the router's deliveries at a change's position.
func (o *Output) addUnit(ctx context.Context, change *event.Change) error {
	// A large change waits before it is copied, or the output would hold a full queue and that copy as well.
	if isLarge(change) {
		if err := o.awaitRoom(ctx, likelySize(change)); err != nil {
			return err
		}
	}
	if o.HasLeft() || len(o.router.deliveries) == 0 {
		return nil
	}
	if o.filling == nil {
		o.filling = newChunk()
	}
	unit := sink.Unit{Position: change.Position, Private: o.isPrivate(change)}
	err := o.builder.addUnit(o.filling, unit, o.router.deliveries)
	clear(o.router.deliveries)
	return err
}

// isPrivate reports whether a change's position shows a key that its readers may not see; see sink.Unit.Private.
//
// A token holds its event's documentKey. Rows and markers have the token of the last event, whoever that was for, and
// the token of a document that has moved has the key that it had before.
func (o *Output) isPrivate(change *event.Change) bool {
	config, token := o.config(), change.Position.Token
	if config.Keys.Seals() || token == "" || token == event.LastToken {
		return false
	}
	if change.Position.Count == 0 && !change.Op.IsMarker() { // it is from the oplog
		o.ownToken = token
		return o.router.moved && o.separatesReaders
	}
	return o.separatesReaders || config.View.Narrows() && token != o.ownToken
}
