package consumer

import (
	"cmp"
	"context"
	"log/slog"
	"time"

	"tailrace/internal/fault"
	"tailrace/internal/retry"
)

// Source is a durable place in a broker. The packages consumer/nats and consumer/kafka make one.
type Source interface {
	// Consume works over one connection, until ctx ends or something fails, and says why it has stopped.
	Consume(ctx context.Context, to Receiver) error
}

// Receiver is what a Source gives its changes to.
type Receiver struct {
	// Serial asks for all changes and the ends of transactions in this one instance, in the stream's order. An Ack
	// then covers every earlier delivery too, all or none.
	Serial bool
	// Deliver takes the changes in order, one call at a time.
	Deliver func(Delivery)
	// Drain is called after the last Deliver. Once it has returned, the Source gives up what is not acknowledged.
	Drain func()
}

// Delivery is a change that this instance holds.
type Delivery struct {
	Change *Change
	// Held ends when the change may have gone to another instance.
	Held context.Context
	// Claim precedes the handler, and reports whether the change is still this instance's.
	Claim func() bool
	// Ack says that the change is handled. Unless the Receiver is Serial, it returns once the broker has stored that.
	Ack func() error
}

// Options has the optional settings of Run and RunTransactions.
type Options struct {
	// Concurrency is the most handlers that Run has under way. The default is 16.
	Concurrency int
	// Log is told of gaps, and of the faults that are waited out. The default is slog's.
	Log *slog.Logger
}

func (o Options) log() *slog.Logger { return cmp.Or(o.Log, slog.Default()) }

func (o Options) logGap(c *Change) {
	if c.Op != Gap {
		return
	}
	collection := "any"
	if c.Namespace != (Namespace{}) {
		collection = c.Namespace.String()
	}
	o.log().Warn("changes are missing; tailrace snapshot publishes the documents again",
		"reason", c.Reason, "collection", collection)
}

// handlerError is the caller's own, and ends the run.
type handlerError struct{ error }

// consume connects again after each fault that may pass. newReceiver gets the context of one connection, and the
// function that ends it with a cause.
func consume(
	ctx context.Context, source Source, opts Options,
	newReceiver func(context.Context, context.CancelCauseFunc) Receiver,
) error {
	var logged string
	for {
		connection, fail := context.WithCancelCause(ctx)
		receiver := newReceiver(connection, fail)
		drain := receiver.Drain
		receiver.Drain = func() {
			fail(nil)
			drain()
		}
		err := source.Consume(connection, receiver)
		fail(nil)
		if failure, ok := context.Cause(connection).(handlerError); ok { //nolint:errorlint // it is never wrapped
			return failure.error
		}
		switch {
		case ctx.Err() != nil:
			return nil //nolint:nilerr // being told to stop is no failure
		case err == nil || fault.IsFatal(err):
			return err
		case err.Error() != logged:
			logged = err.Error()
			opts.log().Warn("waiting to try again", "cause", err)
		}
		retry.Sleep(ctx, 500*time.Millisecond)
	}
}

// whileHeld returns a context that ends with ctx, or when the delivery is lost.
func (d Delivery) whileHeld(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	unbind := context.AfterFunc(d.Held, cancel)
	return ctx, func() {
		unbind()
		cancel()
	}
}
