//go:build interop

package e2e

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/twmb/franz-go/pkg/kgo"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"tailrace/checkpoint"
	"tailrace/test/testenv"
)

// Other people's programs judge the formats here. The tests run one at a time, as each has a JVM or two.

func interopWorld(t *testing.T) *world {
	t.Helper()
	w := worldOn(t, testenv.SharedMongo(t)).withoutSinks()
	w.copy("orders")
	return w
}

const seeded = 1500

// endure runs the pipeline through a snapshot, writes, deletes and a kill, until it has published everything.
func (w *world) endure() *instance {
	w.Helper()
	w.keys["snapshot.rate"] = "700"
	w.keys["checkpoint.lease_ttl"] = "2s"
	running := w.start()
	w.awaitRecord("no page is copied", func(r checkpoint.Record) bool {
		return len(r.Snapshots) > 0 && r.Snapshots[0].Rows() > 0
	})
	// Not before the first row, as Debezium's JDBC sink fails if it has to create its table from a delete.
	stopWrites := w.churnOrders(seeded)
	running.Kill()
	w.put("orders", bson.M{"_id": seeded, "n": 0})
	running = w.start()
	w.awaitSnapshots()
	stopWrites()
	w.awaitCheckpoint()
	return running
}

// linesOf returns "id n" for each of a collection's documents that a filter selects.
func (w *world) linesOf(collection *mongo.Collection, filter bson.M) (lines string, err error) {
	var documents []struct {
		ID int `bson:"_id"`
		N  int `bson:"n"`
	}
	cursor, err := collection.Find(w.Context(), filter)
	if err == nil {
		err = cursor.All(w.Context(), &documents)
	}
	for _, d := range documents {
		lines += fmt.Sprintln(d.ID, d.N)
	}
	return lines, err
}

// wantCopy waits until another program has the orders that a filter selects.
func (w *world) wantCopy(filter bson.M, read func() (string, error)) {
	w.Helper()
	sorted := func(lines string) []string {
		return slices.Sorted(strings.SplitSeq(strings.TrimSpace(lines), "\n"))
	}
	want, err := w.linesOf(w.db.Collection("orders"), filter)
	w.must(err)
	if count := len(sorted(want)); count < 100 || count > seeded {
		w.Fatalf("%d documents show no deletes, or little else", count)
	}
	testenv.Eventually(w, func() error {
		got, err := read()
		if diff := cmp.Diff(sorted(want), sorted(got)); diff != "" {
			return errors.Join(err, fmt.Errorf("(-MongoDB +copy):\n%.1500s", diff))
		}
		return nil
	})
}

// startConnect starts a worker with the converters of Kafka's own example, and the one setting that the manual asks
// for.
func (w *world) startConnect(plugins ...func() (string, error)) *testenv.Connect {
	w.Helper()
	opts := testenv.ConnectOptions{
		Broker: testenv.SharedKafka(w).Address,
		JVM:    []string{"-Xmx512m", "-XX:TieredStopAtLevel=1"},
		Properties: "key.converter=org.apache.kafka.connect.json.JsonConverter\n" +
			"value.converter=org.apache.kafka.connect.json.JsonConverter\nconsumer.isolation.level=read_committed",
	}
	for _, plugin := range plugins {
		jars, err := plugin()
		w.must(err)
		opts.Plugins = append(opts.Plugins, jars)
	}
	connect, err := testenv.StartConnect(w.Context(), w.TempDir(), opts)
	w.must(err)
	w.Cleanup(func() {
		if connect.Kill(); w.Failed() {
			w.Logf("the worker wrote:\n%.6000s", connect.Log())
		}
	})
	return connect
}

func debeziumSource() (string, error) { return testenv.DebeziumPlugin("mongodb") }
func debeziumJDBC() (string, error)   { return testenv.DebeziumPlugin("jdbc") }

