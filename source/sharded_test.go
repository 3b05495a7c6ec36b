package source

import (
	"slices"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"tailrace/internal/event"
	"tailrace/internal/rules"
	"tailrace/test/testenv"
)

// One cluster serves all of these, as it takes seconds to start.
func TestTheStreamThroughMongos(t *testing.T) {
	t.Parallel()
	mongos := testenv.NewSharded(t, 2)
	for name, test := range map[string]func(*history){
		"poison":                    poisonOnTwoShards,
		"a lookup that finds none":  matchOfAMissedLookup,
		"new shard keys":            newShardKeys,
		"moves and drops":           movesAndDrops,
		"a URI that leads past one": uriOfOneShard,
		"reading ahead":             readingAheadOnTwoShards,
	} {
		t.Run(name, func(t *testing.T) { test(newHistory(t, mongos)) })
	}
}

func poisonOnTwoShards(h *history) {
	h.admin(`{"shardCollection": "%[1]s.orders", "key": {"_id": "hashed"}}`)
	want := h.insertWithPoison(60, 20, 50)
	events := h.events(h.source(h.matching(needsNumber)))
	if !slices.IsSortedFunc(events, func(a, b bson.Raw) int {
		return strings.Compare(string(boundOf(a)), string(boundOf(b)))
	}) {
		h.Error("the events are out of order")
	}
	// Each shard inserts its own share, so the stream's order is not that of the ids.
	slices.SortFunc(events, func(a, b bson.Raw) int {
		return int(a.Lookup("documentKey", "_id").AsInt64() - b.Lookup("documentKey", "_id").AsInt64())
	})
	h.want(events, want...)
}

func matchOfAMissedLookup(h *history) {
	h.admin(`{"shardCollection": "%[1]s.orders", "key": {"region": 1}}`)
	h.insert("orders", `{"_id": 1, "region": "eu", "n": 1}`, `{"_id": 2, "region": "eu", "n": -1}`)
	// MongoDB looks the first up by its old shard key.
	h.update("orders", `{"_id": 1, "region": "eu"}`, `{"$set": {"region": "uk"}}`)
	h.update("orders", `{"_id": 2, "region": "eu"}`, `{"$set": {"n": -2}}`)
	for _, match := range []string{
		`{"fullDocument.n": 1}`,
		`{"$expr": {"$eq": [{"$size": {"$range": [0, "$fullDocument.n"]}}, 1]}}`, // this fails on a missing document
	} {
		entry := h.matching(match)
		entry.After = event.ImageLookup
		events := h.events(h.source(entry))
		h.want(events, "insert orders 1", "update orders 1")
		if document := events[1].Lookup("fullDocument"); document.Type != bson.TypeNull {
			h.Errorf("the lookup found %s", document)
		}
	}
}

func newShardKeys(h *history) {
	for _, collection := range []string{"orders", "by_id", "plain_key"} {
		h.insert(collection, `{"_id": 1, "a": 1, "b": 1}`)
		index := `{"createIndexes": "` + collection + `", "indexes": [{"name": "ab", "key": {"a": 1, "b": 1}}]}`
		h.must(h.db.RunCommand(h.Context(), h.parse(index)).Err())
	}
	h.admin(`{"shardCollection": "%[1]s.by_id", "key": {"_id": 1}}`)
	h.admin(`{"shardCollection": "%[1]s.plain_key", "key": {"a": 1}}`)
	orders, byID := h.entry("orders"), h.entry("by_id")
	orders.Key = rules.WholeKey
	byID.Key = rules.WholeKey
	// The notices do not depend on the chosen operations.
	byID.Operations = []event.Op{event.Delete}
	h.admin(`{"shardCollection": "%[1]s.orders", "key": {"a": 1}}`)
	h.admin(`{"refineCollectionShardKey": "%[1]s.orders", "key": {"a": 1, "b": 1}}`)
	h.admin(`{"reshardCollection": "%[1]s.orders", "key": {"b": 1}, "numInitialChunks": 1}`)
	want := []string{"insert orders 1", "rekey orders", "rekey orders", "rekey orders"}
	cluster, err := h.source(orders).Oplog.Inspect(h.Context())
	h.must(err)
	if cluster.RefinesKeysSilently {
		want = want[:3]
	}
	h.want(h.events(h.source(orders)), want...)
	h.want(h.events(h.source(orders, byID, h.entry("plain_key"))), slices.Insert(want, 1, "insert plain_key 1")...)
}

// Before 8.0, MongoDB reports each move as a drop.
func movesAndDrops(h *history) {
	h.admin(`{"enableSharding": "%[1]s", "primaryShard": "shard0"}`)
	drop := func(collection string) { h.must(h.db.Collection(collection).Drop(h.Context())) }
	for _, collection := range []string{"idle", "written", "refilled", "sharded"} {
		h.insert(collection, `{"_id": 1}`)
	}
	drop("refilled")
	drop("sharded")
	h.insert("refilled", `{"_id": 2}`)
	h.admin(`{"shardCollection": "%[1]s.sharded", "key": {"_id": 1}}`)
	h.insert("sharded", `{"_id": 2}`)
	h.admin(`{"movePrimary": "%[1]s", "to": "shard1"}`)
	h.admin(`{"movePrimary": "%[1]s", "to": "shard0"}`)
	h.insert("written", `{"_id": 2}`)
	h.insert("emptied", `{"_id": 1}`)
	drop("emptied")
	h.must(h.db.CreateCollection(h.Context(), "emptied"))
	for collection, want := range map[string][]string{
		"idle":     {"insert idle 1"},
		"written":  {"insert written 1", "insert written 2"},
		"refilled": {"insert refilled 1", "drop refilled", "insert refilled 2"},
		"emptied":  {"insert emptied 1", "drop emptied"},
		"sharded":  {"insert sharded 1", "drop sharded", "insert sharded 2"},
	} {
		h.want(h.events(h.source(h.entry(collection))), want...)
	}
	h.want(h.events(h.source(h.entry("idl*"))), "insert idle 1")
}

func uriOfOneShard(h *history) {
	var shard struct{ Host string }
	h.must(h.server.Client.Database("config").Collection("shards").FindOne(h.Context(), bson.D{}).Decode(&shard))
	_, address, _ := strings.Cut(shard.Host, "/")
	for uri, want := range map[string]bool{
		h.server.URI:                  false,
		testenv.MongoURI("", address): true,
		testenv.SharedMongo(h).URI:    false,
	} {
		h.uri = uri
		warnings, err := h.source(h.entry("*")).Preflight.Warnings(h.Context())
		if err != nil || slices.Contains(warnings, oneShardWarning) != want {
			h.Errorf("%s: got %q, %v", uri, warnings, err)
		}
	}
}
