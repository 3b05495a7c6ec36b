package e2e

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/twmb/franz-go/pkg/kgo"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"tailrace/consumer"
	"tailrace/consumer/consumertest"
	consumerkafka "tailrace/consumer/kafka"
	consumernats "tailrace/consumer/nats"
	"tailrace/test/testenv"
)

// source returns one on the world's broker, over a client such as a service has.
func (w *world) source(name string, collections ...string) consumer.Source {
	w.Helper()
	for i, collection := range collections {
		collections[i] = w.ns(collection)
	}
	if w.kafka == nil {
		source, err := consumernats.NewSource(
			w.nats.JS,
			consumernats.Options{Name: name, Stream: stream, Collections: collections},
		)
		w.must(err)
		return source
	}
	client, err := kgo.NewClient(kgo.SeedBrokers(w.kafka.Address))
	w.must(err)
	w.Cleanup(client.Close)
	source, err := consumerkafka.NewSource(client, consumerkafka.Options{
		Name: w.db.Name() + "-" + name, Prefix: w.db.Name(), Pipeline: w.db.Name(), Collections: collections,
	})
	w.must(err)
	return source
}

// service runs until stop is called or the test ends, and must not fail.
func (w *world) service(run func(context.Context, consumer.Options) error) (stop func()) {
	ctx, cancel := context.WithCancel(w.Context())
	var running sync.WaitGroup
	running.Go(func() {
		if err := run(ctx, consumer.Options{Log: slog.New(slog.NewTextHandler(w.Output(), nil))}); err != nil {
			w.Error(err)
		}
	})
	stop = func() {
		cancel()
		running.Wait()
	}
	w.Cleanup(stop)
	return stop
}

func TestAServiceKeepsAMirrorThroughRestartsAndGaps(t *testing.T) {
	eachBroker(t, func(w *world) {
		store := consumertest.NewStore()
		var gaps sync.Map
		mirror := consumer.Mirror{
			Collection: w.ns("orders"),
			Store:      store,
			OnGap: func(_ context.Context, c *consumer.Change) error {
				gaps.Store(c.Reason, true)
				return nil
			},
		}
		start := func() func() {
			source := w.source("mirror", "orders")
			return w.service(func(ctx context.Context, opts consumer.Options) error {
				return consumer.Run(ctx, source, mirror.Handle, opts)
			})
		}
		wantMirror := func(gapReasons ...string) {
			w.Helper()
			testenv.Eventually(w, func() error {
				cursor, err := w.db.Collection("orders").Find(w.Context(), bson.M{})
				w.must(err)
				documents := store.Documents()
				for cursor.Next(w.Context()) {
					id := fmt.Sprint(cursor.Current.Lookup("_id").AsInt64())
					var mirrored bson.Raw
					if documents[id].Decode(&mirrored) != nil || !bytes.Equal(mirrored, cursor.Current) {
						return fmt.Errorf("the mirror has %.100s for %.100s", documents[id], cursor.Current)
					}
					delete(documents, id)
				}
				var told []string
				for reason := range gaps.Range {
					told = append(told, fmt.Sprint(reason))
				}
				if slices.Sort(told); len(documents) > 0 || !slices.Equal(told, gapReasons) {
					return fmt.Errorf("the mirror has %d documents too many, and the gaps %q", len(documents), told)
				}
				return nil
			})
		}
		bump := func() {
			_, err := w.db.Collection("orders").UpdateMany(w.Context(), bson.M{}, bson.M{"$inc": bson.M{"n": 1}})
			w.must(err)
		}
		w.copy("orders")
		w.seed("orders", 50)
		first := start() // before there is a stream or a topic
		w.start()
		w.awaitSnapshots()
		second := start()
		w.put("orders", bson.M{"_id": -1, "text": megabytes(2, "a")})
		wantMirror()
		w.remove("orders", -1)
		for round := range 20 {
			bump()
			if round == 10 {
				first()
			}
		}
		wantMirror()

		second()
		w.removeWhere("orders", bson.M{"_id": bson.M{"$lt": 10}})
		bump()
		w.awaitCheckpoint()
		w.expireAll("orders")
		start()
		w.output("snapshot", w.ns("orders"))
		wantMirror(consumer.ReasonExpired)

		w.must(w.db.Collection("orders").Drop(w.Context()))
		w.seed("orders", 3)
		wantMirror(consumer.ReasonExpired)
	})
}