func TestInteropDebeziumsJDBCSink(t *testing.T) {
	w := interopWorld(t)
	postgres, connect := testenv.NewPostgres(t), w.startConnect(debeziumSource, debeziumJDBC)
	w.file += "drop = ['log']\n"
	sink := w.sinkOnKafka("s", "format = 'debezium'\nschema = 'embedded'\ninternal_prefix = 'own-"+w.db.Name()+"'")
	w.seed("orders", seeded)
	w.endure()
	w.must(connect.Create(t.Context(), "jdbc", keys{
		"connector.class":        "io.debezium.connector.jdbc.JdbcSinkConnector",
		"topics.regex":           sink.prefix() + ".*",
		"connection.url":         "jdbc:postgresql://" + postgres.Address + "/postgres",
		"connection.username":    "postgres",
		"connection.password":    "unused",
		"collection.name.format": "orders",
		"insert.mode":            "upsert",
		"delete.enabled":         "true",
		"primary.key.mode":       "record_key",
		"schema.evolution":       "basic",
		"transforms":             "unwrap",
		"transforms.unwrap.type": "io.debezium.connector.mongodb.transforms.ExtractNewDocumentState",
	}))
	w.wantCopy(bson.M{}, func() (string, error) {
		w.must(connect.Failure(t.Context(), "jdbc"))
		return postgres.Query("select _id, n from orders")
	})
}

func TestInteropMongoDBsSink(t *testing.T) {
	w := interopWorld(t)
	connect := w.startConnect(testenv.MongoDBConnector)
	w.file += "where = { n = [0, 2, 3] }\n" // so that documents leave, and enter again
	const handlers, text = "com.mongodb.kafka.connect.sink.cdc.", "org.apache.kafka.connect.storage.StringConverter"
	settings := map[string]keys{
		"own": {"change.data.capture.handler": handlers + "mongodb.ChangeStreamHandler",
			"key.converter": text, "value.converter": text},
		"dbz": {"change.data.capture.handler": handlers + "debezium.mongodb.ChangeStreamHandler"},
	}
	sinks := []namedSink{
		w.sinkOnKafka(
			"own",
			"format = 'mongodb_kafka'",
		),
		w.sinkOnKafka("dbz", "format = 'debezium'\nschema = 'embedded'"),
	}
	w.seed("orders", seeded)
	w.put("orders", bson.M{"_id": -1, "n": 0, "small": int64(1)})
	w.endure()
	copies := w.mongo.NewDatabase()
	for _, sink := range sinks {
		config := keys{
			"connector.class": "com.mongodb.kafka.connect.MongoSinkConnector", "connection.uri": w.mongo.URI,
			"topics": sink.prefix() + "." + w.ns("orders"), "database": copies.Name(), "collection": sink.name,
		}
		maps.Copy(config, settings[sink.name])
		w.must(connect.Create(t.Context(), sink.name, config))
		w.wantCopy(bson.M{"n": bson.M{"$in": bson.A{0, 2, 3}}}, func() (string, error) {
			w.must(connect.Failure(t.Context(), sink.name))
			return w.linesOf(copies.Collection(sink.name), bson.M{})
		})
		w.must(copies.Collection(sink.name).FindOne(t.Context(), bson.M{"small": bson.M{"$type": "long"}}).Err())
	}
}

func (w *world) python(script string, args ...string) (string, error) {
	cmd := testenv.Command("../../.venv-interop/bin/python", append([]string{"testdata/interop/" + script}, args...)...)
	cmd.Stderr = os.Stderr
	lines, err := cmd.Output()
	return string(lines), err
}

func TestInteropConfluentsClientReadsAvro(t *testing.T) {
	w := interopWorld(t)
	registry := testenv.NewRegistry(t)
	inAvro := fmt.Sprintf("schema = 'avro'\nregistry.url = %q\n", registry)
	schema := w.write("orders.avsc", `{"type": "record", "name": "order", "fields": [{"name": "_id", "type": "int"},
		{"name": "n", "type": "long"}, {"name": "log", "type": {"type": "array", "items": "int"}, "default": []}]}`)
	sinks := []namedSink{
		w.sinkOnKafka("debezium", "format = 'debezium'\n"+inAvro),
		w.sinkOnKafka("document", "format = 'document'\nschema_file = '"+schema+"'\n"+inAvro),
	}
	w.seed("orders", seeded)
	w.endure()
	for _, sink := range sinks {
		lines, err := w.python(
			"read_avro.py",
			sink.kafka.Address,
			registry,
			sink.prefix()+"."+w.ns("orders"),
			sink.name,
		)
		w.must(err)
		w.wantCopy(bson.M{}, func() (string, error) { return lines, nil })
	}
}

