package natsqueue

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	natsconn "tailrace/internal/conn/nats"
	"tailrace/internal/event"
	"tailrace/internal/fault"
	"tailrace/internal/queue"
	"tailrace/internal/read"
	"tailrace/internal/retry"
)

// prefetch is how many messages one fetch asks for.
const prefetch = 64

func (r *reader) consume(ctx context.Context, ready func(), deliver func(queue.Delivery)) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	unbind := context.AfterFunc(r.holding, func() { cancel(r.whyReleased()) })
	defer unbind()
	durable, err := r.subscribe(ctx)
	if err != nil {
		return err
	}
	ready()
	if r.subscription.Ordered {
		if err := r.lease.acquire(ctx); err != nil {
			return cmp.Or(context.Cause(ctx), err)
		}
		r.startDuty(time.Second, leaseTTL, r.lease.renew)
	}
	if err := r.marks.advance(ctx); err != nil {
		return err
	}
	r.startDuty(ackWait/3, ackWait, func(context.Context) error { return r.messages.tellAll(replyInProgress) })
	r.startDuty(time.Second, natsconn.BehindAPull, r.marks.advance)
	if r.subscription.Ordered {
		if err := r.takeOver(ctx, durable, deliver); err != nil {
			return cmp.Or(context.Cause(ctx), err)
		}
	}

	fetched := make(chan *nats.Msg, prefetch)
	go func() {
		defer close(fetched)
		pass := func(msg *nats.Msg) { fetched <- msg }
		for ctx.Err() == nil {
			if err := r.fetch(ctx, durable, pass); err != nil {
				cancel(err)
			}
		}
	}()
	for msg := range fetched {
		if ctx.Err() != nil {
			continue // the fetcher must not be left blocked, and Close hands the message back
		}
		meta, _ := msg.Metadata() // hold has read it
		err := r.deliver(ctx, meta.Sequence.Stream, msg, deliver)
		if err := cmp.Or(err, r.checkRoom(durable, meta.Sequence.Stream)); err != nil {
			cancel(err)
		}
	}
	return context.Cause(ctx)
}

// checkRoom fails if a serial service has been given all that the server lets it hold, and still waits for more.
func (r *reader) checkRoom(durable jetstream.Consumer, delivered uint64) error {
	most := durable.CachedInfo().Config.MaxAckPending
	if !r.subscription.IsSerial() || most <= 0 || r.messages.count() < most ||
		slices.Max(r.messages.sequences()) != delivered {
		return nil
	}
	return fault.Fatalf("a transaction has more than the %d messages that NATS lets a consumer hold", most).
		Fixf("raise the max_ack_pending of the server or the account")
}

func (r *reader) whyReleased() error {
	cause := context.Cause(r.holding)
	if errors.Is(cause, context.Canceled) {
		return errors.New("the connection to NATS was closed")
	}
	return cause
}

// startDuty runs duty at intervals until the queue is closed, and lets go of everything if it fails.
func (r *reader) startDuty(interval, timeout time.Duration, duty func(context.Context) error) {
	r.duties.Go(func() {
		for retry.Sleep(r.holding, interval) {
			ctx, cancel := context.WithTimeout(r.conn.Lifetime(), timeout)
			// Close waits for a duty that is under way, but not for long.
			unbind := context.AfterFunc(r.holding, func() { time.AfterFunc(leaseTTL, cancel) })
			if err := duty(ctx); err != nil {
				r.release(err)
			}
			unbind()
			cancel()
		}
	})
}

