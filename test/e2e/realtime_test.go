package e2e

import (
	"crypto/ed25519"
	"fmt"
	"math/rand/v2"
	"net/url"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"
	"github.com/nats-io/nats.go/jetstream"
	"go.mongodb.org/mongo-driver/v2/bson"

	"tailrace/pipeline/redact/redacttest"
	"tailrace/test/testenv"
)

func TestDocumentsEnterAndLeaveAView(t *testing.T) {
	w := realtimeWorld(t)
	w.keys["realtime.heartbeat"] = "50ms"
	w.start()
	g := w.startRealtime()
	open := g.open(w.token(`{"tenant": "a"}`, ""), `{"status": ["open", "new"]}`)
	a := g.open(w.token(`{"tenant": "a"}`, ""), "")
	b := g.open(w.token(`{"tenant": ["b", 7]}`, ""), "")
	set := func(id int, fields string) { w.update("orders", id, w.parse(`{'$set': `+fields+`}`)) }
	w.put("orders", w.parse(`{'_id': 1, 'tenant': 'a', 'status': 'open'}`))
	w.put("orders", w.parse(`{'_id': 2, 'tenant': '7'}`))
	w.put("orders", w.parse(`{'_id': 3, 'tenant': ['c', 7.0]}`))
	set(1, `{'status': 'paid'}`)
	set(1, `{'status': 'new'}`)
	set(1, `{'text': '`+megabytes(2, "a")+`'}`)
	open.want("insert 1", "leave 1", "enter 1", "update 1")
	a.want("insert 1", "update 1", "update 1", "update 1")
	set(1, `{'tenant': 'b', 'text': 'SECRET'}`)
	w.remove("orders", 1)
	w.snapshot(w.ns("orders"))
	w.put("orders", w.parse(`{'_id': 4, 'tenant': 'a', 'status': 'open'}`))
	b.want("insert 3", "enter 1", "delete 1")
	a.await(func() error {
		if len(a.events) == 0 || strings.Contains(a.events[0].raw, secret) || a.beats == 0 {
			return fmt.Errorf("got %v and %d heartbeats", a.events, a.beats)
		}
		return nil
	})
	a.want("leave 1", "insert 4")
	open.want("leave 1", "insert 4")
	if consumers := w.stream().CachedInfo().State.Consumers; consumers != 1 {
		t.Errorf("three streams have %d subscriptions", consumers)
	}

	// Without images, a delete still reaches those who were sent the document, and nobody else.
	w.setImages("orders", false)
	w.remove("orders", 4)
	a.want("delete 4")
	w.output("reset", "--to", "now", "--yes")
	b.want("reset gap")
	for _, client := range []*browser{open, a, b} {
		client.disconnect()
	}
	testenv.Eventually(t, func() error {
		if consumers := w.stream().CachedInfo().State.Consumers; consumers != 0 {
			return fmt.Errorf("%d subscriptions are left", consumers)
		}
		return nil
	})
}

func TestRealtimeDeniesByDefault(t *testing.T) {
	w := realtimeWorld(t)
	w.keys["realtime.origins"] = "https://app.example.com"
	w.keys["realtime.audience"] = "app"
	w.keys["realtime.max_streams"] = "3"
	w.start()
	g := w.startRealtime()
	const aud = `, "aud": "app"`
	good := w.token(`{"tenant": "a"}`, aud)
	forged, _ := jwt.NewWithClaims(jwt.SigningMethodHS256, w.claims(`{}`, aud)).SignedString([]byte("another secret"))
	unsigned, _ := jwt.NewWithClaims(jwt.SigningMethodNone, w.claims(`{}`, aud)).
		SignedString(jwt.UnsafeAllowNoneSignatureType)
	noAudience := w.token(`{}`, "")
	expired := w.token(`{}`, aud+`, "exp": 5`)
	endless := w.token(`{}`, aud+`, "exp": null`)
	for _, bad := range []string{"", "x", forged, unsigned, noAudience, expired, endless} {
		g.wantStatus(401, url.Values{"token": {bad}})
	}
	for _, grant := range []string{`null`, `true`, `{"tenant": []}`, `{"tenant": {"$ne": "b"}}`} {
		g.wantStatus(403, url.Values{"token": {w.token(grant, aud)}})
	}
	everything := w.token(`{}`, aud+`, "tailrace": {"*.*": {}}`)
	g.wantStatus(403, url.Values{"token": {everything}, "collection": {w.ns("users")}})
	g.wantStatus(403, url.Values{"token": {w.token(`{}`, aud+`, "tailrace": {}`)}})
	g.wantStatus(403, url.Values{"token": {good}, "filter": {`{"tenant": "b"}`}})
	g.wantStatus(400, url.Values{"token": {good}, "filter": {`{"n": {"$regex": "a"}}`}})
	g.wantStatus(400, url.Values{"token": {good}, "status": {"open"}})
	g.wantStatus(403, url.Values{"token": {good}}, "Origin", "https://app.example.com.example.org")
	header := g.wantStatus(200, url.Values{}, "Origin", "https://app.example.com", "Authorization", "Bearer "+good)
	if header.Get("Access-Control-Allow-Origin") != "https://app.example.com" {
		t.Errorf("got %v", header)
	}
	g.open(w.token(`{}`, aud+fmt.Sprint(`, "exp": `, time.Now().Unix()+3)), "").want("end token_expired")
	for range 3 {
		g.open(good, "")
	}
	g.wantStatus(503, url.Values{"token": {good}})
	if strings.Contains(g.Log(), good) {
		t.Error("a token is in the log")
	}
}

