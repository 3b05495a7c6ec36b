package pipeline

import (
	"cmp"
	"context"
	"log/slog"
	"slices"
	"time"

	"tailrace/checkpoint"
	"tailrace/internal/event"
	"tailrace/pipeline/output"
	"tailrace/pipeline/snapshot"
	"tailrace/pipeline/transform"
)

// dispatcher takes the cursor's events and the steps of snapshots in turn, on one goroutine. That is what gives
// changes, rows and markers one order.
type dispatcher struct {
	feed *feed
	// oplogStartKnown says that recovery knew where the oplog starts, and so has checked the feed's start against it.
	oplogStartKnown bool
	sharded         bool

	transformer *transform.Transformer
	crew        *crew
	snapshotter *snapshot.Snapshotter
	rereader    *snapshot.Rereader
	sweeper     *snapshot.Sweeper
	sequencer   *sequencer
	committer   *committer

	// jobWaits is signalled when the record has a snapshot for one of the outputs.
	jobWaits chan struct{}

	meter    *meter
	observer Observer
	log      *slog.Logger
	// onOpen is called when the stream is open.
	onOpen func()

	// replies counts the rounds, of which each of the cursor's replies makes at least one.
	replies  int
	openedAt time.Time
	// isBehind says that the last delivery had to wait for the dispatcher.
	isBehind bool
	// sinksKeepUp reports whether no queue is filling.
	sinksKeepUp func() bool
	// snapshotWait is what the snapshotter's next step waits for.
	snapshotWait snapshot.Wait
	// sweepDue, unless it is nil, fires when it is time for the sweeper's next step.
	sweepDue <-chan time.Time
}

// run works until reading ends or something fails. What has been read by then is still queued, unless ctx ends too.
func (d *dispatcher) run(ctx, reading context.Context) error {
	defer d.sweeper.Close()
	defer d.snapshotter.Close()
	feeding, stopFeeding := context.WithCancel(ctx)
	defer stopFeeding()
	reading, stopReading := context.WithCancel(reading)
	defer stopReading()

	deliveries := make(chan delivery)
	feedResult := make(chan error, 1)
	go func() {
		defer close(deliveries)
		feedResult <- d.feed.run(feeding, reading, deliveries)
	}()
	err := d.dispatch(ctx, reading, deliveries)
	stopReading()
	stopFeeding()
	return cmp.Or(err, <-feedResult)
}

func (d *dispatcher) dispatch(ctx, reading context.Context, deliveries <-chan delivery) error {
	if err := d.sequencer.publishLeftOver(ctx); err != nil {
		return err
	}
	for len(d.sequencer.outputs.Members()) > 0 {
		d.sequencer.lookout.refill()
		if err := d.announceGaps(ctx); err != nil {
			return err
		}
		if err := d.stepSnapshot(ctx, reading); err != nil {
			return err
		}
		next, open := d.await(deliveries)
		if !open {
			return nil
		}
		if next == nil {
			continue
		}
		if err := d.take(ctx, reading, *next); err != nil {
			return err
		}
		if ahead := d.keptWaiting(); ahead != nil {
			return unevenError{ahead: ahead}
		}
	}
	return nil
}

// unevenError ends a session in which some sinks are kept waiting, while the cursor reads what only others lack.
type unevenError struct{ ahead []string }

func (unevenError) Error() string { return "the sinks are too far apart to share a cursor" }

// keptWaiting returns the members that the cursor has not reached in good time, unless those are all of them.
func (d *dispatcher) keptWaiting() (ahead []string) {
	members := d.sequencer.outputs.Members()
	for _, out := range members {
		if out.Start().Time > d.sequencer.watermarkTime() {
			ahead = append(ahead, out.Name())
		}
	}
	if len(ahead) == len(members) || d.replies < 2 || time.Since(d.openedAt) < output.Patience {
		return nil
	}
	return ahead
}

// await returns the next delivery, or nil if a snapshot's step is due first. One that has already come goes first, so a
// live change waits for at most one step.
func (d *dispatcher) await(deliveries <-chan delivery) (_ *delivery, open bool) {
	select {
	case next, open := <-deliveries:
		d.isBehind = true
		return &next, open
	default:
		d.isBehind = false
	}
	defer d.accountForWait(time.Now(), d.copyIsHeldUp())
	select {
	case next, open := <-deliveries:
		return &next, open
	case <-d.snapshotWait.Ready:
	case <-d.snapshotWait.Timer:
	case <-d.sweepDue:
	case <-d.jobWaits:
	}
	return nil, true
}

// copyIsHeldUp reports whether a sink waits for its rows because another is slow to take its own.
func (d *dispatcher) copyIsHeldUp() bool {
	return d.snapshotWait.ForAcks && slices.ContainsFunc(d.sequencer.outputs.Members(), func(out *output.Output) bool {
		return out.IsIdle() && d.committer.Record().NextSnapshot(checkpoint.SinkSet{out.Name()}) != nil
	})
}

