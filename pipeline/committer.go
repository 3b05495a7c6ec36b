package pipeline

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"tailrace/checkpoint"
	"tailrace/internal/event"
	"tailrace/internal/retry"
	"tailrace/pipeline/output"
)

const (
	// idleInterval is the longest time between checkpoints. A position that has moved without any message waits for
	// it. If the record is in the watched MongoDB, each checkpoint moves that position again, so storing it whenever
	// it has moved would never rest.
	idleInterval = 5 * time.Second
	// pollInterval is how soon a command's request is noticed.
	pollInterval = 500 * time.Millisecond
)

var errReset = errors.New("the position is to be reset")

// committer makes every write to the record while this instance leads. Each one stores what the sinks have
// acknowledged, and renews the lease.
type committer struct {
	leader   *checkpoint.Leader
	status   *status
	log      *slog.Logger
	interval time.Duration
	// renewal is the longest time between two commits.
	renewal time.Duration
	// failed has the first error of a write. That write may or may not have been stored, so every session must end.
	failed chan error
	// pauseRequested wakes a supervisor that has nothing else to look at.
	pauseRequested chan struct{}

	// lastCommit and lastRead belong to run.
	lastCommit, lastRead time.Time
	// planned says that a plan has been stored. Until then a commit would hide that the record was restored.
	planned atomic.Bool

	mu sync.Mutex
	// outputs has each sink's latest one. It stays after it has ended, until the sink's next plan is made.
	outputs       map[string]followed
	lastEventTime atomic.Uint64
}

// followed is an output, with the way to tell its dispatcher of a snapshot.
type followed struct {
	output   *output.Output
	jobWaits chan<- struct{}
}

func newCommitter(leader *checkpoint.Leader, status *status, interval time.Duration, log *slog.Logger) *committer {
	return &committer{
		leader:         leader,
		status:         status,
		log:            log,
		interval:       interval,
		renewal:        renewalInterval(leader.Record().Lease, interval),
		failed:         make(chan error, 1),
		outputs:        map[string]followed{},
		pauseRequested: make(chan struct{}, 1),
		lastCommit:     time.Now(),
		lastRead:       time.Now(),
	}
}

func renewalInterval(lease checkpoint.Lease, interval time.Duration) time.Duration {
	return min(lease.TTL/3, max(idleInterval, interval))
}

// follow has the commits store what an output acknowledges.
func (c *committer) follow(out *output.Output, jobWaits chan<- struct{}) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.outputs[out.Name()] = followed{output: out, jobWaits: jobWaits}
}

// settle stores the last acknowledgements of some sinks whose outputs have ended, and lets go of those.
func (c *committer) settle(ctx context.Context, sinks []string) error {
	if err := c.Commit(ctx, nil); err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, name := range sinks {
		delete(c.outputs, name)
	}
	return nil
}

func (c *committer) acknowledged() map[string]checkpoint.Acknowledged {
	c.mu.Lock()
	defer c.mu.Unlock()
	all := make(map[string]checkpoint.Acknowledged, len(c.outputs))
	for name, f := range c.outputs {
		all[name] = f.output.Acknowledged()
	}
	return all
}

func pagesOf(acknowledged map[string]checkpoint.Acknowledged) map[string]checkpoint.CollectionProgress {
	pages := make(map[string]checkpoint.CollectionProgress, len(acknowledged))
	for name, acked := range acknowledged {
		pages[name] = acked.Page
	}
	return pages
}

// Record returns the record as it was last read or written.
func (c *committer) Record() *checkpoint.Record { return c.leader.Record() }

// Commit stores what the sinks have acknowledged, with a change to the record unless that is nil.
func (c *committer) Commit(ctx context.Context, change func(*checkpoint.Record)) error {
	return c.noteFailure(ctx, c.leader.Commit(ctx, func(r *checkpoint.Record) {
		acknowledged := c.acknowledged()
		r.SaveProgress(pagesOf(acknowledged))
		for _, name := range slices.Sorted(maps.Keys(acknowledged)) {
			r.Acknowledge(name, acknowledged[name])
		}
		r.SawEventAt(event.Time(c.lastEventTime.Load()))
		if change != nil {
			change(r)
		}
	}))
}

func (c *committer) noteFailure(ctx context.Context, err error) error {
	if err != nil && ctx.Err() == nil {
		select {
		case c.failed <- err:
		default:
		}
	}
	return err
}

// noteEvent has the next commit store that an event was read.
func (c *committer) noteEvent(at event.Time) {
	for {
		last := c.lastEventTime.Load()
		if last >= uint64(at) || c.lastEventTime.CompareAndSwap(last, uint64(at)) {
			return
		}
	}
}

// run commits and polls until ctx ends or something fails.
func (c *committer) run(ctx context.Context) {
	for {
		untilRenewal := c.renewal - time.Since(c.lastCommit)
		untilPoll := pollInterval - time.Since(c.lastRead)
		if !retry.Sleep(ctx, min(c.interval, untilRenewal, untilPoll)) {
			return
		}
		if err := c.noteFailure(ctx, c.takeTurn(ctx)); err != nil {
			return
		}
	}
}

// takeTurn commits or polls if that is due, and acts on the requests that it finds in the record.
func (c *committer) takeTurn(ctx context.Context) error {
	var err error
	planned := c.planned.Load()
	sinceCommit := time.Since(c.lastCommit)
	switch {
	case sinceCommit >= c.renewal, sinceCommit >= c.interval && c.hasNews():
		c.lastCommit = time.Now()
		c.lastRead = c.lastCommit // a commit that meets a command's write reads it
		if !planned {
			return c.leader.RenewLease(ctx)
		}
		err = c.Commit(ctx, nil)
	case time.Since(c.lastRead) >= pollInterval:
		c.lastRead = time.Now()
		err = c.leader.Poll(ctx)
	}
	if err == nil && planned && c.Record().ResetTo != 0 {
		return errReset
	}
	if len(c.Record().Pauses) > 0 {
		wake(c.pauseRequested)
	}
	c.wakeSnapshots()
	return err
}

func wake(waiter chan<- struct{}) {
	select {
	case waiter <- struct{}{}:
	default:
	}
}

func (c *committer) wakeSnapshots() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for name, f := range c.outputs {
		if c.Record().NextSnapshot(checkpoint.SinkSet{name}) != nil {
			wake(f.jobWaits)
		}
	}
}

// hasNews reports whether more than an idle position is waiting to be stored.
func (c *committer) hasNews() bool {
	record, acknowledged := c.Record(), c.acknowledged()
	if now := c.status.activity(); now.State != record.Activity.State || now.Stalled != record.Activity.Stalled ||
		now.Cursors != record.Activity.Cursors {
		return true
	}
	for name, acked := range acknowledged {
		if acked.Sequence != record.Sinks[name].Sequence {
			return true
		}
	}
	return record.HasProgress(pagesOf(acknowledged))
}

// commitLast stores what was acknowledged before the sessions ended. If it fails no change is lost or repeated, as the
// next ones find each sink's place from its tail. Only a snapshot's last few pages are then read again.
func (c *committer) commitLast(stop context.Context) {
	moved := false
	for name, acked := range c.acknowledged() {
		moved = moved || acked.Position != c.Record().Sinks[name].Position
	}
	if !c.planned.Load() || !moved && !c.hasNews() {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(stop), commitTimeout)
	defer cancel()
	if err := c.Commit(ctx, nil); err != nil && stop.Err() != nil {
		c.log.Warn("could not store the last checkpoint; nothing is lost", "cause", err)
	}
}
