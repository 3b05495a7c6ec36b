package pipelinetest_test

import (
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	"tailrace/checkpoint"
	"tailrace/internal/event"
	"tailrace/internal/retry"
	"tailrace/pipeline"
	"tailrace/pipeline/pipelinetest"
	"tailrace/sink"
)

const (
	leaseTTL = 10 * time.Second
	buffer   = 1 << 20
)

// process is one instance of Tailrace.
type process struct {
	pipeline *pipeline.Pipeline
	leader   *checkpoint.Leader
	link     *pipelinetest.Link
	stop     context.CancelFunc
	// done is closed when Run has returned err.
	done chan struct{}
	err  error
}

// start adds an instance with the present configuration.
func (w *world) start() *process {
	w.started++
	ctx, stop := context.WithCancel(context.Background())
	p := &process{link: pipelinetest.NewLink(w.seed<<8 + uint64(w.started)), stop: stop, done: make(chan struct{})}
	p.link.Steady = w.steady
	p.leader = checkpoint.NewLeader(w.store.Connect(p.link), w.checkpointOptions())
	log := slog.New(slog.NewTextHandler(&w.log, &slog.HandlerOptions{Level: slog.LevelDebug}))
	p.pipeline = pipeline.New(pipeline.Options{
		Settings:           w.settings(p.link),
		Leader:             p.leader,
		CheckpointInSource: w.checkpointInSource,
		Keys:               w.keys,
		Start:              w.startAt,
		Buffer:             buffer,
		ReadAheadBytes:     16_000, // a slice is a few events, so that most backlogs have many
		Cores:              w.config.readers,
		Interval:           time.Second,
		ReloadCredentials:  func() bool { return false },
		NewBackoff:         func() retry.Backoff { return retry.Exponential(50*time.Millisecond, 3*time.Second, 0) },
		Observer:           noObserver{},
		Log:                log.With("process", w.started),
	})
	go func() {
		defer close(p.done)
		p.err = p.pipeline.Run(ctx)
	}()
	w.processes = append(w.processes, p)
	return p
}

func (w *world) checkpointOptions() checkpoint.Options {
	return checkpoint.Options{Name: "simulation", LeaseTTL: leaseTTL, Keys: w.keys}
}

func (w *world) settings(link *pipelinetest.Link) pipeline.Settings {
	set := w.rules(w.config)
	settings := pipeline.Settings{
		Source:       w.mongo.Connect(link, set),
		Rules:        set,
		StopOnLoss:   w.config.stopOnLoss,
		SnapshotRate: w.config.snapshotRate,

		CatchUpCursors: w.config.catchUpCursors,
		Readers:        w.config.readers,
	}
	settings.Source.Stream = announcedStream{
		stream: settings.Source.Stream, model: w.model, config: w.config, open: new(atomic.Int32),
	}
	for _, name := range w.config.sinks {
		settings.Outputs = append(settings.Outputs, w.output(name, set, link))
	}
	return settings
}

// kill is kill -9. It may be called from the process's own goroutines.
func (p *process) kill() {
	p.link.Kill()
	p.stop()
}

func (p *process) exited() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

// announcedStream tells the model of each cursor, and when a configuration has taken effect.
type announcedStream struct {
	stream pipeline.Stream
	model  *model
	config config
	open   *atomic.Int32
}

func (s announcedStream) Read(ctx context.Context, from event.Time, deliver func(event.Batch) error) error {
	s.model.cursorOpened(int(s.open.Add(1)), s.config)
	defer s.open.Add(-1)
	return s.stream.Read(ctx, from, func(batch event.Batch) error {
		s.model.inEffect(s.config)
		return deliver(batch)
	})
}

type noObserver struct{}

func (noObserver) Published(string, []sink.Unit, time.Duration) {}
func (noObserver) Reassembled()                                 {}
func (noObserver) Announced(checkpoint.Reason)                  {}
func (noObserver) Reopening(pipeline.Cause)                     {}
