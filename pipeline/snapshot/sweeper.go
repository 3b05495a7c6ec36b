package snapshot

import (
	"context"
	"fmt"
	"hash/maphash"
	"slices"
	"time"

	"tailrace/checkpoint"
	"tailrace/internal/event"
	"tailrace/pipeline/output"
	"tailrace/sink"
)

// Sweeper carries out the record's sweeps, one at a time. Like a Snapshotter it belongs to the dispatcher's goroutine,
// but it reads the broker on another, so the stream goes on meanwhile.
//
// A document may come back while the table is being read, and its key must then stay. So the output first begins to
// watch which keys get a message. Once all earlier messages are acknowledged, the table is read. Every message is thus
// either seen there or by the watch, and a removal is added, on the dispatcher's goroutine, only if neither has one.
//
// Nothing is stored of a sweep's progress. After a crash it begins again, and finds only the keys that are left.
type Sweeper struct {
	opts Options
	// budget bounds the bytes of the keys that are held at once.
	budget int
	// retryAt has the sinks whose table could not be read.
	retryAt map[string]time.Time
	// sweep and survey are each nil unless one is under way.
	sweep  *sweep
	survey *survey
}

// sweep is one that is under way. It goes through the table once for each share of the keys.
type sweep struct {
	checkpoint.Sweep
	namespace event.Namespace
	out       *output.Output
	seed      maphash.Seed
	share     share

	stage stage
	watch *output.KeyWatch
	// awaited is the position that the sink must acknowledge before the next stage.
	awaited event.Position
	// scanned gets the result of the reading, and stopScan ends that.
	scanned  chan scanResult
	stopScan func()
	stale    []*sink.Entry
	// passedOver says that the watch has kept a key of this share from being removed, perhaps by mistake.
	passedOver bool

	removed     int
	lastRemoval event.Position
}

type stage int

const (
	toWatch stage = iota
	toScan
	scanning
	removing
	toFinish
)

type scanResult struct {
	share share
	stale []*sink.Entry
	err   error
}

const (
	sweepPoll       = 20 * time.Millisecond
	sweepRetry      = 10 * time.Second
	removalsPerStep = 2000
)

// NewSweeper returns a Sweeper that has taken no step yet.
func NewSweeper(opts Options, budget int) *Sweeper {
	return &Sweeper{opts: opts, budget: budget, retryAt: map[string]time.Time{}}
}

// Step takes one step of a survey or a sweep. It returns a channel that fires when the next is due, or nil if that can
// wait for the cursor's next reply.
func (s *Sweeper) Step(ctx context.Context) (<-chan time.Time, error) {
	if surveying, err := s.stepSurvey(ctx); surveying || err != nil {
		return time.After(sweepPoll), err
	}
	if s.sweep != nil && s.sweep.out.HasLeft() {
		s.Close()
	}
	if s.sweep == nil {
		s.sweep = s.next()
	}
	if s.sweep == nil {
		return nil, nil
	}
	w := s.sweep
	if w.out.Acknowledged().Position.Compare(w.awaited) < 0 || w.stage == scanning && len(w.scanned) == 0 {
		return time.After(sweepPoll), nil
	}
	var err error
	switch w.stage {
	case toWatch:
		w.watch = w.out.WatchKeys(w.namespace)
		w.awaited = s.opts.Watermark.Assign()
		w.stage = toScan
		err = s.opts.Publisher.FlushRows(ctx)
	case toScan:
		s.startScan(ctx)
	case scanning:
		s.takeScan(<-w.scanned)
	case removing:
		err = s.removeSome(ctx)
	case toFinish:
		err = s.finish(ctx)
	}
	return time.After(0), err
}

// next returns the first sweep whose sink has all the changes before its time, or nil.
func (s *Sweeper) next() *sweep {
	watermark, members := s.opts.Watermark, s.opts.Outputs.Members()
	for _, stored := range s.opts.Checkpoint.Record().Sweeps {
		at := slices.IndexFunc(members, func(out *output.Output) bool { return out.Name() == stored.Sink })
		isDue := watermark.caughtUp() && watermark.Position().Compare(stored.Before) >= 0
		if at >= 0 && isDue && !time.Now().Before(s.retryAt[stored.Sink]) {
			ns := event.ParseNamespace(stored.Namespace)
			w := &sweep{Sweep: stored, namespace: ns, out: members[at], seed: maphash.MakeSeed()}
			if w.out.TableOf(ns) == nil {
				w.stage = toFinish // the configuration has changed
			}
			return w
		}
	}
	return nil
}

