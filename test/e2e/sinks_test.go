package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"tailrace/internal/ops"
	"tailrace/pipeline/redact/redacttest"
	"tailrace/test/testenv"
)

func TestEachSinkGetsItsOwnView(t *testing.T) {
	w := newWorld(t)
	w.keys["redaction.key"] = redacttest.Key
	w.file += "[[collection]]\nname = '*.*'\nwatch = false\ndrop = ['**.password']\n"
	search := w.sinkOnNATS("search", `
[[sink.search.collection]]
name = "DB.orders"
mask = ["email"]
operations = ["insert", "delete"]`)
	analytics := w.sinkOnKafka("analytics", `format = "cloudevents"
[[sink.analytics.collection]]
name = "DB.*"
keys_only = true
[[sink.analytics.collection]]
name = "DB.stock"
format = "bson"`)
	w.start()
	w.put("orders", w.parse(`{'_id': 1, 'email': 'a@b', 'logins': [{'old': {'password': 'x', 'n': 1}}]}`))
	w.update("orders", 1, bson.M{"$set": bson.M{"n": 1}})
	w.put("stock", bson.M{"_id": 2})

	first := search.want(w.byField("fullDocument"), "insert {'_id':1,'email':'***','logins':[{'old':{'n':1}}]}")[0]
	byFormat := func(m message) string { return bySubjectAndOp(m) + " " + m.header.Get("Tailrace-Format") }
	second := analytics.want(byFormat,
		"DB.orders insert cloudevents", "DB.orders update cloudevents", "DB.stock insert bson")[0]
	w.wantSubjects("orders.insert", "orders.update", "stock.insert")
	for _, header := range []string{"Tailrace-Id", "Tailrace-Order"} {
		want := w.messages()[0].header.Get(header)
		if want == "" || first.header.Get(header) != want || second.header.Get(header) != want {
			t.Errorf("%s differs between the sinks", header)
		}
	}
	testenv.Contains(t, string(w.messages()[0].body), `"a@b"`)

	testenv.Contains(t, w.output("tail", "--sink", "search", "--no-follow"), `"email":"***"`)
	testenv.Contains(t, w.output("verify", w.ns("orders"), "--sink", "analytics"), "agrees")
	w.spawn(w.command("verify", w.ns("stock"), "--sink", "search")).exits(2, "the sink search does not get")
	testenv.Contains(t, w.output("check", "--explain", "--sample", "1"),
		"search."+w.ns("orders.{op}"), `mask = ["email"]`, "orders on the sink search, as it would be published")
}

func TestAKeyThatASinkHidesIsInNoLogOrRecord(t *testing.T) {
	w := routedWorld(t)
	w.keys["redaction.key"] = strings.Repeat("k", 32)
	w.sinkOnNATS("s", "on_too_large = 'stop'\n[[sink.s.collection]]\nname = 'DB.orders'\nhash = ['_id']")
	running := w.start()
	w.put("orders", bson.M{"_id": "alice@example.com", "text": megabytes(2, " ")})
	running.exits(1)
	shown := running.Log() + w.output("skip", "--yes") + fmt.Sprint(w.record().Poisons)
	if testenv.Contains(t, shown, `with the key {"_id":`); strings.Contains(shown, "alice") {
		t.Errorf("the id is in %s", shown)
	}
}

