package app

import (
	"fmt"

	"tailrace/consumer"
	"tailrace/internal/config"
	"tailrace/internal/verify"
)

// Broker returns a reader of what a sink has published.
func Broker(cfg *config.Config, s *config.Sink) verify.Broker {
	if s.Type == config.NATSSink {
		return natsReader(s)
	}
	return kafkaReader(cfg, s)
}

// SinkFlag returns the sink that --sink names, or the default one.
func SinkFlag(cfg *config.Config, name string) (*config.Sink, error) {
	s, err := cfg.SinkNamed(name)
	if err != nil {
		return nil, fmt.Errorf("--sink: %w", err)
	}
	return s, nil
}

func natsReader(s *config.Sink) consumer.NATS {
	return consumer.NATS{
		Server: s.Server(), Stream: s.Stream, Prefix: s.Prefix, Templates: s.Routes.Destination,
		MarkersApart: s.HasMarkersApart(), Table: s.IsTable(),
	}
}

func kafkaReader(cfg *config.Config, s *config.Sink) consumer.Kafka {
	return consumer.Kafka{
		Cluster: s.Cluster(), Pipeline: cfg.Name, Prefix: s.Prefix, InternalPrefix: s.InternalPrefix,
		Topics: s.Routes.Destination, MarkersApart: s.HasMarkersApart(),
	}
}
