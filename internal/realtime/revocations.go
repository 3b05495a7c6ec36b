package realtime

import (
	"maps"
	"slices"
	"sync"
	"time"
)

// subject is what a token names, and a change can revoke: a value of a rule's claim.
type subject struct {
	// rule is the index of a Revoker.
	rule int
	// id is empty for all of the rule's subjects.
	id string
}

// revocation is when a subject's document last changed, and when it was last removed.
//
// A token's iat is mostly in whole seconds, so it does not say whether the token came before or after a change in that
// second. An application that updates a session and issues a token does both at once, so after a change such a token
// stays good, unless it was seen earlier. No token is issued after a removal, so that refuses it.
type revocation struct{ changed, removed time.Time }

func (r revocation) refuses(t *token) bool {
	return !r.changed.IsZero() && !t.issuedBy.After(r.changed) || !r.removed.IsZero() && !t.issued.After(r.removed)
}

func (r revocation) last() time.Time { return later(r.changed, r.removed) }

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

func earlier(a, b time.Time) time.Time {
	if a.Before(b) {
		return a
	}
	return b
}

// maxRevocations bounds those that are kept. Beyond it, the older tokens are refused.
const maxRevocations = 500_000

// revocations is those that a hub knows of. A token is let in only if they are known back to when it was issued.
type revocations struct {
	changed map[subject]revocation
	// since is the time from which all are known. It is zero until the past has been read.
	since time.Time
	// floor is the earliest that since can become, as the broker or the memory has no more.
	floor time.Time
	// keep is how long they are kept: as long as any token has been seen to live.
	keep time.Duration
	// assumedLife is how long a token without iat is taken to live, where changes are missing.
	assumedLife time.Duration
}

func (r *revocations) add(who subject, next revocation) {
	if next.last().Before(r.floor) {
		return
	}
	known := r.changed[who]
	r.changed[who] = revocation{
		changed: later(known.changed, next.changed),
		removed: later(known.removed, next.removed),
	}
	if len(r.changed) <= maxRevocations {
		return
	}
	var times []time.Time
	for _, each := range r.changed {
		times = append(times, each.last())
	}
	slices.SortFunc(times, time.Time.Compare)
	r.floor = times[len(times)/2].Add(time.Millisecond)
	r.forgetBefore(r.floor)
}

func (r *revocations) expire(now time.Time) { r.forgetBefore(now.Add(-r.keep)) }

func (r *revocations) forgetBefore(t time.Time) {
	maps.DeleteFunc(r.changed, func(_ subject, each revocation) bool { return each.last().Before(t) })
	if !r.since.IsZero() {
		r.since = later(r.since, t)
	}
}

func (r *revocations) refuse(t *token) bool {
	return slices.ContainsFunc(t.subjects, func(who subject) bool { return r.appliesTo(t, who, r.changed[who]) })
}

// appliesTo reports whether a revocation of one of a token's subjects refuses it.
func (r *revocations) appliesTo(t *token, who subject, what revocation) bool {
	isOfMissingChanges := who.id == ""
	return what.refuses(t) && (!isOfMissingChanges || !r.isTakenAsLater(t, what.last()))
}

// isTakenAsLater reports whether a token without iat counts as issued after changes went missing. Otherwise one gap, or
// the broker's ordinary expiry, would refuse all such tokens for good.
func (r *revocations) isTakenAsLater(t *token, missing time.Time) bool {
	assumed := t.expires.Add(-r.assumedLife)
	return t.lacksIssueTime() && assumed.After(missing) && !assumed.After(t.presented)
}

// reachBackTo reports whether no more could be learnt about a time.
func (r *revocations) reachBackTo(t time.Time) bool {
	return !r.since.IsZero() && !later(t, r.floor).Before(r.since)
}

// spentTokens has those that were revoked, and by their iat alone would pass again, until they expire. It is safe for
// concurrent use.
type spentTokens struct {
	mu      sync.Mutex
	expires map[tokenDigest]time.Time
	// swept is how many were left when the expired ones were last removed.
	swept int
}

func (s *spentTokens) add(t *token) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.expires) > 2*s.swept {
		maps.DeleteFunc(s.expires, func(_ tokenDigest, at time.Time) bool { return time.Now().After(at) })
		s.swept = len(s.expires)
	}
	s.expires[t.digest] = t.expires
}

func (s *spentTokens) has(t *token) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	_, spent := s.expires[t.digest]
	return spent
}
