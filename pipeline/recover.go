package pipeline

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"

	"tailrace/checkpoint"
	"tailrace/internal/event"
	"tailrace/internal/fault"
	"tailrace/internal/query"
	"tailrace/internal/seal"
	"tailrace/pipeline/recovery"
	"tailrace/sink"
)

// recover does the I/O of a recovery for some open sinks: it answers the questions of recovery.Decide, and stores the
// plan. It returns a recovery.Refusal if some of them cannot go on.
//
// The order matters. The lease is taken first, so that an instance which has lost it does not fence the real leader.
// Each sink is then opened before its tail is trusted: from then on, the sink lets no two writers build on that tail.
func (s *supervisor) recover(ctx context.Context, sinks []*supervised) (*recovery.Plan, error) {
	p, leader := s.pipeline, s.pipeline.opts.Leader
	joining := s.committer.planned.Load()
	if joining {
		if err := s.committer.settle(ctx, sinkNames(sinks)); err != nil {
			return nil, err
		}
	}
	in, err := s.recoveryInput(sinks)
	if err != nil {
		return nil, err
	}
	if joining {
		// This comes after the record was read, so that no position in it lies in MongoDB's future.
		if s.cluster, err = p.opts.Settings.Source.Oplog.Inspect(ctx); err != nil {
			return nil, err
		}
	}
	in.Joining = joining
	in.Cluster = s.cluster

	plan, err := p.decide(ctx, in)
	if fault.IsFatal(err) {
		// An instance that was paused may have compared a successor's tail with an old record and an old clock.
		return nil, cmp.Or(s.committer.noteFailure(ctx, leader.RenewLease(ctx)), err)
	}
	if err != nil {
		return nil, err
	}
	if err := s.committer.Commit(ctx, plan.Apply); err != nil {
		return nil, err
	}
	s.committer.planned.Store(true)

	for _, sink := range sinks {
		sink.stamps.term = plan.Term
		sink.stamps.cluster = plan.Source.ID
		sink.tail = nil
	}
	p.lastCluster = plan.Source.ID
	p.failedSnapshotsRetried = true
	p.awaitedSinks = nil
	for _, warning := range plan.Warnings {
		p.opts.Log.LogAttrs(ctx, slog.LevelWarn, warning.Message, warning.Attrs...)
	}
	for _, sink := range sinks {
		s.logStaleHashes(sink)
	}
	return plan, nil
}

// logStaleHashes warns that a sink's consumers hold hashes of an earlier key, once for each change of key and process.
func (s *supervisor) logStaleHashes(sink *supervised) {
	record := s.committer.Record()
	view := record.Views[sink.name()]
	if view.Stale.ID != "" && view.Stale.ID != sink.loggedStaleHashes {
		sink.loggedStaleHashes = view.Stale.ID
		s.pipeline.opts.Log.Warn("redaction.key has changed, so consumers hold hashes that no longer match",
			"sink", sink.name(), "key", view.HashKey, "copy", record.RehashCommand(sink.name()))
	}
}

func (s *supervisor) recoveryInput(sinks []*supervised) (recovery.Input, error) {
	p := s.pipeline
	in := recovery.Input{
		Record:             p.opts.Leader.Record(),
		Rules:              p.opts.Settings.Rules,
		HashKey:            p.opts.Keys.Fingerprint(),
		StopOnLoss:         p.opts.Settings.StopOnLoss,
		StartIsSet:         !p.opts.Start.IsZero() || p.opts.StartAfter.Time != 0,
		TakesOver:          p.opts.StartAfter.Time != 0,
		CheckpointInSource: p.opts.CheckpointInSource,
		LastCluster:        p.lastCluster,
		RetrySnapshots:     !p.failedSnapshotsRetried,
	}
	for _, sink := range s.sinks {
		found := recovery.Sink{Name: sink.name(), Address: sink.config.Sink.Address(), View: sink.config.View}
		found.Transactions = sink.config.Transactions != ""
		if !slices.Contains(sinks, sink) {
			in.Others = append(in.Others, found)
			continue
		}
		if err := p.describeTail(&found, sink.tail, in.Record.Sinks[found.Name]); err != nil {
			return in, recovery.Refusal{Sinks: []string{found.Name}, Err: err}
		}
		if err := s.checkOwnPlace(found, in); err != nil {
			return in, recovery.Refusal{Sinks: []string{found.Name}, Err: err}
		}
		in.Sinks = append(in.Sinks, found)
		in.HistoryLosses = max(in.HistoryLosses, sink.historyLosses)
	}
	return in, nil
}

