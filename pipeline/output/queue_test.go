package output

import (
	"testing"
	"testing/synctest"
	"time"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"tailrace/checkpoint"
	"tailrace/internal/event"
	"tailrace/internal/wire"
	"tailrace/sink"
	"tailrace/test/testenv"
)

func at(time event.Time) event.Position { return event.Position{Generation: 1, Time: time} }

func chunkOf(t *testing.T, size int, times ...event.Time) *chunk {
	t.Helper()
	o := stalledOutput(Config{Forms: only(wire.BSON)}, sink.Limit{Bytes: 1 << 30}, 1<<30)
	for _, time := range times {
		fields := bsoncore.AppendBinaryElement(nil, "data", 0, make([]byte, size))
		change := event.Change{Position: at(time), Namespace: orders, Fields: fields}
		testenv.Must(t, o.Add(t.Context(), &change))
	}
	return o.filling
}

func TestThePositionWaitsBehindUnacknowledgedUnits(t *testing.T) {
	q := newQueue(1<<20, checkpoint.Sink{Position: at(1)}, nil)
	want := func(time event.Time) {
		t.Helper()
		if got := q.acknowledged().Position; got != at(time) {
			t.Fatalf("the position is %d, want %d", got.Time, time)
		}
	}
	q.push(chunkOf(t, 1, 2, 3), time.Now())
	q.push(chunkOf(t, 1, 4, 5), time.Now())
	q.advance(at(9))
	want(1)
	q.acknowledge(sink.Ack{Units: 3})
	want(4)
	q.acknowledge(sink.Ack{Units: 1})
	want(9)
	q.advance(at(6))
	want(9)
}

func TestAFullQueueWaitsAndALargerChunkPassesAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o := stalledOutput(Config{Forms: only(wire.JSON)}, inPieces, 1<<20)
		q := o.queue
		go func() {
			for i, size := range []int{1, 3 << 20, 1} {
				o.filling = chunkOf(t, size, event.Time(i+2))
				_ = o.Flush(t.Context(), 0)
			}
		}()
		for want := event.Time(2); want <= 4; want++ {
			synctest.Wait()
			if units, _ := q.waiting(); len(units) != 1 || units[0].Position != at(want) {
				t.Fatalf("%d units wait, want only that at %d", len(units), want)
			}
			q.acknowledge(sink.Ack{Units: 1})
		}
	})
}

func TestProgressIsOnlyThatOfAcknowledgedPages(t *testing.T) {
	q := newQueue(1<<20, checkpoint.Sink{Position: at(1)}, nil)
	q.push(chunkOf(t, 1, 10, 20, 25, 30), time.Now())
	for _, lastRow := range []event.Time{20, 30} {
		counts := checkpoint.Counts{Rows: int64(lastRow)}
		q.notePage(queuedPage{at(lastRow), checkpoint.CollectionProgress{Counts: counts}})
	}
	for _, want := range []int64{0, 20, 20, 30} {
		q.acknowledge(sink.Ack{Units: 1})
		if got := q.acknowledged(); got.Page.Counts.Rows != want {
			t.Errorf("at %d: got %d rows, want %d", got.Position.Time, got.Page.Counts.Rows, want)
		}
	}
}

func TestAnAbandonedQueueStaysBeforeWhatItHeld(t *testing.T) {
	q := newQueue(1<<20, checkpoint.Sink{Position: at(1)}, nil)
	q.push(chunkOf(t, 1, 2, 3), time.Now())
	q.advance(at(5))
	q.abandon()
	q.advance(at(9))
	if got := q.acknowledged().Position; got != at(1) || q.used() != 0 {
		t.Errorf("the position is %d, and %d bytes are held", got.Time, q.used())
	}
}
