package app

import (
	"context"
	"net/http"
	"sync/atomic"

	"tailrace/internal/admin"
	"tailrace/internal/config"
	"tailrace/internal/memory"
	"tailrace/internal/metrics"
	"tailrace/internal/queue"
	"tailrace/internal/trigger"
)

// RunTriggers calls the configured webhooks until ctx ends.
func RunTriggers(ctx context.Context, p Process, reloads Reloads) error {
	memory.Limit()
	registry := metrics.NewRegistry(p.Version)
	service := trigger.NewService(registry, p.Log.Logger)
	var inForce atomic.Pointer[config.Config]
	inForce.Store(p.Config)

	mux := http.NewServeMux()
	admin.Triggers{
		Current: func() ([]trigger.Trigger, trigger.Operator) {
			cfg := inForce.Load()
			return cfg.Webhooks(), TriggerOperator(cfg)
		},
		Token: func() string { return string(p.Config.HTTP.Token.Renewed(p.Config.Files["http.token"])) },
	}.Register(mux)
	stop, err := p.serveHTTP(ctx, mux, service.Ready, registry)
	if err != nil {
		return err
	}
	defer stop()

	service.Apply(ctx, p.Config.Webhooks(), triggerQueues(p.Config), true)
	defer service.Stop()
	return reloads.serve(ctx, p, registry, service.Fatal(), func(old, next *config.Config) error {
		newBroker := !config.SameSink(old.TriggerSink(), next.TriggerSink())
		service.Apply(ctx, next.Webhooks(), triggerQueues(next), newBroker)
		inForce.Store(next)
		return nil
	})
}

// TriggerOperator returns a trigger.Operator that acts for the user who runs this process.
func TriggerOperator(cfg *config.Config) trigger.Operator {
	return trigger.Operator{Open: triggerQueues(cfg), History: Broker(cfg, cfg.TriggerSink()), By: userAtHost()}
}

// triggerQueues returns the opener of each trigger's queue, on the broker that the triggers read.
func triggerQueues(cfg *config.Config) queue.Opener {
	s := cfg.TriggerSink()
	if s.Type == config.KafkaSink {
		return kafkaQueues(cfg, s).Open
	}
	return natsQueues(s).Open
}

func hasTriggers(cfg *config.Config, s *config.Sink) bool {
	return len(cfg.Trigger) > 0 && cfg.TriggerSink() == s
}
