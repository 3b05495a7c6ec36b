package e2e

import (
	"encoding/json"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"tailrace/checkpoint"
	"tailrace/internal/ops"
	"tailrace/test/testenv"
)

func (w *world) status() (status ops.Status) {
	w.Helper()
	w.must(json.Unmarshal([]byte(w.output("status", "--json")), &status))
	return status
}

func TestLagIsZeroWhenQuietAndGrowsWhenStalled(t *testing.T) {
	w := newWorld(t)
	running := w.start()
	standby := w.launch()
	standby.awaitState(true, "standby")
	w.insert("orders", 50)
	first := running.awaitStatus("no rate", func(s ops.Status) bool {
		return len(s.Collections) == 1 && s.Oplog != nil
	})
	publishing := first.Healthy && first.Instance.Leads && first.Sinks[0].State == ops.SinkPublishing
	if !publishing || first.Collections[0].Namespace != w.ns("orders") {
		t.Errorf("got %+v", first)
	}
	quiet := running.awaitStatus("no idle position", func(s ops.Status) bool {
		return s.Position.Sub(first.Position).Seconds() > 3
	})
	if quiet.LagSeconds != 0 {
		t.Errorf("a quiet stream has a lag of %g", quiet.LagSeconds)
	}

	w.limitStream(50)
	w.insert("orders", 1)
	stalled := func(s ops.Status) bool {
		sinkIsFull := s.Sinks[0].State == ops.SinkFailing && strings.Contains(s.Sinks[0].LastError, "is full")
		return s.LagSeconds > 4 && !s.Healthy && sinkIsFull
	}
	running.awaitStatus("not stalled", stalled)
	seen := standby.awaitStatus("not stalled", stalled)
	if seen.Instance.Leads || seen.Leader == nil || !stalled(w.status()) {
		t.Errorf("got %+v", seen)
	}
	running.awaitMetric("tailrace_lag_seconds", 4)
	running.awaitMetric(`tailrace_reopens_total{reason="sink"}`, 2)
	log := running.Log()
	if lines := strings.Count(log, `"level":"WARN"`) + strings.Count(log, `"level":"INFO"`); lines > 8 {
		t.Errorf("the log has %d lines", lines)
	}
	w.limitStream(-1)
	running.awaitStatus("not recovered", func(s ops.Status) bool {
		return s.LagSeconds == 0 && s.Healthy && s.Sinks[0].LastError != ""
	})

	standby.stop()
	running.stop()
	s := w.status()
	stopped := s.Leader == nil && !s.Healthy && s.State == "stopped"
	if !stopped || s.Position.IsZero() || s.Oplog.WindowSeconds == 0 {
		t.Errorf("got %+v", s)
	}
	testenv.Contains(t, w.output("status"), "needs attention", "left before the position would fall off")
}

func TestStatusAsksTheInstanceWhileMongoDBIsAway(t *testing.T) {
	w := newWorldWith(t, testenv.MongoOptions{})
	running := w.start()
	w.mongo.Kill()
	running.awaitState(false, "MongoDB")
	testenv.Contains(t, w.output("status", "--http-listen", running.http), "needs attention", "waiting: ")
	running.awaitMetric("tailrace_checkpoint_age_seconds", 2)
}

func TestMetrics(t *testing.T) {
	w := newWorld(t)
	w.useImages("whenAvailable", "off") // so that MongoDB splits the updates
	w.createWithImages("orders")
	running := w.start()
	w.put("orders", bson.M{"_id": 1})
	w.update("orders", 1, bson.M{"$set": bson.M{"text": megabytes(9, "a")}})
	w.rename("orders", "renamed")
	running.awaitMetric(`tailrace_gaps_total{reason="collection_replaced"}`, 1)
	w.put("renamed", bson.M{"_id": 2})
	w.update("renamed", 2, bson.M{"$set": bson.M{"text": megabytes(9, "a")}})
	for series, least := range map[string]float64{
		`tailrace_events_total{namespace="` + w.ns("orders") + `",operation="insert",sink="nats"}`: 1,
		`tailrace_oversized_events_total{sink="nats"}`:                                             2,
		`tailrace_published_bytes_total{sink="nats"}`:                                              27 << 20,
		`tailrace_publish_duration_seconds_count{sink="nats"}`:                                     2,
		`tailrace_gaps_open{reason="collection_replaced"}`:                                         1,
		`tailrace_sink_up{sink="nats"}`:                                                            1,
		"tailrace_reassembled_events_total":                                                        1,
		"tailrace_leader":                                                                          1,
		"tailrace_oplog_window_seconds":                                                            0,
	} {
		running.awaitMetric(series, least)
	}
	promtool := testenv.Command(testenv.Program(t, "promtool"), "check", "metrics")
	_, body := running.request("GET", "/metrics", "", "")
	promtool.Stdin = strings.NewReader(body)
	w.spawn(promtool).exits(0)
}

