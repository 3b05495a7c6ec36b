package source

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"tailrace/internal/event"
	"tailrace/internal/fault"
	"tailrace/internal/rules"
	"tailrace/source/stages"
)

// passPoison looks for the event that made a cursor fail, and returns nil once it has delivered all up to and including
// that one. If the events up to the present all pass, the failure was not theirs, and is returned as a passing fault.
//
// MongoDB does not say on which event a stage failed, and it discards the reply that it was filling. Through mongos the
// event can be far ahead of those that were sent. So the next events are listed with no rule applied, and then read
// with the rules in ever shorter spans, until a span of one event fails. Each span that passes is delivered. Nothing
// is remembered from one Read to the next, so an event that no longer fails is no longer reported.
func (r *reader) passPoison(ctx context.Context, failure cursorFailure) error {
	present, err := latestTime(ctx, r.stream.mongo)
	if err != nil {
		return err
	}
	for r.reached <= present {
		suspects, err := r.listNext(ctx, present)
		if err != nil {
			return err
		}
		poison, err := r.readUpToPoison(ctx, suspects)
		if err != nil {
			return err
		}
		if poison != nil {
			return r.pass(ctx, r.plan, *poison)
		}
	}
	return failure
}

// suspect is an event that has not been delivered yet.
type suspect struct {
	place stages.Bound
	// header is what stages.Plan.Headers sends of it.
	header bson.Raw
	// failure is set once a cursor has failed on this event alone.
	failure cursorFailure
}

// listNext returns some of the next events, or none if there are none up to a time.
func (r *reader) listNext(ctx context.Context, until event.Time) ([]suspect, error) {
	request := r.request(r.plan.Headers(r.last))
	request.images = rules.Images{}
	const enough = 1000
	var suspects []suspect
	err := r.scan(ctx, request, func(next reply) (bool, error) {
		for _, header := range next.events {
			suspects = append(suspects, suspect{place: boundOf(header), header: header})
		}
		if len(suspects) == 0 {
			return next.reached > until, r.deliverReply(ctx, next, false)
		}
		return len(next.events) == 0 || len(suspects) >= enough || next.reached > until, nil
	})
	if failure, failed := errors.AsType[cursorFailure](err); failed && failure.tooLarge() {
		return nil, fault.Fatalf("MongoDB cannot send even the resume token of a change at or after %s (%s)",
			r.reached, failure.Brief()).Fixf(resetPast)
	}
	return suspects, err
}

const resetPast = "pass it with tailrace reset --to TIME, and repair the gap with tailrace snapshot"

// readUpToPoison delivers the suspects that come before the first on which the stages fail, and returns that one. It
// returns nil if it has delivered some, and found none.
func (r *reader) readUpToPoison(ctx context.Context, suspects []suspect) (*suspect, error) {
	for size := len(suspects); size > 0; size = (len(suspects) + 1) / 2 {
		err := r.read(ctx, r.plan, suspects[size-1].place)
		failure, failed := errors.AsType[cursorFailure](err)
		switch {
		case failed && size == 1:
			suspects[0].failure = failure
			return &suspects[0], nil
		case failed:
			suspects = suspects[:size]
		case err != nil:
			return nil, err
		}
		suspects = slices.DeleteFunc(suspects, func(s suspect) bool { return s.place <= r.last })
	}
	return nil, nil
}

// pass delivers the next event, on which a plan's stages have failed, or a notice in its place.
func (r *reader) pass(ctx context.Context, plan stages.Plan, poison suspect) error {
	rule, found, err := r.failingRule(ctx, plan, poison)
	switch {
	case err != nil:
		return err
	case !found && poison.failure.tooLarge():
		return r.deliverNotice(poison, tooLargeToSend)
	case !found:
		return poison.failure
	case rule != stages.Redaction && rule != stages.IgnoreUpdates:
		return r.deliverNotice(poison, ruleFailures[rule])
	}
	// The event can do without this rule. The sidecar applies every rule of redaction again, so nothing hidden is
	// published, and an update that might have been ignored does a consumer no harm.
	plan = plan.Without(rule)
	err = r.read(ctx, plan, poison.place)
	if failure, failed := errors.AsType[cursorFailure](err); failed {
		poison.failure = failure
		return r.pass(ctx, plan, poison)
	}
	return err
}

// failingRule applies more and more of a plan's rules to an event, and returns the first that brings its failure back.
// With no rule at all it must pass, or the fault is the server's.
func (r *reader) failingRule(
	ctx context.Context, plan stages.Plan, poison suspect,
) (_ stages.Rule, found bool, _ error) {
	all := plan.Rules()
	for count := 0; count <= len(all); count++ {
		request := r.request(plan.Only(all[:count]).Trial(stages.Span{After: r.last, Through: poison.place}))
		err := r.scan(ctx, request, func(next reply) (bool, error) {
			return len(next.events) > 0 || next.passes(poison.place), nil
		})
		failure, failed := errors.AsType[cursorFailure](err)
		if failed && count > 0 && failure.Code == poison.failure.Code {
			return all[count-1], true, nil
		}
		if err != nil {
			return 0, false, err
		}
	}
	return 0, false, nil
}

// diagnosis says why an event cannot be read, and what a person can do about it.
type diagnosis struct{ cause, fix string }

const reportIt = "report this as a bug in Tailrace"

var (
	ruleFailures = map[stages.Rule]diagnosis{
		stages.Images: {
			"MongoDB cannot remove the images that its collection does not use",
			"give every collection the same image modes",
		},
		stages.Match: {
			"MongoDB cannot evaluate the collection's match on it",
			"guard the match against missing fields and other types",
		},
		stages.Where: {
			"MongoDB cannot evaluate the collection's where on it",
			"remove the where, and " + reportIt,
		},
		stages.SizeGuard: {"MongoDB cannot measure its fields, to leave out those over 16 MB", reportIt},
	}
	tooLargeToSend = diagnosis{
		"MongoDB cannot send it, even without its fields over 16 MB",
		"keep each document's _id and shard key under a megabyte",
	}
)

// notice is an event.Unreadable.
type notice struct {
	Token       bson.Raw       `bson:"_id"`
	Op          event.Op       `bson:"operationType"`
	ClusterTime bson.Timestamp `bson:"clusterTime"`
	Namespace   bson.Raw       `bson:"ns"`
	Session     bson.Raw       `bson:"lsid,omitempty"`
	Transaction *int64         `bson:"txnNumber,omitempty"`
	DocumentKey bson.Raw       `bson:"documentKey,omitempty"`
	Cause       string         `bson:"cause"`
	Fix         string         `bson:"fix"`
}

// deliverNotice stands in only for a change to a document. Passing a drop or a rename would leave consumers with a
// whole collection that is wrong, and would get round the check of a renamed collection's rules.
func (r *reader) deliverNotice(poison suspect, why diagnosis) error {
	var n notice
	if err := bson.Unmarshal(poison.header, &n); err != nil {
		return err
	}
	at := clusterTime(n.ClusterTime)
	cause := fmt.Sprintf("%s (%s)", why.cause, poison.failure.Brief())
	if !slices.Contains(event.DocumentOps(), n.Op) {
		return fault.Fatalf("the %s event of %s at %s cannot be read: %s", n.Op, namespaceOf(poison.header), at, cause).
			Fixf(resetPast)
	}
	n.Op = event.Unreadable
	n.Cause = cause
	n.Fix = why.fix
	raw, err := bson.Marshal(n)
	if err != nil {
		return err
	}
	r.last = poison.place
	r.reached = max(r.reached, at)
	return r.deliver(event.Batch{Events: [][]byte{raw}, Reached: r.reached})
}
