package e2e

import (
	"encoding/json"
	"encoding/pem"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sr/srfake"
	"go.mongodb.org/mongo-driver/v2/bson"

	"tailrace/internal/ops"
	"tailrace/test/testenv"
)

// sinklessWorld watches orders on the defaults, and has no sink until the test adds one.
func sinklessWorld(t *testing.T) *world {
	t.Helper()
	return newWorld(t).withoutSinks()
}

func (w *world) removeSinks() {
	maps.DeleteFunc(w.keys, func(key, _ string) bool { return strings.HasPrefix(key, "sink.") })
}

func (w *world) withoutSinks() *world {
	w.removeSinks()
	w.watch("orders")
	return w
}

// onEachBroker gives a test the way to add the sink s.
func onEachBroker(t *testing.T, test func(w *world, add func(rest string) namedSink)) {
	t.Helper()
	t.Parallel()
	for name, add := range map[string]func(*world, string, string) namedSink{
		"nats": (*world).sinkOnNATS, "kafka": (*world).sinkOnKafka,
	} {
		t.Run(name, func(t *testing.T) {
			w := sinklessWorld(t)
			test(w, func(rest string) namedSink { return add(w, "s", rest) })
		})
	}
}

// inRegistry returns a sink's keys for Avro through a registry that asks for a password.
func (w *world) inRegistry(address string) string {
	return fmt.Sprintf("schema = 'avro'\nregistry = { url = %q, user = 'me', password = 'pw' }\n", address)
}

func (w *world) fakeRegistry() *srfake.Registry {
	registry := srfake.New(srfake.WithAuth("Basic bWU6cHc="))
	w.Cleanup(registry.Close)
	return registry
}

func byOpAndBody(m message) string { return strings.TrimSpace(byOp(m) + " " + string(m.body)) }

func TestAnUpdateWithoutItsDocumentIsNoDelete(t *testing.T) {
	onEachBroker(t, func(w *world, add func(string) namedSink) {
		sink := add("format = 'document'\nvalues = 'plain'")
		w.start().stop()
		w.put("orders", w.parse("{'_id': 1, 'born': {'$date': '1960-01-01T00:00:00Z'}}"))
		w.update("orders", 1, bson.M{"$set": bson.M{"n": 1}})
		w.remove("orders", 1)
		w.start()
		sink.want(byOpAndBody, `insert {"_id":1,"born":"1960-01-01T00:00:00.000Z"}`, "delete")
	})
}

func TestADocumentWhoseImageIsMissingIsAGap(t *testing.T) {
	w := sinklessWorld(t)
	w.useImages("whenAvailable", "off")
	sink := w.sinkOnNATS("s", "format = 'document'")
	w.start()
	w.put("orders", bson.M{"_id": 1})
	w.update("orders", 1, bson.M{"$set": bson.M{"n": 1}})
	sink.want(bySubjectAndOp, "DB.orders.insert insert", "_tailrace.DB gap")
}

func TestTheToolsReadEveryFormat(t *testing.T) {
	t.Parallel()
	for _, form := range []string{
		"format = 'debezium'", "format = 'debezium'\nschema = 'embedded'", "format = 'debezium'\nAVRO",
		"format = 'mongodb_kafka'", "format = 'document'\nvalues = 'plain'", "values = 'plain'",
	} {
		t.Run(form, func(t *testing.T) {
			onEachBroker(t, func(w *world, add func(string) namedSink) {
				w.copy("orders")
				w.put("orders", w.parse("{'_id': {'$oid': '0123456789abcdef01234567'}, 'n': {'$numberLong': '1'}}"))
				add(strings.Replace(form, "AVRO", w.inRegistry(w.fakeRegistry().URL()), 1))
				hooks := w.receiver(nil)
				w.addTrigger("big", hooks.url, `on = ["insert", "update"]`+"\nwhen = 'after.n > 1'")
				w.addTrigger("gone", hooks.url, `on = ["delete", "gap"]`)
				running := w.start()
				w.awaitSnapshots()
				w.startTriggers()
				w.put("orders", w.parse("{'_id': 2, 'n': 2.5, 'at': {'$date': '1960-01-01T00:00:00Z'}, 'text': 'é😀'}"))
				w.put("orders", bson.M{"_id": 3, "n": 0})
				hooks.want("big", "insert 2")
				w.update("orders", 3, bson.M{"$inc": bson.M{"n": 7}})
				hooks.want("big", "insert 2", "update 3")
				w.remove("orders", 3)
				hooks.want("gone", "delete 3")
				w.wantAgreement()
				testenv.Contains(w, w.output("tail", "--no-follow"), "0123456789abcdef01234567", "snapshot_end")

				w.awaitCheckpoint()
				running.stop()
				w.update("orders", 2, bson.M{"$inc": bson.M{"n": 1}})
				w.put("orders", bson.M{"_id": 4})
				w.output("reset", "--to", "now", "--yes")
				w.start()
				hooks.want("gone", "delete 3", "gap ")
				if got := w.verify(0, "--repair"); got.Missing != 1 || got.Stale != 1 || got.Extra != 0 {
					w.Errorf("got %+v", got)
				}
				w.wantAgreement()
			})
		})
	}
}

