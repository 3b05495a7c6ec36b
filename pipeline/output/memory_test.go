package output

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"tailrace/internal/event"
	"tailrace/internal/extjson"
	"tailrace/internal/rules"
	"tailrace/internal/wire"
	"tailrace/pipeline/encode"
	"tailrace/sink"
	"tailrace/test/testenv"
)

var formats = []wire.Format{wire.JSON, wire.CanonicalJSON, wire.BSON, wire.CloudEvents, wire.Debezium}

// inPieces is the limit of a sink that reads large bodies in pieces.
var inPieces = sink.Limit{Bytes: 1 << 20, InPieces: true}

// stalledOutput watches shop.*, and publishes nothing.
func stalledOutput(config Config, limit sink.Limit, buffer int) *Output {
	set, _ := rules.New(rules.Options{Watch: rules.PatternsOf([]string{"shop.*"})})
	config.View = cmp.Or(config.View, set.WholeView())
	return NewGroup(Options{Config: config, Writer: limitOnly{limit: limit}, Buffer: buffer}).Members()[0]
}

func insertOf(id, value any) *event.Change {
	return &event.Change{ID: "id", Op: event.Insert, Namespace: orders, Fields: fieldsOf(bson.D{
		{Key: "documentKey", Value: bson.D{{Key: "_id", Value: id}}},
		{Key: "fullDocument", Value: bson.D{{Key: "v", Value: value}}},
	})}
}

func heapInUse() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // the second empties the pool
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func allocatedBy(do func()) int {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	do()
	runtime.ReadMemStats(&after)
	return int(after.TotalAlloc - before.TotalAlloc)
}

func TestTheQueueCountsWhatItHolds(t *testing.T) {
	for _, c := range []struct {
		name             string
		events, perBatch int
		text             string
	}{
		{name: "a trickle", events: 3000, perBatch: 1, text: "x"},
		{name: "a backlog of small events", events: 20_000, perBatch: 20_000, text: "x"},
		{name: "half a slab each", events: 40, perBatch: 40, text: strings.Repeat("x", 120_000)},
		{name: "bodies that outgrow the slab", events: 10, perBatch: 10, text: strings.Repeat("\x01", 100_000)},
		{name: "large bodies", events: 5, perBatch: 5, text: strings.Repeat("\x01", 1<<20)},
	} {
		t.Run(c.name, func(t *testing.T) {
			o := stalledOutput(Config{Forms: only(wire.JSON), Keyed: true}, inPieces, 1<<30)
			before := heapInUse()
			for i := range c.events {
				change := insertOf(i, c.text)
				change.ID = fmt.Sprintf("%048d", i)
				change.Position.Token = event.Token(fmt.Sprintf("%090d", i))
				if i%c.perBatch == 0 || o.NeedsFlush(change) {
					testenv.Must(t, o.Flush(t.Context(), 0))
				}
				testenv.Must(t, o.Add(t.Context(), change))
			}
			testenv.Must(t, o.Flush(t.Context(), 0))
			held, counted := heapInUse()-before, o.queue.used()
			const noise = 32 << 10
			if held > counted+noise || counted > held*3/2 {
				t.Errorf("it holds %d bytes, and counts %d", held, counted)
			}
			if each := counted / int64(c.events); each > int64(2000+8*len(c.text)) {
				t.Errorf("an event takes %d bytes", each)
			}

			units, _ := o.queue.waiting()
			for i, unit := range units {
				m := unit.Messages[0]
				key := fmt.Sprintf(`{"_id":{"$numberInt":"%d"}}`, i)
				if string(m.Key) != key || !bytes.HasPrefix(m.Body, fmt.Appendf(nil, `{"_id":"%048d"`, i)) {
					t.Fatalf("message %d has the key %s, and the body %.80s", i, m.Key, m.Body)
				}
			}
			o.queue.acknowledge(sink.Ack{Units: c.events})
			if left := o.queue.used(); left != 0 {
				t.Errorf("an empty queue counts %d bytes", left)
			}
		})
	}
}

func TestAnOrdinaryEventAllocatesNothing(t *testing.T) {
	for _, format := range formats {
		o := stalledOutput(Config{OnTooLarge: Reference, Forms: only(format), Keyed: true}, inPieces, 1<<20)
		change := insertOf(bson.NewObjectID(), bson.D{{Key: "name", Value: "é"}, {Key: "at", Value: time.Now()}})
		// The average is rounded down, which leaves out the growth of the chunk's lists.
		if n := testing.AllocsPerRun(200, func() { testenv.Must(t, o.Add(t.Context(), change)) }); n > 0 {
			t.Errorf("%s allocates %g times for each", format, n)
		}
	}
}

