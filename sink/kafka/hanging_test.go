package kafka

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"tailrace/sink"
	"tailrace/sink/sinktest"
	"tailrace/test/testenv"
)

// leaveOpen writes a whole batch with its stamp, and does not commit it.
func (r *rig) leaveOpen(count int) {
	r.t.Helper()
	w, _ := r.writer.(*writer)
	_, err := w.Prepare(r.t.Context(), sink.Target{Namespace: sinktest.Orders})
	w.awaitLastCommit(r.t.Context())
	testenv.Must(r.t, errors.Join(err, w.client.BeginTransaction()))
	testenv.Must(r.t, w.write(r.t.Context(), sinktest.Units(r.last+1, r.last+count)))
}

// wantOrders wants a reader of committed records to get the orders from 1 to the last that was published, once each.
func (r *rig) wantOrders(name string) {
	r.t.Helper()
	var got, want []string
	for n := range r.last {
		want = append(want, strconv.Itoa(n+1))
	}
	testenv.Must(r.t, r.cluster.Each(r.t.Context(), []string{r.ordersTopic()}, func(record *kgo.Record) error {
		got = append(got, string(record.Value))
		return nil
	}))
	if !slices.Equal(got, want) {
		r.t.Errorf("%s: the orders are %v, want %v", name, got, want)
	}
}

// All the cases share one restart of the broker, which takes long.
func TestATransactionWhoseMarkersWereLostEndsAsItDid(t *testing.T) {
	t.Parallel()
	broker := testenv.NewKafka(t)
	type lostMarkers struct {
		name                    string
		aborted, orders, stamps bool
		// resumes is the stamp that Open must find, where the transaction had the orders 3 to 5.
		resumes int
	}
	cases := map[*rig]lostMarkers{}
	for _, c := range []lostMarkers{
		{name: "a commit, among the orders", orders: true, resumes: 5},
		{name: "a commit, among the stamps", stamps: true, resumes: 5},
		{name: "a commit, in both", orders: true, stamps: true, resumes: 2},
		{name: "an abort, among the orders", aborted: true, orders: true, resumes: 2},
		{name: "an abort, among the stamps", aborted: true, stamps: true, resumes: 2},
		{name: "an abort, in both", aborted: true, orders: true, stamps: true, resumes: 2},
	} {
		r := startedRig(t, broker)
		if c.aborted {
			r.leaveOpen(3)
		} else {
			r.publish(sinktest.Orders, 3)
		}
		r.open() // which waits for the markers
		cases[r] = c
	}
	// These three lose the marker of a commit among the orders, and their writers do not notice the restart.
	sweptByRecords, sweptByMarker, shared := startedRig(t, broker), startedRig(t, broker), startedRig(t, broker)
	expired := startedRig(t, broker)

	broker.Kill()
	cutMarker := func(topic string) {
		const markerBytes = 78
		file, err := os.Stat(broker.FirstSegment(topic))
		testenv.Must(t, err)
		testenv.Must(t, os.Truncate(broker.FirstSegment(topic), file.Size()-markerBytes))
	}
	for r, c := range cases {
		if c.orders {
			cutMarker(r.ordersTopic())
		}
		if c.stamps {
			cutMarker(r.opts.positionTopic())
		}
	}
	for _, r := range []*rig{sweptByRecords, sweptByMarker, shared} {
		cutMarker(r.ordersTopic())
	}
	testenv.Must(t, broker.Restart(t.Context()))

	for r, c := range cases {
		tail := r.open()
		if tail.Stamp != strconv.Itoa(c.resumes) || tail.Lost != nil {
			t.Errorf("%s: the tail is %+v", c.name, tail)
		}
		r.last = c.resumes
		r.wantOrders(c.name)
		r.publish(sinktest.Orders, 4)
		r.open()
		r.wantOrders(c.name)
	}

	sweptByRecords.leaveOpen(1)
	sweptByRecords.wantOrdersLost()

	w, _ := sweptByMarker.writer.(*writer)
	err := w.mark(t.Context(), markAborted, kgo.TryAbort, []partitionID{{topic: sweptByMarker.ordersTopic()}})
	if !errors.Is(err, errMarked) {
		t.Fatal(err)
	}
	sweptByMarker.wantOrdersLost()

	shared.produce(&kgo.Record{Topic: shared.ordersTopic(), Value: []byte("3")})
	shared.last = 3
	shared.wantLost()
	shared.wantOrders("before another producer's record")

	var everything kadm.Offsets
	everything.AddOffset(expired.ordersTopic(), 0, -1, -1)
	removed, err := broker.Admin.DeleteRecords(t.Context(), everything)
	testenv.Must(t, errors.Join(err, removed.Error()))
	expired.wantLost()
}

// startedRig has published the orders 1 and 2, and Kafka has written their markers.
func startedRig(t *testing.T, broker *testenv.Kafka) *rig {
	t.Helper()
	r := newRig(t, broker.KafkaClient, sink.ExactlyOnce)
	r.open()
	r.publish(sinktest.Orders, 2)
	r.open()
	return r
}

func TestATopicThatOpenCouldNotExamineGetsNoBatch(t *testing.T) {
	t.Parallel()
	cluster, client := startFake(t)
	r := newRig(t, client, sink.ExactlyOnce)
	r.fill()
	listing := []kmsg.Key{kmsg.ListOffsets}
	hold := cluster.Fault(kfake.Fault{Keys: listing, Topic: r.ordersTopic(), Err: kerr.UnknownServerError, Count: -1})
	r.open()
	hold.Remove()
	r.publish(stock, 1)
	testenv.Contains(t, fmt.Sprint(r.tryPublish(sinktest.Orders, 1)), "look for open transactions")
	r.open()
	r.publish(sinktest.Orders, 1)
}

func TestOutcomesPassOverWhatMayNotBeReadOrIsGone(t *testing.T) {
	t.Parallel()
	cluster, client := startFake(t)
	r := newRig(t, client, sink.ExactlyOnce)
	r.fill()
	r.open()
	w, _ := r.writer.(*writer)
	now, err := w.topics.takeCensus(t.Context(), w.ledger.topics())
	testenv.Must(t, err)
	want := map[partitionID]outcome{{topic: r.opts.Prefix + ".shop.stock"}: committed}
	for _, code := range []*kerr.Error{kerr.TopicAuthorizationFailed, kerr.OffsetOutOfRange} {
		fetching := []kmsg.Key{kmsg.Fetch}
		refusal := cluster.Fault(kfake.Fault{Keys: fetching, Topic: r.ordersTopic(), Err: code, Count: -1})
		got, err := w.outcomes(t.Context(), now, w.ledger.ends.values)
		refusal.Remove()
		if err != nil || !maps.Equal(got, want) {
			t.Errorf("with %s, got %v and %v", code.Message, got, err)
		}
	}
}

func TestAnotherProducersOpenTransactionIsLeftAlone(t *testing.T) {
	t.Parallel()
	r := startedRig(t, testenv.SharedKafka(t))
	other, err := kgo.NewClient(kgo.SeedBrokers(r.cluster.Address), kgo.TransactionalID(r.opts.Prefix+"-other"))
	testenv.Must(t, err)
	defer other.Close()
	testenv.Must(t, other.BeginTransaction())
	testenv.Must(t, other.ProduceSync(t.Context(), &kgo.Record{Topic: r.ordersTopic(), Value: []byte("3")}).FirstErr())
	r.wantLost()
	testenv.Must(t, other.EndTransaction(t.Context(), kgo.TryCommit))
	r.last = 3
	r.wantOrders("beside another producer")
}
