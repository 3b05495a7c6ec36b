package e2e

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"
	"go.mongodb.org/mongo-driver/v2/bson"

	"tailrace/internal/trigger"
	"tailrace/test/testenv"
)

func TestAConditionJudgesTheChangeAndNotALaterDocument(t *testing.T) {
	eachBroker(t, func(w *world) {
		r := w.receiver(nil)
		w.addTrigger("paid", r.url, `on = ["update"]`+"\n"+`when = 'changed("status") && after.status == "paid"'`)
		w.seed("orders", 3)
		w.start()
		w.startTriggers()
		w.must(w.transaction(w.Context(), func(ctx context.Context) error {
			orders := w.db.Collection("orders")
			for id, steps := range [][]string{{"paid", "fulfilled"}, {"authorized", "paid"}, {"paid"}} {
				for _, status := range steps {
					if _, err := orders.UpdateByID(ctx, id, bson.M{"$set": bson.M{"status": status}}); err != nil {
						return err
					}
				}
			}
			_, err := orders.DeleteOne(ctx, bson.M{"_id": 2})
			return err
		}))
		r.want("paid", "update 0", "update 1", "update 2")
	})
}

func TestJobsThatWaitForARetryHoldUpNoOther(t *testing.T) {
	eachBroker(t, func(w *world) {
		// Their messages are more than an instance keeps, so some are read again.
		const failing = trigger.Window + 100
		var mended atomic.Bool
		r := w.receiver(func(c call, _ http.Header) int {
			if c.key() == `"other"` || mended.Load() {
				return http.StatusOK
			}
			return http.StatusBadRequest
		})
		const patient = "attempts = 1000\nbackoff = '3s'\nmax_backoff = '3s'\n"
		w.addTrigger("any", r.url, patient)
		w.addTrigger("ordered", r.url, patient+"ordered = true")
		w.start()
		running := w.startTriggers()
		var documents []bson.M
		for id := range failing {
			documents = append(documents, bson.M{"_id": id, "text": strings.Repeat("x", 11_000)})
		}
		_, err := w.db.Collection("orders").InsertMany(w.Context(), documents)
		w.must(err)
		w.put("orders", bson.M{"_id": "other"})
		r.await("any", 1)
		r.await("ordered", 1)
		running.awaitMetric(`tailrace_trigger_waiting_jobs{trigger="any"}`, failing)
		mended.Store(true)
		for _, c := range slices.Concat(r.await("any", failing+1), r.await("ordered", failing+1)) {
			if c.key() != `"other"` && len(c.Data.FullDocument.Text) != 11_000 {
				w.Fatalf("the job of %s is not whole", c.key())
			}
		}
	})
}

func TestWhatPassesMaxBacklogIsAGap(t *testing.T) {
	eachBroker(t, func(w *world) {
		var mended atomic.Bool
		r := w.receiver(func(call, http.Header) int {
			if mended.Load() {
				return http.StatusOK
			}
			return http.StatusBadGateway
		})
		w.addTrigger("bounded", r.url, "on = ['insert']\nmax_backlog = 5\nattempts = 1000\nmax_backoff = '1s'")
		w.start()
		running := w.startTriggers()
		w.seed("orders", 30)
		w.removeWhere("orders", bson.M{}) // which are no jobs
		running.awaitMetric(`tailrace_trigger_skipped_total{trigger="bounded"}`, 25)
		mended.Store(true)
		s := w.awaitTrigger("bounded", func(s trigger.Status) bool {
			return s.Backlog == 0 && len(s.Gaps) == 1 && s.Gaps[0].Count == 25
		})
		if calls := r.await("bounded", 5); len(calls) != 5 || s.Gaps[0].Reason != "max_backlog" || s.Expired != 0 {
			w.Errorf("%d calls, and %+v", len(calls), s)
		}
	})
}

