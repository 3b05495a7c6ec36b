package checkpoint

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"sync/atomic"
	"time"

	"tailrace/internal/event"
	"tailrace/internal/seal"
)

const storeTimeout = 10 * time.Second

// Options configures a Keeper.
type Options struct {
	Name     string
	LeaseTTL time.Duration
	// Exclusive says that the store lets in one process at a time, so that any
	// other holder of the lease is gone.
	Exclusive bool
	// Keys seals the positions in the store.
	Keys seal.Keyring
}

// Keeper reads and writes one pipeline's record for one instance. Held and
// Writes may be called from any goroutine, the rest from one at a time.
type Keeper struct {
	store Store
	opts  Options
	self  Lease

	record   Record
	revision Revision
	// watched is another instance's lease, unchanged since watchedSince.
	watched      Lease
	watchedSince time.Time

	expires atomic.Pointer[time.Time]
	writes  atomic.Uint64
}

// NewKeeper returns a Keeper that holds no lease yet.
func NewKeeper(store Store, opts Options) *Keeper {
	host, _ := os.Hostname() // only a hint, and may be empty
	return &Keeper{store: store, opts: opts, self: Lease{Holder: rand.Text(), Host: host, PID: os.Getpid(), TTL: opts.LeaseTTL}}
}

// Where tells a person where the record is.
func (k *Keeper) Where() string { return k.store.String() }

// Record returns the record as it was last read or written.
func (k *Keeper) Record() Record { return k.record.clone() }

// Writes returns the record's write counter as of this instance's last write.
func (k *Keeper) Writes() uint64 { return k.writes.Load() }

// Load reads the record, and reports whether there is one. A record that is
// damaged, newer or another pipeline's is a fatal error.
func (k *Keeper) Load(ctx context.Context) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	data, revision, err := k.store.Load(ctx)
	if errors.Is(err, ErrDamaged) {
		return false, k.refuse(err)
	}
	if err != nil {
		return false, fmt.Errorf("reading the checkpoint: %w", err)
	}
	if revision == 0 {
		// If it vanished while this process ran, the copy here is put back.
		k.revision = 0
		return k.record.Writes > 0, nil
	}
	record, err := decode(data)
	if err != nil {
		return false, k.refuse(err)
	}
	if record.Name != k.opts.Name {
		return false, event.Fatalf("the checkpoint in %s belongs to the pipeline %q, not %q", k.store, record.Name, k.opts.Name).
			Fixf("give each pipeline its own checkpoint.path")
	}
	if record, err = k.unseal(record); err != nil {
		return false, err
	}
	k.record, k.revision = record, revision
	return true, nil
}

// unseal refuses a wrong key even while no token is stored, as every hash would
// change with it.
func (k *Keeper) unseal(record Record) (Record, error) {
	opens := record.Key == "" || k.opts.Keys.Has(record.Key)
	record = record.convert(func(p event.Position) event.Position {
		p, err := k.opts.Keys.Open(p)
		opens = opens && err == nil
		return p
	})
	if !opens {
		return Record{}, seal.WrongKey("the checkpoint in " + k.store.String())
	}
	return record, nil
}

func (k *Keeper) refuse(err error) error {
	if newer := newerError(0); errors.As(err, &newer) {
		return event.Fatalf("a newer Tailrace wrote the checkpoint in %s: %v", k.store, err).
			Fixf("run that version or a later one; the checkpoint is untouched")
	}
	return event.Fatalf("the checkpoint in %s is damaged: %v", k.store, err).
		Fixf("restore it from a backup, or remove it to resume after the broker's last message; it is untouched")
}

// Create stores the first record, at position start and with the lease held.
// If another instance was faster, it returns ErrConflict.
func (k *Keeper) Create(ctx context.Context, source Source, start event.Time) error {
	salt := make([]byte, 32)
	_, _ = rand.Read(salt) // never fails
	record := Record{Name: k.opts.Name, Salt: salt, Source: source, Position: event.Position{Generation: 1, Time: start}}
	return k.take(ctx, record)
}

// Update changes the record and renews the lease in one write. It returns
// ErrLeaseLost, and changes nothing, if another instance holds the lease.
// change may be called more than once.
func (k *Keeper) Update(ctx context.Context, change func(*Record)) error {
	const attempts = 5
	for range attempts {
		if k.record.Lease.Holder != k.self.Holder {
			k.expires.Store(nil)
			return ErrLeaseLost
		}
		record := k.record.clone()
		record.Lease.Renewals++
		change(&record)
		if err := k.save(ctx, record); !errors.Is(err, ErrConflict) {
			return err
		}
		if _, err := k.Load(ctx); err != nil {
			return err
		}
	}
	return ErrConflict
}

func (k *Keeper) save(ctx context.Context, record Record) error {
	record.Writes++
	record.Key = k.opts.Keys.Fingerprint()
	data, err := encode(record.convert(k.opts.Keys.Seal))
	if err != nil {
		return err
	}
	// The lease counts from before the write, so it ends here no later than it
	// does for an instance that watches it.
	expires := time.Now().Add(k.opts.LeaseTTL)
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	revision, err := k.store.Save(ctx, data, k.revision)
	if err != nil {
		return fmt.Errorf("writing the checkpoint: %w", err)
	}
	k.record, k.revision = record, revision
	k.writes.Store(record.Writes)
	k.expires.Store(&expires)
	return nil
}
