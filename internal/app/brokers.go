package app

import (
	"fmt"

	"tailrace/internal/config"
	"tailrace/internal/read"
	"tailrace/internal/read/kafkaread"
	"tailrace/internal/read/natsread"
	"tailrace/internal/verify"
)

// Reader reads what a sink has published.
type Reader interface {
	verify.Broker
	read.Broker
}

// Broker returns the reader of a sink, or nil for none.
func Broker(cfg *config.Config, s *config.Sink) Reader {
	if s == nil {
		return nil
	}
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

func natsReader(s *config.Sink) natsread.NATS {
	return natsread.NATS{
		Server: s.Server(), Stream: s.Stream, Prefix: s.Prefix, Templates: s.Routes.Destination,
		MarkersApart: s.HasMarkersApart(), Table: s.IsTable(),
	}
}

func kafkaReader(cfg *config.Config, s *config.Sink) kafkaread.Kafka {
	return kafkaread.Kafka{
		Cluster: s.Cluster(), Pipeline: cfg.Name, Prefix: s.Prefix, InternalPrefix: s.InternalPrefix,
		Topics: s.Routes.Destination, MarkersApart: s.HasMarkersApart(), Table: s.IsTable(),
	}
}
