package nats

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/nats-io/nats.go/jetstream"

	"tailrace/internal/conn"
	"tailrace/internal/event"
	"tailrace/internal/testenv"
	"tailrace/sink"
)

const streamName = "TEST"

type fixture struct {
	*testing.T
	server *testenv.NATS
	opts   Options
}

func newFixture(t *testing.T, delivery sink.Delivery, server testenv.NATSOptions) *fixture {
	t.Helper()
	f := &fixture{T: t, server: testenv.NewNATS(t, server)}
	f.opts = Options{
		URL: conn.Secret(f.server.URL), Pipeline: "test", Stream: streamName, Prefix: "cdc", Delivery: delivery, Replicas: 1,
		Log: slog.New(slog.DiscardHandler),
	}
	return f
}

func (f *fixture) create(change func(*jetstream.StreamConfig)) jetstream.Stream {
	f.Helper()
	cfg := jetstream.StreamConfig{Name: streamName, Subjects: []string{"cdc.>"}, AllowAtomicPublish: true, Discard: jetstream.DiscardNew}
	change(&cfg)
	stream, err := f.server.JS.CreateOrUpdateStream(f.Context(), cfg)
	testenv.Must(f, err)
	return stream
}

func (f *fixture) tryOpen() (sink.Writer, sink.Tail, error) {
	return New(f.opts).Open(f.Context(), func(p event.Position) string { return strconv.Itoa(int(p.Time)) })
}

func (f *fixture) open() (sink.Writer, sink.Tail) {
	f.Helper()
	w, tail, err := f.tryOpen()
	testenv.Must(f, err)
	f.Cleanup(w.Close)
	return w, tail
}

// units numbers its messages, positions and documents from first to last.
func units(first, last int) []sink.Unit {
	var all []sink.Unit
	for n := first; n <= last; n++ {
		id := strconv.Itoa(n)
		all = append(all, sink.Unit{Position: event.Position{Time: event.Time(n)}, Messages: []sink.Message{{
			Namespace: event.Namespace{DB: "shop", Collection: "orders"}, Op: event.Insert, ID: id, Document: uint64(n), Body: []byte(id),
		}}})
	}
	return all
}

func publish(ctx context.Context, w sink.Writer, all []sink.Unit) error {
	for len(all) > 0 {
		receipt, err := w.Publish(ctx, all)
		if err != nil {
			return err
		}
		all = all[receipt.Units:]
	}
	return nil
}

// resume opens the sink, and publishes from its tail up to last.
func (f *fixture) resume(last int) error {
	w, tail, err := f.tryOpen()
	if err != nil {
		return err
	}
	defer w.Close()
	stamped, _ := strconv.Atoi(tail.Stamp)
	return publish(f.Context(), w, units(stamped+1, last))
}

func (f *fixture) wantBodies(last int) {
	f.Helper()
	messages, err := f.server.Messages(f.Context(), streamName)
	testenv.Must(f, err)
	var got, want []string
	for _, m := range messages {
		got = append(got, string(m.Data()))
	}
	for m := range messagesOf(units(1, last)) {
		want = append(want, m.ID)
	}
	if diff := cmp.Diff(want, got); diff != "" {
		f.Fatalf("(-want +got):\n%s", diff)
	}
}

// eachWrite runs a test on a stream that takes chains, and on two that take batches.
func eachWrite(t *testing.T, server testenv.NATSOptions, test func(f *fixture, base func(*jetstream.StreamConfig))) {
	t.Helper()
	for name, base := range map[string]func(*jetstream.StreamConfig){
		"chains":            func(c *jetstream.StreamConfig) { c.AllowBatchPublish = true },
		"batches on disk":   func(*jetstream.StreamConfig) {},
		"batches in memory": func(c *jetstream.StreamConfig) { c.Storage = jetstream.MemoryStorage },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t, sink.ExactlyOnce, server)
			f.create(base)
			test(f, base)
		})
	}
}

func TestTheTailIsTheLastPosition(t *testing.T) {
	eachWrite(t, testenv.NATSOptions{}, func(f *fixture, _ func(*jetstream.StreamConfig)) {
		for _, last := range []int{1, 3, 2500} {
			testenv.Must(f, f.resume(last))
			if _, tail := f.open(); tail.Stamp != strconv.Itoa(last) || tail.Sequence != uint64(last) || tail.Uncertain {
				f.Fatalf("after %d units the tail is %+v", last, tail)
			}
		}
		f.wantBodies(2500)
	})
}

