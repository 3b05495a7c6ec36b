package nats

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/nats-io/nats.go/jetstream"

	"tailrace/internal/conn"
	natsconn "tailrace/internal/conn/nats"
	"tailrace/internal/fault"
	"tailrace/sink"
	"tailrace/sink/sinktest"
	"tailrace/test/testenv"
)

const streamName = "TEST"

type fixture struct {
	*testing.T
	server *testenv.NATS
	opts   Options
}

func newFixture(t *testing.T, delivery sink.Delivery, server testenv.NATSOptions) *fixture {
	t.Helper()
	if delivery == sink.ExactlyOnce {
		testenv.NeedsExactlyOnce(t)
	}
	f := &fixture{T: t, server: testenv.NewNATS(t, server)}
	f.opts = Options{
		Server:   natsconn.Options{URL: conn.Secret(f.server.URL)},
		Pipeline: "test",
		Stream:   streamName,
		Prefix:   "cdc",
		Delivery: delivery,
		Replicas: 1,
		Log:      slog.New(slog.DiscardHandler),
	}
	return f
}

// streamChange adjusts the stream that a test starts from.
type streamChange func(*jetstream.StreamConfig)

// atomicStream takes atomic batches but no fast ones, like a stream on NATS 2.12.
func atomicStream() jetstream.StreamConfig {
	return jetstream.StreamConfig{Name: streamName, Subjects: []string{"cdc.>"}, AllowAtomicPublish: true}
}

func (f *fixture) create(change streamChange) jetstream.Stream {
	f.Helper()
	cfg := atomicStream()
	cfg.Discard = jetstream.DiscardNew
	change(&cfg)
	stream, err := f.server.JS.CreateOrUpdateStream(f.Context(), cfg)
	testenv.Must(f, err)
	return stream
}

func (f *fixture) destination() sinktest.Destination {
	return sinktest.Destination{
		Sink: func(delivery sink.Delivery) sink.Sink {
			opts := f.opts
			opts.Delivery = delivery
			return New(opts)
		},
		Bodies: func() (bodies []string, err error) {
			messages, err := f.server.Messages(f.Context(), streamName)
			for _, m := range messages {
				bodies = append(bodies, string(m.Data()))
			}
			return bodies, err
		},
		Delete: func() error { return f.server.JS.DeleteStream(f.Context(), streamName) },
	}
}

func (f *fixture) open() (sink.Writer, sink.Tail) {
	f.Helper()
	w, tail, err := sinktest.Open(f.Context(), New(f.opts))
	testenv.Must(f, err)
	f.Cleanup(w.Close)
	return w, tail
}

func (f *fixture) resume(last int) error { return sinktest.Resume(f.Context(), New(f.opts), last) }

func (f *fixture) wantBodies(last int) {
	f.Helper()
	f.destination().Want(f.T, last)
}

// eachWrite runs a test on a stream that takes fast batches, and on two that take atomic ones.
func eachWrite(t *testing.T, server testenv.NATSOptions, test func(f *fixture, base streamChange)) {
	t.Helper()
	for name, base := range map[string]streamChange{
		"fast batches":             func(c *jetstream.StreamConfig) { c.AllowBatchPublish = testenv.HasNATS(14) },
		"atomic batches on disk":   func(*jetstream.StreamConfig) {},
		"atomic batches in memory": func(c *jetstream.StreamConfig) { c.Storage = jetstream.MemoryStorage },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t, sink.ExactlyOnce, server)
			f.create(base)
			test(f, base)
		})
	}
}

func TestConformance(t *testing.T) {
	t.Run("fast batches", func(t *testing.T) {
		sinktest.Run(t, func(t *testing.T) sinktest.Destination {
			return newFixture(t, sink.ExactlyOnce, testenv.NATSOptions{}).destination()
		})
	})
	t.Run("atomic batches", func(t *testing.T) {
		sinktest.Run(t, func(t *testing.T) sinktest.Destination {
			f := newFixture(t, sink.ExactlyOnce, testenv.NATSOptions{})
			d := f.destination()
			plain := d.Sink
			d.Sink = func(delivery sink.Delivery) sink.Sink { return withoutFastBatches{plain(delivery), f} }
			return d
		})
	})
}

// withoutFastBatches creates its stream as NATS 2.12 would.
type withoutFastBatches struct {
	sink.Sink
	f *fixture
}

func (s withoutFastBatches) Open(ctx context.Context, stamp sink.Stamper) (sink.Writer, sink.Tail, error) {
	if _, err := s.f.server.JS.CreateStream(ctx, atomicStream()); err != nil {
		return nil, sink.Tail{}, err
	}
	return s.Sink.Open(ctx, stamp)
}

func TestAStreamWithMessagesFromBeforeItsCreationIsNotNew(t *testing.T) {
	created := time.Now()
	info := &jetstream.StreamInfo{
		Created: created,
		State:   jetstream.StreamState{FirstTime: time.Unix(0, 0), LastTime: created.Add(time.Second)},
	}
	if natsconn.OlderThanItsIdentity(info) {
		t.Error("a new stream is taken for an old one")
	}
	info.State.FirstTime = created.Add(-time.Second)
	if !natsconn.OlderThanItsIdentity(info) {
		t.Error("an old stream is taken for a new one")
	}
}