func TestANewServiceIsToldOfWhatHasExpiredAndRepeatsWhatFailed(t *testing.T) {
	eachBroker(t, func(w *world) {
		w.start()
		w.seed("orders", 9)
		w.awaitSequence(9)
		w.expireAll("orders")
		w.put("orders", bson.M{"_id": "later"})
		errFull := errors.New("the disk is full")
		var toldOfLoss atomic.Bool
		for range 2 {
			ctx, cancel := context.WithTimeout(w.Context(), testenv.Patience)
			err := consumer.Run(ctx, w.source("late"), func(_ context.Context, c *consumer.Change) error {
				if c.Op == consumer.Gap {
					toldOfLoss.Store(c.Reason == consumer.ReasonExpired)
					return nil
				}
				return fmt.Errorf("%s %s in %s: %w", c.Op, c.DocumentID(), c.Namespace, errFull)
			}, consumer.Options{Log: slog.New(slog.DiscardHandler)})
			cancel()
			if !errors.Is(err, errFull) || !toldOfLoss.Load() {
				w.Fatalf("got %v; told of the loss: %t", err, toldOfLoss.Load())
			}
			testenv.Contains(w, err.Error(), `insert "later" in `+w.ns("orders"))
		}
	})
}

func TestAServiceTakesTransactionsWhole(t *testing.T) {
	eachBroker(t, func(w *world) {
		const transactions, orders = 40, 5
		for _, name := range []string{"orders", "stock", "other"} {
			w.create(name, options.CreateCollection())
		}
		commit := func(n int) {
			w.must(w.transaction(w.Context(), func(ctx context.Context) (err error) {
				for i := range orders {
					_, errOrder := w.db.Collection("orders").InsertOne(ctx, bson.M{"_id": n*orders + i})
					err = errors.Join(err, errOrder)
				}
				_, errOther := w.db.Collection("other").InsertOne(ctx, bson.M{"_id": n})
				_, errStock := w.db.Collection("stock").InsertOne(ctx, bson.M{"_id": n})
				return errors.Join(err, errOther, errStock)
			}))
			w.remove("stock", n)
		}
		sink := "sink.nats."
		if w.kafka != nil {
			sink = "sink.kafka."
		}
		w.keys[sink+"transactions"] = "true"
		running := w.start()
		for n := range transactions / 2 {
			commit(n)
		}

		var mu sync.Mutex
		// next is the step that is due: 2n for a transaction, and 2n+1 for the delete that follows it.
		next := 0
		start := func() func() {
			source := w.source("whole", "orders", "stock")
			return w.service(func(ctx context.Context, opts consumer.Options) error {
				return consumer.RunTransactions(ctx, source, func(_ context.Context, t consumer.Transaction) error {
					mu.Lock()
					defer mu.Unlock()
					n, err := strconv.Atoi(t.Changes[len(t.Changes)-1].DocumentID())
					step, changes := 2*n, orders+1
					if t.ID == "" {
						step, changes = 2*n+1, 1
					}
					if step > next || len(t.Changes) != changes || t.Incomplete {
						return fmt.Errorf(
							"step %d is due, and step %d came with %d changes",
							next,
							step,
							len(t.Changes),
						)
					}
					next = max(next, step+1)
					return err
				}, opts)
			})
		}
		await := func(steps int) {
			w.Helper()
			testenv.Eventually(w, func() error {
				mu.Lock()
				defer mu.Unlock()
				if next < steps && !w.Failed() {
					return fmt.Errorf("%d of %d steps are done", next, steps)
				}
				return nil
			})
		}
		first := start()
		await(transactions)
		second := start()
		for n := transactions / 2; n < transactions; n++ {
			commit(n)
			if n == transactions*3/4 {
				first()
			}
		}
		await(2 * transactions)
		second()

		running.stop()
		w.keys[sink+"transactions"] = "false"
		w.start()
		commit(transactions)
		ctx, cancel := context.WithTimeout(w.Context(), testenv.Patience)
		defer cancel()
		err := consumer.RunTransactions(ctx, w.source("whole", "orders", "stock"),
			func(context.Context, consumer.Transaction) error { return nil }, consumer.Options{})
		testenv.Contains(w, fmt.Sprint(err), "transactions = true")
	})
}

