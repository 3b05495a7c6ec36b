package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"go.mongodb.org/mongo-driver/v2/bson"

	"tailrace/internal/config"
	"tailrace/sink"
	"tailrace/test/testenv"
)

// createStream makes or changes the stream as an operator would.
func (w *world) createStream(change func(*jetstream.StreamConfig)) jetstream.Stream {
	w.Helper()
	cfg := jetstream.StreamConfig{
		Name:               stream,
		Subjects:           []string{"cdc.>"},
		AllowAtomicPublish: true,
		Discard:            jetstream.DiscardNew,
	}
	if change != nil {
		change(&cfg)
	}
	s, err := w.nats.JS.CreateOrUpdateStream(w.Context(), cfg)
	w.must(err)
	return s
}

func (w *world) limitStream(messages int64) {
	w.Helper()
	w.createStream(func(c *jetstream.StreamConfig) {
		if existing, err := w.nats.JS.Stream(w.Context(), stream); err == nil {
			c.Metadata = existing.CachedInfo().Config.Metadata // or it would pass for another stream
		}
		c.MaxMsgs = messages
		c.AllowBatchPublish = testenv.HasNATS(14)
	})
}

func (w *world) stream() jetstream.Stream {
	w.Helper()
	s, err := w.nats.JS.Stream(w.Context(), stream)
	w.must(err)
	return s
}

func eachDelivery(t *testing.T, test func(w *world)) {
	t.Helper()
	t.Parallel()
	for _, delivery := range []sink.Delivery{sink.ExactlyOnce, sink.AtLeastOnce} {
		t.Run(string(delivery), func(t *testing.T) {
			w := newWorld(t)
			w.keys["sink.nats.delivery"] = string(delivery)
			test(w)
		})
	}
}

func TestTheCreatedStreamHasTheConfiguredLimits(t *testing.T) {
	w := newWorld(t)
	w.keys["sink.nats.max_age"] = "36h"
	w.keys["sink.nats.max_bytes"] = "1GiB"
	w.keys["sink.nats.prefix"] = "team.cdc"
	w.start()
	got := w.stream().CachedInfo().Config
	hasLimits := got.MaxAge == 36*time.Hour && got.MaxBytes == 1<<30 && got.Discard == jetstream.DiscardNew
	if !hasLimits || got.Subjects[0] != "team.cdc.>" {
		t.Errorf("got %+v", got)
	}
}

func TestAFullStreamPausesReading(t *testing.T) {
	eachDelivery(t, func(w *world) {
		w.limitStream(50)
		running := w.start()
		w.insert("orders", 200)
		running.awaitLog("is full")
		w.limitStream(-1)
		w.wantAllAsPromised()
	})
}

func TestADeletedStreamIsFilledAgainWithTheSameIDs(t *testing.T) {
	eachDelivery(t, func(w *world) {
		running := w.start()
		w.insert("orders", 20)
		w.awaitCheckpoint()
		before := w.published()
		w.must(w.nats.JS.DeleteStream(w.Context(), stream)) // and nothing more is written
		running.awaitLog("lost acknowledged messages")
		w.wantAllAsPromised()
		for i, c := range w.published()[:len(before)] {
			if c.json("_id") != before[i].json("_id") {
				w.Fatalf("the id of event %d changed", i)
			}
		}
	})
}

func TestAStreamIsRecreatedUnderLoad(t *testing.T) {
	eachDelivery(t, func(w *world) {
		w.start()
		stop := w.mixedWrites()
		w.awaitSequence(300)
		w.must(w.nats.JS.DeleteStream(w.Context(), stream))
		_, _ = w.nats.JS.CreateStream(w.Context(), // Tailrace may be faster
			jetstream.StreamConfig{Name: stream, Subjects: []string{"cdc.>"}, AllowAtomicPublish: true})
		w.awaitSequence(400)
		stop()
		w.awaitCheckpoint()
		if w.keys["sink.nats.delivery"] == string(sink.ExactlyOnce) {
			w.wantExactly(w.oracle())
			return
		}
		// A wave may have landed in the new stream before the replay began.
		want := w.oracle()
		got := w.published()
		w.wantSame(want, got[max(0, len(got)-len(want)):])
	})
}

