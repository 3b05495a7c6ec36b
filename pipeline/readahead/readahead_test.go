package readahead

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"tailrace/internal/event"
)

const (
	eventBytes   = 100
	replyEvents  = 20
	sliceEvents  = 200
	timePerEvent = time.Millisecond
)

var errEnd = errors.New("the end")

// oplog is a source whose cursors each take timePerEvent.
type oplog struct {
	events [][]byte
	// ahead, unless it is nil, takes the place of every cursor but the first.
	ahead func(ctx context.Context, from event.Time, deliver func(event.Batch) error) error

	mu                     sync.Mutex
	opened, open, mostOpen int
	read                   int
}

func eventAt(at event.Time, serial int) []byte {
	token := bsoncore.NewDocumentBuilder().AppendString("_data", fmt.Sprintf("82%s%08X", at.Hex(), serial)).Build()
	return bsoncore.NewDocumentBuilder().AppendDocument("_id", token).
		AppendString("text", strings.Repeat(" ", eventBytes-len(token)-21)).Build()
}

// steady has so many events in each second.
func steady(events, perSecond int) *oplog {
	o := &oplog{}
	for i := range events {
		o.events = append(o.events, eventAt(event.NewTime(uint32(1+i/perSecond), uint32(1+i%perSecond)), i))
	}
	return o
}

// erratic has bursts, pauses, other collections' writes, and transactions that are longer than a slice.
func erratic(random *rand.Rand) *oplog {
	o := &oplog{}
	second := uint32(1)
	for len(o.events) < 5000 {
		second += 1 + random.Uint32N(2)*random.Uint32N(1000)
		count := uint32(0)
		for range 1 << random.IntN(11) {
			count += 1 + random.Uint32N(3)
			for range 1 + random.IntN(500)/499*random.IntN(2*sliceEvents) {
				o.events = append(o.events, eventAt(event.NewTime(second, count), len(o.events)))
			}
		}
	}
	return o
}

func (o *oplog) count(cursors, events int) (isFirst bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.opened += max(cursors, 0)
	o.open += cursors
	o.mostOpen = max(o.mostOpen, o.open)
	o.read += events
	return o.opened == 1
}

func (o *oplog) Read(ctx context.Context, from event.Time, deliver func(event.Batch) error) error {
	isFirst := o.count(1, 0)
	defer o.count(-1, 0)
	if !isFirst && o.ahead != nil {
		return o.ahead(ctx, from, deliver)
	}
	left := slices.DeleteFunc(slices.Clone(o.events), func(raw []byte) bool { return timeOf(raw) < from })
	batch := event.Batch{Reached: from}
	for {
		if err := deliver(batch); err != nil {
			return err
		}
		n := min(replyEvents, len(left))
		batch = event.Batch{Events: left[:n], Reached: batch.Reached, Quiet: n == 0}
		if left = left[n:]; n > 0 {
			batch.Reached = timeOf(batch.Events[n-1])
		}
		time.Sleep(replyEvents * timePerEvent)
		o.count(0, n)
	}
}

// drain fails unless it gets each event once and in order, and no batch reaches past an event that is still to come. It
// returns how long that took, with a consumer that needs some time for each event.
func (o *oplog) drain(t *testing.T, readers int, perEvent time.Duration) (took time.Duration) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		stream := Stream{
			Source: o, Readers: readers, Bytes: readers * sliceEvents * eventBytes,
			MayOpen: func(at event.Time) bool { return at <= timeOf(o.events[len(o.events)-1]) },
		}
		started, left, reached := time.Now(), o.events, event.Time(0)
		err := stream.Read(t.Context(), 1, func(batch event.Batch) error {
			if batch.Quiet && len(left) == 0 {
				return errEnd
			}
			if len(batch.Events) > len(left) ||
				!slices.EqualFunc(batch.Events, left[:len(batch.Events)], slices.Equal) {
				return fmt.Errorf("the wrong events come when %d are left", len(left))
			}
			left = left[len(batch.Events):]
			if batch.Reached < reached || len(left) > 0 && batch.Reached > timeOf(left[0]) {
				return fmt.Errorf("a batch reaches %s when %d events are left", batch.Reached.Hex(), len(left))
			}
			reached = batch.Reached
			time.Sleep(time.Duration(len(batch.Events)) * perEvent)
			return nil
		})
		if !errors.Is(err, errEnd) {
			t.Error(err)
		}
		if o.open != 0 || o.mostOpen > readers {
			t.Errorf("%d cursors are left open, and there were %d at once", o.open, o.mostOpen)
		}
		took = time.Since(started)
	})
	return took
}