func TestDeadLettersOneAtATime(t *testing.T) {
	eachBroker(t, func(w *world) {
		const token = "a token of the tests' routes"
		var mended atomic.Bool
		r := w.receiver(func(c call, _ http.Header) int {
			if c.Type == "insert" && !mended.Load() {
				return http.StatusBadRequest
			}
			return http.StatusOK
		})
		w.keys["http.token"] = token
		w.addTrigger("sync", r.url, "ordered = true\nattempts = 1")
		w.start()
		running := w.startTriggers()
		w.seed("orders", 12)
		w.put("orders", bson.M{"_id": 12, "text": megabytes(2, "a")})
		w.update("orders", 0, bson.M{"$set": bson.M{"n": 1}})
		r.await("sync", 1)
		w.awaitTrigger("sync", func(s trigger.Status) bool { return s.DeadLetters == 13 })
		ids := map[string]string{}
		for _, letter := range w.deadLetters("sync") {
			ids[letter.Key.String()] = letter.ID
		}
		idOf := func(id int) string { return ids[fmt.Sprintf(`{"_id":%d}`, id)] }
		testenv.Contains(
			w,
			w.output("triggers", "list"),
			idOf(11),
			"insert "+w.ns("orders")+` {"_id":11}`,
			"answered 400",
		)
		testenv.Contains(w, w.output("triggers", "show", "sync", idOf(12)), megabytes(2, "a"))
		ask := func(method, path, token string, status int, texts ...string) {
			w.Helper()
			got, body := running.request(method, "/triggers/sync/"+path, token, "")
			if got != status {
				w.Fatalf("%s %s gave %d: %.200s", method, path, got, body)
			}
			testenv.Contains(w, body, texts...)
		}
		ask("GET", "dead-letters", "", 401)
		ask("POST", "dead-letters/"+idOf(3)+"/discard", "another", 401)
		ask("GET", "dead-letters", token, 200, `"key":{"_id":11}`)
		ask("GET", "dead-letters/"+idOf(3), token, 200, `"fullDocument":{"_id":3`)
		ask("POST", "dead-letters/*/discard", token, 404)
		ask("POST", "dead-letters/"+idOf(1)+"/retry", token, 502, "answered 400")
		mended.Store(true)

		ask("POST", "dead-letters/"+idOf(1)+"/retry", token, 200, `"delivered":1,"overtaken":0`)
		testenv.Contains(w, w.output("triggers", "retry", "sync", "--id", idOf(0)), "1 marked as overtaken")
		ask("POST", "dead-letters/"+idOf(3)+"/discard", token, 200, `"removed":1`)
		w.output("triggers", "discard", "sync", idOf(4))
		w.spawn(w.command("triggers", "discard", "sync", idOf(4))).exits(1, "no such dead letter")
		calls := r.await("sync", 3)
		if len(calls) != 3 || calls[1].Overtaken || !calls[2].Overtaken || calls[2].Order >= calls[0].Order {
			w.Errorf("got %.2000v", calls)
		}
		if left := len(w.deadLetters("sync")); left != 9 {
			w.Errorf("%d are left", left)
		}
		testenv.Contains(
			w,
			w.output("triggers", "audit"),
			"discard "+idOf(3)+" by http:127.0.0.1",
			"retry "+idOf(0)+" by ",
		)
	})
}

func TestARescanFiresOnlyItsTrigger(t *testing.T) {
	eachBroker(t, func(w *world) {
		r := w.receiver(nil)
		w.addTrigger("welcome", r.url, `on = ["insert"]`+"\n"+`when = 'after._id != 2'`)
		w.addTrigger("rows", r.url, `on = ["snapshot", "delete"]`)
		w.addTrigger("paid", r.url, `on = ["update"]`+"\n"+`when = 'changed("status")'`)
		w.seed("orders", 4)
		w.start()
		w.spawn(w.command("triggers", "rescan", "paid")).exits(2, "uses before or changed")
		w.startTriggers()
		w.output("triggers", "rescan", "welcome", "--filter", `{"_id": {"$gt": 0}}`)
		w.output("snapshot", w.ns("orders"), "--filter", `{"_id": 0}`)
		w.remove("orders", 0)
		r.want("rows", "snapshot 0", "delete 0")
		r.want("welcome", "snapshot 1", "snapshot 3")
	})
}

func TestTriggersFollowAReloadAndA410(t *testing.T) {
	eachBroker(t, func(w *world) {
		const nextSecret = "whsec_dGhlIHNlY3JldCB0aGF0IHRoZSB0ZXN0cyByb3RhdGUgdG8="
		var gone atomic.Bool
		r := w.receiver(func(c call, _ http.Header) int {
			if c.Trigger == "hook" && gone.Load() {
				return http.StatusGone
			}
			return http.StatusOK
		})
		w.addTrigger("hook", r.url, "")
		first := w.file
		w.start()
		running, reload := w.serveReloadable("triggers")
		reload(first+"enabled = false", "applied")
		w.put("orders", bson.M{"_id": 0})
		w.awaitTrigger("hook", func(s trigger.Status) bool { return s.Backlog > 0 })
		reload(first+"headers = { Webhook-Id = 'mine' }", "refused")
		if calls := r.of("hook"); len(calls) > 0 {
			w.Errorf("a trigger that is not enabled has made %d calls", len(calls))
		}

		w.file += fmt.Sprintf(
			"secret = %q\nprevious_secret = %q\nheaders = { X-Api-Key = 'key' }\n",
			nextSecret,
			webhookSecret,
		)
		w.addTrigger("paced", r.url, "rate = 10")
		reload(w.file, "applied")
		running.awaitState(true, "subscribed")
		c := r.await("hook", 1)[0]
		verifier, err := standardwebhooks.NewWebhook(nextSecret)
		w.must(err)
		if err := verifier.Verify(c.body, c.header); err != nil || c.header.Get("X-Api-Key") != "key" {
			w.Errorf("got %v, %v", err, c.header)
		}

		gone.Store(true)
		w.insert("orders", 6)
		w.awaitTrigger("hook", func(s trigger.Status) bool { return s.State == trigger.StateGone })
		running.awaitLog("triggers resume hook")
		paced := r.await("paced", 6)
		if took := paced[5].at.Sub(paced[0].at); took < 300*time.Millisecond {
			w.Errorf("six calls took only %s", took)
		}
		gone.Store(false)
		if s := w.awaitTrigger("hook", func(s trigger.Status) bool { return s.Backlog >= 6 }); s.DeadLetters > 0 {
			w.Errorf("got %+v", s)
		}
		w.output("triggers", "resume", "hook")
		r.await("hook", 7)
	})
}

