package nats

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"tailrace/internal/conn"
	natsconn "tailrace/internal/conn/nats"
	"tailrace/internal/fault"
	"tailrace/internal/wire"
	"tailrace/sink"
	"tailrace/sink/sinktest"
	"tailrace/test/testenv"
)

func randomBytes(size int) []byte {
	data := make([]byte, size)
	rand.Read(data)
	return data
}

// wantStored compares the stream's bodies with those of the units.
func (f *fixture) wantStored(units []sink.Unit) {
	f.Helper()
	stored, err := f.server.Messages(f.Context(), streamName)
	testenv.Must(f, err)
	if len(stored) != len(units) {
		f.Fatalf("the stream has %d messages, want %d", len(stored), len(units))
	}
	for i, m := range stored {
		if !bytes.Equal(m.Data(), units[i].Messages[0].Body) {
			f.Fatalf("message %d has another body", i+1)
		}
	}
}

// Either the small messages or the large one take longer than an answer may, and no attempt must fail.
func TestMessagesOfEverySizeCrossASlowLink(t *testing.T) {
	t.Parallel()
	for _, delivery := range []sink.Delivery{sink.ExactlyOnce, sink.AtLeastOnce} {
		t.Run(string(delivery), func(t *testing.T) {
			t.Parallel()
			f := newFixture(t, delivery, testenv.NATSOptions{})
			link := testenv.NewProxy(t, f.server.Address)
			link.Throttle(200 << 10)
			f.opts.Server.URL = conn.Secret(link.Address)
			units := sinktest.Units(1, 300)
			for m := range sink.Messages(units) {
				m.Body = randomBytes(8 << 10)
			}
			large := randomBytes(2300 << 10)
			units[200].Messages[0].Large = &sink.Object{Name: "name", Body: large}
			w, _ := f.open()
			testenv.Must(t, sinktest.Publish(t.Context(), w, units))

			f.wantStored(units)
			objects, err := f.server.JS.ObjectStore(t.Context(), wire.Bucket(streamName))
			testenv.Must(t, err)
			if stored, err := objects.GetBytes(t.Context(), "name"); !bytes.Equal(stored, large) {
				t.Errorf("the large body has %d bytes: %v", len(stored), err)
			}
		})
	}
}

func TestWritesSettleAtTheRateOfTheLink(t *testing.T) {
	p := newPace()
	for _, bytesPerSecond := range []int{100 << 20, 50 << 10, 4 << 10, 1 << 20, 100 << 20} {
		var took time.Duration
		for range 12 {
			took = time.Duration(p.budget) * time.Second / time.Duration(bytesPerSecond)
			p.learn(p.budget, took, nil)
		}
		if took > writeTime*5/4 || took < writeTime/2 && p.budget < mostBudget {
			t.Errorf("at %d bytes a second, a write of %d bytes takes %s", bytesPerSecond, p.budget, took)
		}
	}
	const size = 1 << 20
	before := p.patience(size)
	for range 3 {
		p.learn(size, before, natsconn.ErrStalled)
	}
	if after := p.patience(size); after <= before {
		t.Errorf("after stalls, a message has %s, and had %s", after, before)
	}
}

func TestAFailedWriteIsGivenTheCauseThatItHad(t *testing.T) {
	t.Parallel()
	for want, cause := range map[string]func(*fixture, *testenv.Proxy){
		"did not answer in time":  func(_ *fixture, link *testenv.Proxy) { link.Swallow() },
		"does not exist any more": func(f *fixture, _ *testenv.Proxy) { testenv.Must(f, f.destination().Delete()) },
		"was replaced": func(f *fixture, _ *testenv.Proxy) {
			testenv.Must(f, f.destination().Delete())
			f.open()
		},
		"something other than Tailrace": func(f *fixture, _ *testenv.Proxy) {
			_, err := f.server.JS.Publish(f.Context(), "cdc.stray", nil)
			testenv.Must(f, err)
		},
		"another instance has written": func(f *fixture, _ *testenv.Proxy) { testenv.Must(f, f.resume(8)) },
	} {
		t.Run(want, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t, sink.ExactlyOnce, testenv.NATSOptions{})
			link := testenv.NewProxy(t, f.server.Address)
			f.opts.Server.URL = conn.Secret(link.Address)
			w, _ := f.open()
			testenv.Must(t, sinktest.Publish(t.Context(), w, sinktest.Units(1, 5)))
			cause(f, link)
			err := sinktest.Publish(t.Context(), w, sinktest.Units(6, 40))
			if err == nil || fault.IsFatal(err) || !strings.Contains(err.Error(), want) {
				t.Errorf("got %v", err)
			}
		})
	}
}

func TestAHubsSmallerLimitCutsTheLeafsLinkOnce(t *testing.T) {
	t.Parallel()
	const hubLimit = 256 << 10
	address := testenv.NewAddress(t)
	hub := fmt.Sprintf("server_name: hub, max_payload: %d, leafnodes {listen: %q}, jetstream {domain: hub}",
		hubLimit, address)
	f := newFixture(t, sink.ExactlyOnce, testenv.NATSOptions{Config: hub})
	leaf := testenv.NewNATS(t, testenv.NATSOptions{
		NoJetStream: true,
		Config:      fmt.Sprintf(`server_name: leaf, leafnodes {remotes: [{url: "nats://%s"}]}`, address),
	})
	f.opts.Server = natsconn.Options{URL: conn.Secret(leaf.URL), Domain: "hub"}

	// As the pipeline does, this makes its message fit the limit of each new writer.
	s := New(f.opts)
	body := randomBytes(400 << 10)
	var units []sink.Unit
	publish := func(ctx context.Context) error {
		w, _, err := sinktest.Open(ctx, s)
		if err != nil {
			return err
		}
		defer w.Close()
		limit, err := w.Prepare(ctx, sink.Target{Namespace: sinktest.Orders})
		units = sinktest.Units(1, 1)
		if m := &units[0].Messages[0]; len(body) <= limit.Bytes {
			m.Body = body
		} else {
			m.Large = &sink.Object{Name: "name", Body: body}
		}
		return errors.Join(err, sinktest.Publish(ctx, w, units))
	}
	testenv.Eventually(t, func() error {
		err := publish(t.Context())
		if fault.IsFatal(err) {
			t.Fatal(err)
		}
		return err
	})
	f.wantStored(units)
	if cuts := strings.Count(f.server.Log(), "Leafnode connection closed"); cuts != 1 {
		t.Errorf("the hub has cut the link %d times:\n%s", cuts, f.server.Log())
	}
}
