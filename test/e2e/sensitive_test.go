package e2e

import (
	"strings"
	"testing"

	"tailrace/internal/ops"
	"tailrace/internal/wire"
	"tailrace/test/testenv"
)

func TestCheckStrictFailsUntilEachSensitiveFieldHasARuleOrIsReviewed(t *testing.T) {
	w := newWorld(t)
	w.file = `collection = [{name = "DB.orders"}]`
	w.put("orders",
		w.parse(`{'_id': 1, 'by': 'Ada Lovelace', 'from': '192.0.2.1', 'to': '12 Main St', 'call': '+14155550123'}`))
	w.output("provision", "--yes")
	w.output("check", "--sample", "1")
	w.spawn(w.command("check", "--sample", "1", "--strict")).
		exits(1, "--strict allows no warning", "a person's name", "an IP address", "a postal address", "a phone number")
	w.file = `collection = [{name = "DB.orders", drop = ["by", "from"], mask = ["call"], reviewed = ["to"]}]`
	check := []string{"check", "--sample", "1", "--strict", "--ignore", "one member", "--ignore", "the oplog holds"}
	w.spawn(w.command(check...)).exits(1, "has one replica")
	w.output(append(check, "--ignore", "one replica")...)
}

func TestANewSensitiveFieldIsReportedOnceWithoutItsValue(t *testing.T) {
	w := newWorld(t)
	running, reload := w.serveReloadable("run")
	w.put("orders", w.parse(`{'_id': 1, 'total': 3}`))
	for range 3 {
		w.put("orders", w.parse(`{'contact': {'reach': 'ada@example.com'}}`))
	}
	w.update("orders", 1, w.parse(`{'$set': {'apiKey': 'SECRET'}}`))
	running.awaitMetric("tailrace_sensitive_fields", 2)
	log := running.Log()
	testenv.Contains(t, log, `"field":"contact.reach","may_be":"an email address"`, `"field":"apiKey"`)
	if strings.Count(log, "looks sensitive") != 2 || strings.Contains(log, "ada@") || strings.Contains(log, secret) {
		t.Errorf("the log is %s", log)
	}

	reload(w.file+"drop = ['apiKey']\n", "applied")
	w.put("orders", w.parse(`{'apiKey': 'SECRET', 'contact': {'reach': 'ada@example.com'}}`))
	running.awaitStatus("the field with a rule still counts", func(s ops.Status) bool {
		return s.Healthy && s.SensitiveFields.Count == 1 &&
			s.SensitiveFields.First[0] == w.ns("orders")+": contact.reach"
	})
	if strings.Count(running.Log(), "looks sensitive") != 2 {
		t.Error("a field is reported again")
	}
}

func TestANewKeyShowsInMessagesAndNamesTheCopyToMake(t *testing.T) {
	w := newWorld(t)
	w.file = `collection = [{name = "DB.users", hash = ["email"]}, {name = "DB.orders"}]`
	first, second := strings.Repeat("1", 32), strings.Repeat("2", 32)
	w.keys["redaction.key"] = first
	running := w.start()
	w.put("users", w.parse(`{'_id': 1, 'email': 'a'}`))
	w.put("orders", w.parse(`{'_id': 1}`))
	w.awaitSequence(2)
	running.stop()

	w.keys["redaction.key"], w.keys["redaction.previous_keys"] = second, first
	command := "tailrace snapshot " + w.ns("users")
	for range 2 { // it outlasts a restart
		running.Kill()
		running = w.start()
		running.awaitLog(`"copy":"` + command + `"`)
	}
	running.awaitMetric(`tailrace_sink_stale_hashes{sink="nats"}`, 1)
	testenv.Contains(t, w.output("status"), "needs attention", "redaction.key has changed", command)
	newKey := w.status().StaleHashes[0].Key
	w.output("snapshot", w.ns("users"))
	running.awaitStatus("the copy has not helped", func(s ops.Status) bool { return s.Healthy })

	var keys []string
	for _, m := range w.messages() {
		keys = append(keys, m.header.Get(wire.HeaderHashKey))
	}
	if len(keys) != 5 || keys[0] == "" || keys[0] == newKey || keys[1] != "" || keys[3] != newKey {
		t.Errorf("the messages name the keys %q, and the new one is %s", keys, newKey)
	}

	running.stop()
	w.keys["redaction.key"], w.keys["redaction.previous_keys"] = first, second
	running = w.start()
	w.output("snapshot", "--cancel", w.status().StaleHashes[0].ID)
	running.awaitStatus("it is not dismissed", func(s ops.Status) bool { return s.Healthy })
}
