package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats.go/jetstream"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"tailrace/internal/config"
	"tailrace/test/testenv"
)

// inTransaction is what a message says of its transaction.
type inTransaction struct {
	Transaction struct {
		ID    string
		Index int
	}
	Count       int
	Collections []struct {
		NS    struct{ Coll string }
		Count int
	}
}

// transactionsOf describes each message by its place in a transaction. The transactions are numbered as they appear.
func (w *world) transactionsOf() func(message) string {
	numbers := map[string]int{}
	return func(m message) string {
		var body inTransaction
		w.must(json.Unmarshal(m.body, &body))
		id := body.Transaction.ID
		if numbers[id] == 0 && id != "" {
			numbers[id] = len(numbers) + 1
		}
		if byOp(m) == "transaction_end" {
			return fmt.Sprintf("%s %d: %d %v", m.subject, numbers[id], body.Count, body.Collections)
		}
		return fmt.Sprintf("%s %d.%d", byOp(m), numbers[id], body.Transaction.Index)
	}
}

// inDebeziumTransaction describes a message in the debezium format by what it says of its transaction.
func (w *world) inDebeziumTransaction(m message) string {
	var body struct {
		Status      string
		Events      int `json:"event_count"`
		Transaction struct {
			Total        int `json:"total_order"`
			InCollection int `json:"data_collection_order"`
		}
	}
	w.must(json.Unmarshal(m.body, &body))
	return fmt.Sprint(m.subject, body)
}

// putTogether inserts documents in one transaction, some into orders and then one into stock.
func (w *world) putTogether(orders ...any) {
	w.Helper()
	w.must(w.transaction(w.Context(), func(ctx context.Context) error {
		_, errOrders := w.db.Collection("orders").InsertMany(ctx, orders)
		_, errStock := w.db.Collection("stock").InsertOne(ctx, bson.M{})
		return errors.Join(errOrders, errStock)
	}))
}

const endSubject = "_tailrace.DB.transactions"

// Nothing is written after the last transaction, and this MongoDB makes no writes of its own.
func TestATransactionEndsOnAQuietReplicaSet(t *testing.T) {
	w := newWorldWith(t, testenv.MongoOptions{Args: []string{"--setParameter", "writePeriodicNoops=false"}})
	w.useStore(config.StoreFile)
	all := w.sinkOnNATS("all", "transactions = true")
	orders := w.sinkOnKafka("orders", "transactions = true\n[[sink.orders.collection]]\nname = 'DB.orders'")
	debezium := w.sinkOnNATS("debezium", "transactions = true\nformat = 'debezium'")
	w.start()
	w.put("orders", bson.M{})
	w.putTogether(bson.M{}, bson.M{})

	all.want(w.transactionsOf(), "insert 0.0", "insert 1.0", "insert 1.1", "insert 1.2",
		endSubject+" 1: 3 [{{orders} 2} {{stock} 1}]")
	want := []string{"insert 0.0", "insert 1.0", "insert 1.1", endSubject + " 1: 2 [{{orders} 2}]"}
	if w.db.Name() > "_" { // the topics are in the order of their names
		want = slices.Concat(want[3:], want[:3])
	}
	orders.want(w.transactionsOf(), want...)
	debezium.want(w.inDebeziumTransaction, "DB.orders.insert{ 0 {0 0}}", "transaction{BEGIN 0 {0 0}}",
		"DB.orders.insert{ 0 {1 1}}", "DB.orders.insert{ 0 {2 2}}", "DB.stock.insert{ 0 {3 1}}",
		"transaction{END 3 {0 0}}")
	w.awaitSequence(4)
	if slices.ContainsFunc(w.published(), func(c change) bool { return c.has("transaction") }) {
		t.Error("a sink that has not asked is told of the transaction")
	}
	for _, sink := range []namedSink{all, orders} {
		ends := w.output("tail", "--sink", sink.name, "--op", "transaction_end", "--no-follow")
		testenv.Contains(t, ends, `"collections"`)
	}
}

