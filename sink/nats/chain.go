package nats

import (
	"context"
	"strconv"

	"github.com/nats-io/nats.go"

	"tailrace/sink"
)

// writeChain stores the pending messages as a fast-ingest batch (NATS 2.14),
// which the server writes as it arrives and abandons at the first failure. Each
// message expects the sequence of the one before, so it is stored directly after
// that one or not at all. Without the abandoning, a rival's message could take
// the place of a failed one, and let the rest through.
//
// A fault can leave the start of a chain in the stream. readTail finds those
// messages, and they are not sent again.
func (w *exactWriter) writeChain(ctx context.Context, units []sink.Unit) error {
	inbox := w.nats.Conn.NewInbox()
	replies, err := w.nats.Conn.SubscribeSync(inbox + ".>")
	if err != nil {
		return err
	}
	defer replies.Unsubscribe() //nolint:errcheck // it fails only on a closed connection

	// The reply subject is <inbox>.<messages per report>.<gap mode>.<number>.<step>.$FI,
	// and the inbox's last token is the batch's id.
	const start, add, commit = ".0.$FI", ".1.$FI", ".2.$FI"
	prefix := inbox + "." + strconv.Itoa(maxBatchMessages) + ".fail."
	out := &nats.Msg{Header: nats.Header{}}
	for i, m := range w.pending {
		step := add
		switch i {
		case 0:
			step = start
			// So that no run of messages without a position outgrows one chain.
			if unit := unitEndingIn(units, m); unit != nil {
				w.setPosition(out.Header, unit.Position)
			}
		case len(w.pending) - 1:
			step = commit
			w.setPosition(out.Header, units[len(units)-1].Position)
		}
		w.fill(out, m)
		expect(out.Header, w.sequence+uint64(i))
		out.Reply = prefix + strconv.Itoa(i+1) + step
		if err := w.nats.Conn.PublishMsg(out); err != nil {
			return err
		}
		if i == 0 {
			out.Header = nats.Header{}
		}
	}
	for {
		msg, err := replies.NextMsgWithContext(ctx)
		if err != nil {
			return err
		}
		r, err := parseReply(msg)
		if err != nil {
			return err
		}
		if r.Type != "ack" {
			return w.acknowledge(r)
		}
	}
}

func unitEndingIn(units []sink.Unit, m *sink.Message) *sink.Unit {
	for i := range units {
		if messages := units[i].Messages; &messages[len(messages)-1] == m {
			return &units[i]
		}
	}
	return nil
}
