package kafka

import (
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	kafkaconn "tailrace/internal/conn/kafka"
	"tailrace/internal/event"
	"tailrace/internal/fault"
	"tailrace/internal/rules"
	"tailrace/internal/wire"
	"tailrace/sink"
	"tailrace/sink/sinktest"
	"tailrace/test/testenv"
)

func TestMain(m *testing.M) { os.Exit(testenv.Main(m)) }

const standard = "{prefix}.{db}.{collection}"

// options are those of a pipeline whose name is its prefix too, and which watches everything.
func options(address, name string, delivery sink.Delivery) Options {
	return Options{
		Cluster:    kafkaconn.Options{Brokers: []string{address}},
		Pipeline:   name,
		Prefix:     name,
		Delivery:   delivery,
		Topics:     rules.Setting[wire.Template]{Default: standard},
		Partitions: 1,
		Log:        slog.New(slog.DiscardHandler),
		Existing:   func(context.Context) ([]event.Namespace, error) { return nil, nil },
		Watched:    func(event.Namespace) bool { return true },
	}
}

func destination(t *testing.T, cluster *testenv.KafkaClient, name string) sinktest.Destination {
	t.Helper()
	return sinktest.Destination{
		Sink: func(delivery sink.Delivery) sink.Sink { return New(options(cluster.Address, name, delivery)) },
		Bodies: func() (bodies []string, err error) {
			records, err := cluster.Committed(t.Context(), name+".shop.orders")
			for _, r := range records {
				bodies = append(bodies, string(r.Value))
			}
			return bodies, err
		},
		Delete: func() error {
			_, err := cluster.Admin.DeleteTopics(t.Context(), name+".shop.orders", wire.PositionTopic(name, name))
			return err
		},
	}
}

func TestConformance(t *testing.T) {
	cluster := testenv.SharedKafka(t).KafkaClient
	sinktest.Run(t, func(t *testing.T) sinktest.Destination { return destination(t, cluster, rand.Text()) })
}

func startFake(t *testing.T, opts ...kfake.Opt) (*kfake.Cluster, *testenv.KafkaClient) {
	t.Helper()
	cluster, err := kfake.NewCluster(append(opts, kfake.NumBrokers(1))...)
	testenv.Must(t, err)
	t.Cleanup(cluster.Close)
	client, err := testenv.NewKafkaClient(cluster.ListenAddrs()[0])
	testenv.Must(t, err)
	t.Cleanup(client.Admin.Close)
	return cluster, client
}

func fake(t *testing.T) (*kfake.Cluster, sinktest.Destination) {
	t.Helper()
	cluster, client := startFake(t)
	return cluster, destination(t, client, "cdc")
}

func TestATransactionWaitsForTheMarkersOfTheLast(t *testing.T) {
	cluster, d := fake(t)
	w, _, err := sinktest.Open(t.Context(), d.Sink(sink.ExactlyOnce))
	testenv.Must(t, err)
	defer w.Close()
	testenv.Must(t, sinktest.Publish(t.Context(), w, sinktest.Units(1, 1)))

	var asked atomic.Int32
	answers := []string{"PrepareCommit", "PrepareCommit", "CompleteCommit"}
	cluster.ControlKey(kmsg.DescribeTransactions.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
		cluster.KeepControl()
		response := request.ResponseKind().(*kmsg.DescribeTransactionsResponse)
		if n := int(asked.Add(1)); n <= len(answers) {
			response.TransactionStates = []kmsg.DescribeTransactionsResponseTransactionState{{State: answers[n-1]}}
		}
		return response, nil, true
	})
	// The second transaction gets the answers, the third an empty one, and the fourth no longer asks.
	for i, want := range []int32{3, 4, 4} {
		w.(*writer).lastCommit = time.Now().Add(time.Minute)
		testenv.Must(t, sinktest.Publish(t.Context(), w, sinktest.Units(i+2, i+2)))
		if got := asked.Load(); got != want {
			t.Errorf("before transaction %d, it has asked %d times, want %d", i+2, got, want)
		}
	}
	d.Want(t, 4)
}

func TestATransactionWithAFailedRecordIsNotCommitted(t *testing.T) {
	_, d := fake(t)
	testenv.Must(t, sinktest.Resume(t.Context(), d.Sink(sink.ExactlyOnce), 2))
	w, _, err := sinktest.Open(t.Context(), d.Sink(sink.ExactlyOnce))
	testenv.Must(t, err)
	units := sinktest.Units(3, 9)
	units[3].Messages[0].Body = make([]byte, 2<<20) // the client fails this one alone
	if err := sinktest.Publish(t.Context(), w, units); !errors.Is(err, kerr.MessageTooLarge) {
		t.Fatalf("got %v", err)
	}
	w.Close()
	testenv.Must(t, sinktest.Resume(t.Context(), d.Sink(sink.ExactlyOnce), 9))
	d.Want(t, 9)
}

// openOnShortenedLog returns a writer that believes the position topic to be longer than it is, as if Kafka had lost
// the units after the second. It also returns the tail as it really is.
func openOnShortenedLog(t *testing.T, d sinktest.Destination, delivery sink.Delivery) (sink.Writer, sink.Tail) {
	t.Helper()
	testenv.Must(t, sinktest.Resume(t.Context(), d.Sink(delivery), 2))
	opened, tail, err := sinktest.Open(t.Context(), d.Sink(delivery))
	testenv.Must(t, err)
	w, _ := opened.(*writer)
	w.sequence = 100
	return w, tail
}