func TestTokensFromAKeySet(t *testing.T) {
	w := realtimeWorld(t)
	keySet, private := w.serveKeySet(func() string { return "k" })
	w.keys["realtime.jwks_url"] = keySet.URL
	w.start()
	g := w.startRealtime()
	g.wantStatus(200, url.Values{"token": {w.signed(jwt.SigningMethodEdDSA, private, "k", "")}})
	public, _ := private.Public().(ed25519.PublicKey)
	g.wantStatus(401, url.Values{"token": {w.signed(jwt.SigningMethodHS256, []byte(public), "k", "")}})
}

func TestAChangeToItsSessionEndsAStream(t *testing.T) {
	w := realtimeWorld(t)
	w.keys["redaction.key"] = redacttest.Key
	w.file += `[[collection]]
name = "DB.sessions"
keys_only = true
hash = ["_id"]
[[collection]]
name = "DB.users"
keys_only = true
hash = ["_id"]
[[realtime.revoke]]
collection = "DB.sessions"
claim = "sid"
[[realtime.revoke]]
collection = "DB.users"
claim = "sub"`
	user := bson.NewObjectID()
	w.start()
	g := w.startRealtime()
	first := w.token(`{}`, `, "sid": "one", "sub": "`+user.Hex()+`"`)
	second := w.token(`{}`, `, "sid": "two", "sub": "`+user.Hex()+`"`)
	one := g.open(first, "")
	two := g.open(second, "")
	other := g.open(w.token(`{}`, `, "sid": "three", "sub": "x"`), "")
	w.put("users", bson.M{"_id": user})
	w.put("sessions", bson.M{"_id": "one"})
	w.remove("sessions", "one")
	w.put("orders", bson.M{"_id": 1})
	w.update("users", user, bson.M{"$set": bson.M{"role": "none"}})
	w.put("orders", bson.M{"_id": 2})
	one.want("end revoked")
	two.want("insert 1", "end revoked")
	other.want("insert 1", "insert 2")
	for _, instance := range []gateway{g, w.startRealtime()} {
		instance.wantStatus(401, url.Values{"token": {first}})
	}
	g.wantStatus(401, url.Values{"token": {w.token(`{}`, "")}})
	issuedLater := w.token(`{}`, fmt.Sprintf(`, "sid": "new", "sub": %q, "iat": %d`, user.Hex(), time.Now().Unix()+1))
	g.wantStatus(200, url.Values{"token": {issuedLater}})
}

func TestResumedBrowsersMissNothingAndSeeOnlyTheirTenant(t *testing.T) {
	eachBroker(t, func(w *world) { testResuming(w.forRealtime()) })
}

