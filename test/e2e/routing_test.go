package e2e

import (
	"fmt"
	"hash/crc32"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"tailrace/test/testenv"
)

// routedWorld has exact images of orders, and no sink yet.
func routedWorld(t *testing.T) *world {
	t.Helper()
	w := sinklessWorld(t)
	w.useImages("required", "required")
	w.createWithImages("orders")
	return w
}

func TestAValueStaysTextOnBothBrokers(t *testing.T) {
	w := routedWorld(t)
	const shape = "headers = { tenant = '{doc.tenant}' }\nkey = '{doc.tenant}'\n"
	onNATS := w.sinkOnNATS("n", shape+"subject = '{prefix}.{doc.tenant}.{id}'")
	onKafka := w.sinkOnKafka("k", shape+"topic = '{prefix}.{doc.tenant}'")
	w.start()
	for id, tenant := range []any{"a.b", "> *", "x\r\nNats-Rollup: all", "_tailrace", "_all", 7, bson.A{"a"}} {
		w.put("orders", bson.M{"_id": id, "tenant": tenant})
	}
	w.must(w.db.Collection("orders").Drop(t.Context()))

	onNATS.want(func(m message) string { return m.subject + " " + m.header.Get("tenant") },
		"a%2Eb.0 a.b", "%3E%20%2A.1 > *", "x%0D%0ANats-Rollup%3A%20all.2 x%0D%0ANats-Rollup: all",
		"%5Ftailrace.3 _tailrace", "%5Fall.4 _all", "7.5 7", "_none.6 _none", "_all._all _all")
	hash := regexp.MustCompile(`-[0-9a-f]{16}$`)
	onKafka.want(func(m message) string {
		if byOp(m) == "drop" {
			return bySubjectAndOp(m)
		}
		return hash.ReplaceAllString(m.subject, "#") + " " + m.header.Get("Key")
	},
		"---# > *", "-all# _all", "-tailrace# _tailrace", "7 7", "_none _none", "_tailrace.DB drop", "a-b# a.b",
		"x--Nats-Rollup--all# x\r\nNats-Rollup: all")
}

func TestTheToolsFollowADocumentThatMoves(t *testing.T) {
	for name, add := range map[string]func(*world) namedSink{
		"nats":  func(w *world) namedSink { return w.sinkOnNATS("s", "subject = '{prefix}.{doc.tenant}'") },
		"kafka": func(w *world) namedSink { return w.sinkOnKafka("s", "topic = '{prefix}.{doc.tenant}'") },
	} {
		t.Run(name, func(t *testing.T) {
			w := routedWorld(t)
			sink := add(w)
			hooks := w.receiver(nil)
			w.addTrigger("all", hooks.url, `on = ["insert", "update", "leave", "gap"]`)
			testenv.Contains(t, w.output("provision", "--yes"), sink.name)
			running := w.start()
			w.startTriggers()
			w.put("orders", bson.M{"_id": 1, "tenant": "a"})
			w.update("orders", 1, bson.M{"$set": bson.M{"tenant": "b"}})
			sink.want(bySubjectAndOp, "a insert", "a leave", "b update")
			w.wantAgreement()
			if got := strings.Count(w.output("tail", w.ns("orders"), "--no-follow"), "\n"); got != 3 {
				t.Errorf("tail shows %d messages", got)
			}

			// It moves in a gap, so its old tenant keeps it.
			w.awaitCheckpoint()
			running.stop()
			w.update("orders", 1, bson.M{"$set": bson.M{"tenant": "c"}})
			w.output("reset", "--to", "now", "--yes")
			w.start()
			hooks.want("all", "insert 1", "leave 1", "update 1", "gap ")
			if got := w.verify(0, "--repair"); got.Missing != 1 || got.Extra != 1 {
				t.Errorf("got %+v", got)
			}
			w.wantAgreement()
		})
	}
}

func TestRealtimeReadsASinkThatRoutesByContent(t *testing.T) {
	w := realtimeWorld(t)
	w.keys["realtime.sink"] = "s"
	w.sinkOnNATS("s", "subject = '{prefix}.{doc.tenant}'")
	w.start()
	g := w.startRealtime()
	open := func(tenant string) *browser { return g.open(w.token(`{"tenant": "`+tenant+`"}`, ""), "") }
	a, b, c := open("a"), open("b"), open("c")
	w.put("orders", bson.M{"_id": 1, "tenant": "a"})
	w.update("orders", 1, bson.M{"$set": bson.M{"tenant": "b"}})
	w.put("orders", bson.M{"_id": 2, "tenant": "c"})
	w.put("orders", bson.M{"_id": 3, "tenant": "a"})
	a.want("insert 1", "leave 1", "insert 3")
	b.want("enter 1")
	c.want("insert 2")
}

