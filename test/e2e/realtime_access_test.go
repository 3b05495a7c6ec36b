package e2e

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"
	"github.com/twmb/franz-go/pkg/kadm"
	"go.mongodb.org/mongo-driver/v2/bson"

	"tailrace/test/testenv"
)

func TestATokenMustRestrictTheRequiredScope(t *testing.T) {
	w := realtimeWorld(t)
	w.file += "[realtime]\n"
	open := w.file
	w.start()
	g := gateway{address: testenv.NewAddress(t)}
	var reload func(file, result string)
	g.instance, reload = w.serveReloadable("realtime", "--listen", g.address)
	g.awaitLog("required_scope is not set")
	everyone, one := g.open(w.token(`{}`, ""), ""), g.open(w.token(`{"tenant": "a"}`, ""), `{"deletedAt": null}`)

	reload(open+"required_scope = ['*']", "refused")
	reload(open+"required_scope = ['tenant']", "applied")
	everyone.want("end refused")
	for _, grant := range []string{`{}`, `{"tenant": null}`, `{"tenant": ["a", null]}`, `{"status": "open"}`} {
		g.wantStatus(403, url.Values{"token": {w.token(grant, "")}})
	}
	w.put("orders", bson.M{"_id": 1, "tenant": "a"})
	w.update("orders", 1, bson.M{"$set": bson.M{"deletedAt": time.Now()}})
	one.await(func() error {
		if len(one.events) != 2 || one.events[0].data.Order == "" ||
			one.events[0].data.Order >= one.events[1].data.Order {
			return fmt.Errorf("got %v", one.events)
		}
		return nil
	})
	one.want("insert 1", "leave 1")
	g.awaitMetric("tailrace_realtime_subscriptions_checked_total", 2)

	// Other limits need other hubs, so the clients resume.
	reload(open+"required_scope = ['tenant']\nmax_streams = 5", "applied")
	one.reading.Wait()
	w.put("orders", bson.M{"_id": 2, "tenant": "a"})
	one.connect(g)
	one.want("insert 2")
	w.rename("orders", "old")
	one.want("reset rename")
	g.awaitMetric(`tailrace_realtime_resets_total{reason="rename"}`, 1)
}

func TestRevokingByListsAndFields(t *testing.T) {
	eachBroker(t, func(w *world) {
		w.forRealtime().createWithImages("members")
		w.keys["realtime.remember_revocations"] = "1ms"
		w.file += `[[realtime.revoke]]
collection = "DB.sessions"
claim = "sid"
[[realtime.revoke]]
collection = "DB.organisations"
claim = "orgs"
[[realtime.revoke]]
collection = "DB.members"
claim = "sub"
field = "user"`
		w.put("members", bson.M{"_id": 1, "user": "leaver"})
		w.put("organisations", bson.M{"_id": 2})
		w.put("sessions", bson.M{"_id": "refresher"})
		w.start()
		g := w.startRealtime()
		tokenOf := func(user, more string) string {
			return w.token(`{}`, fmt.Sprintf(`, "sub": %q, "sid": %[1]q, "orgs": []%s`, user, more))
		}
		hourOld := fmt.Sprint(`, "iat": `, time.Now().Add(-time.Hour).Unix())
		tokens := []string{
			tokenOf("leaver", hourOld),
			tokenOf("joiner", ""),
			tokenOf("of two", `, "orgs": [1, 2]`),
			tokenOf("refresher", ""),
		}
		var revoked []*browser
		for _, token := range tokens {
			revoked = append(revoked, g.open(token, ""))
		}
		other := g.open(tokenOf("other", hourOld), "")

		w.remove("members", 1)
		w.put("members", bson.M{"_id": 2, "user": "joiner"})
		w.update("organisations", 2, bson.M{"$set": bson.M{"plan": "none"}})
		w.update("sessions", "refresher", bson.M{"$set": bson.M{"n": 1}})
		refreshed := tokenOf("refresher", fmt.Sprint(`, "iat": `, time.Now().Unix()))
		for _, b := range revoked {
			b.want("end revoked")
		}
		w.put("orders", bson.M{"_id": 1})
		other.want("insert 1")
		for _, instance := range []gateway{g, w.startRealtime()} {
			instance.wantStatus(200, url.Values{"token": {refreshed}})
			for _, token := range tokens {
				instance.wantStatus(401, url.Values{"token": {token}})
			}
		}

		// Once the broker has forgotten a revocation, no token from before that is let in.
		w.expireAll("members")
		if w.kafka != nil {
			_, err := w.kafka.Admin.AlterTopicConfigs(
				w.Context(),
				[]kadm.AlterConfig{{Name: "retention.ms", Value: new("60000")}},
				w.ns(w.ns("members")),
			)
			w.must(err)
		}
		testenv.Eventually(w, func() error {
			response := w.startRealtime().get(url.Values{"token": {tokens[0]}})
			defer response.Body.Close()
			if response.StatusCode != http.StatusUnauthorized {
				return errors.New(response.Status)
			}
			return nil
		})
	})
}

