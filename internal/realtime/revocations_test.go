package realtime

import (
	"errors"
	"fmt"
	"strconv"
	"testing"
	"time"

	"tailrace/internal/event"
	"tailrace/internal/message"
	"tailrace/internal/read"
	"tailrace/test/testenv"
)

func TestWhichTokensARevocationRefuses(t *testing.T) {
	at := func(seconds float64) time.Time { return time.UnixMilli(int64(seconds * 1000)) }
	const second = 1_000_000
	update, removal := revocation{changed: at(second + 0.5)}, revocation{removed: at(second + 0.5)}
	for _, c := range []struct {
		iat                 message.Value
		byUpdate, byRemoval bool
	}{
		{int64(second - 1), true, true},
		{int64(second), false, true},
		{int64(second + 1), false, false},
		{second + 0.25, true, true},
		{second + 0.75, false, false},
		{nil, true, true},
	} {
		token := &token{}
		testenv.Must(t, token.setIssueTimes(c.iat, time.Now()))
		if update.refuses(token) != c.byUpdate || removal.refuses(token) != c.byRemoval {
			t.Errorf(
				"iat %v: refused by an update: %t; by a removal: %t",
				c.iat,
				update.refuses(token),
				removal.refuses(token),
			)
		}
	}
}

func TestRevocationsAreBoundedAndSayHowFarTheyReach(t *testing.T) {
	start := time.Unix(1_000_000, 0)
	r := revocations{changed: map[subject]revocation{}, since: start}
	for i := range maxRevocations + 1 {
		r.add(subject{id: strconv.Itoa(i)}, revocation{changed: start.Add(time.Duration(i) * time.Second)})
	}
	forgotten := start.Add(maxRevocations / 2 * time.Second)
	if len(r.changed) > maxRevocations/2+1 || !r.since.After(forgotten) || !r.reachBackTo(start) {
		t.Errorf("%d are kept, since %s", len(r.changed), r.since)
	}
}

// revoking is a hub in which a change to an order revokes the tokens that name it.
type revoking struct {
	*hub
	t *testing.T
}

func newRevoking(t *testing.T) revoking {
	h := hubOf(Sources{Revokers: []Revoker{{Collection: orders, Claim: "sid"}}, Remember: time.Hour})
	h.revocations.since = longAgo
	return revoking{h, t}
}

// token is for order 1, and is presented at a time.
func (r revoking) token(iat message.Value, presented time.Time, life time.Duration) *token {
	made := &token{expires: presented.Add(life), subjects: []subject{{id: "1"}, {}}}
	testenv.Must(r.t, made.setIssueTimes(iat, presented))
	return made
}

func (r revoking) change(op event.Op, at time.Time) {
	m := changeOf(op, 1, "")
	m.ID = fmt.Sprintf("%08x%08x", at.Unix(), 1)
	r.dispatch(read.Point{Sequence: 1}, m)
}

func TestAnOpenStreamEndsWhereTheTimesCannotTell(t *testing.T) {
	second := time.Now().Truncate(time.Second)
	for name, c := range map[string]struct {
		iat float64
		op  event.Op
	}{
		"the change has only its second": {float64(second.Unix()) + 0.05, event.Update},
		"the issuer's clock is ahead":    {float64(second.Unix()) + 5, event.Delete},
	} {
		r := newRevoking(t)
		s := &stream{token: r.token(c.iat, second.Add(100*time.Millisecond), time.Hour), budget: r.budget}
		r.join(s, nil)
		r.change(c.op, second)
		again := r.token(c.iat, second.Add(10*time.Second), time.Hour)
		if err := r.checkToken(t.Context(), again); !s.hasEnded() || err == nil {
			t.Errorf("%s: the stream has ended: %t; the token then gets %v", name, s.hasEnded(), err)
		}
	}
	if err := new(token).setIssueTimes(time.Now().UnixMilli(), time.Now()); err == nil {
		t.Error("an iat in milliseconds is taken")
	}
}

func TestATokenWithoutIatOutlastsAGapAndNoChange(t *testing.T) {
	r := newRevoking(t)
	want := func(life time.Duration, want error) {
		t.Helper()
		if err := r.checkToken(t.Context(), r.token(nil, time.Now(), life)); !errors.Is(err, want) {
			t.Errorf("with %s left: got %v, want %v", life, err, want)
		}
	}
	want(24*time.Hour, nil)
	r.change(event.Gap, time.Now().Add(-30*time.Minute))
	want(24*time.Hour, errNoIssueTime)
	want(10*time.Minute, errNoIssueTime)
	want(50*time.Minute, nil)
	r.change(event.Update, time.Now().Add(-30*time.Minute))
	want(50*time.Minute, errNoIssueTime)
}
