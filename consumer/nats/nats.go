// Package nats makes a consumer.Source on NATS JetStream.
//
// A source is a durable consumer of the sink's stream. Beside that it keeps a position and a lease in the stream
// <Stream>_CONSUMERS, which it creates. One instance of a name does the work, and any others stand by.
package nats

import (
	"cmp"

	"github.com/nats-io/nats.go/jetstream"

	"tailrace/consumer"
	"tailrace/internal/queue"
	"tailrace/internal/queue/natsqueue"
	"tailrace/internal/read/natsread"
)

// Options says what to read.
type Options struct {
	// Name is that of the durable consumer: 1 to 64 letters, digits, - or _. A new one starts with the oldest message.
	Name string
	// Collections are names or patterns, such as "shop.orders" or "shop.*". The default is all.
	Collections []string
	// Stream and Prefix are the sink's. The defaults are "TAILRACE" and "cdc".
	Stream, Prefix string
	// Replicas applies when the stream <Stream>_CONSUMERS is created. The default is 1.
	Replicas int
}

// NewSource touches no network. The connection stays yours: keep it open while the source is in use.
func NewSource(js jetstream.JetStream, opts Options) (consumer.Source, error) {
	broker := natsqueue.Broker{
		NATS: natsread.NATS{
			Client: js, Stream: cmp.Or(opts.Stream, "TAILRACE"), Prefix: cmp.Or(opts.Prefix, "cdc"), MarkersApart: true,
		},
		Replicas: max(opts.Replicas, 1),
	}
	source, err := queue.NewSource(opts.Name, opts.Collections, broker.Open)
	if err != nil {
		return nil, err
	}
	return source, nil
}