func TestRealtimeReadsDebezium(t *testing.T) {
	w := realtimeWorld(t)
	w.keys["sink.nats.format"] = "debezium"
	w.start()
	a := w.startRealtime().open(w.token(`{"tenant": "a"}`, ""), "")
	w.put("orders", bson.M{"_id": 1, "tenant": "a"})
	w.update("orders", 1, bson.M{"$set": bson.M{"tenant": "b"}})
	w.must(w.db.Collection("orders").Drop(t.Context()))
	a.want("insert 1", "leave 1", "reset drop")
}

func TestAForeignFormatStopsAtALargeDocument(t *testing.T) {
	onEachBroker(t, func(w *world, add func(string) namedSink) {
		sink := add("format = 'debezium'")
		running := w.start()
		w.put("orders", bson.M{"_id": 7, "text": megabytes(2, " ")})
		limit := map[bool]string{true: "max_payload", false: "max.message.bytes of the topic"}[sink.kafka == nil]
		running.exits(1, `with the key {"_id":7}`, limit, "tailrace skip")

		w.file += "on_too_large = 'reference'"
		w.start()
		testenv.Eventually(w, func() error {
			if shown := w.output("tail", "--no-follow"); len(shown) < 2<<20 {
				return fmt.Errorf("tail shows %s", shown)
			}
			return nil
		})
	})
}

func TestASnapshotSaysWhichSinkWaitsAtARow(t *testing.T) {
	w := sinklessWorld(t)
	w.put("orders", bson.M{"_id": 7, "text": megabytes(2, " ")})
	w.sinkOnNATS("ours", "")
	w.sinkOnNATS("theirs", "format = 'document'")
	w.start()
	w.spawn(w.command("snapshot", w.ns("orders"))).awaitLog("the sink theirs waits at the row")
}

// The recipe is the manual's own.
func TestAnOutboxKeepsAnAggregatesEventsInOrder(t *testing.T) {
	w := sinklessWorld(t)
	recipe := w.exampleIn("formats.md", `body = "payload"`)
	k, prefix := testenv.SharedKafka(t), w.db.Name()
	w.file = strings.NewReplacer("shop.", "DB.", "localhost:9092", k.Address, `"events.`, `"`+prefix+".").
		Replace(recipe)
	w.keys["sink.outbox.prefix"] = prefix + "-own"
	running := w.start()
	const aggregates, eventsOfEach = 12, 10
	for n := range aggregates * eventsOfEach {
		w.put("outbox", bson.M{
			"aggregateType": "order",
			"aggregateId":   n % aggregates,
			"type":          "Moved",
			"payload":       fmt.Sprint("step ", n/aggregates),
		})
		if n == 50 {
			running.Kill()
		}
	}
	_, err := w.db.Collection("outbox").DeleteMany(t.Context(), bson.M{})
	w.must(err)
	w.start()
	w.awaitCheckpoint()

	records, err := k.Committed(t.Context(), prefix+".order")
	w.must(err)
	last, partitions := map[string]*kgo.Record{}, map[int32]bool{}
	steps := map[string]int{}
	for _, r := range records {
		key := string(r.Key)
		moved := last[key] != nil && last[key].Partition != r.Partition
		if moved || string(r.Value) != fmt.Sprint("step ", steps[key]) || messageOf(r).header.Get("type") != "Moved" {
			t.Fatalf("after %d events, %s has %q in the partition %d", steps[key], key, r.Value, r.Partition)
		}
		last[key], partitions[r.Partition] = r, true
		steps[key]++
	}
	if len(records) != aggregates*eventsOfEach || len(partitions) < 2 {
		t.Errorf("there are %d records in %d partitions", len(records), len(partitions))
	}
}