func (d *dispatcher) accountForWait(since time.Time, heldUp bool) {
	if heldUp {
		d.sequencer.outputs.HeldUp(time.Since(since))
	} else {
		d.sequencer.outputs.Rested(time.Since(since))
	}
}

// streamIsConfirmed reports whether the stream is known to go on from where it was opened. MongoDB opens a stream at a
// time that has left the oplog, and refuses only the second request.
func (d *dispatcher) streamIsConfirmed() bool {
	return d.replies >= 2 || d.replies == 1 && d.oplogStartKnown
}

// stepSnapshot lets the rereader, a sweep and a snapshot take a step. A copy that began on an unconfirmed stream
// could be cut off by a gap.
func (d *dispatcher) stepSnapshot(ctx, reading context.Context) error {
	if !d.streamIsConfirmed() {
		return nil
	}
	doubtsWait, err := d.rereader.Step(ctx, reading)
	if err != nil {
		return err
	}
	if d.sweepDue, err = d.sweeper.Step(ctx); err != nil {
		return err
	}
	d.snapshotWait, err = d.snapshotter.Step(ctx, reading)
	d.snapshotWait.ForWatermark = d.snapshotWait.ForWatermark || doubtsWait
	return err
}

func (d *dispatcher) take(ctx, reading context.Context, next delivery) (err error) {
	if next.roomFor > 0 {
		err = d.sequencer.outputs.AwaitRoomFor(ctx, next.roomFor)
	} else {
		err = d.dispatchRound(ctx, reading, next.round)
	}
	if err == nil && next.done != nil {
		close(next.done)
	}
	return err
}

// dispatchRound queues a round's changes. If one fails, those before it are still queued.
func (d *dispatcher) dispatchRound(ctx, reading context.Context, round transform.Round) error {
	d.replies++
	if d.replies == 1 {
		d.openedAt = time.Now()
		d.onOpen()
	} else {
		d.sequencer.batchAge = d.meter.reply(round, d.sequencer.outputs.Members())
	}
	err := d.transform(ctx, round, func(result *transform.Result) error {
		return d.dispatchEvent(ctx, reading, result)
	})
	if err != nil {
		return cmp.Or(err, d.sequencer.flush(ctx))
	}
	// A replica set sends all of a transaction at once, so silence shows its end. Otherwise that would wait for the
	// next write, which can take ten seconds. Through mongos, another shard may still have events of the same time.
	if round.Quiet && !d.sharded {
		if err := d.sequencer.endTransactionsBefore(ctx, round.Reached+1); err != nil {
			return err
		}
	}
	return d.sequencer.advanceWatermark(ctx, round.Reached)
}

// transform calls on the crew if this goroutine is what the stream waits for.
func (d *dispatcher) transform(ctx context.Context, round transform.Round, emit func(*transform.Result) error) error {
	if d.isBehind && d.sinksKeepUp() {
		if parts := d.crew.split(round); len(parts) > 1 {
			return d.crew.apply(ctx, parts, emit)
		}
	}
	return d.transformer.Apply(ctx, round, emit)
}

func (d *dispatcher) dispatchEvent(ctx, reading context.Context, result *transform.Result) error {
	at := result.Change.Position.Time
	if result.Reassembled {
		d.observer.Reassembled()
	}
	if d.snapshotWait.ForWatermark && at > d.sequencer.watermarkTime() {
		if err := d.yieldToSnapshot(ctx, reading, at); err != nil {
			return err
		}
	}
	if result.Change.Op != event.Rekey {
		d.committer.noteEvent(at)
	}
	if err := d.sequencer.addEvent(ctx, result); err != nil {
		return err
	}
	if d.sequencer.pending.urgent {
		return d.announceGaps(ctx)
	}
	return nil
}

// yieldToSnapshot lets a snapshot take a step just before the first event of a cluster time, when nothing has changed
// at that time yet. In a collection that is never quiet, every round ends with a change, so there is no other chance.
func (d *dispatcher) yieldToSnapshot(ctx, reading context.Context, at event.Time) error {
	if err := d.sequencer.advanceWatermark(ctx, at); err != nil {
		return err
	}
	err := d.stepSnapshot(ctx, reading)
	d.snapshotWait = snapshot.Wait{} // one step in each round is enough
	return err
}

// announceGaps publishes and logs the gaps that consumers have not been told of.
func (d *dispatcher) announceGaps(ctx context.Context) error {
	announced, err := d.sequencer.announceGaps(ctx)
	for _, a := range announced {
		d.observer.Announced(a.Gap.Reason)
		logGap(d.log, a.Gap)
	}
	return err
}
