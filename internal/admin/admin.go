// Package admin is the HTTP interface of a running instance, and its client.
package admin

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"time"

	"tailrace/internal/event"
)

// The routes.
const (
	LivePath  = "/healthz"
	ReadyPath = "/readyz"
)

const timeout = 5 * time.Second

// Serve answers on listen until the returned function is called. ready says
// whether the instance is doing its job, and what it is doing.
func Serve(ctx context.Context, listen string, ready func() (bool, string)) (stop func(), err error) {
	listener, err := (&net.ListenConfig{}).Listen(ctx, "tcp", listen)
	if err != nil {
		return nil, event.Fatalf("cannot serve HTTP: %v", err).Fixf(`set http.listen to a free address, or to "" for none`)
	}
	mux := http.NewServeMux()
	mux.HandleFunc("GET "+LivePath, func(w http.ResponseWriter, _ *http.Request) { answer(w, true, "ok") })
	mux.HandleFunc("GET "+ReadyPath, func(w http.ResponseWriter, _ *http.Request) {
		ok, state := ready()
		answer(w, ok, state)
	})
	server := &http.Server{Handler: mux, ReadTimeout: timeout, WriteTimeout: timeout, IdleTimeout: time.Minute, MaxHeaderBytes: 16 << 10}
	go func() { _ = server.Serve(listener) }() // it ends only on Close
	return func() { _ = server.Close() }, nil
}

func answer(w http.ResponseWriter, ok bool, text string) {
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	w.Header().Set("Cache-Control", "no-store")
	if !ok {
		w.WriteHeader(http.StatusServiceUnavailable)
	}
	_, _ = fmt.Fprintln(w, text) // the client may have gone
}

// Probe asks the instance at address for path, and returns its answer.
func Probe(ctx context.Context, address, path string) (ok bool, state string, err error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+address+path, nil)
	if err != nil {
		return false, "", err
	}
	// An HTTP_PROXY meant for other traffic must not answer for the instance.
	response, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return false, "", fmt.Errorf("no Tailrace answers at %s: %w", address, err)
	}
	defer response.Body.Close()
	body, err := io.ReadAll(io.LimitReader(response.Body, 4<<10))
	return response.StatusCode == http.StatusOK, strings.TrimSpace(string(body)), err
}
