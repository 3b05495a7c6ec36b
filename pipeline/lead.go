package pipeline

import (
	"context"
	"errors"
	"time"

	"tailrace/checkpoint"
	"tailrace/internal/query"
	"tailrace/internal/retry"
)

const standbyPoll = 400 * time.Millisecond

// lead returns once this instance holds the lease on a record that belongs to its sinks. After standing by it goes
// round again, as both MongoDB and the record have moved on meanwhile.
func (p *Pipeline) lead(ctx context.Context) (query.Cluster, error) {
	for {
		cluster, err := p.opts.Settings.Source.Oplog.Inspect(ctx)
		if err != nil {
			return cluster, err
		}
		if err := p.validateRules(ctx, cluster); err != nil {
			return cluster, err
		}
		if err := p.loadOrCreateRecord(ctx, cluster); err != nil {
			return cluster, err
		}
		acquired, err := p.opts.Leader.Acquire(ctx)
		if acquired || err != nil {
			return cluster, err
		}
		if err := p.standBy(ctx); err != nil {
			return cluster, err
		}
	}
}

// validateRules checks the rules against the collections that exist.
func (p *Pipeline) validateRules(ctx context.Context, cluster query.Cluster) error {
	if p.rulesValidated {
		return nil
	}
	if err := p.opts.Settings.checkRoutes(ctx, cluster.Sharded()); err != nil {
		return err
	}
	preflight := p.opts.Settings.Source.Preflight
	if err := preflight.RequireImages(ctx); err != nil {
		return err
	}
	warnings, err := preflight.Warnings(ctx)
	for _, warning := range warnings {
		p.opts.Log.Warn(warning)
	}
	p.rulesValidated = err == nil
	return err
}

// loadOrCreateRecord comes before the lease, so that an instance which must not run disturbs nothing.
//
// A new record is stored before any broker is asked. If the starting position waited for the brokers, a pipeline that
// was restarted while they were down would begin at a later "now", and lose the changes in between.
func (p *Pipeline) loadOrCreateRecord(ctx context.Context, cluster query.Cluster) error {
	leader := p.opts.Leader
	for {
		exists, err := leader.Load(ctx)
		if err != nil {
			return err
		}
		if exists {
			return p.checkSharesASink(ctx, p.opts.Settings.Outputs, leader.Record())
		}
		start, err := p.startingPosition(ctx, cluster)
		if err != nil {
			return err
		}
		err = leader.Create(ctx, checkpoint.Source{ID: cluster.ID, Set: cluster.Set}, start)
		if !errors.Is(err, checkpoint.ErrConflict) {
			return err
		}
		retry.Sleep(ctx, standbyPoll) // another instance was faster
	}
}

// standBy returns once this instance has the lease.
func (p *Pipeline) standBy(ctx context.Context) error {
	leader := p.opts.Leader
	p.meter.standBy()
	brokers := brokerCheck{outputs: p.opts.Settings.Outputs}
	for {
		p.status.standingBy(leader.Record().Lease)
		if !retry.Sleep(ctx, standbyPoll) {
			return ctx.Err()
		}
		if _, err := leader.Load(ctx); err != nil {
			return err
		}
		mayLead, err := brokers.look(ctx, leader.Record())
		if err != nil {
			return err
		}
		if !mayLead {
			continue
		}
		acquired, err := leader.Acquire(ctx)
		if acquired || err != nil {
			return err
		}
	}
}
