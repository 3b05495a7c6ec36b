package ops

import (
	"context"
	"fmt"
	"time"

	"tailrace/checkpoint"
	"tailrace/internal/event"
)

// PlanReset checks a time, or finds MongoDB's own if it is zero, and returns it
// with the question to ask first.
func (d Desk) PlanReset(ctx context.Context, to time.Time) (event.Time, string, error) {
	cluster := event.Cluster{Latest: event.TimeAt(time.Now()) - 1, Clock: time.Now()}
	var err error
	if d.Mongo != nil {
		if cluster, err = d.source().Inspect(ctx); err != nil {
			return 0, "", err
		}
	}
	at := cluster.Latest + 1
	if !to.IsZero() {
		if at = event.TimeAt(to); at.Wall().After(cluster.Clock) {
			return 0, "", Mistakef("--to: %s lies in the future", at)
		}
	}
	if !to.IsZero() && d.Mongo != nil {
		oldest, err := d.source().Oldest(ctx, at)
		if err != nil {
			return 0, "", err
		}
		if oldest > at {
			return 0, "", Mistakef("--to: the oplog does not reach back to %s; it starts after %s", at, oldest)
		}
	}
	if position := d.Keeper.Record().Position; at >= position.Time {
		return at, fmt.Sprintf("Skip the changes from %s to %s? Consumers will never get them.", position, at), nil
	}
	return at, fmt.Sprintf("Publish every change since %s again? Consumers will get them twice.", at), nil
}

// Reset asks for a reset, and reports whether a leader has carried it out.
func (d Desk) Reset(ctx context.Context, to event.Time) (done bool, err error) {
	err = d.Keeper.Amend(ctx, func(r *checkpoint.Record) error {
		r.Reset = to
		r.Note(d.By, "reset", fmt.Sprintf("from %s to %s", r.Position, to))
		return nil
	})
	if err != nil {
		return false, err
	}
	// An instance whose broker is down holds the lease, and gets nowhere.
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	asked := d.Keeper.Record().Writes
	err = d.follow(ctx, func(r *checkpoint.Record) bool {
		done = r.Writes > asked && r.Reset != to
		return done || r.Lease.Holder == ""
	})
	return done, err
}
