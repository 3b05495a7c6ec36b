package checkpoint

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"sync"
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

// Keeper reads and writes one pipeline's record for one instance or command.
type Keeper struct {
	store Store
	opts  Options
	self  Lease

	// mu is held across each use of the store.
	mu       sync.Mutex
	revision Revision
	// watched is another instance's lease, unchanged since watchedSince.
	watched      Lease
	watchedSince time.Time
	wrote        bool
	activity     func() Activity

	record     atomic.Pointer[Record]
	expires    atomic.Pointer[time.Time]
	publishing atomic.Uint64
}

// NewKeeper returns a Keeper that holds no lease yet.
func NewKeeper(store Store, opts Options) *Keeper {
	host, _ := os.Hostname() // only a hint, and may be empty
	k := &Keeper{store: store, opts: opts, self: Lease{Holder: rand.Text(), Host: host, PID: os.Getpid(), TTL: opts.LeaseTTL}}
	k.record.Store(&Record{})
	return k
}

// Describe has each of the leader's writes store its activity. It precedes the first.
func (k *Keeper) Describe(activity func() Activity) { k.activity = activity }

// Where tells a person where the record is.
func (k *Keeper) Where() string { return k.store.String() }

// Record returns the record as it was last read or written, without waiting. It
// must not be changed.
func (k *Keeper) Record() *Record { return k.record.Load() }

// Publishing returns Record.Publishing as this instance last wrote it.
func (k *Keeper) Publishing() uint64 { return k.publishing.Load() }

// Load reads the record, and reports whether there is one. A record that is
// damaged, newer or another pipeline's is a fatal error.
func (k *Keeper) Load(ctx context.Context) (bool, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.load(ctx)
}

func (k *Keeper) load(ctx context.Context) (bool, error) {
	record, revision, err := k.read(ctx)
	if err != nil {
		return false, err
	}
	// If it vanished while this process ran, the copy here is put back.
	if k.revision = revision; revision != 0 {
		k.record.Store(&record)
	}
	return k.Record().Writes > 0, nil
}

// Poll is Load for the leader, which looks for the changes of commands. It
// ignores a stale answer.
func (k *Keeper) Poll(ctx context.Context) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	record, revision, err := k.read(ctx)
	if err != nil || record.Writes <= k.Record().Writes {
		return err
	}
	k.revision = revision
	k.record.Store(&record)
	return k.stillLeads()
}

func (k *Keeper) read(ctx context.Context) (Record, Revision, error) {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	data, revision, err := k.store.Load(ctx)
	if errors.Is(err, ErrDamaged) {
		return Record{}, 0, k.refuse(err)
	}
	if err != nil {
		return Record{}, 0, StoreError{fmt.Errorf("reading the checkpoint: %w", err)}
	}
	if revision == 0 {
		return Record{}, 0, nil
	}
	record, err := decode(data)
	if err != nil {
		return Record{}, 0, k.refuse(err)
	}
	if record.Name != k.opts.Name {
		return Record{}, 0, event.Fatalf("the checkpoint in %s belongs to the pipeline %q, not %q", k.store, record.Name, k.opts.Name).
			Fixf("give each pipeline its own checkpoint.path")
	}
	record, err = k.unseal(record)
	return record, revision, err
}

// unseal refuses a wrong key even while no token is stored, as every hash would
// change with it.
func (k *Keeper) unseal(record Record) (Record, error) {
	keys := k.opts.Keys.Only(record.Key)
	opens := record.Key == "" || keys.Seals()
	record = record.convert(func(p event.Position) event.Position {
		p, err := keys.Open(p)
		opens = opens && err == nil
		return p
	}, func(data []byte) []byte {
		data, err := keys.OpenBytes(data)
		opens = opens && err == nil
		return data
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
	k.mu.Lock()
	defer k.mu.Unlock()
	salt := make([]byte, 32)
	_, _ = rand.Read(salt) // never fails
	record := Record{Name: k.opts.Name, Salt: salt, Source: source, Position: event.Position{Generation: 1, Time: start}}
	return k.take(ctx, record)
}

// Update changes the record and renews the lease in one write. It returns
// ErrLeaseLost, and changes nothing, if another instance holds the lease.
// change may be called more than once.
func (k *Keeper) Update(ctx context.Context, change func(*Record)) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.update(ctx, func(r *Record) error { change(r); return nil })
}

// Commit is Update for a leader whose sinks are open. It does not build on a
// record that has gone back in time since Acquire.
func (k *Keeper) Commit(ctx context.Context, change func(*Record)) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	err := k.update(ctx, func(r *Record) error {
		if r.Publishing < k.Publishing() {
			return errors.New("the checkpoint is older than this instance's last write")
		}
		change(r)
		r.Publishing = r.Writes + 1
		return nil
	})
	if err == nil {
		k.publishing.Store(k.Record().Publishing)
	}
	return err
}

func (k *Keeper) update(ctx context.Context, change func(*Record) error) error {
	return k.retry(ctx, func(record Record) error {
		if err := k.stillLeads(); err != nil {
			return err
		}
		record.Lease.Renewals++
		if err := change(&record); err != nil {
			return err
		}
		return k.saveAsLeader(ctx, record)
	})
}

// Amend is for a command, which changes a record that Load has found without
// holding the lease. It keeps to the record's own key, as the leader may know no other.
func (k *Keeper) Amend(ctx context.Context, change func(*Record) error) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.retry(ctx, func(record Record) error {
		if err := change(&record); err != nil {
			return err
		}
		return k.save(ctx, record, k.opts.Keys.Only(record.Key))
	})
}

// retry gives write a copy of the record, and a newer one after each conflict.
func (k *Keeper) retry(ctx context.Context, write func(Record) error) error {
	const attempts = 20
	for range attempts {
		if err := write(k.Record().clone()); !errors.Is(err, ErrConflict) {
			return err
		}
		if _, err := k.load(ctx); err != nil {
			return err
		}
	}
	return ErrConflict
}

func (k *Keeper) saveAsLeader(ctx context.Context, record Record) error {
	// The lease counts from before the write, so it ends here no later than it
	// does for an instance that watches it.
	expires := time.Now().Add(k.opts.LeaseTTL)
	if k.activity != nil {
		record.Activity = k.activity()
	}
	if err := k.save(ctx, record, k.opts.Keys); err != nil {
		return err
	}
	k.wrote = true
	k.expires.Store(&expires)
	return nil
}

func (k *Keeper) save(ctx context.Context, record Record, keys seal.Keyring) error {
	record.Writes++
	record.Key = keys.Fingerprint()
	data, err := encode(record.convert(keys.Seal, keys.SealBytes))
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	revision, err := k.store.Save(ctx, data, k.revision)
	if err != nil {
		return StoreError{fmt.Errorf("writing the checkpoint: %w", err)}
	}
	k.revision = revision
	k.record.Store(&record)
	return nil
}
