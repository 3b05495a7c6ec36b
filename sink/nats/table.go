package nats

import (
	"context"
	"errors"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	natsconn "tailrace/internal/conn/nats"
	"tailrace/internal/event"
	"tailrace/internal/fault"
	"tailrace/internal/wire"
	"tailrace/sink"
)

func makeTable(config *jetstream.StreamConfig) {
	config.MaxMsgsPerSubject = 1
	config.MaxAge = 0
	config.AllowMsgTTL = true
	config.AllowDirect = true // so that one document can be fetched from any replica
}

// tableFlaws returns what keeps a stream from being a table. It offers no correction for a stream that keeps history,
// as that would remove messages which nobody may have read.
func (s *Sink) tableFlaws(cfg jetstream.StreamConfig) []flaw {
	switch {
	case !s.opts.Table:
	case cfg.MaxMsgsPerSubject != 1 || cfg.DiscardNewPerSubject:
		return []flaw{{
			err: fault.Fatalf(`%s is "latest", but the stream %s does not replace a subject's message with the next`,
				s.key("retain"), cfg.Name).
				Fixf("add a sink of another name for the table, or delete the stream"),
		}}
	case cfg.MaxAge > 0 || natsconn.DropsOld(cfg) || !cfg.AllowMsgTTL:
		return []flaw{
			{
				err: fault.Fatalf("the stream %s would remove documents of its table, or cannot let a delete expire",
					cfg.Name).
					Fixf(provision + "correct its limits"),
				change: "keep each document until it changes",
				correct: func(c *jetstream.StreamConfig) {
					makeTable(c)
					c.Discard = jetstream.DiscardNew
				},
			},
		}
	}
	return nil
}

// ScanTable implements sink.Table.
func (s *Sink) ScanTable(ctx context.Context, ns event.Namespace, visit func(sink.Entry)) error {
	name := wire.NamespaceHeader(ns)
	return s.scan(ctx, s.opts.Subjects.For(ns).Filter(s.opts.Prefix, ns), func(msg *nats.Msg) {
		header := msg.Header.Get
		if op := event.Op(header(wire.HeaderOp)); header(wire.HeaderNamespace) == name && !op.WholeCollection() {
			visit(sink.Entry{
				Destination: msg.Subject,
				Key:         []byte(header(wire.HeaderKey)),
				Time:        sink.TimeOf(header(wire.HeaderOrder), header(wire.HeaderID), op),
				Removes:     op.Removes(),
			})
		}
	})
}

// Collections implements sink.Table.
func (s *Sink) Collections(ctx context.Context) (held []event.Namespace, err error) {
	seen := map[string]bool{"": true}
	err = s.scan(ctx, "", func(msg *nats.Msg) {
		if name := msg.Header.Get(wire.HeaderNamespace); !seen[name] {
			seen[name] = true
			held = append(held, event.ParseNamespace(name))
		}
	})
	return held, err
}

// scan visits the headers of a table's messages: those that a filter matches, or without one all.
func (s *Sink) scan(ctx context.Context, filter string, visit func(*nats.Msg)) error {
	if !s.opts.Table {
		return nil
	}
	nc, err := natsconn.Dial(ctx, s.opts.Server)
	if err != nil {
		return err
	}
	defer nc.Close()
	unbind := nc.Bind(ctx)
	defer unbind()
	info, err := nc.StreamInfo(ctx, s.opts.Stream)
	if info == nil {
		return err
	}
	config := natsconn.ShortLivedConsumer(info.Config)
	config.HeadersOnly = true
	config.FilterSubject = filter
	consumer, err := nc.JS.CreateConsumer(ctx, s.opts.Stream, config)
	if err == nil {
		defer nc.RemoveConsumer(consumer)
		scan := tableScan{until: info.State.LastSeq, visit: visit}
		err = scan.run(ctx, nc, consumer)
	}
	return nc.Explain("read the stream "+s.opts.Stream, err)
}

// tableScan reads a consumer's messages up to a sequence.
type tableScan struct {
	until uint64
	visit func(*nats.Msg)

	delivered uint64
	done      bool
}

func (t *tableScan) run(ctx context.Context, nc *natsconn.Conn, consumer jetstream.Consumer) error {
	const batch = 5000
	for info := consumer.CachedInfo(); info.NumPending > 0 || info.Delivered.Consumer != t.delivered; {
		if info.Delivered.Consumer != t.delivered {
			return errMissingMessage
		}
		// It asks for no more than there are, as it would otherwise wait for them.
		err := nc.Pull(ctx, consumer, int(min(info.NumPending, batch)), t.take)
		if err == nil && !t.done {
			info, err = consumer.Info(ctx)
		}
		if err != nil || t.done {
			return err
		}
	}
	return nil
}

var errMissingMessage = errors.New("a message went missing on its way")

func (t *tableScan) take(msg *nats.Msg) error {
	t.delivered++
	meta, err := msg.Metadata()
	if err != nil || meta.Sequence.Consumer != t.delivered {
		return errMissingMessage
	}
	t.done = meta.Sequence.Stream >= t.until
	t.visit(msg)
	return nil
}
