package e2e

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"tailrace/sink"
	"tailrace/test/testenv"
)

// reloadable starts an instance whose file the returned function rewrites.
func (w *world) reloadable() (running *instance, reload func(file, result string)) {
	w.Helper()
	delete(w.keys, "log.level")
	running, signal := w.serveReloadable("run")
	running.awaitState(true, "streaming")
	applied := 0.0
	return running, func(file, result string) {
		w.Helper()
		signal(file, result)
		if result == "applied" {
			applied++
			running.awaitMetric(`tailrace_reopens_total{reason="reload"}`, applied)
		}
	}
}

func TestReloadsUnderLoadSkipAndRepeatNothing(t *testing.T) {
	t.Parallel()
	for _, delivery := range []sink.Delivery{sink.ExactlyOnce, sink.AtLeastOnce} {
		t.Run(string(delivery), func(t *testing.T) {
			w := newWorld(t)
			w.addKafka(testenv.SharedKafka(t))
			w.keys["sink.nats.delivery"] = string(delivery)
			w.keys["sink.kafka.delivery"] = string(delivery)
			_, reload := w.reloadable()
			stop := w.mixedWrites()
			files := []string{
				`collection = [{name = "DB.orders"}, {name = "DB.stock"}]`,
				`collection = [{name = "DB.*"}]`,
			}
			for i := range 6 {
				w.insert("orders", 500)
				reload(files[i%2], "applied")
			}
			stop()
			w.wantInBoth(w.oracle(), w.oracle())
			if term := w.record().Lease.Term; term != 1 {
				t.Errorf("the lease has changed hands: term %d", term)
			}
		})
	}
}

func TestWhatAReloadTakesAndRefuses(t *testing.T) {
	w := newWorld(t)
	w.watch("orders")
	w.seed("stock", 2)
	running, reload := w.reloadable()
	for file, cause := range map[string]string{
		`collection = [{name = "DB.orders", dorp = ["ssn"]}]`:                           "unknown key",
		`collection = [{name = "DB.orders", match = '{"a": {"$gtt": 1}}'}]`:             "MongoDB refuses the stream",
		`collection = [{name = "DB.stock", full_document = "required"}]`:                "images are required",
		"redaction.key = '" + strings.Repeat("k", 32) + "'\n" + w.file + "hash = ['a']": "redaction.key",
		"[[": "not valid TOML",
	} {
		reload(file, "refused")
		running.awaitLog(cause)
	}
	w.put("orders", w.parse(`{'_id': 1, 'ssn': 1}`))
	w.wantEvents("fullDocument", "insert {'_id':1,'ssn':1}")

	reload(`collection = [{name = "DB.orders", drop = ["ssn"]}, {name = "DB.stock", snapshot = true}]
pipeline.buffer = "2MiB"
embedded.data_dir = "other"
log.level = "debug"`, "applied")
	running.awaitLog("embedded.data_dir, pipeline.buffer")
	w.wantStory("stock", firstCopy)
	w.put("orders", bson.M{"_id": 2, "ssn": 1})
	w.awaitSequence(6)
	last := w.messages()[5]
	if last.subject != "cdc."+w.ns("orders.insert") || w.published()[5].json("fullDocument") != `{"_id":2}` {
		t.Errorf("got %s %v", last.subject, w.published()[5])
	}
	w.nats.Kill()
	running.awaitLog(`"level":"DEBUG"`)
}

func TestAReloadRefusesAFileThatHasGone(t *testing.T) {
	w := newWorld(t)
	path := w.write("tailrace.toml", "[[collection]]\nname = '*.*'\nmask = ['ssn']")
	address := testenv.NewAddress(t)
	cmd := w.command("run", "--http-listen", address, "--watch", w.ns("users"))
	cmd.Env = append(cmd.Env, "TAILRACE_CONFIG=")
	running := w.spawn(cmd)
	running.http = address
	running.awaitState(true, "streaming")
	w.must(os.Remove(path))
	running.Signal(syscall.SIGHUP)
	running.awaitLog("the reload is refused")
}

func TestReloadsDuringASnapshot(t *testing.T) {
	w := newWorld(t)
	w.seed("orders", 300)
	w.update("orders", 0, bson.M{"$set": bson.M{"n": 1}})
	w.keys["snapshot.rate"] = "50"
	w.file = `collection = [{name = "DB.orders", snapshot = true, where = {n = [0]}}]`
	_, reload := w.reloadable()
	for range 4 {
		w.awaitSequence(w.sequence() + 5)
		reload(w.file, "applied")
	}
	w.awaitSequence(w.sequence() + 5)
	rows := w.rows("orders")
	if rows[len(rows)-1].json("documentKey") != fmt.Sprintf(`{"_id":%d}`, len(rows)) {
		t.Errorf("rows were repeated: %v", lines(rows))
	}
	reload(strings.Replace(w.file, "[0]", "[0, 1]", 1), "applied")
	w.wantMirror("orders", true)
}
