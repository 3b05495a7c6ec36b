package natsqueue

import (
	"context"
	"slices"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"tailrace/internal/queue"
	"tailrace/internal/read/natsread"
	"tailrace/test/testenv"
)

// interruptedClient lets a test change the stream just before a consumer is looked up.
type interruptedClient struct {
	jetstream.JetStream
	beforeLookup func()
}

func (c *interruptedClient) Consumer(ctx context.Context, stream, name string) (jetstream.Consumer, error) {
	if c.beforeLookup != nil {
		c.beforeLookup()
	}
	return c.JetStream.Consumer(ctx, stream, name)
}

// fixture is a trigger's queue that has subscribed to an empty stream.
type fixture struct {
	t      *testing.T
	client *interruptedClient
	stream jetstream.Stream
	queue  *connection
}

func newFixture(t *testing.T, maxMessages int64) *fixture {
	t.Helper()
	server := testenv.NewNATS(t, testenv.NATSOptions{})
	config := jetstream.StreamConfig{Name: "S", Subjects: []string{"cdc.>"}, MaxMsgs: maxMessages}
	stream, err := server.JS.CreateStream(t.Context(), config)
	testenv.Must(t, err)
	client := &interruptedClient{JetStream: server.JS}
	broker := Broker{NATS: natsread.NATS{Client: client, Stream: "S", Prefix: "cdc"}, Replicas: 1}
	opened, err := broker.Open(t.Context(), queue.Subscription{Name: "t"})
	testenv.Must(t, err)
	t.Cleanup(opened.Close)
	testenv.Must(t, opened.Subscribe(t.Context()))
	q, _ := opened.(*connection)
	return &fixture{t: t, client: client, stream: stream, queue: q}
}

func (f *fixture) publish(count int) {
	for range count {
		_, err := f.client.Publish(f.t.Context(), "cdc.shop.orders.insert", nil)
		testenv.Must(f.t, err)
	}
}

// handle publishes messages, and acknowledges each before the next.
func (f *fixture) handle(count int) {
	durable, err := f.stream.Consumer(f.t.Context(), "trigger_t")
	testenv.Must(f.t, err)
	for range count {
		f.publish(1)
		msg, err := durable.Next()
		testenv.Must(f.t, err)
		testenv.Must(f.t, msg.DoubleAck(f.t.Context()))
	}
}

func (f *fixture) purge() { testenv.Must(f.t, f.stream.Purge(f.t.Context())) }

// advance moves the mark. meanwhile, unless it is nil, runs after the stream's bounds have first been read.
func (f *fixture) advance(meanwhile func()) {
	f.client.beforeLookup = meanwhile
	marks := f.queue.marksOf(f.queue.sharesOf(plan{})[0])
	testenv.Must(f.t, marks.advance(f.t.Context()))
}

func (f *fixture) wantGaps(counts ...int64) {
	f.t.Helper()
	var got []int64
	testenv.Must(f.t, f.queue.journal.Entries(f.t.Context(), queue.Gap, func(gap queue.Entry) error {
		got = append(got, gap.Count)
		return nil
	}))
	if !slices.Equal(got, counts) {
		f.t.Errorf("got gaps of %v messages, want %v", got, counts)
	}
}

func TestMessagesThatExpireWhileTheMarkMovesAreAGap(t *testing.T) {
	t.Parallel()
	f := newFixture(t, 0)
	f.publish(3)
	f.advance(f.purge)
	f.advance(nil)
	f.wantGaps(3)
}

func TestMessagesThatExpireBehindTheMarkAreNoGap(t *testing.T) {
	t.Parallel()
	f := newFixture(t, 5)
	f.advance(f.purge) // it is empty
	for range 5 {
		f.handle(2)
		f.advance(func() { f.handle(1) }) // it is busy, and soon full
	}
	f.advance(nil)
	f.advance(f.purge) // it is idle
	f.advance(nil)
	f.wantGaps()
}

func TestTheMarkCatchesUpAfterAGapThoughTheStreamKeepsExpiring(t *testing.T) {
	t.Parallel()
	for name, inFlight := range map[string]int{"nothing pending": 0, "one pending": 1} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t, 10)
			f.handle(12)
			for range 3 {
				f.advance(func() {
					f.handle(1)
					f.publish(inFlight)
				})
			}
			f.wantGaps(int64(3 + inFlight))
		})
	}
}
