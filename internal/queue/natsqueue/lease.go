package natsqueue

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"tailrace/internal/retry"
)

const (
	// leaseTTL is how long a dead instance keeps an ordered queue.
	leaseTTL = 5 * time.Second

	leaseKey  = "lease"
	leaseHeld = "held"
	leaseFree = ""
)

// lease makes one instance the only reader of an ordered queue's share, as NATS would spread one document's changes
// over all the readers of a consumer.
//
// No two clocks are compared. The holder counts leaseTTL from before it sends each renewal, and a standby from after it
// has seen that renewal. So the holder, even one that was paused, stops beginning calls before a standby takes over.
type lease struct {
	journal *journal
	key     string
	// heldAtFirst makes a lease that nobody has claimed yet count as held. Its first holder then waits leaseTTL, by
	// when the leases of an earlier plan have run out.
	heldAtFirst bool
	// revision is that of this instance's last claim, or zero if it does not hold the lease.
	revision uint64
	expires  atomic.Pointer[time.Time]
}

// acquire waits until the lease is free or has stood still for leaseTTL, and takes it.
func (l *lease) acquire(ctx context.Context) error {
	var watched uint64
	unchangedSince := time.Now()
	for l.revision == 0 {
		value, revision, err := l.journal.load(ctx, l.key)
		if err != nil {
			return err
		}
		if revision != watched {
			watched = revision
			unchangedSince = time.Now()
		}
		isFree := value == leaseFree && (revision != 0 || !l.heldAtFirst)
		if isFree || time.Since(unchangedSince) >= leaseTTL {
			if err := l.claim(ctx, revision); err != nil {
				return err
			}
		} else if !retry.Sleep(ctx, 250*time.Millisecond) {
			return ctx.Err()
		}
	}
	return nil
}

// renew fails if the lease is lost, or may be.
func (l *lease) renew(ctx context.Context) error {
	if err := l.claim(ctx, l.revision); err != nil {
		return err
	}
	if l.revision == 0 {
		return errors.New("another instance has taken over")
	}
	return nil
}

// claim writes over a revision. Unless that works, this instance does not hold the lease afterwards.
func (l *lease) claim(ctx context.Context, revision uint64) (err error) {
	expires := time.Now().Add(leaseTTL)
	l.revision, err = l.journal.swap(ctx, l.key, leaseHeld, revision)
	if l.revision != 0 {
		l.expires.Store(&expires)
	}
	return err
}

// expired may be called beside renew, once acquire has succeeded.
func (l *lease) expired() bool {
	expires := l.expires.Load()
	return time.Now().After(*expires)
}

// giveUp lets a standby take over at once, if this instance holds the lease.
func (l *lease) giveUp(ctx context.Context) error {
	if l.revision == 0 {
		return nil
	}
	_, err := l.journal.swap(ctx, l.key, leaseFree, l.revision)
	return err
}
