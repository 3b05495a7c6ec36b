package kafka

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"tailrace/internal/event"
	"tailrace/internal/fault"
	"tailrace/sink"
	"tailrace/sink/sinktest"
	"tailrace/test/testenv"
)

var (
	deliveries = []sink.Delivery{sink.ExactlyOnce, sink.AtLeastOnce}
	stock      = event.Namespace{DB: "shop", Collection: "stock"}
)

// rig is one pipeline's sink. Each open is that of a new process.
type rig struct {
	t       *testing.T
	cluster *testenv.KafkaClient
	opts    Options
	writer  sink.Writer
	// last is the number of the last unit that was published.
	last int
}

func newRig(t *testing.T, cluster *testenv.KafkaClient, delivery sink.Delivery) *rig {
	t.Helper()
	r := &rig{t: t, cluster: cluster, opts: options(cluster.Address, rand.Text(), delivery)}
	r.opts.Existing = func(context.Context) ([]event.Namespace, error) {
		return []event.Namespace{sinktest.Orders, stock}, nil
	}
	t.Cleanup(r.stop)
	return r
}

func (r *rig) ordersTopic() string { return r.opts.Prefix + ".shop.orders" }

func (r *rig) stop() {
	if r.writer != nil {
		r.writer.Close()
		r.writer = nil
	}
}

func (r *rig) tryOpen() (tail sink.Tail, err error) {
	r.stop()
	r.writer, tail, err = New(r.opts).Open(r.t.Context(), func(p event.Position) string {
		return strconv.Itoa(int(p.Time))
	})
	return tail, err
}

func (r *rig) open() (tail sink.Tail) {
	r.t.Helper()
	testenv.Eventually(r.t, func() (err error) {
		tail, err = r.tryOpen()
		return err
	})
	return tail
}

func (r *rig) tryPublish(ns event.Namespace, count int) error {
	if _, err := r.writer.Prepare(r.t.Context(), sink.Target{Namespace: ns}); err != nil {
		return err
	}
	units := sinktest.Units(r.last+1, r.last+count)
	for m := range sink.Messages(units) {
		m.Namespace = ns
	}
	r.last += count
	return sinktest.Publish(r.t.Context(), r.writer, units)
}

func (r *rig) publish(ns event.Namespace, count int) {
	r.t.Helper()
	testenv.Must(r.t, r.tryPublish(ns, count))
}

// fill opens the sink, and gives both collections messages.
func (r *rig) fill() {
	r.t.Helper()
	r.open()
	r.publish(stock, 2)
	r.publish(sinktest.Orders, 5)
}

func (r *rig) wantLost(want ...event.Namespace) {
	r.t.Helper()
	if got := r.open().Lost; !slices.Equal(got, want) {
		r.t.Fatalf("%s: the losses are %v, want %v", r.opts.Delivery, got, want)
	}
}

// wantOrdersLost wants every Open to report the loss until something is published, and none after that.
func (r *rig) wantOrdersLost() {
	r.t.Helper()
	r.wantLost(sinktest.Orders)
	r.wantLost(sinktest.Orders)
	testenv.Must(r.t, r.writer.Check(r.t.Context()))
	r.publish(sinktest.Orders, 1)
	r.wantLost()
}

func (r *rig) deleteTopic(name string) {
	r.t.Helper()
	_, err := r.cluster.Admin.DeleteTopic(r.t.Context(), name)
	testenv.Must(r.t, err)
	testenv.Eventually(r.t, func() error {
		topics, err := r.cluster.Topics(r.t.Context(), name)
		if slices.Contains(topics, name) {
			return errors.New("the topic is still there")
		}
		return err
	})
}

// produce writes as another program would.
func (r *rig) produce(records ...*kgo.Record) {
	r.t.Helper()
	client, err := kgo.NewClient(kgo.SeedBrokers(r.cluster.Address), kgo.UnknownTopicRetries(-1))
	testenv.Must(r.t, err)
	defer client.Close()
	testenv.Must(r.t, client.ProduceSync(r.t.Context(), records...).FirstErr())
}

// overgrow takes the topic of orders past any end that it has had.
func (r *rig) overgrow() {
	r.t.Helper()
	var records []*kgo.Record
	for range 50 {
		records = append(records, &kgo.Record{Topic: r.ordersTopic()})
	}
	r.produce(records...)
}