// checkOwnPlace refuses a sink that writes where another does. The configuration cannot show that if they reach one
// broker by different addresses. The one that was there first goes on.
func (s *supervisor) checkOwnPlace(found recovery.Sink, in recovery.Input) error {
	identity := found.Tail.Identity
	isUnknown := strings.Trim(identity, "0") == ""
	if isUnknown || in.Record.Sinks[found.Name].Identity == identity {
		return nil
	}
	for _, other := range s.sinks {
		cameFirst := func(earlier recovery.Sink) bool {
			return earlier.Name == other.name() && earlier.Tail.Identity == identity
		}
		if in.Record.Sinks[other.name()].Identity == identity || slices.ContainsFunc(in.Sinks, cameFirst) {
			return fault.Fatalf("the sinks %s and %s both write to %s", other.name(), found.Name, found.Address).
				Fixf("give %s a prefix of its own, and on NATS a stream too", found.Name)
		}
	}
	return nil
}

// describeTail puts a sink's tail in the form that recovery takes. tail is nil if the sink is still open.
func (p *Pipeline) describeTail(found *recovery.Sink, tail *sink.Tail, recorded checkpoint.Sink) error {
	if tail == nil {
		found.StillOpen = true
		return nil
	}
	found.Tail = *tail
	if tail.Stamp == "" {
		return nil
	}
	stamp, err := event.ParseStamp(tail.Stamp)
	if err != nil {
		return fault.Fatalf("the last position in %s cannot be read: %v", found.Address, err).
			Fixf("run the version of Tailrace that wrote it, or a later one")
	}
	// On a quiet stream the tail can outlive the key that sealed it. Its position is not needed if the record already
	// knows of that very message.
	stamp.Position, err = p.opts.Keys.Open(stamp.Position)
	recordKnowsTail := tail.Identity == recorded.Identity && tail.Sequence == recorded.Sequence
	if err != nil && !recordKnowsTail {
		return seal.WrongKey("the last position in " + found.Address)
	}
	found.Stamp = stamp
	return nil
}

// decide calls recovery.Decide until it has no more questions for MongoDB.
func (p *Pipeline) decide(ctx context.Context, in recovery.Input) (*recovery.Plan, error) {
	settings := p.opts.Settings
	in.Facts.Oldest = map[event.Time]event.Time{}
	in.Facts.Events = map[event.Time]recovery.Presence{}
	for {
		plan, err := recovery.Decide(in)
		question, asked := errors.AsType[recovery.Question](err)
		if !asked {
			return plan, err
		}
		switch question.Topic {
		case recovery.AskOldest:
			in.Facts.Oldest[question.At], err = settings.Source.Oplog.Oldest(ctx, question.At)
		case recovery.AskEvent:
			in.Facts.Events[question.At], err = presenceAt(ctx, settings.Source.Oplog, question.At)
		case recovery.AskWatched:
			in.Facts.Watched, err = p.listWatched(ctx, settings.Rules.Watch)
			in.Facts.WatchedKnown = true
		}
		if err != nil {
			return nil, err
		}
	}
}

func presenceAt(ctx context.Context, oplog Oplog, at event.Time) (recovery.Presence, error) {
	found, err := oplog.HasEventAt(ctx, at)
	switch {
	case errors.Is(err, query.ErrHistoryLost):
		return recovery.OutOfOplog, nil
	case found:
		return recovery.Present, err
	}
	return recovery.Absent, err
}

// stamper makes the stamps that one writer's messages carry. The sink is given it on opening, and its term and cluster
// are set from each plan, before the first write under that.
type stamper struct {
	keys    seal.Keyring
	leader  *checkpoint.Leader
	term    uint64
	cluster string
}

func (s *stamper) stamp(position event.Position) string {
	stamp := event.Stamp{
		Position: s.keys.Seal(position),
		Term:     s.term,
		Version:  s.leader.CommittedVersion(),
		Cluster:  s.cluster,
	}
	return stamp.Encode()
}
