package e2e

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.mongodb.org/mongo-driver/v2/bson"

	"tailrace/internal/config"
	"tailrace/internal/erase"
	"tailrace/internal/trigger"
	"tailrace/pipeline/redact/redacttest"
	"tailrace/test/testenv"
)

// erase returns the findings, each as "sink what count tombstones".
func (w *world) erase(collection, id string, flags ...string) (findings []string, report erase.Report) {
	w.Helper()
	out := w.output(append([]string{"erase", w.ns(collection), "--id", id, "--yes", "--json"}, flags...)...)
	w.must(json.Unmarshal([]byte(out), &report))
	for _, f := range report.Findings {
		findings = append(findings, fmt.Sprint(f.Sink, " ", f.What, " ", f.Count, " ", f.Tombstones))
	}
	return findings, report
}

func (w *world) wantErased(collection, id string, want ...string) erase.Report {
	w.Helper()
	got, report := w.erase(collection, id)
	if diff := cmp.Diff(want, got); diff != "" {
		w.Fatalf("(-want +got):\n%s", diff)
	}
	return report
}

// filesWith returns the files of NATS that have a text.
func (w *world) filesWith(text string) (names []string) {
	w.Helper()
	w.must(filepath.WalkDir(w.nats.Dir, func(path string, entry fs.DirEntry, err error) error {
		if data, _ := os.ReadFile(path); err == nil && !entry.IsDir() && bytes.Contains(data, []byte(text)) {
			names = append(names, path)
		}
		return err
	}))
	return names
}

func TestEraseLeavesNothingOfADocumentInNATS(t *testing.T) {
	testenv.NeedsExactlyOnce(t)
	w := newWorld(t)
	first, second := strings.Repeat("1", 32), redacttest.Key
	w.keys["redaction.key"] = first
	w.file = `collection = [{name = "DB.orders"}, {name = "DB.others"}]`
	hashed := w.sinkOnNATS("hashed", "format = 'bson'\n[[sink.hashed.collection]]\nname = 'DB.orders'\nhash = ['_id']")
	table := w.sinkOnNATS("table", "retain = 'latest'")
	r := w.receiver(func(call, http.Header) int { return http.StatusInternalServerError })
	w.addTrigger("failing", r.url, "on = ['insert']\nattempts = 1")
	running := w.start()
	w.awaitSnapshots()
	w.startTriggers()
	id := bson.NewObjectID()
	w.put("orders", bson.M{"_id": id, "text": secret})
	w.put("orders", bson.M{"_id": id.Hex(), "text": "a string is another id"})
	w.put("others", bson.M{"_id": id})
	w.update("orders", id, bson.M{"$set": bson.M{"large": megabytes(2, "a")}})
	w.awaitSequence(4)
	w.awaitCheckpoint()
	running.stop()
	w.keys["redaction.key"], w.keys["redaction.previous_keys"] = second, first
	w.start()
	w.remove("orders", id)
	w.awaitCheckpoint()
	w.awaitTrigger("failing", func(s trigger.Status) bool { return s.DeadLetters == 2 })

	w.spawn(w.command("erase", w.ns("orders"), "--id", "ada")).exits(2, "Extended JSON")
	w.spawn(w.command("erase", w.ns("*"), "--id", "1")).exits(2, "one collection")
	w.spawn(w.command("erase", w.ns("orders"), "--id", id.Hex())).exits(2, "messages: 3, to be removed", "add --yes")
	if len(w.filesWith(secret)) == 0 {
		t.Fatal("the files never had it, or it was removed without a yes")
	}
	report := w.wantErased("orders", id.Hex(),
		"nats messages 3 0", "nats dead letters 1 0", "nats large bodies 1 0",
		"hashed messages 3 0", "hashed large bodies 1 0",
		"table messages 1 0", "table large bodies 1 0")
	if len(report.Warnings) != 1 || !strings.Contains(report.Warnings[0], "TABLE has replaced") || !report.Done {
		t.Errorf("got %+v", report)
	}
	w.wantErased("orders", `{"$oid": "`+id.Hex()+`"}`)

	w.wantSubjects("orders.insert", "others.insert")
	hashed.want(byOp, "insert")
	if letters := w.deadLetters("failing"); len(letters) != 1 ||
		!bytes.Contains(table.everything(), []byte("another id")) {
		t.Errorf("the other document's dead letter or entry is gone: %+v", letters)
	}
	audit := w.output("gaps", "--all")
	testenv.Contains(t, audit, "erase the document whose _id has the hash")
	w.nats.Stop()
	files := slices.DeleteFunc(w.filesWith(secret), func(path string) bool { return strings.Contains(path, "/TABLE/") })
	if len(files) > 0 || strings.Contains(audit, id.Hex()) {
		t.Errorf("it is still in %q, or in %s", files, audit)
	}
}