func TestAWriterThatMissedAMessageStoresNothing(t *testing.T) {
	eachWrite(t, testenv.NATSOptions{}, func(f *fixture, _ func(*jetstream.StreamConfig)) {
		old, _ := f.open()
		testenv.Must(f, f.resume(1))
		// Its second message expects sequence 1, which is now true.
		if err := publish(f.Context(), old, units(101, 200)); err == nil || event.IsFatal(err) {
			f.Fatalf("got %v", err)
		}
		testenv.Must(f, f.resume(2))
		f.wantBodies(2)
	})
}

func TestRivalWritersStoreEachMessageOnceAndInOrder(t *testing.T) {
	eachWrite(t, testenv.NATSOptions{}, func(f *fixture, _ func(*jetstream.StreamConfig)) {
		const last = 3000
		var rivals sync.WaitGroup
		for _, step := range []int{70, 190, 450} {
			rivals.Go(func() {
				for upTo := step; upTo < last; upTo += step {
					_ = f.resume(upTo) // losing is allowed
				}
			})
		}
		rivals.Wait()
		testenv.Eventually(f, func() error { return f.resume(last) })
		f.wantBodies(last)
	})
}

func TestAFullStreamTakesWhatFitsAndLaterTheRest(t *testing.T) {
	eachWrite(t, testenv.NATSOptions{}, func(f *fixture, base func(*jetstream.StreamConfig)) {
		// The cuts add up to more than the tail search covers.
		for _, room := range []int64{37, 900, 1800, 2700} {
			f.create(func(c *jetstream.StreamConfig) { base(c); c.MaxMsgs = room })
			err := f.resume(3000)
			if err == nil || event.IsFatal(err) || !strings.Contains(err.Error(), "is full") {
				f.Fatalf("got %v", err)
			}
			f.wantBodies(int(room))
		}
		f.create(base)
		testenv.Must(f, f.resume(3000))
		f.wantBodies(3000)
	})
}

func TestAServersOwnBatchLimitIsRespected(t *testing.T) {
	server := testenv.NATSOptions{Config: "jetstream { limits { batch { max_msgs: 50 } } }"}
	eachWrite(t, server, func(f *fixture, _ func(*jetstream.StreamConfig)) {
		testenv.Must(f, f.resume(700))
		f.wantBodies(700)
	})
}

func TestAStrayMessageDoesNotHideTheTail(t *testing.T) {
	f := newFixture(t, sink.ExactlyOnce, testenv.NATSOptions{})
	testenv.Must(t, f.resume(5))
	_, err := f.server.JS.Publish(t.Context(), "cdc.stray", nil)
	testenv.Must(t, err)
	if _, tail := f.open(); tail.Stamp != "5" || tail.Sequence != 6 {
		t.Errorf("got %+v", tail)
	}
}

func TestAMessageOfExactlyTheLimitIsStored(t *testing.T) {
	for _, delivery := range []sink.Delivery{sink.ExactlyOnce, sink.AtLeastOnce} {
		f := newFixture(t, delivery, testenv.NATSOptions{})
		f.create(func(c *jetstream.StreamConfig) { c.MaxMsgSize, c.Storage = 4096, jetstream.MemoryStorage })
		stamp := strings.Repeat("p", event.StampSize(event.Position{}))
		w, _, err := New(f.opts).Open(t.Context(), func(event.Position) string { return stamp })
		testenv.Must(t, err)
		all := units(1, 2)
		for m := range messagesOf(all) {
			m.ID, m.ContentType, m.Namespace = strings.Repeat("0", 48), "application/json", event.Namespace{DB: "\x01", Collection: "\x01"}
			m.Large = &sink.Object{Name: strings.Repeat("0", 64), Body: []byte("large")}
			m.Body = make([]byte, w.Limit(m.Namespace).Bytes-len(stamp))
		}
		testenv.Must(t, publish(t.Context(), w, all))
		w.Close()
	}
}

