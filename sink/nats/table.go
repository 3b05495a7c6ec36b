package nats

import (
	"context"
	"errors"

	"github.com/nats-io/nats.go/jetstream"

	"tailrace/consumer"
	"tailrace/internal/event"
	"tailrace/internal/fault"
	"tailrace/internal/rules"
	"tailrace/sink"
)

func makeTable(config *jetstream.StreamConfig) {
	config.MaxMsgsPerSubject = 1
	config.MaxAge = 0
	config.AllowMsgTTL = true
	config.AllowDirect = true // so that one document can be fetched from any replica
}

// tableFlaws corrects no stream of history, as that would remove messages which nobody may have read.
func (s *Sink) tableFlaws(cfg jetstream.StreamConfig) []flaw {
	switch {
	case !s.opts.Table:
	case cfg.MaxMsgsPerSubject != 1 || cfg.DiscardNewPerSubject:
		return []flaw{{
			err: fault.Fatalf(`%s is "latest", but the stream %s does not replace a subject's message with the next`,
				s.key("retain"), cfg.Name).
				Fixf("add a sink of another name for the table, or delete the stream"),
		}}
	case cfg.MaxAge > 0 || cfg.MaxMsgs > 0 && cfg.Discard == jetstream.DiscardOld || !cfg.AllowMsgTTL:
		return []flaw{{
			err: fault.Fatalf("the stream %s would remove documents of its table, or cannot let a delete expire", cfg.Name).
				Fixf(provision + "correct its limits"),
			change: "keep each document until it changes",
			correct: func(c *jetstream.StreamConfig) {
				makeTable(c)
				c.Discard = jetstream.DiscardNew
			},
		}}
	}
	return nil
}

// ScanTable implements sink.Table.
func (s *Sink) ScanTable(ctx context.Context, ns event.Namespace, visit func(sink.Entry)) error {
	if !s.opts.Table {
		return nil
	}
	stream, err := consumer.NATS{Server: s.opts.Server, Stream: s.opts.Stream, Prefix: s.opts.Prefix}.Dial(ctx)
	if err != nil {
		return err
	}
	defer stream.Close()
	bounds, err := stream.Bounds(ctx)
	if errors.Is(err, consumer.ErrNoStream) {
		return nil
	}
	if err != nil {
		return err
	}
	span := consumer.Span{
		Until:       &bounds.Last,
		Filter:      consumer.Filter{Namespaces: []rules.Pattern{rules.PatternOf(ns.String())}},
		Subject:     s.opts.Subjects.For(ns).Filter(s.opts.Prefix, ns),
		HeadersOnly: true,
	}
	err = stream.Follow(ctx, span, func(m consumer.Message) error {
		if m.Namespace == ns && !m.Op.WholeCollection() {
			at := sink.TimeOf(m.Order, m.ID, m.Op)
			visit(sink.Entry{Destination: m.Destination, Key: m.Key, Time: at, Removes: m.Op.Removes()})
		}
		return nil
	})
	if errors.Is(err, consumer.ErrOvertaken) {
		return nil // the last that were pending were marks, and have expired
	}
	return err
}