// The erased messages are the stream's first, and its last, which has the position.
func TestEraseRepeatsNothingAndOpensNoGap(t *testing.T) {
	testenv.NeedsExactlyOnce(t)
	w := realtimeWorld(t)
	w.useStore(config.StoreFile)
	w.createStream(nil) // it has atomic batches, in which only the last message has a position
	r := w.receiver(nil)
	w.addTrigger("late", r.url, "")
	w.start().stop()
	w.startTriggers().stop()
	g := w.startRealtime()
	away := g.open(w.token(`{}`, ""), "")
	away.disconnect()
	w.put("orders", bson.M{"_id": 100})
	w.put("orders", bson.M{"_id": 101})
	w.seed("orders", 30)
	w.remove("orders", 100)
	running := w.start()
	w.awaitCheckpoint()
	w.wantErased("orders", "101.0", "nats messages 1 0")
	report := w.wantErased("orders", "100", "nats messages 2 0")
	testenv.Contains(t, report.Text(), "The consumer trigger_late")

	running.Kill()
	running = w.start()
	w.startTriggers()
	r.await("late", 30)
	w.awaitTrigger("late", func(s trigger.Status) bool { return s.Backlog == 0 && len(s.Gaps) == 0 })
	away.connect(g)
	away.await(func() error {
		if len(away.events) != 30 || slices.ContainsFunc(away.events, func(e sent) bool { return e.kind != "insert" }) {
			return fmt.Errorf("the browser has had %v", away.events)
		}
		return nil
	})
	if strings.Contains(running.Log(), "may repeat") || len(w.record().Gaps) > 0 || len(w.published()) != 30 {
		t.Fatalf("the stream has %d messages", len(w.published()))
	}

	// A replay that is asked for is whole, although the last batch has lost its position.
	w.output("reset", "--to", w.since.String(), "--yes")
	w.awaitCheckpoint()
	if got := len(w.publishedTo("orders")); got != 30+1+33 {
		t.Errorf("there are %d messages after the replay", got)
	}
}

func TestEraseWaitsForTheCheckpoint(t *testing.T) {
	testenv.NeedsExactlyOnce(t)
	w := newWorld(t)
	w.keys["checkpoint.interval"] = "1h"
	w.keys["checkpoint.lease_ttl"] = "3h"
	running := w.start()
	w.put("orders", bson.M{"_id": 1})
	w.awaitSequence(1)
	running.Kill()
	erasing := w.spawn(w.command("erase", w.ns("orders"), "--id", "1", "--yes"))
	testenv.Eventually(t, func() error {
		if len(w.record().Audit) == 0 {
			return os.ErrNotExist
		}
		return nil
	})
	if len(w.published()) != 1 {
		t.Fatal("the message is gone before the checkpoint has passed it")
	}
	w.start()
	erasing.exits(0, "removed", "MongoDB still has 1 of")
	w.put("orders", bson.M{"_id": 2})
	w.wantExactly(w.oracle()[1:])
}

