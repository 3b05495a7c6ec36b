package e2e

import (
	"testing"

	"tailrace/internal/trigger"
)

// No message and no catalog shows that orders existed. Its readers must still hear of the gap, and those of a
// collection that the gap names must not hear of it twice.
func TestReadersHearOfAGapThatTookTheirWholeCollection(t *testing.T) {
	eachBroker(t, func(w *world) {
		w.forRealtime()
		w.createWithImages("stock")
		r := w.receiver(nil)
		w.addTriggerOn("orders", "orders", r.url, "")
		w.addTriggerOn("stock", "stock", r.url, "")
		running := w.start()
		w.startTriggers()
		g := w.startRealtime()
		live, away := g.open(w.token(`{}`, ""), ""), g.open(w.token(`{}`, ""), "")
		away.disconnect()
		running.stop()

		w.insert("orders", 1)
		w.must(w.db.Collection("orders").Drop(w.Context()))
		w.output("reset", "--to", "now", "--yes")
		w.start()
		w.seed("stock", 1)
		r.await("stock", 1)

		live.want("reset gap")
		away.connect(g)
		away.want("reset gap")
		for _, name := range []string{"orders", "stock"} {
			w.awaitTrigger(name, func(s trigger.Status) bool { return len(s.Gaps) == 1 && s.Backlog == 0 })
		}
	})
}
