package app

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"tailrace/internal/config"
	"tailrace/internal/docid"
	"tailrace/internal/erase"
	"tailrace/internal/event"
	"tailrace/internal/rules"
	"tailrace/internal/seal"
)

// Matcher returns what finds documents among a sink's messages.
func Matcher(ids []bsoncore.Value, keys seal.Keyring, s *config.Sink) *docid.Matcher {
	return &docid.Matcher{IDs: ids, Keys: keys, View: s.View, Routes: s.Routes, Forms: s.Forms}
}

// NewErasure returns a request that lacks only its client. It is for all sinks, unless some are named. The collection
// need not be watched, as it may have been. Each error is a mistake in the arguments.
func NewErasure(cfg *config.Config, namespace string, ids []bsoncore.Value, sinks []string) (erase.Request, error) {
	request := erase.Request{Namespace: event.ParseNamespace(namespace), IDs: ids, Keys: cfg.Keys}
	if request.Namespace.DB == "" || request.Namespace.Collection == "" {
		return request, fmt.Errorf("%q: want one collection, such as shop.users", namespace)
	}
	for _, name := range sinks {
		if _, err := SinkFlag(cfg, name); err != nil || name == "" {
			return request, cmp.Or(err, errors.New("--sink is empty; leave it out for all sinks"))
		}
	}
	for _, s := range cfg.Sinks() {
		if len(sinks) > 0 && !slices.Contains(sinks, s.Name) {
			continue
		}
		sink := erase.Sink{Name: s.Name, Matcher: Matcher(ids, cfg.Keys, s)}
		if s.Type == config.NATSSink {
			sink.Broker = erase.NATS{NATS: natsReader(s), Journal: natsQueues(s).Journal().Stream}
		} else {
			sink.Broker = erase.Kafka{Kafka: kafkaReader(cfg, s)}
		}
		request.Sinks = append(request.Sinks, sink)
	}
	isItsCollection := func(r config.Revoke) bool { return r.Collection == rules.PatternOf(namespace) }
	request.Revokes = slices.ContainsFunc(cfg.Realtime.Revoke, isItsCollection)
	return request, nil
}
