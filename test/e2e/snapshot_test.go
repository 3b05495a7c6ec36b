package e2e

import (
	"encoding/json"
	"fmt"
	"math"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"tailrace/checkpoint"
	"tailrace/internal/config"
	"tailrace/internal/ops"
	"tailrace/pipeline/redact/redacttest"
	"tailrace/sink"
	"tailrace/test/testenv"
)

const firstCopy = "snapshot_begin:initial snapshot snapshot_end"

func (w *world) snapshot(args ...string) (report ops.SnapshotReport) {
	w.Helper()
	w.must(json.Unmarshal([]byte(w.output(append([]string{"snapshot", "--json"}, args...)...)), &report))
	return report
}

func TestACollectionIsCopiedOnceAndOneAddedLaterToo(t *testing.T) {
	w := newWorld(t)
	w.seed("orders", 700)
	w.seed("stock", 3)
	w.seed("tmp", 3)
	w.copy("orders")
	running := w.start()
	w.wantStory("orders", firstCopy)
	all := w.published()
	begin := all[0]
	row := all[1]
	end := all[len(all)-1]
	id := begin.json("snapshotId")
	shareID := row.json("snapshotId") == id && end.json("snapshotId") == id
	countsAll := end.json("count") == "700" && len(all) == 702
	rowIsRight := row.json("documentKey") == `{"_id":0}` && w.messages()[1].subject == "cdc."+w.ns("orders.snapshot")
	if !shareID || !countsAll || !rowIsRight {
		t.Errorf("got %v, %v and %v", begin, row, end)
	}
	w.awaitSnapshots()
	running.stop()

	w.file = `collection = [{name = "DB.*", snapshot = true}, {name = "DB.tmp", snapshot = false}]`
	running = w.start()
	w.wantStory("stock", firstCopy)
	w.awaitSnapshots()
	running.stop()
	w.start()
	w.insert("tmp", 1)
	w.wantStory("tmp", "insert")
	w.wantStory("orders", firstCopy)
	w.wantMirror("orders", true)
}

// A row must be the document as the changes before it have left it, however often the snapshot is interrupted.
func TestASnapshotUnderWritesAndKills(t *testing.T) {
	t.Parallel()
	for _, broker := range []string{"NATS", "both"} {
		t.Run(broker, func(t *testing.T) {
			w := newWorld(t)
			if broker == "both" {
				w.addKafka(testenv.SharedKafka(t))
				w.keys["sink.nats.format"] = "bson"
			}
			const documents = 3000
			w.seed("orders", documents)
			w.copy("orders")
			w.keys["snapshot.rate"] = "1000"
			stopChurn := w.churnOrders(documents)
			stopWrites := w.mixedWrites()
			running := w.start()
			for kill := range int64(4) {
				w.awaitStoredRows(400 * kill)
				running.Kill()
				running = w.launch()
			}
			w.awaitSnapshots()
			// The second copy meets a consumer that has everything, and must agree with it.
			w.snapshot(w.ns("orders"), "--yes")
			stopChurn()
			stopWrites()
			for _, kafka := range slices.Compact([]*testenv.Kafka{w.kafka, nil}) {
				w.kafka = kafka
				w.wantMirror("orders", true)
				story := w.story("orders")
				twoCopies := strings.Count(story, "snapshot_begin") == 2 && strings.Count(story, "snapshot_end") == 2
				if !twoCopies || strings.Contains(story, "partial") {
					t.Errorf("got %s", story)
				}
			}
			rows := len(w.rows("orders"))
			jobs := w.record().Snapshots
			counted := jobs[0].Rows() + jobs[1].Rows()
			if int64(rows) > counted+documents/2 {
				t.Errorf("%d rows for %d documents: it did not resume from its last chunk", rows, counted)
			}
		})
	}
}

// A quiet stream stands at its last event, and a page from just before that would undo it.
func TestARowDoesNotUndoTheLastChange(t *testing.T) {
	w := newWorld(t)
	w.useStore(config.StoreFile)
	w.seed("orders", 40)
	w.copy("orders")
	w.keys["snapshot.rate"] = "20"
	w.keys["sink.nats.delivery"] = string(sink.AtLeastOnce)
	w.start()
	for i := 2; i < 40; i += 6 {
		testenv.Eventually(w, func() error {
			if w.sequence() == 0 || len(w.rows("orders")) < i-i/6 {
				return os.ErrNotExist
			}
			return nil
		})
		w.remove("orders", i+2)
	}
	w.wantMirror("orders", true)
}