func TestAFullStreamTakesWhatFitsAndLaterTheRest(t *testing.T) {
	eachWrite(t, testenv.NATSOptions{}, func(f *fixture, base streamChange) {
		for _, room := range []int64{37, 900, 1800, 2700} {
			f.create(func(c *jetstream.StreamConfig) {
				base(c)
				c.MaxMsgs = room
			})
			err := f.resume(3000)
			if err == nil || fault.IsFatal(err) || !strings.Contains(err.Error(), "is full") {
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
	eachWrite(t, server, func(f *fixture, _ streamChange) {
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

func TestAnExistingStreamIsCheckedAndNeverChanged(t *testing.T) {
	for want, c := range map[string]struct {
		change      streamChange
		atLeastOnce bool
	}{
		"allow_atomic":        {func(c *jetstream.StreamConfig) { c.AllowAtomicPublish = false }, true},
		"WorkQueue retention": {func(c *jetstream.StreamConfig) { c.Retention = jetstream.WorkQueuePolicy }, true},
		"shared":              {func(c *jetstream.StreamConfig) { c.Subjects = append(c.Subjects, "other") }, true},
		"not all of cdc.>":    {func(c *jetstream.StreamConfig) { c.Subjects = []string{"cdc.shop.>"} }, false},
		"no acknowledgements": {func(c *jetstream.StreamConfig) { c.NoAck = true }, false},
		"OTHER already takes": {func(c *jetstream.StreamConfig) { c.Name = "OTHER" }, false},
	} {
		t.Run(want, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t, sink.ExactlyOnce, testenv.NATSOptions{})
			stream := f.create(c.change)
			before := stream.CachedInfo().Config
			err := f.resume(3)
			if !fault.IsFatal(err) || strings.Contains(err.Error(), "at_least_once") != c.atLeastOnce {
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
			f.opts.Pipeline = "other"
			f.opts.Delivery = second
			if err := f.resume(3); fault.IsFatal(err) != (first == sink.ExactlyOnce || second == sink.ExactlyOnce) {
				t.Errorf("%s, then %s: %v", first, second, err)
			}
		}
	}
}

func TestServerFaultsThatNeedAPerson(t *testing.T) {
	const mayNotPublish = `no_auth_user: a, ` +
		`authorization { users: [{user: a, password: b, permissions: {publish: {deny: "cdc.>"}}}] }`
	for want, server := range map[string]testenv.NATSOptions{
		"--jetstream":           {NoJetStream: true},
		"Permissions Violation": {Config: mayNotPublish},
	} {
		t.Run(want, func(t *testing.T) {
			t.Parallel()
			err := newFixture(t, sink.ExactlyOnce, server).resume(1)
			if !fault.IsFatal(err) {
				t.Fatalf("got %v", err)
			}
			testenv.Contains(t, err.Error(), want)
		})
	}
}

func TestAtLeastOnceHasOneChangeToADocumentInFlight(t *testing.T) {
	f := newFixture(t, sink.AtLeastOnce, testenv.NATSOptions{})
	w, _ := f.open()
	all := sinktest.Units(1, 7)
	for i, document := range []uint64{1, 2, 1, 3, 0, 4, 5} {
		all[i].Messages[0].Document = document
	}
	var waves []int
	for len(all) > 0 {
		ack, err := w.Publish(t.Context(), all)
		testenv.Must(t, err)
		waves = append(waves, ack.Units)
		all = all[ack.Units:]
	}
	if !slices.Equal(waves, []int{2, 2, 1, 2}) {
		t.Errorf("the waves were %v", waves)
	}
	f.wantBodies(7)
}

func TestAtLeastOnceDistrustsAPositionThatLandedInANewStream(t *testing.T) {
	f := newFixture(t, sink.AtLeastOnce, testenv.NATSOptions{})
	w, _ := f.open()
	testenv.Must(t, sinktest.Publish(t.Context(), w, sinktest.Units(1, 5)))
	testenv.Must(t, f.server.JS.DeleteStream(t.Context(), streamName))
	f.create(func(*jetstream.StreamConfig) {})
	errPublish := sinktest.Publish(t.Context(), w, sinktest.Units(6, 50))
	errCheck := w.Check(t.Context())
	if _, tail := f.open(); errPublish == nil || errCheck == nil || tail.Stamp != "" || !tail.Rewound {
		t.Errorf("got %+v after %v", tail, errors.Join(errPublish, errCheck))
	}
}

func TestWhichFiltersCoverAPrefix(t *testing.T) {
	for filter, want := range map[string]bool{
		"a.b.>": true, "a.>": true, "*.b.>": true,
		"a.b.*": false, "a.b": false, "a.b.c.>": false, "a.c.>": false,
	} {
		if natsconn.Covers(filter, "a.b.>") != want {
			t.Errorf("%s covers a.b.>: want %v", filter, want)
		}
	}
}
