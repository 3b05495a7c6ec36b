package e2e

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/twmb/franz-go/pkg/kgo"
	"go.mongodb.org/mongo-driver/v2/bson"

	"tailrace/checkpoint"
	"tailrace/internal/event"
	"tailrace/test/testenv"
)

// wantTable waits until the last message of each key is a document that a filter selects, and each has one. It reads
// no marker.
func (s namedSink) wantTable(collection string, filter bson.M) {
	s.w.Helper()
	type row struct {
		ID int `bson:"_id"`
		N  int `bson:"n"`
	}
	testenv.Eventually(s.w, func() error {
		all, errStored := s.stored()
		last := map[string]message{}
		for _, m := range all {
			if m.header.Get("Tailrace-Ns") == s.w.ns(collection) && !strings.HasPrefix(m.subject, "_tailrace") &&
				!event.Op(byOp(m)).WholeCollection() {
				last[m.subject+m.header.Get("Key")] = m
			}
		}
		var got, want []row
		for _, m := range last {
			if len(m.body) == 0 || s.kafka == nil && event.Op(byOp(m)).Removes() {
				continue
			}
			var body bson.Raw
			s.w.must(bson.UnmarshalExtJSON(m.body, false, &body))
			if m.header.Get("Tailrace-Format") != "document" {
				body = body.Lookup("fullDocument").Value
			}
			got = append(got, row{})
			s.w.must(bson.Unmarshal(body, &got[len(got)-1]))
		}
		cursor, err := s.w.db.Collection(collection).Find(s.w.Context(), filter)
		s.w.must(err)
		s.w.must(cursor.All(s.w.Context(), &want))
		byID := cmpopts.SortSlices(func(a, b row) bool { return a.ID < b.ID })
		if diff := cmp.Diff(want, got, byID, cmpopts.EquateEmpty()); diff != "" {
			return errors.Join(errStored, fmt.Errorf("%s (-MongoDB +table):\n%.2000s", s.name, diff))
		}
		return errStored
	})
}

func (w *world) awaitSweeps() {
	w.Helper()
	w.awaitSnapshots()
	w.awaitRecord("a sweep is not over", func(r checkpoint.Record) bool { return len(r.Sweeps) == 0 })
}

func (w *world) removeWhere(collection string, filter bson.M) {
	w.Helper()
	_, err := w.db.Collection(collection).DeleteMany(w.Context(), filter)
	w.must(err)
}

func TestATableLosesWhatIsGoneWithoutAnEvent(t *testing.T) {
	w := newWorldWith(t, smallOplog()).withoutSinks()
	w.copy("*")
	tables := []namedSink{
		w.sinkOnNATS("n", "retain = 'latest'"),
		w.sinkOnKafka("k", "retain = 'latest'\nformat = 'document'\npartitions = 3"),
		w.sinkOnKafka("byhand", "tombstones = true\ntopic_config = { 'cleanup.policy' = 'compact' }"),
	}
	want := func(collection string, filter bson.M) {
		t.Helper()
		for _, table := range tables {
			table.wantTable(collection, filter)
		}
	}
	all := bson.M{}
	for _, collection := range []string{"orders", "dropped", "renamed", "vanishes"} {
		w.seed(collection, 10)
	}
	running := w.start()
	want("vanishes", all)
	w.must(w.db.Collection("dropped").Drop(t.Context()))
	w.put("dropped", bson.M{"_id": 3, "n": 1})
	w.rename("renamed", "other")
	want("dropped", all)
	want("renamed", all)
	want("other", all)

	w.awaitSweeps()
	running.stop()
	w.removeWhere("orders", bson.M{"_id": bson.M{"$lt": 4}})
	w.must(w.db.Collection("vanishes").Drop(t.Context()))
	w.rollOplog()
	running = w.start()
	want("orders", all)
	want("vanishes", all)

	running.stop()
	w.file += "[[collection]]\nname = 'DB.orders'\nwhere = { _id = [5, 6] }\n"
	w.start()
	want("orders", bson.M{"_id": bson.M{"$in": bson.A{5, 6}}})
	w.awaitSweeps()
	for _, table := range tables {
		testenv.Contains(t, w.output("verify", w.ns("orders"), "--sink", table.name), "agrees")
	}
}

