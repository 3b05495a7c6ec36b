// Package output takes changes to one sink. An Output routes and encodes them, queues the messages within a number of
// bytes, and publishes them in a loop of its own.
//
// Two goroutines use an Output: the dispatcher's, which calls Add and Flush, and the one that calls Run.
package output

import (
	"cmp"
	"context"
	"errors"
	"sync/atomic"
	"time"

	"tailrace/checkpoint"
	"tailrace/internal/event"
	"tailrace/internal/rawbson"
	"tailrace/internal/route"
	"tailrace/internal/rules"
	"tailrace/internal/seal"
	"tailrace/pipeline/encode"
	"tailrace/sink"
)

// Config is a sink, and the form in which it takes messages.
type Config struct {
	// Name is the sink's key in the checkpoint.
	Name string
	Sink sink.Sink
	// View is what it gets of the stream.
	View *rules.View

	// Keys hashes what the View says to, and seals the positions in the broker.
	Keys   seal.Keyring
	Routes route.Settings

	Forms encode.Forms
	// Registry is set if a form has Avro.
	Registry Registry
	// OnTooLarge is empty for each format's default.
	OnTooLarge TooLarge
	// Table says that the broker keeps only the last message of each document.
	Table bool
	// Keyed gives every message a key.
	Keyed bool
	// Tombstones puts a message without a body after each delete and leave.
	Tombstones rules.Setting[bool]
	// Transactions is the subject or topic for the ends of transactions, or is empty if nobody is told of those.
	Transactions string
}

// Registry gives schemas their ids.
type Registry interface {
	Register(ctx context.Context, subject, schema string) (id int, err error)
}

// Options is what an Output needs for one session.
type Options struct {
	Config Config
	Writer sink.Writer
	// Start is where the sink stands. It is given no change up to that position.
	Start checkpoint.Sink
	// Buffer bounds, in bytes, the messages that wait for acknowledgement. One larger event passes alone.
	Buffer int
	// LeaseValid is asked before each write.
	LeaseValid func() bool
	Monitor    Monitor
}

// Monitor hears how a sink is doing. Its methods must be quick.
type Monitor interface {
	// Published keeps no reference to the units.
	Published(units []sink.Unit, took time.Duration)
	// Healthy says that the sink has taken a write, or passed a check.
	Healthy()
}

// ErrLeaseExpired says that an output has stopped because another instance may have taken over.
var ErrLeaseExpired = errors.New("the lease was not renewed in time")

// SinkError says which sink an error came from.
type SinkError struct {
	Sink string
	Err  error
}

func (e SinkError) Error() string { return e.Err.Error() }
func (e SinkError) Unwrap() error { return e.Err }

// checkInterval is how soon a broker that went away or lost messages is noticed while nothing is being published.
const checkInterval = 2 * time.Second

// Output is the way to one sink, for one session.
type Output struct {
	name       string
	start      checkpoint.Sink
	writer     sink.Writer
	leaseValid func() bool
	monitor    Monitor

	router       router
	transactions transactions
	// redacted is memory for the fields of a change and of its leave.
	redacted [2]rawbson.Scratch
	// ownToken is that of the last event that was added.
	ownToken event.Token
	builder  messageBuilder
	// filling is the chunk that is not on the queue yet, or nil.
	filling *chunk
	queue   *queue

	separatesReaders bool

	group *Group
	// heldUp is how far it has set the group's other members back.
	heldUp time.Duration
	// left is why it has left the group, or nil.
	left atomic.Pointer[error]
	// preparing is full while the writer prepares a route, and for good once Run has returned.
	preparing      chan struct{}
	prepareFailure error
	// ended is done when Run is about to return.
	ended context.Context //nolint:containedctx // it is a lifetime, and carries no request
	end   func()
}

func newOutput(opts Options, group *Group) *Output {
	o := &Output{
		name:       opts.Config.Name,
		start:      opts.Start,
		writer:     opts.Writer,
		leaseValid: opts.LeaseValid,
		monitor:    opts.Monitor,
		builder:    messageBuilder{keyInHeader: opts.Config.Routes.Subjects, shared: group.bodies},
		queue:      newQueue(opts.Buffer, opts.Start, group.changed),
		group:      group,
		preparing:  make(chan struct{}, 1),
	}
	o.router = router{collections: collections{config: opts.Config}, prepare: o.prepare}
	o.separatesReaders = opts.Config.Routes.SeparatesReaders()
	o.ended, o.end = context.WithCancel(context.Background())
	return o
}

