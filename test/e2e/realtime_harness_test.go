package e2e

import (
	"bufio"
	"cmp"
	"crypto"
	"crypto/ed25519"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"tailrace/test/testenv"
)

const jwtSecret = "the secret of the tests' tokens, 32 bytes"

// gateway is a running tailrace realtime.
type gateway struct {
	*instance
	address string
}

func realtimeWorld(t *testing.T) *world {
	t.Helper()
	return newWorld(t).forRealtime()
}

func (w *world) forRealtime() *world {
	w.createWithImages("orders")
	w.useImages("whenAvailable", "whenAvailable")
	w.keys["realtime.collections"] = w.ns("orders")
	w.keys["realtime.secret"] = jwtSecret
	return w
}

func (w *world) startRealtime() gateway {
	w.Helper()
	g := gateway{address: testenv.NewAddress(w)}
	w.with("source.", keys{"uri": ""}, func() { g.instance = w.serve("realtime", "--listen", g.address) })
	g.awaitState(true, "serving")
	return g
}

// claims lets their holder see orders with these values, for an hour unless more says otherwise.
func (w *world) claims(values, more string) jwt.MapClaims {
	claims := jwt.MapClaims{"exp": time.Now().Add(time.Hour).Unix(), "iat": time.Now().Unix() - 5}
	w.must(json.Unmarshal(fmt.Appendf(nil, `{"tailrace": {%q: %s}%s}`, w.ns("orders"), values, more), &claims))
	return claims
}

func (w *world) token(values, more string) string {
	text, err := jwt.NewWithClaims(jwt.SigningMethodHS256, w.claims(values, more)).SignedString([]byte(jwtSecret))
	w.must(err)
	return text
}

// signed returns a token for every order that names its key.
func (w *world) signed(method jwt.SigningMethod, key crypto.PrivateKey, kid, more string) string {
	token := jwt.NewWithClaims(method, w.claims(`{}`, more))
	token.Header["kid"] = kid
	text, err := token.SignedString(key)
	w.must(err)
	return text
}

// serveKeySet takes the place of realtime's secret. Its one key has the id that kid returns at each request.
func (w *world) serveKeySet(kid func() string) (*httptest.Server, ed25519.PrivateKey) {
	public, private, err := ed25519.GenerateKey(nil)
	w.must(err)
	server := httptest.NewServer(http.HandlerFunc(func(out http.ResponseWriter, _ *http.Request) {
		const keySet = `{"keys": [{"kty": "OKP", "crv": "Ed25519", "kid": %q, "x": %q}]}`
		_, _ = fmt.Fprintf(out, keySet, kid(), base64.RawURLEncoding.EncodeToString(public))
	}))
	w.Cleanup(server.Close)
	delete(w.keys, "realtime.secret")
	return server, private
}

func (g gateway) get(query url.Values, header ...string) *http.Response {
	g.w.Helper()
	if !query.Has("collection") {
		query.Set("collection", g.w.ns("orders"))
	}
	target := "http://" + g.address + "/events?" + query.Encode()
	request, err := http.NewRequestWithContext(g.w.Context(), http.MethodGet, target, nil)
	g.w.must(err)
	for pair := range slices.Chunk(header, 2) {
		request.Header.Set(pair[0], pair[1])
	}
	response, err := (&http.Transport{}).RoundTrip(request)
	g.w.must(err)
	return response
}

func (g gateway) wantStatus(status int, query url.Values, header ...string) http.Header {
	g.w.Helper()
	response := g.get(query, header...)
	defer response.Body.Close()
	if response.StatusCode != status {
		g.w.Errorf("%v gave %s, want %d", query, response.Status, status)
	}
	return response.Header
}

type sent struct {
	kind string
	raw  string
	data struct {
		Key struct {
			ID int `json:"_id"`
		}
		Document struct {
			Tenant any
			N      int
		}
		Order, Reason string
	}
}

// browser keeps what its streams have had.
type browser struct {
	w             *world
	token, filter string
	initial       bool
	body          io.Closer
	reading       sync.WaitGroup

	mu     sync.Mutex
	events []sent
	lastID string
	beats  int
}

func (g gateway) open(token, filter string) *browser {
	g.w.Helper()
	b := &browser{w: g.w, token: token, filter: filter}
	b.connect(g)
	b.want("ready")
	return b
}

// openInitial returns a browser that has asked for the present documents.
func (g gateway) openInitial(token, filter string) *browser {
	g.w.Helper()
	b := &browser{w: g.w, token: token, filter: filter, initial: true}
	b.connect(g)
	return b
}

func (b *browser) disconnect() {
	if b.body != nil {
		b.body.Close()
		b.reading.Wait()
	}
}

func (b *browser) connect(g gateway) {
	b.w.Helper()
	b.disconnect()
	query := url.Values{"token": {b.token}, "filter": {b.filter}}
	if b.initial {
		query.Set("initial", "true")
	}
	response := g.get(query, "Last-Event-ID", b.lastID)
	b.body = response.Body
	if response.StatusCode != http.StatusOK || response.Header.Get("X-Accel-Buffering") != "no" {
		b.w.Fatalf("got %s %v", response.Status, response.Header)
	}
	b.reading.Go(func() { b.read(response.Body) })
}

func (b *browser) read(body io.Reader) {
	fields := map[string]string{}
	lines := bufio.NewReader(body)
	for line, err := lines.ReadString('\n'); err == nil; line, err = lines.ReadString('\n') {
		if name, value, isField := strings.Cut(strings.TrimSuffix(line, "\n"), ": "); isField {
			fields[name] = value
			continue
		}
		b.mu.Lock()
		if e := (sent{kind: fields["event"], raw: fields["data"]}); json.Unmarshal([]byte(e.raw), &e.data) == nil {
			b.events = append(b.events, e)
		} else if fields[""] == "heartbeat" {
			b.beats++
		}
		b.lastID = cmp.Or(fields["id"], b.lastID)
		fields = map[string]string{}
		b.mu.Unlock()
	}
}

func (b *browser) await(check func() error) {
	b.w.Helper()
	testenv.Eventually(b.w, func() error {
		b.mu.Lock()
		defer b.mu.Unlock()
		return check()
	})
}

// want waits for just these events, and forgets them.
func (b *browser) want(want ...string) {
	b.w.Helper()
	b.wantSorted(func([]string) {}, want)
}

// wantByDocument is want, but on Kafka only each document's events are in order.
func (b *browser) wantByDocument(want ...string) {
	b.w.Helper()
	b.wantSorted(func(events []string) {
		if b.w.kafka != nil {
			slices.SortStableFunc(events, func(x, y string) int {
				return slices.Compare(strings.Fields(x)[1:], strings.Fields(y)[1:])
			})
		}
	}, want)
}

func (b *browser) wantSorted(sort func([]string), want []string) {
	b.w.Helper()
	sort(want)
	b.await(func() error {
		var got []string
		for _, e := range b.events {
			if strings.Contains(e.raw, `"key"`) {
				got = append(got, fmt.Sprint(e.kind, " ", e.data.Key.ID))
			} else {
				got = append(got, strings.TrimSpace(e.kind+" "+e.data.Reason))
			}
		}
		sort(got)
		if !slices.Equal(got, want) {
			return fmt.Errorf("got %q, want %q", got, want)
		}
		b.events = nil
		return nil
	})
}
