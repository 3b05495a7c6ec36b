package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"tailrace/checkpoint"
	"tailrace/internal/config"
	"tailrace/internal/ops"
	"tailrace/pipeline/redact/redacttest"
	"tailrace/test/testenv"
)

func smallOplog() testenv.MongoOptions {
	return testenv.MongoOptions{
		Args: []string{"--oplogSize", "1", "--syncdelay", "1", "--setParameter", "periodicNoopIntervalSecs=1"},
	}
}

// rollOplog writes elsewhere until the oplog has lost every write so far. It
// goes slowly enough for a running instance to keep its place.
func (w *world) rollOplog() {
	w.Helper()
	now := w.now()
	testenv.Eventually(w, func() error {
		filler := w.mongo.Client.Database("filler").Collection("filler")
		_, err := filler.InsertOne(w.Context(), bson.M{"text": strings.Repeat("x", 8_000)})
		w.must(err)
		first, err := w.mongo.Client.Database("local").Collection("oplog.rs").FindOne(w.Context(), bson.M{}).Raw()
		if err != nil {
			return err
		}
		if t, i := first.Lookup("ts").Timestamp(); uint64(t)<<32|uint64(i) <= uint64(now) {
			return os.ErrExist
		}
		return nil
	})
	// So that its start stays where it is now.
	w.must(w.mongo.Admin(w.Context(), bson.D{{Key: "replSetResizeOplog", Value: 1}, {Key: "size", Value: 990.0}}))
}

// wantGap waits until tailrace gaps has just one of a reason, in these collections.
func (w *world) wantGap(reason checkpoint.Reason, open bool, collections ...string) (gap ops.GapReport) {
	w.Helper()
	var want []string
	for _, collection := range collections {
		want = append(want, w.ns(collection))
	}
	testenv.Eventually(w, func() error {
		var report ops.GapsReport
		w.must(json.Unmarshal([]byte(w.output("gaps", "--all", "--json")), &report))
		gaps := slices.DeleteFunc(report.Gaps, func(g ops.GapReport) bool { return g.Reason != reason })
		if len(gaps) != 1 || gaps[0].Open != open || !slices.Equal(gaps[0].Namespaces, want) {
			return fmt.Errorf("the gaps are %+v", gaps)
		}
		gap = gaps[0]
		return nil
	})
	return gap
}

// weekend leaves two collections with changes that the oplog has lost, and one that it has not.
func (w *world) weekend() {
	w.Helper()
	w.file = `collection = [{name = "DB.orders", snapshot = true}, {name = "DB.stock"}]`
	w.seed("orders", 10)
	running := w.start()
	w.wantStory("orders", firstCopy)
	w.seed("stock", 10)
	w.awaitCheckpoint()
	running.stop()
	for _, collection := range []string{"orders", "stock"} {
		w.remove(collection, 1)
		w.update(collection, 2, bson.M{"$inc": bson.M{"n": 1}})
	}
	w.rollOplog()
	w.remove("stock", 3)
}

// History that the oplog lost while Tailrace was down is announced, copied again where allowed, and repairable.
func TestTheMondayMorning(t *testing.T) {
	t.Parallel()
	for _, user := range []string{"root", "reader"} {
		t.Run(user, func(t *testing.T) {
			opts := smallOplog()
			opts.Auth = true
			w := newWorldWith(t, opts)
			if user == "reader" { // who cannot ask where the oplog starts
				w.must(w.mongo.CreateUser(t.Context(), user, "x", testenv.Role{Role: "read", DB: w.db.Name()}))
				w.keys["source.uri"] = testenv.MongoURI("reader:x", w.mongo.Address)
				w.useStore(config.StoreNATS)
			}
			w.weekend()
			running := w.start()
			w.wantStory("orders", firstCopy+" gap:history_lost snapshot_begin:history_lost snapshot snapshot_end")
			w.wantMirror("orders", true)
			w.wantStory("stock", "insert gap:history_lost delete")

			gap := w.wantGap(checkpoint.HistoryLost, true, "orders", "stock")
			announced := w.publishedTo("stock")[10]
			reportedRight := gap.Repair == "tailrace snapshot "+w.ns("stock") && !gap.From.After(gap.To)
			announcedRight := announced["gapId"].StringValue() == gap.ID && announced.has("from") && announced.has("to")
			if !reportedRight || !announcedRight {
				t.Fatalf("got %+v, announced as %v", gap, announced)
			}
			testenv.Contains(t, running.Log(), "changes are missing", gap.ID)
			testenv.Contains(t, w.output("gaps"), gap.ID, gap.Repair)
			w.snapshot(w.ns("stock"), "--filter", `{"n": 1}`)
			w.wantGap(checkpoint.HistoryLost, true, "orders", "stock")
			w.output(strings.Fields(gap.Repair)[1:]...)
			w.wantMirror("stock", true)
			w.wantGap(checkpoint.HistoryLost, false, "orders", "stock")
			testenv.Contains(t, w.output("gaps"), "No gap is open")
		})
	}
}

