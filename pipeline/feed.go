package pipeline

import (
	"cmp"
	"context"

	"tailrace/internal/event"
	"tailrace/pipeline/transform"
)

const (
	// largestOrdinaryEvent is the size above which an event waits for room in the queues before it is copied.
	largestOrdinaryEvent = 1 << 20
	// largestOrdinaryRound is the size above which a round is held alone: the next is not begun until it is queued.
	largestOrdinaryRound = 12 << 20
)

// feed brings the dispatcher its events. The cursor and the lookups each have a goroutine, so that MongoDB prepares one
// batch, and finds the documents of the one before, while a third is encoded.
type feed struct {
	stream   Stream
	from     event.Time
	resolver *transform.Resolver
}

// delivery is a round for the dispatcher, or a request for room.
type delivery struct {
	round transform.Round
	// roomFor, unless it is zero, is the size of an event that is to come. There is then no round.
	roomFor int
	// done, unless it is nil, is to be closed once the delivery has been dealt with.
	done chan struct{}
}

// run sends deliveries until reading ends or something fails. What has been read by then is still sent, unless ctx ends
// too.
func (f *feed) run(ctx, reading context.Context, deliveries chan<- delivery) error {
	reading, stopReading := context.WithCancel(reading)
	defer stopReading()

	batches := make(chan event.Batch)
	readResult := make(chan error, 1)
	go func() {
		defer close(batches)
		readResult <- f.stream.Read(reading, f.from, func(batch event.Batch) error {
			return send(reading, batches, batch)
		})
	}()
	var err error
	for batch := range batches {
		if err = f.resolve(ctx, batch, deliveries); err != nil {
			break
		}
	}
	stopReading()
	return cmp.Or(err, <-readResult)
}

func (f *feed) resolve(ctx context.Context, batch event.Batch, deliveries chan<- delivery) error {
	largest := 0
	for _, raw := range batch.Events {
		largest = max(largest, len(raw))
	}
	hasLargeEvent := largest > largestOrdinaryEvent
	if hasLargeEvent {
		if err := deliverAndWait(ctx, deliveries, delivery{roomFor: largest}); err != nil {
			return err
		}
	}
	return f.resolver.Batch(ctx, batch, func(round transform.Round) error {
		if hasLargeEvent || round.Bytes > largestOrdinaryRound {
			return deliverAndWait(ctx, deliveries, delivery{round: round})
		}
		return send(ctx, deliveries, delivery{round: round})
	})
}

func deliverAndWait(ctx context.Context, deliveries chan<- delivery, d delivery) error {
	d.done = make(chan struct{})
	if err := send(ctx, deliveries, d); err != nil {
		return err
	}
	select {
	case <-d.done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func send[T any](ctx context.Context, to chan<- T, value T) error {
	select {
	case to <- value:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
