package nats

import (
	"context"
	"encoding/json"
	"fmt"
	"strconv"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/nats-io/nuid"

	"tailrace/internal/conn"
	"tailrace/internal/event"
	"tailrace/sink"
)

const (
	headerBatchID       = "Nats-Batch-Id"
	headerBatchSequence = "Nats-Batch-Sequence"
	headerBatchCommit   = "Nats-Batch-Commit"

	codeBatchTooLarge = 10199

	// A stream with one replica stages each batch in a file of its own, and
	// syncs it. Up to this many messages are stored sooner one at a time.
	fewMessages = 16
)

// atomicWriter delivers exactly once. It has one write in flight, which is
// stored whole or not at all, and only if the stream's last sequence is the
// expected one. The last message carries the position.
type atomicWriter struct {
	*writer
	// stored holds messages that are in the stream though no position says so.
	stored      map[messageKey]struct{}
	maxMessages int
	stagesFiles bool
	messages    []*sink.Message
}

func newAtomicWriter(w *writer, stored map[messageKey]struct{}) *atomicWriter {
	return &atomicWriter{
		writer: w, stored: stored, maxMessages: maxBatchMessages,
		stagesFiles: w.config.Replicas == 1 && w.config.Storage == jetstream.FileStorage,
	}
}

// Publish implements sink.Writer.
func (w *atomicWriter) Publish(ctx context.Context, units []sink.Unit) (sink.Receipt, error) {
	defer w.nats.Bind(ctx)()
	if w.stagesFiles && len(units) <= fewMessages {
		units = units[:1]
	}
	units = leading(units, w.maxMessages)
	if err := w.storeLarge(ctx, units); err != nil {
		return sink.Receipt{}, err
	}
	for {
		err := w.write(ctx, units)
		if err == nil {
			return sink.Receipt{Units: len(units), Sequence: w.sequence}, nil
		}
		code := conn.JetStreamCode(err)
		if code == 0 || conn.WrongSequence(err) || len(units) == 1 {
			return sink.Receipt{}, w.explain(err)
		}
		// The server refused the batch. A smaller one may fit in what room is
		// left, and a single message is refused with the real reason.
		units = units[:len(units)/2]
		if code == codeBatchTooLarge {
			w.maxMessages = len(units)
		}
	}
}

func (w *atomicWriter) write(ctx context.Context, units []sink.Unit) error {
	defer func() { clear(w.messages) }()
	w.messages = w.messages[:0]
	for i := range units {
		for j := range units[i].Messages {
			if m := &units[i].Messages[j]; !w.isStored(m) {
				w.messages = append(w.messages, m)
			}
		}
	}
	if len(w.messages) == 0 {
		return nil
	}
	return w.commit(ctx, w.messages, units[len(units)-1].Position)
}

func (w *atomicWriter) isStored(m *sink.Message) bool {
	if len(w.stored) == 0 {
		return false
	}
	_, ok := w.stored[messageKey{m.ID, w.route(m).namespace[0]}]
	return ok
}

// commit speaks the atomic batch protocol itself, in order to use one header
// map for all messages. A single message is atomic without it.
func (w *atomicWriter) commit(ctx context.Context, messages []*sink.Message, end event.Position) error {
	out := &nats.Msg{Header: nats.Header{}}
	out.Header.Set(jetstream.ExpectedLastSeqHeader, strconv.FormatUint(w.sequence, 10))
	last := len(messages) - 1
	if last > 0 {
		out.Header.Set(headerBatchID, nuid.Next())
		for i, m := range messages[:last] {
			w.fill(out, m)
			setHeader(out.Header, headerBatchSequence, strconv.Itoa(i+1))
			if err := w.nats.Conn.PublishMsg(out); err != nil {
				return err
			}
			if i == 0 {
				out.Header.Del(jetstream.ExpectedLastSeqHeader)
			}
		}
		out.Header.Set(headerBatchSequence, strconv.Itoa(last+1))
		out.Header.Set(headerBatchCommit, "1")
	}
	w.fill(out, messages[last])
	w.setPosition(out.Header, end)

	ctx, cancel := context.WithTimeout(ctx, conn.NATSTimeout)
	defer cancel()
	reply, err := w.nats.Conn.RequestMsgWithContext(ctx, out)
	if err != nil {
		return err
	}
	return w.acknowledge(reply.Data, len(messages))
}

func (w *atomicWriter) acknowledge(reply []byte, messages int) error {
	var ack struct {
		jetstream.PubAck
		Error *jetstream.APIError `json:"error"`
	}
	want := w.sequence + uint64(messages)
	if json.Unmarshal(reply, &ack) == nil && ack.Error != nil {
		return ack.Error
	}
	if ack.Stream != w.opts.Stream || ack.Sequence != want {
		return fmt.Errorf("the reply is not the stream's acknowledgement of sequence %d", want)
	}
	w.sequence = want
	return nil
}