func lastValues(records []*kgo.Record) (values []string) {
	last := map[string][]byte{}
	for _, r := range records {
		last[string(r.Key)] = r.Value
	}
	for _, value := range last {
		if value != nil {
			values = append(values, string(value))
		}
	}
	return values
}

func TestInteropDuckDBLoadsPlain(t *testing.T) {
	w := interopWorld(t)
	sink := w.sinkOnKafka("s", "format = 'document'\nvalues = 'plain'")
	w.seed("orders", seeded)
	_, err := w.db.Collection("orders").
		UpdateMany(t.Context(), bson.M{}, bson.M{"$set": w.parse(`{'big': 1, 'ratio': 2.0,
		'at': {'$date': '2026-01-01T00:00:00Z'}, 'price': {'$numberDecimal': '1.50'},
		'owner': {'$oid': '0123456789abcdef01234567'}}`)})
	w.must(err)
	w.put("orders", w.parse(`{'_id': -1, 'n': 0, 'at': {'$date': '1950-06-01T12:00:00.5Z'},
		'big': {'$numberLong': '9223372036854775807'}, 'ratio': {'$numberDouble': 'NaN'}}`))
	w.endure()
	records, err := sink.kafka.Committed(t.Context(), sink.prefix()+"."+w.ns("orders"))
	w.must(err)
	lines, err := w.python("load_plain.py", w.write("orders.jsonl", strings.Join(lastValues(records), "\n")))
	w.must(err)
	w.wantCopy(bson.M{}, func() (string, error) { return lines, nil })
}

func TestInteropATopicThatKafkaHasCompacted(t *testing.T) {
	w := interopWorld(t)
	sink := w.sinkOnKafka("s", "format = 'document'\nretain = 'latest'\n"+
		`topic_config = { "segment.ms" = 200, "min.cleanable.dirty.ratio" = 0, "delete.retention.ms" = 0 }`)
	w.seed("orders", seeded)
	w.endure().stop()
	// These go without an event, as the filter narrows.
	w.file = strings.Replace(w.file, "snapshot = true\n", "snapshot = true\nwhere = { n = [0, -1] }\n", 1)
	w.start()
	w.awaitCheckpoint()
	w.awaitSweeps()
	selected := bson.M{"n": bson.M{"$in": bson.A{0, -1}}}
	sink.wantTable("orders", selected)

	// Only a write closes the last segment, and only closed ones are compacted.
	documents, err := w.db.Collection("orders").CountDocuments(t.Context(), selected)
	w.must(err)
	w.put("orders", bson.M{"_id": -1, "n": -1})
	testenv.Eventually(t, func() error {
		time.Sleep(250 * time.Millisecond)
		w.update("orders", -1, bson.M{"$inc": bson.M{"writes": 1}})
		records, err := sink.kafka.Committed(t.Context(), sink.prefix()+"."+w.ns("orders"))
		records = slices.DeleteFunc(records, func(r *kgo.Record) bool { return strings.Contains(string(r.Key), "-1") })
		if len(records) != int(documents) {
			return errors.Join(err, fmt.Errorf("%d records are left for %d documents", len(records), documents))
		}
		return nil
	})
	sink.wantTable("orders", selected)
	w.wantAgreement()
}