func TestAStreamIsRestoredFromOlderFiles(t *testing.T) {
	eachDelivery(t, func(w *world) {
		running := w.start()
		w.insert("orders", 20)
		w.awaitCheckpoint()
		backup := filepath.Join(w.dir, "backup")
		w.nats.Stop()
		w.must(os.CopyFS(backup, os.DirFS(w.nats.Dir)))
		w.must(w.nats.Restart(w.Context()))
		w.insert("orders", 30)
		w.awaitCheckpoint()

		w.nats.Stop()
		w.must(os.RemoveAll(w.nats.Dir))
		w.must(os.CopyFS(w.nats.Dir, os.DirFS(backup)))
		w.insert("orders", 40)
		w.must(w.nats.Restart(w.Context()))
		running.awaitLog("lost acknowledged messages")
		w.wantAllAsPromised()
	})
}

func TestAStreamWhoseMessagesAreGoneResumesExactly(t *testing.T) {
	t.Parallel()
	for name, empty := range map[string]func(*world){
		"purged": func(w *world) { w.must(w.stream().Purge(w.Context())) },
		"expired": func(w *world) {
			w.createStream(func(c *jetstream.StreamConfig) { c.MaxAge = 100 * time.Millisecond })
			testenv.Eventually(w, func() error {
				if w.stream().CachedInfo().State.Msgs > 0 {
					return os.ErrExist
				}
				return nil
			})
			w.createStream(nil)
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			w.createStream(nil)
			running := w.start()
			w.insert("orders", 20)
			w.awaitSequence(20)
			running.stop()
			empty(w)
			w.insert("orders", 5)
			running = w.start()
			w.wantExactly(w.oracle()[20:])
			if strings.Contains(running.Log(), "WARN") {
				t.Error("there is a warning")
			}
		})
	}
}

func TestAPurgeAfterAKillRepeatsAndSaysSo(t *testing.T) {
	w := newWorld(t)
	w.keys["checkpoint.interval"] = "1h"
	w.keys["checkpoint.lease_ttl"] = "3h"
	running := w.start()
	w.insert("orders", 20)
	w.awaitSequence(20)
	running.Kill()
	w.must(w.stream().Purge(t.Context()))
	w.start().awaitLog("may repeat")
	w.wantExactly(w.oracle())
}

func TestALostCheckpointResumesAtTheBrokersTail(t *testing.T) {
	testenv.NeedsExactlyOnce(t)
	w := newWorld(t)
	w.useStore(config.StoreFile)
	for range 2 { // so that the tail has a later term than a new record
		running := w.start()
		w.insert("orders", 5)
		w.wantExactly(w.oracle())
		running.stop()
	}
	w.must(os.Remove(w.keys["checkpoint.path"]))
	w.insert("orders", 5)
	w.start().awaitLog("there is no checkpoint")
	w.wantExactly(w.oracle())
}

func TestAnInstanceWithAnotherBrokerIsRefused(t *testing.T) {
	w := newWorld(t)
	w.start().stop()
	before := w.record()
	laptop := testenv.NewNATS(t, testenv.NATSOptions{})
	w.keys["sink.nats.url"] = laptop.URL
	w.launch().exits(1, "shares no sink", w.nats.Address)
	if _, err := laptop.JS.Stream(t.Context(), stream); err == nil || w.record().Version != before.Version {
		t.Error("it changed the checkpoint or its broker")
	}
	// The same stream under another address is no other broker.
	w.keys["sink.nats.url"] = testenv.NewProxy(t, w.nats.Address).Address
	w.start()
}

func TestAnyCollectionNameGetsItsOwnSubject(t *testing.T) {
	w := newWorld(t)
	w.start()
	names := []string{"a.b", "a%2Eb", "a b", "*", ">", "line\r\nbreak", "заказы", strings.Repeat("é", 120)}
	tokens := []string{
		"a%2Eb", "a%252Eb", "a%20b", "%2A", "%3E", "line%0D%0Abreak",
		"%D0%B7%D0%B0%D0%BA%D0%B0%D0%B7%D1%8B", strings.Repeat("%C3%A9", 120),
	}
	for _, name := range names {
		w.insert(name, 1)
	}
	w.wantExactly(w.oracle())
	for i, m := range w.messages() {
		if want := "cdc." + w.db.Name() + "." + tokens[i] + ".insert"; m.subject != want {
			t.Errorf("got %s, want %s", m.subject, want)
		}
	}
}

