package trigger

import (
	"context"
	"fmt"
	"testing"

	"tailrace/internal/message"
	"tailrace/internal/read"
)

// erasedClaim is the claim on a message that has been erased.
type erasedClaim struct {
	heldClaim
	done bool
}

func (c *erasedClaim) Reread(context.Context) (message.Message, error) {
	return message.Message{}, fmt.Errorf("read again: %w", read.ErrErased)
}

func (c *erasedClaim) Pause() {}

func (c *erasedClaim) Done(bool) error {
	c.done = true
	return nil
}

// The session has no journal and no webhook, as there must be neither a gap nor a call.
func TestAJobWhoseMessageIsErasedEndsAndTheSessionGoesOn(t *testing.T) {
	s := &session{trigger: Trigger{Concurrency: 1}, calling: t.Context()}
	s.taking, s.fail = context.WithCancelCause(t.Context())
	s.schedule = newSchedule(s.trigger, func(*ticket, *job) {})
	claim := &erasedClaim{heldClaim: heldClaim{held: t.Context()}}
	held := &ticket{id: "erased", claim: claim}
	s.schedule.add(held)

	s.attempt(held, nil)
	if err := context.Cause(s.taking); err != nil {
		t.Errorf("the session has failed: %v", err)
	}
	if !claim.done || !held.over {
		t.Errorf("acknowledged: %t, out of the schedule: %t", claim.done, held.over)
	}
}
