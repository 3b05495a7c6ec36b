package kafka

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"sync"
	"time"
	"unsafe"

	"github.com/twmb/franz-go/pkg/kgo"

	kafkaconn "tailrace/internal/conn/kafka"
	"tailrace/internal/event"
	"tailrace/internal/wire"
	"tailrace/sink"
)

// recordRoom bounds a batch's framing, and all headers but the namespace.
const recordRoom = 512

// writer is an open sink.
type writer struct {
	opts   Options
	client *kafkaconn.Conn
	topics *topicAdmin
	stamp  sink.Stamper
	// name is from Options.writerName.
	name string
	// names, pace and refuted are the Sink's.
	names   *names
	pace    *pace
	refuted map[partitionID]partitionEnd

	// positions is the topic of the stamps and the ledger, and sequence the offset after our newest record there.
	positions topic
	sequence  int64
	ledger    *ledger
	// marked has the steps that this call of Open has taken against hanging transactions.
	marked map[marking]bool
	// unexamined has the topics in which Open could not look for them, and why.
	unexamined map[string]error
	// lossesReported says that Open has reported losses, which the next batch clears.
	lossesReported bool
	warnedOfSpread bool
	// unchecked has the topics that Check has still to look at in this round.
	unchecked []string
	// patience is how long the write under way waits for a sign of life.
	patience time.Duration
	// lastCommit is when the last commit was sent. It and cannotDescribe are for awaitLastCommit.
	lastCommit     time.Time
	cannotDescribe bool

	// mu guards routes, as Prepare may run beside Publish.
	mu     sync.Mutex
	routes map[sink.Target]route

	// records and headers are used again for each batch.
	records []kgo.Record
	headers []kgo.RecordHeader
}

// route is the part of a record that its collection decides.
type route struct {
	topic     topic
	namespace []byte
}