func TestThePostRoutes(t *testing.T) {
	w := newWorld(t)
	w.seed("orders", 10_001)
	running := w.start()
	expect := func(status int, method, path, token, body string) string {
		t.Helper()
		got, text := running.request(method, path, token, body)
		if got != status {
			t.Fatalf("%s %s gave %d %s, want %d", method, path, got, text, status)
		}
		return text
	}
	orders := `{"namespaces": ["` + w.ns("orders") + `"]`
	expect(403, "POST", "/snapshots", "", orders+"}")
	expect(404, "GET", "/debug/pprof/", "", "")
	running.stop()

	const token = "a token of some length"
	w.keys["http.token_file"] = w.write("token", "the token before this\n")
	w.keys["http.pprof"] = "true"
	w.keys["snapshot.rate"] = "100"
	running = w.start()
	w.write("token", token+"\n")
	expect(200, "GET", "/debug/pprof/heap", "", "")
	expect(401, "POST", "/snapshots", "", orders+"}")
	expect(401, "POST", "/snapshots", "the token before this", orders+"}")
	expect(405, "GET", "/snapshots", token, "")
	expect(400, "POST", "/snapshots", token, `{"namespace": "a.b"}`)
	expect(400, "POST", "/snapshots", token, `{"namespaces": ["a.b"]}`)
	expect(413, "POST", "/snapshots", token, `{"field": "`+megabytes(1, "a")[:200<<10]+`"}`)
	expect(409, "POST", "/snapshots", token, orders+"}")
	var job ops.SnapshotReport
	w.must(json.Unmarshal([]byte(expect(202, "POST", "/snapshots", token, orders+`, "yes": true}`)), &job))
	running.awaitMetric("tailrace_snapshot_done_documents", 1)
	running.awaitMetric("tailrace_snapshot_expected_documents", 10_001)
	expect(404, "POST", "/snapshots/nothing/cancel", token, "")
	expect(202, "POST", "/snapshots/"+job.ID+"/cancel", token, "")
	w.wantStory("orders", "snapshot_begin:requested snapshot snapshot_end:partial")

	w.rename("orders", "renamed")
	gap := w.wantGap(checkpoint.CollectionReplaced, true, "renamed")
	testenv.Contains(t, expect(200, "GET", "/gaps", "", ""), gap.ID)
	expect(404, "POST", "/gaps/nothing/resolve", token, "")
	expect(200, "POST", "/gaps/"+gap.ID+"/resolve", token, "")
	testenv.Contains(t, expect(200, "GET", "/gaps", "", ""), `{"gaps":[]}`)
	testenv.Contains(t, expect(200, "GET", "/gaps?all", "", ""), gap.ID, `"by":"http:127.0.0.1"`)
}

func TestTheBufferFitsTheMemoryLimit(t *testing.T) {
	w := newWorld(t)
	address := testenv.NewAddress(t)
	cmd := w.command("run", "--http-listen", address)
	cmd.Env = append(cmd.Env, "GOMEMLIMIT=160MiB")
	running := w.spawn(cmd)
	running.http = address
	running.awaitState(true, "streaming")
	if got := running.awaitMetric("tailrace_buffer_size_bytes", 1); got != 20<<20 {
		t.Errorf("the buffer is %g", got)
	}
}
