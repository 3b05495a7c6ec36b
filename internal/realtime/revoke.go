package realtime

import (
	"context"
	"errors"
	"net/http"
	"time"

	"tailrace/consumer"
	"tailrace/internal/event"
	"tailrace/internal/message"
	"tailrace/internal/read"
	"tailrace/internal/rules"
)

// Revoker says that a change to a document revokes the tokens that have its _id, or its Field, in a claim.
type Revoker struct {
	Collection   event.Namespace
	Claim, Field string
}

func (o Sources) revokingCollections() (patterns []rules.Pattern) {
	for _, r := range o.Revokers {
		patterns = append(patterns, rules.PatternOf(r.Collection.String()))
	}
	return patterns
}

var (
	errRevoked = refusal{http.StatusUnauthorized, errors.New("the token has been revoked")}
	errTooOld  = refusal{http.StatusUnauthorized, errors.New(
		"the token is older than the changes that the broker has, and so may have been revoked; issue a new one",
	)}
	errNoIssueTime = refusal{http.StatusUnauthorized, errors.New(
		"the token has no iat, and so may be older than a change that revokes it; issue a new one, with iat",
	)}
)

// checkToken fails if a token has been revoked, or may have been.
func (h *hub) checkToken(ctx context.Context, t *token) error {
	if len(h.Revokers) == 0 {
		return nil
	}
	if err := h.recall(ctx, t); err != nil {
		return err
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	r := &h.revocations
	isRevoked := r.refuse(t) || h.server.spent.has(t)
	isTooOld := t.issued.Before(r.since) && !r.isTakenAsLater(t, longAgo)
	switch {
	case (isRevoked || isTooOld) && t.lacksIssueTime():
		return errNoIssueTime
	case isRevoked:
		return errRevoked
	case isTooOld:
		return errTooOld
	}
	return nil
}

// recall reads the revocations from before the hub, back to when a token was issued. Nothing is kept on disk, so a
// restart would otherwise admit revoked tokens again.
func (h *hub) recall(ctx context.Context, t *token) error {
	const clockSkew = time.Minute // between MongoDB and the broker
	if h.knowsSince(t) {
		return nil
	}
	if err := h.recalling.Acquire(ctx, 1); err != nil {
		return err
	}
	defer h.recalling.Release(1)
	log, err := h.connection()
	if err != nil || h.knowsSince(t) {
		return err
	}
	// Twice its age, so that a few reads serve tokens of any age.
	from := later(time.Now().Add(-max(h.Remember, 2*time.Since(t.issued))), longAgo)
	filter := historyOf(h.revokingCollections())
	extents, err := log.Extents(ctx, filter)
	if err != nil {
		return err
	}
	past := read.Span{Since: from.Add(-clockSkew), Until: extents.End(), Filter: filter}
	err = log.Follow(ctx, past, func(_ read.Point, m message.Message) error {
		o := newOccurrence(m)
		h.mu.Lock()
		defer h.mu.Unlock()
		h.applyRevocation(o)
		return nil
	})
	if err != nil {
		return err
	}
	kept, err := h.server.retention.keptSince(ctx, log, filter, extents)
	if err != nil {
		return err
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	r := &h.revocations
	if !r.since.IsZero() && r.since.Before(kept) {
		kept = r.since // the hub has had what the broker has removed since
	}
	r.floor = later(r.floor, kept)
	r.since = later(from, r.floor)
	return nil
}

// knowsSince also sees to it that revocations are kept for as long as the token lives.
func (h *hub) knowsSince(t *token) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.revocations.keep = max(h.revocations.keep, t.expires.Sub(t.issued))
	return h.revocations.reachBackTo(t.issued)
}

// applyRevocation revokes the tokens that name a changed document. mu must be held.
func (h *hub) applyRevocation(o *occurrence) {
	for rule, r := range h.Revokers {
		if !o.concerns(r.Collection) || r.Field == "" && o.Op == event.Insert {
			continue
		}
		ids, known := r.subjectsOf(o.evidence)
		from, until := o.wallTime()
		what := revocation{changed: from}
		if !known || r.Field == "" && o.Op.Removes() {
			what = revocation{removed: until}
		}
		if !known {
			ids = []string{""} // it may hide a change to any document
		}
		for _, id := range ids {
			h.revoke(subject{rule: rule, id: id}, what, until)
		}
	}
}

func (r Revoker) subjectsOf(e *evidence) (ids []string, known bool) {
	if e == nil {
		return nil, false
	}
	if r.Field == "" {
		return keysAt(e.KeyValues(), "_id"), true
	}
	was, knownBefore := e.keysOn(before, r.Field)
	is, knownAfter := e.keysOn(after, r.Field)
	return append(was, is...), knownBefore && knownAfter
}

// wallTime returns bounds on when MongoDB made the change. Some formats have only its second.
func (o *occurrence) wallTime() (from, until time.Time) {
	var event struct {
		WallTime time.Time `bson:"wallTime"`
	}
	if o.evidence != nil && consumer.Document(o.evidence.JSON).Decode(&event) == nil && !event.WallTime.IsZero() {
		return event.WallTime, event.WallTime
	}
	return o.Time(), o.Time().Add(time.Second - time.Millisecond)
}

// revoke notes a revocation, and ends the streams whose tokens it refuses, or that came before the latest time at which
// it can have been made. mu must be held.
func (h *hub) revoke(who subject, what revocation, latest time.Time) {
	h.revocations.add(who, what)
	for s := range h.bySubject[who] {
		t := s.token
		mayHaveComeFirst := t.presented.Before(latest)
		if !mayHaveComeFirst && !h.revocations.appliesTo(t, who, what) {
			continue
		}
		s.end(reasonRevoked)
		if t.isAhead || !t.issued.Add(time.Second).Before(what.last()) {
			h.server.spent.add(t)
		}
	}
}
