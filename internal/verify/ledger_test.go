package verify

import (
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"tailrace/internal/event"
	"tailrace/internal/message"
	"tailrace/internal/wire"
	"tailrace/test/testenv"
)

func TestWhatOutlivesAnEmptyCollection(t *testing.T) {
	sent := func(second uint32, op event.Op, fields ...bson.E) message.Message {
		return messageOf(wire.JSON, second, op, fields...)
	}
	insert, id := sent(1, event.Insert, keyField(1)), bson.E{Key: "snapshotId", Value: "a"}
	sweep := []message.Message{insert, sent(2, event.SnapshotBegin, id), sent(3, event.SnapshotEnd, id)}
	drop := []message.Message{insert, sent(2, event.Drop)}
	retyped := sent(2, event.Replace, keyField(1.0))
	retyped.Partition = 1
	leave := sent(2, event.Leave, keyField(1))
	for _, c := range []struct {
		name       string
		messages   []message.Message
		tombstones bool
		extra      int
	}{
		{name: "a sweep", messages: sweep},
		{name: "a drop", messages: drop},
		{name: "a sweep in a table", messages: sweep, tombstones: true, extra: 1},
		{name: "a drop in a table", messages: drop, tombstones: true, extra: 1},
		{name: "a delete in a table", messages: append(drop, sent(3, event.Delete, keyField(1))), tombstones: true},
		{name: "an old key's leave, read first", messages: []message.Message{insert, leave, retyped}, extra: 1},
		{name: "an old key's leave, read last", messages: []message.Message{retyped, insert, leave}, extra: 1},
	} {
		l := newLedger(c.tombstones)
		for _, m := range c.messages {
			testenv.Must(t, new(Verifier).apply(l, m, keepAll))
		}
		l.keepSuspects()
		if len(l.entries) != c.extra {
			t.Errorf("%s leaves %d extra documents, want %d", c.name, len(l.entries), c.extra)
		}
	}
}

func TestAKeyThatOutlivesItsDocumentIsNoticed(t *testing.T) {
	under := func(key string, partition int32, second uint32, op event.Op) message.Message {
		m := messageOf(wire.JSON, second, op, keyField(1))
		m.Key = []byte(key)
		m.Partition = partition
		return m
	}
	insert, leave := under("old", 0, 1, event.Insert), under("old", 0, 2, event.Leave)
	replace, deletion := under("new", 1, 2, event.Replace), under("new", 1, 3, event.Delete)
	for name, c := range map[string]struct {
		messages []message.Message
		oldKeys  int
	}{
		"one key":                     {messages: []message.Message{insert, under("old", 0, 2, event.Replace)}},
		"a leave, read first":         {messages: []message.Message{insert, leave, replace}},
		"a leave, read in between":    {messages: []message.Message{insert, replace, leave}},
		"a leave, read last":          {messages: []message.Message{replace, insert, leave}},
		"no leave":                    {messages: []message.Message{insert, replace}, oldKeys: 1},
		"no leave, and a delete":      {messages: []message.Message{insert, replace, deletion}, oldKeys: 1},
		"no leave, and the old, last": {messages: []message.Message{replace, deletion, insert}, oldKeys: 1},
	} {
		l := newLedger(true)
		for _, m := range c.messages {
			testenv.Must(t, new(Verifier).apply(l, m, keepAll))
		}
		if len(l.oldKeys) != c.oldKeys {
			t.Errorf("%s leaves %d old keys, want %d", name, len(l.oldKeys), c.oldKeys)
		}
	}
}

func TestTwoDocumentsWithOneKeyAreWrong(t *testing.T) {
	document := bson.E{Key: "fullDocument", Value: bson.D{}}
	same, other := digestOf([]byte("{}")), digestOf(nil)
	for _, digests := range [][]uint32{{same, same}, {same, other}, {other, same}} {
		v, l, report := Verifier{named: map[uint64]documentName{}}, newLedger(false), new(Report)
		testenv.Must(t, v.apply(l, messageOf(wire.JSON, 1, event.Insert, keyField(1), document), keepAll))
		for shard, digest := range digests {
			raw, _ := bson.Marshal(bson.D{{Key: "shard", Value: shard}, {Key: "_id", Value: 1}})
			key, err := keyOfBSON(raw, v.mode())
			testenv.Must(t, err)
			v.compare(l, scannedDocument{rawKey: raw, key: key, digest: digest}, report)
		}
		l.keepSuspects()
		if report.Wrong() != 1 || report.needsSnapshot() || len(l.entries) > 0 {
			t.Errorf("got %+v, and %d suspects", report, len(l.entries))
		}
		testenv.Contains(t, report.Text(), `shared  {"_id":1}`, `key = "document_key"`)
	}
}

func TestASweepInAnotherTopicGoesByOrder(t *testing.T) {
	sent := func(order string, partition int32, op event.Op, field bson.E) message.Message {
		m := messageOf(wire.JSON, 1, op, field)
		m.Order = order
		m.Partition = partition
		return m
	}
	id := bson.E{Key: "snapshotId", Value: "a"}
	v := Verifier{places: places{manyTopics: true}}
	l := newLedger(false)
	l.markersApart = true
	for _, m := range []message.Message{
		sent("1", 0, event.Insert, keyField(1)), sent("2", 0, event.Insert, keyField(2)),
		sent("4", 0, event.Snapshot, keyField(2)),
		sent("3", 1, event.SnapshotBegin, id), sent("5", 1, event.SnapshotEnd, id),
	} {
		testenv.Must(t, v.apply(l, m, keepAll))
	}
	if l.keepSuspects(); len(l.entries) != 1 {
		t.Errorf("%d documents are left, want the one with a row", len(l.entries))
	}
}