func TestStopAtLostHistoryNamesCommandsThatWork(t *testing.T) {
	w := newWorldWith(t, smallOplog())
	w.keys["source.on_history_lost"] = "stop"
	w.weekend()
	repair := "tailrace snapshot " + w.ns("orders") + " " + w.ns("stock")
	w.launch().exits(1, "history is lost", "tailrace reset --to now", repair)
	w.spawn(w.command("reset", "--to", w.since.String(), "--yes")).exits(2, "does not reach back")
	testenv.Contains(t, w.output("reset", "--to", "now", "--yes"), "takes effect when")
	w.start()
	w.wantGap(checkpoint.Reset, true, "orders", "stock")
	w.output(strings.Fields(repair)[1:]...)
	w.wantMirror("orders", true)
	w.wantMirror("stock", true)
	w.wantGap(checkpoint.Reset, false, "orders", "stock")
}

func TestAQuietCollectionOnABusyServerKeepsItsPlace(t *testing.T) {
	w := newWorldWith(t, smallOplog())
	running := w.start()
	w.insert("orders", 1)
	w.rollOplog()
	w.awaitCheckpoint()
	running.Kill()
	w.remove("orders", w.firstID("orders"))
	w.start()
	w.wantSubjects("orders.insert", "orders.delete")
}

func (w *world) firstID(collection string) bson.RawValue {
	return w.publishedTo(collection)[0]["documentKey"].Document().Lookup("_id")
}

func TestAGapIsAnnouncedOnceAfterACrash(t *testing.T) {
	testenv.NeedsExactlyOnce(t)
	w := newWorld(t)
	w.limitStream(1)
	running := w.start()
	w.insert("orders", 1)
	w.awaitCheckpoint()
	w.output("reset", "--to", "now", "--yes")
	running.awaitState(false, "is full")
	running.Kill()
	w.wantGap(checkpoint.Reset, true, "orders")
	w.limitStream(-1)
	w.keys["checkpoint.interval"] = "1h"
	running = w.start()
	w.awaitSequence(3)
	running.Kill()
	w.start()
	w.insert("orders", 1)
	w.wantSubjects("orders.insert", "cdc._tailrace."+w.db.Name(), "orders.gap", "orders.insert")
}

func TestARestoreFromCopiedFiles(t *testing.T) {
	t.Parallel()
	for _, store := range []config.Store{config.StoreMongoDB, config.StoreFile} {
		t.Run(string(store), func(t *testing.T) {
			w := newWorldWith(t, testenv.MongoOptions{Args: []string{"--setParameter", "periodicNoopIntervalSecs=1"}})
			w.useStore(store)
			w.seed("orders", 10)
			w.copy("orders")
			running := w.start()
			w.wantStory("orders", firstCopy)
			backup := filepath.Join(w.dir, "backup")
			w.mongo.Stop()
			w.must(errors.Join(os.CopyFS(backup, os.DirFS(w.mongo.Dir())), w.mongo.Restart(t.Context())))
			w.put("orders", bson.M{"_id": "undone"})
			w.remove("orders", 1)
			w.wantStory("orders", firstCopy+" insert delete")
			if store == config.StoreFile { // and under a wider scope meanwhile
				running.stop()
				w.copy("*")
				w.start().stop()
			}
			w.mongo.Stop()
			w.must(os.RemoveAll(w.mongo.Dir()))
			w.must(os.CopyFS(w.mongo.Dir(), os.DirFS(backup)))
			w.must(w.mongo.Restart(t.Context()))
			w.remove("orders", 2)
			if store == config.StoreFile {
				running = w.start()
			}
			w.wantGap(checkpoint.SourceChanged, false, "orders")
			w.wantMirror("orders", true)
			running.stop()
			w.start()
			w.insert("orders", 1)
			w.wantMirror("orders", true)
			if story := w.story("orders"); strings.Count(story, "gap") != 1 || strings.Count(story, "delete") != 2 {
				t.Errorf("got %s", story)
			}
		})
	}
}

