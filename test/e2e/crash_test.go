package e2e

import (
	"context"
	"strings"
	"syscall"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"tailrace/checkpoint"
	"tailrace/internal/config"
	"tailrace/sink"
	"tailrace/test/testenv"
)

// killRepeatedly kills the binary at whatever it is doing, each time after it
// has published something, and leaves one running.
func (w *world) killRepeatedly() {
	w.Helper()
	const times = 8
	running := w.start()
	stop := w.mixedWrites()
	for i := range times {
		w.awaitSequence(w.sequence() + uint64(1+i%3*100))
		running.Kill()
		if i%2 == 0 {
			w.insert("orders", 1500) // so that the next kill meets a backlog
		}
		running = w.launch()
	}
	stop()
}

func TestKilledUnderLoad(t *testing.T) {
	t.Parallel()
	for _, store := range []config.Store{config.StoreMongoDB, config.StoreNATS, config.StoreFile} {
		t.Run(string(store), func(t *testing.T) {
			w := newWorld(t)
			w.useStore(store)
			w.killRepeatedly()
			w.wantExactly(w.oracle())
		})
	}
	t.Run("verbatim", func(t *testing.T) {
		w := newWorld(t).verbatim()
		w.killRepeatedly()
		w.wantExactly(w.oracle())
	})
	t.Run("atomic batches", func(t *testing.T) {
		testenv.NeedsExactlyOnce(t)
		w := newWorld(t)
		w.createStream(nil)
		w.keys["sink.nats.format"] = "json_canonical"
		w.killRepeatedly()
		w.wantExactly(w.oracle())
	})
	t.Run("at least once", func(t *testing.T) {
		w := newWorld(t)
		w.keys["sink.nats.delivery"] = string(sink.AtLeastOnce)
		w.killRepeatedly()
		w.wantAtLeastOnce()
	})
}

func TestKilledWhileReadingAhead(t *testing.T) {
	w := newWorld(t)
	link := testenv.NewProxy(t, w.mongo.Address)
	link.Throttle(500 << 10) // for each connection, so that one cursor is the limit on any machine
	w.keys["source.uri"] = testenv.MongoURI("", link.Address)
	w.keys["pipeline.buffer"] = "1MiB"
	w.keys["source.readers"] = "3"
	running := w.start()
	for range 3 {
		running.Kill()
		for range 40 {
			w.insert("orders", 100)
		}
		time.Sleep(2 * time.Second) // only a second that has passed is read ahead
		running = w.launch()
		running.awaitLog("a cursor that has read ahead takes over")
	}
	w.wantExactly(w.oracle())
}

func TestEachServerRestartsUnderLoad(t *testing.T) {
	t.Parallel()
	for store, delivery := range map[config.Store]sink.Delivery{
		config.StoreMongoDB: sink.ExactlyOnce,
		config.StoreNATS:    sink.ExactlyOnce,
		config.StoreFile:    sink.AtLeastOnce,
	} {
		t.Run(string(store)+" "+string(delivery), func(t *testing.T) {
			w := newWorldWith(t, testenv.MongoOptions{})
			w.useStore(store)
			w.keys["sink.nats.delivery"] = string(delivery)
			running := w.start()
			stop := w.mixedWrites()
			for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGTERM} {
				w.awaitSequence(w.sequence() + 200)
				w.nats.Signal(signal)
				w.nats.Wait()
				running.awaitState(false, "NATS")
				w.must(w.nats.Restart(w.Context()))

				running.awaitState(true, "streaming")
				w.awaitSequence(w.sequence() + 200)
				w.mongo.Signal(signal)
				w.mongo.Wait()
				running.awaitState(false, "MongoDB")
				w.must(w.mongo.Restart(w.Context()))
			}
			w.awaitSequence(w.sequence() + 200)
			stop()
			w.wantAllAsPromised()
		})
	}
}

// The checkpoint must not pass an event of which only some fragments have been read.
func TestAFaultBetweenTheFragmentsOfASplitEvent(t *testing.T) {
	t.Parallel()
	for _, fault := range []string{"kill", "cut connection"} {
		t.Run(fault, func(t *testing.T) {
			w := newWorld(t)
			w.createWithImages("orders")
			proxy := testenv.NewProxy(t, w.mongo.Address)
			w.keys["source.uri"] = testenv.MongoURI("", proxy.Address)
			w.keys["checkpoint.uri"] = w.mongo.URI
			w.useImages("whenAvailable", "whenAvailable")
			running := w.start()
			w.put("orders", bson.M{"_id": 1, "text": megabytes(9, "a")})
			w.awaitSequence(1)

			// The three fragments take 9 MB each, and no reply holds two.
			held := proxy.HoldAfter(12 << 20)
			w.update("orders", 1, bson.M{"$set": bson.M{"text": megabytes(9, "b")}})
			w.insert("orders", 1)
			<-held
			writes := w.record().Version
			w.awaitRecord("no checkpoint between the fragments", func(r checkpoint.Record) bool {
				return r.Version > writes
			})
			if got := w.sequence(); got != 1 {
				t.Fatalf("the stream has %d messages while a fragment is missing", got)
			}
			if fault == "kill" {
				running.Kill()
			}
			proxy.Cut()
			if fault == "kill" {
				w.start()
			}
			w.wantExactly(w.oracle())
		})
	}
}

