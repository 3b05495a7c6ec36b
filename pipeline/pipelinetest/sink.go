package pipelinetest

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"tailrace/internal/event"
	"tailrace/internal/preflight"
	"tailrace/internal/retry"
	"tailrace/internal/wire"
	"tailrace/sink"
)

// Connect returns the broker as one process sees it.
func (b *Broker) Connect(link *Link, delivery sink.Delivery) sink.Sink {
	return brokerClient{broker: b, link: link, delivery: delivery}
}

type brokerClient struct {
	broker   *Broker
	link     *Link
	delivery sink.Delivery
}

func (c brokerClient) Address() string { return "memory://" + c.broker.Name }

func (c brokerClient) Identify(ctx context.Context) (identity string, err error) {
	err = c.link.call(ctx, &c.broker.Server, CallCheck, func() error {
		identity = c.broker.Tail().Identity
		return nil
	})
	return identity, err
}

func (brokerClient) Validate(context.Context) error { return nil }

func (c brokerClient) Preflight(_ context.Context, report *preflight.Report) {
	report.Fact("the broker %s is in memory", c.broker.Name)
}

func (c brokerClient) Open(ctx context.Context, stamp sink.Stamper) (sink.Writer, sink.Tail, error) {
	w := &writer{broker: c.broker, link: c.link, delivery: c.delivery, stamp: stamp}
	var tail sink.Tail
	err := c.link.call(ctx, &c.broker.Server, CallOpen, func() error {
		tail, w.epoch, w.losses = c.broker.open()
		return nil
	})
	if err != nil {
		return nil, sink.Tail{}, err
	}
	w.identity = tail.Identity
	w.sequence = tail.Sequence
	return w, tail, nil
}

// Collections implements sink.Table.
func (c brokerClient) Collections(ctx context.Context) (held []event.Namespace, err error) {
	err = c.link.call(ctx, &c.broker.Server, CallCheck, func() error {
		for _, m := range c.broker.Messages() {
			if !m.Meta && !slices.Contains(held, m.Namespace) {
				held = append(held, m.Namespace)
			}
		}
		return nil
	})
	return held, err
}

// ScanTable takes a while over the messages, so that the stream can overtake it.
func (c brokerClient) ScanTable(ctx context.Context, ns event.Namespace, visit func(sink.Entry)) error {
	if !c.broker.Compacted {
		return nil
	}
	var messages []sink.Message
	err := c.link.call(ctx, &c.broker.Server, CallCheck, func() error {
		messages = c.broker.Messages()
		return nil
	})
	for _, m := range messages {
		if m.Namespace == ns && !m.Op.WholeCollection() && !m.Meta {
			at := sink.TimeOf(m.Order, m.ID, m.Op)
			visit(sink.Entry{Destination: m.Destination, Key: m.Key, Time: at, Removes: c.broker.Removes(m)})
		}
	}
	retry.Sleep(ctx, time.Duration(len(messages))*time.Millisecond)
	return cmp.Or(err, ctx.Err())
}

type writer struct {
	broker   *Broker
	link     *Link
	delivery sink.Delivery
	stamp    sink.Stamper

	identity string
	epoch    int
	losses   int
	sequence uint64
}

func (w *writer) Prepare(ctx context.Context, _ sink.Target) (sink.Limit, error) {
	limit := sink.Limit{Bytes: w.broker.MaxMessage, Large: wire.Ref{Bucket: "large"}}
	if w.broker.Fencing == BySequence {
		return limit, nil
	}
	return limit, w.link.call(ctx, &w.broker.Server, CallPrepare, func() error { return nil }) // as for a topic
}

func (w *writer) Publish(ctx context.Context, units []sink.Unit) (sink.Ack, error) {
	if w.broker.OnPublish != nil {
		w.broker.OnPublish(units)
	}
	// Small writes give a crash many places to fall between.
	const longest = 100
	units = units[:min(len(units), 1+w.link.intN(w.broker.Name+"write size", longest))]
	if w.link.intN(w.broker.Name+"single write", 4) == 0 {
		units = units[:1]
	}
	position := units[len(units)-1].Position
	if w.delivery == sink.AtLeastOnce {
		position = sink.Before(units)
	}
	stamp := w.stamp(position)
	err := w.link.call(ctx, &w.broker.Server, CallPublish, func() error {
		w.broker.mu.Lock()
		defer w.broker.mu.Unlock()
		if err := w.intact(); err != nil {
			return err
		}
		if w.fenced() {
			return errors.New("the destination has another writer")
		}
		err := w.broker.append(units, stamp)
		w.sequence = w.broker.sequence()
		return err
	})
	if err != nil {
		return sink.Ack{}, err
	}
	return sink.Ack{Units: len(units), Sequence: w.sequence}, nil
}

func (w *writer) fenced() bool {
	switch {
	case w.delivery == sink.AtLeastOnce:
		return false
	case w.broker.Fencing == ByEpoch:
		return w.epoch != w.broker.epoch
	}
	return w.sequence != w.broker.sequence()
}

func (w *writer) intact() error {
	tail := w.broker.tail()
	if tail.Identity != w.identity || w.epoch < w.broker.restartedAt || w.losses != w.broker.losses {
		return errors.New("the destination was replaced or has lost messages")
	}
	return nil
}

func (w *writer) Check(ctx context.Context) error {
	return w.link.call(ctx, &w.broker.Server, CallCheck, func() error {
		w.broker.mu.Lock()
		defer w.broker.mu.Unlock()
		return w.intact()
	})
}

func (*writer) Close() {}
