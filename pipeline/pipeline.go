// Package pipeline runs a change stream into its sinks. It takes the lease, and then a supervisor opens each sink, has
// recovery decide where it goes on, and puts it in a session. Usually all sinks share one session, and so one cursor.
// One that fails or falls behind leaves it, catches up in another, and shares again.
//
// Start with Pipeline.Run, supervisor.run and session.run. These are the parts, each given only what it uses:
//
//	supervisor  opens and closes sinks, and decides which of them share a session
//	committer   stores what the outputs of all sessions have had acknowledged
//	dispatcher  reads a session's cursor, has transform turn batches into changes, and gives the snapshotter its turns
//	sequencer   puts changes, rows and markers on a session's outputs in one order, behind the gaps they depend on
//	outputs     encode, queue and publish, one for each sink
package pipeline

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"tailrace/checkpoint"
	"tailrace/internal/event"
	"tailrace/internal/fault"
	"tailrace/internal/retry"
	"tailrace/internal/seal"
)

// Options configures a Pipeline.
type Options struct {
	Settings Settings
	Leader   *checkpoint.Leader
	// CheckpointInSource says that a restore of the source restores the record too.
	CheckpointInSource bool
	// Keys hashes values and seals positions.
	Keys seal.Keyring
	// Start is where to begin when there is no checkpoint. Zero is now.
	Start time.Time
	// StartAfter, unless it is zero, takes its place. It has the time and token that another program had reached.
	StartAfter event.Position
	// Buffer bounds, in bytes, the messages that wait for acknowledgement. One larger event passes alone.
	Buffer int
	// ReadAheadBytes is what the cursors of a backlog may hold together.
	ReadAheadBytes int
	// Cores is how many the process may use.
	Cores int
	// Interval is the time between checkpoints while events flow.
	Interval time.Duration
	// ReloadCredentials is called after each fault. It reports whether a credential has been rotated, so that a
	// refusal of the old one is not final.
	ReloadCredentials func() bool
	// NewBackoff returns the waits after faults. Nil is the default.
	NewBackoff func() retry.Backoff
	Observer   Observer
	Log        *slog.Logger
}

// A stop takes at most drainTimeout and twice commitTimeout.
const (
	drainTimeout  = 5 * time.Second
	commitTimeout = 1500 * time.Millisecond
)

// Pipeline is one stream with its sinks and checkpoint.
type Pipeline struct {
	opts      Options
	status    status
	meter     meter
	exposures exposures
	// reloads holds the settings that are to take over.
	reloads chan Settings

	// The rest is what one attempt leaves for the next. Only Run's goroutine uses it.

	// startedAt is when Run began, and hasWaited says that it has had to try again since.
	startedAt time.Time
	hasWaited bool
	// rotatedAt is when a credential was last found to have changed.
	rotatedAt time.Time
	// Each of these is done once for each Settings.
	rulesValidated, failedSnapshotsRetried bool
	// lastCluster is the identity of the MongoDB that this process last read.
	lastCluster string
	backoff     retry.Backoff
	histories   map[string]*sinkHistory
	// awaitedSinks are those whose tails have shown that every sink has to move. The next plan waits for them.
	awaitedSinks []string
}

// New returns a pipeline that has touched nothing yet.
func New(opts Options) *Pipeline {
	if opts.NewBackoff == nil {
		opts.NewBackoff = func() retry.Backoff { return retry.Exponential(50*time.Millisecond, 3*time.Second, 0.5) }
	}
	p := &Pipeline{
		opts:      opts,
		status:    status{log: opts.Log},
		exposures: exposures{log: opts.Log, logged: map[string]bool{}},
		reloads:   make(chan Settings, 1),
		backoff:   opts.NewBackoff(),
	}
	opts.Leader.ReportActivity(p.Activity)
	return p
}

// Run works until ctx ends, then drains, commits and returns nil. It waits out every passing fault, so an error needs
// a person.
func (p *Pipeline) Run(ctx context.Context) error {
	p.startedAt = time.Now()
	defer p.releaseLease(ctx)
	for ctx.Err() == nil {
		reloaded, err := p.attemptUntilReload(ctx)
		if ctx.Err() != nil && !fault.IsFatal(err) {
			break
		}
		if reloaded {
			p.opts.Observer.Reopening(CauseReload)
			continue
		}
		if down, ok := errors.AsType[allDown](err); ok {
			err = down.cause // the supervisor has dealt with it, sink by sink
			if down.stopped {
				return err
			}
		} else {
			if p.isFinal(err) {
				return err
			}
			p.opts.Observer.Reopening(causeOf(err))
		}
		if !startsOver(err) {
			p.hasWaited = true
			p.status.waiting(err)
			retry.Sleep(ctx, p.backoff.NextBackOff())
		}
	}
	return nil
}

// isFinal reports whether a fault needs a person. A refusal does not if a credential has just been rotated: several
// requests can be under way with the old one, and each is refused in its own time.
func (p *Pipeline) isFinal(err error) bool {
	const longestLogin = 10 * time.Second
	if p.opts.ReloadCredentials() {
		p.opts.Log.Info("a certificate or credential file has changed, and is read again")
		p.rotatedAt = time.Now()
	}
	return fault.IsFatal(err) && time.Since(p.rotatedAt) > longestLogin
}

// attempt is the one way in, at start and after every fault that leaves no sink working: take the lease, and supervise
// the sinks for as long as it is held.
func (p *Pipeline) attempt(ctx context.Context) error {
	sinks := p.opts.Settings.sinkNames()
	p.status.configure(sinks)
	cluster, err := p.lead(ctx)
	if err != nil {
		return err
	}
	p.meter.lead(cluster, p.opts.Leader.Record(), sinks)
	return newSupervisor(p, cluster).run(ctx)
}

func (p *Pipeline) releaseLease(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), commitTimeout)
	defer cancel()
	if err := p.opts.Leader.Release(ctx); err != nil {
		p.opts.Log.Warn("could not release the lease; it will run out by itself", "cause", err)
	}
}
