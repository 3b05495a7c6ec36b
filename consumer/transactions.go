package consumer

import (
	"context"
	"slices"
)

// Transaction is changes that MongoDB made as one. Any other change, and a gap or a marker, is one by itself.
type Transaction struct {
	// ID is empty for a change outside any transaction.
	ID      string
	Changes []*Change
	// Incomplete says that some of its changes will never come, as after a gap.
	Incomplete bool
}

// TransactionHandler does the work for one transaction, and must have made that durable when it returns nil.
type TransactionHandler func(ctx context.Context, transaction Transaction) error

// RunTransactions is [Run] for a sink with transactions = true. It calls handle for one whole transaction after
// another, in the stream's order, and holds each in memory until then. One instance does the work, and any others stand
// by. After a crash the last few transactions can come again, each of them whole.
//
// Through mongos, each shard's part of a transaction comes by itself, with the same ID.
func RunTransactions(ctx context.Context, source Source, handle TransactionHandler, opts Options) error {
	return consume(ctx, source, opts, func(ctx context.Context, fail context.CancelCauseFunc) Receiver {
		a := &assembler{ctx: ctx, fail: fail, handle: handle, opts: opts}
		return Receiver{Serial: true, Deliver: a.deliver, Drain: func() {}}
	})
}

// assembler collects the transactions that arrive over one connection.
//
// It acknowledges only between transactions. As an ack covers all that came before it, a crash never leaves a part of
// one behind.
type assembler struct {
	ctx    context.Context
	fail   context.CancelCauseFunc
	handle TransactionHandler
	opts   Options
	// open has those whose end has not come. There are several only if shards commit at the same cluster time.
	open []*Transaction
}

func (a *assembler) deliver(d Delivery) {
	c := d.Change
	var ready []*Transaction
	switch {
	case c.Transaction == nil && c.Op.wholeCollection() && c.Op != Drop && c.Op != Rename,
		c.Op == Snapshot && !a.hasHadGap():
		// A marker or a row can come in the middle of a transaction, and says nothing of its end.
		ready = []*Transaction{{Changes: []*Change{c}}}
	case c.Transaction == nil:
		ready = append(a.abandonedBy(c), &Transaction{Changes: []*Change{c}})
	case c.Op == TransactionEnd:
		ready = a.end(c.Transaction)
	default:
		ready = a.abandonedBy(c)
		a.add(c)
	}
	for _, t := range a.open {
		t.Incomplete = t.Incomplete || c.Op == Gap // until its end shows otherwise
	}
	for _, t := range ready {
		if !a.call(d, *t) {
			return
		}
	}
	if len(a.open) > 0 || a.ctx.Err() != nil {
		return
	}
	if err := d.Ack(); err != nil {
		a.fail(err)
	}
}

// hasHadGap reports whether an open transaction may never end. The rows of the repair must not wait for that.
func (a *assembler) hasHadGap() bool {
	return slices.ContainsFunc(a.open, func(t *Transaction) bool { return t.Incomplete })
}

func (a *assembler) indexOf(id string) int {
	return slices.IndexFunc(a.open, func(t *Transaction) bool { return t.ID == id })
}

func (a *assembler) add(c *Change) {
	at := a.indexOf(c.Transaction.ID)
	if at < 0 {
		a.open = append(a.open, &Transaction{ID: c.Transaction.ID, Changes: []*Change{c}})
		return
	}
	t := a.open[at]
	// A sink that delivers at least once can repeat some.
	if c.Order > t.Changes[len(t.Changes)-1].Order {
		t.Changes = append(t.Changes, c)
	}
}

// end returns the transaction, unless none of its changes has come.
func (a *assembler) end(ref *TransactionRef) []*Transaction {
	at := a.indexOf(ref.ID)
	if at < 0 {
		return nil
	}
	t := a.open[at]
	a.open = slices.Delete(a.open, at, at+1)
	// The leave of a document that moves has the index of its change.
	indexes := map[Int]bool{}
	for _, c := range t.Changes {
		indexes[c.Transaction.Index] = true
	}
	t.Incomplete = len(indexes) < ref.Count
	return []*Transaction{t}
}

// abandonedBy returns the open transactions of another cluster time than a change's. Their ends would have come by now.
func (a *assembler) abandonedBy(c *Change) (abandoned []*Transaction) {
	const timeDigits = 16
	clusterTime := func(c *Change) string { return c.ID[:min(len(c.ID), timeDigits)] }
	a.open = slices.DeleteFunc(a.open, func(t *Transaction) bool {
		t.Incomplete = clusterTime(t.Changes[0]) != clusterTime(c)
		if t.Incomplete {
			abandoned = append(abandoned, t)
		}
		return t.Incomplete
	})
	return abandoned
}

// call reports whether the transaction is handled. If not, the connection ends, and it comes again.
func (a *assembler) call(last Delivery, t Transaction) bool {
	if a.ctx.Err() != nil || !last.Claim() {
		a.fail(nil)
		return false
	}
	ctx, cancel := last.whileHeld(a.ctx)
	defer cancel()
	a.opts.logGap(t.Changes[0])
	err := a.handle(ctx, t)
	if err != nil && ctx.Err() == nil {
		a.fail(handlerError{err})
	} else if err != nil {
		a.fail(nil)
	}
	return err == nil
}