func TestAnExistingStreamIsCheckedAndNeverChanged(t *testing.T) {
	for want, c := range map[string]struct {
		change      func(*jetstream.StreamConfig)
		atLeastOnce bool
	}{
		"allow_atomic":           {func(c *jetstream.StreamConfig) { c.AllowAtomicPublish = false }, true},
		"WorkQueue retention":    {func(c *jetstream.StreamConfig) { c.Retention = jetstream.WorkQueuePolicy }, true},
		"shared":                 {func(c *jetstream.StreamConfig) { c.Subjects = append(c.Subjects, "other") }, true},
		"not all of cdc.>":       {func(c *jetstream.StreamConfig) { c.Subjects = []string{"cdc.shop.>"} }, false},
		"no acknowledgements":    {func(c *jetstream.StreamConfig) { c.NoAck = true }, false},
		"that has these subject": {func(c *jetstream.StreamConfig) { c.Name = "OTHER" }, false},
	} {
		t.Run(want, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t, sink.ExactlyOnce, testenv.NATSOptions{})
			stream := f.create(c.change)
			before := stream.CachedInfo().Config
			err := f.resume(3)
			if !event.IsFatal(err) || strings.Contains(err.Error(), "at_least_once") != c.atLeastOnce {
				t.Fatalf("got %v", err)
			}
			testenv.Contains(t, err.Error(), want)
			f.opts.Delivery = sink.AtLeastOnce
			if err := f.resume(3); (err == nil) != c.atLeastOnce {
				t.Errorf("at least once: %v", err)
			}
			after, err := stream.Info(t.Context())
			testenv.Must(t, err)
			if diff := cmp.Diff(before, after.Config); diff != "" {
				t.Errorf("the stream was changed:\n%s", diff)
			}
		})
	}
}

func TestTwoPipelinesCannotShareAnExactlyOnceStream(t *testing.T) {
	for _, first := range []sink.Delivery{sink.ExactlyOnce, sink.AtLeastOnce} {
		for _, second := range []sink.Delivery{sink.ExactlyOnce, sink.AtLeastOnce} {
			f := newFixture(t, first, testenv.NATSOptions{})
			testenv.Must(t, f.resume(3))
			f.opts.Pipeline, f.opts.Delivery = "other", second
			if err := f.resume(3); event.IsFatal(err) != (first == sink.ExactlyOnce || second == sink.ExactlyOnce) {
				t.Errorf("%s, then %s: %v", first, second, err)
			}
		}
	}
}

func TestServerFaultsThatNeedAPerson(t *testing.T) {
	for want, server := range map[string]testenv.NATSOptions{
		"--jetstream":           {NoJetStream: true},
		"Permissions Violation": {Config: `no_auth_user: a, authorization { users: [{user: a, password: b, permissions: {publish: {deny: "cdc.>"}}}] }`},
	} {
		t.Run(want, func(t *testing.T) {
			t.Parallel()
			err := newFixture(t, sink.ExactlyOnce, server).resume(1)
			if !event.IsFatal(err) {
				t.Fatalf("got %v", err)
			}
			testenv.Contains(t, err.Error(), want)
		})
	}
}

func TestAtLeastOnceHasOneChangeToADocumentInFlight(t *testing.T) {
	f := newFixture(t, sink.AtLeastOnce, testenv.NATSOptions{})
	w, _ := f.open()
	all := units(1, 7)
	for i, document := range []uint64{1, 2, 1, 3, 0, 4, 5} {
		all[i].Messages[0].Document = document
	}
	var waves []int
	for len(all) > 0 {
		receipt, err := w.Publish(t.Context(), all)
		testenv.Must(t, err)
		waves, all = append(waves, receipt.Units), all[receipt.Units:]
	}
	if !slices.Equal(waves, []int{2, 2, 1, 2}) {
		t.Errorf("the waves were %v", waves)
	}
	f.wantBodies(7)
}

func TestAtLeastOnceDistrustsAPositionThatLandedInANewStream(t *testing.T) {
	f := newFixture(t, sink.AtLeastOnce, testenv.NATSOptions{})
	w, _ := f.open()
	testenv.Must(t, publish(t.Context(), w, units(1, 5)))
	testenv.Must(t, f.server.JS.DeleteStream(t.Context(), streamName))
	f.create(func(*jetstream.StreamConfig) {})
	errPublish, errCheck := publish(t.Context(), w, units(6, 50)), w.Check(t.Context())
	if _, tail := f.open(); errPublish == nil || errCheck == nil || tail.Stamp != "" || !tail.Rewound {
		t.Errorf("got %+v after %v", tail, errors.Join(errPublish, errCheck))
	}
}

func TestVersionsAndSubjects(t *testing.T) {
	if atLeast("2.11.9", 12) || !atLeast("2.12.0-RC.1", 12) || !atLeast("3.0.0", 14) {
		t.Error("versions are misread")
	}
	for filter, want := range map[string]bool{"a.b.>": true, "a.>": true, "*.b.>": true, "a.b.*": false, "a.b": false, "a.b.c.>": false, "a.c.>": false} {
		if covers(filter, "a.b.>") != want {
			t.Errorf("%s covers a.b.>: want %v", filter, want)
		}
	}
}
