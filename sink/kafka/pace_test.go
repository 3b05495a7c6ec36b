package kafka

import (
	"bytes"
	"crypto/rand"
	"errors"
	"io"
	"net"
	"strconv"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"

	"tailrace/internal/fault"
	"tailrace/sink"
	"tailrace/sink/sinktest"
	"tailrace/test/testenv"
)

// unitsOf gives each unit a body of a size, which does not compress.
func unitsOf(count, size int) []sink.Unit {
	units := sinktest.Units(1, count)
	for m := range sink.Messages(units) {
		m.Body = make([]byte, size)
		rand.Read(m.Body)
	}
	return units
}

func TestBatchesSettleAtTheRateOfTheCluster(t *testing.T) {
	const timeout = 20 * time.Second
	waiting := unitsOf(20_000, 2000)
	p := newPace(timeout)
	for _, bytesPerSecond := range []int{100 << 20, 100 << 10, 2 << 10, 1 << 20, 100 << 20} {
		var b batch
		var took time.Duration
		for range 12 {
			b = p.take(waiting)
			took = time.Duration(b.bytes) * time.Second / time.Duration(bytesPerSecond)
			if took > p.transaction {
				p.expired(b, longestTransaction)
			} else {
				p.published(b, took)
			}
		}
		if took > timeout/3 || took < timeout/10 && p.budget < maxBatchBytes {
			t.Errorf("at %d bytes a second, a batch of %d bytes takes %s", bytesPerSecond, b.bytes, took)
		}
	}
}

func TestOneSlowMessageGetsMoreTimeUntilSuchAreQuick(t *testing.T) {
	p := newPace(time.Second)
	huge, small := p.take(unitsOf(1, 1<<20)), p.take(unitsOf(1, 10))
	p.stalled(huge)
	for _, canGrow := range []bool{true, true, false} {
		if p.expired(huge, 20*time.Second) != canGrow {
			t.Errorf("the transaction's timeout has become %s", p.transaction)
		}
	}
	if !p.transactionRefused() {
		t.Error("it does not try a shorter timeout")
	}
	p.published(small, time.Millisecond)
	if p.patience(huge) != 2*time.Second || p.patience(small) != time.Second || p.transaction != 15*time.Second {
		t.Errorf("got %+v", p)
	}
	p.published(huge, time.Millisecond)
	if p.patience(huge) != time.Second || p.transaction != 3*time.Second {
		t.Errorf("got %+v", p)
	}
}

// drain publishes as the pipeline does, with one Sink that is opened again after each fault. The sink's times are a
// twentieth of the real ones.
func (r *rig) drain(units []sink.Unit) {
	r.t.Helper()
	s := New(r.opts)
	s.pace = newPace(time.Second)
	testenv.Eventually(r.t, func() error {
		w, tail, err := sinktest.Open(r.t.Context(), s)
		if err == nil {
			defer w.Close()
			stamped, _ := strconv.Atoi(tail.Stamp)
			err = sinktest.Publish(r.t.Context(), w, units[stamped:])
		}
		if fault.IsFatal(err) {
			r.t.Fatal(err)
		}
		return err
	})
}

// wantStored waits until a topic's committed values, one after another, are these bytes.
func (r *rig) wantStored(topic string, want []byte) {
	r.t.Helper()
	testenv.Eventually(r.t, func() error {
		records, err := r.cluster.Committed(r.t.Context(), topic)
		var got []byte
		for _, record := range records {
			got = append(got, record.Value...)
		}
		if err == nil && !bytes.Equal(got, want) {
			return errors.New(topic + " has other bytes than were published")
		}
		return err
	})
}

func bodiesOf(units []sink.Unit) (all []byte) {
	for m := range sink.Messages(units) {
		all = append(all, m.Body...)
	}
	return all
}

func TestABacklogIsDrainedUnderAQuota(t *testing.T) {
	t.Parallel()
	r := newRig(t, testenv.SharedKafka(t).KafkaClient, sink.ExactlyOnce)
	r.opts.Cluster.ClientID = r.opts.Pipeline
	_, err := r.cluster.Admin.AlterClientQuotas(t.Context(), []kadm.AlterClientQuotaEntry{{
		Entity: kadm.ClientQuotaEntity{{Type: "client-id", Name: &r.opts.Pipeline}},
		Ops:    []kadm.AlterClientQuotaOp{{Key: "producer_byte_rate", Value: 100 << 10}},
	}})
	testenv.Must(t, err)
	units := unitsOf(900, 2000) // of which Kafka lets about half through at once
	r.drain(units)
	r.wantStored(r.ordersTopic(), bodiesOf(units))
}

// fronted is a listener that is known by its proxy's address.
type fronted struct {
	net.Listener
	front net.Addr
}

func (f fronted) Addr() net.Addr { return f.front }

func TestMessagesOfEverySizeCrossASlowLink(t *testing.T) {
	t.Parallel()
	var proxy *testenv.Proxy
	_, client := startFake(t, kfake.ListenFn(func(network, address string) (net.Listener, error) {
		listener, err := (&net.ListenConfig{}).Listen(t.Context(), network, address)
		testenv.Must(t, err)
		proxy = testenv.NewProxy(t, listener.Addr().String())
		front, err := net.ResolveTCPAddr(network, proxy.Address)
		return fronted{listener, front}, err
	}))
	r := newRig(t, client, sink.ExactlyOnce)
	units := unitsOf(300, 1000)
	units[100].Messages[0].Body = bodiesOf(unitsOf(1, 600<<10))
	large := bodiesOf(unitsOf(1, 1500<<10))
	units[200].Messages[0].Large = &sink.Object{Name: "name", Body: large}
	proxy.Throttle(400 << 10)
	r.drain(units)
	proxy.Throttle(0)
	r.wantStored(r.ordersTopic(), bodiesOf(units))
	r.wantStored(r.opts.largeTopic(), large)
}

func TestABodyInPiecesIsStoredWhole(t *testing.T) {
	t.Parallel()
	_, client := startFake(t)
	r := newRig(t, client, sink.ExactlyOnce)
	r.fill()
	large := bodiesOf(unitsOf(1, 2*chunksAtOnce+7))
	units := sinktest.Units(8, 8)
	units[0].Messages[0].Large = &sink.Object{Name: "name", Pieces: &sink.Pieces{
		Size: len(large),
		Write: func(w io.Writer) error {
			_, err := w.Write(large)
			return err
		},
	}}
	testenv.Must(t, sinktest.Publish(t.Context(), r.writer, units))
	r.wantStored(r.opts.largeTopic(), large)
}

func TestARequestThatIsSentAgainAndAgainIsNoProgress(t *testing.T) {
	t.Parallel()
	cluster, client := startFake(t)
	closeAtRequestsOver(cluster, 64<<10)
	r := newRig(t, client, sink.AtLeastOnce)
	units := unitsOf(50, 2000)
	r.drain(units)
	r.wantStored(r.ordersTopic(), bodiesOf(units))
}