func TestAMirrorSweepsNothingWhenRowsExpireBehindThoseThatWereFetched(t *testing.T) {
	const orders = 1000
	w := newWorld(t)
	w.start()
	w.seed("orders", orders)
	store := consumertest.NewStore()
	mirror := consumer.Mirror{Collection: w.ns("orders"), Store: store}
	var atDrop sync.Once
	blocked, expired, ended := make(chan struct{}), make(chan struct{}), make(chan struct{})
	// A drop is handled alone, so the snapshot's beginning is fetched and waits behind it.
	w.put("other", bson.M{})
	w.must(w.db.Collection("other").Drop(w.Context()))
	w.output("snapshot", w.ns("orders"))
	source := w.source("mirror")
	w.service(func(ctx context.Context, opts consumer.Options) error {
		return consumer.Run(ctx, source, func(ctx context.Context, c *consumer.Change) error {
			if c.Op == consumer.Drop {
				atDrop.Do(func() { close(blocked); <-expired })
			}
			if c.Op == consumer.SnapshotEnd {
				defer close(ended)
			}
			return mirror.Handle(ctx, c)
		}, opts)
	})
	<-blocked
	w.must(w.stream().Purge(w.Context(), jetstream.WithPurgeKeep(10)))
	time.Sleep(1500 * time.Millisecond) // for the loss to be found while the handler is busy
	close(expired)
	<-ended
	if kept := len(store.Documents()); kept != orders {
		t.Errorf("the mirror has %d of %d documents", kept, orders)
	}
}

func TestAServiceIsToldWhatItCannotRead(t *testing.T) {
	failureOf := func(w *world, source consumer.Source) string {
		ctx, cancel := context.WithTimeout(w.Context(), testenv.Patience)
		defer cancel()
		return fmt.Sprint(consumer.RunTransactions(ctx, source,
			func(context.Context, consumer.Transaction) error { return nil }, consumer.Options{}))
	}
	t.Run("another prefix", func(t *testing.T) {
		w := newWorld(t)
		w.start()
		source, err := consumernats.NewSource(
			w.nats.JS,
			consumernats.Options{Name: "a", Stream: stream, Prefix: "other"},
		)
		w.must(err)
		testenv.Contains(w, failureOf(w, source), `nothing with the prefix "other"`)
	})
	t.Run("at least once", func(t *testing.T) {
		w := kafkaWorld(t)
		delete(w.keys, "sink.kafka.topic")
		w.keys["sink.kafka.delivery"] = "at_least_once"
		w.start()
		w.seed("orders", 1)
		testenv.Contains(w, failureOf(w, w.source("a")), `delivery = "exactly_once"`)
	})
}

func TestAServiceIsToldOfATransactionWithASkippedChange(t *testing.T) {
	eachBroker(t, func(w *world) {
		w.file = "[[collection]]\nname = 'DB.stock'\n[[collection]]\nname = 'DB.orders'\n" + matchOnNumberIDs
		if w.kafka != nil {
			w.keys["sink.kafka.transactions"] = "true"
		} else {
			w.keys["sink.nats.transactions"] = "true"
		}
		running := w.start()
		w.putTogether(bson.M{"_id": 1}, bson.M{"_id": "poison"})
		running.exits(1, "tailrace skip")
		w.output("skip", "--yes")
		w.start()

		var handled atomic.Pointer[consumer.Transaction]
		source := w.source("skipped", "orders", "stock")
		w.service(func(ctx context.Context, opts consumer.Options) error {
			return consumer.RunTransactions(ctx, source, func(_ context.Context, t consumer.Transaction) error {
				if t.ID != "" {
					handled.CompareAndSwap(nil, &t)
				}
				return nil
			}, opts)
		})
		testenv.Eventually(w, func() error {
			if handled.Load() == nil {
				return errors.New("no transaction has come")
			}
			return nil
		})
		if t := handled.Load(); len(t.Changes) != 2 || !t.Incomplete {
			w.Errorf("%d changes came, and Incomplete is %t", len(t.Changes), t.Incomplete)
		}
	})
}
