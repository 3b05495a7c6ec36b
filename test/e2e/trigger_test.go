package e2e

import (
	"errors"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"tailrace/internal/queue"
	"tailrace/internal/trigger"
	"tailrace/test/testenv"
)

func eachBroker(t *testing.T, test func(*world)) {
	t.Helper()
	t.Parallel()
	t.Run("NATS", func(t *testing.T) { test(newWorld(t)) })
	t.Run("Kafka", func(t *testing.T) {
		w := kafkaWorld(t)
		delete(w.keys, "sink.kafka.topic")
		w.keys["sink.kafka.format"] = "cloudevents"
		w.keys["sink.kafka.partitions"] = "3"
		w.keys["sink.kafka.tombstones"] = "true"
		test(w)
	})
}

func TestWhatFiresATrigger(t *testing.T) {
	eachBroker(t, func(w *world) {
		r := w.receiver(nil)
		w.useImages("whenAvailable", "whenAvailable")
		w.addTrigger("all", r.url, "")
		w.addTrigger("paid", r.url, `when = 'changed("status") && after.status == "paid" && before.total > 10'`)
		w.addTrigger("rows", r.url, `on = ["snapshot", "drop"]`)
		w.createWithImages("orders")
		w.start()
		w.put("orders", bson.M{"_id": 0, "total": 20})
		w.awaitSequence(1)
		w.startTriggers()
		w.put("orders", bson.M{"_id": 1, "total": 5, "text": megabytes(2, "a")})
		w.put("stock", bson.M{"_id": 2})
		for id := range 2 {
			w.update("orders", id, bson.M{"$set": bson.M{"status": "paid"}})
		}
		w.update("orders", 0, bson.M{"$set": bson.M{"total": 30}})
		w.remove("orders", 1)
		w.awaitCheckpoint() // or the copy could be as of a time before the delete
		w.snapshot(w.ns("orders"))
		w.setImages("orders", false)
		w.update("orders", 0, bson.M{"$set": bson.M{"status": "sent"}})
		w.update("orders", 0, bson.M{"$set": bson.M{"status": "paid"}})
		w.must(w.db.Collection("orders").Drop(w.Context()))

		r.want("all", "insert 1", "update 0", "update 1", "update 0", "delete 1", "update 0", "update 0")
		r.want("paid", "update 0")
		r.want("rows", "snapshot 0", "drop ")
		for _, c := range append(r.of("all"), r.of("rows")...) {
			flagged := c.Snapshot == (c.Type == "snapshot")
			whole := c.Type != "insert" || len(c.Data.FullDocument.Text) == 2<<20
			hasOwnID := c.ID != r.of("paid")[0].ID
			if !flagged || c.Depth != 1 || !whole || !hasOwnID {
				w.Errorf("got %.300v", c)
			}
		}
		w.awaitTrigger("paid", func(s trigger.Status) bool {
			return s.DeadLetters == 1 && s.Failures[0].Reason == queue.ReasonImageMissing
		})
		w.spawn(w.command("triggers", "retry", "paid")).exits(1, "1 left", "needs the document before")
		w.output("triggers", "retry", "--force")
		r.want("paid", "update 0", "update 0")
	})
}

func TestAFailingWebhookHoldsUpOnlyItself(t *testing.T) {
	eachBroker(t, func(w *world) {
		var mended atomic.Bool
		var busy, most atomic.Int64
		r := w.receiver(func(c call, header http.Header) int {
			switch {
			case c.Trigger == "slow":
				most.Store(max(most.Load(), busy.Add(1)))
				defer busy.Add(-1)
				<-w.Context().Done()
			case c.Trigger == "fine" || mended.Load():
			case c.key() == "0":
				header.Set("Location", "/elsewhere")
				return http.StatusTemporaryRedirect
			default:
				header.Set("Retry-After", "1")
				return http.StatusTooManyRequests
			}
			return http.StatusOK
		})
		w.addTrigger("fine", r.url, "")
		w.addTrigger("failing", r.url, "attempts = 2\nbackoff = '1ms'")
		w.addTrigger("slow", r.url, "concurrency = 2\ntimeout = '1h'")
		w.addTrigger("late", strings.Replace(r.url, "//", "//me:hunter2@", 1), "timeout = '1ns'\nattempts = 1")
		w.start()
		running := w.startTriggers()
		w.seed("orders", 3)
		w.put("orders", bson.M{"_id": 3, "text": megabytes(2, "a")})
		all := []string{"insert 0", "insert 1", "insert 2", "insert 3"}
		r.want("fine", all...)
		w.awaitTrigger("failing", func(s trigger.Status) bool { return s.DeadLetters == 4 && s.Backlog == 0 })
		w.awaitTrigger("slow", func(s trigger.Status) bool { return s.Backlog >= 4 && s.OldestWaitSeconds > 1 })
		attempts := slices.DeleteFunc(r.of("failing"), func(c call) bool { return c.key() != "1" })
		triedTwice := len(attempts) == 2 && attempts[0].ID == attempts[1].ID
		if !triedTwice || attempts[1].at.Sub(attempts[0].at) < time.Second || most.Load() != 2 {
			w.Errorf("got %v, and %d calls at once", attempts, most.Load())
		}
		running.awaitMetric(`tailrace_trigger_dead_letters{trigger="late"}`, 4)
		running.awaitMetric(`tailrace_trigger_calls_total{result="failure",trigger="failing"}`, 8)
		status := w.output("triggers", "status")
		testenv.Contains(w, status, "redirects are not followed", "answered 429", "did not answer")
		if strings.Contains(status+running.Log(), "hunter2") {
			w.Error("the password is shown")
		}

		mended.Store(true)
		testenv.Contains(w, w.output("triggers", "retry", "failing"), "4 delivered")
		testenv.Contains(w, w.output("triggers", "retry", "late", "--discard"), "4 removed")
		r.want("failing", all...)
		isWhole := func(c call) bool { return len(c.Data.FullDocument.Text) == 2<<20 }
		if !slices.ContainsFunc(r.await("failing", 4), isWhole) {
			w.Error("the large message was not replayed whole")
		}
		w.awaitTrigger("failing", func(s trigger.Status) bool { return s.DeadLetters == 0 })
	})
}