// Its stamp would otherwise vouch for the records that the broker has lost.
func TestATransactionThatLandsInAShortenedLogIsNotCommitted(t *testing.T) {
	_, d := fake(t)
	w, _ := openOnShortenedLog(t, d, sink.ExactlyOnce)
	if err := sinktest.Publish(t.Context(), w, sinktest.Units(7, 8)); err == nil || fault.IsFatal(err) {
		t.Fatalf("got %v", err)
	}
	w.Close()
	testenv.Must(t, sinktest.Resume(t.Context(), d.Sink(sink.ExactlyOnce), 3))
	d.Want(t, 3)
}

func TestAtLeastOnceDistrustsAPositionThatLandedInAShortenedLog(t *testing.T) {
	_, d := fake(t)
	w, before := openOnShortenedLog(t, d, sink.AtLeastOnce)
	errPublish := sinktest.Publish(t.Context(), w, sinktest.Units(7, 8))
	w.Close()
	opened, after, err := sinktest.Open(t.Context(), d.Sink(sink.AtLeastOnce))
	testenv.Must(t, err)
	defer opened.Close()
	if errPublish == nil || after.Stamp != before.Stamp || !after.Rewound {
		t.Errorf("got %+v after %v, want the stamp of %+v", after, errPublish, before)
	}
}

func TestTheTailIsFoundBehindManyAbortedTransactions(t *testing.T) {
	cluster, d := fake(t)
	testenv.Must(t, sinktest.Resume(t.Context(), d.Sink(sink.ExactlyOnce), 2))
	for range 40 {
		cluster.ControlKey(int16(kmsg.EndTxn), func(request kmsg.Request) (kmsg.Response, error, bool) {
			response, _ := request.ResponseKind().(*kmsg.EndTxnResponse)
			response.ErrorCode = kerr.InvalidTxnState.Code
			return response, nil, true
		})
		if err := sinktest.Resume(t.Context(), d.Sink(sink.ExactlyOnce), 5); err == nil || fault.IsFatal(err) {
			t.Fatalf("a refused commit gave %v", err)
		}
	}
	testenv.Must(t, sinktest.Resume(t.Context(), d.Sink(sink.ExactlyOnce), 9))
	d.Want(t, 9)
}

func namesFor(t *testing.T, template wire.Template, overrides ...string) *names {
	t.Helper()
	topics := rules.Setting[wire.Template]{Default: template}
	for _, override := range overrides {
		name, topic, _ := strings.Cut(override, "=")
		pattern, err := rules.ParsePattern(name)
		testenv.Must(t, err)
		topics.Add(pattern, wire.Template(topic))
	}
	return newNames(Options{Pipeline: "tailrace", Prefix: "cdc", Topics: topics})
}

func claim(n *names, namespace string) (topic string, shared bool, err error) {
	db, collection, _ := strings.Cut(namespace, ".")
	return n.claim(sink.Target{Namespace: event.Namespace{DB: db, Collection: collection}})
}

func TestTopicNames(t *testing.T) {
	long := strings.Repeat("n", 250)
	for namespace, want := range map[string]string{
		"shop.order_lines": "cdc.shop.order_lines",
		"shop.order.lines": "cdc.shop.order-lines-615bce5c",
		"shop.é":           "cdc.shop.---4a99557e",
		"shop." + long:     "cdc.shop." + long[:231] + "-213b8327",
	} {
		got, shared, err := claim(namesFor(t, standard), namespace)
		if got != want || shared || err != nil || len(got) > wire.MaxTopic {
			t.Errorf("%s: got %s, shared %v, %v", namespace, got, shared, err)
		}
	}
}

func TestSharingIsOnlyEverDeliberate(t *testing.T) {
	const apart, shared, collides = "apart", "shared", "collides"
	for _, c := range []struct {
		template   wire.Template
		overrides  []string
		a, b, want string
	}{
		{standard, nil, "shop.a", "shop.b", apart},
		{"cdc.{collection}", nil, "t1.orders", "t2.orders", shared},
		{standard, []string{"shop.a=one", "shop.b=two"}, "shop.a", "shop.b", apart},
		{standard, []string{"shop.*=s.{collection}"}, "shop.a", "shop.b", apart},
		{standard, []string{"shop.a=both", "shop.b=both"}, "shop.a", "shop.b", shared},
		{standard, []string{"shop.*=all"}, "shop.a", "shop.b", shared},
		{standard, nil, "a_b.c", "a.b_c", collides},
		{"{db}-{collection}", nil, "a-b.c", "a.b-c", collides},
		{standard, []string{"shop.b=cdc.shop.a"}, "shop.a", "shop.b", collides},
	} {
		n := namesFor(t, c.template, c.overrides...)
		_, _, errFirst := claim(n, c.a)
		_, isShared, err := claim(n, c.b)
		if errFirst != nil || fault.IsFatal(err) != (c.want == collides) || isShared != (c.want == shared) {
			t.Errorf("%+v: shared %v, %v", c, isShared, errors.Join(errFirst, err))
		} else if err != nil {
			testenv.Contains(t, err.Error(), c.a, c.b, "topic = ")
		}
	}
}