func TestASweepGoesOnAfterAKillAndUnderWrites(t *testing.T) {
	onEachBroker(t, func(w *world, add func(string) namedSink) {
		const documents = 12_000
		w.keys["pipeline.buffer"] = "1MiB" // so that the keys take several passes
		table := add("retain = 'latest'\nformat = 'document'")
		w.seed("orders", documents)
		running := w.start()
		w.awaitSweeps()
		w.must(w.db.Collection("orders").Drop(w.Context()))
		w.awaitRecord("no sweep is stored", func(r checkpoint.Record) bool { return len(r.Sweeps) > 0 })
		running.Kill()
		w.start()
		for id := 0; len(w.record().Sweeps) > 0 && id < documents; id += 7 {
			w.put("orders", bson.M{"_id": id, "n": 1})
		}
		table.wantTable("orders", bson.M{})
	})
}

func TestOneDocumentIsFetchedByItsSubjectAndADeleteExpires(t *testing.T) {
	w := sinklessWorld(t)
	w.sinkOnNATS("s", "retain = 'latest'\nformat = 'document'\nmax_age = '1s'")
	w.seed("orders", 2)
	running := w.start()
	w.awaitSnapshots()
	w.update("orders", 0, bson.M{"$set": bson.M{"n": 5}})
	w.remove("orders", 1)
	table, err := w.nats.JS.Stream(t.Context(), "S")
	w.must(err)
	testenv.Eventually(t, func() error {
		_, err := table.GetLastMsgForSubject(t.Context(), "s."+w.ns("orders")+".1")
		if !errors.Is(err, jetstream.ErrMsgNotFound) {
			return errors.New("the deleted document still has a message")
		}
		return nil
	})
	kept, err := table.GetLastMsgForSubject(t.Context(), "s."+w.ns("orders")+".0")
	w.must(err)
	testenv.Contains(t, string(kept.Data), `"n":5`)

	// The position was on the message that has expired.
	running.Kill()
	w.put("orders", bson.M{"_id": 2})
	w.start()
	w.awaitCheckpoint()
	info, err := table.Info(t.Context())
	w.must(err)
	if gaps := w.record().Gaps; info.State.LastSeq != kept.Sequence+2 || len(gaps) > 0 {
		t.Errorf("the stream has gone from %d to %d, with the gaps %v", kept.Sequence, info.State.LastSeq, gaps)
	}
}

func TestHistoryIsNotTurnedIntoATableUnasked(t *testing.T) {
	onEachBroker(t, func(w *world, add func(string) namedSink) {
		sink := add("")
		if sink.kafka == nil && !testenv.HasNATS(11) {
			w.Skip("a table needs NATS 2.11")
		}
		running := w.start()
		w.put("orders", bson.M{"_id": 1})
		sink.want(byOp, "insert")
		running.stop()
		w.file += "retain = 'latest'"
		w.launch().exits(1, `sink.s.retain is "latest", but`)
	})
}

func TestATableLosesACollectionThatARestoreHasUndone(t *testing.T) {
	w := newWorldWith(t, testenv.MongoOptions{Args: []string{"--setParameter", "periodicNoopIntervalSecs=1"}}).
		withoutSinks()
	w.copy("*")
	tables := []namedSink{w.sinkOnNATS("n", "retain = 'latest'"), w.sinkOnKafka("k", "retain = 'latest'")}
	want := func(collection string) {
		t.Helper()
		for _, table := range tables {
			table.wantTable(collection, bson.M{})
		}
	}
	w.seed("orders", 2)
	running := w.start()
	want("orders")
	running.stop()
	backup := filepath.Join(w.dir, "backup")
	w.mongo.Stop()
	w.must(errors.Join(os.CopyFS(backup, os.DirFS(w.mongo.Dir())), w.mongo.Restart(t.Context())))

	running = w.start()
	w.seed("undone", 2)
	want("undone")
	running.stop()
	w.mongo.Stop()
	w.must(os.RemoveAll(w.mongo.Dir()))
	w.must(errors.Join(os.CopyFS(w.mongo.Dir(), os.DirFS(backup)), w.mongo.Restart(t.Context())))
	w.start()
	want("undone")
	want("orders")
}

