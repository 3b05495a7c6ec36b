package realtime

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"strconv"
	"strings"
)

var errTooManyStreams = refusal{
	http.StatusServiceUnavailable,
	errors.New("this instance has realtime.max_streams streams already"),
}

// events serves one request for a stream, or a browser's CORS preflight.
func (s *Server) events(w http.ResponseWriter, r *http.Request) {
	err := s.serveEvents(w, r)
	refused, isRefusal := errors.AsType[refusal](err)
	if !isRefusal {
		// After any other error a browser tries again, which it would not after an error's status.
		s.log.Debug("a stream has ended", "cause", err)
		return
	}
	if refused.status == http.StatusServiceUnavailable {
		w.Header().Set("Retry-After", "5")
	}
	s.metrics.refused.WithLabelValues(strconv.Itoa(refused.status)).Inc()
	http.Error(w, refused.Error(), refused.status)
}

func (s *Server) serveEvents(w http.ResponseWriter, r *http.Request) error {
	s.mu.Lock()
	g := s.gate
	s.mu.Unlock()
	header := w.Header()
	header.Set("Cache-Control", "no-store")
	header.Set("Vary", "Origin")
	asked := request{origin: r.Header.Get("Origin"), query: r.URL.Query()}
	if !g.allowsOrigin(asked.origin) {
		return errOrigin
	}
	if asked.origin != "" {
		header.Set("Access-Control-Allow-Origin", asked.origin)
		header.Set("Access-Control-Expose-Headers", "Tailrace-Heartbeat, Retry-After")
	}
	if r.Method != http.MethodGet {
		header.Set("Access-Control-Allow-Headers", "Authorization, Last-Event-ID")
		w.WriteHeader(http.StatusNoContent)
		return nil
	}
	asked.token = cmp.Or(strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "), asked.query.Get("token"))
	stream, err := g.admit(asked)
	if err != nil {
		return err
	}
	header.Set("Content-Type", "text/event-stream")
	header.Set("X-Accel-Buffering", "no")
	header.Set("Tailrace-Heartbeat", strconv.FormatInt(g.Access.Heartbeat.Milliseconds(), 10))
	e, err := s.enter(stream, asked, g)
	if err != nil {
		return err
	}
	defer s.leave(stream)
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	defer context.AfterFunc(e.life, cancel)()
	c := client{engine: e, stream: stream, out: w, heartbeat: g.Access.Heartbeat}
	return c.serve(ctx, cmp.Or(r.Header.Get("Last-Event-ID"), asked.query.Get("lastEventId")))
}

// enter counts a stream in that a gate has admitted.
func (s *Server) enter(stream *stream, r request, admittedBy *gate) (*engine, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.gate != admittedBy {
		return nil, errors.New("the configuration was reloaded meanwhile")
	}
	if len(s.open) >= s.engine.MaxStreams {
		return nil, errTooManyStreams
	}
	stream.budget = s.engine.budget
	s.open[stream] = r
	return s.engine, nil
}

func (s *Server) leave(stream *stream) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.open, stream)
}
