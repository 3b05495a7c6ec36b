package e2e

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"tailrace/checkpoint"
	"tailrace/pipeline/redact/redacttest"
	"tailrace/test/testenv"
)

// On a sharded cluster a document's key and a collection's UUID can change with no event that says so. The cases take
// turns on one cluster.
func TestKeysAndCollectionsThatMove(t *testing.T) {
	t.Parallel()
	cluster := testenv.NewSharded(t, 2, "--setParameter", "enableTestCommands=1")
	for name, test := range map[string]func(*world){
		"a new shard key on the same shard":      newKeyOnTheSameShard,
		"a match that tests the document":        matchAfterANewKey,
		"movePrimary during a stop":              movePrimaryDuringAStop,
		"a kill before the old shard's delete":   killBeforeALateDelete,
		"no document key outlives its document":  noKeyOutlivesItsDocument,
		"a collection gets a shard key":          collectionGetsAShardKey,
		"a shard key is refined during a stop":   keyRefinedDuringAStop,
		"a match that fails without a document":  matchThatNeedsTheDocument,
		"a match that tests the change":          matchOfTheChangeAfterAMove,
		"a match that tests both":                matchOfBothAfterAMove,
		"a late delete under a hidden shard key": lateDeleteUnderAHiddenKey,
		"a rename onto a sharded collection":     renameOntoAShardedCollection,
		"a route by the shard key":               routeByTheShardKey,
		"a transaction across shards":            transactionAcrossShards,
	} {
		t.Run(name, func(t *testing.T) { test(worldOn(t, cluster)) })
	}
}

func inRegion(name string) bson.D { return bson.D{{Key: "region", Value: name}} }

// shardByRegion puts every region of orders on shard0, but for those from "x" on.
func (w *world) shardByRegion() {
	w.Helper()
	w.shard("orders", bson.D{{Key: "region", Value: 1}}, inRegion("x"))
	w.moveChunk("orders", inRegion("x"))
}

func (w *world) setRegion(id int, from, to string) error {
	return w.transaction(w.Context(), func(ctx context.Context) error {
		filter := bson.M{"_id": id, "region": from}
		_, err := w.db.Collection("orders").UpdateOne(ctx, filter, bson.M{"$set": inRegion(to)})
		return err
	})
}

func newKeyOnTheSameShard(w *world) {
	w.shardByRegion()
	w.put("orders", bson.M{"_id": 1, "region": "eu"})
	w.put("orders", bson.M{"_id": 2, "region": "us"})
	w.file = `collection = [{name = "DB.orders", where = {region = ["eu", "uk"]}}]`
	w.start()
	w.must(w.setRegion(1, "eu", "uk"))
	w.must(w.setRegion(2, "us", "eu"))
	w.wantEvents("fullDocument", "update {'_id':1,'region':'uk'}", "update {'_id':2,'region':'eu'}")
}

func matchAfterANewKey(w *world) {
	w.shardByRegion()
	w.put("orders", bson.M{"_id": 1, "region": "eu", "paid": true})
	w.put("orders", bson.M{"_id": 2, "region": "eu", "paid": false})
	w.file = `collection = [{name = "DB.orders", match = '{"fullDocument.paid": true}'}]`
	w.start()
	w.must(w.setRegion(2, "eu", "uk"))
	w.must(w.setRegion(1, "eu", "uk"))
	w.wantStory("orders", "snapshot_begin:moved:partial snapshot snapshot_end:partial")
	rows := w.rows("orders")
	if len(rows) != 1 || rows[0].json("documentKey") != `{"region":"uk","_id":1}` {
		w.Errorf("the rows are %v", lines(rows))
	}
}

// updateAndMoveDuringAStop makes the lookup of an update miss, as the collection gets another UUID.
func (w *world) updateAndMoveDuringAStop() {
	w.Helper()
	w.admin("enableSharding", w.db.Name(), bson.E{Key: "primaryShard", Value: "shard0"})
	w.put("orders", bson.D{{Key: "_id", Value: 1}, {Key: "ssn", Value: "hidden"}})
	w.start().stop()
	w.update("orders", 1, bson.M{"$set": bson.M{"n": 1}})
	w.admin("movePrimary", w.db.Name(), bson.E{Key: "to", Value: "shard1"})
	w.start()
}