func TestInteropTheChangeOverFromDebezium(t *testing.T) {
	w := interopWorld(t)
	k, connect, prefix := testenv.SharedKafka(t), w.startConnect(debeziumSource), w.db.Name()+"-dbz"
	connector := keys{
		"name":                                      w.db.Name(),
		"connector.class":                           "io.debezium.connector.mongodb.MongoDbConnector",
		"topic.prefix":                              prefix,
		"mongodb.connection.string":                 "mongodb://" + w.mongo.Address + "/?replicaSet=rs0",
		"collection.include.list":                   w.ns("orders"),
		"field.exclude.list":                        "*.*.secret",
		"provide.transaction.metadata":              "true",
		"topic.creation.default.partitions":         "3",
		"topic.creation.default.replication.factor": "1",
	}
	w.seed("orders", seeded)
	w.must(connect.Create(t.Context(), w.db.Name(), connector))
	topic := prefix + "." + w.ns("orders")
	awaitRecords := func(least int) []*kgo.Record { return w.awaitRecordsOf(connect, topic, least) }
	awaitRecords(seeded)
	inTransaction := func(id int) {
		w.must(w.transaction(t.Context(), func(ctx context.Context) error {
			_, err := w.db.Collection("orders").InsertOne(ctx, bson.M{"_id": id, "n": 0, "secret": secret})
			return err
		}))
	}
	w.since = w.now()
	inTransaction(-1)
	stopWrites := w.churnOrders(seeded)
	awaitRecords(seeded + 500)

	w.changeOver(connect, connector, "resume_token")
	w.with("sink.kafka.", keys{"schema": "none"}, func() { testenv.Contains(t, w.output("check"), "keys unlike") })
	theirs := awaitRecords(0)
	running := w.start()
	awaitRecords(len(theirs) + 500)
	running.Kill()
	w.start()
	inTransaction(-2)
	stopWrites()
	w.awaitCheckpoint()

	w.wantEachChangeOnce(awaitRecords(0))
	bounds, err := k.Committed(t.Context(), prefix+".transaction")
	w.must(err)
	w.wantOneSchema(bounds)
}

func TestInteropTheChangeOverFromMongoDBsConnector(t *testing.T) {
	w := interopWorld(t)
	connect, prefix := w.startConnect(testenv.MongoDBConnector), w.db.Name()+"-own"
	const text = "org.apache.kafka.connect.storage.StringConverter"
	connector := keys{
		"name":                              w.db.Name(),
		"connector.class":                   "com.mongodb.kafka.connect.MongoSourceConnector",
		"topic.prefix":                      prefix,
		"connection.uri":                    w.mongo.URI,
		"database":                          w.db.Name(),
		"collection":                        "orders",
		"startup.mode":                      "copy_existing",
		"key.converter":                     text,
		"value.converter":                   text,
		"poll.await.time.ms":                "100",
		"topic.creation.default.partitions": "1",
		"topic.creation.default.replication.factor": "1",
	}
	w.seed("orders", seeded)
	w.must(connect.Create(t.Context(), w.db.Name(), connector))
	topic := prefix + "." + w.ns("orders")
	w.awaitRecordsOf(connect, topic, seeded)
	w.since = w.now()
	odd := w.parse(`{'_id': {'$numberLong': '-1'}, 'text': 'é\n😀', 'at': {'$date': '1960-01-01T00:00:00Z'}, 'd': 1e10}`)
	w.put("orders", odd)
	w.remove("orders", -1)
	stopWrites := w.churnOrders(seeded)
	w.awaitRecordsOf(connect, topic, seeded+500)
	w.changeOver(connect, connector, "_id")
	w.start()
	w.put("orders", odd)
	stopWrites()
	w.awaitCheckpoint()

	records := w.awaitRecordsOf(connect, topic, 0)[seeded:]
	var want, got, odds []string
	for stream := w.watchFrom(w.since); stream.TryNext(t.Context()); {
		want = append(
			want,
			stream.Current.Lookup("operationType").StringValue()+stream.Current.Lookup("clusterTime").String(),
		)
	}
	varying := regexp.MustCompile(
		`"_data": "\w+"(, "_typeBits": {[^}]*})?|"t": \d+, "i": \d+|"wallTime": {"\$date": \d+`,
	)
	for _, r := range records {
		var change bson.Raw
		w.must(bson.UnmarshalExtJSON(r.Value, false, &change))
		got = append(got, change.Lookup("operationType").StringValue()+change.Lookup("clusterTime").String())
		if change.Lookup("fullDocument", "text").Type != 0 {
			odds = append(odds, string(r.Key)+varying.ReplaceAllString(string(r.Value), ""))
		}
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-MongoDB +Kafka):\n%.2000s", diff)
	}
	if len(odds) != 2 || odds[0] != odds[1] {
		t.Errorf("the connector, and then Tailrace, wrote:\n%s", strings.Join(odds, "\n"))
	}
}

