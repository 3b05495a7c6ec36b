// Package realtime streams changes from a broker to browsers by Server-Sent Events.
package realtime

import (
	"cmp"
	"context"
	"log/slog"
	"maps"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/semaphore"

	"tailrace/internal/conn"
	"tailrace/internal/event"
	"tailrace/internal/read"
	"tailrace/internal/rules"
	"tailrace/internal/seal"
)

// Options configures a Server.
type Options struct {
	Sources Sources
	Access  Access
}

// Sources says what is read, and with how much room. A change to it disconnects the clients, which then resume.
type Sources struct {
	// History and Table are sinks with each kind of retention. Either may be nil.
	History, Table read.Broker
	// Collections are those that clients may subscribe to.
	Collections []rules.Pattern
	Revokers    []Revoker
	// Remember is how long revocations are kept at least.
	Remember time.Duration

	StreamBuffer, TotalBuffer int64
	// MaxInitial is the most documents in a view of the Table.
	MaxStreams, MaxInitial int
}

// Access says who is let in. A change to it ends only the streams that it would refuse.
type Access struct {
	// Tokens are checked with Secret, or with the keys at the URL JWKS if that is set.
	Secret           func() conn.Secret
	JWKS             string
	Issuer, Audience string
	// Keys hashes a claim as the pipeline may have hashed the id.
	Keys    seal.Keyring
	Origins []string
	// RequiredScope has the paths that every token must restrict.
	RequiredScope []string
	Heartbeat     time.Duration
}

// Server is the routes for browsers.
type Server struct {
	log     *slog.Logger
	metrics *metrics
	// fatal has a fault that needs a person.
	fatal chan error
	// These outlast every hub.
	blind     blindness
	spent     spentTokens
	retention retention

	mu     sync.Mutex
	engine *engine
	gate   *gate
	// open has the request of each stream.
	open map[*stream]request
}

// engine is the hubs and the memory of one Sources.
type engine struct {
	Sources
	server  *Server
	budget  *budget
	history onDemand[hub]
	table   onDemand[tableHub]
	// replays and loads bound how many clients read the broker by themselves at once.
	replays, loads *semaphore.Weighted
	// life ends when another engine takes over, and retire ends it.
	life   context.Context
	retire context.CancelFunc
}

// New returns a server that must be given its options with Apply before it serves.
func New(registry prometheus.Registerer, log *slog.Logger) *Server {
	s := &Server{
		log:   log,
		fatal: make(chan error, 1),
		blind: blindness{last: map[event.Namespace]time.Time{}},
		spent: spentTokens{expires: map[tokenDigest]time.Time{}},
		open:  map[*stream]request{},
	}
	streams := func() int64 {
		s.mu.Lock()
		defer s.mu.Unlock()
		return int64(len(s.open))
	}
	s.metrics = newMetrics(registry, streams, func() int64 { return s.current().budget.used.Load() })
	return s
}

func (s *Server) current() *engine {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.engine
}

func (s *Server) newEngine(sources Sources) *engine {
	const maxReplays, maxLoads = 32, 4
	e := &engine{
		Sources: sources,
		server:  s,
		budget:  newBudget(sources.StreamBuffer, sources.TotalBuffer, sources.MaxStreams),
		replays: semaphore.NewWeighted(maxReplays),
		loads:   semaphore.NewWeighted(maxLoads),
	}
	e.life, e.retire = context.WithCancel(context.Background())
	e.history = onDemand[hub]{start: e.startHub, fatal: s.fail}
	e.table = onDemand[tableHub]{start: e.startTableHub, fatal: s.fail}
	return e
}

func (s *Server) fail(err error) {
	select {
	case s.fatal <- err:
	default:
	}
}

// Apply puts options in force, or changes nothing if it fails. newSources says that opts.Sources differ from the last.
// Any keys at a URL are kept fresh until ctx ends.
func (s *Server) Apply(ctx context.Context, opts Options, newSources bool) error {
	s.mu.Lock()
	previous := s.gate
	s.mu.Unlock()
	keys, err := keysFor(ctx, opts.Access.JWKS, previous, s.log)
	if err != nil {
		return err
	}
	next := &gate{Options: opts, verifier: newVerifier(opts.Access, opts.Sources.Revokers, keys), keys: keys}
	s.mu.Lock()
	s.gate = next
	if s.engine == nil || newSources {
		if s.engine != nil {
			s.engine.retire()
		}
		s.engine = s.newEngine(opts.Sources)
	}
	open := maps.Clone(s.open)
	s.mu.Unlock()
	if previous != nil && previous.keys != nil && previous.keys != keys {
		previous.keys.stop()
	}
	for stream, r := range open {
		if _, err := next.admit(r); err != nil {
			stream.end(reasonRefused)
		}
	}
	return nil
}

// Fatal gives a fault that needs a person.
func (s *Server) Fatal() <-chan error { return s.fatal }

// Serve answers on a listener until stop is called.
func (s *Server) Serve(listener net.Listener) (stop func()) {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /events", s.events)
	mux.HandleFunc("OPTIONS /events", s.events)
	mux.HandleFunc("GET /tailrace.js", serveModule)
	mux.HandleFunc("GET /tailrace.d.ts", serveModule)
	server := &http.Server{
		Handler:           mux,
		ReadHeaderTimeout: 10 * time.Second,
		IdleTimeout:       time.Minute,
		MaxHeaderBytes:    32 << 10,
		ConnContext: func(ctx context.Context, socket net.Conn) context.Context {
			// The kernel would otherwise keep megabytes for each stalled client.
			if tcp, ok := socket.(*net.TCPConn); ok {
				_ = tcp.SetWriteBuffer(32 << 10)
			}
			return ctx
		},
	}
	go func() { _ = server.Serve(listener) }() // it ends only on Close
	return func() { _ = server.Close() }       // clients resume elsewhere
}

// Ready reports whether the broker's subscriptions work, if there are any.
func (s *Server) Ready() (bool, string) {
	e := s.current()
	if err := cmp.Or(e.history.trouble(), e.table.trouble()); err != nil {
		return false, "waiting: " + err.Error()
	}
	return true, "serving"
}
