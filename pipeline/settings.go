package pipeline

import (
	"context"
	"errors"

	"golang.org/x/sync/errgroup"

	"tailrace/internal/fault"
	"tailrace/internal/rules"
	"tailrace/pipeline/output"
)

// Settings is what a reload can replace.
type Settings struct {
	Source  Source
	Rules   *rules.Set
	Outputs []output.Config
	// StopOnLoss makes it fatal to skip changes that nobody asked to skip.
	StopOnLoss bool
	// SnapshotRate limits the documents that a snapshot reads in a second, unless it is zero.
	SnapshotRate int
	// CatchUpCursors bounds the cursors beside the first. It is at least one.
	CatchUpCursors int
	// Readers is the most cursors that read one backlog at once.
	Readers int
}

func (s Settings) sinkNames() (names []string) {
	for _, config := range s.Outputs {
		names = append(names, config.Name)
	}
	return names
}

func (s Settings) views() (views []*rules.View) {
	for _, config := range s.Outputs {
		views = append(views, config.View)
	}
	return views
}

// Validate finds what would stop the pipeline if it took other settings over. A sink that is away is no reason to
// refuse them: it would hold back every other sink's change, and its own faults stop only itself.
func (p *Pipeline) Validate(ctx context.Context, s Settings) error {
	cluster, err := s.Source.Oplog.Inspect(ctx)
	if err != nil {
		return err
	}
	if err := s.checkRoutes(ctx, cluster.Sharded()); err != nil {
		return err
	}
	if err := s.Source.Preflight.Probe(ctx); err != nil {
		return err
	}
	if err := s.Source.Preflight.RequireImages(ctx); err != nil {
		return err
	}
	if err := p.checkSharesASink(ctx, s.Outputs, p.opts.Leader.Record()); err != nil {
		return err
	}
	var validating errgroup.Group
	for _, config := range s.Outputs {
		validating.Go(func() error {
			if err := config.Sink.Validate(ctx); fault.IsFatal(err) {
				return err
			}
			return nil
		})
	}
	return validating.Wait()
}

var errReload = errors.New("the configuration was reloaded")

// Reload has the pipeline publish what it has read, and go on with other settings. Only one call may run at a time.
func (p *Pipeline) Reload(settings Settings) {
	select {
	case <-p.reloads: // settings that were not taken over yet
	default:
	}
	p.reloads <- settings
}

// attemptUntilReload makes an attempt, which new settings end as a stop would. The next attempt then goes through
// recovery like any other, so a reload needs no crash-safety argument of its own.
func (p *Pipeline) attemptUntilReload(ctx context.Context) (reloaded bool, err error) {
	ctx, cancel := context.WithCancelCause(ctx)
	received := make(chan Settings, 1)
	go func() {
		defer close(received)
		select {
		case settings := <-p.reloads:
			received <- settings
			cancel(errReload)
		case <-ctx.Done():
		}
	}()
	err = p.attempt(ctx)
	cancel(nil)

	settings, reloaded := <-received
	if reloaded {
		p.opts.Settings = settings
		p.rulesValidated = false
		p.exposures.forget()
		p.failedSnapshotsRetried = false
	}
	return reloaded, err
}