func TestTriggersKilledUnderLoad(t *testing.T) {
	eachBroker(t, func(w *world) {
		const documents, versions = 20, 60
		var failures atomic.Int64
		var freed atomic.Bool
		r := w.receiver(func(c call, _ http.Header) int {
			time.Sleep(time.Millisecond)
			if failures.Add(1)%25 == 0 || c.Trigger == "ordered" && c.key() == "0" && !freed.Load() {
				return http.StatusInternalServerError
			}
			return http.StatusOK
		})
		const quick = "on = ['update']\nattempts = 100000\nbackoff = '20ms'\nmax_backoff = '50ms'\n"
		w.addTrigger("any", r.url, quick)
		w.addTrigger("ordered", r.url, quick+"ordered = true")
		w.seed("orders", documents)
		w.start()
		running := []*instance{w.startTriggers(), w.startTriggers()}
		for version := 1; version <= versions; version++ {
			_, err := w.db.Collection("orders").UpdateMany(w.Context(), bson.M{}, bson.M{"$inc": bson.M{"n": 1}})
			w.must(err)
			if version%20 == 15 {
				r.await("ordered", (version-8)*(documents-1))
				running[0].Signal([]syscall.Signal{syscall.SIGKILL, syscall.SIGTERM, syscall.SIGKILL}[version/20])
				running = append(running[1:], w.startTriggers())
			}
		}
		r.await("any", documents*versions)
		r.await("ordered", (documents-1)*versions) // while one document is stuck
		freed.Store(true)
		seen := map[string]int{}
		for _, c := range r.await("ordered", documents*versions) {
			n := c.Data.UpdateDescription.UpdatedFields.N
			if last := seen[c.key()]; n != last && n != last+1 {
				w.Fatalf("the document %s had version %d after %d", c.key(), n, last)
			}
			seen[c.key()] = n
		}
		s := w.awaitTrigger("ordered", func(s trigger.Status) bool { return s.Backlog == 0 })
		if s.DeadLetters+len(s.Gaps) > 0 {
			w.Errorf("got %+v", s)
		}
	})
}

func TestALoopIsCutAndUnchainedEventsAreNot(t *testing.T) {
	w := newWorld(t)
	w.keys["triggers.max_chain"] = "3"
	w.keys["triggers.max_chained_per_minute"] = "5"
	r := w.receiver(func(c call, _ http.Header) int {
		stamped := bson.M{"$inc": bson.M{"n": 1}, "$set": bson.M{"_chain": c.Stamp}}
		if _, err := w.db.Collection("orders").UpdateByID(w.Context(), 0, stamped); err != nil {
			t.Error(err)
		}
		return http.StatusOK
	})
	w.addTrigger("loop", r.url, "")
	w.seed("orders", 1)
	w.start()
	running := w.startTriggers()
	if left := time.Until(time.Now().Truncate(time.Minute).Add(time.Minute)); left < 15*time.Second {
		time.Sleep(left) // so that all is in one minute
	}
	for i, limit := range []string{"max_chain", "max_chain", "max_chained_per_minute", "max_chained_per_minute"} {
		w.update("orders", 0, bson.M{"$inc": bson.M{"edits": 1}})
		running.awaitMetric(`tailrace_trigger_chained_dropped_total{limit="`+limit+`",trigger="loop"}`, float64(1+i%2))
	}
	var depths []int
	for _, c := range r.await("loop", 9) {
		depths = append(depths, c.Depth)
	}
	slices.Sort(depths)
	if !slices.Equal(depths, []int{1, 1, 1, 1, 2, 2, 2, 3, 3}) {
		t.Errorf("got the depths %v", depths)
	}
}