// takeOver makes the lease's holder the only reader, and delivers what earlier ones left undone, in order.
//
// The lease is not enough. What an earlier reader held comes back only after its ackWait, and newer messages come
// first, so delivering as they arrive would reorder a document's changes. So nothing is delivered until every message
// that is not acknowledged is held here, and no other reader's fetch is waiting.
func (r *reader) takeOver(ctx context.Context, durable jetstream.Consumer, deliver func(queue.Delivery)) error {
	for !r.soleReader.Load() {
		info, err := durable.Info(ctx)
		if err != nil {
			return r.conn.Explain("look up the consumer "+r.durable, err)
		}
		if info.NumAckPending <= r.messages.count() && info.NumWaiting == 0 {
			r.delivered.Store(info.Delivered.Consumer)
			r.soleReader.Store(true)
		} else if err := r.fetch(ctx, durable, func(*nats.Msg) {}); err != nil {
			return err
		}
	}
	// They may be too many for memory, so each is read again.
	for _, sequence := range r.messages.sequences() {
		err := r.deliver(ctx, sequence, nil, deliver)
		if err := cmp.Or(ctx.Err(), err, r.checkRoom(durable, sequence)); err != nil {
			return err
		}
	}
	return nil
}

// fetch asks for one batch, and passes on each message that is not held already. All are held, and so renewed, as they
// arrive, however long pass takes.
func (r *reader) fetch(ctx context.Context, durable jetstream.Consumer, pass func(*nats.Msg)) error {
	fresh := make(chan *nats.Msg, prefetch)
	var err error
	go func() {
		defer close(fresh)
		// The pull outlasts ctx, so that Close can hand back what was on its way.
		err = r.conn.Pull(r.holding, durable, prefetch, func(msg *nats.Msg) error { return r.hold(msg, fresh) })
	}()
	for msg := range fresh {
		pass(msg)
	}
	if errors.Is(err, nats.ErrNoResponders) {
		return fmt.Errorf("the consumer %s does not answer", r.durable)
	}
	return cmp.Or(context.Cause(r.holding), r.conn.Explain("read the consumer "+r.durable, err), context.Cause(ctx))
}

// hold sends a message that is new here to fresh, which has room for the whole batch.
func (r *reader) hold(msg *nats.Msg, fresh chan<- *nats.Msg) error {
	meta, err := msg.Metadata()
	if err != nil {
		return err
	}
	previous := r.delivered.Swap(meta.Sequence.Consumer)
	skipped := previous != 0 && meta.Sequence.Consumer != previous+1
	if skipped && r.soleReader.Load() {
		err := errors.New("a message went to another reader, or missing on its way")
		r.release(err)
		return err
	}
	if isNew := r.messages.add(meta.Sequence.Stream, msg.Reply); isNew {
		fresh <- msg
	}
	return nil
}

// deliver passes on a message that is held. msg is nil if its body was not kept.
func (r *reader) deliver(
	ctx context.Context,
	sequence uint64,
	msg *nats.Msg,
	deliver func(queue.Delivery),
) (err error) {
	d := queue.Delivery{Claim: claim{reader: r, sequence: sequence}}
	if msg == nil {
		d.Message, err = d.Reread(ctx)
	} else {
		d.Message = r.stream.Message(msg.Subject, msg.Header, msg.Data)
		if r.subscription.Filter.Match(d.Message) {
			err = r.stream.Resolve(ctx, &d.Message)
		}
	}
	// A message that is gone is left empty, so no filter wants it. If it has expired, markKeeper records the gap.
	if err != nil && !errors.Is(err, read.ErrOvertaken) && !errors.Is(err, read.ErrErased) {
		return err
	}
	if r.subscription.Service != nil {
		// A mirror sweeps at a snapshot's end, and must have heard by then of any rows that have expired.
		if d.Message.Op == event.SnapshotEnd {
			if err := r.marks.advance(ctx); err != nil {
				return err
			}
		}
		r.telling.Lock()
		defer r.telling.Unlock()
	}
	wanted := r.subscription.Filter.Match(d.Message) && sequence > r.expired
	if r.subscription.IsSerial() && !r.noteSerial(sequence, wanted) {
		return nil
	}
	if !wanted {
		return d.Done(false)
	}
	deliver(d)
	return nil
}

// noteSerial notes the last message that a serial service is given. It reports false for an unwanted one that must not
// be acknowledged yet, as its ack would also cover earlier ones that are not done. The ack of a later one covers it.
func (r *reader) noteSerial(sequence uint64, wanted bool) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if wanted {
		r.unacknowledged = sequence
	}
	return wanted || r.unacknowledged == 0
}
