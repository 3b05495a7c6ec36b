package e2e

import (
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/google/go-cmp/cmp"
	"go.mongodb.org/mongo-driver/v2/bson"

	"tailrace/checkpoint"
	"tailrace/internal/config"
	"tailrace/internal/trigger"
	"tailrace/internal/wire"
	"tailrace/pipeline/redact/redacttest"
	"tailrace/test/testenv"
)

func TestUpgradeAfterAKill(t *testing.T) {
	testenv.NeedsExactlyOnce(t)
	brokers := map[string]func(*testing.T) *world{"NATS": newWorld, "Kafka": kafkaWorld}
	eachRelease(t, func(t *testing.T, release testenv.Release) {
		t.Parallel()
		for broker, create := range brokers {
			for _, store := range []config.Store{config.StoreMongoDB, config.StoreNATS, config.StoreFile} {
				t.Run(broker+" "+string(store), func(t *testing.T) {
					u := newUpgrade(create(t), store)
					u.w.as(release, u.killWithWorkPending)
					u.goOn()
					u.wantEverythingOnce()
					u.wantTriggersToCarryOn()
					u.wantTheGapRepairable()
					u.wantAReplayToKeepIDs()
				})
			}
		}
	})
}

// upgrade is a pipeline and its triggers, which a release starts and this build takes over. It watches orders, which
// has a snapshot and constant writes, and prices, which has a gap and a dead letter.
type upgrade struct {
	w       *world
	webhook *receiver
	// refusing makes the webhook fail every call.
	refusing atomic.Bool

	stopWrites func()
	gapID      string
	triggers   *instance
}

// queuedTriggers fire on each update of an order, and never give up.
var queuedTriggers = map[string]string{"unordered": "ordered = false", "ordered": "ordered = true"}

func newUpgrade(w *world, store config.Store) *upgrade {
	w.useStore(store)
	if store == config.StoreNATS {
		w.keys["checkpoint.uri"] = w.nats.URL
	} else {
		w.keys["redaction.key"] = redacttest.Key // so that sealed positions are handed over too
	}
	u := &upgrade{w: w}
	u.webhook = w.receiver(func(call, http.Header) int {
		if u.refusing.Load() {
			return http.StatusServiceUnavailable
		}
		return http.StatusOK
	})
	w.file = `collection = [{name = "DB.orders", snapshot = true}, {name = "DB.prices"}, {name = "DB.stock"}]`
	const patient = "on = ['update']\nattempts = 100000\nbackoff = '500ms'\nmax_backoff = '500ms'\n"
	for name, ordered := range queuedTriggers {
		w.addTrigger(name, u.webhook.url, patient+ordered)
	}
	w.addTriggerOn("prices", "once", u.webhook.url, "on = ['delete']\nattempts = 1")
	w.seed("orders", 4000) // which the release would take 100 seconds to copy
	w.seed("staging", 3)
	w.since = w.now()
	return u
}

// killWithWorkPending leaves half a snapshot, an open gap, a dead letter, and trigger jobs both done and not done.
// The writes go on.
func (u *upgrade) killWithWorkPending() {
	w := u.w
	var running *instance
	w.with("snapshot.", keys{"rate": "40"}, func() { running = w.start() })
	w.awaitStoredRows(0) // so that the markers have one order
	triggers := w.startTriggers()
	w.update("orders", 1000, bson.M{"$inc": bson.M{"n": 1}})
	for name := range queuedTriggers {
		u.webhook.want(name, "update 1000")
	}

	u.refusing.Store(true)
	w.rename("staging", "prices")
	u.gapID = w.wantGap(checkpoint.CollectionReplaced, true, "prices").ID
	w.remove("prices", 0)
	w.awaitTrigger("once", func(s trigger.Status) bool { return s.DeadLetters == 1 })
	w.awaitStoredRows(storedRows)

	u.stopWrites = w.mixedWrites()
	for name := range queuedTriggers {
		triggers.awaitMetric(fmt.Sprintf(`tailrace_trigger_calls_total{result="failure",trigger=%q}`, name), 5)
	}
	running.Kill()
	triggers.Kill()
	if record := w.record(); record.NextSnapshot(nil) == nil {
		w.Fatal("the snapshot ended before the kill")
	}
}

// storedRows is how far the snapshot has come at least when the release is killed.
const storedRows = 80

func (u *upgrade) goOn() {
	w := u.w
	w.start()
	w.awaitSnapshots()
	u.stopWrites()
	u.triggers = w.startTriggers()
	u.refusing.Store(false)
}

func (u *upgrade) wantEverythingOnce() {
	w := u.w
	w.wantChanges()
	w.wantMirror("orders", true)
	published := w.published()
	w.wantUniqueIDs(filter(published, func(c change) bool { return c.op() != "snapshot" }))

	var markers []string
	for _, c := range published {
		if c.op() != "snapshot" && (c.has("snapshotId") || c.has("gapId")) {
			markers = append(markers, c.op()+" "+c.collection())
		}
	}
	if diff := cmp.Diff([]string{"snapshot_begin orders", "gap prices", "snapshot_end orders"}, markers); diff != "" {
		w.Fatalf("markers (-want +got):\n%s", diff)
	}

	// Only the rows after the stored cursor may repeat. This one lies before it, and no write touches it.
	early := filter(w.rows("orders"), func(c change) bool { return c.json("documentKey") == `{"_id":45}` })
	if len(early) != 1 {
		w.Fatalf("a row from before the stored cursor was published %d times", len(early))
	}
}

