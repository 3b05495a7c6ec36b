package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"tailrace/checkpoint"
	"tailrace/internal/app"
	"tailrace/internal/config"
	"tailrace/internal/event"
	"tailrace/internal/ops"
	"tailrace/internal/rules"
	"tailrace/internal/verify"
	"tailrace/pipeline/redact/redacttest"
	"tailrace/source"
	"tailrace/test/testenv"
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
			w.keys["redaction.key"] = redacttest.Key
			w.keys["sink.nats.format"] = format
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
			oneOfEach := got.Missing == 1 && got.Stale == 1 && got.Extra == 1
			if !oneOfEach || string(got.Examples[0].Key) == "" || got.Examples[0].Finding != "extra" {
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
			got = w.verify(0, "--wait", "1s")
			if got.Unjudged != 1 || !strings.Contains(got.Notes[0], "stopped or behind") {
				t.Errorf("got %+v", got)
			}
		})
	}
}

func TestVerifyBlamesNoWriteInFlight(t *testing.T) {
	eachBroker(t, func(w *world) {
		w.seed("orders", 3000)
		w.copy("orders")
		w.start()
		w.awaitSnapshots()
		defer w.churnOrders(3000)()
		testenv.Eventually(w, func() error {
			if got := w.verify(0); got.InFlight == 0 {
				return fmt.Errorf("nothing was in flight: %+v", got)
			}
			return nil
		})
	})
}

func TestVerifySaysWhatItCannotJudge(t *testing.T) {
	w := newWorld(t).verbatim()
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
	w := kafkaWorld(t).verbatim()
	w.keys["sink.kafka.format"] = "json"
	w.keys["sink.kafka.tombstones"] = "true"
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
	// The pipeline's own topic sorts first, and has the gap of the collections that have no name.
	records := w.awaitRecords(5)[1:]
	for _, r := range []*kgo.Record{records[2], records[3]} {
		if string(r.Key) != string(inserted.Key) || (r.Value == nil) != (r == records[3]) {
			t.Errorf("got %s %s", r.Key, r.Value)
		}
	}
}

// keyed watches orders, with a redaction key.
func (w *world) keyed() *world {
	w.keys["redaction.key"] = redacttest.Key
	w.watch("orders")
	return w
}

func (w *world) wantAgreement() {
	w.Helper()
	testenv.Contains(w, w.output("verify", w.ns("orders")), "agrees")
}

func TestARepairUnderOtherRulesDeletesNothing(t *testing.T) {
	w := newWorld(t).keyed()
	w.file += `hash = ["_id"]`
	w.start()
	w.seed("orders", 5)
	w.awaitSequence(5)
	w.watch("orders")
	w.spawn(w.command("verify", w.ns("orders"), "--repair")).exits(1, "the leader has other rules")
	if got := w.sequence(); got != 5 {
		t.Errorf("the stream has %d messages", got)
	}
}

func TestARepairDoesNotRepeatAnIDThatIsHiddenNow(t *testing.T) {
	w := newWorld(t).keyed()
	running := w.start()
	w.put("orders", bson.M{"_id": secret})
	w.awaitSequence(1)
	running.stop()
	w.file += `hash = ["_id"]`
	w.start()
	w.remove("orders", secret)
	w.awaitSequence(2)
	said := w.output("verify", w.ns("orders"), "--repair")
	if strings.Contains(said, secret) || !strings.Contains(said, "Repaired 1 of 1") {
		t.Errorf("got %s", said)
	}
	w.wantAgreement()
	w.must(w.stream().DeleteMsg(t.Context(), 1))
	w.wantHidden("what is stored", w.everythingStored(), secret)
}

func TestVerifyFollowsAnIDThatChangesItsType(t *testing.T) {
	t.Parallel()
	for _, format := range []string{"bson", "json"} {
		t.Run(format, func(t *testing.T) {
			w := newWorld(t).keyed()
			w.keys["sink.nats.format"] = format
			w.start()
			for from, to := range map[string]string{
				`1`: `1.0`, `2`: `{'$numberDecimal': '2'}`, `{'a': 3}`: `{'a': 3.0}`, `'1.0'`: `'1.0'`,
			} {
				before := w.parse(`{'_id': ` + from + `}`)
				w.put("orders", before)
				_, err := w.db.Collection("orders").ReplaceOne(t.Context(), before, w.parse(`{'_id': `+to+`, 'n': 1}`))
				w.must(err)
			}
			w.awaitCheckpoint()
			w.wantAgreement()
		})
	}
}

func TestTheLeaderDeletesOnlyWhatMongoDBLacks(t *testing.T) {
	w := newWorld(t).verbatim()
	w.start()
	w.put("orders", w.parse(`{'_id': {'$numberDecimal': '2'}}`))
	w.awaitSequence(1)
	reader, done := w.checkpointClient()
	defer done()
	w.must(reader.Update(t.Context(), func(r *checkpoint.Record) error {
		for id := range int32(3) {
			r.QueueDocuments(checkpoint.SnapshotJob{
				Reason:           checkpoint.Repair,
				Select:           rules.Selection{Include: []string{w.ns("orders")}},
				Kind:             checkpoint.DeleteAbsent,
				RulesFingerprint: rules.Redaction{}.Fingerprint(nil),
			}, bsoncore.Value{Type: bsoncore.TypeInt32, Data: bsoncore.AppendInt32(nil, id)})
		}
		return nil
	}))
	w.awaitSnapshots()
	if got := w.record().Snapshots[0]; got.Rows() != 2 || w.sequence() != 3 {
		t.Errorf("got %+v, and %s", got, w.story("orders"))
	}
}

