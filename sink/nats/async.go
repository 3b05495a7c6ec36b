package nats

import (
	"context"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"tailrace/internal/wire"
	"tailrace/sink"
)

// asyncPublisher delivers at least once. It sends a wave of messages without waiting, and then collects their acks.
//
// Any message of a wave can fail while a later one is stored. So a wave holds at most one change to each document, and
// the next wave starts only when all of this one is acknowledged: no change overtakes an earlier one to its document.
// For the same reason no message can vouch for its own wave. The first carries a stamp from before the wave, and after
// a failure the wave is sent again.
//
// It sets no Nats-Msg-Id. A replay that straddles the end of the duplicate window would store a document's older
// change again and drop its newer one.
type asyncPublisher struct {
	stream *openStream
	format *formatter
	large  *largeStore
	// documents has those of the wave that is being cut.
	documents map[uint64]struct{}
}

func (p *asyncPublisher) publish(ctx context.Context, units []sink.Unit) (sink.Ack, error) {
	units = p.wave(p.stream.pace.leading(units, maxBatchMessages))
	l := loadOf(units)
	if err := p.stream.checkLink(ctx, l.largest); err != nil {
		return sink.Ack{}, err
	}
	if err := p.large.store(ctx, units); err != nil {
		return sink.Ack{}, err
	}
	var ack sink.Ack
	err := p.stream.pace.transfer(ctx, p.stream.conn, l, func(ctx context.Context) (err error) {
		ack, err = p.write(ctx, units)
		return err
	})
	if err != nil {
		return ack, p.stream.explain(ctx, err)
	}
	return ack, nil
}

// write counts the units before a failure. Otherwise a full stream would be sent the same start of a wave each time
// that it had a little room.
func (p *asyncPublisher) write(ctx context.Context, wave []sink.Unit) (sink.Ack, error) {
	var ack sink.Ack
	futures, err := p.send(wave)
	if err != nil {
		return ack, err
	}
	for _, unit := range wave {
		if err := p.await(ctx, futures[:len(unit.Messages)]); err != nil {
			return ack, err
		}
		futures = futures[len(unit.Messages):]
		ack.Units++
		ack.Sequence = p.stream.sequence
	}
	return ack, nil
}

// wave cuts units before a document's second change. A drop or rename concerns every document, so it travels alone.
func (p *asyncPublisher) wave(units []sink.Unit) []sink.Unit {
	clear(p.documents)
	for i := range units {
		document := units[i].Messages[len(units[i].Messages)-1].Document
		if _, repeated := p.documents[document]; repeated || document == 0 {
			return units[:max(i, 1)]
		}
		p.documents[document] = struct{}{}
	}
	return units
}

// send returns a future for each message of the wave.
func (p *asyncPublisher) send(wave []sink.Unit) ([]jetstream.PubAckFuture, error) {
	var futures []jetstream.PubAckFuture
	for m := range sink.Messages(wave) {
		out := &nats.Msg{Header: nats.Header{}}
		p.format.fill(out, m)
		if len(futures) == 0 {
			p.format.setStamp(out.Header, sink.Before(wave))
			out.Header.Set(wire.HeaderFollows, followsValue(p.stream.identity, p.stream.sequence))
		}
		future, err := p.stream.conn.JS.PublishMsgAsync(out, jetstream.WithRetryAttempts(0))
		if err != nil {
			return nil, err
		}
		futures = append(futures, future)
	}
	return futures, nil
}

func (p *asyncPublisher) await(ctx context.Context, futures []jetstream.PubAckFuture) error {
	for _, future := range futures {
		select {
		case ack := <-future.Ok():
			if ack.Stream != p.stream.name || ack.Sequence <= p.stream.sequence {
				return strangeAckError{ack.Stream, ack.Sequence}
			}
			p.stream.sequence = ack.Sequence
		case err := <-future.Err():
			return err
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}
