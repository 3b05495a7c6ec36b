// Package admin is the HTTP interface of a running instance, and its client.
package admin

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"time"

	"tailrace/internal/fault"
)

// The routes.
const (
	LivePath   = "/healthz"
	ReadyPath  = "/readyz"
	StatusPath = "/status"
)

const (
	// requestTimeout bounds the reading of a request, and the whole of a Probe.
	requestTimeout = 5 * time.Second
	// workTimeout bounds the work for an answer.
	workTimeout = 25 * time.Second
)

// Serve adds the routes that every process has to mux, and answers on listen until
// the returned function is called. ready says whether the instance is doing its
// job, and what it is doing.
func Serve(
	ctx context.Context, listen string, mux *http.ServeMux, ready func() (bool, string), metrics http.Handler,
) (stop func(), err error) {
	listener, err := (&net.ListenConfig{}).Listen(ctx, "tcp", listen)
	if err != nil {
		return nil, fault.Fatalf("cannot serve HTTP: %v", err).
			Fixf(`set http.listen to a free address, or to "" for none; ` +
				"commands that share a file each take --http-listen")
	}
	mux.Handle("GET /metrics", metrics)
	mux.HandleFunc("GET "+LivePath, func(w http.ResponseWriter, _ *http.Request) { replyHealth(w, true, "ok") })
	mux.HandleFunc("GET "+ReadyPath, func(w http.ResponseWriter, _ *http.Request) {
		ok, state := ready()
		replyHealth(w, ok, state)
	})
	server := &http.Server{
		Handler:        withSecurityHeaders(mux),
		ReadTimeout:    requestTimeout,
		WriteTimeout:   workTimeout + requestTimeout,
		IdleTimeout:    time.Minute,
		MaxHeaderBytes: 16 << 10,
	}
	go func() { _ = server.Serve(listener) }() // it ends only on Close
	return func() { _ = server.Close() }, nil
}

func withSecurityHeaders(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Cache-Control", "no-store")
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Content-Security-Policy", "default-src 'self'; img-src data:; frame-ancestors 'none'")
		next.ServeHTTP(w, r)
	})
}

func replyHealth(w http.ResponseWriter, ok bool, text string) {
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	if !ok {
		w.WriteHeader(http.StatusServiceUnavailable)
	}
	_, _ = fmt.Fprintln(w, text) // the client may have gone
}