func TestATriggerThatBeginsDisabledMissesNothingAndA410EndsARetry(t *testing.T) {
	eachBroker(t, func(w *world) {
		var status atomic.Int64
		status.Store(http.StatusBadRequest)
		r := w.receiver(func(call, http.Header) int { return int(status.Load()) })
		w.addTrigger("hook", r.url, "attempts = 1")
		enabled := w.file
		w.file += "enabled = false"
		w.start()
		running, reload := w.serveReloadable("triggers")
		running.awaitLog("is not enabled")
		w.seed("orders", 3)
		w.awaitCheckpoint()
		reload(enabled, "applied")
		w.file = enabled
		w.awaitTrigger("hook", func(s trigger.Status) bool { return s.DeadLetters == 3 })

		status.Store(http.StatusGone)
		w.spawn(w.command("triggers", "retry", "hook")).exits(1, "3 left")
		w.awaitTrigger("hook", func(s trigger.Status) bool { return s.State == trigger.StateGone })
		if calls := len(r.of("hook")); calls != 4 {
			w.Errorf("%d calls were made", calls)
		}
	})
}

func TestAnOrderedTriggerSpreadsOverPartitionsAndFollowsTheSubjects(t *testing.T) {
	w := newWorld(t)
	const documents = 20
	r := w.receiver(nil)
	w.addTrigger("ordered", r.url, "on = ['update']\nordered = true")
	w.seed("orders", documents)
	plain := w.file
	withPartitions := func(count int) string {
		return plain + fmt.Sprintf(
			"\n[sink.nats]\nsubject = '{prefix}.{db}.{collection}.p{partition}.{op}'\npartitions = %d",
			count,
		)
	}
	w.file = withPartitions(4)
	_, reload := w.reloadable()
	instances := []*instance{w.startTriggers(), w.startTriggers()}
	versions := 0
	bump := func() {
		_, err := w.db.Collection("orders").UpdateMany(w.Context(), bson.M{}, bson.M{"$inc": bson.M{"n": 1}})
		w.must(err)
		versions++
	}
	const successes = `tailrace_trigger_calls_total{result="success",trigger="ordered"}`
	awaitBothBusy := func() {
		w.Helper()
		testenv.Eventually(w, func() error {
			before := []float64{instances[0].awaitMetric(successes, 0), instances[1].awaitMetric(successes, 0)}
			bump()
			r.await("ordered", versions*documents)
			if instances[0].awaitMetric(successes, 0) == before[0] ||
				instances[1].awaitMetric(successes, 0) == before[1] {
				return errors.New("one instance has made all the calls")
			}
			return nil
		})
	}
	awaitBothBusy()
	instances[0].Kill()
	bump()
	instances[0] = w.startTriggers()
	awaitBothBusy()
	seen := map[string]int{}
	for _, c := range r.of("ordered") {
		n := c.Data.UpdateDescription.UpdatedFields.N
		if last := seen[c.key()]; n != last && n != last+1 {
			t.Fatalf("the document %s had version %d after %d", c.key(), n, last)
		}
		seen[c.key()] = n
	}

	// The triggers' own file stays as it is.
	for _, file := range []string{withPartitions(7), plain} {
		bump()
		reload(file, "applied")
		bump()
		r.await("ordered", versions*documents)
	}
	if s := w.awaitTrigger("ordered", func(s trigger.Status) bool { return s.Backlog == 0 }); len(s.Gaps) > 0 {
		t.Errorf("got %+v", s)
	}
}
