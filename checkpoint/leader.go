package checkpoint

import (
	"context"
	"crypto/rand"
	"errors"
	"os"
	"sync/atomic"
	"time"

	"tailrace/internal/event"
)

// Leader is how a running instance uses the record. It competes for the lease, and writes only while the record names
// it as the holder. An instance that stands by has a Leader too, which does not hold the lease yet.
type Leader struct {
	stored    *storedRecord
	self      Lease
	exclusive bool
	activity  func() Activity

	// These are guarded by the lock of stored. observed is another instance's lease, unchanged since observedSince.
	observed      Lease
	observedSince time.Time
	hasLed        bool

	expires          atomic.Pointer[time.Time]
	committedVersion atomic.Uint64
	heard            atomic.Pointer[renewalSeen]
}

// NewLeader returns a Leader that holds no lease yet.
func NewLeader(store Store, opts Options) *Leader {
	host, _ := os.Hostname() // only a hint, and may be empty
	return &Leader{
		stored:    newStoredRecord(store, opts),
		self:      Lease{Holder: rand.Text(), Host: host, PID: os.Getpid(), TTL: opts.LeaseTTL},
		exclusive: opts.Exclusive,
	}
}

// ReportActivity has each write store what the instance is doing. It must be called before the first write.
func (l *Leader) ReportActivity(activity func() Activity) { l.activity = activity }

// Location tells a person where the record is.
func (l *Leader) Location() string { return l.stored.store.String() }

// Record returns the record as it was last read or written, without waiting. It must not be changed.
func (l *Leader) Record() *Record { return l.stored.current() }

// CommittedVersion returns the version of this instance's last Commit, or zero if there was none since Acquire.
func (l *Leader) CommittedVersion() uint64 { return l.committedVersion.Load() }

// Load reads the record, and reports whether there is one. A record that is damaged, newer or another pipeline's is
// a fatal error.
func (l *Leader) Load(ctx context.Context) (bool, error) {
	l.stored.lock()
	defer l.stored.unlock()
	return l.stored.load(ctx)
}

// Poll looks for requests that commands have left in the record. It returns ErrLeaseLost if it finds another holder.
func (l *Leader) Poll(ctx context.Context) error {
	l.stored.lock()
	defer l.stored.unlock()
	changed, err := l.stored.loadIfNewer(ctx)
	if !changed {
		return err
	}
	return l.checkHolder()
}

// Create stores the first record, at position start and with the lease held. If another instance was faster, it
// returns ErrConflict.
func (l *Leader) Create(ctx context.Context, source Source, start event.Position) error {
	start.Generation = 1
	l.stored.lock()
	defer l.stored.unlock()
	salt := make([]byte, 32)
	_, _ = rand.Read(salt) // never fails
	return l.takeLease(ctx, Record{
		Name:     l.stored.name,
		Salt:     salt,
		Source:   source,
		Position: start,
	})
}

// Commit changes the record and renews the lease in one write. It is for a leader whose sinks are open. If a command
// writes first, change is called again with the command's record.
//
// After ErrLeaseLost nothing was stored. After a StoreError the write may or may not have been, so the caller must
// not act on the change; it starts over from Load, and finds out.
//
// Commit also fails if the store has gone back in time since this instance's last commit, as after a restore from a
// backup. Writing on top of the old record would hide that from the recovery which has to deal with it.
func (l *Leader) Commit(ctx context.Context, change func(*Record)) error {
	l.stored.lock()
	defer l.stored.unlock()
	err := l.update(ctx, func(r *Record) error {
		if r.CommittedVersion < l.CommittedVersion() {
			return errors.New("the checkpoint is older than this instance's last write")
		}
		change(r)
		r.CommittedVersion = r.Version + 1
		return nil
	})
	if err != nil {
		return err
	}
	l.committedVersion.Store(l.Record().CommittedVersion)
	return nil
}

// update changes the record and renews the lease, unless another instance holds it.
func (l *Leader) update(ctx context.Context, change func(*Record) error) error {
	return l.stored.compareAndSwap(ctx, func(record Record) error {
		if err := l.checkHolder(); err != nil {
			return err
		}
		record.Lease.Renewals++
		if err := change(&record); err != nil {
			return err
		}
		return l.save(ctx, record)
	})
}

func (l *Leader) save(ctx context.Context, record Record) error {
	// The lease counts from before the write, so it ends here no later than it does for a standby that watches it.
	expires := time.Now().Add(l.self.TTL)
	if l.activity != nil {
		record.Activity = l.activity()
	}
	if err := l.stored.save(ctx, record, l.stored.keys); err != nil {
		return err
	}
	l.hasLed = true
	l.expires.Store(&expires)
	return nil
}
