package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"tailrace/internal/trigger"
	"tailrace/test/testenv"
)

const webhookSecret = "whsec_dGhlIHNlY3JldCBvZiB0aGUgdGVzdHMnIHdlYmhvb2tz"

// call is one request to a webhook.
type call struct {
	ID, Trigger, Type, Stamp string
	Order                    string
	Snapshot, Overtaken      bool
	Depth                    int
	Data                     struct {
		DocumentKey struct {
			ID json.RawMessage `json:"_id"`
		}
		FullDocument      struct{ Text string }
		UpdateDescription struct{ UpdatedFields struct{ N int } }
	}
	at     time.Time
	status int
	header http.Header
	body   []byte
}

func (c call) key() string { return string(c.Data.DocumentKey.ID) }

func (c call) succeeded() bool { return c.status/100 == 2 }

// receiver checks signatures, and keeps each call with the status that answer gave it.
type receiver struct {
	w     *world
	url   string
	mu    sync.Mutex
	calls []call
}

func (w *world) receiver(answer func(call, http.Header) int) *receiver {
	r := &receiver{w: w}
	verifier, err := standardwebhooks.NewWebhook(webhookSecret)
	w.must(err)
	server := httptest.NewServer(http.HandlerFunc(func(out http.ResponseWriter, in *http.Request) {
		body, err := io.ReadAll(in.Body)
		if err != nil {
			return // the sender was killed
		}
		c := call{at: time.Now(), status: http.StatusNoContent, header: in.Header, body: body}
		errBody := json.Unmarshal(body, &c)
		errSignature := verifier.Verify(body, in.Header)
		if errBody != nil || errSignature != nil || in.Header.Get("Webhook-Id") != c.ID || in.URL.Path != "/hook" {
			w.Errorf("a bad request to %s: %v %.200s", in.URL, in.Header, body)
		}
		if answer != nil {
			c.status = answer(c, out.Header())
		}
		r.mu.Lock()
		defer r.mu.Unlock()
		r.calls = append(r.calls, c)
		out.WriteHeader(c.status)
	}))
	w.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
	r.url = server.URL + "/hook"
	return r
}

func (r *receiver) of(name string) []call {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(r.calls), func(c call) bool { return c.Trigger != name })
}

// await returns a trigger's successful calls once they are of so many jobs.
func (r *receiver) await(name string, jobs int) (calls []call) {
	r.w.Helper()
	testenv.Eventually(r.w, func() error {
		calls = slices.DeleteFunc(r.of(name), func(c call) bool { return !c.succeeded() })
		ids := map[string]bool{}
		for _, c := range calls {
			ids[c.ID] = true
		}
		if len(ids) < jobs {
			return fmt.Errorf("%s has done %d jobs, want %d", name, len(ids), jobs)
		}
		return nil
	})
	return calls
}

func (r *receiver) want(name string, want ...string) {
	r.w.Helper()
	r.await(name, len(want))
	r.w.awaitTrigger(name, func(s trigger.Status) bool { return s.Backlog == 0 })
	var got []string
	for _, c := range r.await(name, len(want)) {
		got = append(got, c.Type+" "+c.key())
	}
	slices.Sort(got)
	if !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		r.w.Fatalf("%s got %q, want %q", name, got, want)
	}
}

// addTrigger adds a trigger on orders. rest is its other keys, in TOML.
func (w *world) addTrigger(name, url, rest string) { w.addTriggerOn("orders", name, url, rest) }

func (w *world) addTriggerOn(collection, name, url, rest string) {
	w.keys["triggers.secret"] = webhookSecret
	w.file += fmt.Sprintf("\n[[trigger]]\nname = %q\ncollection = 'DB.%s'\nurl = %q\n%s\n", name, collection, url, rest)
}

func (w *world) startTriggers() *instance {
	w.Helper()
	var i *instance
	// It must do without MongoDB.
	w.with("source.", keys{"uri": ""}, func() { i = w.serve("triggers") })
	i.awaitState(true, "subscribed")
	return i
}

func (w *world) deadLetters(name string) []trigger.Letter {
	w.Helper()
	var all trigger.Letters
	w.must(json.Unmarshal([]byte(w.output("triggers", "list", "--json", name)), &all))
	return all.Letters
}

func (w *world) awaitTrigger(name string, done func(trigger.Status) bool) (status trigger.Status) {
	w.Helper()
	testenv.Eventually(w, func() error {
		var report trigger.Report
		w.must(json.Unmarshal([]byte(w.output("triggers", "status", "--json", name)), &report))
		status = report.Triggers[0]
		if !done(status) {
			return fmt.Errorf("the status is %+v", status)
		}
		return nil
	})
	return status
}
