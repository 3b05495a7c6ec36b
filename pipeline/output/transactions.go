package output

import (
	"context"
	"slices"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"tailrace/internal/event"
	"tailrace/internal/rawbson"
	"tailrace/internal/wire"
	"tailrace/pipeline/encode"
	"tailrace/sink"
)

// transactions counts the changes that one sink gets of each transaction at the present cluster time. There can be
// several only through mongos.
//
// Nothing of it is stored. A cursor starts at the beginning of a cluster time, so after a crash it brings all of a
// transaction again, and the changes that the sink already has are counted as they pass.
type transactions struct {
	open []*transaction
	// format is that of their bounds, once one has been needed.
	format *format
	// fields is memory for a change with its place in the transaction.
	fields rawbson.Scratch
}

type transaction struct {
	id     string
	counts []collectionCount
	total  int64
	// published says that the sink has one of its changes. The others may all have been skipped.
	published bool
}

type collectionCount struct {
	namespace event.Namespace
	count     int64
}

// of returns a change's transaction, which it opens if need be.
func (ts *transactions) of(change *event.Change) *transaction {
	at := slices.IndexFunc(ts.open, func(t *transaction) bool { return t.id == change.Transaction })
	if at < 0 {
		at = len(ts.open)
		ts.open = append(ts.open, &transaction{id: change.Transaction})
	}
	return ts.open[at]
}

// count returns how many changes of the transaction came before a change, in all and in its collection.
func (t *transaction) count(change *event.Change) (index, inCollection int64) {
	at := slices.IndexFunc(t.counts, func(c collectionCount) bool { return c.namespace == change.Namespace })
	if at < 0 {
		at = len(t.counts)
		t.counts = append(t.counts, collectionCount{namespace: change.Namespace})
	}
	t.total++
	t.counts[at].count++
	return t.total - 1, t.counts[at].count - 1
}

// isCounted reports whether a change is part of a transaction that the sink is told of.
func (o *Output) isCounted(change *event.Change) bool {
	return change.Transaction != "" && o.config().Transactions != "" && o.Takes(change)
}

// CountHeld counts a change that the sink already has, so that the rest of its transaction keeps its indexes and its
// total.
func (o *Output) CountHeld(change *event.Change) {
	if o.isCounted(change) {
		t := o.transactions.of(change)
		t.count(change)
		t.published = true
	}
}

// CountSkipped counts a change that the sink will never have, so that nobody takes the rest for the whole transaction.
func (o *Output) CountSkipped(change *event.Change) {
	if o.isCounted(change) {
		o.transactions.of(change).count(change)
	}
}

// inTransaction counts a change, and returns a copy that says where in its transaction it is.
func (o *Output) inTransaction(ctx context.Context, change *event.Change) (*event.Change, error) {
	t := o.transactions.of(change)
	index, inCollection := t.count(change)
	block := bsoncore.NewDocumentBuilder().AppendString("id", change.Transaction).AppendInt64("index", index)
	if o.router.collections.of(change.Namespace).format.name == wire.Debezium {
		block.AppendInt64(encode.IndexInCollection, inCollection)
	}
	place := block.Build()

	own := *change
	own.Fields = append(o.transactions.fields.WithRoom(len(change.Fields)), change.Fields...)
	own.Fields = bsoncore.AppendDocumentElement(own.Fields, encode.TransactionField, place)
	o.transactions.fields.Keep(own.Fields)
	if own.Leave != nil {
		own.Leave = new(*own.Leave)
		own.Leave.Fields = bsoncore.AppendDocumentElement(slices.Clip(own.Leave.Fields), encode.TransactionField, place)
	}
	if t.published || o.config().Forms.Format.Default != wire.Debezium {
		return &own, nil
	}
	begin := transactionMessage(event.TransactionBegin, change.Transaction, change.Position, change.Namespace)
	begin.Order = event.OrderOfBegin(change.Order)
	return &own, o.toTransactions(ctx, begin)
}

// EndTransactions adds the end of each open transaction, unless the sink has those. They make one unit, at the end of
// their cluster time.
func (o *Output) EndTransactions(ctx context.Context, at event.Position, order string) error {
	open := slices.DeleteFunc(o.transactions.open, func(t *transaction) bool { return !t.published })
	o.transactions.open = nil
	if len(open) == 0 || o.Holds(at) {
		return nil
	}
	o.router.begin()
	var end *event.Change
	for _, t := range open {
		end = t.end(at)
		end.Order = order
		if err := o.toTransactions(ctx, end); err != nil {
			return unlessLeft(err)
		}
	}
	return unlessLeft(o.addUnit(ctx, end))
}

func (t *transaction) end(at event.Position) *event.Change {
	end := transactionMessage(event.TransactionEnd, t.id, at, t.counts[0].namespace)
	counts := bsoncore.NewArrayBuilder()
	for _, c := range t.counts {
		name := bsoncore.NewDocumentBuilder().AppendString("db", c.namespace.DB).
			AppendString("coll", c.namespace.Collection).Build()
		entry := bsoncore.NewDocumentBuilder().AppendDocument("ns", name).AppendInt64("count", c.count)
		counts.AppendDocument(entry.Build())
	}
	end.Fields = bsoncore.AppendInt64Element(end.Fields, "count", t.total)
	end.Fields = bsoncore.AppendArrayElement(end.Fields, "collections", counts.Build())
	return end
}

// transactionMessage is about the first collection that a transaction has changed, whose consumers hear if it is lost.
func transactionMessage(op event.Op, id string, at event.Position, first event.Namespace) *event.Change {
	seconds, increment := at.Time.Split()
	fields := bsoncore.AppendStringElement(nil, "operationType", string(op))
	fields = bsoncore.AppendTimestampElement(fields, "clusterTime", seconds, increment)
	fields = bsoncore.AppendTimeElement(fields, "wallTime", at.Time.Wall())
	block := bsoncore.NewDocumentBuilder().AppendString("id", id).Build()
	return &event.Change{
		Position:    at,
		ID:          derivedID(at.Time.Hex()+id, string(op)),
		Op:          op,
		Namespace:   first,
		Transaction: id,
		Fields:      bsoncore.AppendDocumentElement(fields, encode.TransactionField, block),
	}
}

func (o *Output) toTransactions(ctx context.Context, change *event.Change) error {
	config := o.config()
	if o.transactions.format == nil {
		o.transactions.format = new(config.newFormat(config.Forms.OfTransactions()))
	}
	return o.router.add(ctx, delivery{
		change:      change,
		format:      o.transactions.format,
		target:      sink.Target{Namespace: sink.Meta, Topic: config.Transactions},
		destination: config.Transactions,
	})
}
