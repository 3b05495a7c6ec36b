package main

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"fmt"
	"log"
	"net"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/golang-jwt/jwt/v5"
	"go.mongodb.org/mongo-driver/v2/bson"

	"tailrace/internal/admin"
	"tailrace/test/testenv"
)

const (
	streams = 10_000
	tenants = 1000
	// liveRate is in inserts a second.
	liveRate       = 1000
	liveFor        = 20 * time.Second
	liveEvents     = liveRate * int(liveFor/time.Second)
	realtimeSecret = "a secret for the benchmark and nothing else"
)

// audience is many clients of tailrace realtime.
type audience struct {
	sockets []net.Conn
	stalled atomic.Bool

	mu     sync.Mutex
	delays []float64
}

func (a *audience) join(ctx context.Context, address, ns string, tenant int) error {
	claims := jwt.MapClaims{
		"exp":      time.Now().Add(time.Hour).Unix(),
		"tailrace": map[string]map[string]int{ns: {"tenant": tenant}},
	}
	token, errToken := jwt.NewWithClaims(jwt.SigningMethodHS256, claims).SignedString([]byte(realtimeSecret))
	socket, err := (&net.Dialer{}).DialContext(ctx, "tcp", address)
	if err := cmp.Or(errToken, err); err != nil {
		return err
	}
	a.sockets = append(a.sockets, socket)
	if tcp, ok := socket.(*net.TCPConn); ok {
		_ = tcp.SetReadBuffer(8 << 10) // so that a stall soon reaches the server
	}
	if _, err := fmt.Fprintf(socket, "GET /events?collection=%s&token=%s HTTP/1.0\r\n\r\n", ns, token); err != nil {
		return err
	}
	lines := bufio.NewScanner(socket)
	for lines.Scan() {
		if lines.Text() == "event: ready" {
			go a.listen(lines)
			return nil
		}
	}
	return fmt.Errorf("a stream did not open: %w", lines.Err())
}

func (a *audience) listen(lines *bufio.Scanner) {
	for !a.stalled.Load() && lines.Scan() {
		if _, rest, ok := bytes.Cut(lines.Bytes(), []byte(`"sent":"`)); ok && !a.stalled.Load() {
			text, _, _ := bytes.Cut(rest, []byte(`"`))
			sent, _ := strconv.ParseInt(string(text), 10, 64)
			a.mu.Lock()
			a.delays = append(a.delays, time.Since(time.Unix(0, sent)).Seconds()*1000)
			a.mu.Unlock()
		}
	}
}

func (a *audience) heard() int {
	a.mu.Lock()
	defer a.mu.Unlock()
	return len(a.delays)
}

// broadcast inserts documents at liveRate, to each tenant in turn, and calls each after every second.
func (r *rig) broadcast(ctx context.Context, collection string, size int, each func()) error {
	const perInsert = 10
	pad := strings.Repeat("x", size)
	pace := time.Tick(time.Second * perInsert / liveRate)
	for n := 0; n < liveEvents; n += perInsert {
		<-pace
		docs := make([]bson.M, perInsert)
		for i := range docs {
			docs[i] = bson.M{"tenant": (n + i) % tenants, "sent": fmt.Sprint(time.Now().UnixNano()), "pad": pad}
		}
		if _, err := r.collection(collection).InsertMany(ctx, docs); err != nil {
			return err
		}
		if n%liveRate == 0 {
			each()
		}
	}
	return nil
}

var bufferUsed = regexp.MustCompile(`(?m)^tailrace_realtime_buffer_used_bytes (\S+)`)

func (r *rig) measureRealtime(ctx context.Context) error {
	for _, broker := range consumersBrokers() {
		if err := r.measureRealtimeOn(ctx, broker); err != nil {
			return fmt.Errorf("%s: %w", broker.name, err)
		}
	}
	return nil
}

func (r *rig) measureRealtimeOn(ctx context.Context, broker contender) error {
	j := job{MongoURI: r.mongo.URI, Collection: "tenants" + broker.name, Start: time.Now()}
	broker.command = tailrace("")
	t, err := r.start(ctx, broker, j)
	address, errAddress := testenv.FreeAddress()
	if err := cmp.Or(err, errAddress); err != nil {
		return err
	}
	defer t.close(ctx)
	ns := database + "." + j.Collection
	settings := fmt.Sprintf("[realtime]\nlisten = %q\ncollections = [%q]\nsecret = %q", address, ns, realtimeSecret)
	server, err := r.startConsumer(ctx, t, "realtime", settings)
	if err != nil {
		return err
	}
	defer server.Stop()
	log.Printf("Opening %d streams.", streams)
	var a audience
	defer func() {
		for _, socket := range a.sockets {
			_ = socket.Close()
		}
	}()
	for i := range streams {
		if err := a.join(ctx, address, ns, i%tenants); err != nil {
			return err
		}
	}
	started := time.Now()
	if err := r.broadcast(ctx, j.Collection, 1000, func() {}); err != nil {
		return err
	}
	rate := liveRate * liveFor.Seconds() / time.Since(started).Seconds()
	brief, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	if err := t.await(brief, func() bool { return a.heard() == liveEvents*streams/tenants }); err != nil {
		return fmt.Errorf("only %d events arrived: %w", a.heard(), err)
	}
	flowing, errPeak := server.PeakMemory()
	a.stalled.Store(true)
	var held float64
	err = r.broadcast(ctx, j.Collection, 20_000, func() {
		_, metrics, _ := admin.Probe(ctx, server.http, "/metrics")
		if match := bufferUsed.FindStringSubmatch(metrics); match != nil {
			used, _ := strconv.ParseFloat(match[1], 64)
			held = max(held, used)
		}
	})
	stalled, _ := server.PeakMemory() // it has worked above
	if err := cmp.Or(errPeak, err); err != nil {
		return err
	}
	const report = `
Realtime on %s: %d streams over %d tenants at %.0f events/s, for %s
  from insert to client: median %.0f ms, p99 %.0f ms; peak memory %d MiB
  all stalled, with 20 KB events: at most %.0f MiB buffered; peak memory %d MiB
`
	_, err = fmt.Printf(report,
		broker.name, streams, tenants, rate, liveFor,
		percentile(a.delays, 50), percentile(a.delays, 99), flowing>>20,
		held/(1<<20), stalled>>20)
	return err
}