func matchOfTheChangeAfterAMove(w *world) {
	w.file = `collection = [{name = "DB.orders", key = "document_key", match = '{"operationType": "update"}'}]`
	w.updateAndMoveDuringAStop()
	w.wantStory("orders", "update snapshot_begin:moved:partial snapshot snapshot_end:partial")
}

func matchOfBothAfterAMove(w *world) {
	w.file = `[[collection]]
		name = "DB.orders"
		drop = ["ssn"] # under a rule, MongoDB's own lookup goes by the UUID too
		match = '{"operationType": "update", "fullDocument.n": 1}'`
	w.updateAndMoveDuringAStop()
	w.wantStory("orders", "gap:lookup_missed")
}

func matchThatNeedsTheDocument(w *world) {
	w.file = `[[collection]]
		name = "DB.orders"
		operations = ["insert", "update"]
		match = '{"$expr": {"$gt": [{"$size": "$fullDocument.items"}, 0]}}'`
	w.put("orders", bson.M{"_id": 1, "items": bson.A{1}})
	w.start().stop()
	w.update("orders", 1, bson.M{"$set": bson.M{"n": 1}})
	w.remove("orders", 1)
	w.put("orders", bson.M{"_id": 2, "items": bson.A{1}})
	w.start()
	w.wantEvents("documentKey", "insert {'_id':2}")
}

func lateDeleteUnderAHiddenKey(w *world) {
	w.shardByRegion()
	w.keys["redaction.key"] = redacttest.Key
	w.file = `collection = [{name = "DB.orders", key = "document_key", drop = ["region"]}]`
	w.start()
	w.moveWithALateDelete(func() {})
}

func renameOntoAShardedCollection(w *world) {
	w.shardByRegion()
	w.file = `collection = [{name = "DB.orders", key = "document_key"}]`
	w.start()
	w.put("orders", bson.M{"_id": 1, "region": "eu"})
	w.must(w.setRegion(1, "eu", "uk"))
	w.awaitSequence(3)
	w.put("next", bson.M{"_id": 2, "region": "eu"})
	w.rename("next", "orders")
	w.update("orders", 2, bson.M{"$set": inRegion("uk")})
	w.wantStory("orders", "insert leave update gap:collection_replaced update")
}

func movePrimaryDuringAStop(w *world) {
	w.file = `collection = [{name = "DB.orders", drop = ["ssn"]}]`
	w.updateAndMoveDuringAStop()
	w.wantStory("orders", "update snapshot_begin:moved:partial snapshot snapshot_end:partial")
	if got := w.rows("orders")[0].json("fullDocument"); got != `{"_id":1,"n":1}` {
		w.Errorf("the row has %s", got)
	}
}

func killBeforeALateDelete(w *world) {
	w.shardByRegion()
	w.watch("orders")
	running := w.start()
	w.moveWithALateDelete(func() {
		running.Kill()
		w.start()
	})
	w.wantMirror("orders", false)
}

// moveWithALateDelete calls between after the new shard's insert is published, and before the old shard's delete.
func (w *world) moveWithALateDelete(between func()) {
	w.Helper()
	w.put("orders", bson.M{"_id": 1, "region": "eu"})
	release := w.holdCommitsOn("shard0")
	moved := make(chan error, 1)
	go func() { moved <- w.setRegion(1, "eu", "xa") }()
	w.awaitSequence(2)
	between()
	release()
	w.must(<-moved)
	w.wantStory("orders", "insert delete snapshot_begin:moved:partial snapshot snapshot_end:partial")
}

