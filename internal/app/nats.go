package app

import (
	"log/slog"
	"time"

	"tailrace/internal/config"
	natsconn "tailrace/internal/conn/nats"
	"tailrace/internal/trigger/natsqueue"
	"tailrace/pipeline/output"
	"tailrace/sink/nats"
)

func natsOutput(cfg *config.Config, log *slog.Logger) output.Config {
	section := cfg.Sink.NATS
	return output.Config{
		Name: NATSSink,
		Sink: nats.New(nats.Options{
			Server:   section.Server(),
			Pipeline: cfg.Name,
			Stream:   section.Stream,
			Prefix:   section.Prefix,
			Delivery: section.Delivery,
			Replicas: section.Replicas,
			MaxAge:   time.Duration(section.MaxAge),
			MaxBytes: int64(section.MaxBytes),
			Explicit: section.Explicit,
			Beside:   natsAssets(cfg),
			Log:      log,

			StopsAtLarge: section.OnTooLarge == output.Stop,
		}),
		View:       cfg.Rules.WholeView(),
		Format:     section.Format,
		OnTooLarge: section.OnTooLarge,
		Origin:     section.Prefix,
	}
}

// natsAssets returns what Tailrace keeps in the sink's account beside the stream and its large messages.
func natsAssets(cfg *config.Config) (assets []natsconn.Asset) {
	if cfg.Checkpoint.Store == config.StoreNATS && cfg.Checkpoint.URI == "" {
		assets = append(assets, natsStoreOptions(cfg).Asset())
	}
	if hasTriggersOnNATS(cfg) {
		assets = append(assets, natsQueues(cfg).Journal())
	}
	return assets
}

func hasTriggersOnNATS(cfg *config.Config) bool {
	return len(cfg.Trigger) > 0 && cfg.Triggers.Sink != KafkaSink && hasNATS(cfg)
}

func natsQueues(cfg *config.Config) natsqueue.Broker {
	return natsqueue.Broker{NATS: natsReader(cfg), Replicas: cfg.Sink.NATS.Replicas}
}