// Name is the sink's key in the checkpoint.
func (o *Output) Name() string { return o.name }

// View is what the sink gets of the stream.
func (o *Output) View() *rules.View { return o.config().View }

func (o *Output) config() *Config { return &o.router.collections.config }

// Start is where the sink stood when the session began.
func (o *Output) Start() event.Position { return o.start.Position }

// Flush queues what was added, and waits while the queue is full. age is how old those changes are.
func (o *Output) Flush(ctx context.Context, age time.Duration) error {
	if o.filling == nil || len(o.filling.units) == 0 {
		return nil
	}
	o.builder.shared.change = nil // it may be large, and the last for a long time
	changedAt := time.Now().Add(-age)
	full := o.filling.seal()
	o.filling = nil
	if err := o.awaitRoom(ctx, full.size()); err != nil {
		o.Leave(err) // or later changes could be queued without these
		return unlessLeft(err)
	}
	o.queue.push(full, changedAt)
	return nil
}

// NotePage says that the rows of a copy's page, up to the position lastRow, have been flushed.
func (o *Output) NotePage(lastRow event.Position, progress checkpoint.CollectionProgress) {
	o.queue.notePage(queuedPage{lastRow: lastRow, progress: progress})
}

// Run publishes what is queued, in order, until the queue is closed and empty. If the output has left its group, it
// then returns the reason. After any other error, more may have been stored than was acknowledged; the next session
// finds that out from the sink's tail.
//
// When it returns, the writer is no longer in use, and Acknowledged is final.
func (o *Output) Run(ctx context.Context) error {
	err := o.publishAll(ctx)
	if !o.left.CompareAndSwap(nil, &err) && err == nil {
		err = *o.left.Load()
	}
	o.queue.abandon()
	writerIsGood := err == nil || errors.Is(err, ErrSlow)
	if !writerIsGood {
		o.end()
	}
	o.preparing <- struct{}{}
	o.end()
	if writerIsGood {
		return cmp.Or(o.prepareFailure, err)
	}
	return err
}

func (o *Output) publishAll(ctx context.Context) error {
	nextCheck := time.Now().Add(checkInterval)
	timer := time.NewTimer(checkInterval)
	defer timer.Stop()
	for {
		var err error
		units, open := o.queue.waiting()
		switch {
		case len(units) == 0 && !open:
			return nil
		case ctx.Err() != nil:
			return ctx.Err()
		case !time.Now().Before(nextCheck):
			err = o.check(ctx)
			nextCheck = time.Now().Add(checkInterval)
			timer.Reset(checkInterval)
		case len(units) > 0:
			err = o.publish(ctx, units)
		default:
			select {
			case <-o.queue.filled:
			case <-timer.C:
			case <-ctx.Done():
			}
		}
		if err != nil {
			return err
		}
	}
}

func (o *Output) check(ctx context.Context) error {
	if err := o.writer.Check(ctx); err != nil {
		return SinkError{Sink: o.name, Err: err}
	}
	o.monitor.Healthy()
	return nil
}

// publish makes one write, of as many of the units as suits the broker.
func (o *Output) publish(ctx context.Context, units []sink.Unit) error {
	if !o.leaseValid() {
		return ErrLeaseExpired
	}
	started := time.Now()
	ack, err := o.writer.Publish(ctx, units)
	if ack.Units > 0 {
		o.monitor.Published(units[:ack.Units], time.Since(started))
		o.queue.acknowledge(ack)
	}
	if err != nil {
		return SinkError{Sink: o.name, Err: err}
	}
	o.monitor.Healthy()
	return nil
}

// Acknowledged returns how far the sink has got. It is all that a checkpoint may say of it.
func (o *Output) Acknowledged() checkpoint.Acknowledged { return o.queue.acknowledged() }

// Buffered returns the bytes that wait for the sink.
func (o *Output) Buffered() int64 { return o.queue.used() }

// Age returns how long ago the oldest change that waits for the sink was made.
func (o *Output) Age() time.Duration { return o.queue.age() }

// Wait returns how long the oldest message that waits for the sink has been queued.
func (o *Output) Wait() time.Duration { return o.queue.wait() }
