package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"

	cloudevents "github.com/cloudevents/sdk-go/v2/event"
	"github.com/google/go-cmp/cmp"
	"go.mongodb.org/mongo-driver/v2/bson"

	"tailrace/checkpoint"
	"tailrace/internal/wire"
	"tailrace/pipeline/redact/redacttest"
	"tailrace/sink"
	"tailrace/test/testenv"
)

func TestKilledUnderLoadOnKafka(t *testing.T) {
	t.Parallel()
	for _, delivery := range []sink.Delivery{sink.ExactlyOnce, sink.AtLeastOnce} {
		t.Run(string(delivery), func(t *testing.T) {
			w := kafkaWorld(t)
			w.keys["sink.kafka.delivery"] = string(delivery)
			w.killRepeatedly()
			w.wantAllAsPromised()
		})
	}
	t.Run("verbatim", func(t *testing.T) {
		w := kafkaWorld(t).verbatim()
		w.killRepeatedly()
		w.wantExactly(w.oracle())
	})
	t.Run("both sinks", func(t *testing.T) {
		w := newWorld(t)
		w.addKafka(testenv.SharedKafka(t))
		w.keys["sink.kafka.format"] = "json_canonical"
		w.keys["sink.kafka.compression"] = "zstd"
		w.killRepeatedly()
		all := w.oracle()
		w.wantInBoth(all, all)
	})
}

func TestKafkaIsKilledUnderLoad(t *testing.T) {
	w := newWorld(t)
	w.addKafka(testenv.NewKafka(t))
	running := w.start()
	stop := w.mixedWrites()
	w.awaitSequence(300)
	w.kafka.Kill()
	killed := w.now()
	running.awaitState(true, "not working: kafka")
	stop()
	w.insert("orders", 1)
	onlyNATS := *w
	onlyNATS.kafka = nil
	onlyNATS.wantExactly(w.oracle())
	if record := w.record(); record.Sinks["kafka"].Position.Time > killed {
		t.Errorf("its position is past Kafka's death: %+v", record)
	}
	running.awaitMetric(`tailrace_sink_lag_seconds{sink="kafka"}`, 1)
	w.must(w.kafka.Restart(t.Context()))
	all := w.oracle()
	w.wantInBoth(all, all)
	running.awaitState(true, "streaming")
	running.awaitCursors(1)
}

func TestASinkIsAddedLeftOutAndPutBack(t *testing.T) {
	w := newWorld(t)
	running := w.start()
	w.insert("orders", 5)
	w.awaitSequence(5)
	running.stop()
	w.insert("orders", 7)
	w.addKafka(testenv.SharedKafka(t))
	running = w.start()
	running.awaitLog(`"the sink is new, and starts where the others are","sink":"kafka"`)
	w.wantExactly(w.oracle()[5:])
	running.stop()

	w.with("sink.kafka.", keys{"brokers": ""}, func() {
		running = w.start()
		running.awaitLog("no longer configured")
		w.insert("orders", 3)
		w.awaitCheckpoint()
		running.stop()
	})
	w.start().awaitLog("left out of an earlier run")
	all := w.oracle()
	w.wantInBoth(all[5:], all)
}

func TestTwoPipelinesSideBySide(t *testing.T) {
	first := newWorld(t)
	second := *first
	second.keys = map[string]string{"name": first.db.Name() + "-kafka", "source.uri": first.mongo.URI}
	second.useKafka(testenv.SharedKafka(t))
	first.start()
	second.start()
	first.nats.Kill() // which pauses only its own pipeline
	first.insert("orders", 50)
	all := first.oracle()
	second.wantExactly(all)
	first.must(first.nats.Restart(t.Context()))
	first.wantExactly(all)
}

func TestAKafkaThatLostEverythingIsFilledAgain(t *testing.T) {
	w := kafkaWorld(t)
	running := w.start()
	w.insert("orders", 20)
	w.awaitCheckpoint()
	topics, err := w.kafka.Topics(t.Context(), w.db.Name()+".")
	w.must(err)
	w.deleteTopics(topics...)
	running.awaitLog("lost acknowledged messages")
	w.wantExactly(w.oracle())
}

func TestALostPositionTopicRepeatsNothing(t *testing.T) {
	w := kafkaWorld(t)
	running := w.start()
	w.insert("orders", 3)
	w.awaitSequence(3)
	running.stop()
	w.deleteTopics(wire.PositionTopic(w.db.Name(), w.db.Name()))
	w.launch().exits(1, "has lost the position", w.db.Name()+".all still has messages")
	w.wantExactly(w.oracle())
}

func TestARecreatedTopicIsReportedAndTailedFromItsStart(t *testing.T) {
	w := kafkaWorld(t)
	running := w.start()
	w.put("orders", bson.M{"_id": "old"})
	tail := w.spawn(w.command("tail", "--from-start"))
	tail.awaitLog(`"old"`)
	tail.Signal(syscall.SIGSTOP)
	w.deleteTopics(w.db.Name() + ".all")
	w.put("orders", bson.M{"_id": "first of the new"})
	w.insert("orders", 30)
	running.awaitLog("sink_lost")
	w.wantGap(checkpoint.SinkLost, true, "orders")
	w.awaitSequence(32)
	tail.Signal(syscall.SIGCONT)
	tail.awaitLog("first of the new")
}

