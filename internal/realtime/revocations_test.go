package realtime

import (
	"strconv"
	"testing"
	"time"

	"tailrace/internal/message"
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
		token.issued, token.issuedBy = issueTimes(c.iat)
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