func TestAnyBacklogComesInItsOwnOrder(t *testing.T) {
	for seed := range uint64(30) {
		random := rand.New(rand.NewPCG(seed, 0))
		o := erratic(random)
		if o.drain(t, 2+random.IntN(3), 0); o.opened == 1 {
			t.Errorf("seed %d: nothing was read ahead", seed)
		}
	}
}

// The times are those of a simulated clock.
func TestEachReaderAddsMostOfACursorsRate(t *testing.T) {
	const events = 20_000
	for _, perSecond := range []int{1, 70, 3000} {
		for _, readers := range []int{2, 4} {
			o := steady(events, perSecond)
			gain := float64(events*timePerEvent) / float64(o.drain(t, readers, 0))
			if gain < 0.7*float64(readers) || o.read > events*12/10 {
				t.Errorf(
					"at %d a second, %d readers are %.2f times as fast, and read %d",
					perSecond,
					readers,
					gain,
					o.read,
				)
			}
		}
	}
}

func TestASlowConsumerGetsOneCursor(t *testing.T) {
	o := steady(5000, 100)
	if o.drain(t, 4, timePerEvent); o.opened != 1 {
		t.Errorf("%d cursors were opened", o.opened)
	}
}

func TestTheHeadGoesOnIfTheNextCursorDisagrees(t *testing.T) {
	quietly := func(ctx context.Context, deliver func(event.Batch) error, batch event.Batch) error {
		if err := deliver(batch); err != nil {
			return err
		}
		<-ctx.Done()
		return ctx.Err()
	}
	for name, ahead := range map[string]func(context.Context, event.Time, func(event.Batch) error) error{
		"fails": func(context.Context, event.Time, func(event.Batch) error) error { return errors.New("refused") },
		"has other events": func(ctx context.Context, from event.Time, deliver func(event.Batch) error) error {
			return quietly(ctx, deliver, event.Batch{Events: [][]byte{eventAt(from, 1<<30)}, Reached: from})
		},
		"has none": func(ctx context.Context, from event.Time, deliver func(event.Batch) error) error {
			return quietly(ctx, deliver, event.Batch{Reached: from + 1<<40, Quiet: true})
		},
	} {
		t.Run(name, func(t *testing.T) {
			o := steady(2000, 100)
			o.ahead = ahead
			if o.drain(t, 2, 0); o.opened == 1 {
				t.Error("nothing was read ahead")
			}
		})
	}
}

func TestTheFaultOfALaterCursorComesAfterItsEvents(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o := steady(2000, 100)
		var last []byte
		o.ahead = func(_ context.Context, from event.Time, deliver func(event.Batch) error) error {
			last = o.events[slices.IndexFunc(o.events, func(raw []byte) bool { return timeOf(raw) >= from })]
			return errors.Join(deliver(event.Batch{Events: [][]byte{last}, Reached: from}), errEnd)
		}
		var got [][]byte
		stream := Stream{Source: o, Readers: 2, Bytes: 2 * sliceEvents * eventBytes}
		stream.MayOpen = func(event.Time) bool { return last == nil }
		err := stream.Read(t.Context(), 1, func(batch event.Batch) error {
			got = append(got, batch.Events...)
			return nil
		})
		inOrder := slices.EqualFunc(got, o.events[:len(got)], slices.Equal)
		if !errors.Is(err, errEnd) || !inOrder || !slices.Equal(got[len(got)-1], last) {
			t.Errorf("%d events came, and then %v", len(got), err)
		}
	})
}

func TestAStalledConsumerBoundsWhatIsRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const readers = 3
		o, delivered := steady(20_000, 100), 0
		stream := Stream{Source: o, Readers: readers, Bytes: readers * sliceEvents * eventBytes}
		stream.MayOpen = func(event.Time) bool { return true }
		_ = stream.Read(t.Context(), 1, func(batch event.Batch) error {
			if delivered += len(batch.Events); o.mostOpenNow() < readers {
				return nil
			}
			time.Sleep(time.Hour)
			synctest.Wait()
			if ahead := o.read - delivered; ahead > readers*(sliceEvents+replyEvents) || ahead < sliceEvents {
				t.Errorf("%d events were read ahead", ahead)
			}
			return errEnd
		})
	})
}

func (o *oplog) mostOpenNow() int {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.mostOpen
}