func TestLargeMessagesGoByReference(t *testing.T) {
	eachDelivery(t, func(w *world) {
		w.keys["pipeline.buffer"] = "1MiB"
		w.keys["sink.nats.format"] = "json_canonical"
		running := w.start()
		w.put("orders", bson.M{"_id": 1, "text": megabytes(3, "a")})
		// Its token would not fit in a header, nor its key in a stub.
		w.put("orders", bson.M{"_id": megabytes(2, "k")})
		w.awaitSequence(2)
		running.Kill()
		w.insert("orders", 1)
		w.start()
		w.wantAllAsPromised()

		m := w.messages()[0]
		stub := w.decode(m.header, m.body)
		isStub := stub.has("tailraceRef") && !stub.has("fullDocument")
		if !isStub || stub.json("documentKey") != `{"_id":1}` {
			w.Errorf("the stub is %s", m.body)
		}
		bucket, err := w.nats.JS.Stream(w.Context(), "OBJ_"+stream+"_LARGE")
		w.must(err)
		if bucket.CachedInfo().Config.MaxAge <= w.stream().CachedInfo().Config.MaxAge {
			w.Error("a large message does not outlive its stub")
		}
	})
}

func TestOnTooLargeStopLosesNothing(t *testing.T) {
	w := newWorld(t)
	w.createStream(func(c *jetstream.StreamConfig) { c.MaxMsgSize = 4096 })
	w.keys["sink.nats.on_too_large"] = "stop"
	w.start().stop()
	w.insert("orders", 3)
	w.put("orders", bson.M{"text": strings.Repeat("a", 5000)})
	w.insert("orders", 3)
	w.launch().exits(1, "orders takes", `on_too_large = "reference"`)
	w.wantExactly(w.oracle()[:3])
	w.keys["sink.nats.on_too_large"] = "reference"
	w.start()
	w.wantExactly(w.oracle())
}

func TestAFullWorkQueueAdvancesWithEveryFreedPlace(t *testing.T) {
	w := newWorld(t)
	w.keys["sink.nats.delivery"] = string(sink.AtLeastOnce)
	queue := w.createStream(func(c *jetstream.StreamConfig) {
		c.Retention = jetstream.WorkQueuePolicy
		c.MaxMsgs = 20
	})
	worker, err := queue.CreateConsumer(t.Context(), jetstream.ConsumerConfig{})
	w.must(err)
	w.start().stop()
	w.insert("orders", 100)
	w.start()
	seen := map[string]bool{}
	for taken := 0; len(seen) < 100; taken++ {
		m, err := worker.Next(jetstream.FetchMaxWait(testenv.Patience))
		w.must(err)
		w.must(m.DoubleAck(t.Context()))
		seen[m.Headers().Get("Tailrace-Id")] = true
		if taken > 1000 {
			t.Fatalf("1000 messages held only %d events", len(seen))
		}
	}
}

// A fast batch that is cut off must leave a tail that says exactly where it ended.
func TestAFullStreamThenLosesWhatElseKnewThePosition(t *testing.T) {
	testenv.NeedsExactlyOnce(t)
	t.Parallel()
	for _, lost := range []string{"messages", "checkpoint"} {
		t.Run(lost, func(t *testing.T) {
			w := newWorld(t)
			w.useStore(config.StoreFile)
			w.limitStream(70)
			w.start().stop()
			w.insert("orders", 200)
			running := w.launch()
			running.awaitLog(`"level":"DEBUG","msg":"waiting to try again"`) // it has read the tail again
			running.stop()
			want := w.oracle()
			if lost == "messages" {
				w.must(w.stream().Purge(t.Context()))
				want = want[70:]
			} else {
				w.must(os.Remove(w.keys["checkpoint.path"]))
			}
			w.limitStream(-1)
			w.start()
			w.wantExactly(want)
		})
	}
}

func TestAMessageLargerThanTheWholeStreamGoesByReference(t *testing.T) {
	w := newWorld(t)
	w.keys["sink.nats.max_bytes"] = "300KiB"
	w.start()
	w.put("orders", bson.M{"text": strings.Repeat("a", 400_000)})
	w.wantExactly(w.oracle())
}
