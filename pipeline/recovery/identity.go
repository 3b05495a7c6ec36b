package recovery

import (
	"fmt"
	"math"
	"slices"

	"tailrace/internal/event"
	"tailrace/internal/fault"
)

// detectSourceChange says why the positions do not belong to this MongoDB, or returns "" if they do. MongoDB itself
// accepts any starting time in silence, and would skip whatever was written before it.
func (d *decision) detectSourceChange() (string, error) {
	now, before := d.in.Cluster, d.in.Record.Source
	switch {
	case knownToDiffer(before.ID, now.ID):
		return fmt.Sprintf("its cluster id is %s, not %s", now.ID, before.ID), nil
	case knownToDiffer(before.Set, now.Set) && (before.ID == "" || now.ID == ""):
		return fmt.Sprintf("its replica set is %s, not %s", now.Set, before.Set), nil
	}
	for _, s := range d.sinks {
		// A tail from an earlier generation is from a change of source that has been dealt with.
		dealtWith := s.Stamp.Position.Generation < s.recorded.Position.Generation
		if dealtWith || !knownToDiffer(s.Stamp.Cluster, now.ID) {
			continue
		}
		cause := fmt.Sprintf("%s holds the changes of cluster %s, not %s", s.Address, s.Stamp.Cluster, now.ID)
		if knownToDiffer(d.in.LastCluster, s.Stamp.Cluster) {
			// Someone else wrote that while this process ran. The two would take the broker from each other for ever.
			return "", fault.Fatalf("a pipeline of the same name has taken over: %s", cause).
				Fixf("give each MongoDB's pipeline its own name, and its own stream or prefix")
		}
		return cause, nil
	}
	if furthest := d.furthestPosition(); now.InFuture(furthest.Time) {
		return fmt.Sprintf("the position %s lies in its future", furthest), nil
	}
	if !slices.ContainsFunc(d.sinks, func(s *sinkState) bool { return !s.StillOpen }) {
		return "", nil // a restore would have broken their cursor
	}
	return d.detectRestore()
}

// knownToDiffer compares two facts of which either may be unknown.
func knownToDiffer(a, b string) bool { return a != "" && b != "" && a != b }

// detectRestore looks for a restore of MongoDB from a backup of its files.
//
// Such a restore keeps the cluster's identity, and its clock soon passes our position, so nothing else shows it. Yet
// consumers have changes that MongoDB has forgotten. There are two signs. The oplog covers the time of the last event
// that we read, and has no event there. Or the record, which is kept in that MongoDB, is older than the one that the
// brokers have heard of. The second sign is also what a restore of the record alone looks like, so it is disregarded
// if the oplog still has an event at the furthest position.
//
// The record has moved on since the others went on without a sink. So such a sink's tail is checked by itself, against
// what the record said then.
func (d *decision) detectRestore() (string, error) {
	together := restoreSigns{furthest: d.furthestPosition().Time}
	if d.scopeHas(d.in.Record.LastSeenEvent.Scope) {
		together.lastEvent = d.in.Record.LastSeenEvent.Time
	}
	var late []restoreSigns
	for _, s := range d.sinks {
		outdated := d.hasNewerStamp(s) && !s.recorded.Unopened.FirstRun
		if d.in.Record.Sinks[s.Name].Unopened.Is {
			last := d.stampedEvent(s, s.recorded.Unopened.Scope)
			late = append(late, restoreSigns{lastEvent: last, furthest: s.start.Position.Time, outdated: outdated})
			continue
		}
		together.lastEvent = max(together.lastEvent, d.stampedEvent(s, d.in.Record.LastSeenEvent.Scope))
		together.outdated = together.outdated || outdated
	}
	for _, signs := range append(late, together) {
		if cause, err := d.evidenceOfRestore(signs); cause != "" || err != nil {
			return cause, err
		}
	}
	return "", nil
}

// restoreSigns is what some tails, and the record, say about the past.
type restoreSigns struct {
	// lastEvent is the time of the newest event that was read and that this stream would see again, or zero.
	lastEvent, furthest event.Time
	// outdated says that a broker has heard of a later state of the record.
	outdated bool
}

// evidenceOfRestore says how the signs show a restore of MongoDB, or returns "" if they do not.
func (d *decision) evidenceOfRestore(signs restoreSigns) (string, error) {
	oplogIntact := false
	if last := signs.lastEvent; last != 0 && last >= d.in.Cluster.Oldest {
		presence, err := d.in.Facts.eventAt(last)
		if err != nil {
			return "", err
		}
		if presence == Absent {
			const cause = "its oplog lacks a change that was read at %s, so it was restored from a backup"
			return fmt.Sprintf(cause, last), nil
		}
		oplogIntact = presence == Present && last >= signs.furthest
	}
	if signs.outdated && d.in.CheckpointInSource && !oplogIntact {
		return "the checkpoint in it is older than the broker's last message, so it was restored from a backup", nil
	}
	return "", nil
}

// firstRun reports whether no leader has opened a sink under this record yet.
func (d *decision) firstRun() bool { return len(d.in.Record.Sinks) == 0 }

// stampedEvent returns the time of the event that a sink's stamp is at, if this stream would see it again, or zero.
// A stamp with a token is at an event. Only one that is newer than the record is sure to be from the record's scope.
func (d *decision) stampedEvent(s *sinkState, scope string) event.Time {
	stamped, unopened := s.Stamp.Position, s.recorded.Unopened
	newerThanRecord := !unopened.Ever && stamped.Compare(s.recorded.Position) > 0 && d.scopeHas(scope)
	predatesRecord := unopened.FirstRun && unopened.TailCountsUntil.Generation == 0
	if stamped.Token != "" && (newerThanRecord || predatesRecord) {
		return stamped.Time
	}
	return 0
}

// scopeHas reports whether the stream's scope has all that an earlier one had.
func (d *decision) scopeHas(earlier string) bool {
	if earlier == "" {
		return false
	}
	now := d.in.Rules.Scope()
	then := event.ParseNamespace(earlier)
	wholeCluster := now.DB == ""
	wholeDatabase := now.DB == then.DB && now.Collection == ""
	return wholeCluster || wholeDatabase || now == then
}

// recordIsOutdated reports whether a broker has heard of a later state of the record than the one in the store.
func (d *decision) recordIsOutdated() bool { return slices.ContainsFunc(d.sinks, d.hasNewerStamp) }

// anyVersion is the Unopened.Version of a sink that was closed when a restore was found, and dealt with for all.
const anyVersion = math.MaxUint64

func (d *decision) hasNewerStamp(s *sinkState) bool {
	version := unopenedState(d.in.Record, s.recorded).Version
	return version != anyVersion && (s.Stamp.Term > d.in.Record.Lease.Term || s.Stamp.Version > version)
}

// newestStamp returns the greatest lease term and record version in the sinks' tails.
func (d *decision) newestStamp() (term, version uint64) {
	for _, s := range d.sinks {
		term = max(term, s.Stamp.Term)
		version = max(version, s.Stamp.Version)
	}
	return term, version
}
