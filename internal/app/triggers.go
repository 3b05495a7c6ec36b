package app

import (
	"context"
	"fmt"
	"net/http"
	"slices"

	"tailrace/internal/config"
	"tailrace/internal/memory"
	"tailrace/internal/metrics"
	"tailrace/internal/trigger"
)

// RunTriggers calls the configured webhooks until ctx ends.
func RunTriggers(ctx context.Context, p Process) error {
	memory.Limit()
	declineReloads(p.Log)

	registry := metrics.NewRegistry(p.Version)
	service := trigger.NewService(p.Config.Webhooks(), TriggerQueues(p.Config), registry, p.Log.Logger)
	stop, err := p.serveHTTP(ctx, http.NewServeMux(), service.Ready, registry)
	if err != nil {
		return err
	}
	defer stop()
	return service.Run(ctx)
}

// TriggersNamed returns the configured triggers that have these names, or all of them if no name is given.
func TriggersNamed(cfg *config.Config, names []string) ([]trigger.Trigger, error) {
	triggers := cfg.Webhooks()
	if len(names) == 0 {
		return triggers, nil
	}
	for _, name := range names {
		if !slices.ContainsFunc(triggers, func(t trigger.Trigger) bool { return t.Name == name }) {
			return nil, fmt.Errorf("no [[trigger]] is called %q", name)
		}
	}
	return slices.DeleteFunc(triggers, func(t trigger.Trigger) bool { return !slices.Contains(names, t.Name) }), nil
}

// TriggerQueues returns the opener of each trigger's queue, on the broker that the triggers read.
func TriggerQueues(cfg *config.Config) trigger.Opener {
	s := cfg.TriggerSink()
	if s.Type == config.KafkaSink {
		return kafkaQueues(cfg, s).Open
	}
	return natsQueues(s).Open
}

func hasTriggers(cfg *config.Config, s *config.Sink) bool {
	return len(cfg.Trigger) > 0 && cfg.TriggerSink() == s
}