func TestADeletedTopicIsReported(t *testing.T) {
	t.Parallel()
	cluster := testenv.SharedKafka(t).KafkaClient
	for name, then := range map[string]func(*rig){
		"during a stop": func(*rig) {},
		"while idle": func(r *rig) {
			testenv.Contains(r.t, fmt.Sprint(r.writer.Check(r.t.Context())), r.ordersTopic()+" was deleted")
		},
		"while other collections are written": func(r *rig) { r.publish(stock, 3) },
		"and made again with more records": func(r *rig) {
			_, err := cluster.Admin.CreateTopic(r.t.Context(), 1, 1, nil, r.ordersTopic())
			testenv.Must(r.t, err)
			r.overgrow()
			r.stop()
		},
	} {
		for _, delivery := range deliveries {
			t.Run(name+" "+string(delivery), func(t *testing.T) {
				r := newRig(t, cluster, delivery)
				r.fill()
				r.wantLost()
				r.deleteTopic(r.ordersTopic())
				then(r)
				r.wantOrdersLost()
			})
		}
	}
}

// All the cases share one restart of the broker, which takes long.
func TestAPartitionThatWasCutBackIsReported(t *testing.T) {
	t.Parallel()
	broker := testenv.NewKafka(t)
	sizeOf := func(r *rig) int64 {
		file, err := os.Stat(broker.FirstSegment(r.ordersTopic()))
		testenv.Must(t, err)
		return file.Size()
	}
	wantRefused := func(r *rig) {
		if err := r.tryPublish(sinktest.Orders, 20); err == nil || fault.IsFatal(err) {
			t.Errorf("%s: a batch after the loss gave %v", r.opts.Delivery, err)
		}
	}
	cases := []func(*rig){
		(*rig).stop,
		(*rig).overgrow,
		wantRefused,
		func(r *rig) {
			r.overgrow()
			wantRefused(r)
		},
		func(r *rig) {
			testenv.Eventually(t, func() error {
				if r.writer.Check(t.Context()) == nil {
					return errors.New("the loss goes unnoticed")
				}
				return nil
			})
		},
	}
	olderSizes := map[*rig]int64{}
	afterwards := map[*rig]func(*rig){}
	var intact []*rig
	for _, delivery := range deliveries {
		for _, then := range cases {
			r := newRig(t, broker.KafkaClient, delivery)
			r.fill()
			r.open() // which waits for the commit's marker
			olderSizes[r] = sizeOf(r)
			r.publish(sinktest.Orders, 5)
			afterwards[r] = then
		}
		r := newRig(t, broker.KafkaClient, delivery)
		r.fill()
		intact = append(intact, r)
	}

	broker.Kill()
	for r, size := range olderSizes {
		testenv.Must(t, os.Truncate(broker.FirstSegment(r.ordersTopic()), size))
	}
	testenv.Must(t, broker.Restart(t.Context()))
	for _, r := range intact {
		r.wantLost()
		r.publish(sinktest.Orders, 1)
		r.wantLost()
	}
	for r, then := range afterwards {
		then(r)
		r.wantOrdersLost()
	}
}

func TestRetentionIsNoLoss(t *testing.T) {
	t.Parallel()
	cluster := testenv.SharedKafka(t).KafkaClient
	for _, delivery := range deliveries {
		r := newRig(t, cluster, delivery)
		r.fill()
		var everything kadm.Offsets
		everything.AddOffset(r.ordersTopic(), 0, -1, -1)
		removed, err := cluster.Admin.DeleteRecords(t.Context(), everything)
		testenv.Must(t, errors.Join(err, removed.Error(), r.writer.Check(t.Context())))
		r.wantLost()
		r.publish(sinktest.Orders, 1)
	}
}

func TestTheLedgerIsFoundInALongLogAndAfterCompaction(t *testing.T) {
	t.Parallel()
	cluster, client := startFake(t)
	r := newRig(t, client, sink.AtLeastOnce)
	r.opts.TopicConfig = map[string]string{keyPolicy: "compact"}
	r.fill()
	for range 1100 {
		r.last = 7 // so that compaction has something to remove
		r.publish(stock, 1)
	}
	r.wantLost()
	if w, _ := r.writer.(*writer); w.sequence < 2200 || w.sequence-w.ledger.from > 2048 {
		t.Errorf("Open reads from %d to %d", w.ledger.from, w.sequence)
	}
	cluster.Compact()
	r.wantLost()
	r.deleteTopic(r.ordersTopic())
	r.wantOrdersLost()
}

func TestTheTopicOfWhatIsNoLongerWatchedCanBeDeleted(t *testing.T) {
	t.Parallel()
	_, client := startFake(t)
	r := newRig(t, client, sink.ExactlyOnce)
	r.fill()
	r.opts.Watched = func(ns event.Namespace) bool { return ns == stock }
	r.deleteTopic(r.ordersTopic())
	r.wantLost()
}