func TestANewTokenIsLetInWhereKafkaPromisesNoRetention(t *testing.T) {
	w := kafkaWorld(t).forRealtime()
	delete(w.keys, "sink.kafka.topic")
	w.file += "[[realtime.revoke]]\ncollection = 'DB.sessions'\nclaim = 'sid'\n"
	w.start()
	w.put("sessions", bson.M{"_id": "old"})
	w.awaitSequence(1)
	w.expireAll("sessions")
	bySize := []kadm.AlterConfig{{Name: "retention.bytes", Value: new("1073741824")}}
	_, err := w.kafka.Admin.AlterTopicConfigs(w.Context(), bySize, w.ns(w.ns("sessions")))
	w.must(err)
	g := w.startRealtime()
	status := func() error {
		token := w.token(`{}`, fmt.Sprintf(`, "sid": "new", "iat": %.3f`, float64(time.Now().UnixMilli()-200)/1000))
		response := g.get(url.Values{"token": {token}})
		defer response.Body.Close()
		if response.StatusCode != http.StatusOK {
			return errors.New(response.Status)
		}
		return nil
	}
	testenv.Eventually(w, status)
}

func TestAReloadWhileTheKeysAreAwayEndsNoStream(t *testing.T) {
	w := realtimeWorld(t)
	keySet, private := w.serveKeySet(func() string { return "k" })
	open := w.file + "[realtime]\njwks_url = '" + keySet.URL
	w.file = open + "'"
	w.start()
	g := gateway{address: testenv.NewAddress(t)}
	var reload func(file, result string)
	g.instance, reload = w.serveReloadable("realtime", "--listen", g.address)
	g.awaitState(true, "serving")
	b := g.open(w.signed(jwt.SigningMethodEdDSA, private, "k", ""), "")
	keySet.Close()
	reload(open+"'\nheartbeat = '20s'", "applied")
	reload(open+"/other'", "refused")
	w.put("orders", bson.M{"_id": 1})
	b.want("insert 1")
}

func TestAClientThatResumesGetsTheResetThatItIsOwed(t *testing.T) {
	w := realtimeWorld(t)
	w.setImages("orders", false)
	w.put("orders", bson.M{"_id": 1, "tenant": "a"})
	w.start()
	b := w.startRealtime().open(w.token(`{"tenant": "a"}`, ""), "")
	w.remove("orders", 1)
	w.put("orders", bson.M{"_id": 2, "tenant": "a"})
	b.await(func() error { // the clock's reset may come at any time
		if !strings.Contains(fmt.Sprint(b.events), "insert") {
			return errors.New("no insert")
		}
		return nil
	})
	b.disconnect()
	b.events = nil
	b.connect(w.startRealtime())
	b.want("reset image_missing")
}

func TestASlowKeySetAndAnIssuerWhoseClockIsAhead(t *testing.T) {
	w := realtimeWorld(t)
	var rotated atomic.Bool
	keySet, private := w.serveKeySet(func() string {
		if !rotated.Load() {
			return "old"
		}
		time.Sleep(1300 * time.Millisecond)
		return "new"
	})
	w.keys["realtime.jwks_url"] = keySet.URL
	w.start()
	g := w.startRealtime()
	rotated.Store(true)
	text := w.signed(jwt.SigningMethodEdDSA, private, "new", fmt.Sprint(`, "nbf": `, time.Now().Unix()+10))
	var clients sync.WaitGroup
	for range 20 {
		clients.Go(func() { g.wantStatus(200, url.Values{"token": {text}}) })
	}
	clients.Wait()
}

func TestCheckAndProvisionSeeToTheImagesThatAConsumerNeeds(t *testing.T) {
	w := realtimeWorld(t)
	w.setImages("orders", false)
	w.keys["realtime.required_scope"] = "tenant"
	const lack = "realtime needs the images of"
	w.spawn(w.command("check")).exits(1, lack)
	running := w.start()
	running.awaitLog(lack)
	w.output("provision", "--yes")
	w.output("check")

	w.watch("orders")
	w.file += "[[realtime.revoke]]\ncollection = 'DB.sessions'\nclaim = 'sid'\n"
	w.addTriggerOn("ordres", "misspelt", "http://"+testenv.NewAddress(t), "")
	w.spawn(w.command("check")).exits(1, `sessions" is not watched`, `ordres" is not watched`)
	w.spawn(w.command("realtime")).exits(2, `sessions" is not watched`)
	w.startTriggers().awaitLog("is not watched")
	w.launch().awaitLog("is not watched")
}
