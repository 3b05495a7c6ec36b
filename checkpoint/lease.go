package checkpoint

import (
	"context"
	"errors"
	"syscall"
	"time"
)

// Lease names the instance that may publish and move the checkpoint.
//
// The lease is part of the record, and the record changes only by compare-and-swap. So an instance that has lost the
// lease cannot move the checkpoint, however long it was paused. It may still try to publish. The sinks refuse that by
// themselves, so exactly-once delivery never rests on the lease or on a clock.
type Lease struct {
	// Holder is random for each process, and empty once the lease is released.
	Holder string `json:"holder"`
	Host   string `json:"host"`
	PID    int    `json:"pid"`
	// Term rises with each new holder.
	Term uint64 `json:"term"`
	// The lease has run out when Renewals has stood still for TTL on the observer's own clock, so no two clocks are
	// ever compared.
	Renewals uint64        `json:"renewals"`
	TTL      time.Duration `json:"ttl"`
}

// ErrLeaseLost says that another instance has taken over.
var ErrLeaseLost = errors.New("another instance holds the lease")

// Acquire renews the lease in the record that Load last read, or takes it if it is free or has run out. It reports
// false while another instance holds it.
func (l *Leader) Acquire(ctx context.Context) (bool, error) {
	l.stored.lock()
	defer l.stored.unlock()
	l.committedVersion.Store(0)
	var err error
	switch lease := l.Record().Lease; {
	case lease.Holder == l.self.Holder:
		err = l.update(ctx, noChange)
	case l.abandoned(lease):
		err = l.takeLease(ctx, l.Record().clone())
	default:
		return false, nil
	}
	if errors.Is(err, ErrConflict) || errors.Is(err, ErrLeaseLost) {
		return false, nil
	}
	return err == nil, err
}

// RenewLease changes nothing else. It returns ErrLeaseLost if another instance holds the lease.
func (l *Leader) RenewLease(ctx context.Context) error {
	l.stored.lock()
	defer l.stored.unlock()
	return l.update(ctx, noChange)
}

func noChange(*Record) error { return nil }

// Release gives the lease up, so that a standby takes over at once. It does nothing if the lease is not this
// instance's.
func (l *Leader) Release(ctx context.Context) error {
	l.stored.lock()
	defer l.stored.unlock()
	defer l.expires.Store(nil)
	err := l.update(ctx, func(r *Record) error {
		r.Lease = Lease{Term: r.Lease.Term}
		return nil
	})
	if errors.Is(err, ErrLeaseLost) {
		return nil
	}
	return err
}

// IsHolder reports whether a record names this instance, whose lease may have run out since.
func (l *Leader) IsHolder(r *Record) bool { return r.Lease.Holder == l.self.Holder }

// LeaseValid reports whether this instance's last renewal is still good.
func (l *Leader) LeaseValid() bool {
	expires := l.expires.Load()
	return expires != nil && time.Now().Before(*expires)
}

func (l *Leader) takeLease(ctx context.Context, record Record) error {
	term := record.Lease.Term + 1
	record.Lease = l.self
	record.Lease.Term = term
	return l.save(ctx, record)
}

func (l *Leader) checkHolder() error {
	if !l.IsHolder(l.Record()) {
		l.expires.Store(nil)
		return ErrLeaseLost
	}
	return nil
}

// abandoned reports whether another instance's lease may be taken.
func (l *Leader) abandoned(lease Lease) bool {
	if lease.Holder == "" || l.exclusive {
		return true
	}
	// A restart need not wait out its predecessor's lease. Two containers can share a host name and process ids, so
	// the guess is made only once: a wrong one costs a handover, which is safe at any time.
	firstLook := l.observedSince.IsZero() && !l.hasLed
	if firstLook && l.isPredecessor(lease) {
		return true
	}
	if lease != l.observed {
		if !l.observedSince.IsZero() {
			l.heard.Store(&renewalSeen{lease: lease, at: time.Now()})
		}
		l.observed = lease
		l.observedSince = time.Now()
	}
	return time.Since(l.observedSince) >= lease.TTL
}

// renewalSeen is when a standby saw a lease change.
type renewalSeen struct {
	lease Lease
	at    time.Time
}

// Age returns how long ago a leader wrote a record. A standby that saw it happen goes by its own clock. Otherwise two
// clocks have to be compared.
func (l *Leader) Age(r *Record) time.Duration {
	if seen := l.heard.Load(); seen != nil && seen.lease == r.Lease {
		return time.Since(seen.at)
	}
	return time.Since(r.Activity.At)
}

// isPredecessor guesses whether the lease's holder was a process on this host that has ended.
func (l *Leader) isPredecessor(lease Lease) bool {
	const containerInit = 1
	if lease.Host == "" || lease.Host != l.self.Host || lease.PID <= 0 {
		return false
	}
	if lease.PID == containerInit && l.self.PID == containerInit {
		return true
	}
	return errors.Is(syscall.Kill(lease.PID, 0), syscall.ESRCH)
}
