package nats

import (
	"context"
	"encoding/json"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	natsconn "tailrace/internal/conn/nats"
	"tailrace/internal/event"
	"tailrace/sink"
)

// exactPublisher delivers exactly once. It has one write in flight: a single message, an atomic batch or a fast batch.
//
// The stamp travels in a header of the messages themselves, so no stamp is stored without its messages. If a reply is
// lost, the write may or may not have been stored. It is never sent again from here: the writer fails, and the next
// Open reads from the stream's tail how far it got. Nats-Msg-Id would not do instead, as the server forgets an id after
// its duplicate window, and an outage can be longer.
//
// Every write expects the stream to end where this publisher last saw it end. That is the fence. Of two instances that
// both believe they lead, the first to write wins and the other is refused. So is a write that was held up in the
// network until after the next writer's first.
type exactPublisher struct {
	stream *openStream
	format *formatter
	large  *largeStore
	// found has the messages that Open found after the newest stamp. They are stored, and must be left out.
	found tail
	// maxMessages is the most in an atomic batch. It falls if the server has a lower limit.
	maxMessages int
	// slowAtomic is set for a stream with one replica on disk, which stages each atomic batch in a file of its own and
	// syncs it.
	slowAtomic bool
	// takesFast is set if the stream allows fast batches.
	takesFast bool
	// pending is the messages of the write in flight.
	pending []outgoing
}

// outgoing is a message of a write.
type outgoing struct {
	message *sink.Message
	// stamps is the unit whose stamp it is to carry in a fast batch, or nil.
	stamps *sink.Unit
}

func (p *exactPublisher) publish(ctx context.Context, units []sink.Unit) (sink.Ack, error) {
	const (
		// Up to this many units are stored sooner one by one than in a slow atomic batch.
		fewUnits          = 16
		codeBatchTooLarge = 10199
	)
	if p.slowAtomic && !p.takesFast && len(units) <= fewUnits {
		units = units[:1]
	}
	units, fast := p.nextWrite(units)
	if err := p.stream.checkLink(ctx, loadOf(units).largest); err != nil {
		return sink.Ack{}, err
	}
	if err := p.large.store(ctx, units); err != nil {
		return sink.Ack{}, err
	}
	for {
		err := p.write(ctx, units, fast)
		if err == nil {
			return sink.Ack{Units: len(units), Sequence: p.stream.sequence}, nil
		}
		// Only the server's refusal of an atomic batch proves that nothing was stored. A smaller batch may then fit in
		// what room is left, and a single message is refused with the real reason.
		code := natsconn.JetStreamCode(err)
		refusedWhole := !fast && code != 0 && !natsconn.WrongSequence(err)
		if !refusedWhole || len(units) == 1 {
			return sink.Ack{}, p.stream.explain(ctx, err)
		}
		units = units[:len(units)/2]
		if code == codeBatchTooLarge {
			p.maxMessages = len(units) + 1
		}
	}
}

// nextWrite returns the units of the next write, and whether that is a fast batch. It is one if an atomic batch would
// be slow, or too small for what is waiting.
func (p *exactPublisher) nextWrite(waiting []sink.Unit) (units []sink.Unit, fast bool) {
	atomic := p.stream.pace.leading(waiting, p.maxMessages-1) // one may be added for the stamp
	if !p.takesFast {
		return atomic, false
	}
	units = p.stream.pace.leading(waiting, maxFastMessages)
	return units, p.slowAtomic || len(units) > len(atomic)
}

// write stores those messages of units that are not in the stream yet.
func (p *exactPublisher) write(ctx context.Context, units []sink.Unit, fast bool) error {
	p.pending = p.pending[:0]
	for i := range units {
		p.addPending(&units[i], i == len(units)-1 || fast && stampIsDue(&units[i], i))
	}
	defer clear(p.pending) // Publish may keep no reference to its units
	if len(p.pending) == 0 {
		return nil
	}
	l := loadOf(units)
	// The server's reports show that a long write is moving.
	reportEvery := min(max(len(p.pending)*bytesPerReport/l.bytes, 1), maxBatchMessages)
	return p.stream.pace.transfer(ctx, p.stream.conn, l, func(ctx context.Context) error {
		if fast && len(p.pending) > 1 {
			return p.writeFastBatch(ctx, reportEvery)
		}
		return p.writeAtomicBatch(ctx, units[len(units)-1].Position, reportEvery)
	})
}

func (p *exactPublisher) addPending(unit *sink.Unit, stamped bool) {
	endIsPending := false
	for i := range unit.Messages {
		m := &unit.Messages[i]
		endIsPending = !p.isStored(m, unit.Position)
		if endIsPending {
			p.pending = append(p.pending, outgoing{message: m})
		}
	}
	if !stamped {
		return
	}
	if unit.Private {
		p.pending = append(p.pending, outgoing{message: positionCarrier, stamps: unit})
	} else if endIsPending {
		p.pending[len(p.pending)-1].stamps = unit
	}
}

// isStored reports whether Open found a message after the newest stamp. It is false after a reset, which asks for the
// same messages again.
func (p *exactPublisher) isStored(m *sink.Message, at event.Position) bool {
	if len(p.found.unstamped) == 0 {
		return false
	}
	if _, stored := p.found.unstamped[messageKey{m.ID, p.format.route(m).namespace[0]}]; !stored {
		return false
	}
	generation, known := p.found.generation()
	return !known || generation == at.Generation
}

// reply is anything that the server answers to a write.
type reply struct {
	// Type is set in the reports that come before a fast batch's acknowledgement.
	Type     string              `json:"type"`
	Stream   string              `json:"stream"`
	Sequence uint64              `json:"seq"`
	Error    *jetstream.APIError `json:"error"`
}

func parseReply(msg *nats.Msg) (reply, error) {
	var r reply
	if json.Unmarshal(msg.Data, &r) == nil && r.Error != nil {
		return r, r.Error
	}
	return r, nil
}

// acceptAck moves the stream's known end past the pending messages, if r acknowledges exactly those.
func (p *exactPublisher) acceptAck(r reply) error {
	end := p.stream.sequence + uint64(len(p.pending))
	if r.Stream != p.stream.name || r.Sequence != end {
		return strangeAckError{r.Stream, r.Sequence}
	}
	p.stream.sequence = end
	return nil
}