func TestATransactionHasOneEndThroughKills(t *testing.T) {
	const size = 3000
	w := newWorld(t)
	testenv.NeedsExactlyOnce(t)
	w.useStore(config.StoreFile)
	w.removeSinks()
	sink := w.sinkOnNATS(strings.ToLower(stream), "transactions = true")
	roomFor := func(messages int64) {
		w.createStream(func(c *jetstream.StreamConfig) {
			c.Subjects = []string{sink.name + ".>"}
			c.MaxMsgs = messages
		})
	}
	roomFor(1)
	running := w.start()
	w.putTogether(slices.Repeat([]any{bson.M{"n": 1}}, size)...)
	// The last kill falls between the transaction's last change and its end.
	for _, messages := range []int64{1, size / 2, size + 1} {
		roomFor(messages)
		w.awaitSequence(uint64(messages))
		running.Kill()
		running = w.launch()
	}
	roomFor(-1)

	var want []string
	for index := range size + 1 {
		want = append(want, fmt.Sprint("insert 1.", index))
	}
	want = append(want, fmt.Sprintf("%s 1: %d [{{orders} %d} {{stock} 1}]", endSubject, size+1, size))
	sink.want(w.transactionsOf(), want...)
	running.Kill()
	w.start()
	w.put("orders", bson.M{})
	messages := sink.want(w.transactionsOf(), append(want, "insert 0.0")...)
	for i := 1; i < len(messages); i++ {
		if messages[i-1].header.Get("Tailrace-Order") >= messages[i].header.Get("Tailrace-Order") {
			t.Fatalf("the order of message %d is not above that of the one before", i)
		}
	}
}

// matchOnNumberIDs fails on a document whose _id is no number.
const matchOnNumberIDs = `match = '{"$expr": {"$ne": [{"$toInt": "$documentKey._id"}, 0]}}'`

// If it did not count, a consumer would take the rest of its transaction for the whole.
func TestASkippedChangeCountsInItsTransaction(t *testing.T) {
	for name, c := range map[string]struct {
		rules, sink string
		poison      bson.M
	}{
		"MongoDB cannot send it":  {rules: matchOnNumberIDs, poison: bson.M{"_id": "text"}},
		"the sink cannot take it": {sink: "on_too_large = 'stop'", poison: bson.M{"text": megabytes(2, "x")}},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			w.useStore(config.StoreFile)
			w.removeSinks()
			w.file = "[[collection]]\nname = 'DB.orders'\n" + c.rules + "\n[[collection]]\nname = 'DB.stock'\n"
			sink := w.sinkOnNATS("s", "transactions = true\nformat = 'debezium'\n"+c.sink)
			running := w.start()
			w.putTogether(c.poison, bson.M{"_id": 1})
			running.exits(1, "tailrace skip")
			w.output("skip", "--yes")
			w.start()

			want := []string{
				"transaction{BEGIN 0 {0 0}}", "DB.orders.insert{ 0 {2 2}}", "DB.stock.insert{ 0 {3 1}}",
				"transaction{END 3 {0 0}}",
			}
			testenv.Eventually(w, func() error {
				messages, err := sink.stored()
				var got []string
				for _, m := range messages {
					if op := byOp(m); op != "" && op != "gap" {
						got = append(got, strings.ReplaceAll(w.inDebeziumTransaction(m), w.db.Name(), "DB"))
					}
				}
				if !slices.Equal(got, want) {
					return errors.Join(err, fmt.Errorf("the sink has %q", got))
				}
				return nil
			})
		})
	}
}

func TestATransactionEndsIfAChangeThatWasToBeSkippedIsPublished(t *testing.T) {
	w := newWorld(t)
	w.useStore(config.StoreFile)
	w.removeSinks()
	w.file = "[[collection]]\nname = 'DB.orders'\n" + matchOnNumberIDs
	sink := w.sinkOnNATS("s", "transactions = true\non_too_large = 'stop'")
	running := w.start()
	w.putTogether(bson.M{"_id": 1, "text": megabytes(2, "x")}, bson.M{"_id": "poison"})
	running.exits(1, `{"_id":1}`)
	w.output("skip", "--yes")
	w.file = strings.Replace(w.file, "on_too_large = 'stop'", "", 1)
	w.launch().exits(1, `{"_id":"poison"}`)
	w.output("skip", "--yes")
	w.start()
	sink.want(byOp, "insert", "gap", "transaction_end")
}

func transactionAcrossShards(w *world) {
	w.shardByRegion()
	w.create("stock", options.CreateCollection())
	sink := w.sinkOnNATS("s", "transactions = true")
	w.start()
	w.putTogether(inRegion("eu"), inRegion("x1"), inRegion("x2"))
	testenv.Eventually(w, func() error {
		messages, err := sink.stored()
		// The ends of a transaction's parts add up to its changes.
		events, counted, ids := 0, 0, map[string]bool{}
		for _, m := range messages {
			var body inTransaction
			w.must(json.Unmarshal(m.body, &body))
			ids[body.Transaction.ID] = true
			counted += body.Count
			if byOp(m) == "insert" {
				events++
			}
		}
		if events != 4 || counted != 4 || len(ids) != 1 {
			return errors.Join(err, fmt.Errorf("%d events, ends that count %d, and the ids %v", events, counted, ids))
		}
		return nil
	})
}