// Each sink hides one canary and routes by the hash of another. The one that it does not hide shows that it is
// searched.
func TestNoSinkHasWhatItHides(t *testing.T) {
	const routed, id, shown = "CANARY00000003", "CANARY00000004", "CANARY00000005"
	w := newWorld(t)
	w.keys["redaction.key"] = redacttest.Key
	w.useImages("required", "required")
	w.createWithImages("orders")
	w.copy("orders")
	const shape = "key = '{doc.email}'\nheaders = { who = '{doc.email}/{id}' }\ntransactions = true\n"
	hiding := func(name, rule string) string {
		return "\n[[sink." + name + ".collection]]\nname = 'DB.orders'\nhash = ['email', '_id']\n" + rule
	}
	hidden := map[namedSink]string{
		w.sinkOnNATS("a", shape+"subject = '{prefix}.{doc.email}.{id}'"+hiding("a", "drop = ['**.one']")): secret,
		w.sinkOnKafka("b", shape+"topic = '{prefix}.{doc.email}'"+hiding("b", "mask = ['deep.*.two']")):   otherSecret,
	}
	document := func(id string) bson.M {
		return bson.M{"_id": id, "email": routed, "deep": bson.M{"er": bson.M{"one": secret, "two": otherSecret}}}
	}
	w.put("orders", document(id+"row"))
	w.start()
	w.awaitSnapshots()
	w.put("orders", document(id))
	w.update("orders", id, bson.M{"$set": bson.M{"deep.er.one": secret + "!", "deep.er.two": otherSecret + "!"}})
	w.update("orders", id, bson.M{"$set": bson.M{"email": routed + "!"}})
	w.remove("orders", id)
	w.put("orders", bson.M{"_id": 1, "email": routed, "last": shown})
	w.awaitCheckpoint()
	for sink, own := range hidden {
		everything := sink.everything()
		w.wantHidden(sink.name, everything, own, routed, id)
		if found := canariesIn(everything); len(found) != 2 || !found[shown] {
			t.Errorf("%s has %v", sink.name, found)
		}
		w.spawn(w.command("verify", w.ns("orders"), "--sink", sink.name)).exits(0, "agrees")
	}
}

func (i *instance) awaitCursors(count int) {
	i.w.Helper()
	i.awaitStatus("the cursors", func(s ops.Status) bool {
		failing := func(k ops.SinkStatus) bool { return k.State == ops.SinkFailing }
		return s.Cursors == count && !slices.ContainsFunc(s.Sinks, failing)
	})
}

func TestSinksComeAndGoByReload(t *testing.T) {
	w := newWorld(t)
	w.copy("orders")
	w.seed("orders", 2)
	alone := w.file
	_, reload := w.reloadable()
	w.wantStory("orders", firstCopy)
	copied := []string{"snapshot_begin", "snapshot", "snapshot", "snapshot_end"}

	added := w.sinkOnNATS("added", "")
	reload(w.file, "applied")
	added.want(byOp, copied...)
	w.output("snapshot", w.ns("orders"), "--sink", "added")
	added.want(byOp, slices.Concat(copied, copied)...)
	w.spawn(w.command("snapshot", w.ns("orders"), "--sink", "adde")).exits(2, "adde")

	reload(w.file+"[[sink.added.collection]]\nname = 'DB.orders'\noperations = ['delete']", "applied")
	w.update("orders", 0, bson.M{"$set": bson.M{"n": 7}})
	w.remove("orders", 0)
	all := slices.Concat(copied, copied, []string{"delete"})
	added.want(byOp, all...)

	reload(alone, "applied")
	w.remove("orders", 1)
	w.wantStory("orders", firstCopy+" update delete")
	w.awaitCheckpoint()
	added.want(byOp, all...)
}

func TestAFaultThatNeedsAPersonStopsOnlyItsSink(t *testing.T) {
	w := newWorld(t)
	strict := w.sinkOnNATS("strict", "on_too_large = 'stop'")
	running := w.start()
	w.put("orders", bson.M{"text": megabytes(2, "x")})
	w.insert("orders", 1)
	w.wantExactly(w.oracle())
	running.awaitMetric(`tailrace_sink_stopped{sink="strict"}`, 1)
	running.awaitState(true, "strict")

	w.output("skip", "--sink", "strict", "--yes")
	strict.want(byOp, "gap", "insert")
	w.wantStory("orders", "insert")
}

func TestTwoSinksThatReachOnePlaceByDifferentAddresses(t *testing.T) {
	w := newWorld(t)
	w.keys["sink.twin.type"] = "nats"
	w.keys["sink.twin.url"] = "nats://" + testenv.NewProxy(t, w.nats.Address).Address
	w.keys["sink.twin.stream"] = stream
	w.keys["sink.twin.prefix"] = "cdc"
	w.keys["sink.twin.delivery"] = deliveryOfNATS()
	running := w.launch()
	running.awaitLog("both write to")
	w.insert("orders", 10)
	w.wantExactly(w.oracle())
}