// Prepare implements sink.Writer. It creates the topic if that is missing.
func (w *writer) Prepare(ctx context.Context, to sink.Target) (sink.Limit, error) {
	ns := to.Namespace
	t, shared, err := w.topicOf(ctx, to)
	if err != nil {
		return sink.Limit{}, err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.routes[to] = route{topic: t, namespace: []byte(wire.NamespaceHeader(ns))}
	return sink.Limit{
		Bytes:    t.maxBytes - recordRoom - len(w.name) - sink.NamespaceRoom(ns),
		Shared:   shared,
		Topic:    t.name,
		Setting:  keyMaxBytes + " of the topic " + t.name,
		InPieces: true,
		Large:    wire.Ref{Topic: w.opts.largeTopic()},
	}, nil
}

// topicOf finds or creates a target's topic, and says whether other namespaces may share it.
func (w *writer) topicOf(ctx context.Context, to sink.Target) (t topic, shared bool, err error) {
	if to.Namespace == sink.Meta {
		t, err = w.topics.ensure(ctx, cmp.Or(to.Topic, w.opts.metaTopic()), metaSpec)
		return t, true, err
	}
	name, shared, err := w.names.claim(to)
	if err != nil {
		return topic{}, false, err
	}
	t, err = w.topics.ensure(ctx, name, w.opts.collectionSpec(to.Namespace))
	if err != nil {
		return topic{}, false, err
	}
	return t, shared, w.opts.checkTable(t)
}

func (w *writer) route(m *sink.Message) route {
	w.mu.Lock()
	defer w.mu.Unlock()
	if m.Meta {
		own := w.routes[sink.Target{Namespace: sink.Meta, Topic: m.Destination}]
		return route{topic: own.topic, namespace: []byte(wire.NamespaceHeader(m.Namespace))}
	}
	return w.routes[sink.Target{Namespace: m.Namespace, Topic: m.Destination}]
}

// Close implements sink.Writer. The next Open aborts an open transaction.
func (w *writer) Close() { w.client.Close() }

// Publish implements sink.Writer.
//
// Exactly once, the messages, their entries in the ledger and their stamp are one transaction, so readers of committed
// records see all or none. At least once, the stamp names a position from before these units, and a restart sends them
// again.
func (w *writer) Publish(ctx context.Context, units []sink.Unit) (sink.Ack, error) {
	b := w.pace.take(units)
	w.patience = w.pace.patience(b)
	started := time.Now()
	if err := w.transact(ctx, func(ctx context.Context) error { return w.write(ctx, b.units) }); err != nil {
		return sink.Ack{}, w.slowDown(b, err)
	}
	w.pace.published(b, time.Since(started))
	clear(w.records)
	clear(w.headers)
	return sink.Ack{Units: len(b.units), Sequence: uint64(w.sequence)}, nil
}

// write sends the messages, and then what their acknowledgements add to the ledger, with the stamp.
func (w *writer) write(ctx context.Context, units []sink.Unit) error {
	if w.lossesReported {
		w.ledger.clearLosses()
		w.lossesReported = false
	}
	w.records = w.records[:0]
	w.headers = w.headers[:0]
	for m := range sink.Messages(units) {
		if err := w.add(ctx, m); err != nil {
			return err
		}
	}
	if _, err := w.store(ctx, w.records); err != nil {
		return err
	}
	position := sink.Before(units)
	if w.opts.Delivery == sink.ExactlyOnce {
		position = units[len(units)-1].Position
	}
	return w.writePosition(ctx, w.opts.Pipeline, []byte(w.stamp(position)))
}

// store sends records, enters them in the ledger, and says where they landed.
func (w *writer) store(ctx context.Context, records []kgo.Record) (map[partitionID]span, error) {
	if err := w.checkExamined(records); err != nil {
		return nil, err
	}
	acked, err := w.send(ctx, records)
	if err := cmp.Or(w.checkLanding(acked), err); err != nil {
		return nil, err
	}
	return acked, w.enter(ctx, acked)
}

// add makes the records of one message.
func (w *writer) add(ctx context.Context, m *sink.Message) error {
	r := w.route(m)
	w.addTenant(r.topic.name, m.Namespace)
	firstHeader := len(w.headers)
	header := func(key, value string) {
		uncopied := unsafe.Slice(unsafe.StringData(value), len(value)) // the client only reads it
		w.headers = append(w.headers, kgo.RecordHeader{Key: key, Value: uncopied})
	}
	header(wire.HeaderID, m.ID)
	header(wire.HeaderOp, string(m.Op))
	w.headers = append(w.headers, kgo.RecordHeader{Key: wire.HeaderNamespace, Value: r.namespace})
	header(wire.HeaderContentType, m.ContentType)
	header(wire.HeaderFormat, string(m.Format))
	header(wire.HeaderOrder, m.Order)
	if w.name != "" {
		header(wire.HeaderWriter, w.name)
	}
	for _, h := range m.Headers {
		header(h.Name, h.Value)
	}
	if m.ContentType == wire.ContentCloudEvents && m.Body != nil {
		header("content-type", m.ContentType) // the CloudEvents binding spells it so
	}
	if m.Large != nil {
		offset, err := w.storeLarge(ctx, m.Large, r.topic)
		if err != nil {
			return err
		}
		w.addTenant(w.opts.largeTopic(), m.Namespace)
		header(wire.HeaderRef, m.Large.Name)
		header(wire.HeaderRefOffset, strconv.FormatInt(offset, 10))
	}
	headers := w.headers[firstHeader:]
	record := kgo.Record{Topic: r.topic.name, Partition: byKey, Key: m.Key, Value: m.Body, Headers: headers}
	if m.Pinned {
		record.Partition = m.Partition
	} else if w.opts.Table && !m.Meta && m.Key != nil {
		record.Partition = w.partitionInTable(r.topic, &record)
	}
	if m.Document != 0 || m.Op.OfTransaction() {
		w.records = append(w.records, record)
		return nil
	}
	// What concerns the whole collection goes to every partition that there is now.
	now, err := w.topics.locate(ctx, r.topic.name)
	if now.partitions > r.topic.partitions {
		return fmt.Errorf("the topic %s has gained partitions, which takes a new connection", now.name)
	}
	for partition := range now.partitions {
		record.Partition = int32(partition)
		w.records = append(w.records, record)
	}
	return w.client.Explain("look up the topic "+r.topic.name, err)
}

// addTenant passes over a message that is about no collection: a gap, which the checkpoint still has.
func (w *writer) addTenant(topic string, ns event.Namespace) {
	if ns != sink.Meta {
		w.ledger.addTenant(tenant{topic, ns})
	}
}