func TestAnotherCluster(t *testing.T) {
	t.Parallel()
	for _, store := range []config.Store{config.StoreMongoDB, config.StoreFile} {
		t.Run(string(store), func(t *testing.T) {
			w := newWorld(t)
			w.useStore(store)
			w.seed("orders", 10)
			w.copy("orders")
			running := w.start()
			w.wantStory("orders", firstCopy)
			running.stop()
			w.mongo = testenv.NewMongo(t, testenv.MongoOptions{})
			w.db = w.mongo.Client.Database(w.db.Name())
			w.keys["source.uri"] = w.mongo.URI
			w.keys["source.on_history_lost"] = "stop"
			w.seed("orders", 5)
			w.launch().exits(1, "not the MongoDB that the position was made from", "tailrace reset")
			delete(w.keys, "source.on_history_lost")
			w.start()
			w.wantGap(checkpoint.SourceChanged, false, "orders")
			w.wantMirror("orders", true)
		})
	}
}

func TestAPositionInTheFuture(t *testing.T) {
	w := newWorld(t)
	w.watch("orders")
	w.start().stop()
	reader, done := w.checkpointClient()
	defer done()
	w.must(reader.Update(t.Context(), func(r *checkpoint.Record) error {
		s := r.Sinks["nats"]
		s.Position.Time += 3600 << 32
		r.SetSinks(map[string]checkpoint.Sink{"nats": s}, r.SinkNames())
		return nil
	}))
	w.start()
	w.insert("orders", 1)
	w.wantStory("orders", "gap:source_changed insert")
}

func TestALostStream(t *testing.T) {
	t.Parallel()
	t.Run("beyond the oplog", func(t *testing.T) {
		w := newWorldWith(t, smallOplog())
		w.start()
		w.insert("orders", 1)
		w.rollOplog()
		w.remove("orders", w.firstID("orders"))
		w.awaitCheckpoint()
		w.must(w.nats.JS.DeleteStream(t.Context(), stream))
		if gap := w.wantGap(checkpoint.SinkLost, true, "orders"); gap.Sink != "nats" {
			t.Errorf("got %+v", gap)
		}
		w.wantStory("orders", "gap:sink_lost delete")
	})
	t.Run("that had rows", func(t *testing.T) {
		w := newWorld(t)
		w.seed("orders", 10)
		w.copy("orders")
		w.start()
		w.awaitSnapshots()
		w.remove("orders", 1)
		w.awaitCheckpoint()
		w.must(w.nats.JS.DeleteStream(t.Context(), stream))
		w.wantGap(checkpoint.SinkLost, false, "orders")
		w.wantMirror("orders", true)
	})
}

func TestMissingImagesMakeOneSmallGap(t *testing.T) {
	w := newWorld(t)
	w.keys["source.full_document"] = "required"
	w.keys["redaction.key"] = redacttest.Key
	w.file = `collection = [{name = "DB.users", hash = ["_id"]}]`
	w.createWithImages("users")
	w.put("users", bson.M{"_id": secret})
	w.seed("users", 100)
	running := w.start()
	w.setImages("users", false)
	w.update("users", secret, bson.M{"$set": bson.M{"n": 1}})
	w.wantStory("users", "update gap:image_missing")
	_, err := w.db.Collection("users").UpdateMany(t.Context(), bson.M{}, bson.M{"$inc": bson.M{"n": 1}})
	w.must(err)
	w.awaitSequence(103)
	w.wantStory("users", "update gap:image_missing update")
	gap := w.wantGap(checkpoint.ImageMissing, true, "users")
	if len(gap.Keys) != 20 || !gap.MoreKeys || string(gap.Keys[0]) != w.published()[0].json("documentKey") {
		t.Errorf("got %+v", gap)
	}
	w.wantHidden("what is stored or logged", append(w.everythingStored(), running.Log()...), secret)

	w.spawn(w.command("gaps", "resolve", "nothing")).exits(1, "there is no gap")
	w.output("gaps", "resolve", gap.ID)
	w.wantGap(checkpoint.ImageMissing, false, "users")
	testenv.Contains(t, w.output("gaps", "--all"), "resolve "+gap.ID)
	w.update("users", 1, bson.M{"$inc": bson.M{"n": 1}})
	w.wantStory("users", "update gap:image_missing update gap:image_missing")
}

func TestOutOntoAWatchedNameIsCopiedAgain(t *testing.T) {
	w := newWorld(t)
	w.seed("orders", 10)
	w.seed("staging", 4)
	w.copy("orders")
	w.start()
	w.awaitSnapshots()
	stages := bson.A{bson.M{"$set": bson.M{"n": 5}}, bson.M{"$out": "orders"}}
	_, err := w.db.Collection("staging").Aggregate(t.Context(), stages)
	w.must(err)
	w.wantGap(checkpoint.CollectionReplaced, false, "orders")
	w.wantStory("orders", firstCopy+" gap:collection_replaced snapshot_begin:collection_replaced snapshot snapshot_end")
	w.wantMirror("orders", true)
}

