package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"time"

	"tailrace/internal/app"
	"tailrace/internal/config"
	"tailrace/internal/logging"
	"tailrace/internal/preflight"
	"tailrace/sink"
)

// discarding runs the pipeline in this program, so that it can have a sink that the binary lacks.
func discarding(readers int) func(*rig, job) (*exec.Cmd, error) {
	return func(r *rig, j job) (*exec.Cmd, error) {
		j.DiscardingReaders = readers
		return baseline(r, j)
	}
}

func runDiscarding(ctx context.Context, j job) error {
	cfg, err := config.Load(config.Inputs{
		Need:  config.NeedPipeline,
		Watch: []string{database + "." + j.Collection},
		Flags: []config.Flag{{Name: "http-listen", Key: "http.listen"}},
		Environ: []string{
			"TAILRACE_NAME=" + j.Name,
			"TAILRACE_SOURCE__URI=" + j.MongoURI,
			"TAILRACE_SOURCE__START=" + j.Start.Format(time.RFC3339),
			fmt.Sprint("TAILRACE_SOURCE__READERS=", j.DiscardingReaders),
			"TAILRACE_SINK__NATS__URL=nats://127.0.0.1:1", // for its settings; nothing connects to it
		},
	})
	if err != nil {
		return err
	}
	process := app.Process{
		Config:  cfg,
		Log:     logging.New(os.Stderr, cfg.Log.Level, cfg.Log.Format),
		StandIn: &discard{wanted: uint64(j.Events)},
	}
	return app.RunPipeline(ctx, process, app.Reloads{})
}

// discard is a sink, and its writer, that only says when it has had its first message and its last.
type discard struct{ taken, wanted uint64 }

func (*discard) Address() string                              { return "nowhere" }
func (*discard) Identify(context.Context) (string, error)     { return "nowhere", nil }
func (*discard) Validate(context.Context) error               { return nil }
func (*discard) Preflight(context.Context, *preflight.Report) {}
func (*discard) Check(context.Context) error                  { return nil }
func (*discard) Close()                                       {}

func (d *discard) Open(context.Context, sink.Stamper) (sink.Writer, sink.Tail, error) {
	return d, sink.Tail{Identity: "nowhere", Sequence: d.taken}, nil
}

func (*discard) Prepare(context.Context, sink.Target) (sink.Limit, error) {
	return sink.Limit{Bytes: 1 << 20}, nil
}

func (d *discard) Publish(_ context.Context, units []sink.Unit) (sink.Ack, error) {
	if d.taken == 0 {
		fmt.Println(firstLine)
	}
	if d.taken += uint64(len(units)); d.taken >= d.wanted {
		fmt.Println(doneLine)
	}
	return sink.Ack{Units: len(units), Sequence: d.taken}, nil
}
