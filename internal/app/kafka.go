package app

import (
	"cmp"
	"log/slog"

	"tailrace/internal/config"
	kafkaconn "tailrace/internal/conn/kafka"
	"tailrace/internal/event"
	"tailrace/internal/trigger/kafkaqueue"
	"tailrace/pipeline/output"
	"tailrace/sink/kafka"
	"tailrace/source"
)

func kafkaOutput(cfg *config.Config, catalog *source.Catalog, log *slog.Logger) output.Config {
	section := cfg.Sink.Kafka
	return output.Config{
		Name: KafkaSink,
		Sink: kafka.New(kafka.Options{
			Cluster:         section.Cluster(),
			Pipeline:        cfg.Name,
			TransactionalID: section.TransactionalID,
			Prefix:          section.Prefix,
			Topics:          cfg.Topics(),
			Existing:        catalog.Collections,
			Watched:         func(ns event.Namespace) bool { return cfg.Rules.For(ns).Watched },
			Delivery:        section.Delivery,
			Compression:     section.Compression,
			Partitions:      section.Partitions,
			Replicas:        section.Replicas,
			TopicConfig:     section.TopicConfig,
			MaxRequestBytes: int(section.MaxRequestBytes),
			Journals:        kafkaJournals(cfg),
			Log:             log,
		}),
		View:       cfg.Rules.WholeView(),
		Format:     section.Format,
		OnTooLarge: section.OnTooLarge,
		Origin:     section.Prefix,
		Keyed:      true,
		Tombstones: section.Tombstones,
	}
}

func kafkaTriggerBroker(cfg *config.Config) kafkaqueue.Broker {
	return kafkaqueue.Broker{
		Kafka:           kafkaReader(cfg),
		Replicas:        cfg.Sink.Kafka.Replicas,
		MinInSync:       cfg.Sink.Kafka.TopicConfig["min.insync.replicas"],
		MaxRequestBytes: int(cfg.Sink.Kafka.MaxRequestBytes),
	}
}

// kafkaJournals returns the topics of the triggers, if they read Kafka.
func kafkaJournals(cfg *config.Config) map[string]kafkaconn.TopicSpec {
	if cmp.Or(cfg.Triggers.Sink, DefaultSink(cfg)) != KafkaSink {
		return nil
	}
	journals := map[string]kafkaconn.TopicSpec{}
	for _, t := range cfg.Trigger {
		name, spec := kafkaTriggerBroker(cfg).JournalTopic(t.Name)
		journals[name] = spec
	}
	return journals
}
