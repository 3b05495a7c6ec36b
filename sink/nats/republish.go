package nats

import (
	"context"
	"regexp"

	"github.com/nats-io/nats.go/jetstream"

	natsconn "tailrace/internal/conn/nats"
	"tailrace/internal/fault"
	"tailrace/sink"
)

// republishes reports whether a stream passes exactly-once writes on. They keep their headers, so they expect of the
// next stream what was true of this one, and that stream refuses them. Plain subscribers get them all.
func (s *Sink) republishes(config jetstream.StreamConfig) bool {
	if config.RePublish == nil || s.opts.Delivery != sink.ExactlyOnce {
		return false
	}
	return natsconn.Overlaps(config.RePublish.Source, s.opts.Prefix+".>") || natsconn.Transforms(config, s.opts.Prefix)
}

// mappingFunction matches a token of a destination that depends on the message's subject.
var mappingFunction = regexp.MustCompile(`[^.]*\{\{.*?\}\}[^.]*|\$\d+`)

// checkRepublish fails if another stream takes what this one republishes. It cannot see other accounts, nor anything
// if the user may not list streams, so weaknesses has a warning too.
func (s *Sink) checkRepublish(ctx context.Context, config jetstream.StreamConfig) error {
	if !s.republishes(config) {
		return nil
	}
	destination := mappingFunction.ReplaceAllString(config.RePublish.Destination, "*")
	var second string
	err := s.opts.Server.Peek(ctx, func(ctx context.Context, nc *natsconn.Conn) (err error) {
		second, err = nc.JS.StreamNameBySubject(ctx, destination)
		return err
	})
	if err != nil {
		return nil //nolint:nilerr // none is known
	}
	return fault.Fatalf("the stream %s republishes into the stream %s, which refuses exactly-once writes "+
		"that were meant for the first", config.Name, second).
		Fixf("take those subjects away from %s, and give it %s as a source in their place%s",
			second, config.Name, s.orAtLeastOnce())
}