func TestKeysPartitionsTombstonesAndDrops(t *testing.T) {
	w := kafkaWorld(t)
	delete(w.keys, "sink.kafka.topic")
	w.keys["sink.kafka.partitions"] = "5"
	w.keys["sink.kafka.tombstones"] = "true"
	w.file += "[sink.kafka]\ntopic_config = { cleanup.policy = 'compact', 'delete.retention.ms' = 123456789 }"
	w.start()
	// Where Kafka's Java client, 4.4.0, puts these keys among five partitions.
	java := []int32{3, 2, 3, 2, 1, 3, 4, 3}
	for id := range java {
		w.put("orders", bson.M{"_id": id})
		w.update("orders", id, bson.M{"$set": bson.M{"n": 1}})
		w.remove("orders", id)
	}
	w.must(w.db.Collection("orders").Drop(t.Context()))

	got := map[int32][]string{}
	want := map[int32][]string{}
	for _, r := range w.awaitRecords(4*len(java) + 5) {
		op := messageOf(r).header.Get("Tailrace-Op")
		got[r.Partition] = append(got[r.Partition], fmt.Sprintf("%s %s %s %t", r.Topic, r.Key, op, r.Value == nil))
	}
	topic := w.db.Name() + "." + w.db.Name() + ".orders"
	for id, partition := range java {
		for _, step := range []string{"insert false", "update false", "delete false", "delete true"} {
			want[partition] = append(want[partition], fmt.Sprintf(`%s {"_id":{"$numberInt":"%d"}} %s`, topic, id, step))
		}
	}
	for partition := range int32(5) {
		const drop = `%s {"operationType":"drop","ns":{"db":%q,"coll":"orders"}} drop false`
		want[partition] = append(want[partition], fmt.Sprintf(drop, topic, w.db.Name()))
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
	configs, err := w.kafka.Admin.DescribeTopicConfigs(t.Context(), topic)
	w.must(err)
	configured := map[string]string{"cleanup.policy": "compact", "delete.retention.ms": "123456789"}
	for _, c := range configs[0].Configs {
		if want, ok := configured[c.Key]; ok && c.MaybeValue() != want {
			t.Errorf("%s is %s", c.Key, c.MaybeValue())
		}
	}
	// tail shows neither tombstones nor a drop five times.
	if got := w.tailed(w.output("tail", "--no-follow", "--op", "delete,drop")); len(got) != len(java)+1 {
		t.Errorf("tail gave %v", got)
	}
}

func TestTenantsShareATopicAndAnOverrideHasItsOwn(t *testing.T) {
	w := kafkaWorld(t)
	other := w.mongo.NewDatabase()
	w.keys["sink.kafka.topic"] = "{prefix}.{collection}"
	w.file = fmt.Sprintf(`collection = [
  {name = "DB.orders"},
  {name = "%s.orders"},
  {name = "DB.users", topic = "{prefix}.people", key = "document_key"},
]`, other.Name())
	w.start()
	w.put("orders", bson.M{"_id": "a"})
	_, err := other.Collection("orders").InsertOne(t.Context(), bson.M{"_id": "a"})
	w.must(err)
	w.put("users", bson.M{"_id": "a"})
	var got []string
	for _, r := range w.awaitRecords(3) {
		got = append(got, strings.TrimPrefix(r.Topic, w.db.Name())+" "+string(r.Key))
	}
	const shared = `.orders {"_id":"a","ns":{"db":%q,"coll":"orders"}}`
	want := []string{fmt.Sprintf(shared, w.db.Name()), fmt.Sprintf(shared, other.Name()), `.people {"_id":"a"}`}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestACollisionOfTopicsNamesBothAndLosesNothing(t *testing.T) {
	w := kafkaWorld(t)
	w.keys["sink.kafka.topic"] = "{prefix}.{collection}"
	w.file = `collection = [{name = "DB.*"}, {name = "DB.archive", topic = "{prefix}.orders"}]`
	running := w.start()
	w.insert("orders", 1)
	w.insert("archive", 1)
	both := []string{w.db.Name() + ".orders", w.db.Name() + ".archive", `topic = "`}
	running.exits(1, both...)
	w.launch().exits(1, both...) // though it would not read the first one again
	w.file = `collection = [{name = "DB.*"}]`
	w.start()
	w.awaitRecords(2)
}

func TestLargeMessagesOnKafka(t *testing.T) {
	t.Parallel()
	for _, delivery := range []sink.Delivery{sink.ExactlyOnce, sink.AtLeastOnce} {
		t.Run(string(delivery), func(t *testing.T) {
			w := kafkaWorld(t)
			w.keys["sink.kafka.delivery"] = string(delivery)
			limit := "30000"
			topicConfig := map[string]*string{"max.message.bytes": &limit}
			_, err := w.kafka.Admin.CreateTopic(t.Context(), 1, 1, topicConfig, w.db.Name()+".all")
			w.must(err)
			w.start()
			w.put("orders", bson.M{"text": strings.Repeat("a", 40_000)})
			w.put("orders", bson.M{"text": megabytes(3, "b")})
			w.put("orders", bson.M{"_id": strings.Repeat("k", 100_000)})
			w.insert("orders", 500) // which take several batches of that size
			w.wantAllAsPromised()
			if got := w.output("tail", "--no-follow", "--limit", "2"); !strings.Contains(got, megabytes(3, "b")) {
				t.Errorf("tail does not show the large message: %.300s", got)
			}
		})
	}
}

func TestTailFollowsKafkaFromNow(t *testing.T) {
	w := kafkaWorld(t)
	delete(w.keys, "sink.kafka.topic")
	w.start()
	w.put("old", bson.M{"_id": "before"})
	w.awaitSequence(1)
	tail := w.spawn(w.command("tail"))
	// Nothing shows when it has begun, so this writes until it has.
	tail.eventually(func() error {
		w.insert("old", 1)
		if tail.Log() == "" {
			return errors.New("tail is silent")
		}
		return nil
	})
	w.put("new", bson.M{"_id": "first of its topic"})
	tail.awaitLog("first of its topic")
	if strings.Contains(tail.Log(), "before") {
		t.Error("it showed an old message")
	}
}

func TestFormatsOnEitherBroker(t *testing.T) {
	w := newWorld(t)
	w.addKafka(testenv.SharedKafka(t))
	delete(w.keys, "sink.kafka.topic")
	w.file = `collection = [{name = "DB.orders", hash = ["_id"]}]`
	w.keys["redaction.key"] = redacttest.Key
	w.keys["sink.kafka.format"] = "debezium"
	w.keys["sink.nats.format"] = "cloudevents"
	running := w.start()
	history := func() {
		w.put("orders", bson.M{"_id": secret})
		w.remove("orders", secret)
		w.must(w.db.Collection("orders").Drop(t.Context()))
		w.awaitCheckpoint()
	}
	history()
	running.stop()
	w.keys["sink.kafka.format"] = "cloudevents"
	w.keys["sink.nats.format"] = "debezium"
	w.start()
	history()

	var got []string
	describe := func(m message, key string) {
		var body struct {
			Op, OperationType string
		}
		var event cloudevents.Event
		if m.header.Get("Content-Type") == cloudevents.ApplicationCloudEventsJSON {
			w.must(json.Unmarshal(m.body, &event))
			w.must(event.Validate())
			body.Op = event.Type() + " " + m.header.Get("content-type")
		} else if m.body != nil {
			w.must(json.Unmarshal(m.body, &body))
		}
		words := strings.Fields(m.subject + " " + body.Op + " " + body.OperationType + " " + key)
		line := strings.Join(words, " ")
		got = append(got, strings.NewReplacer(w.db.Name(), "DB", redacttest.Hash(secret), "HASH").Replace(line))
	}
	for _, r := range w.awaitRecords(7) {
		describe(messageOf(r), string(r.Key))
	}
	w.kafka = nil
	for _, m := range w.messages() {
		describe(m, m.header.Get("Tailrace-Key"))
	}
	const debeziumKey, dropKey = `{"id":"\"HASH\""}`, `{"operationType":"drop","ns":{"db":"DB","coll":"orders"}}`
	if diff := cmp.Diff([]string{
		"DB._tailrace.DB drop " + dropKey,
		"DB.DB.orders c " + debeziumKey, "DB.DB.orders d " + debeziumKey, "DB.DB.orders " + debeziumKey,
		`DB.DB.orders tailrace.mongodb.insert application/cloudevents+json {"_id":"HASH"}`,
		`DB.DB.orders tailrace.mongodb.delete application/cloudevents+json {"_id":"HASH"}`,
		"DB.DB.orders tailrace.mongodb.drop application/cloudevents+json " + dropKey,
		"cdc.DB.orders.insert tailrace.mongodb.insert",
		"cdc.DB.orders.delete tailrace.mongodb.delete",
		"cdc.DB.orders.drop tailrace.mongodb.drop",
		"cdc.DB.orders.insert c " + debeziumKey, "cdc.DB.orders.delete d " + debeziumKey, "cdc._tailrace.DB drop",
	}, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
	topics, err := testenv.SharedKafka(t).Topics(t.Context(), w.db.Name()+".")
	w.must(err)
	everything, err := testenv.SharedKafka(t).Committed(t.Context(), topics...)
	w.must(err)
	for _, r := range everything {
		w.wantHidden(r.Topic, fmt.Append(slices.Concat(r.Key, r.Value), messageOf(r).header), secret)
	}
}
