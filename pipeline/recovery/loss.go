package recovery

import (
	"fmt"
	"slices"
	"time"

	"tailrace/checkpoint"
	"tailrace/internal/event"
	"tailrace/internal/fault"
)

// recoverSink deals with a broker that lacks something which it should have.
//
// Changes that are still in the oplog are simply published again, and nobody needs to be told. Anything else is a gap
// for this sink alone: changes that have left the oplog or belong to an earlier generation, and the rows and markers
// of snapshots, which were never in it.
func (d *decision) recoverSink(s *sinkState) error {
	from, furthest := s.start.Position, d.furthestPosition()
	if !s.mayLackMessages() && from.Generation == furthest.Generation {
		d.noteLostCollections(s)
		return nil
	}
	if s.Tail.Remains != "" && s.reason != Returned {
		err := fault.Fatalf("%s has lost the position, but %s still has messages, which publishing again would repeat",
			s.Address, s.Tail.Remains).
			Fixf("delete the collections' topics too, to have them filled again; "+
				"or to keep them, run: tailrace reset --to %s", s.recorded.Position)
		return Refusal{Sinks: []string{s.Name}, Err: err}
	}

	// What lies before its origin was skipped on purpose, or came before the sink did.
	resumeAt := event.Later(from, s.start.Origin)
	if resumeAt.Generation < furthest.Generation {
		resumeAt = furthest
	}
	oldest, err := d.in.Facts.oldest(resumeAt.Time)
	if err != nil {
		return err
	}
	if oldest > resumeAt.Time {
		resumeAt = event.Position{Generation: resumeAt.Generation, Time: oldest}
		const cause = "history is lost: %s lacks the changes since %s, and MongoDB's oplog no longer holds them all"
		if err := d.checkLossPolicy(fmt.Sprintf(cause, s.Address, from), []*sinkState{s}); err != nil {
			return err
		}
	}

	repairableFrom := resumeAt
	gap := checkpoint.Gap{Reason: checkpoint.SinkLost, Sinks: checkpoint.SinkSet{s.Name}, From: from.Time}
	switch {
	case d.mayHaveLostRows(s) || s.lostBeforeOrigin() || d.in.Record.AbsentSinks[s.Name].OwedCopy:
		// The changes are published again, but what else it lost may lie anywhere among them.
		gap.To = max(resumeAt.Time, furthest.Time)
		// So may the gap of a single event, with its repair. That is not recorded a second time.
		repairableFrom = event.Later(resumeAt, furthest)
		if furthest.Token != "" {
			repairableFrom = event.Later(resumeAt, furthest.StartOfNextTime())
		}
		// Such a gap is announced before its event is passed, and so may lie beyond every position.
		for _, told := range d.in.Record.Gaps {
			isCurrent := told.RepairableFrom.Generation == furthest.Generation
			if isCurrent && told.Reason.OfOneEvent() && told.Sinks.Has(s.Name) && told.To > gap.To {
				gap.To = told.To
				repairableFrom = event.Later(repairableFrom, told.RepairableFrom)
			}
		}
	case resumeAt != from:
		// Only the changes that cannot be read again are missing.
		gap.To = resumeAt.Time
	default:
		// Publishing again makes the sink whole, but for the collections that have lost earlier messages.
		d.noteLostCollections(s)
		return nil
	}
	for _, told := range d.in.Record.Gaps {
		if told.Sinks.Has(s.Name) && told.To >= from.Time {
			gap.From = min(gap.From, told.From) // its marker may be among what is lost
		}
	}
	if emptied := d.in.Record.LastEmptied; emptied != 0 && s.lostEverything() {
		gap.From = min(gap.From, emptied) // a collection's drop is lost too, even one before the sink's origin
	}
	s.jump(resumeAt)
	return d.addGap(gap, repairableFrom)
}

