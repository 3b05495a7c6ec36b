package snapshot

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"tailrace/checkpoint"
	"tailrace/internal/event"
	"tailrace/internal/query"
	"tailrace/internal/rules"
	"tailrace/pipeline/output"
	"tailrace/pipeline/transform"
	"tailrace/sink"
)

// Documents reads collections.
type Documents interface {
	Page(ctx context.Context, request query.PageRequest) (query.Page, error)
	Count(ctx context.Context, ns event.Namespace, filter []byte) (int64, error)
}

// Checkpoint is the record that holds the jobs.
type Checkpoint interface {
	Record() *checkpoint.Record
	// Commit stores a change now. change may be called more than once.
	Commit(ctx context.Context, change func(*checkpoint.Record)) error
}

// Publisher puts rows and markers into the stream at the watermark.
type Publisher interface {
	// AddRow gives a row or a removal the next position, and adds it for the members among some sinks.
	AddRow(ctx context.Context, sinks checkpoint.SinkSet, row *transform.Result) error
	// AddRemoval is AddRow for the removal of an entry from one sink's table. It reports whether the entry's key
	// is of an earlier form.
	AddRemoval(ctx context.Context, out *output.Output, ns event.Namespace, stale sink.Entry) (bool, error)
	// FlushRows queues the rows that were added.
	FlushRows(ctx context.Context) error
	// Announce stores a change to the record together with the markers that it returns, and then queues those.
	Announce(ctx context.Context, change Announcement) error
	// Drain returns once the sinks have acknowledged everything.
	Drain(ctx context.Context) error
}

// Announcement changes the record on behalf of the sinks that are on the cursor at that moment, and returns the markers
// that tell them of it. A marker that names no sink is for them all.
type Announcement func(r *checkpoint.Record, members []string) []checkpoint.Marker

// Options configures a Snapshotter, a Rereader or a Sweeper.
type Options struct {
	Documents Documents
	// ListWatched returns, in order, the watched collections that match some patterns.
	ListWatched func(ctx context.Context, patterns []rules.Pattern) ([]event.Namespace, error)
	Checkpoint  Checkpoint
	Publisher   Publisher
	Outputs     *output.Group
	Watermark   *Watermark
	Synthesizer *transform.Synthesizer
	// Rate limits the documents that are read in a second, unless it is zero.
	Rate int
	// Readers bounds the pages that are read at once.
	Readers int
	// PageBytes bounds a page, so that a few of them fit in a sink's queue.
	PageBytes int
	Log       *slog.Logger
	// OnWait hears why a read has failed that will be tried again, and then nil once there is no more to wait for.
	OnWait func(cause error)
}

// Snapshotter works through the record's jobs during one session. It belongs to the dispatcher's goroutine, so the
// watermark stands still during a step.
type Snapshotter struct {
	opts Options

	// collections is what the job listedJob is to copy.
	collections []event.Namespace
	listedJob   string
	// copy is that of the last collection that this session has worked on, or nil.
	copy *collectionCopy
	// progress is signalled by its reads.
	progress chan struct{}
	// notBefore is the earliest time for the next read.
	notBefore time.Time
}

// New returns a Snapshotter that has taken no step yet.
func New(opts Options) *Snapshotter {
	return &Snapshotter{opts: opts, progress: make(chan struct{}, 1)}
}

// Close ends the reads that are under way.
func (s *Snapshotter) Close() { s.stopReading() }

// Wait is what the next step waits for. With the zero Wait, there is no job.
type Wait struct {
	// ForWatermark asks for a step as soon as the stream reaches a later cluster time.
	ForWatermark bool
	// ForAcks says that the job waits for its slowest sink.
	ForAcks bool
	// Ready and Timer, unless they are nil, fire when a step is due.
	Ready <-chan struct{}
	Timer <-chan time.Time
}

// noWait asks for another step at once.
var noWait = func() Wait {
	ready := make(chan struct{})
	close(ready)
	return Wait{Ready: ready}
}()

