package ops

import (
	"context"
	"fmt"
	"time"

	"tailrace/checkpoint"
	"tailrace/internal/event"
	"tailrace/internal/query"
)

// resetWait is how long Reset waits for the leader. An instance whose broker is down holds the lease, and gets nowhere.
const resetWait = 10 * time.Second

// ResetPlan is a reset that a person is about to confirm.
type ResetPlan struct {
	To event.Time
	// Skips says that the person is asked to skip changes, and not to repeat any. The pipeline goes on while they
	// decide, and may pass To. A plain reset would then rewind it, so Reset stores a request that only moves forward.
	Skips    bool
	Question string
}

// PlanReset plans a reset to a time, or to the present if that is zero.
func (c Client) PlanReset(ctx context.Context, to time.Time) (ResetPlan, error) {
	at, err := c.resetTime(ctx, to)
	if err != nil {
		return ResetPlan{}, err
	}
	if position := c.Checkpoint.Record().Position; to.IsZero() || at >= position.Time {
		question := fmt.Sprintf("Skip the changes from %s to %s? Consumers will never get them.", position, at)
		return ResetPlan{To: at, Skips: true, Question: question}, nil
	}
	question := fmt.Sprintf("Publish every change since %s again? Consumers will get them twice.", at)
	return ResetPlan{To: at, Question: question}, nil
}

// resetTime refuses a time that lies in the future, or before the start of the oplog.
func (c Client) resetTime(ctx context.Context, to time.Time) (event.Time, error) {
	cluster, err := c.present(ctx)
	if err != nil {
		return 0, err
	}
	if to.IsZero() {
		return cluster.Latest + 1, nil
	}
	at := event.TimeAt(to)
	if at.Wall().After(cluster.Clock) {
		return 0, Mistakef("--to: %s lies in the future", at)
	}
	if c.Mongo == nil {
		return at, nil
	}
	oldest, err := c.source().Oplog.Oldest(ctx, at)
	if err != nil {
		return 0, err
	}
	if oldest > at {
		return 0, Mistakef("--to: the oplog does not reach back to %s; it starts after %s", at, oldest)
	}
	return at, nil
}

// present returns MongoDB's latest time and its clock. Without MongoDB's URI, this host's clock stands in for both.
func (c Client) present(ctx context.Context) (query.Cluster, error) {
	if c.Mongo == nil {
		now := time.Now()
		return query.Cluster{Latest: event.TimeAt(now) - 1, Clock: now}, nil
	}
	return c.source().Oplog.Inspect(ctx)
}

// Reset asks for a reset, and reports whether a leader has carried it out.
func (c Client) Reset(ctx context.Context, plan ResetPlan) (done bool, err error) {
	to := plan.To
	err = c.Checkpoint.Update(ctx, func(r *checkpoint.Record) error {
		if plan.Skips {
			r.RequestSkipTo(to)
		} else {
			r.RequestReset(to)
		}
		r.AddAuditEntry(c.By, "reset", fmt.Sprintf("from %s to %s", r.Position, to))
		return nil
	})
	if err != nil {
		return false, err
	}
	ctx, cancel := context.WithTimeout(ctx, resetWait)
	defer cancel()
	requestVersion := c.Checkpoint.Record().Version
	err = c.follow(ctx, func(r *checkpoint.Record) bool {
		// The leader removes the request from the record when it moves the position.
		done = r.Version > requestVersion && r.ResetTo != to
		return done || r.Lease.Holder == ""
	})
	return done, err
}