// wantTriggersToCarryOn can ask for exactly once, as no call was succeeding when the release was killed.
func (u *upgrade) wantTriggersToCarryOn() {
	w := u.w
	var updates []string
	for _, c := range w.publishedTo("orders") {
		if c.op() == "update" {
			key := c.json("documentKey")
			updates = append(updates, "update "+key[len(`{"_id":`):len(key)-1])
		}
	}
	for name := range queuedTriggers {
		u.webhook.want(name, updates...)
	}

	w.awaitTrigger("once", func(s trigger.Status) bool { return s.DeadLetters == 1 })
	testenv.Contains(w, w.output("triggers", "retry", "once"), "1 delivered")
	u.webhook.want("once", "delete 0")
	u.triggers.stop()

	// A handler drops repeats by their id, so a job that the release tried must keep the id that it had then.
	for _, name := range []string{"unordered", "ordered", "once"} {
		calls := u.webhook.of(name)
		for _, tried := range calls {
			if !slices.ContainsFunc(calls, func(c call) bool { return c.ID == tried.ID && c.succeeded() }) {
				w.Fatalf("%s has tried the job %s, and not done it", name, tried.ID)
			}
		}
	}
}

func (u *upgrade) wantTheGapRepairable() {
	w := u.w
	gap := w.wantGap(checkpoint.CollectionReplaced, true, "prices")
	if gap.ID != u.gapID {
		w.Fatalf("the gap %s has become %s", u.gapID, gap.ID)
	}
	w.output(strings.Fields(gap.Repair)[1:]...)
	w.wantGap(checkpoint.CollectionReplaced, false, "prices")
	w.wantMirror("prices", true)
}

// wantAReplayToKeepIDs has this build publish the release's changes again. A consumer drops repeats by their id, so
// both must give a change the same one.
func (u *upgrade) wantAReplayToKeepIDs() {
	w := u.w
	ids := func() (all []string) {
		for _, c := range w.published() {
			// A reset names a whole second, so it may also publish the seeds from just before since.
			if c.has("documentKey") && c.op() != "snapshot" && c.time() >= w.since {
				all = append(all, c.id())
			}
		}
		return all
	}
	first := ids()
	w.output("reset", "--to", w.since.String(), "--yes")
	var both []string
	testenv.Eventually(w, func() error {
		both = ids()
		if len(both) < 2*len(first) {
			return fmt.Errorf("%d of %d changes are replayed", len(both)-len(first), len(first))
		}
		return nil
	})
	if diff := cmp.Diff(first, both[len(first):]); diff != "" {
		w.Fatalf("ids (-at first +replayed):\n%.3000s", diff)
	}
}

func TestAReleaseRefusesANewerCheckpointAndLeavesIt(t *testing.T) {
	eachRelease(t, func(t *testing.T, release testenv.Release) {
		w := newWorld(t)
		for i := range 50 { // enough for the lists to be stored apart
			w.file += fmt.Sprintf("[[collection]]\nname = 'DB.c%d'\n", i)
		}
		w.start().stop()
		stored := func() string {
			checkpoints := w.mongo.Client.Database("_tailrace").Collection("checkpoints")
			document, err := checkpoints.FindOne(t.Context(), bson.M{"_id": w.keys["name"]}).Raw()
			w.must(err)
			return document.String()
		}
		before := stored()
		w.as(release, func() { w.launch().exits(1, "a newer Tailrace wrote the checkpoint", "format 3") })
		if stored() != before {
			t.Error("the release has changed the checkpoint")
		}
	})
}

// The release's triggers on Kafka did not read the pipeline's own topic.
func TestAnUpgradedTriggerTakesNoExpiredRecordOfThePipelinesOwnTopicForAGap(t *testing.T) {
	eachRelease(t, func(t *testing.T, release testenv.Release) {
		w := kafkaWorld(t)
		r := w.receiver(nil)
		w.addTrigger("old", r.url, "")
		w.as(release, func() {
			w.start().stop()
			w.output("reset", "--to", "now", "--yes") // no collection exists, so the gap goes there
			running := w.start()
			w.awaitSequence(1)
			w.startTriggers().stop()
			running.stop()
		})
		ends, err := w.kafka.Admin.ListEndOffsets(t.Context(), wire.Meta(w.db.Name(), w.db.Name()))
		w.must(err)
		_, err = w.kafka.Admin.DeleteRecords(t.Context(), ends.Offsets())
		w.must(err)
		w.start()
		w.startTriggers()
		w.put("orders", bson.M{"_id": 1})
		r.want("old", "insert 1")
		if gaps := w.awaitTrigger("old", func(trigger.Status) bool { return true }).Gaps; len(gaps) > 0 {
			t.Errorf("got %+v", gaps)
		}
	})
}

// The manual's way back: the earlier release cannot read the checkpoint, and finds its place in the broker.
func TestRollbackWithoutTheCheckpoint(t *testing.T) {
	testenv.NeedsExactlyOnce(t)
	eachRelease(t, func(t *testing.T, release testenv.Release) {
		t.Parallel()
		for broker, create := range map[string]func(*testing.T) *world{"NATS": newWorld, "Kafka": kafkaWorld} {
			t.Run(broker, func(t *testing.T) {
				w := create(t)
				w.useStore(config.StoreFile)
				w.keys["redaction.key"] = redacttest.Key
				running := w.start()
				stop := w.mixedWrites()
				w.awaitSequence(100)
				running.stop()
				w.as(release, func() {
					w.launch().exits(1, "a newer Tailrace wrote the checkpoint")
					w.must(os.Remove(w.keys["checkpoint.path"]))
					running = w.start()
					w.awaitSequence(w.sequence() + 100)
					running.stop()
				})
				w.start() // and forwards again
				stop()
				w.wantAllAsPromised()
				if gaps := w.record().Gaps; len(gaps) > 0 {
					t.Errorf("got %+v", gaps)
				}
			})
		}
	})
}
