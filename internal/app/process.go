// Package app turns a configuration into working parts: a running pipeline with its reloads, the trigger and
// realtime services, and the connections that an operator's commands use.
package app

import (
	"context"
	"net/http"

	"tailrace/internal/admin"
	"tailrace/internal/config"
	"tailrace/internal/logging"
	"tailrace/internal/metrics"
	"tailrace/sink"
)

// Process is a command that runs until its context ends: the pipeline, the triggers or the realtime server.
type Process struct {
	// Config is the configuration at start. A reload does not change it.
	Config  *config.Config
	Log     logging.Logger
	Version string
	// StandIn, unless it is nil, takes the place of a pipeline's brokers. The benchmark has one that discards.
	StandIn sink.Sink
}

// serveHTTP answers on http.listen until stop is called, unless that key is empty. It serves mux's routes and those
// that every process has.
func (p Process) serveHTTP(
	ctx context.Context, mux *http.ServeMux, ready func() (bool, string), registry metrics.Registry,
) (stop func(), err error) {
	if p.Config.HTTP.Listen == "" {
		return func() {}, nil
	}
	if p.Config.HTTP.Pprof {
		admin.RegisterPprof(mux)
	}
	return admin.Serve(ctx, p.Config.HTTP.Listen, mux, ready, registry.Handler())
}
