// Package ops is what an operator does beside a pipeline: check, provision, status, snapshots, gaps and resets. The
// commands and the HTTP routes both use it.
package ops

import (
	"context"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"tailrace/checkpoint"
	mongoconn "tailrace/internal/conn/mongo"
	"tailrace/internal/event"
	"tailrace/internal/fault"
	"tailrace/internal/retry"
	"tailrace/internal/rules"
	"tailrace/source"
)

// Client reads a pipeline's record, and leaves requests in it for the leader. It never publishes anything itself. A
// request that is stored survives any crash, and whichever instance leads next carries it out.
type Client struct {
	Checkpoint *checkpoint.Client
	// Mongo is the source, or nil if its URI is not known here.
	Mongo *mongoconn.Conn
	// Rules are as configured here, and may watch nothing.
	Rules *rules.Set
	// By is who the audit entries name.
	By string
}

// Load reads the record, which must exist.
func (c Client) Load(ctx context.Context) error {
	exists, err := c.Checkpoint.Load(ctx)
	if err != nil {
		return err
	}
	if !exists {
		return fault.Fatalf("there is no checkpoint in %s", c.Checkpoint.Location()).
			Fixf("give this command the configuration or flags that tailrace run has, or start that first")
	}
	return nil
}

// source reads the collections that the leader watches, whatever is configured here.
func (c Client) source() source.Source {
	watched := &rules.Set{Watch: rules.PatternsOf(c.Checkpoint.Record().Watched.Include)}
	if len(watched.Watch) == 0 {
		watched.Watch = []rules.Pattern{{DB: "*", Collection: "*"}}
	}
	return source.New(c.Mongo, source.Options{Rules: watched})
}

// AwaitPosition reports whether a sink has acknowledged every change up to a time, before ctx ends.
func (c Client) AwaitPosition(ctx context.Context, sink string, at event.Time) (passed bool, err error) {
	err = c.follow(ctx, func(r *checkpoint.Record) bool {
		passed = r.Sinks[sink].Position.Time > at
		return passed
	})
	return passed, err
}

// AwaitSequence reports whether the checkpoint has a sink's messages up to a sequence, before ctx ends.
func (c Client) AwaitSequence(ctx context.Context, sink string, sequence uint64) (passed bool, err error) {
	err = c.follow(ctx, func(r *checkpoint.Record) bool {
		state, configured := r.Sinks[sink]
		if !configured {
			state = r.AbsentSinks[sink].Last
		}
		passed = state.Sequence >= sequence
		return passed
	})
	return passed, err
}

// CountDocuments returns how many of a collection's documents have one of some ids.
func (c Client) CountDocuments(ctx context.Context, ns event.Namespace, ids []bsoncore.Value) (total int64, err error) {
	const idsAtOnce = 1000
	for some := range slices.Chunk(ids, idsAtOnce) {
		counting, cancel := context.WithTimeout(ctx, countTimeout)
		count, err := c.source().Documents.Count(counting, ns, checkpoint.FilterOf(some))
		cancel()
		if err != nil {
			return 0, err
		}
		total += count
	}
	return total, nil
}

const (
	followInterval = 200 * time.Millisecond
	// takeoverTime is how long after the end of a lease a standby is given to take it.
	takeoverTime = 2 * time.Second
)

// follow reloads the record and calls done with it, until done returns true, ctx ends, or no instance leads. None of
// these is an error. Like the leader, it waits out the store's passing faults.
func (c Client) follow(ctx context.Context, done func(*checkpoint.Record) bool) error {
	var lease checkpoint.Lease
	renewedAt := time.Now()
	for {
		record := c.Checkpoint.Record()
		if record.Lease != lease {
			lease = record.Lease
			renewedAt = time.Now()
		}
		if done(record) {
			return nil
		}
		if nobodyLeads := time.Since(renewedAt) > lease.TTL+takeoverTime; nobodyLeads {
			return nil
		}
		if !retry.Sleep(ctx, followInterval) {
			return nil
		}
		if err := c.Load(ctx); fault.IsFatal(err) {
			return err
		}
	}
}
