// Package realtime streams changes from NATS to browsers by Server-Sent Events.
package realtime

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"golang.org/x/sync/semaphore"

	"tailrace/consumer"
	"tailrace/internal/conn"
	"tailrace/internal/event"
	"tailrace/internal/rules"
	"tailrace/internal/seal"
)

// Options configures a Server.
type Options struct {
	Broker consumer.NATS
	// Collections are those that clients may subscribe to.
	Collections []rules.Pattern
	// Tokens are checked with Secret, or with the keys at the URL JWKS if that is set.
	Secret           func() conn.Secret
	JWKS             string
	Issuer, Audience string
	Revokers         []Revoker
	// Remember is how long a revocation refuses the tokens that are older than it.
	Remember time.Duration
	// Keys hashes a claim as the pipeline may have hashed the id.
	Keys    seal.Keyring
	Origins []string

	Heartbeat                 time.Duration
	StreamBuffer, TotalBuffer int64
	MaxStreams                int
	Log                       *slog.Logger

	metrics *metrics
}

// Revoker says that a change to a document ends the streams whose token has its _id in a claim.
type Revoker struct {
	Collection event.Namespace
	Claim      string
}

type metrics struct {
	events, refused *prometheus.CounterVec
	slow            prometheus.Counter
}

// Server is the route /events.
type Server struct {
	opts     Options
	verifier *verifier
	budget   *budget
	replays  *semaphore.Weighted
	// fatal has a fault that needs a person.
	fatal chan error

	mu sync.Mutex
	// hub is nil while there are no clients.
	hub   *hub
	fault error
}

// New fetches the keys, if there is a URL for them, and keeps them fresh until ctx ends.
func New(ctx context.Context, opts Options, registry prometheus.Registerer) (*Server, error) {
	const maxReplays = 32
	with := promauto.With(registry)
	opts.metrics = &metrics{
		events:  with.NewCounterVec(prometheus.CounterOpts{Name: "tailrace_realtime_events_total", Help: "Live events queued for clients."}, []string{"event"}),
		refused: with.NewCounterVec(prometheus.CounterOpts{Name: "tailrace_realtime_refused_total", Help: "Requests that were refused."}, []string{"status"}),
		slow:    with.NewCounter(prometheus.CounterOpts{Name: "tailrace_realtime_slow_resets_total", Help: "Resets of clients that were too slow."}),
	}
	verifier, err := newVerifier(ctx, opts)
	s := &Server{
		opts: opts, verifier: verifier, budget: newBudget(opts.StreamBuffer, opts.TotalBuffer, opts.MaxStreams),
		replays: semaphore.NewWeighted(maxReplays), fatal: make(chan error, 1),
	}
	with.NewGaugeFunc(prometheus.GaugeOpts{Name: "tailrace_realtime_streams", Help: "Open streams."}, func() float64 { return float64(s.streams()) })
	with.NewGaugeFunc(prometheus.GaugeOpts{Name: "tailrace_realtime_buffer_used_bytes", Help: "Events that wait for their clients."},
		func() float64 { return float64(s.budget.used.Load()) })
	return s, err
}

// Run serves on a listener until ctx ends. An error needs a person.
func (s *Server) Run(ctx context.Context, listener net.Listener) error {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /events", s.events)
	mux.HandleFunc("OPTIONS /events", s.events)
	server := &http.Server{
		Handler: mux, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: time.Minute, MaxHeaderBytes: 32 << 10,
		ConnContext: func(ctx context.Context, socket net.Conn) context.Context {
			// The kernel would otherwise keep megabytes for each stalled client.
			if tcp, ok := socket.(*net.TCPConn); ok {
				_ = tcp.SetWriteBuffer(32 << 10)
			}
			return ctx
		},
	}
	go func() { _ = server.Serve(listener) }() // it ends only on Close
	defer server.Close()                       //nolint:errcheck // clients resume elsewhere
	select {
	case <-ctx.Done():
		return nil
	case err := <-s.fatal:
		return err
	}
}

// Ready reports whether the broker's subscription works, if there is one.
func (s *Server) Ready() (bool, string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.hub != nil && s.fault != nil {
		return false, "waiting: " + s.fault.Error()
	}
	return true, "serving"
}

func (s *Server) streams() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.hub == nil {
		return 0
	}
	return s.hub.users
}

func (s *Server) report(fault error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.fault = fault; event.IsFatal(fault) && len(s.fatal) == 0 {
		s.fatal <- fault
	}
}

