//go:build examples

package e2e

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"tailrace/test/testenv"
)

// node starts an example on an address.
func (w *world) node(script, address string, env ...string) *instance {
	w.Helper()
	_, port, _ := net.SplitHostPort(address)
	cmd := testenv.Command(testenv.Program(w, "node"), "../../examples/"+script)
	cmd.Env = append([]string{"PORT=" + port}, env...)
	running := w.spawn(cmd)
	running.awaitLog("listening")
	return running
}

// shopWorld has the examples' own file, for a page at an address.
func shopWorld(t *testing.T, page, webhook string) *world {
	t.Helper()
	w := routedWorld(t)
	w.file = strings.NewReplacer(
		"shop.orders", "DB.orders", "${NATS_URL}", w.nats.URL, "${JWT_SECRET}", jwtSecret, "127.0.0.1:8080", page,
		"${WEBHOOK_SECRET}", webhookSecret, "${WEBHOOK_URL}", webhook,
	).Replace(manualPage(t, "examples/shop.toml"))
	w.output("provision", "--yes")
	if report := w.output("check"); strings.Contains(report, "realtime") || strings.Contains(report, "the trigger ") {
		t.Errorf("check says:\n%s", report)
	}
	return w
}

func TestExampleOrdersPage(t *testing.T) {
	address := testenv.NewAddress(t)
	w := shopWorld(t, address, "http://"+address)
	for id, region := range []string{"eu", "us"} {
		w.put("orders", bson.M{"_id": id, "region": region, "status": "new"})
	}
	w.start()
	realtime := testenv.NewAddress(t)
	serve := func() *instance {
		return w.node("orders-page/server.js", address,
			"JWT_SECRET="+jwtSecret, "REALTIME_URL=http://"+realtime, "COLLECTION="+w.ns("orders"))
	}
	application := serve()
	page := testenv.NewPage(t, "http://"+address)
	page.AsPhone()
	lists := func(text string) {
		t.Helper()
		page.Await(
			fmt.Sprintf(`document.body.className === "live" && document.querySelector("ul").textContent === %q`, text),
		)
		page.Await(`document.documentElement.scrollWidth <= 360`)
	}
	page.Shows("Live orders in eu")
	page.Shows("Not live")
	g := w.serve("realtime", "--listen", realtime)
	lists("Order 0 new")
	w.put("orders", bson.M{"_id": 2, "region": "eu", "status": "new"})
	w.update("orders", 1, bson.M{"$set": bson.M{"status": "paid"}})
	lists("Order 2 newOrder 0 new")

	w.nats.Stop()
	page.Shows("cannot reach its broker")
	w.must(w.nats.Restart(t.Context()))
	lists("Order 2 newOrder 0 new")
	application.Kill()
	g.Kill()
	page.Shows("cannot get a token")
	w.update("orders", 0, bson.M{"$set": bson.M{"region": "us"}})
	w.update("orders", 2, bson.M{"$set": bson.M{"status": "paid"}})
	serve()
	w.keys["realtime.required_scope"] = "customer"
	g = w.serve("realtime", "--listen", realtime)
	page.Shows("realtime answers 403")
	if picture := os.Getenv("PICTURE"); picture != "" {
		page.Save(picture)
	}
	g.Kill()
	delete(w.keys, "realtime.required_scope")
	w.serve("realtime", "--listen", realtime)
	lists("Order 2 paid")
}