func TestEraseOnKafkaWritesTombstonesAndSaysWhatRemains(t *testing.T) {
	w := kafkaWorld(t)
	delete(w.keys, "sink.kafka.topic")
	w.watch("orders")
	table := w.sinkOnKafka("table",
		"retain = 'latest'\nformat = 'debezium'\non_too_large = 'reference'\npartitions = 3")
	r := w.receiver(func(call, http.Header) int { return http.StatusInternalServerError })
	w.addTrigger("failing", r.url, "on = ['insert']\nattempts = 1")
	running := w.start()
	w.awaitSnapshots()
	w.startTriggers()
	w.put("orders", bson.M{"_id": "ada", "large": megabytes(2, "a")})
	w.put("orders", bson.M{"_id": "bob"})
	w.awaitCheckpoint()
	w.awaitTrigger("failing", func(s trigger.Status) bool { return s.DeadLetters == 2 })

	report := w.wantErased("orders", `"ada"`,
		"kafka dead letters 1 1", "kafka messages 1 0", "kafka large bodies 1 0",
		"table messages 1 1", "table large bodies 1 0")
	testenv.Contains(t, report.Text(), "until they expire, between 20", "until Kafka compacts", "with no end")
	w.wantErased("orders", `"ada"`,
		"kafka dead letters 1 0", "kafka messages 1 0", "kafka large bodies 1 0",
		"table messages 1 0", "table large bodies 1 0")
	if letters := w.deadLetters("failing"); len(letters) != 1 || !strings.Contains(letters[0].Key.String(), "bob") {
		t.Errorf("the dead letters are %+v", letters)
	}
	stored, err := table.stored()
	w.must(err)
	stored = slices.DeleteFunc(stored, func(m message) bool { return !strings.Contains(m.header.Get("Key"), "ada") })
	if len(stored) != 2 || stored[1].body != nil ||
		stored[1].header.Get("Tailrace-Order") <= stored[0].header.Get("Tailrace-Order") {
		t.Errorf("the table has %d records of it", len(stored))
	}

	running.Kill()
	w.start()
	w.update("orders", "ada", bson.M{"$set": bson.M{"large": "no more"}})
	w.awaitCheckpoint()
	w.wantExactly(w.oracle())
	w.output("verify", w.ns("orders"), "--sink", "table")
	if s := w.status(); !s.Healthy {
		t.Errorf("got %+v", s)
	}
}

func TestEraseSaysWhenMessagesDoNotNameTheirDocument(t *testing.T) {
	w := newWorld(t)
	const outbox = "format = 'document'\n[[sink.%s.collection]]\nname = 'DB.orders'\n" +
		"operations = ['insert']\nbody = 'text'\nkey = %q"
	byID := w.sinkOnNATS("by_id", fmt.Sprintf(outbox, "by_id", "order-{id}"))
	w.sinkOnNATS("by_field", fmt.Sprintf(outbox, "by_field", "{doc.text}"))
	w.start()
	w.put("orders", bson.M{"_id": 1, "text": "a"})
	w.put("orders", bson.M{"_id": 2, "text": "b"})
	w.awaitCheckpoint()
	w.spawn(w.command("erase", w.ns("orders"), "--id", "1", "--yes")).exits(1, "On by_field, 2 messages do not say")
	byID.want(func(m message) string { return string(m.body) }, "b")
}

func TestEraseKeepsWhatMayBeALookalikeIfMongoDBDoesNotAnswer(t *testing.T) {
	w := newWorld(t)
	w.keys["checkpoint.store"] = "nats"
	w.keys["sink.nats.values"] = "plain"
	running := w.start()
	id := bson.NewObjectID().Hex()
	w.put("orders", bson.M{"_id": id})
	w.awaitCheckpoint()
	running.stop()
	nobody, err := testenv.FreeAddress()
	w.must(err)
	w.keys["source.uri"] = "mongodb://" + nobody + "/?serverSelectionTimeoutMS=200"
	erasing := w.command("erase", w.ns("orders"), "--id", `{"$oid":"`+id+`"}`, "--yes")
	w.spawn(erasing).exits(1, "1 messages do not say")
	testenv.Contains(t, w.output("tail", "--no-follow"), id)
}

func TestEraseKeepsALargeBodyThatAnotherDocumentShares(t *testing.T) {
	w := newWorld(t)
	w.keys["sink.nats.format"] = "document"
	w.keys["sink.nats.on_too_large"] = "reference"
	w.start()
	for _, collection := range []string{"users", "archive"} {
		w.put(collection, bson.D{{Key: "_id", Value: 1}, {Key: "text", Value: megabytes(2, "a")}})
	}
	w.awaitCheckpoint()
	testenv.Contains(t, w.wantErased("users", "1", "nats messages 1 0", "nats large bodies 1 0").Text(),
		"for another document")
	if kept := w.output("tail", "--no-follow"); len(kept) < 2<<20 {
		t.Errorf("the other document is %s", kept)
	}
}