func TestIDsOfEveryKindPage(t *testing.T) {
	w := kafkaWorld(t)
	decimal, _ := bson.ParseDecimal128("7.25")
	mixed := bson.A{
		bson.MinKey{}, nil, math.NaN(), math.Inf(-1), int32(1), int64(2), 2.5, decimal, int64(1) << 60,
		"", "$field", "a", "b", bson.Symbol("s"),
		bson.D{}, bson.D{{Key: "a", Value: 1}, {Key: "b", Value: "$x"}}, bson.D{{Key: "b", Value: bson.A{1}}},
		bson.Binary{Data: []byte{9}}, bson.Binary{Subtype: 0x80, Data: []byte{1}},
		bson.Binary{Subtype: 4, Data: make([]byte, 16)}, bson.Binary{Subtype: 3, Data: make([]byte, 16)},
		bson.NewObjectID(), false, true,
		time.UnixMilli(-5), time.UnixMilli(5), bson.Timestamp{T: 1, I: 1}, bson.MaxKey{},
	}
	collation := &options.Collation{Locale: "en", Strength: 2, NumericOrdering: true}
	w.create("collated", options.CreateCollection().SetCollation(collation))
	w.create("capped", options.CreateCollection().SetCapped(true).SetSizeInBytes(1<<20))
	w.create("clustered", options.CreateCollection().SetClusteredIndex(bson.M{"key": bson.M{"_id": 1}, "unique": true}))
	ids := map[string]bson.A{
		"mixed":     mixed,
		"collated":  {"a", "B", "c", "D", "10", "9", "é", 1},
		"clustered": {1, "a", 2.5, bson.NewObjectID()},
	}
	if testenv.HasMongo(8) {
		ids["capped"] = bson.A{3, "z", 1}
	} else {
		w.file += "[source]\nexclude = ['DB.capped']"
	}
	w.keys["snapshot.rate"] = "15" // one document a page
	w.start()
	total := 0
	for collection, list := range ids {
		for _, id := range list {
			w.put(collection, bson.D{{Key: "_id", Value: id}})
			total++
		}
	}
	w.awaitSequence(uint64(total))
	if got := w.snapshot(w.ns("*")); got.Count != int64(total) || got.State != checkpoint.Done {
		t.Fatalf("got %+v, want %d documents", got, total)
	}
	records, err := w.records()
	w.must(err)
	keys := map[string][]string{}
	for _, r := range records {
		op := messageOf(r).header.Get("Tailrace-Op")
		keys[op] = append(keys[op], string(r.Key))
	}
	slices.Sort(keys["insert"])
	slices.Sort(keys["snapshot"])
	if diff := cmp.Diff(keys["insert"], keys["snapshot"]); diff != "" {
		t.Errorf("keys (-inserts +rows):\n%s", diff)
	}
}

func TestRowsGetTheFiltersAndRedactionOfTheStream(t *testing.T) {
	w := newWorld(t)
	w.keys["redaction.key"] = redacttest.Key
	w.keys["snapshot.rate"] = "10"
	w.file = `[[collection]]
name = "DB.users"
where = {region = "eu"}
match = '{"fullDocument.n": {"$gt": 0}}'
drop = ["ssn"]
mask = ["pin"]
hash = ["_id"]
[[collection]]
name = "DB.sessions"
keys_only = true`
	wire := w.tap()
	running := w.start()
	hidden := otherSecret
	for i, rest := range []string{
		`'eu', 'n': 1`, `'us', 'n': 1`, `'eu', 'n': 0`, `'eu', 'n': 2`, `'eu', 'n': 3`, `'eu', 'n': 4`,
	} {
		const user = `{'_id': 'SECRET-%d', 'ssn': '%s', 'pin': 'SECRET', 'region': %s}`
		w.put("users", w.parse(fmt.Sprintf(user, i, hidden, rest)))
	}
	w.put("sessions", w.parse(`{'_id': 1, 'token': '`+hidden+`'}`))
	w.awaitSequence(5)
	changes := w.published()
	w.snapshot(w.ns("*"), "--no-wait", "--filter", `{"pin": {"$ne": "not `+secret+`"}}`)
	w.awaitRecord("no cursor", func(r checkpoint.Record) bool { return len(r.Snapshots[0].Current.Cursor) > 0 })
	w.wantHidden("the checkpoint", w.everythingStored(), secret)
	w.awaitSnapshots()
	for i, row := range append(w.rows("users"), w.rows("sessions")...) {
		c := changes[i]
		if row.json("documentKey") != c.json("documentKey") || row.json("fullDocument") != c.json("fullDocument") {
			t.Errorf("the row %v is not like the insert %v", row, c)
		}
	}
	if got := w.record().Snapshots[0].Rows(); got != 5 {
		t.Errorf("there are %d rows", got)
	}
	shown := running.Log() + w.output("gaps", "--all")
	w.wantHidden("what is stored or logged", append(w.everythingStored(), shown...), secret, hidden)
	w.wantHidden("what MongoDB sent", wire.Recorded(), hidden)
}

