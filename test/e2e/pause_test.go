package e2e

import (
	"net/http"
	"testing"

	"tailrace/internal/ops"
	"tailrace/test/testenv"
)

func TestAPauseByCommandOutlastsARestart(t *testing.T) {
	t.Parallel()
	for name, create := range map[string]func(*testing.T) *world{"NATS": newWorld, "Kafka": kafkaWorld} {
		t.Run(name, func(t *testing.T) {
			w := create(t)
			running := w.start()
			stop := w.mixedWrites()
			w.awaitSequence(50)
			w.spawn(w.command("pause", "--sink", "nothing")).exits(2, `no sink "nothing"`)
			testenv.Contains(t, w.output("pause"), "Paused: ", "The oplog will last for about")
			published := len(w.published())
			running.Kill()
			running = w.launch()
			running.awaitState(true, "paused")
			running.awaitStatus("no lag", func(s ops.Status) bool {
				return s.LagSeconds > 2 && !s.Healthy && s.Sinks[0].State == ops.SinkPaused &&
					s.Sinks[0].TimeLeftSeconds != nil
			})
			stop()
			if now := len(w.published()); now != published {
				t.Errorf("%d messages were published during the pause", now-published)
			}
			testenv.Contains(t, w.output("status"), "was paused by", "left in the oplog, paused since")
			testenv.Contains(t, w.output("resume"), "Resumed: ", "No sink is paused")
			w.wantAllAsPromised()
			testenv.Contains(t, w.output("gaps", "--all"), "pause all sinks", "resume all sinks")
		})
	}
}

func TestOneSinkIsPausedOverHTTP(t *testing.T) {
	w := newWorld(t)
	const token = "a token of some length"
	w.keys["http.token"] = token
	search := w.sinkOnNATS("search", "")
	running := w.start()
	post := func(want int, path, token, body string) string {
		t.Helper()
		got, text := running.request(http.MethodPost, path, token, body)
		if got != want {
			t.Fatalf("%s gave %d %s, want %d", path, got, text, want)
		}
		return text
	}
	post(401, "/pause", "", "")
	post(400, "/pause?sink=search", token, "")
	post(400, "/pause", token, `{"sink": "search"}`)
	post(400, "/sinks/nothing/pause", token, "")
	testenv.Contains(t, post(200, "/sinks/search/pause", token, ""), `"paused":["search"]`)
	running.awaitMetric(`tailrace_sink_paused{sink="search"}`, 1)
	w.insert("orders", 2)
	w.wantExactly(w.oracle())
	search.want(byOp)
	testenv.Contains(t, post(200, "/resume", token, ""), `"paused":[]`)
	search.want(byOp, "insert", "insert")
	running.awaitStatus("not as before", func(s ops.Status) bool { return s.Healthy && s.Cursors == 1 })
}