func testResuming(w *world) {
	t := w.T
	w.start()
	gateways := []gateway{w.startRealtime(), w.startRealtime()}
	tenants := []string{"a", "b", "c"}
	var browsers []*browser
	for _, tenant := range tenants {
		browsers = append(browsers, gateways[0].open(w.token(`{"tenant": "`+tenant+`"}`, ""), ""))
	}
	const writes = 900
	random := rand.New(rand.NewPCG(1, 2))
	owners := map[int]string{}
	want := map[string][]string{}
	for n := range writes {
		id := random.IntN(12)
		tenant := tenants[random.IntN(3)]
		tell := func(tenant, kind string) { want[tenant] = append(want[tenant], fmt.Sprint(kind, " ", id)) }
		switch owner := owners[id]; {
		case owner == "":
			w.put("orders", bson.M{"_id": id, "tenant": tenant})
			tell(tenant, "insert")
		case n%7 == 0:
			w.remove("orders", id)
			tell(owner, "delete")
			tenant = ""
		default:
			w.update("orders", id, bson.M{"$set": bson.M{"tenant": tenant, "n": n}})
			if owner == tenant {
				tell(owner, "update")
			} else {
				tell(owner, "leave")
				tell(tenant, "enter")
			}
		}
		owners[id] = tenant
		switch n % 200 {
		case 100:
			gateways[0].Kill()
			gateways = append(gateways[1:], w.startRealtime())
		case 120, 140, 160:
			browsers[n/20%3].connect(gateways[0])
		}
	}
	for i, b := range browsers {
		b.mu.Lock()
		isAnothers := func(e sent) bool { return e.data.Document.Tenant != nil && e.data.Document.Tenant != tenants[i] }
		if slices.ContainsFunc(b.events, isAnothers) {
			t.Errorf("%s has had another tenant's document", tenants[i])
		}
		b.mu.Unlock()
		b.wantByDocument(want[tenants[i]]...)
	}
	if w.kafka != nil {
		browsers[0].disconnect()
		w.put("orders", bson.M{"_id": 100, "tenant": bson.A{"a", "b"}})
		browsers[1].want("insert 100")
		w.expireAll("orders")
		browsers[0].connect(gateways[0])
		browsers[0].want("reset expired")
		w.remove("orders", 100)
		browsers[0].want("delete 100")
		return
	}

	// The broker restarts under one client, and is purged behind another.
	browsers[0].disconnect()
	w.nats.Stop()
	w.put("orders", bson.M{"_id": 100, "tenant": bson.A{"a", "b"}})
	w.must(w.nats.Restart(t.Context()))
	browsers[1].want("insert 100")
	w.must(w.stream().Purge(t.Context()))
	browsers[0].connect(gateways[0])
	browsers[0].want("reset expired")
	w.remove("orders", 100)
	browsers[0].want("delete 100")
}

func TestASlowClientIsResetAndSlowsNoOther(t *testing.T) {
	w := realtimeWorld(t)
	w.start()
	g := w.startRealtime()
	stalled := g.get(url.Values{"token": {w.token(`{}`, "")}})
	defer stalled.Body.Close()
	quick := g.open(w.token(`{}`, ""), "")
	for id := range 150 {
		w.put("orders", bson.M{"_id": id, "text": strings.Repeat("x", 100_000)})
		quick.want(fmt.Sprint("insert ", id))
	}
	if used := g.awaitMetric("tailrace_realtime_buffer_used_bytes", 0); used > 2*256<<10 {
		t.Errorf("%g bytes are held", used)
	}
	slow := &browser{w: w}
	go slow.read(stalled.Body)
	slow.await(func() error {
		if len(slow.events) == 0 || slow.events[len(slow.events)-1].data.Reason != "slow" {
			return fmt.Errorf("%d events, and no reset", len(slow.events))
		}
		slow.events = nil
		return nil
	})
	w.remove("orders", 1)
	slow.want("delete 1")
}

func TestMessagesThatAnInstanceMissesAreAResetAndOthersAreNot(t *testing.T) {
	w := realtimeWorld(t)
	w.keys["realtime.heartbeat"] = "50ms"
	w.start()
	g := w.startRealtime()
	b := g.open(w.token(`{}`, ""), "")
	w.insert("stock", 5)
	b.await(func() error {
		if !strings.HasSuffix(b.lastID, "-5") {
			return fmt.Errorf("the id stays at %s", b.lastID)
		}
		return nil
	})
	w.must(w.stream().Purge(t.Context()))
	b.connect(w.startRealtime())
	w.put("orders", bson.M{"_id": -1})
	b.want("insert -1")

	b = g.open(w.token(`{}`, ""), "")
	g.Signal(syscall.SIGSTOP)
	w.seed("orders", 400)
	w.awaitSequence(406)
	w.must(w.stream().Purge(t.Context(), jetstream.WithPurgeKeep(50)))
	g.Signal(syscall.SIGCONT)
	b.await(func() error {
		if !slices.ContainsFunc(b.events, func(e sent) bool { return e.data.Reason == "expired" }) {
			return fmt.Errorf("%d events, and no reset", len(b.events))
		}
		return nil
	})
}
