package e2e

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"go.mongodb.org/mongo-driver/v2/bson"

	"tailrace/internal/testenv"
	"tailrace/internal/verify"
	"tailrace/pipeline/redact/redacttest"
)

func (w *world) verify(status int, args ...string) (report verify.Report) {
	w.Helper()
	command := w.spawn(w.command(append([]string{"verify", w.ns("orders"), "--json"}, args...)...))
	command.exits(status)
	w.must(json.Unmarshal([]byte(command.Log()), &report))
	return report
}

func TestVerifyCatchesRemovedMessagesAndRepairsThem(t *testing.T) {
	t.Parallel()
	for format, rule := range map[string]string{"bson": `drop = ["ssn"]`, "json_canonical": `hash = ["_id", "ssn"]`} {
		t.Run(format, func(t *testing.T) {
			w := newWorld(t)
			w.keys["source.full_document"], w.keys["redaction.key"], w.keys["sink.nats.format"] = "updateLookup", redacttest.Key, format
			w.file += rule
			running := w.start()
			w.seed("orders", 10)
			w.update("orders", 1, bson.M{"$set": bson.M{"ssn": secret, "n": 1}})
			w.remove("orders", 2)
			w.put("orders", bson.M{"_id": "new"})
			w.awaitSequence(13)
			testenv.Contains(t, w.output("verify", w.ns("orders")), "10 documents", "agrees")
			for sequence := uint64(11); sequence <= 13; sequence++ {
				w.must(w.stream().DeleteMsg(t.Context(), sequence))
			}
			got := w.verify(1)
			if got.Missing != 1 || got.Stale != 1 || got.Extra != 1 || string(got.Examples[0].Key) == "" || got.Examples[0].Finding != "extra" {
				t.Fatalf("got %+v", got)
			}
			if w.verify(0, "--repair").Repaired != 3 || w.verify(0).Unjudged != 0 {
				t.Error("the repair has left something")
			}
			if story := w.story("orders"); !strings.Contains(story, " delete") || len(w.rows("orders")) != 2 {
				t.Errorf("got %s", story)
			}
			w.wantHidden("what is stored", w.everythingStored(), secret)

			running.stop()
			w.remove("orders", 3)
			if got := w.verify(0, "--wait", "1s"); got.Unjudged != 1 || !strings.Contains(got.Notes[0], "stopped or behind") {
				t.Errorf("got %+v", got)
			}
		})
	}
}

func TestVerifyBlamesNoWriteInFlight(t *testing.T) {
	eachBroker(t, func(w *world) {
		w.keys["source.full_document"] = "updateLookup"
		w.seed("orders", 3000)
		w.copy("orders")
		w.start()
		w.awaitSnapshots()
		defer w.churn("orders", 3000)()
		testenv.Eventually(w, func() error {
			if got := w.verify(0); got.InFlight == 0 {
				return fmt.Errorf("nothing was in flight: %+v", got)
			}
			return nil
		})
	})
}

func TestVerifySaysWhatItCannotJudge(t *testing.T) {
	w := newWorld(t)
	w.start()
	w.seed("orders", 5)
	w.awaitCheckpoint()
	w.must(w.stream().Purge(t.Context()))
	w.update("orders", 1, bson.M{"$set": bson.M{"n": 1}})
	w.awaitSequence(6)
	testenv.Contains(t, w.output("verify", w.ns("orders")), "1 documents exist in both", "4 documents have no message")
	w.snapshot(w.ns("orders"))
	w.must(w.stream().DeleteMsg(t.Context(), 8))
	if got := w.verify(1); got.Missing != 1 || got.Unjudged != 0 {
		t.Errorf("after a snapshot, got %+v", got)
	}
}

func TestARepairOnKafkaDeletesUnderTheSameKey(t *testing.T) {
	w := kafkaWorld(t)
	w.keys["sink.kafka.format"], w.keys["sink.kafka.tombstones"] = "json", "true"
	running := w.start()
	w.put("orders", bson.M{"_id": int64(1)})
	inserted := w.awaitRecords(1)[0]
	running.stop()
	w.remove("orders", 1)
	w.output("reset", "--to", "now", "--yes")
	w.start()
	if got := w.verify(0, "--repair"); got.Extra != 1 {
		t.Errorf("got %+v", got)
	}
	records := w.awaitRecords(4)
	for _, r := range []*kgo.Record{records[2], records[3]} {
		if string(r.Key) != string(inserted.Key) || (r.Value == nil) != (r == records[3]) {
			t.Errorf("got %s %s", r.Key, r.Value)
		}
	}
}