// worstEvents returns events of about a size, each of which grows in another way as JSON.
func worstEvents(size int) map[string]*event.Change {
	control := strings.Repeat("\x01", size)
	repeated := func(element string) bson.Raw {
		return bsoncore.BuildDocument(nil, []byte(strings.Repeat(element, size/len(element))))
	}
	options := bsoncore.AppendRegex(nil, "", strings.Repeat("\x02\x01", size/2))
	return map[string]*event.Change{
		"control characters": insertOf(1, control),
		"a name":             insertOf(1, bson.D{{Key: control, Value: 1}}),
		"doubles":            insertOf(1, make([]float64, size/16)),
		"empty patterns":     insertOf(1, repeated("\x0b\x00\x00\x00")),
		"options":            insertOf(1, bson.RawValue{Type: bson.TypeRegex, Value: options}),
		"binary":             insertOf(1, []byte(control)),
	}
}

func TestTheWorstEventsTakeAboutTheirBSON(t *testing.T) {
	const size, pieces = 2 << 20, 1 << 20
	for name, change := range worstEvents(size) {
		for _, format := range []wire.Format{wire.CanonicalJSON, wire.Debezium} {
			o := stalledOutput(Config{OnTooLarge: Reference, Forms: only(format), Keyed: true}, inPieces, 1<<20)
			digest := sha256.New()
			var large *sink.Object
			var read int64
			allocated := allocatedBy(func() {
				testenv.Must(t, o.Add(t.Context(), change))
				large = o.filling.messages[0].Large
				if large == nil {
					return // doubles shrink as relaxed JSON
				}
				body := large.Open()
				defer body.Close()
				read, _ = io.Copy(digest, body)
			})
			if allocated > likelySize(change)+2*pieces {
				t.Errorf("%s as %s: %d KiB are allocated for %d KiB", name, format, allocated>>10, size>>10)
			}
			if large != nil && (int(read) != large.Size() || hex.EncodeToString(digest.Sum(nil)) != large.Name) {
				t.Errorf("%s as %s: the body does not have its size and digest", name, format)
			}
		}
	}
}

func TestAHugeKeyIsNeverWholeInMemory(t *testing.T) {
	change := insertOf(strings.Repeat("\x01", 2<<20), 1)
	allocated := allocatedBy(func() {
		key, err := encode.New(encode.Form{Format: wire.Debezium, Origin: "cdc"}).
			AppendKey(nil, change, encode.KeyOptions{})
		testenv.Must(t, err)
		testenv.Contains(t, string(key), `{"sha256":`)
	})
	if allocated > 2<<20 {
		t.Errorf("%d KiB are allocated", allocated>>10)
	}
}

func TestALargeBodyIsTheSameHoweverItIsHeld(t *testing.T) {
	for _, format := range formats {
		for _, limit := range []sink.Limit{inPieces, {Bytes: 1 << 20}, {Bytes: 8 << 20, InPieces: true}} {
			synctest.Test(t, func(t *testing.T) {
				change := insertOf(1, strings.Repeat("\x01", 1<<20))
				var w extjson.Writer
				encode.New(encode.Form{Format: format, Origin: ""}).WriteBody(&w, change)
				want, err := w.Finish()
				testenv.Must(t, err)

				o := stalledOutput(Config{OnTooLarge: Reference, Forms: only(format)}, limit, 1<<20)
				testenv.Must(t, o.Add(t.Context(), change))
				clear(change.Fields)  // the caller may use it again
				time.Sleep(time.Hour) // debezium has the time in it
				m := o.filling.messages[0]
				got := m.Body
				if m.Large != nil && limit.InPieces {
					got, err = io.ReadAll(m.Large.Open())
					testenv.Must(t, err)
				} else if m.Large != nil {
					got = m.Large.Body
				}
				if !bytes.Equal(got, want) {
					t.Errorf("%s within %+v: got %d bytes that are not the %d wanted",
						format, limit, len(got), len(want))
				}
			})
		}
	}
}

func TestALargeChangeWaitsBeforeItIsCopied(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o := stalledOutput(Config{Forms: only(wire.BSON)}, inPieces, 1<<20)
		change := insertOf(1, strings.Repeat("x", 600_000))
		testenv.Must(t, errors.Join(o.Add(t.Context(), change), o.Flush(t.Context(), 0)))
		added := make(chan error, 1)
		go func() { added <- o.Add(t.Context(), change) }()
		synctest.Wait()
		if len(added) > 0 {
			t.Fatal("it was added to a full output")
		}
		o.queue.acknowledge(sink.Ack{Units: 1})
		testenv.Must(t, <-added)
	})
}