// exampleIn returns the block of TOML in a page of the manual that has some text.
func (w *world) exampleIn(page, text string) string {
	w.Helper()
	content, err := os.ReadFile("../../docs/" + page)
	w.must(err)
	for _, after := range strings.Split(string(content), "```toml\n")[1:] {
		if block, _, _ := strings.Cut(after, "```"); strings.Contains(block, text) {
			return block
		}
	}
	w.Fatalf("%s has no example with %s", page, text)
	return ""
}

func TestDocumentsInAvro(t *testing.T) {
	onEachBroker(t, func(w *world, add func(string) namedSink) {
		var away atomic.Bool
		target, _ := url.Parse(w.fakeRegistry().URL())
		registry := httptest.NewTLSServer(http.HandlerFunc(func(reply http.ResponseWriter, request *http.Request) {
			if away.Load() {
				reply.WriteHeader(http.StatusServiceUnavailable)
				return
			}
			httputil.NewSingleHostReverseProxy(target).ServeHTTP(reply, request)
		}))
		defer registry.Close()
		authority := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: registry.Certificate().Raw})
		w.copy("orders")
		w.file += "drop = ['ssn']\n"
		add("format = 'document'\n" + w.inRegistry(registry.URL))
		w.put("orders", bson.M{"_id": 1, "first name": "a", "ssn": 1})
		w.spawn(w.command("check")).exits(1, "certificate is not trusted", "has no Avro schema")
		w.keys["sink.s.registry.tls.ca_file"] = w.write("ca.pem", string(authority))

		proposeSchema := func(status int) {
			check := w.spawn(w.command("check", "--sample", "1", "--json"))
			check.exits(status)
			var report ops.Report
			w.must(json.Unmarshal([]byte(check.Log()), &report))
			if strings.Contains(string(report.Schemas[0].Schema), "ssn") {
				w.Errorf("the schema has a field that is dropped")
			}
			w.keys["sink.s.schema_file"] = w.write("orders.avsc", string(report.Schemas[0].Schema))
		}
		proposeSchema(1)
		w.with(
			"sink.s.registry.",
			keys{"password": "wrong"},
			func() { w.launch().exits(1, "correct user and password") },
		)
		away.Store(true)
		running := w.launch()
		running.awaitLog("it answers 503")
		away.Store(false)
		w.awaitSnapshots()
		w.wantAgreement()

		w.put("orders", bson.M{"_id": 2, "address": bson.M{"zip": 1}})
		running.exits(1, `the field "address" is not in the schema`, "tailrace skip")
		proposeSchema(0)
		w.start()
		w.awaitCheckpoint()
		testenv.Contains(w, w.output("tail", "--no-follow"), `"first_name":"a"`, `"address":{"zip":1}`)
	})
}

func TestTailracesOwnTopicsCanLieOutsideThePrefix(t *testing.T) {
	w := sinklessWorld(t)
	w.copy("orders")
	sink := w.sinkOnKafka("s", "transactions = true\ninternal_prefix = 'own-"+w.db.Name()+"'")
	w.start()
	w.put("orders", bson.M{"_id": 1, "text": megabytes(2, " ")})
	w.awaitSnapshots()
	w.wantAgreement()
	topics, err := sink.kafka.Topics(t.Context(), sink.prefix())
	w.must(err)
	if want := sink.prefix() + "." + w.ns("orders"); len(topics) != 1 || topics[0] != want {
		t.Errorf("the prefix has %v", topics)
	}
}
