package pipeline

import (
	"cmp"
	"context"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"tailrace/checkpoint"
	"tailrace/internal/fault"
	"tailrace/pipeline/output"
)

const (
	// A leader finds out within leaderNotices that its destination has been replaced.
	leaderNotices = 2500 * time.Millisecond
	// proofsNeeded is how often, that far apart, it must say that all is well.
	proofsNeeded = 3
)

// brokerCheck keeps a standby from taking over with other brokers at the same addresses. An address such as
// localhost:4222 means another broker on each machine, so a laptop with production's name and MongoDB would otherwise
// take the lease at production's next restart.
//
// A destination with another identity than the record's may also have been deleted and made anew, which must heal by
// itself. The leader tells the two apart: if it goes on streaming to the recorded one, that still exists.
type brokerCheck struct {
	outputs []output.Config

	// shared says that one of them has been found with its recorded identity, which ends the check.
	shared bool
	// identities are the recorded ones that this instance has not found. proofs counts the times that the leader has
	// been streaming to them since, the last of them at provedAt.
	identities map[string]string
	proofs     int
	provedAt   time.Time
	// lease has been the record's since leaseSince.
	lease      checkpoint.Lease
	leaseSince time.Time
	ttl        time.Duration
}

// look is called after each read of the record. It reports whether this instance may try for the lease.
func (c *brokerCheck) look(ctx context.Context, record *checkpoint.Record) (mayLead bool, err error) {
	if c.shared || len(record.Sinks) == 0 {
		return true, nil
	}
	renewed := record.Lease != c.lease
	if renewed {
		c.lease = record.Lease
		c.leaseSince = time.Now()
		c.ttl = max(c.ttl, record.Lease.TTL)
	}
	shared, unknown := sharesADestination(ctx, c.outputs, record)
	if shared {
		c.shared = true
		return true, nil
	}

	identities := map[string]string{}
	for name, s := range record.Sinks {
		identities[name] = s.Identity
	}
	switch {
	case unknown != nil || !record.Activity.Publishes() || !maps.Equal(identities, c.identities):
		c.identities = identities
		c.proofs = 0
		c.provedAt = time.Now()
	case renewed && time.Since(c.provedAt) >= leaderNotices:
		c.proofs++
		c.provedAt = time.Now()
	}
	if c.proofs >= proofsNeeded {
		return false, otherBrokers(record)
	}
	// A leader that is only restarting gets the first chance.
	return time.Since(c.leaseSince) >= c.ttl, nil
}

// sharesADestination reports whether any sink has the identity that the record has for it. If none has, the error
// is that of one that did not answer. They are asked at once, so that one which is down delays no takeover.
func sharesADestination(
	ctx context.Context, outputs []output.Config, record *checkpoint.Record,
) (shared bool, err error) {
	asking, answered := context.WithCancel(ctx)
	defer answered()
	var wait sync.WaitGroup
	var found atomic.Bool
	errs := make([]error, len(outputs))
	for i, o := range outputs {
		recorded, isRecorded := record.Sinks[o.Name]
		if !isRecorded || recorded.Unopened.Ever {
			continue
		}
		wait.Go(func() {
			var identity string
			identity, errs[i] = o.Sink.Identify(asking)
			if errs[i] == nil && identity == recorded.Identity {
				found.Store(true)
				answered()
			}
		})
	}
	wait.Wait()
	if found.Load() {
		return true, nil
	}
	return false, cmp.Or(errs...)
}

func otherBrokers(record *checkpoint.Record) error {
	return fault.Fatalf("the pipeline %q is running on %s, and publishes to other brokers than this instance finds "+
		"at the same addresses", record.Name, record.Lease.Host).
		Fixf("give one of the two another name")
}
