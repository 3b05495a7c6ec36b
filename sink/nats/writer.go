package nats

import (
	"context"
	"time"

	"tailrace/internal/wire"
	"tailrace/sink"
)

// headerRoom bounds all headers but for the values of the namespace, the pipeline's name and the stamp.
const headerRoom = 600

// republishInterval is how often an open writer looks for a stream that takes what its own republishes.
const republishInterval = 10 * time.Second

// writer is an open sink.
type writer struct {
	sink      *Sink
	stream    *openStream
	publisher publisher
	// republishDue is when checkRepublish is next called.
	republishDue time.Time
	// room is the bytes of a message that are left for its body, key, stamp and namespace.
	room   int
	bucket string
}

// publisher is the part of a writer that differs between the delivery modes.
type publisher interface {
	publish(ctx context.Context, units []sink.Unit) (sink.Ack, error)
}

// Prepare implements sink.Writer.
func (w *writer) Prepare(_ context.Context, to sink.Target) (sink.Limit, error) {
	room := w.room - sink.NamespaceRoom(to.Namespace)
	return sink.Limit{
		Bytes: room, Large: wire.Ref{Bucket: w.bucket}, InPieces: true,
		Setting: "the server's max_payload, and the stream's max_msg_size if it has one",
	}, nil
}

// Publish implements sink.Writer.
func (w *writer) Publish(ctx context.Context, units []sink.Unit) (sink.Ack, error) {
	unbind := w.stream.conn.Bind(ctx)
	defer unbind()
	return w.publisher.publish(ctx, units)
}

// Check implements sink.Writer. A stream can be edited at any time, so it also looks at the settings again.
func (w *writer) Check(ctx context.Context) error {
	unbind := w.stream.conn.Bind(ctx)
	defer unbind()
	info, err := w.stream.check(ctx)
	if err != nil {
		return err
	}
	if flaws := w.sink.flaws(info.Config); flaws != nil {
		return flaws[0].err
	}
	w.sink.warnOf(info.Config)
	if time.Now().Before(w.republishDue) {
		return nil
	}
	w.republishDue = time.Now().Add(republishInterval)
	return w.sink.checkRepublish(ctx, info.Config)
}

// Close implements sink.Writer.
func (w *writer) Close() { w.stream.conn.Close() }
