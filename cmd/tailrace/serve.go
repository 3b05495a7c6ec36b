package main

import (
	"context"
	"net/http"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"tailrace/internal/admin"
	"tailrace/internal/config"
	"tailrace/internal/conn"
	"tailrace/internal/logging"
	"tailrace/internal/memory"
	"tailrace/internal/metrics"
)

// serve runs a command that goes on until it is stopped, and speaks through the log.
func serve(cmd *cobra.Command, need config.Need, work func(*config.Config, logging.Logger) error) error {
	cfg, log, err := load(cmd, need)
	if err != nil {
		return err
	}
	log.Info("starting", "version", currentBuild().Version, "name", cfg.Name)
	for _, warning := range cfg.Warnings {
		log.Warn(warning)
	}
	if memory.Limit(); need != config.NeedPipeline {
		declineReloads(log)
	}
	if err := work(cfg, log); err != nil {
		log.Error(conn.Scrub(err.Error()))
		return failureError{error: err, reported: true}
	}
	log.Info("stopped")
	return nil
}

// declineReloads keeps a SIGHUP that was meant for tailrace run from ending the process.
func declineReloads(log logging.Logger) {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGHUP)
	go func() {
		for range signals {
			log.Warn("only tailrace run reloads its configuration; restart this process to change it")
		}
	}()
}

// serveAdmin answers on http.listen, unless that is off.
func serveAdmin(ctx context.Context, cfg *config.Config, mux *http.ServeMux, ready func() (bool, string), registry metrics.Registry) (stop func(), err error) {
	if cfg.HTTP.Listen == "" {
		return func() {}, nil
	}
	if cfg.HTTP.Pprof {
		admin.RegisterPprof(mux)
	}
	return admin.Serve(ctx, cfg.HTTP.Listen, mux, ready, registry.Handler())
}