func TestAnEventThatSplitsDifferentlyAfterARestart(t *testing.T) {
	testenv.NeedsExactlyOnce(t)
	w := newWorld(t)
	w.keys["checkpoint.lease_ttl"] = "1h"
	w.keys["checkpoint.interval"] = "1h"
	w.put("orders", bson.M{"_id": 2})
	running := w.start()
	w.update("orders", 2, bson.M{"$set": bson.M{"text": megabytes(9, "a")}})
	w.awaitSequence(1)
	running.Kill()
	// The lookup now finds nothing, so the event at the tail is no longer split.
	w.remove("orders", 2)
	w.start()
	w.awaitSequence(2)
	if got := w.published(); len(got) != 2 || len(got[0]["fullDocument"].Value) < 9<<20 || got[1].op() != "delete" {
		t.Errorf("got %v", lines(got))
	}
}

// Otherwise a restart would begin at a later "now", and lose the changes in between.
func TestTheStartingPositionIsStoredBeforeTheBrokerIsReached(t *testing.T) {
	w := newWorld(t)
	w.nats.Kill()
	running := w.launch()
	running.awaitState(false, "cannot reach NATS")
	w.insert("orders", 3)
	running.Kill()
	w.must(w.nats.Restart(t.Context()))
	w.start()
	w.wantExactly(w.oracle())
}

func TestMongoDBIsDownAtStart(t *testing.T) {
	w := newWorldWith(t, testenv.MongoOptions{})
	w.mongo.Stop()
	running := w.launch()
	running.awaitState(false, "cannot reach MongoDB")
	running.awaitLog("connection refused")
	running.Signal(syscall.SIGSTOP)
	w.must(w.mongo.Restart(t.Context()))
	w.insert("orders", 3) // before Tailrace can have noticed
	running.Signal(syscall.SIGCONT)
	w.wantExactly(w.oracle())
}

func TestAKillInsideATransaction(t *testing.T) {
	w := newWorld(t)
	w.insert("orders", 1)
	w.since = w.now()
	w.limitStream(700)
	running := w.start()
	w.must(w.transaction(t.Context(), func(ctx context.Context) error {
		_, err := w.db.Collection("orders").InsertMany(ctx, make([]struct{}, 2000))
		return err
	}))
	w.awaitSequence(700)
	running.Kill()
	w.limitStream(-1)
	w.start()
	w.wantExactly(w.oracle())
}

func TestMemoryIsBoundedWhileTheBrokerStalls(t *testing.T) {
	w := newWorld(t)
	const buffer, documents = 32 << 20, 60
	w.binary = plainBinary
	w.keys["pipeline.buffer"] = "32MiB"
	w.keys["sink.nats.format"] = "json_canonical"
	running := w.start()
	w.nats.Signal(syscall.SIGSTOP)
	for i := range documents {
		w.put("orders", bson.M{"_id": i, "text": strings.Repeat("x", 5_000_000)})
	}
	running.awaitState(false, "NATS")
	if got := w.record().Sinks["nats"]; got.Sequence != 0 {
		t.Errorf("the checkpoint moved without an acknowledgement: %+v", got)
	}
	w.nats.Signal(syscall.SIGCONT)
	w.awaitSequence(documents)
	peak, err := running.PeakMemory()
	t.Logf("peak resident memory: %d MiB", peak>>20)
	if err != nil || peak > 3*buffer+100<<20 {
		t.Errorf("that is over 3 × buffer + 100 MiB (%v)", err)
	}
	w.wantExactly(w.oracle())
}

func TestAStopCommitsAndReleasesTheLease(t *testing.T) {
	w := newWorld(t)
	w.keys["checkpoint.interval"] = "1h"
	w.keys["checkpoint.lease_ttl"] = "3h"
	running := w.start()
	w.insert("orders", 5000)
	w.awaitSequence(1)
	running.stop()
	if got := w.record(); got.Sinks["nats"].Sequence != w.sequence() || got.Lease.Holder != "" {
		t.Errorf("the stream is at %d, and the record is %+v", w.sequence(), got)
	}
	w.start()
	w.wantExactly(w.oracle())
}

func TestAStopWhileTheBrokerStalls(t *testing.T) {
	t.Parallel()
	for signals, status := range map[string]int{"one signal": 0, "two signals": 1} {
		t.Run(signals, func(t *testing.T) {
			w := newWorld(t)
			proxy := testenv.NewProxy(t, w.nats.Address)
			w.keys["sink.nats.url"] = proxy.Address
			running := w.start()
			proxy.HoldAfter(0)
			w.insert("orders", 10)
			w.awaitSequence(1) // stored, but Tailrace waits for the acknowledgement
			running.Signal(syscall.SIGTERM)
			running.awaitState(false, "stopping")
			if status == 1 {
				running.Signal(syscall.SIGTERM)
			}
			running.exits(status)
			proxy.Cut()
			w.start()
			w.wantExactly(w.oracle())
		})
	}
}