func TestAFieldOver16MBIsLeftOut(t *testing.T) {
	w := newWorld(t)
	w.file = `collection = [{name = "DB.orders", drop = ["ssn"]}]`
	// Each changed child repeats its parent's long name in updatedFields.
	parent := strings.Repeat("p", 2000)
	var before, after bson.D
	for i := range 10_000 {
		before = append(before, bson.E{Key: fmt.Sprint("c", i), Value: 0})
		after = append(after, bson.E{Key: fmt.Sprint("c", i), Value: 1})
	}
	pad := bson.E{Key: "pad", Value: megabytes(1, " ")}
	w.put("orders", bson.D{{Key: "_id", Value: 1}, {Key: parent, Value: append(before, pad)}})
	w.start()
	replacement := bson.D{{Key: "_id", Value: 1}, {Key: parent, Value: append(after, pad)}}
	w.update("orders", 1, bson.A{bson.M{"$replaceWith": bson.M{"$literal": replacement}}})
	w.update("orders", 1, bson.M{"$set": bson.M{"n": 1}})
	w.wantStory("orders", "update gap:event_too_large update")
	all := w.published()
	cut := all[0]
	next := all[2]
	leftOut := cut.json("tooLarge") == `["updateDescription"]` && !cut.has("updateDescription")
	keepsTheRest := len(cut["fullDocument"].Value) >= 1<<20
	nextIsWhole := !next.has("tooLarge") && next.has("updateDescription")
	if !leftOut || !keepsTheRest || !nextIsWhole {
		t.Errorf("got %v", lines(all))
	}
	if gap := w.wantGap(checkpoint.EventTooLarge, true, "orders"); string(gap.Keys[0]) != `{"_id":1}` {
		t.Errorf("got %+v", gap)
	}
}

func TestAResetReplaysIntoAnExactlyOnceSink(t *testing.T) {
	t.Parallel()
	for name, create := range map[string]func(*testing.T) *world{"NATS": newWorld, "Kafka": kafkaWorld} {
		t.Run(name, func(t *testing.T) {
			w := create(t)
			if w.kafka == nil {
				testenv.NeedsExactlyOnce(t)
			}
			running := w.start()
			w.insert("orders", 3)
			w.awaitSequence(3)
			// The checkpoint has to pass the second that the reset names.
			w.awaitCheckpoint()
			w.spawn(w.command("reset", "--to", w.since.String())).exits(2, "again?", "add --yes")
			w.spawn(w.command("reset", "--to", time.Now().Add(time.Hour).Format(time.RFC3339))).exits(2, "future")
			testenv.Contains(t, w.output("reset", "--to", w.since.String(), "--yes"), "is reset to")
			w.awaitSequence(8)
			running.Kill()
			w.start()
			w.remove("orders", w.firstID("orders"))
			w.wantStory("orders", "insert gap:reset insert delete")
			if all := w.publishedTo("orders"); len(all) != 8 || all[0].json("_id") != all[4].json("_id") {
				t.Errorf("got %v", lines(all))
			}
			w.wantGap(checkpoint.Reset, false, "orders")
			testenv.Contains(t, w.output("gaps", "--all"), "reset from")
		})
	}
}

func TestAGapWithNoCollectionGoesToThePipelinesOwnSubject(t *testing.T) {
	w := newWorld(t)
	w.start()
	w.output("reset", "--to", "now", "--yes")
	w.wantSubjects("cdc._tailrace." + w.keys["name"])
	testenv.Contains(t, w.output("tail", "--no-follow", "--op", "gap"), `"reason":"reset"`)
}

func TestAResetDoesNotHideAnotherCluster(t *testing.T) {
	w := newWorld(t)
	w.useStore(config.StoreFile)
	w.seed("orders", 10)
	w.copy("orders")
	running := w.start()
	w.wantStory("orders", firstCopy)
	running.stop()
	w.output("reset", "--to", w.since.String(), "--yes")
	w.mongo = testenv.NewMongo(t, testenv.MongoOptions{})
	w.db = w.mongo.Client.Database(w.db.Name())
	w.keys["source.uri"] = w.mongo.URI
	w.seed("orders", 5)
	w.start()
	w.wantGap(checkpoint.SourceChanged, false, "orders")
	w.wantMirror("orders", true)
}