func TestVerifySweepsByOrderAndNotByTime(t *testing.T) {
	w := newWorld(t).keyed()
	running := w.start()
	from := time.Now().Add(-time.Second).UTC().Format(time.RFC3339)
	w.seed("orders", 3)
	w.put("other", bson.M{})
	w.snapshot(w.ns("orders"))
	running.stop()
	w.output("reset", "--to", from, "--yes")
	w.start()
	w.awaitCheckpoint()
	w.wantAgreement()
}

func TestVerifyBlamesNeitherASnapshotNorALossyStream(t *testing.T) {
	w := newWorld(t).keyed()
	w.seed("orders", 500)
	w.copy("*")
	w.keys["snapshot.rate"] = "5"
	w.start()
	testenv.Contains(t, w.output("verify", w.ns("orders")), "while a snapshot")
	testenv.Contains(t, w.output("verify", w.ns("misspelt")), "is the name right?")
	w.output("snapshot", "--cancel")
	w.awaitSnapshots()
	config := w.stream().CachedInfo().Config
	config.MaxMsgsPerSubject = 100
	_, err := w.nats.JS.UpdateStream(t.Context(), config)
	w.must(err)
	testenv.Contains(t, w.output("verify", w.ns("orders")), "only the newest messages")
}

func TestVerifyFollowsEachPartition(t *testing.T) {
	w := kafkaWorld(t).keyed()
	running := w.start()
	w.seed("orders", 30)
	topic := w.awaitRecords(30)[0].Topic
	running.stop()
	_, err := w.kafka.Admin.UpdatePartitions(t.Context(), 7, topic)
	w.must(err)
	testenv.Eventually(t, func() error {
		ends, err := w.kafka.Admin.ListEndOffsets(t.Context(), topic)
		if err != nil || ends.Error() != nil || len(ends[topic]) < 7 {
			return errors.New("the partitions are not there")
		}
		return nil
	})
	w.start()
	_, err = w.db.Collection("orders").UpdateMany(t.Context(), bson.M{}, bson.M{"$set": bson.M{"q": 1}})
	w.must(err)
	w.awaitCheckpoint()
	w.wantAgreement()

	w.snapshot(w.ns("orders"))
	var all kadm.Offsets
	for partition := int32(1); partition < 7; partition++ {
		all.AddOffset(topic, partition, -1, -1)
	}
	_, err = w.kafka.Admin.DeleteRecords(t.Context(), all)
	w.must(err)
	if got := w.verify(0); got.Unjudged == 0 {
		t.Errorf("got %+v", got)
	}
}

func TestVerifyTellsLookalikeIDsApart(t *testing.T) {
	w := newWorld(t).keyed()
	w.start()
	for _, id := range []string{"a\ufffd", "a\xfe", "a\xff"} {
		w.put("orders", bson.M{"_id": id})
	}
	w.remove("orders", "a\xff")
	w.awaitSequence(4)
	w.wantAgreement()
	w.must(w.stream().DeleteMsg(t.Context(), 2))
	w.must(w.stream().DeleteMsg(t.Context(), 4))
	if got := w.verify(0, "--repair"); got.Extra != 1 || got.Missing != 1 || got.Stale != 0 {
		t.Errorf("got %+v", got)
	}
	w.wantAgreement()
}

func TestARepairRemovesWhatADropLeavesInATable(t *testing.T) {
	w := kafkaWorld(t).keyed()
	w.keys["sink.kafka.tombstones"] = "true"
	w.start()
	const documents = 2600 // more than verify can show
	w.seed("orders", documents)
	w.must(w.db.Collection("orders").Drop(t.Context()))
	w.put("orders", bson.M{"_id": "kept"})
	w.awaitCheckpoint()
	if got := w.verify(0, "--repair"); got.Extra != documents {
		t.Errorf("%d are extra", got.Extra)
	}
	w.wantAgreement()

	records, err := w.records()
	w.must(err)
	table := map[string]bool{}
	for _, r := range records {
		if r.Value == nil {
			delete(table, string(r.Key))
		} else if strings.HasPrefix(string(r.Key), `{"_id":`) {
			table[string(r.Key)] = true
		}
	}
	if len(table) != 1 {
		t.Errorf("the table has %d documents", len(table))
	}
}

func TestARepairKeepsAHashedIDThatHasComeBack(t *testing.T) {
	w := newWorld(t).keyed()
	w.file += `hash = ["_id"]`
	w.start()
	w.put("orders", bson.M{"_id": 1})
	w.remove("orders", 1)
	w.awaitSequence(2)
	w.must(w.stream().DeleteMsg(t.Context(), 2))

	// The command leaves no moment between its comparison and its repair, so this takes the two steps itself.
	cfg, err := config.Load(config.Inputs{Environ: w.command().Env, Need: config.NeedPipeline})
	w.must(err)
	broker := app.Broker(cfg, cfg.Sink[config.NATSSink])
	record, closeStore := w.checkpointClient()
	defer closeStore()
	mongo := cfg.SourceMongo()
	defer mongo.Close()
	from := source.New(mongo, source.Options{Rules: cfg.Rules})
	verifier := verify.Verifier{
		Collection: cfg.Rules.For(event.ParseNamespace(w.ns("orders"))),
		View:       cfg.Rules.WholeView(),
		Keys:       cfg.Keys,
		Oplog:      from.Oplog,
		Documents:  from.Documents,
		Client:     ops.Client{Checkpoint: record, Mongo: mongo, Rules: cfg.Rules},
		Broker:     broker,
		Sink:       config.NATSSink,
		Wait:       testenv.Patience,
	}
	report, err := verifier.Run(t.Context())
	w.must(err)
	if report.Extra != 1 {
		t.Fatalf("got %+v", report)
	}
	w.put("orders", bson.M{"_id": 1})
	w.awaitSequence(3)
	w.must(verifier.Repair(t.Context(), report))
	w.wantAgreement()
}
