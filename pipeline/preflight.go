package pipeline

import (
	"context"
	"maps"
	"slices"
	"time"

	"tailrace/checkpoint"
	"tailrace/internal/event"
	"tailrace/internal/fault"
	"tailrace/internal/preflight"
	"tailrace/internal/query"
	"tailrace/pipeline/output"
)

// Preflight implements preflight.Checker for a pipeline that is not running. It reports what Run would refuse before
// it takes the lease. Servers that are away are for their own checkers to report.
func (p *Pipeline) Preflight(ctx context.Context, report *preflight.Report) {
	if err := p.checkStart(ctx); fault.IsFatal(err) {
		report.Failed(err)
	}
	if cluster, err := p.opts.Settings.Source.Oplog.Inspect(ctx); err == nil {
		if err := p.opts.Settings.checkRoutes(ctx, cluster.Sharded()); fault.IsFatal(err) {
			report.Failed(err)
		}
	}
	hasCopies := func(o output.Config) bool { return len(o.View.Copied().Include) > 0 }
	if copies := slices.ContainsFunc(p.opts.Settings.Outputs, hasCopies); copies && !p.opts.CheckpointInSource {
		report.Warn("the checkpoint is kept outside the source, so a restore of MongoDB that undoes only copied " +
			"documents cannot be seen; run tailrace snapshot after any restore, " +
			`or use the "mongodb" store without checkpoint.uri`)
	}
}

func (p *Pipeline) checkStart(ctx context.Context) error {
	exists, err := p.opts.Leader.Load(ctx)
	if err != nil {
		return nil //nolint:nilerr // the checkpoint's own checker reports it
	}
	if exists {
		return p.checkRecord(ctx, p.opts.Leader.Record())
	}
	cluster, err := p.opts.Settings.Source.Oplog.Inspect(ctx)
	if err != nil {
		return nil //nolint:nilerr // the source's own checker reports it
	}
	_, err = p.startingPosition(ctx, cluster)
	return err
}

// checkRecord takes one look where a standby takes several; see brokerCheck.
func (p *Pipeline) checkRecord(ctx context.Context, record *checkpoint.Record) error {
	outputs := p.opts.Settings.Outputs
	if err := p.checkSharesASink(ctx, outputs, record); err != nil || len(outputs) == 0 {
		return err
	}
	if isRunning := record.Activity.Publishes() && time.Since(record.Activity.At) < record.Lease.TTL; !isRunning {
		return nil
	}
	if shared, err := sharesADestination(ctx, outputs, record); err == nil && !shared {
		return otherBrokers(record)
	}
	return nil
}

// checkSharesASink keeps an instance with other brokers, such as one on a laptop, from moving the checkpoint past
// events that the real brokers never got. One sink at its recorded address, or with its recorded identity, is enough.
func (p *Pipeline) checkSharesASink(ctx context.Context, outputs []output.Config, record *checkpoint.Record) error {
	sameAddress := func(o output.Config) bool { return record.Sinks[o.Name].Address == o.Sink.Address() }
	if len(record.Sinks) == 0 || len(outputs) == 0 || slices.ContainsFunc(outputs, sameAddress) {
		return nil
	}
	if shared, err := sharesADestination(ctx, outputs, record); shared || err != nil {
		return err
	}
	var addresses []string
	for _, name := range slices.Sorted(maps.Keys(record.Sinks)) {
		addresses = append(addresses, name+" at "+record.Sinks[name].Address)
	}
	return fault.Fatalf("the pipeline %q publishes to %v, and this instance shares no sink with it",
		record.Name, addresses).
		Fixf("give this instance another name; if the pipeline has moved for good, "+
			"remove its checkpoint (%s) and set source.start to %s", p.opts.Leader.Location(), record.Position)
}

// startingPosition decides where a pipeline without a checkpoint begins.
func (p *Pipeline) startingPosition(ctx context.Context, cluster query.Cluster) (start event.Position, err error) {
	key := "source.start"
	fixForFuture := `set it to "now" or a past time`
	fixForPast := `set it to "now" or a later time`
	switch after := p.opts.StartAfter; {
	case after.Time != 0:
		start = event.After(after.Time, after.Token, cluster.Sharded())
		key = "source.start_after"
		fixForFuture = "take the token from a connector that reads this MongoDB"
		fixForPast = "remove it, and set snapshot = true to make up for the changes that are gone"
	case p.opts.Start.IsZero():
		start.Time, err = p.timeOfNow(ctx, cluster)
		return start, err
	default:
		start.Time = event.TimeAt(p.opts.Start)
	}
	if cluster.InFuture(start.Time) {
		return start, fault.Fatalf("%s (%s) lies in MongoDB's future", key, start).Fixf("%s", fixForFuture)
	}
	covered, err := p.opts.Settings.Source.Oplog.OplogCovers(ctx, start.Time)
	if covered || err != nil {
		return start, err
	}
	return start, fault.Fatalf("history is lost: MongoDB's oplog does not reach back to %s (%s)", key, start).
		Fixf("%s", fixForPast)
}

// timeOfNow returns the cluster time that "now" stands for. If the process has had to wait for a server, that is when
// it started, so that the writes made meanwhile are published.
func (p *Pipeline) timeOfNow(ctx context.Context, cluster query.Cluster) (event.Time, error) {
	now := cluster.Latest + 1
	if !p.hasWaited {
		return now, nil
	}
	started := min(event.TimeAt(cluster.Clock.Add(-time.Since(p.startedAt))), now)
	covered, err := p.opts.Settings.Source.Oplog.OplogCovers(ctx, started)
	if covered || err != nil {
		return started, err
	}
	return now, nil
}