func TestALostLargeTopicIsALossForThoseWhoUsedIt(t *testing.T) {
	t.Parallel()
	_, client := startFake(t)
	r := newRig(t, client, sink.ExactlyOnce)
	r.fill()
	units := sinktest.Units(8, 8)
	units[0].Messages[0].Large = &sink.Object{Name: "name", Body: []byte("body")}
	testenv.Must(t, sinktest.Publish(t.Context(), r.writer, units))
	r.deleteTopic(r.opts.largeTopic())
	r.wantOrdersLost()
}

func TestAPositionWithoutALedgerGetsOneAtOpen(t *testing.T) {
	t.Parallel()
	cluster, client := startFake(t)
	r := newRig(t, client, sink.ExactlyOnce)
	testenv.Must(t, cluster.CreateTopic(r.opts.positionTopic(), 1, positionSpec.Config))
	testenv.Must(t, cluster.CreateTopic(r.ordersTopic(), 1, nil))
	r.overgrow()
	r.produce(&kgo.Record{Topic: r.opts.positionTopic(), Key: []byte(r.opts.Pipeline), Value: []byte("50")})
	for range 2 {
		if tail := r.open(); tail.Stamp != "50" || tail.Sequence != 1 || tail.Lost != nil {
			t.Fatalf("the tail is %+v", tail)
		}
	}
	r.deleteTopic(r.ordersTopic())
	r.wantOrdersLost()
}

func TestAFaultWhileListingOffsetsProvesNothing(t *testing.T) {
	t.Parallel()
	for _, code := range []*kerr.Error{kerr.UnknownServerError, kerr.UnknownTopicOrPartition, kerr.OffsetNotAvailable} {
		t.Run(code.Message, func(t *testing.T) {
			t.Parallel()
			cluster, client := startFake(t)
			r := newRig(t, client, sink.ExactlyOnce)
			r.open()
			r.publish(sinktest.Orders, 5)
			during := func(topic string, do func()) {
				listing := []kmsg.Key{kmsg.ListOffsets}
				defer cluster.Fault(kfake.Fault{Keys: listing, Topic: topic, Err: code, Count: -1}).Remove()
				do()
			}
			wantRetry := func() {
				if tail, err := r.tryOpen(); !errors.Is(err, code) || fault.IsFatal(err) {
					t.Fatalf("got %+v and %v", tail, err)
				}
			}
			during(r.ordersTopic(), func() { r.wantLost() })
			during(r.opts.positionTopic(), wantRetry)
			r.deleteTopic(r.opts.positionTopic())
			during(r.ordersTopic(), wantRetry)
			testenv.Contains(t, r.open().Remains, r.ordersTopic())
		})
	}
}

func TestANewTransactionalIDFencesTheOldOne(t *testing.T) {
	t.Parallel()
	cluster := testenv.SharedKafka(t).KafkaClient
	old := newRig(t, cluster, sink.ExactlyOnce)
	old.fill()
	renamed := newRig(t, cluster, sink.ExactlyOnce)
	renamed.opts = old.opts
	renamed.opts.TransactionalID = rand.Text()
	if tail := renamed.open(); tail.Stamp != "7" {
		t.Errorf("the tail is %+v", tail)
	}
	testenv.Contains(t, fmt.Sprint(old.tryPublish(sinktest.Orders, 1)), "fenced")
	described, err := cluster.Admin.DescribeTransactions(t.Context(), renamed.opts.TransactionalID)
	testenv.Must(t, errors.Join(err, described[renamed.opts.TransactionalID].Err))
}

func TestAnotherProducersOpenTransactionIsNoLoss(t *testing.T) {
	t.Parallel()
	_, client := startFake(t)
	r := newRig(t, client, sink.AtLeastOnce)
	r.fill()
	other, err := kgo.NewClient(kgo.SeedBrokers(client.Address), kgo.TransactionalID("other"))
	testenv.Must(t, err)
	defer other.Close()
	testenv.Must(t, other.BeginTransaction())
	testenv.Must(t, other.ProduceSync(t.Context(), &kgo.Record{Topic: r.ordersTopic()}).FirstErr())
	r.publish(sinktest.Orders, 1)
	r.wantLost()
}

func TestOneStaleAnswerAboutATopicIsNoLoss(t *testing.T) {
	t.Parallel()
	cluster, client := startFake(t)
	r := newRig(t, client, sink.ExactlyOnce)
	r.fill()
	r.stop()
	metadata := []kmsg.Key{kmsg.Metadata}
	cluster.Fault(kfake.Fault{Keys: metadata, Topic: r.ordersTopic(), Err: kerr.UnknownTopicOrPartition, Count: 1})
	r.wantLost()
}
