package nats

import (
	"context"
	"maps"

	"github.com/nats-io/nats.go/jetstream"

	natsconn "tailrace/internal/conn/nats"
)

// storeLayout tells the stream's readers under which subjects the pipeline publishes from now on. A stream that has no
// layout works without one. One that has another must not get a message, as its readers would not find that.
func (s *Sink) storeLayout(ctx context.Context, stream *jetstream.StreamInfo) error {
	stored, hasLayout := stream.Config.Metadata[natsconn.LayoutKey]
	layout := s.opts.Layout
	if !hasLayout && !s.opts.OwnSubjects || natsconn.ParseLayout(stored).SameSubjects(layout) {
		return nil
	}
	layout.After = stream.State.LastSeq
	config := stream.Config
	config.Metadata = map[string]string{}
	maps.Copy(config.Metadata, stream.Config.Metadata)
	config.Metadata[natsconn.LayoutKey] = layout.String()
	update := s.opts.Server.Step(
		"note the new subjects in the stream "+config.Name,
		func(ctx context.Context, nc *natsconn.Conn) error {
			_, err := nc.JS.UpdateStream(ctx, config)
			return err
		},
	)
	err := update(ctx)
	if err != nil && !hasLayout {
		s.opts.Log.Warn("the stream cannot be told its subjects, so an ordered trigger will keep to one instance",
			"cause", err)
		return nil
	}
	return err
}
