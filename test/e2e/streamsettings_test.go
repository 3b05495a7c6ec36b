package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/nats-io/nats.go/jetstream"
	"go.mongodb.org/mongo-driver/v2/bson"

	"tailrace/internal/queue"
	"tailrace/internal/trigger"
	"tailrace/test/testenv"
)

func TestAStreamThatRepublishesIntoAnother(t *testing.T) {
	testenv.NeedsExactlyOnce(t)
	w := newWorld(t)
	w.createStream(func(c *jetstream.StreamConfig) {
		c.RePublish = &jetstream.RePublish{Source: "cdc.>", Destination: "copy.>"}
	})
	second := func(config jetstream.StreamConfig) {
		config.Name = "COPY"
		_, err := w.nats.JS.CreateOrUpdateStream(t.Context(), config)
		w.must(err)
	}
	second(jetstream.StreamConfig{Subjects: []string{"copy.>"}})
	const cause, fix = "republishes into the stream COPY", "give it CHANGES as a source"
	w.spawn(w.command("check")).exits(1, cause, fix)
	w.launch().exits(1, cause, fix)

	second(jetstream.StreamConfig{Sources: []*jetstream.StreamSource{{Name: stream}}})
	w.start()
	w.insert("orders", 200)
	testenv.Eventually(t, func() error {
		if got := w.nats.LastSequence(t.Context(), "COPY"); got != 200 {
			return fmt.Errorf("the second stream has %d messages", got)
		}
		return nil
	})
}

func TestAStreamThatChangesItsSubjects(t *testing.T) {
	w := newWorld(t)
	w.createStream(nil)
	r := w.receiver(nil)
	w.addTrigger("orders", r.url, "")
	w.start()
	w.startTriggers()
	w.put("orders", bson.M{"_id": 1})
	r.want("orders", "insert 1")

	w.createStream(func(c *jetstream.StreamConfig) {
		c.SubjectTransform = &jetstream.SubjectTransformConfig{Source: "cdc.>", Destination: "other.>"}
	})
	w.put("stock", bson.M{"_id": 2})
	w.put("orders", bson.M{"_id": 3})
	// The trigger goes back to its mark, so the first job may come again, with the same id.
	for _, c := range r.await("orders", 2) {
		if c.key() != "1" && c.key() != "3" {
			t.Errorf("the trigger has fired for %s", c.key())
		}
	}
	if got := w.output("tail", "--no-follow", w.ns("orders")); strings.Count(got, `"insert"`) != 2 {
		t.Errorf("tail shows %s", got)
	}
}

func TestATriggerReportsAStreamThatWasMadeAgain(t *testing.T) {
	w := newWorld(t)
	r := w.receiver(nil)
	w.addTrigger("orders", r.url, "")
	w.start()
	w.startTriggers()
	w.put("orders", bson.M{"_id": 1})
	r.want("orders", "insert 1")
	w.must(w.nats.JS.DeleteStream(t.Context(), stream))
	w.put("orders", bson.M{"_id": 2})
	r.await("orders", 2)
	w.awaitTrigger("orders", func(s trigger.Status) bool {
		return len(s.Gaps) == 1 && s.Gaps[0].Reason == queue.ReasonQueueLost
	})
}

func TestOverlappingSubjectsAreNotCuredByTheOtherPipelinesStream(t *testing.T) {
	w := newWorld(t)
	w.start()
	w.keys["name"] += "second"
	w.keys["sink.nats.stream"] = "SECOND"
	const cause, fix = "the stream CHANGES already takes subjects under cdc", "a sink.nats.prefix of its own"
	w.spawn(w.command("check")).exits(1, cause, fix)
	w.launch().exits(1, cause, fix)
	w.keys["sink.nats.prefix"] = "second"
	w.start()
}