// enter opens the subscription for the first client, and leave closes it after the last.
func (s *Server) enter() (h *hub, leave func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.hub == nil {
		s.hub, s.fault = startHub(s.opts, s.report), nil
	}
	if h = s.hub; h.users >= s.opts.MaxStreams {
		return nil, nil
	}
	h.users++
	return h, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if h.users--; h.users == 0 {
			h.stop()
			s.hub = nil
		}
	}
}

func (s *Server) refuse(w http.ResponseWriter, status int, cause error) {
	s.opts.metrics.refused.WithLabelValues(fmt.Sprint(status)).Inc()
	http.Error(w, cause.Error(), status)
}

func (s *Server) events(w http.ResponseWriter, r *http.Request) {
	header := w.Header()
	header.Set("Cache-Control", "no-store")
	header.Set("Vary", "Origin")
	if origin := r.Header.Get("Origin"); origin != "" {
		if !slices.Contains(s.opts.Origins, origin) {
			s.refuse(w, http.StatusForbidden, errors.New("this origin is not in realtime.origins"))
			return
		}
		header.Set("Access-Control-Allow-Origin", origin)
	}
	if r.Method != http.MethodGet {
		header.Set("Access-Control-Allow-Headers", "Authorization, Last-Event-ID")
		w.WriteHeader(http.StatusNoContent)
		return
	}
	stream, status, err := s.subscribe(r)
	if err != nil {
		s.refuse(w, status, err)
		return
	}
	h, leave := s.enter()
	if h == nil {
		header.Set("Retry-After", "5")
		s.refuse(w, http.StatusServiceUnavailable, errors.New("this instance has realtime.max_streams streams already"))
		return
	}
	defer leave()
	header.Set("Content-Type", "text/event-stream")
	header.Set("X-Accel-Buffering", "no")
	select {
	case <-h.opened:
	case <-r.Context().Done():
		return
	case <-time.After(5 * time.Second):
		return // a browser tries again after an empty stream, and not after an error
	}
	if err := h.admits(stream.token); err != nil {
		s.refuse(w, http.StatusUnauthorized, err)
		return
	}
	err = client{s, h, stream, w}.serve(r.Context(), cmp.Or(r.Header.Get("Last-Event-ID"), r.URL.Query().Get("lastEventId")))
	s.opts.Log.Debug("a stream has ended", "cause", err)
}

// subscribe makes the stream that a request asks for, or says with which status to refuse it.
func (s *Server) subscribe(r *http.Request) (*stream, int, error) {
	const maxCollections = 20
	query := r.URL.Query()
	token, err := s.verifier.verify(cmp.Or(strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "), query.Get("token")))
	if err != nil {
		return nil, http.StatusUnauthorized, err
	}
	for name := range query {
		if !slices.Contains([]string{"token", "collection", "filter", "lastEventId"}, name) || name != "collection" && len(query[name]) > 1 {
			return nil, http.StatusBadRequest, fmt.Errorf(`%q is unknown or repeated; a filter is written filter={"status":"open"}`, name)
		}
	}
	value, err := consumer.ParseValue([]byte(cmp.Or(query.Get("filter"), "{}")))
	filter, errFilter := parseConditions(value)
	if err := cmp.Or(err, errFilter); err != nil {
		return nil, http.StatusBadRequest, fmt.Errorf("filter: %w", err)
	}
	names := slices.Compact(slices.Sorted(slices.Values(query["collection"])))
	if len(names) == 0 || len(names) > maxCollections {
		return nil, http.StatusBadRequest, fmt.Errorf("name 1 to %d collections, as in collection=shop.orders", maxCollections)
	}
	stream := &stream{token: token, budget: s.budget, filled: make(chan struct{}, 1)}
	for _, name := range names {
		if p, err := rules.ParsePattern(name); err != nil || !p.Literal() {
			return nil, http.StatusBadRequest, fmt.Errorf("%q is not the name of one collection", name)
		}
		ns := event.ParseNamespace(name)
		grant, err := token.grant(ns)
		if err == nil && !slices.ContainsFunc(s.opts.Collections, func(p rules.Pattern) bool { return p.Match(ns) }) {
			err = errors.New("it is not in realtime.collections")
		}
		var v *view
		if err == nil {
			v, err = newView(ns, grant, filter)
		}
		if err != nil {
			return nil, http.StatusForbidden, fmt.Errorf("%s: %w", name, err)
		}
		v.stream, stream.views = stream, append(stream.views, v)
	}
	return stream, 0, nil
}