func TestAMoveIsNothingToRealtimesOtherTenants(t *testing.T) {
	w := realtimeWorld(t)
	w.keys["realtime.sink"] = "s"
	w.sinkOnNATS("s", "subject = '{prefix}.{doc.status}'")
	w.start()
	g := w.startRealtime()
	a, b := g.open(w.token(`{"tenant": "a"}`, ""), ""), g.open(w.token(`{"tenant": "b"}`, ""), "")
	w.put("orders", bson.M{"_id": 1, "tenant": "a", "status": "new"})
	w.update("orders", 1, bson.M{"$set": bson.M{"status": "paid"}})
	w.put("orders", bson.M{"_id": 2, "tenant": "b"})
	a.want("insert 1", "update 1")
	b.want("insert 2")
}

func TestCheckNamesWhatASinkHasMisspelt(t *testing.T) {
	w := routedWorld(t)
	w.sinkOnNATS("s", "subject = '{prefix}.{doc.tennant}'\n"+
		"[[sink.s.collection]]\nname = 'DB.Orders'\nwatch = false\nmask = ['tenant']")
	w.file += "[[collection]]\nname = '" + w.ns("*") + "'\n"
	w.put("orders", bson.M{"_id": 1, "tenant": "a"})
	testenv.Contains(t, w.output("check", "--sample", "1"),
		"differs only by letter case", "{doc.tennant} matched nothing")
}

func TestPartitionsKeepADocumentOnOneSubject(t *testing.T) {
	w := newWorld(t)
	sink := w.sinkOnNATS("s", "subject = '{prefix}.{partition}'\npartitions = 4\nkey = '{id}'")
	w.start()
	w.seed("orders", 20)
	var want []string
	for id := range 20 {
		w.remove("orders", id)
		want = append(want, fmt.Sprint(crc32.ChecksumIEEE([]byte(strconv.Itoa(id)))%4))
	}
	sink.want(bySubject, slices.Concat(want, want)...)
}

func TestTopicsFromDocumentsAreBounded(t *testing.T) {
	w := routedWorld(t)
	sink := w.sinkOnKafka("s", "topic = '{prefix}.{doc.tenant}'\nmax_topics = 2")
	running := w.start()
	for _, tenant := range []string{"a", "b", "c", "a"} {
		w.put("orders", bson.M{"tenant": tenant})
	}
	running.exits(1, "raise sink.s.max_topics")
	w.launch().exits(1, "raise sink.s.max_topics")
	w.keys["sink.s.max_topics"] = "3"
	w.start()
	sink.want(bySubject, "a", "a", "b", "c")
}

func TestARouteThatADeleteWouldNotShowIsRefused(t *testing.T) {
	w := newWorld(t)
	sink := w.sinkOnNATS("s", "subject = '{prefix}.{doc.tenant}'")
	for _, command := range []string{"check", "run"} {
		w.spawn(w.command(command)).exits(1, "{doc.tenant} needs exact images")
	}
	w.file += "[[sink.s.collection]]\nname = 'DB.*'\noperations = ['insert']"
	w.start()
	w.put("orders", bson.M{"tenant": "a"})
	sink.want(bySubject, "a")
}

func routeByTheShardKey(w *world) {
	w.watch("orders")
	w.shardByRegion()
	w.sinkOnNATS("other", "subject = '{prefix}.{doc.tenant}'")
	w.launch().exits(1, "{doc.tenant} needs exact images")

	w.watch("orders")
	sink := w.sinkOnNATS("s", "subject = '{prefix}.{doc.region}'")
	w.start()
	w.put("orders", bson.M{"_id": 1, "region": "eu"})
	_, err := w.db.Collection("orders").UpdateOne(w.Context(), bson.M{"_id": 1, "region": "eu"},
		bson.M{"$set": inRegion("uk")})
	w.must(err)
	w.remove("orders", 1)
	arrival := sink.want(bySubjectAndOp, "eu insert", "eu leave", "uk update", "uk delete")[2]
	if strings.Contains(string(arrival.body), `"eu"`) {
		w.Errorf("the new region is told of the old one: %s", arrival.body)
	}
}
