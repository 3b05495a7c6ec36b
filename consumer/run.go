package consumer

import (
	"context"
	"sync"

	"golang.org/x/sync/semaphore"
)

// Handler does the work for one change, and must have made that durable when it returns nil.
type Handler func(ctx context.Context, change *Change) error

// Run calls handle for each change until ctx ends, and then returns nil.
//
// One document's changes are handled one at a time and in order, while those of others go on beside them. What
// concerns a whole collection, a gap included, is handled alone: after all earlier changes, and before any later one.
//
// Run waits out the faults of the broker that may pass. It returns an error that needs a person, or the first one of a
// handler. That change is not acknowledged, so the next run begins with it.
func Run(ctx context.Context, source Source, handle Handler, opts Options) error {
	const defaultConcurrency = 16
	if opts.Concurrency <= 0 {
		opts.Concurrency = defaultConcurrency
	}
	return consume(ctx, source, opts, func(ctx context.Context, fail context.CancelCauseFunc) Receiver {
		r := &runner{
			ctx:    ctx,
			fail:   fail,
			handle: handle,
			opts:   opts,
			room:   semaphore.NewWeighted(heldBytes),
			slots:  semaphore.NewWeighted(int64(opts.Concurrency)),
			lanes:  map[string][]Delivery{},
		}
		return Receiver{Deliver: r.deliver, Drain: r.working.Wait}
	})
}

// These bound the changes that are held. Each counts as at least its share of the bytes, which bounds their number.
const (
	heldBytes   = 32 << 20
	heldChanges = 1000
)

// runner handles the changes that arrive over one connection.
type runner struct {
	ctx    context.Context
	fail   context.CancelCauseFunc
	handle Handler
	opts   Options
	// room counts the bytes of the changes that are held, and slots the handlers under way.
	room, slots *semaphore.Weighted
	working     sync.WaitGroup

	mu sync.Mutex
	// lanes has each document's changes that are not done, oldest first.
	lanes map[string][]Delivery
}

func sizeOf(d Delivery) int64 {
	return int64(min(max(len(d.Change.JSON), heldBytes/heldChanges), heldBytes))
}

func (r *runner) deliver(d Delivery) {
	if d.Change.Op.wholeCollection() {
		r.working.Wait()
		r.work(d)
		return
	}
	if r.room.Acquire(r.ctx, sizeOf(d)) != nil {
		return
	}
	document := d.Change.Namespace.String() + "\x00" + d.Change.DocumentID()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.lanes[document] = append(r.lanes[document], d)
	if len(r.lanes[document]) == 1 {
		r.working.Go(func() { r.workThrough(document, d) })
	}
}

// workThrough empties a document's lane.
//
// A change waits until the broker has confirmed the ack of the one before it. If it waited only for that one's handler,
// a crash could lose the ack, and the earlier change would be delivered again after the later one.
func (r *runner) workThrough(document string, d Delivery) {
	for more := true; more; {
		r.work(d)
		r.room.Release(sizeOf(d))
		d, more = r.next(document)
	}
}

func (r *runner) next(document string) (Delivery, bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	lane := r.lanes[document]
	lane[0] = Delivery{}
	if len(lane) == 1 {
		delete(r.lanes, document)
		return Delivery{}, false
	}
	r.lanes[document] = lane[1:]
	return lane[1], true
}

// work handles and acknowledges one change. If it cannot, then either the connection ends, or the change has gone to
// another instance together with its document's later ones. So none of those overtakes it.
func (r *runner) work(d Delivery) {
	if r.slots.Acquire(r.ctx, 1) != nil {
		return
	}
	handled := r.ctx.Err() == nil && d.Claim() && r.call(d)
	r.slots.Release(1)
	if !handled {
		return
	}
	if err := d.Ack(); err != nil && d.Held.Err() == nil {
		r.fail(err)
	}
}

func (r *runner) call(d Delivery) bool {
	ctx, cancel := d.whileHeld(r.ctx)
	defer cancel()
	r.opts.logGap(d.Change)
	err := r.handle(ctx, d.Change)
	if err != nil && ctx.Err() == nil {
		r.fail(handlerError{err})
	}
	return err == nil
}