func TestExampleOfAListThatIsLoadedElsewhere(t *testing.T) {
	w := realtimeWorld(t)
	w.start()
	g := w.startRealtime()
	// The list is loaded at a time that the stream has not reached, and the token runs out every two seconds.
	var loads atomic.Int64
	var tokens atomic.Int64
	api := httptest.NewServer(http.HandlerFunc(func(out http.ResponseWriter, in *http.Request) {
		switch {
		case in.URL.Path == "/token":
			tokens.Add(1)
			_, _ = fmt.Fprint(out, w.token(`{}`, fmt.Sprint(`, "exp": `, time.Now().Unix()+2)))
		case loads.Add(1) == 1:
			out.WriteHeader(http.StatusBadGateway)
		default:
			w.put("orders", bson.M{"_id": 1, "n": 1})
			w.update("orders", 1, bson.M{"$set": bson.M{"n": 2}})
			_, _ = fmt.Fprintf(out, `{"documents": [{"_id": 1, "n": "loaded"}], "order": %q}`, w.now().Hex())
		}
	}))
	defer api.Close()
	module, err := filepath.Abs("../../internal/realtime/browser/tailrace.js")
	w.must(err)
	script := w.write("list.mjs", fmt.Sprintf(`import { liveList } from %q;
		liveList({
			url: "http://%s", collection: %q,
			token: async () => (await fetch("%s/token")).text(),
			load: async () => (await fetch("%[4]s/orders")).json(),
			onChange: (list) => console.log(JSON.stringify(list)),
			onState: (state) => { console.log(state.reason); throw new Error("a fault of the page"); },
		});`, module, g.address, w.ns("orders"), api.URL))
	list := w.spawn(testenv.Command(testenv.Program(w, "node"), script))
	list.awaitLog("cannot load the documents")
	list.awaitLog(`[{"_id":1,"n":"loaded"}]`)
	list.awaitLog("token_expired")
	w.put("orders", bson.M{"_id": 2})
	list.awaitLog(`[{"_id":1,"n":"loaded"},{"_id":2}]`)
	w.put("orders", bson.D{{Key: "_id", Value: 1 << 60}, {Key: "text", Value: `"1152921504606846976\`}})
	w.put("orders", bson.M{"_id": 1<<60 + 1})
	list.awaitLog(`{"_id":{"$numberLong":"1152921504606846976"},"text":"\"1152921504606846976\\"},` +
		`{"_id":{"$numberLong":"1152921504606846977"}}]`)
	if loads.Load() != 2 || tokens.Load() < 2 {
		t.Errorf("%d loads, and %d tokens", loads.Load(), tokens.Load())
	}
}

// serviceInAnotherModule builds the Go example as a user would, with replace.
func serviceInAnotherModule(t *testing.T) string {
	t.Helper()
	dir := t.TempDir()
	root, err := filepath.Abs(manualRoot)
	testenv.Must(t, err)
	for name, text := range map[string]string{
		"main.go": manualPage(t, "examples/consumers/go/main.go"),
		"go.sum":  manualPage(t, "go.sum"),
		"go.mod":  "module service\ngo 1.26.0\nrequire tailrace v0.0.0\nreplace tailrace => " + strconv.Quote(root),
	} {
		testenv.Must(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	build := testenv.Command("go", "build", "-mod=mod", "-o", "service")
	build.Dir = dir
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	return filepath.Join(dir, "service")
}

func TestExampleConsumers(t *testing.T) {
	service := serviceInAnotherModule(t)
	root, err := filepath.Abs(manualRoot)
	testenv.Must(t, err)
	eachBroker(t, func(w *world) {
		broker, env := "nats", []string{"NATS_URL=" + w.nats.URL, "STREAM=" + stream}
		if w.kafka != nil {
			delete(w.keys, "sink.kafka.format")
			broker, env = "kafka", []string{"KAFKA_BROKERS=" + w.kafka.Address, "PREFIX=" + w.db.Name()}
		}
		w.start()
		w.put("orders", bson.M{"_id": 0})
		w.awaitSequence(1)
		w.expireAll("orders")
		w.put("orders", bson.M{"_id": 1, "status": "new", "text": megabytes(2, "a")})
		w.update("orders", 1, bson.M{"$set": bson.M{"status": "paid"}})
		w.awaitCheckpoint()
		var running []*instance
		for name, command := range map[string][]string{
			"go":     {service},
			"node":   {testenv.Program(w, "node"), root + "/examples/consumers/" + broker + ".js"},
			"python": {root + "/.venv/bin/python", root + "/examples/consumers/from_" + broker + ".py"},
		} {
			cmd := testenv.Command(command[0], command[1:]...)
			cmd.Dir = w.dir
			cmd.Env = append([]string{"NAME=" + w.db.Name() + name, "COLLECTION=" + w.ns("orders")}, env...)
			running = append(running, w.spawn(cmd))
		}
		w.remove("orders", 1)
		inOrder := regexp.MustCompile(`(?s)gap expired.*insert 1 new.*update 1 paid.*delete 1`)
		for _, example := range running {
			example.awaitLog("delete 1")
			if !inOrder.MatchString(example.Log()) {
				w.Errorf("got:\n%s", example.Log())
			}
		}
	})
}

func TestExampleSearchIndex(t *testing.T) {
	w := newWorldWith(t, smallOplog())
	w.copy("products")
	database := "search.db"
	index := func(query ...string) *instance {
		return w.spawn(testenv.Command("../../.venv/bin/python", append([]string{
			"../../examples/search-index/index.py", "--database", filepath.Join(w.dir, database),
			"--nats", w.nats.URL, "--stream", stream, "--subject", "cdc." + w.ns("products"),
		}, query...)...))
	}
	finds := func(query, want string) {
		t.Helper()
		testenv.Eventually(t, func() error {
			if search := index(query); search.Wait() != 0 || strings.TrimSpace(search.Log()) != want {
				return fmt.Errorf("%s finds %q, want %q", query, search.Log(), want)
			}
			return nil
		})
	}
	for id, name := range []string{"red teapot", "blue teapot", "red kettle"} {
		w.put("products", bson.M{"_id": id, "name": name})
	}
	running := w.start()
	following := index()
	finds("teapot", "0 1")
	w.update("products", 2, bson.M{"$set": bson.M{"name": "red teapot"}})
	finds("teapot", "0 1 2")

	running.stop()
	following.Kill()
	w.remove("products", 1)
	w.put("products", bson.M{"_id": 3, "name": "large teapot", "manual": megabytes(2, "a")})
	w.rollOplog()
	w.start()
	index()
	finds("teapot", "0 2 3")
	testenv.Contains(t, w.story("products"), "gap:history_lost")

	// A new index, after the first messages have expired.
	w.expireAll("products")
	w.put("products", bson.M{"_id": 4, "name": "small teapot"})
	database = "late.db"
	index().awaitLog("may lack changes")
	index("teapot").exits(1, "may lack changes")
	w.output("snapshot", w.ns("products"))
	finds("teapot", "0 2 3 4")
}

func TestExampleWebhook(t *testing.T) {
	w := newWorld(t)
	address := testenv.NewAddress(t)
	w.addTrigger("receipts", "http://"+address, `on = ["insert"]`)
	handler := w.node("webhook/handler.js", address,
		"WEBHOOK_SECRET="+webhookSecret, "RECEIPTS="+filepath.Join(w.dir, "receipts"))
	logged := func(word string) {
		t.Helper()
		handler.eventually(func() error {
			if got := strings.Count(handler.Log(), word); got != 3 {
				return fmt.Errorf("%d jobs were %s", got, word)
			}
			return nil
		})
	}
	w.start()
	w.startTriggers()
	w.seed("orders", 3)
	logged("handled")
	w.output("reset", "--to", w.since.String(), "--yes")
	logged("repeated")
	if receipts, err := os.ReadDir(filepath.Join(w.dir, "receipts")); err != nil || len(receipts) != 3 {
		t.Errorf("got %v, %v", receipts, err)
	}
	handler.http = address
	if status, _ := handler.request("POST", "/", "", `{"id": "forged"}`); status != 401 {
		t.Errorf("a request without a signature got %d", status)
	}
}