// awaitRecordsOf takes the worker whose connector has the database's name.
func (w *world) awaitRecordsOf(connect *testenv.Connect, topic string, least int) (records []*kgo.Record) {
	w.Helper()
	testenv.Eventually(w, func() error {
		w.must(connect.Failure(w.Context(), w.db.Name()))
		if records, _ = testenv.SharedKafka(w).Committed(w.Context(), topic); len(records) < least {
			return fmt.Errorf("there are %d records", len(records))
		}
		return nil
	})
	return records
}

// changeOver takes the manual's steps, but for the start. member is where the connector's offset has its token.
func (w *world) changeOver(connect *testenv.Connect, connector keys, member string) {
	w.Helper()
	call := func(method, path string) []byte {
		reply, err := connect.Call(w.Context(), method, "/"+w.db.Name()+path, nil)
		w.must(err)
		return reply
	}
	asJSON, _ := json.Marshal(connector)
	worker := w.write("worker.properties", "bootstrap.servers="+testenv.SharedKafka(w).Address)
	imported, err := w.command("import", w.write("connector.json", string(asJSON)), "--worker", worker).Output()
	w.must(err)
	w.file = string(imported)
	if report := w.output("check"); strings.Contains(report, "keys unlike") {
		w.Error(report)
	}
	call(http.MethodPut, "/stop")
	testenv.Eventually(w, func() error {
		if status := string(call(http.MethodGet, "/status")); !strings.Contains(status, `"tasks":[]`) {
			return errors.New(status)
		}
		return nil
	})
	var stored struct {
		Offsets []struct {
			Offset map[string]any `json:"offset"`
		} `json:"offsets"`
	}
	w.must(json.Unmarshal(call(http.MethodGet, "/offsets"), &stored))
	w.keys["source.start_after"] = fmt.Sprint(stored.Offsets[0].Offset[member])
	w.keys["checkpoint.lease_ttl"] = "2s"
}

// wantEachChangeOnce takes the records of both producers, which must be as if one had written them all.
func (w *world) wantEachChangeOnce(records []*kgo.Record) {
	w.Helper()
	w.wantOneSchema(records)
	partitions, got, want := map[string]int32{}, map[string]string{}, map[string]string{}
	for _, r := range records {
		var key, value struct {
			Payload struct{ ID, Op string } `json:"payload"`
		}
		w.must(json.Unmarshal(r.Key, &key))
		if first, seen := partitions[key.Payload.ID]; seen && first != r.Partition ||
			bytes.Contains(r.Value, []byte(secret)) {
			w.Fatalf("the document %s has changed partition, or shows its secret", key.Payload.ID)
		}
		partitions[key.Payload.ID] = r.Partition
		if r.Value != nil && json.Unmarshal(r.Value, &value) == nil && value.Payload.Op != "r" {
			got[key.Payload.ID] += value.Payload.Op
		}
	}
	stream := w.watchFrom(w.since)
	for stream.TryNext(w.Context()) {
		letters := map[string]string{"insert": "c", "update": "u", "delete": "d"}
		id := stream.Current.Lookup("documentKey", "_id").AsInt64()
		want[fmt.Sprint(id)] += letters[stream.Current.Lookup("operationType").StringValue()]
	}
	if diff := cmp.Diff(want, got); diff != "" {
		w.Errorf("the changes of each document differ (-MongoDB +Kafka):\n%.2000s", diff)
	}
}

// wantOneSchema compares the bytes before each payload.
func (w *world) wantOneSchema(records []*kgo.Record) {
	w.Helper()
	schemas := map[bool]string{}
	for _, r := range records {
		keySchema, _, _ := strings.Cut(string(r.Key), `,"payload":`)
		valueSchema, _, _ := strings.Cut(string(r.Value), `,"payload":`)
		if isOurs := byOp(messageOf(r)) != ""; r.Value != nil {
			schemas[isOurs] = keySchema + valueSchema
		}
	}
	if schemas[true] != schemas[false] || schemas[true] == "" {
		w.Errorf("Debezium's schemas are\n%s\nand Tailrace's\n%s", schemas[false], schemas[true])
	}
}