// mayHaveLostRows reports whether a sink may lack rows or markers that were published after its start. One that was
// left out has missed the other sinks'.
func (d *decision) mayHaveLostRows(s *sinkState) bool {
	wasLeftOut := s.reason == Returned
	lastMarker := s.recorded.LastMarker
	if wasLeftOut {
		lastMarker = d.in.Record.LastMarker
	}
	copies := func(job checkpoint.SnapshotJob) bool { return job.IsCopyingTo(s.Name) || wasLeftOut && job.Copying() }
	return s.start.Position.Compare(lastMarker) < 0 || slices.ContainsFunc(d.in.Record.Snapshots, copies)
}

func (s *sinkState) lostEverything() bool { return s.reason == LostAckedData && !s.hasStamp() }

// lostBeforeOrigin reports whether a sink that has lost everything had messages before its origin too. The origin of
// an adopted or returned sink is the last message that it had then, and the record knows nothing of the earlier ones.
// Nor does it of those before a reset that was made while the sink was away.
func (s *sinkState) lostBeforeOrigin() bool {
	movedWhileAway := s.recorded.Unopened.TailCountsUntil.Generation != 0
	return s.lostEverything() && (followsMessage(s.start.Origin) || movedWhileAway)
}

// noteLostCollections adds a gap for each collection whose own topic has lost messages. The sink goes on from where it
// is, because publishing again would repeat the messages of all the other collections.
func (d *decision) noteLostCollections(s *sinkState) {
	for _, ns := range s.Tail.Lost {
		s.discontinuous = true
		d.collectionGaps = append(d.collectionGaps, checkpoint.Gap{
			Reason:         checkpoint.SinkLost,
			Sinks:          checkpoint.SinkSet{s.Name},
			Namespaces:     []string{ns.String()},
			From:           s.start.Origin.Time,
			To:             d.furthestPosition().Time,
			RepairableFrom: s.start.Position.StartOfTime(),
			Unannounced:    true,
		})
	}
}

// skipLostHistory moves the sinks whose position has left the oplog to the oplog's start.
func (d *decision) skipLostHistory() error {
	from := event.Position{Generation: earliestStart(d.sinks).Generation, Time: readFrom(d.sinks)}
	oldest, err := d.in.Facts.oldest(from.Time)
	if err != nil {
		return err
	}
	oldest = d.withMargin(oldest)
	if oldest <= from.Time {
		return nil
	}
	lost := "history is lost: changes since %s are needed, and MongoDB's oplog starts at %s"
	remedy := "; a larger oplog (replSetResizeOplog) prevents this"
	if d.in.Cluster.Sharded() {
		// mongos gives one answer for both, and does not say where the oplogs start.
		lost = "history is lost: changes since %s are needed, and MongoDB can go on only from %s"
		remedy = "; since then a shard's oplog has rolled over, or a shard has been removed"
	}
	cause := fmt.Sprintf(lost, from, oldest)
	behind := slices.DeleteFunc(slices.Clone(d.sinks), func(s *sinkState) bool { return s.start.ReadFrom() >= oldest })
	if err := d.checkLossPolicy(cause, behind); err != nil {
		return err
	}
	d.warn(cause + remedy)

	to := event.Position{Generation: from.Generation, Time: oldest}
	for _, s := range behind {
		if s.start.Position.Time < oldest {
			s.jump(to)
		} else {
			s.start.RecheckFrom = oldest // it has the events, but not the documents that they left in doubt
		}
	}
	gap := checkpoint.Gap{Reason: checkpoint.HistoryLost, Sinks: d.setOf(behind), From: from.Time, To: oldest}
	return d.addGap(gap, to)
}

// withMargin keeps a distance from the oplog's start once starting there has failed more than twice in a row. A busy
// oplog can lose its first entry again before the cursor reads it, and it can start inside a transaction. The distance
// doubles with each further failure, but never passes the present.
func (d *decision) withMargin(oldest event.Time) event.Time {
	const triesWithoutMargin, maxDoublings = 2, 20
	if d.in.HistoryLosses <= triesWithoutMargin {
		return oldest
	}
	margin := time.Second << min(d.in.HistoryLosses-triesWithoutMargin-1, maxDoublings)
	later := min(event.TimeAt(oldest.Wall().Add(margin)), d.in.Cluster.Latest+1)
	return max(oldest, later)
}
