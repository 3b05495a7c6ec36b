package nats

import (
	"context"
	"strconv"

	"github.com/nats-io/nats.go"

	"tailrace/internal/event"
	"tailrace/sink"
)

// rowsPerStamp is how many rows of a snapshot share one stamp in a fast batch.
const rowsPerStamp = 50

// stampIsDue reports whether the unit at an index of a fast batch carries a stamp.
func stampIsDue(unit *sink.Unit, index int) bool {
	return unit.Messages[0].Op != event.Snapshot || index%rowsPerStamp == 0
}

// A fast batch is steered by its reply subjects: <inbox>.<messages per report>.<gap mode>.<number>.<step>.$FI. The
// inbox's last token is the batch's id. These are the endings for each step.
const (
	stepStart  = ".0.$FI"
	stepAdd    = ".1.$FI"
	stepCommit = ".2.$FI"
)

// writeFastBatch stores the pending messages as a fast batch, which NATS 2.14 calls fast ingest.
//
// The server stores each message as it arrives, and abandons the batch at the first failure. Each message expects the
// sequence of the one before, so it is stored directly after that one or not at all. The expectation alone would not
// do: a rival's message could take the place of a failed one, and let the rest through.
//
// A fault can leave just the start of the batch in the stream, so every message that ends a unit carries that unit's
// stamp. Rows of a snapshot may repeat, so only some of them carry one.
func (p *exactPublisher) writeFastBatch(ctx context.Context, reportEvery int) error {
	core := p.stream.conn.Core
	inbox := core.NewInbox()
	replies, err := core.SubscribeSync(inbox + ".>")
	if err != nil {
		return err
	}
	defer replies.Unsubscribe() //nolint:errcheck // it fails only on a closed connection

	prefix := inbox + "." + strconv.Itoa(reportEvery) + ".fail."
	out := &nats.Msg{Header: nats.Header{}}
	for i, m := range p.pending {
		last := i == len(p.pending)-1
		step := stepAdd
		if i == 0 {
			step = stepStart
		} else if last {
			step = stepCommit
		}
		p.format.fill(out, m.message)
		expectLastSequence(out.Header, p.stream.sequence+uint64(i))
		if m.stamps != nil {
			p.format.setStamp(out.Header, m.stamps.Position)
		} else {
			clearStamp(out.Header)
		}
		out.Reply = prefix + strconv.Itoa(i+1) + step
		if err := core.PublishMsg(out); err != nil {
			return err
		}
	}
	return p.awaitFastBatch(ctx, replies)
}

// awaitFastBatch reads past the server's reports of progress to its last word on the batch.
func (p *exactPublisher) awaitFastBatch(ctx context.Context, replies *nats.Subscription) error {
	const progressReport = "ack"
	for {
		msg, err := replies.NextMsgWithContext(ctx)
		if err != nil {
			return err
		}
		r, err := parseReply(msg)
		if err != nil {
			return err
		}
		if r.Type != progressReport {
			return p.acceptAck(r)
		}
	}
}
