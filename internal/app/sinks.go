package app

import (
	"cmp"
	"log/slog"

	"tailrace/internal/config"
	"tailrace/internal/registry"
	"tailrace/internal/wire"
	"tailrace/pipeline/output"
	"tailrace/sink/kafka"
	"tailrace/sink/nats"
	"tailrace/source"
)

// newOutputs builds an output for each configured sink, without touching the network.
func newOutputs(cfg *config.Config, catalog *source.Catalog, log *slog.Logger) []output.Config {
	var outputs []output.Config
	for _, s := range cfg.Sinks() {
		out := output.Config{
			Name:       s.Name,
			View:       s.View,
			Keys:       cfg.Keys,
			Routes:     s.Routes,
			Forms:      s.Forms,
			Table:      s.IsTable(),
			OnTooLarge: s.OnTooLarge,
			Keyed:      s.Type == config.KafkaSink,
			Tombstones: s.TombstonesFor,
		}
		if s.UsesAvro() {
			out.Registry = Registry(s)
		}
		if s.Transactions && s.Format == wire.Debezium {
			out.Transactions = wire.Transactions(s.Prefix, cfg.Name, s.Format)
		} else if s.Transactions {
			out.Transactions = wire.Transactions(cmp.Or(s.InternalPrefix, s.Prefix), cfg.Name, s.Format)
		}
		if s.Type == config.NATSSink {
			out.Sink = nats.New(natsOptions(cfg, s, log.With("sink", s.Name)))
		} else {
			opts := kafkaOptions(cfg, s, catalog, log.With("sink", s.Name))
			opts.Transactions = out.Transactions
			out.Sink = kafka.New(opts)
		}
		outputs = append(outputs, out)
	}
	return outputs
}

// Registry returns the client of a sink's schema registry.
func Registry(s *config.Sink) *registry.Client {
	return registry.New(s.Registry, s.Section()+".registry")
}

func sinkNames(outputs []output.Config) []string {
	var names []string
	for _, out := range outputs {
		names = append(names, out.Name)
	}
	return names
}
