package app

import (
	"context"
	"os"
	"os/signal"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"tailrace/internal/config"
	"tailrace/internal/conn"
	"tailrace/internal/fault"
	"tailrace/internal/logging"
	"tailrace/internal/metrics"
	"tailrace/pipeline"
)

// Reloads is the requests to read the configuration again, and where to read it from.
type Reloads struct {
	inputs   config.Inputs
	requests <-chan os.Signal
}

// ListenForReloads takes each SIGHUP from now on as a request to read inputs again. Call it early: until then a
// SIGHUP ends the process, and afterwards one waits for the work to start.
func ListenForReloads(inputs config.Inputs) Reloads {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGHUP)
	return Reloads{inputs: inputs, requests: signals}
}

// load reads the configuration again, but for the keys that a running process cannot change.
func (r Reloads) load(running *config.Config) (*config.Config, error) {
	inputs := r.inputs
	inputs.Running = running
	return config.Load(inputs)
}

func logRefusal(log logging.Logger, err error) {
	log.Error("the reload is refused, and the old configuration stays", "cause", conn.Scrub(err.Error()))
}

// finishReload logs the warnings of a reload that was applied, and then sets the new log level.
func finishReload(log logging.Logger, cfg *config.Config) {
	if len(cfg.NeedRestart) > 0 {
		log.Warn("these keys have changed, and keep their old values until a restart",
			"keys", strings.Join(cfg.NeedRestart, ", "))
	}
	LogUnworkable(log, cfg)
	log.SetLevel(cfg.Log.Level)
}

// LogUnworkable says why triggers or realtime cannot give right results.
func LogUnworkable(log logging.Logger, cfg *config.Config) {
	for _, finding := range cfg.Unworkable {
		log.Error(finding)
	}
}

// serve applies each reload to a service that reads a broker, until ctx ends or the service has failed. apply changes
// nothing if it fails.
func (r Reloads) serve(
	ctx context.Context,
	p Process,
	registry metrics.Registry,
	failed <-chan error,
	apply func(old, next *config.Config) error,
) error {
	counted := metrics.NewReloads(registry)
	for running := p.Config; ; {
		select {
		case <-ctx.Done():
			return nil
		case err := <-failed:
			return err
		case <-r.requests:
		}
		next, err := r.load(running)
		if err == nil {
			err = apply(running, next)
		}
		counted.Reloaded(err == nil)
		if err != nil {
			logRefusal(p.Log, err)
			continue
		}
		running = next
		p.Log.Info("reloaded the configuration")
		finishReload(p.Log, next)
	}
}

// reloader applies a changed configuration to a running pipeline.
type reloader struct {
	Reloads
	// config is the configuration in force.
	config   *atomic.Pointer[config.Config]
	settings func(*config.Config) pipeline.Settings
	pipeline *pipeline.Pipeline
	counters *metrics.Counters
	log      logging.Logger
}

// run reloads at each request until ctx ends. New rules take effect only after MongoDB has accepted them, so while
// MongoDB is away the reload is tried again every second, or sooner at another request.
func (r reloader) run(ctx context.Context) {
	var tryAgain <-chan time.Time
	for {
		requested := false
		select {
		case <-ctx.Done():
			return
		case <-r.requests:
			requested = true
		case <-tryAgain:
		}
		tryAgain = nil

		refused, err := r.reload(ctx)
		switch {
		case err == nil:
			r.counters.Reloaded(true)
		case refused:
			r.counters.Reloaded(false)
			logRefusal(r.log, err)
		default:
			tryAgain = time.After(time.Second)
			if requested {
				r.log.Warn("the reload waits until MongoDB can judge the new rules", "cause", err)
			}
		}
	}
}

// reload changes nothing if it fails. refused says that the configuration is at fault, so another try cannot help.
func (r reloader) reload(ctx context.Context) (refused bool, err error) {
	cfg, err := r.load(r.config.Load())
	if err != nil {
		return true, err
	}
	settings := r.settings(cfg)
	if err := r.pipeline.Validate(ctx, settings); err != nil {
		return fault.IsFatal(err), err
	}

	r.config.Store(cfg)
	r.counters.AddSinks(sinkNames(settings.Outputs))
	r.pipeline.Reload(settings)
	r.log.Info("reloaded the configuration, which applies to every change that has not been read yet",
		"lag", r.pipeline.Activity().Lag.Round(time.Second).String())
	finishReload(r.log, cfg)
	return false, nil
}
