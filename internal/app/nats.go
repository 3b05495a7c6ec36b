package app

import (
	"log/slog"
	"time"

	"tailrace/internal/config"
	natsconn "tailrace/internal/conn/nats"
	"tailrace/internal/queue/natsqueue"
	"tailrace/internal/wire"
	"tailrace/pipeline/output"
	"tailrace/sink/nats"
)

func natsOptions(cfg *config.Config, s *config.Sink, log *slog.Logger) nats.Options {
	return nats.Options{
		Section:  s.Section(),
		Server:   s.Server(),
		Pipeline: cfg.Name,
		Stream:   s.Stream,
		Prefix:   s.Prefix,
		Delivery: s.Delivery,
		Replicas: s.Replicas,
		MaxAge:   time.Duration(s.MaxAge),
		MaxBytes: int64(s.MaxBytes),
		Explicit: s.Explicit,
		Beside:   natsAssets(cfg, s),
		Log:      log,

		StopsAtLarge:  !s.Forms.Format.Any(func(f wire.Format) bool { return s.OnTooLarge.For(f) == output.Reference }),
		Table:         s.IsTable(),
		Subjects:      s.Routes.Destination,
		OwnSubjects:   s.Routes.HasOwnSubjects(),
		Layout:        natsLayout(s),
		TenantBuckets: s.Routes.Destination.Any(func(t wire.Template) bool { return t.Has(wire.Doc) }),
	}
}

// natsAssets returns what Tailrace keeps in a sink's account beside the stream and its large messages.
func natsAssets(cfg *config.Config, s *config.Sink) (assets []natsconn.Asset) {
	if s.Name == config.NATSSink && cfg.Checkpoint.Store == config.StoreNATS && cfg.Checkpoint.URI == "" {
		assets = append(assets, natsStoreOptions(cfg).Asset())
	}
	if hasTriggers(cfg, s) {
		assets = append(assets, natsQueues(s).Journal())
	}
	return assets
}

func natsQueues(s *config.Sink) natsqueue.Broker {
	return natsqueue.Broker{NATS: natsReader(s), Replicas: s.Replicas}
}

func natsLayout(s *config.Sink) natsconn.Layout {
	layout := natsconn.Layout{Subjects: natsconn.ChoicesOf(s.Routes.Destination)}
	// The partition comes from the key.
	if !s.Routes.Key.Any(func(t wire.Template) bool { return t.Has(wire.Doc, wire.Op) }) {
		layout.Partitions = natsconn.ChoicesOf(s.Routes.Partitions)
	}
	return layout
}