func TestTheSnapshotCommand(t *testing.T) {
	w := newWorld(t)
	w.watch("orders", "big")
	w.seed("big", 10_001)
	for hours := range 10 {
		at := time.Now().Add(-time.Duration(hours)*time.Hour - time.Minute)
		w.put("orders", bson.M{"_id": hours, "even": hours%2 == 0, "at": at})
	}
	refused := func(status int, text string, args ...string) {
		t.Helper()
		w.spawn(w.command(append([]string{"snapshot"}, args...)...)).exits(status, text)
	}
	refused(1, "there is no checkpoint", w.ns("orders"))
	w.start().stop()
	refused(2, "is not watched", w.ns("ordrs"))
	refused(2, "need --field", w.ns("orders"), "--updated-since", "6h")
	refused(2, "the filter is not valid", w.ns("orders"), "--filter", `{"a": {"$nope": 1}}`)
	refused(2, "add --yes", w.ns("big"))
	refused(1, "no such snapshot", "--cancel")
	declined := w.command("snapshot", w.ns("big"))
	declined.Stdin = strings.NewReader("n\n")
	w.spawn(declined).exits(1, "about 10,001 documents", "nothing was changed")

	queued := w.output("snapshot", w.ns("orders"),
		"--filter", `{"even": true}`, "--updated-since", "7h", "--until", "1h", "--field", "at")
	testenv.Contains(t, queued, "is queued")
	w.keys["snapshot.rate"] = "500"
	w.start()
	w.wantStory("orders", "snapshot_begin:requested:partial snapshot snapshot_end:partial")
	if rows := w.rows("orders"); len(rows) != 3 || rows[0].json("documentKey") != `{"_id":2}` {
		t.Errorf("got %v", lines(rows))
	}

	accepted := w.command("snapshot", w.ns("big"))
	accepted.Stdin = strings.NewReader("y\n")
	waiting := w.spawn(accepted)
	waiting.awaitLog(" of 10,001 documents")
	waiting.awaitLog("ETA")
	w.insert("orders", 1)
	w.wantStory("orders", "snapshot_begin:requested:partial snapshot snapshot_end:partial insert")
	w.output("snapshot", "--cancel", w.ns("big"))
	waiting.exits(1, "is cancelled")
	w.wantStory("big", "snapshot_begin:requested snapshot snapshot_end:partial")
	jobs := w.record().Snapshots
	testenv.Contains(t, w.output("gaps", "--all"), "snapshot "+jobs[0].ID, "with a filter", "cancel "+jobs[1].ID)
}

func TestAFilterThatFailsEndsOnlyItsSnapshot(t *testing.T) {
	w := newWorld(t)
	w.useStore(config.StoreFile)
	w.put("orders", bson.M{"text": secret})
	running := w.start()
	delete(w.keys, "source.uri") // so that the command cannot try the filter itself
	command := w.spawn(w.command("snapshot", w.ns("orders"), "--yes", "--filter", `{"$expr": {"$toInt": "$text"}}`))
	command.exits(1, "failed", "cannot evaluate")
	w.insert("orders", 1)
	w.wantStory("orders", "snapshot_begin:requested:partial snapshot_end:partial insert")
	w.wantHidden("the output", []byte(command.Log()+running.Log()), secret)
}

func TestAnUnsealedFilterOnASecretIsRefused(t *testing.T) {
	w := newWorld(t)
	w.file = `collection = [{name = "DB.users", drop = ["customer.ssn"]}]`
	w.start()
	const onTheSecret = `{"$or": [{"customer.ssn": "1"}]}`
	w.spawn(w.command("snapshot", w.ns("users"), "--filter", onTheSecret)).exits(2, "set redaction.key")
	w.snapshot(w.ns("users"), "--filter", `{"customer.name": "1"}`)
}

func TestLargeDocumentsAreCopiedInBoundedPages(t *testing.T) {
	w := newWorld(t)
	w.binary = plainBinary
	w.keys["pipeline.buffer"] = "16MiB"
	w.seed("orders", 1000)
	for i := range 40 {
		w.put("orders", bson.M{"_id": 1000 + i, "text": megabytes(4, "x")})
	}
	w.copy("orders")
	running := w.start()
	w.awaitSnapshots()
	if peak, err := running.PeakMemory(); err != nil || peak > 3*16<<20+100<<20 || w.sequence() != 1042 {
		t.Errorf("%d messages took %d MiB (%v)", w.sequence(), peak>>20, err)
	}
}