// Step takes one step for the job whose turn it is. Every event up to the watermark must have been added to the
// outputs.
//
// MongoDB is read under reading, which a stop ends at once. Publishing and storing go on under ctx, which ends later.
func (s *Snapshotter) Step(ctx, reading context.Context) (Wait, error) {
	next := s.opts.Checkpoint.Record().NextSnapshot(s.opts.Outputs.Names())
	if next == nil || ended(reading) {
		s.stopReading()
		s.opts.OnWait(nil)
		return Wait{}, nil
	}
	job := *next
	switch action := Next(s.state(job)); action {
	case AwaitWatermark:
		return Wait{ForWatermark: true}, nil
	case AwaitTimer:
		return Wait{Timer: time.After(time.Until(s.notBefore))}, nil
	case AwaitAcks:
		s.copy.overlaps = false
		return Wait{ForAcks: true, Ready: s.opts.Outputs.Changed(), Timer: time.After(output.Patience / 4)}, nil
	case Claim:
		return noWait, s.commit(ctx, job, func(*checkpoint.Record) {})
	case ListCollections:
		if err := s.listCollections(reading, job); err != nil {
			return Wait{}, err
		}
		return s.Step(ctx, reading)
	case BeginCollection:
		return noWait, s.beginCollection(ctx, reading, job)
	case ReadPage:
		return s.copyPage(ctx, reading, job)
	case AbandonCollection:
		return noWait, s.endCollection(ctx, job, cutShort, nil)
	case StartDeletes:
		return noWait, s.commit(ctx, job, func(r *checkpoint.Record) { r.StartSnapshot(job.ID, job.BeganAt, 0) })
	case PublishDeletes:
		return noWait, s.publishDeletes(ctx, reading, job)
	case RequestRestart:
		return noWait, s.commit(ctx, job, func(r *checkpoint.Record) { r.RequestRestart(job.ID) })
	case Requeue:
		s.listedJob = ""
		return noWait, s.commit(ctx, job, func(r *checkpoint.Record) { r.RequeueSnapshot(job.ID) })
	case Finish:
		return noWait, s.finish(ctx, job, checkpoint.Done)
	case Cancel:
		return noWait, s.finish(ctx, job, checkpoint.Cancelled)
	default:
		return Wait{}, fmt.Errorf("the snapshot action %d is unknown", action)
	}
}

func ended(ctx context.Context) bool { return ctx.Err() != nil }

func (s *Snapshotter) state(job checkpoint.SnapshotJob) State {
	subject := Subject(job)
	state := State{
		Job:          job,
		Watermark:    s.opts.Watermark,
		Shared:       !s.opts.Checkpoint.Record().IsClaimed(job, s.opts.Outputs.Names()),
		Throttled:    time.Now().Before(s.notBefore),
		Collections:  s.collections,
		Listed:       s.listedJob == job.ID,
		Watched:      s.opts.Synthesizer.Rules(subject).Watched,
		FilterDigest: s.opts.Synthesizer.FilterDigest(subject),
	}
	if next, found := nextCollection(job, s.collections); found && state.Listed && !job.Copying() {
		tables := s.tables(s.takers(job, next), next)
		state.Sweeps = len(tables) > 0 && !s.isPartial(job, next)
		hasNoRoom := func(sink string) bool { return !s.opts.Checkpoint.Record().HasRoomToSweep(sink) }
		replaying := s.opts.Watermark.Position().Time < s.opts.Checkpoint.Record().RewoundFrom
		state.SweepMustWait = state.Sweeps && (replaying || slices.ContainsFunc(tables, hasNoRoom))
	}
	if job.Copying() {
		if s.copy == nil || s.copy.serial != job.Current.Serial || s.copy.jobID != job.ID {
			s.stopReading()
			s.copy = &collectionCopy{pager: newPager(job.Current, s.opts.Rate, s.opts.PageBytes), jobID: job.ID}
		}
		s.copy.acknowledge(s.opts.Outputs.Position())
		state.PagesInFlight = len(s.copy.inFlight)
		state.OwesJustChanged = s.copy.owesJustChanged(s.opts.Watermark)
	}
	return state
}

// commit changes a job for the sinks that are on this cursor. One that has just left keeps the job as it was.
func (s *Snapshotter) commit(ctx context.Context, job checkpoint.SnapshotJob, change func(*checkpoint.Record)) error {
	return s.opts.Checkpoint.Commit(ctx, func(r *checkpoint.Record) {
		if r.ClaimSnapshot(job.ID, s.opts.Outputs.Names()) {
			change(r)
		}
	})
}

// takers returns the members that a job is for, and that get a collection. It is never nil.
func (s *Snapshotter) takers(job checkpoint.SnapshotJob, ns event.Namespace) checkpoint.SinkSet {
	takers := checkpoint.SinkSet{}
	for _, out := range s.opts.Outputs.Members() {
		if job.Sinks.Has(out.Name()) && out.View().Selects(ns) {
			takers = append(takers, out.Name())
		}
	}
	return takers
}

// tables returns the members among some sinks that may keep a collection as a table.
func (s *Snapshotter) tables(sinks checkpoint.SinkSet, ns event.Namespace) (tables []string) {
	for _, out := range s.opts.Outputs.Members() {
		if sinks.Has(out.Name()) && out.TableOf(ns) != nil {
			tables = append(tables, out.Name())
		}
	}
	return tables
}

// here is the watermark's position in the form that a job stores.
func (s *Snapshotter) here() event.Position { return s.opts.Watermark.Position().StartOfTime() }
