package app

import (
	"context"
	"log/slog"
	"slices"
	"strings"

	"tailrace/internal/config"
	kafkaconn "tailrace/internal/conn/kafka"
	"tailrace/internal/event"
	"tailrace/internal/queue/kafkaqueue"
	"tailrace/internal/rules"
	"tailrace/pipeline/encode"
	"tailrace/sink/kafka"
	"tailrace/source"
)

func kafkaOptions(cfg *config.Config, s *config.Sink, catalog *source.Catalog, log *slog.Logger) kafka.Options {
	return kafka.Options{
		Section:         s.Section(),
		Cluster:         s.Cluster(),
		Pipeline:        cfg.Name,
		TransactionalID: s.TransactionalID,
		Prefix:          s.Prefix,
		InternalPrefix:  s.InternalPrefix,
		Table:           s.IsTable(),
		Tombstones:      s.MayWriteTombstones(),
		Topics:          s.Routes.Destination,
		MaxTopics:       s.MaxTopics,
		Existing: func(ctx context.Context) ([]event.Namespace, error) {
			watched, err := catalog.Collections(ctx)
			return slices.DeleteFunc(watched, func(ns event.Namespace) bool { return !s.View.Selects(ns) }), err
		},
		Watched:         func(ns event.Namespace) bool { return s.View.For(ns).Watched },
		Delivery:        s.Delivery,
		Compression:     s.Compression,
		Partitions:      s.Partitions,
		Replicas:        s.Replicas,
		TopicConfig:     s.TopicConfig,
		CollectionSpec:  s.TopicSpec,
		IsOurKey:        keyTest(s),
		MaxRequestBytes: int(s.MaxRequestBytes),
		Journals:        kafkaJournals(cfg, s),
		Log:             log,
	}
}

// keyTest returns the preflight's test of whether a key already in a topic looks like one that the sink would write. A
// template can give almost any text, so under one a key fails only if it is empty, starts like a JSON object or like
// Avro, or differs from the template in having an opening quote.
func keyTest(s *config.Sink) func(event.Namespace, bool, []byte) bool {
	return func(ns event.Namespace, sharedTopic bool, key []byte) bool {
		if template := s.Routes.Key.For(ns); template != "" {
			return len(key) > 0 && !strings.ContainsRune("{\x00", rune(key[0])) &&
				(key[0] == '"') == (template[0] == '"')
		}
		options := encode.KeyOptions{WholeKey: s.View.For(ns).Key == rules.WholeKey}
		if sharedTopic {
			options.Namespace = ns
		}
		return encode.IsKeyOf(s.Forms.For(ns), options, key)
	}
}

func kafkaQueues(cfg *config.Config, s *config.Sink) kafkaqueue.Broker {
	return kafkaqueue.Broker{
		Kafka:           kafkaReader(cfg, s),
		Replicas:        s.Replicas,
		MinInSync:       s.TopicConfig["min.insync.replicas"],
		MaxRequestBytes: int(s.MaxRequestBytes),
	}
}

// kafkaJournals returns the topics of the triggers, if they read this sink.
func kafkaJournals(cfg *config.Config, s *config.Sink) map[string]kafkaconn.TopicSpec {
	if !hasTriggers(cfg, s) {
		return nil
	}
	journals := map[string]kafkaconn.TopicSpec{}
	for _, t := range cfg.Trigger {
		name, spec := kafkaQueues(cfg, s).JournalTopic(t.Name)
		journals[name] = spec
	}
	return journals
}