func (s *Sweeper) startScan(ctx context.Context) {
	w := s.sweep
	keys := staleKeys{
		before: w.Before.Time, hash: w.watch.Hash, seed: w.seed, budget: s.budget, share: w.share,
		fresh: map[uint64]bool{}, old: map[place]*sink.Entry{},
	}
	ns := w.namespace
	table := w.out.TableOf(ns)
	scanned := make(chan scanResult, 1)
	ctx, cancel := context.WithCancel(ctx)
	go func() {
		defer cancel()
		err := table.ScanTable(ctx, ns, keys.visit)
		scanned <- scanResult{share: keys.share, stale: keys.found(), err: err}
	}()
	w.scanned = scanned
	w.stopScan = cancel
	w.stage = scanning
}

// takeScan lets no failure stop the sink, whose user may be allowed to write and not to read.
func (s *Sweeper) takeScan(result scanResult) {
	w := s.sweep
	w.stage = removing
	if result.err != nil {
		s.retryAt[w.Sink] = time.Now().Add(sweepRetry)
		s.opts.OnWait(
			fmt.Errorf("the table of %s on the sink %s keeps documents that are gone, as it cannot be read: %w",
				w.Namespace, w.Sink, result.err),
		)
		s.Close()
		return
	}
	s.opts.OnWait(nil)
	w.share = result.share
	w.stale = result.stale
	w.passedOver = false
}

func (s *Sweeper) removeSome(ctx context.Context) error {
	w := s.sweep
	some := w.stale[:min(len(w.stale), removalsPerStep)]
	w.stale = w.stale[len(some):]
	w.awaited = w.lastRemoval // so that two steps' removals are on their way at most
	for _, stale := range some {
		if w.watch.MayHaveChanged(*stale) {
			w.passedOver = true
			continue
		}
		oldForm, err := s.opts.Publisher.AddRemoval(ctx, w.out, w.namespace, *stale)
		if err == nil && oldForm && !w.CopyAfter {
			w.CopyAfter = true // it is stored before that removal is flushed
			err = s.commit(ctx, func(r *checkpoint.Record) { r.AddSweep(w.Sweep) })
		}
		if err != nil {
			return err
		}
		w.removed++
		w.lastRemoval = s.opts.Watermark.LastAssigned()
	}
	if len(w.stale) == 0 {
		w.endShare()
	}
	return s.opts.Publisher.FlushRows(ctx)
}

// endShare moves on to the next share. If the watch has kept a key from being removed, perhaps by mistake, the same
// share is read again instead. A key that did get a message is then no longer stale.
func (w *sweep) endShare() {
	w.stale = nil
	w.stage = toWatch
	if w.passedOver {
		return
	}
	next, more := w.share.next()
	w.share = next
	if !more {
		w.stage = toFinish
		w.awaited = w.lastRemoval
	}
}

func (s *Sweeper) finish(ctx context.Context) error {
	w := s.sweep
	defer s.Close()
	if w.removed > 0 {
		s.opts.Log.Info("removed the keys that are gone from the table",
			"sink", w.Sink, "collection", w.Namespace, "keys", w.removed)
	}
	return s.commit(ctx, func(r *checkpoint.Record) { r.FinishSweep(w.Sweep, w.lastRemoval) })
}

// commit stores nothing for a sink that has left, as another session may have taken it over.
func (s *Sweeper) commit(ctx context.Context, change func(*checkpoint.Record)) error {
	out := s.sweep.out
	return s.opts.Checkpoint.Commit(ctx, func(r *checkpoint.Record) {
		if !out.HasLeft() {
			change(r)
		}
	})
}

// Close gives up the work under way, which stays in the record.
func (s *Sweeper) Close() {
	s.stopSurvey()
	if s.sweep == nil {
		return
	}
	if s.sweep.stage == scanning {
		s.sweep.stopScan()
		<-s.sweep.scanned
	}
	s.sweep.out.StopWatchingKeys()
	s.sweep = nil
}