// holdCommitsOn keeps one shard from committing its part of a transaction.
func (w *world) holdCommitsOn(shard string) (release func()) {
	w.Helper()
	shards := w.mongo.Client.Database("config").Collection("shards")
	entry, err := shards.FindOne(w.Context(), bson.M{"_id": shard}).Raw()
	w.must(err)
	_, address, _ := strings.Cut(entry.Lookup("host").StringValue(), "/")
	client, err := mongo.Connect(options.Client().ApplyURI(testenv.MongoURI("", address)))
	w.must(err)
	set := func(mode string) {
		failPoint := bson.D{{Key: "configureFailPoint", Value: "hangBeforeCommitingTxn"}, {Key: "mode", Value: mode}}
		w.must(client.Database("admin").RunCommand(context.Background(), failPoint).Err())
	}
	w.Cleanup(func() {
		set("off")
		w.must(client.Disconnect(context.Background()))
	})
	set("alwaysOn")
	return func() { set("off") }
}

// wantLiveKeys waits until Kafka's last record for each key, as compaction keeps it, leaves just these documents.
func (w *world) wantLiveKeys(want ...string) {
	w.Helper()
	testenv.Eventually(w, func() error {
		records, err := w.records()
		live := map[string]bool{}
		for _, r := range records {
			if r.Value == nil {
				delete(live, string(r.Key))
			} else if strings.Contains(string(r.Value), "documentKey") {
				live[string(r.Key)] = true
			}
		}
		wanted := map[string]bool{}
		for _, key := range want {
			wanted[key] = true
		}
		if diff := cmp.Diff(wanted, live); diff != "" {
			return fmt.Errorf("the keys differ (-want +got):\n%s", diff)
		}
		return err
	})
}

func noKeyOutlivesItsDocument(w *world) {
	w.useKafka(testenv.SharedKafka(w))
	w.keys["sink.kafka.tombstones"] = "true"
	w.shardByRegion()
	w.file = `collection = [{name = "DB.orders", key = "document_key"}]`
	w.start()
	for id := range 3 {
		w.put("orders", bson.M{"_id": id, "region": "eu"})
	}
	w.must(w.setRegion(0, "eu", "uk"))
	w.must(w.setRegion(1, "eu", "uk"))
	w.must(w.setRegion(2, "eu", "xa"))
	w.remove("orders", 0)
	key := func(region string, id int) string {
		const format = `{"region":%q,"_id":{"$numberInt":"%d"},"ns":{"db":%q,"coll":"orders"}}`
		return fmt.Sprintf(format, region, id, w.db.Name())
	}
	w.wantLiveKeys(key("uk", 1), key("xa", 2))
}

// MongoDB 6.0 has no event for this.
func keyRefinedDuringAStop(w *world) {
	w.file = `collection = [{name = "DB.orders", key = "document_key"}]`
	refined := bson.D{{Key: "region", Value: 1}, {Key: "city", Value: 1}}
	_, err := w.db.Collection("orders").Indexes().CreateOne(w.Context(), mongo.IndexModel{Keys: refined})
	w.must(err)
	w.admin("shardCollection", w.ns("orders"), bson.E{Key: "key", Value: bson.M{"region": 1}})
	running := w.start()
	w.put("orders", bson.M{"_id": 1, "region": "eu", "city": "Oslo"})
	w.wantStory("orders", "insert")
	running.stop()
	w.admin("refineCollectionShardKey", w.ns("orders"), bson.E{Key: "key", Value: refined})
	w.update("orders", 1, bson.M{"$set": bson.M{"n": 1}})
	w.start()
	w.wantGap(checkpoint.KeyChanged, true, "orders")
}

func collectionGetsAShardKey(w *world) {
	w.file = `collection = [{name = "DB.orders", key = "document_key"}]`
	_, err := w.db.Collection("orders").Indexes().CreateOne(w.Context(), mongo.IndexModel{Keys: bson.M{"region": 1}})
	w.must(err)
	w.start()
	w.put("orders", bson.M{"_id": 1, "region": "eu"})
	w.admin("shardCollection", w.ns("orders"), bson.E{Key: "key", Value: bson.M{"region": 1}})
	w.wantGap(checkpoint.KeyChanged, true, "orders")
}
