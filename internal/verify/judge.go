package verify

import (
	"context"
	"slices"

	"tailrace/checkpoint"
	"tailrace/internal/event"
	"tailrace/internal/message"
	"tailrace/internal/rules"
)

// Why a suspect cannot be judged. Each follows "N documents" in a note.
const (
	excuseBehind = "differ, and the pipeline is stopped or behind, so their changes may be on their way; " +
		"see tailrace status"
	excuseSnapshot = "differ while a snapshot or a sweep of the collection is queued or under way; see tailrace status"
	excuseLossy    = "differ, and the stream keeps only the newest messages of each subject"
	excuseTrimmed  = "have no message, and the broker no longer has its oldest ones, nor a whole snapshot; " +
		"tailrace snapshot makes one"
	excuseFiltered = "differ, as they may because match, operations or ignore_updates_to holds changes back"
	excuseOldKey   = "also have a value under an older key, for which Tailrace wrote no tombstone; " +
		"a snapshot into a new topic leaves those behind"
)

// judge sorts the suspects into those that were in flight, those that cannot be judged, and those that are wrong.
func (v *Verifier) judge(ctx context.Context, suspects *ledger, scannedUntil event.Time, report *Report) error {
	waiting, cancel := context.WithTimeout(ctx, v.Wait)
	defer cancel()
	caughtUp, err := v.Client.AwaitPosition(waiting, v.Sink, scannedUntil)
	if err != nil {
		return err
	}
	if !caughtUp {
		report.addUnjudged(len(suspects.entries), excuseBehind)
		return ctx.Err()
	}
	if v.snapshotPending() {
		report.addUnjudged(len(suspects.entries), excuseSnapshot)
		return nil
	}

	latest, err := v.rereadSuspects(ctx, suspects)
	if err != nil {
		return err
	}
	retention, err := v.Broker.Retention(ctx, v.Collection.Namespace)
	if err != nil {
		return err
	}
	trimmed := latest.mayLackMessages(retention)
	excused := map[string]int{}
	for hash, suspect := range suspects.entries {
		firstReading := entry{
			at: suspect.at, digest: suspect.digest, recordKey: suspect.recordKey, state: suspect.state,
		}
		neverSeen := suspect.finding == missing && suspect.at == 0
		secondReading := latest.get(hash)
		if suspect.finding == extra {
			secondReading = latest.remaining(hash)
		}
		switch {
		case secondReading != firstReading:
			report.InFlight++
		case retention.Lossy:
			excused[excuseLossy]++
		case neverSeen && trimmed:
			excused[excuseTrimmed]++
		case v.rulesCanCause(suspect.finding):
			excused[excuseFiltered]++
		default:
			report.addWrong(suspect.finding, v.named[hash])
		}
	}
	for excuse, documents := range excused {
		report.addUnjudged(documents, excuse)
	}
	return nil
}

// rereadSuspects builds a new ledger of only the suspects. On the way it learns the keys of the extra ones, which only
// the broker has.
func (v *Verifier) rereadSuspects(ctx context.Context, suspects *ledger) (*ledger, error) {
	showUpTo := len(v.named) + maxNamed
	return v.readLedger(ctx, func(m message.Message, key documentKey, hash uint64) bool {
		suspect, isSuspect := suspects.entries[hash]
		if suspect.finding == extra && !m.Op.Removes() {
			name := v.nameExtra(m, key)
			if len(v.named) >= showUpTo && v.named[hash].key == nil {
				name.key = nil // a repair needs only the id
			}
			v.named[hash] = name
		}
		return isSuspect
	})
}

// rulesCanCause reports whether the collection's rules hold back changes whose absence would look like a finding.
func (v *Verifier) rulesCanCause(found finding) bool {
	c := v.Collection
	filtersChanges := c.Match != "" || c.Operations != rules.NewOpSet(event.DocumentOps())
	ignoresUpdates := c.Ignored != ""
	return filtersChanges || found == stale && ignoresUpdates
}

func (v *Verifier) sweepPending() bool {
	return slices.ContainsFunc(v.Client.Checkpoint.Record().Sweeps, func(s checkpoint.Sweep) bool {
		return s.Sink == v.Sink && s.Namespace == v.Collection.Namespace.String()
	})
}

// snapshotPending reports whether a whole snapshot of the collection, for this sink, is queued or under way.
func (v *Verifier) snapshotPending() bool {
	ns := v.Collection.Namespace
	return v.sweepPending() ||
		slices.ContainsFunc(v.Client.Checkpoint.Record().Snapshots, func(job checkpoint.SnapshotJob) bool {
			isWhole := len(job.Filter) == 0
			forThisSink := job.Sinks.Has(v.Sink)
			// A job takes its collections in the order of their names.
			stillToDo := job.Select.Has(ns) && !job.Except.Has(ns) && job.LastFinished < ns.String()
			return !job.Ended() && isWhole && forThisSink && stillToDo
		})
}