// A consumer reads partitions in no order, so a key that moved could end on its old value.
func TestATablesKeysStayInTheirPartitionsWhenTheTopicGetsMore(t *testing.T) {
	w := sinklessWorld(t)
	w.copy("orders")
	table := w.sinkOnKafka("s", "retain = 'latest'\nformat = 'document'\npartitions = 2")
	w.seed("orders", 20)
	running := w.start()
	table.wantTable("orders", bson.M{})
	running.stop()

	topic := table.prefix() + "." + w.ns("orders")
	_, err := table.kafka.Admin.UpdatePartitions(t.Context(), 7, topic)
	w.must(err)
	running = w.start()
	_, err = w.db.Collection("orders").UpdateMany(t.Context(), bson.M{}, bson.M{"$inc": bson.M{"n": 100}})
	w.must(err)
	w.awaitCheckpoint()
	records, err := table.kafka.Committed(t.Context(), topic)
	w.must(err)
	places := map[string]bool{}
	for _, record := range records {
		places[fmt.Sprint(string(record.Key), record.Partition)] = true
	}
	if len(records) != 40 || len(places) != 20 {
		t.Errorf("%d records of 20 keys are in %d places", len(records), len(places))
	}
	running.awaitLog("the table keeps to its first partitions")
}

func TestASweepSaysWhatItLeavesOfAnEarlierRelease(t *testing.T) {
	w := sinklessWorld(t)
	w.copy("orders")
	table := w.sinkOnKafka("s", "format = 'document'\ntopic_config = { 'cleanup.policy' = 'compact' }")
	w.seed("orders", 1)
	running := w.start()
	table.wantTable("orders", bson.M{})
	producer, err := kgo.NewClient(kgo.SeedBrokers(table.kafka.Address))
	w.must(err)
	defer producer.Close()
	w.must(producer.ProduceSync(t.Context(), &kgo.Record{
		Topic: table.prefix() + "." + w.ns("orders"), Key: []byte("7"), Value: []byte("{}"),
		Headers: []kgo.RecordHeader{{Key: "Tailrace-Ns", Value: []byte(w.ns("orders"))}},
	}).FirstErr())
	w.output("snapshot", w.ns("orders"))
	running.awaitLog("records that name no writer")
}

func TestASweepSparesAnotherPipelinesRecords(t *testing.T) {
	w := sinklessWorld(t)
	w.put("orders", bson.M{"_id": 1, "n": 1})
	w.put("orders", bson.M{"_id": 2, "n": 2})
	var table namedSink
	for n := 1; n <= 2; n++ {
		w.copy("orders")
		w.file += fmt.Sprintf("where = { n = %d }\n", n)
		w.keys["name"] = fmt.Sprint(w.db.Name(), strings.Repeat("b", n-1))
		table = w.sinkOnKafka("s", "format = 'document'\ntopic_config = { 'cleanup.policy' = 'compact' }")
		running := w.start()
		running.awaitLog("the snapshot has ended")
		w.awaitSweeps()
		running.stop()
	}
	table.wantTable("orders", bson.M{})
}

func TestATableInAnotherFormEndsWithItsRows(t *testing.T) {
	w := sinklessWorld(t)
	w.seed("orders", 1)
	table := w.sinkOnKafka("s", "retain = 'latest'\nformat = 'debezium'")
	running := w.start()
	w.awaitSweeps()
	running.stop()
	w.file += "schema = 'embedded'"
	w.start()
	want := slices.Repeat([]string{"marker"}, 6)
	// A consumer that reads the id out of each key must not be left with the old key's tombstone.
	table.want(func(m message) string {
		if strings.HasPrefix(m.subject, "_tailrace") {
			return "marker"
		}
		return byOp(m) + " " + m.header.Get("Key")[:5]
	}, append(want, `snapshot {"id"`, `snapshot {"sch`, `delete {"id"`, `snapshot {"sch`)...)
}

func TestATableIsRefusedOnANATSThatCannotKeepOne(t *testing.T) {
	if testenv.HasNATS(11) {
		t.Skip("this NATS can")
	}
	w := sinklessWorld(t)
	w.sinkOnNATS("s", "")
	w.file += "retain = 'latest'"
	w.launch().exits(1, "needs NATS 2.11 or later")
}
