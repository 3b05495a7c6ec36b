package checkpoint

import (
	"context"
	"errors"
	"syscall"
	"time"
)

// ErrLeaseLost says that another instance has taken over.
var ErrLeaseLost = errors.New("another instance holds the lease")

// Acquire renews the lease in the record that Load last read, or takes it if
// it is free or has run out. It reports false while another instance holds it.
func (k *Keeper) Acquire(ctx context.Context) (bool, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.publishing.Store(0)
	var err error
	switch lease := k.Record().Lease; {
	case lease.Holder == k.self.Holder:
		err = k.update(ctx, func(*Record) error { return nil })
	case k.abandoned(lease):
		err = k.take(ctx, k.Record().clone())
	default:
		return false, nil
	}
	if errors.Is(err, ErrConflict) || errors.Is(err, ErrLeaseLost) {
		return false, nil
	}
	return err == nil, err
}

func (k *Keeper) take(ctx context.Context, record Record) error {
	term := record.Lease.Term + 1
	record.Lease = k.self
	record.Lease.Term = term
	return k.saveAsLeader(ctx, record)
}

func (k *Keeper) stillLeads() error {
	if !k.Owns(k.Record()) {
		k.expires.Store(nil)
		return ErrLeaseLost
	}
	return nil
}

func (k *Keeper) abandoned(lease Lease) bool {
	if lease.Holder == "" || k.opts.Exclusive {
		return true
	}
	// A restart need not wait out its predecessor's lease. Two containers can
	// share a host name and process ids, so the guess is made only once: a wrong
	// one costs a handover, which is safe at any time.
	if first := k.watchedSince.IsZero() && !k.wrote; first && k.predecessor(lease) {
		return true
	}
	if lease != k.watched {
		k.watched, k.watchedSince = lease, time.Now()
	}
	return time.Since(k.watchedSince) >= lease.TTL
}

func (k *Keeper) predecessor(lease Lease) bool {
	const containerInit = 1
	if lease.Host == "" || lease.Host != k.self.Host || lease.PID <= 0 {
		return false
	}
	return lease.PID == containerInit && k.self.PID == containerInit || errors.Is(syscall.Kill(lease.PID, 0), syscall.ESRCH)
}

// Owns reports whether a record names this instance, whose lease may have run out since.
func (k *Keeper) Owns(r *Record) bool { return r.Lease.Holder == k.self.Holder }

// Held reports whether this instance's last renewal is still good.
func (k *Keeper) Held() bool {
	expires := k.expires.Load()
	return expires != nil && time.Now().Before(*expires)
}

// Release gives the lease up, so that a standby takes over at once. It does
// nothing if the lease is not this instance's.
func (k *Keeper) Release(ctx context.Context) error {
	defer k.expires.Store(nil)
	err := k.Update(ctx, func(r *Record) { r.Lease = Lease{Term: r.Lease.Term} })
	if errors.Is(err, ErrLeaseLost) {
		return nil
	}
	return err
}
