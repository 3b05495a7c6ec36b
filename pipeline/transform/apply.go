package transform

import (
	"context"
	"slices"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"tailrace/checkpoint"
	"tailrace/internal/event"
	"tailrace/internal/fault"
	"tailrace/internal/rawbson"
	"tailrace/pipeline/redact"
)

// applyRules sets t.result.
func (t *Transformer) applyRules(ctx context.Context, e *pendingEvent) error {
	if t.own != nil && e.collection.redactor != nil {
		e.collection = t.own.of(e.collection.ns)
	}
	c := e.collection.rules
	t.result = Result{
		Change: event.Change{
			Position:  e.position,
			Op:        e.op,
			Namespace: c.Namespace,
			Document:  documentHash(e.ns, e.documentKey),
		},
		Reassembled: e.reassembled,
		Gaps:        t.result.Gaps[:0],
		Key:         e.documentKey,
	}
	switch {
	case e.op == event.Rename:
		t.applyToRename(e)
	case !c.Watched:
	case e.op == event.Unreadable || e.op == event.Rekey:
		t.applyToNotice(e)
	case c.Operations.Has(e.op):
		return t.applyToChange(ctx, e)
	}
	return nil
}

func (t *Transformer) applyToRename(e *pendingEvent) {
	from, to := e.collection.rules, e.renamedTo.rules
	t.result.Change.RenamedTo = to.Namespace
	if e.alreadyPublished || !from.Watched && !to.Watched {
		return
	}
	if to.Watched {
		// The documents that now have the new name came there without events.
		t.addGap(checkpoint.CollectionReplaced, to.Namespace)
	}
	t.publish(e, publish)
}

// applyToNotice is for what the source says in place of an event.
func (t *Transformer) applyToNotice(e *pendingEvent) {
	switch {
	case e.alreadyPublished:
	case e.op == event.Rekey:
		t.addGap(checkpoint.KeyChanged, e.collection.rules.Namespace)
	default:
		_, cause, _ := rawbson.Cut(e.fields, event.CauseField)
		_, fix, _ := rawbson.Cut(e.fields, event.FixField)
		t.identify(e)
		t.result.Poison = &fault.FatalError{Cause: cause.StringValue(), Fix: fix.StringValue()}
	}
}

func (t *Transformer) applyToChange(ctx context.Context, e *pendingEvent) (err error) {
	decided, judged := e.judge()
	if t.opts.Sharded && e.documentKey != nil {
		if decided, err = t.decideOnShards(ctx, e, decided); err != nil {
			return err
		}
	}
	switch {
	case e.alreadyPublished:
	case !judged:
		t.identify(e)
		t.result.Poison = redact.Unredactable(redact.ErrMalformed)
	case decided != discard:
		t.publish(e, decided)
	}
	return nil
}

// identify gives the change its id, and that of its transaction.
func (t *Transformer) identify(e *pendingEvent) {
	t.result.Change.ID = t.ids.make(e.position.Time, e.position.Token)
	if t.opts.Transactions {
		t.result.Change.Transaction = e.transactionID()
	}
}

// publish gives the change its id and fields. It marks it for publishing only after its redaction has succeeded.
func (t *Transformer) publish(e *pendingEvent, decided outcome) {
	c, result := e.collection, &t.result
	change := &result.Change
	t.identify(e)
	change.Fields = e.fields
	if e.takesLookup() {
		change.Fields = withDocument(&t.withLookup, change.Fields, e.found)
	}
	if e.judgement != nil {
		applyWhere(change, decided)
	}
	if decided != leave && e.changesKey() {
		change.Leave = t.moveToNewKey(change, e)
		result.Poison = c.redact(change.Leave, &t.redactedKey)
	}
	if poison := c.redact(change, &t.redacted); poison != nil {
		result.Poison = poison
	}
	if result.Poison != nil {
		return
	}
	result.Publish = true

	carriesImages := change.Op != event.Leave && !c.rules.Redaction.KeysOnly
	lacksRequired := carriesImages && e.lacksImage(c.rules.Images)
	// Unmarked, this would pass for a lookup that found nothing, which a delete follows.
	lacksExact := carriesImages && c.rules.After == event.ImageWhenAvailable && e.op == event.Update && !e.hasAfter
	if lacksRequired || lacksExact {
		change.Fields = bsoncore.AppendBooleanElement(slices.Clip(change.Fields), "imageMissing", true)
	}
	if lacksRequired {
		t.addGap(checkpoint.ImageMissing, change.Namespace)
	}
	if e.tooLarge {
		t.addGap(checkpoint.EventTooLarge, change.Namespace)
	}
}

// takesLookup reports whether the sidecar's lookup gives the event its fullDocument. If a match has judged the event
// without one, the document that was found since may be one that it would not pass.
func (e *pendingEvent) takesLookup() bool {
	c := e.collection
	return e.op == event.Update && e.needsLookup() && c.rules.After == event.ImageLookup && !c.matchTestsLookup
}

func (t *Transformer) addGap(reason checkpoint.Reason, ns event.Namespace) {
	t.result.Gaps = append(t.result.Gaps, Gap{Reason: reason, Namespace: ns})
}