func TestMessagesThatExpireUnhandledAreAGap(t *testing.T) {
	eachBroker(t, func(w *world) {
		r := w.receiver(nil)
		w.addTrigger("all", r.url, "")
		w.start()
		running := w.startTriggers()
		w.put("orders", bson.M{"_id": "handled"})
		r.want("all", `insert "handled"`)
		running.stop()
		w.seed("orders", 5)
		w.awaitSequence(6)
		w.expireAll("orders")

		running = w.startTriggers()
		w.put("orders", bson.M{"_id": "later"})
		r.want("all", `insert "handled"`, `insert "later"`)
		running.awaitMetric(`tailrace_trigger_expired_messages{trigger="all"}`, 5)
		running.awaitLog("has missed changes")
		w.output("reset", "--to", "now", "--yes")
		w.awaitTrigger("all", func(s trigger.Status) bool { return s.Gaps[len(s.Gaps)-1].Reason == "reset" })
	})
}

func TestOrderedJobsAreNotCalledTwiceAtOnceOrAfterAPause(t *testing.T) {
	eachBroker(t, func(w *world) {
		const documents = 9
		var busy sync.Map
		var refusing atomic.Bool
		r := w.receiver(func(c call, _ http.Header) int {
			if refusing.Load() {
				return http.StatusServiceUnavailable
			}
			if _, twice := busy.LoadOrStore(c.key(), true); twice {
				w.Errorf("the document %s has two calls at once", c.key())
			}
			defer busy.Delete(c.key())
			if c.Type == "insert" {
				time.Sleep(3 * time.Second) // through the second instance's arrival
			}
			return http.StatusOK
		})
		w.addTrigger("ordered", r.url, "ordered = true\nattempts = 100000\nbackoff = '200ms'\nmax_backoff = '200ms'")
		w.start()
		first := w.startTriggers()
		w.seed("orders", documents)
		testenv.Eventually(w, func() error {
			if _, called := busy.Load("0"); !called {
				return errors.New("no call yet")
			}
			return nil
		})
		second := w.startTriggers()
		r.await("ordered", documents)
		second.stop()

		bump := func() {
			_, err := w.db.Collection("orders").UpdateMany(w.Context(), bson.M{}, bson.M{"$inc": bson.M{"n": 1}})
			w.must(err)
		}
		refusing.Store(true)
		bump()
		first.awaitMetric(`tailrace_trigger_calls_total{result="failure",trigger="ordered"}`, 5*documents)
		first.Signal(syscall.SIGSTOP)
		second = w.startTriggers()
		second.awaitMetric(`tailrace_trigger_calls_total{result="failure",trigger="ordered"}`, 1)
		refusing.Store(false)
		bump()
		r.await("ordered", 3*documents)
		before := len(r.of("ordered"))
		first.Signal(syscall.SIGCONT)
		first.awaitLog("waiting to try again")
		// One that was on its way out at the pause cannot be held back.
		if late := len(r.of("ordered")) - before; late > documents/2 {
			w.Errorf("the paused instance has made %d old calls", late)
		}
	})
}

func TestATriggerGoesBackWithAPartitionThatWasRestored(t *testing.T) {
	w := newWorld(t)
	broker := testenv.NewKafka(t)
	w.useKafka(broker)
	r := w.receiver(nil)
	w.addTrigger("orders", r.url, "")
	w.start()
	triggers := w.startTriggers()
	put := func(from, to int) {
		for id := from; id < to; id++ {
			w.put("orders", bson.M{"_id": id})
		}
		w.awaitCheckpoint()
	}
	put(0, 1)
	r.await("orders", 1)
	segment := broker.FirstSegment(w.ns("all"))
	backup, err := os.ReadFile(segment)
	w.must(err)
	put(1, 10)
	r.await("orders", 10)
	triggers.stop()

	broker.Kill()
	w.must(os.WriteFile(segment, backup, 0o600))
	w.must(broker.Restart(t.Context()))
	put(10, 50)
	w.startTriggers()
	r.await("orders", 50)
	w.awaitTrigger("orders", func(s trigger.Status) bool {
		isLoss := func(gap queue.Entry) bool { return gap.Reason == queue.ReasonQueueLost }
		return slices.ContainsFunc(s.Gaps, isLoss)
	})
}