func TestASinkThatIsAddedGetsACopyOfItsOwn(t *testing.T) {
	w := newWorld(t)
	w.seed("orders", 5)
	w.copy("orders")
	running := w.start()
	w.awaitSnapshots()
	running.stop()
	w.addKafka(testenv.SharedKafka(t))
	w.start()
	w.wantStory("orders", firstCopy)
	w.kafka = nil
	w.insert("orders", 1)
	w.wantStory("orders", firstCopy+" insert")
}

func TestMarkersReachEveryPartitionOrDebeziumsOwnTopic(t *testing.T) {
	w := kafkaWorld(t).verbatim()
	w.seed("orders", 1)
	w.copy("orders")
	w.keys["sink.kafka.partitions"] = "3"
	running := w.start()
	w.awaitSnapshots()
	w.awaitRecords(3 + 1 + 3)
	if out := w.output("tail", "--no-follow"); strings.Count(out, "\n") != 3 {
		t.Errorf("tail shows:\n%s", out)
	}
	running.stop()
	w.keys["sink.kafka.format"] = "debezium"
	w.start()
	w.snapshot(w.ns("orders"))
	var got []string
	for _, r := range w.awaitRecords(7 + 3) {
		if m := messageOf(r); strings.Contains(r.Topic, "_tailrace") {
			got = append(got, m.header.Get("Tailrace-Op"))
		} else if m.header.Get("Content-Type") == "application/json" {
			testenv.Contains(t, string(r.Value), `"op":"r"`, `"snapshot":"true"`)
		}
	}
	if !slices.Equal(got, []string{"snapshot_begin", "snapshot_end"}) {
		t.Errorf("the pipeline's own topic has %v", got)
	}
}

func TestACopyOutlastsTheOplog(t *testing.T) {
	w := newWorldWith(t, smallOplog())
	w.seed("orders", 600)
	w.copy("orders")
	w.keys["snapshot.rate"] = "20"
	running := w.start()
	w.awaitSequence(2)
	w.rollOplog()
	w.update("orders", 1, bson.M{"$inc": bson.M{"n": 1}})
	w.awaitCheckpoint()
	running.stop()
	w.keys["snapshot.rate"] = "0"
	w.start()
	w.wantMirror("orders", true)
	if story := w.story("orders"); strings.Contains(story, "gap") || strings.Count(story, "begin") != 1 {
		t.Errorf("got %s", story)
	}
}

func TestACopyThatAMatchWouldSpoilIsPartialOrFailsAndIsTriedAgain(t *testing.T) {
	w := newWorld(t)
	w.create("collated", options.CreateCollection().SetCollation(&options.Collation{Locale: "en", Strength: 2}))
	for _, collection := range []string{"collated", "updates", "usual"} {
		w.seed(collection, 2)
	}
	const collated = `, match = '{"fullDocument.s": {"$ne": "draft"}}'`
	w.file = `collection = [{name = "DB.*", snapshot = true}, {name = "DB.collated"` + collated + `},
	{name = "DB.updates", match = '{"operationType": {"$in": ["update", "delete"]}}'},
	{name = "DB.usual", match = '{"$or": [{"fullDocument.n": 0}, {"operationType": "delete"}]}'}]`
	running := w.start()
	w.awaitSnapshots()
	w.wantStory("updates", "snapshot_begin:initial:partial snapshot_end:partial")
	testenv.Contains(t, w.output("status"), "failed", "has a collation")
	running.stop()
	w.file = strings.Replace(w.file, collated, "", 1)
	w.start()
	w.wantStory("collated", "snapshot_begin:initial snapshot_end:partial "+firstCopy)
	w.wantStory("usual", firstCopy)
}

func TestACursorThatCannotBeSealedIsNotStored(t *testing.T) {
	w := newWorld(t)
	for i := range 10 {
		w.put("users", bson.M{"_id": bson.D{{Key: "k", Value: i}, {Key: "email", Value: secret}}})
	}
	w.file = `collection = [{name = "DB.users", snapshot = true, drop = ["*.email"], where = {a = 1}}]`
	w.keys["snapshot.rate"] = "10"
	w.start()
	w.awaitRecord("the snapshot is not over", func(r checkpoint.Record) bool {
		w.wantHidden("the checkpoint", w.everythingStored(), secret)
		return r.NextSnapshot(nil) == nil
	})
}
