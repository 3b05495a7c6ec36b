package recovery

import (
	"log/slog"
	"math"

	"tailrace/checkpoint"
	"tailrace/internal/event"
)

// A reset and a change of source both start a new generation. Positions order by generation first, so the new start
// comes after everything in the brokers even if its time is earlier, and no event is taken for one that a sink has.

// reset moves every sink to the time that a person has asked for.
func (d *decision) reset() error {
	// The stream goes on while a person is asked to confirm, so "now" may have passed by the time it is carried out.
	neverRepeats := d.in.Record.ResetSkips && !d.sourceChanged
	generation := d.furthestPosition().Generation
	to := event.Position{Generation: generation + 1, Time: d.in.Record.ResetTo}
	gaps := d.resetGaps(neverRepeats)
	for _, s := range d.all() {
		own := s.start
		s.jump(to)
		if !neverRepeats {
			s.limitTail(own.Position.Generation, 0)
			continue
		}
		s.limitTail(own.Position.Generation, math.MaxUint64)
		if own.Position.Generation == generation && own.Position.Time >= to.Time {
			own.Position.Generation = to.Generation
			s.jump(own.Position)
			s.start.RecheckFrom = max(own.ReadFrom(), to.Time)
		}
	}
	d.newTimeline = true
	d.warn("the position was reset", slog.String("to", to.String()))
	for _, gap := range gaps {
		if err := d.addGap(gap, to); err != nil {
			return err
		}
	}
	return nil
}

// resetGaps returns an open gap for the sinks that a reset makes skip something, and a resolved one for the rest.
func (d *decision) resetGaps(neverRepeats bool) (gaps []checkpoint.Gap) {
	to := d.in.Record.ResetTo
	var skipping, whole []*sinkState
	for _, s := range d.all() {
		if to >= s.start.ReadFrom() || d.sourceChanged || s.mayLackMessages() || len(s.Tail.Lost) > 0 {
			skipping = append(skipping, s)
		} else {
			whole = append(whole, s)
		}
	}
	gapOf := func(reason checkpoint.Reason, sinks []*sinkState) checkpoint.Gap {
		return checkpoint.Gap{Reason: reason, Sinks: d.setOf(sinks), From: readFrom(sinks), To: to}
	}
	if len(skipping) > 0 {
		gaps = append(gaps, gapOf(checkpoint.Reset, skipping))
	}
	if d.sourceChanged {
		gaps = append(gaps, gapOf(checkpoint.SourceChanged, skipping))
	}
	if len(whole) == 0 {
		return gaps
	}
	gap := gapOf(checkpoint.Reset, whole)
	if neverRepeats {
		gap.From = to
		gap.Resolve("nothing was left to skip")
	} else {
		gap.Resolve("replayed")
	}
	return append(gaps, gap)
}

// changeSource goes on in the other MongoDB from the same time, or from as near to it as that one's oplog allows.
func (d *decision) changeSource(evidence string) error {
	cause := "this is not the MongoDB that the position was made from: " + evidence
	all := d.all()
	if err := d.checkLossPolicy(cause, all); err != nil {
		return err
	}
	from := readFrom(all)
	now := d.in.Cluster.Latest + 1
	oldest, err := d.in.Facts.oldest(min(from, now))
	if err != nil {
		return err
	}
	generation := d.furthestPosition().Generation + 1
	for _, s := range all {
		own := s.start.Position
		earliest := event.Position{Generation: generation, Time: min(oldest, now)}
		s.jump(event.Later(carriedOver(own, now, generation), earliest))
		s.limitTail(own.Generation, now)
	}
	d.newTimeline = true
	d.warn(cause)
	if !d.firstRun() {
		// A record that was restored with MongoDB says how far back the backup goes.
		from = min(from, d.in.Record.Position.Time)
	}
	return d.addGap(checkpoint.Gap{Reason: checkpoint.SourceChanged, From: from, To: now}, earliestStart(all))
}

// limitTail is for a sink that has to jump before its tail could be read. The tail may lie past the recorded position,
// so this notes up to which time a stamp of the old generation still counts once the sink is opened.
func (s *sinkState) limitTail(generation uint64, limit event.Time) {
	switch until := &s.start.Unopened.TailCountsUntil; {
	case !s.start.Unopened.Is:
	case until.Generation == 0:
		*until = event.Position{Generation: generation, Time: limit}
	default:
		until.Time = min(until.Time, limit)
	}
}
