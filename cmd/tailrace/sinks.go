package main

import (
	"fmt"
	"log/slog"
	"time"

	"tailrace/consumer"
	"tailrace/internal/config"
	"tailrace/internal/verify"
	"tailrace/pipeline"
	"tailrace/pipeline/encode"
	"tailrace/sink/kafka"
	"tailrace/sink/nats"
	"tailrace/source"
)

// The sinks' names, in flags and in the checkpoint.
const (
	natsSink  = "nats"
	kafkaSink = "kafka"
)

func outputs(cfg *config.Config, from *source.Source, log *slog.Logger) []pipeline.Output {
	var all []pipeline.Output
	if n := cfg.Sink.NATS; n.URL != "" {
		all = append(all, pipeline.Output{
			Name: natsSink,
			Sink: nats.New(nats.Options{
				Server: n.Server(), Pipeline: cfg.Name, Stream: n.Stream, Prefix: n.Prefix, Delivery: n.Delivery,
				Replicas: n.Replicas, MaxAge: time.Duration(n.MaxAge), MaxBytes: int64(n.MaxBytes), Explicit: n.Explicit, Log: log,
			}),
			Encoding: encode.Options{Format: n.Format, OnTooLarge: n.OnTooLarge, Origin: n.Prefix},
		})
	}
	if k := cfg.Sink.Kafka; len(k.Brokers) > 0 {
		all = append(all, pipeline.Output{
			Name: kafkaSink,
			Sink: kafka.New(kafka.Options{
				Cluster: k.Cluster(), Pipeline: cfg.Name, Prefix: k.Prefix, Topics: cfg.Topics(), Existing: from.Collections, Delivery: k.Delivery,
				Compression: k.Compression, Partitions: k.Partitions, Replicas: k.Replicas, TopicConfig: k.TopicConfig, Log: log,
			}),
			Encoding: encode.Options{Format: k.Format, OnTooLarge: k.OnTooLarge, Origin: k.Prefix, Keyed: true, Tombstones: k.Tombstones},
		})
	}
	return all
}

func natsOf(cfg *config.Config) consumer.NATS {
	return consumer.NATS{Server: cfg.Sink.NATS.Server(), Stream: cfg.Sink.NATS.Stream, Prefix: cfg.Sink.NATS.Prefix}
}

func kafkaOf(cfg *config.Config) consumer.Kafka {
	return consumer.Kafka{Cluster: cfg.Sink.Kafka.Cluster(), Pipeline: cfg.Name, Prefix: cfg.Sink.Kafka.Prefix, Topics: cfg.Topics()}
}

func brokerOf(cfg *config.Config, sink string) (verify.Broker, error) {
	switch {
	case sink == natsSink && cfg.Sink.NATS.URL != "":
		return natsOf(cfg), nil
	case sink == kafkaSink && len(cfg.Sink.Kafka.Brokers) > 0:
		return kafkaOf(cfg), nil
	}
	return nil, fmt.Errorf("--sink: %q is not a configured sink; they are called %s and %s", sink, natsSink, kafkaSink)
}