func TestEraseFailsWhereIDsAreHashedUnderAKeyThatIsGone(t *testing.T) {
	w := newWorld(t)
	w.file = `collection = [{name = "DB.users", hash = ["_id"]}]`
	w.keys["redaction.key"] = strings.Repeat("1", 32)
	running := w.start()
	w.put("users", bson.M{"_id": 1})
	w.awaitCheckpoint()
	running.stop()
	w.keys["redaction.key"], w.keys["redaction.previous_keys"] = redacttest.Key, w.keys["redaction.key"]
	w.start()
	delete(w.keys, "redaction.previous_keys")
	w.spawn(w.command("erase", w.ns("users"), "--id", "1", "--yes")).exits(1, "hashed under the key", "previous_keys")
}

func TestTheRunbookForASecretRemovesItFromEverySink(t *testing.T) {
	w := newWorld(t)
	w.watch("users")
	other := w.sinkOnNATS("other", "format = 'debezium'")
	running, reload := w.serveReloadable("run")
	for _, id := range []any{int64(1234567890123456789), "ada", bson.NewObjectID()} {
		w.put("users", bson.M{"_id": id, "password": secret})
	}
	w.put("users", bson.M{"_id": 7})
	w.awaitCheckpoint()
	w.spawn(w.command("erase", w.ns("user"), "--id", "7", "--yes")).exits(2, "is not watched")
	testenv.Contains(t, w.output("erase", w.ns("users"), "--id", "true", "--yes"), "is of the type boolean")
	w.put("users", bson.M{"_id": 8})
	w.awaitCheckpoint()
	w.remove("users", 8)
	w.awaitCheckpoint()
	exported := w.write("ids", `{"_id":8}`+"\n"+`"7"`+"\n9\n")
	testenv.Contains(t, w.output("erase", w.ns("users"), "--ids", exported, "--yes"),
		"messages: 2, removed", "2 of the 3 ids: the 2nd and 3rd")

	w.output("pause")
	reload(strings.Replace(w.file, "\n[sink", "drop = ['password']\n[sink", 1), "applied")
	var leaked strings.Builder
	for line := range strings.Lines(w.output("tail", w.ns("users"), "--no-follow")) {
		if strings.Contains(line, `"password":`) {
			leaked.WriteString(line)
		}
	}
	w.output("erase", w.ns("users"), "--ids", w.write("leaked.jsonl", leaked.String()), "--yes")
	w.output("resume")
	w.output("snapshot", w.ns("users"))
	other.want(byOp, "insert", "snapshot_begin", "snapshot", "snapshot", "snapshot", "snapshot", "snapshot_end")
	running.stop()
	w.nats.Stop()
	if files := w.filesWith(secret); files != nil {
		t.Errorf("it is still in %q", files)
	}
}

func TestTailShowsOneDocumentOrFromATime(t *testing.T) {
	eachBroker(t, func(w *world) {
		w.keys["redaction.key"] = redacttest.Key
		w.file = `collection = [{name = "DB.orders", hash = ["_id"]}]`
		w.start()
		w.seed("orders", 3)
		w.update("orders", 1, bson.M{"$inc": bson.M{"n": 1}})
		since := w.now().Wall().Add(time.Second)
		testenv.Eventually(w, func() error {
			w.insert("unwatched", 1)
			if w.now().Wall().Before(since) {
				return os.ErrNotExist
			}
			return nil
		})
		w.remove("orders", 1)
		w.remove("orders", 2)
		w.awaitCheckpoint()
		for want, flags := range map[int][]string{
			3: {"--id", "1"},
			2: {"--since", since.Format(time.RFC3339)},
			1: {"--since", since.Format(time.RFC3339), "--id", `{"$numberLong": "1"}`},
			6: {"--since", "1h"},
			0: {"--id", `"1"`},
		} {
			if got := w.output(append([]string{"tail", "--no-follow"}, flags...)...); strings.Count(got, "\n") != want {
				w.Errorf("%q gave %s, want %d", flags, got, want)
			}
		}
		w.output("tail", "--id", "2", "--limit", "2") // it begins at the start
		w.spawn(w.command("tail", "--since", "yesterday")).exits(2, "an age such as")
	})
}
