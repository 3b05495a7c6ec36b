package admin

import (
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"embed"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"net"
	"net/http"
	"net/http/pprof"
	"slices"
	"strings"

	"tailrace/internal/ops"
	"tailrace/internal/trigger"
)

//go:embed page/index.html page/page.css page/*.js
var page embed.FS

const maxBody = 128 << 10

// Pipeline is the routes of tailrace run.
type Pipeline struct {
	Status func() ops.Status
	// Client returns a new client for each request. It has not loaded the record yet.
	Client func() ops.Client
	// Token returns the bearer token. The POST routes are off if it is empty.
	Token func() string
}

// Register adds the routes.
func (p Pipeline) Register(mux *http.ServeMux) {
	files, _ := fs.Sub(page, "page") // the folder is embedded
	mux.Handle("GET /{$}", http.FileServerFS(files))
	assets, _ := fs.ReadDir(files, ".")
	for _, asset := range assets {
		mux.Handle("GET /"+asset.Name(), http.FileServerFS(files))
	}
	mux.HandleFunc("GET "+StatusPath, func(w http.ResponseWriter, _ *http.Request) {
		reply(w, http.StatusOK, p.Status())
	})
	mux.HandleFunc("GET /gaps", p.listGaps)
	mux.Handle("POST /gaps/{id}/resolve", p.authorized(resolveGap))
	mux.Handle("POST /snapshots", p.authorized(queueSnapshot))
	mux.Handle("POST /snapshots/{id}/cancel", p.authorized(cancelSnapshot))
	mux.Handle("POST /pause", p.authorized(pausing(ops.Client.Pause)))
	mux.Handle("POST /resume", p.authorized(pausing(ops.Client.Resume)))
	mux.Handle("POST /sinks/{sink}/pause", p.authorized(pausing(ops.Client.Pause)))
	mux.Handle("POST /sinks/{sink}/resume", p.authorized(pausing(ops.Client.Resume)))
}

// RegisterPprof adds Go's profiles.
func RegisterPprof(mux *http.ServeMux) {
	mux.HandleFunc("GET /debug/pprof/", pprof.Index)
	mux.HandleFunc("GET /debug/pprof/profile", pprof.Profile)
	mux.HandleFunc("GET /debug/pprof/trace", pprof.Trace)
}

type problem struct {
	Error string `json:"error"`
}

func reply[T any](w http.ResponseWriter, status int, body T) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // the client may have gone
}

// unconfirmedError is a question that the request should have answered with "yes".
type unconfirmedError string

func (e unconfirmedError) Error() string { return string(e) }

func replyError(w http.ResponseWriter, err error) {
	status := http.StatusServiceUnavailable
	switch {
	case errors.As(err, new(*http.MaxBytesError)):
		status = http.StatusRequestEntityTooLarge
	case errors.As(err, new(ops.MistakeError)):
		status = http.StatusBadRequest
	case errors.As(err, new(ops.NotFoundError)),
		errors.Is(err, trigger.ErrNoTrigger),
		errors.Is(err, trigger.ErrNoLetter):
		status = http.StatusNotFound
	case errors.As(err, new(unconfirmedError)):
		status = http.StatusConflict
	case errors.As(err, new(failedCallError)):
		status = http.StatusBadGateway
	}
	reply(w, status, problem{err.Error()})
}

func (p Pipeline) listGaps(w http.ResponseWriter, r *http.Request) {
	all := r.URL.Query().Has("all") && r.URL.Query().Get("all") != "false"
	ctx, cancel := context.WithTimeout(r.Context(), workTimeout)
	defer cancel()
	client := p.Client()
	if err := client.Load(ctx); err != nil {
		replyError(w, err)
		return
	}
	reply(w, http.StatusOK, ops.Gaps(client.Checkpoint.Record(), all))
}

// action changes the record. It writes the reply itself, unless it returns an error.
type action func(http.ResponseWriter, *http.Request, ops.Client) error

// authorized runs an action, with a client that has loaded the record, for a request that has the token.
func (p Pipeline) authorized(act action) http.Handler {
	return withToken(p.Token, "POST routes", func(w http.ResponseWriter, r *http.Request, by string) error {
		client := p.Client()
		client.By = by
		if err := client.Load(r.Context()); err != nil {
			return err
		}
		return act(w, r, client)
	})
}

// withToken serves only a request that has the token. routes says what is off without one, and by is who is asking.
func withToken(
	token func() string,
	routes string,
	serve func(w http.ResponseWriter, r *http.Request, by string) error,
) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		token := token()
		if token == "" {
			reply(w, http.StatusForbidden, problem{routes + " are off, as http.token is not set"})
			return
		}
		if !hasBearerToken(r, token) {
			w.Header().Set("WWW-Authenticate", "Bearer")
			reply(w, http.StatusUnauthorized, problem{"send http.token in the header Authorization: Bearer"})
			return
		}
		ctx, cancel := context.WithTimeout(r.Context(), workTimeout)
		defer cancel()
		r.Body = http.MaxBytesReader(w, r.Body, maxBody)
		host, _, _ := net.SplitHostPort(r.RemoteAddr)
		if err := serve(w, r.WithContext(ctx), "http:"+host); err != nil {
			replyError(w, err)
		}
	})
}

// hasBearerToken compares digests, so that the time it takes shows neither the token's content nor its length.
func hasBearerToken(r *http.Request, token string) bool {
	scheme, given, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	want := sha256.Sum256([]byte(token))
	got := sha256.Sum256([]byte(given))
	return subtle.ConstantTimeCompare(want[:], got[:]) == 1 && strings.EqualFold(scheme, "Bearer")
}

func resolveGap(w http.ResponseWriter, r *http.Request, client ops.Client) error {
	if err := client.Resolve(r.Context(), r.PathValue("id")); err != nil {
		return err
	}
	reply(w, http.StatusOK, ops.Gaps(client.Checkpoint.Record(), false))
	return nil
}

func cancelSnapshot(w http.ResponseWriter, r *http.Request, client ops.Client) error {
	cancelled, err := client.Cancel(r.Context(), []string{r.PathValue("id")})
	if err != nil {
		return err
	}
	reply(w, http.StatusAccepted, cancelled)
	return nil
}

func pausing(act func(ops.Client, context.Context, []string) (ops.PauseReport, error)) action {
	return func(w http.ResponseWriter, r *http.Request, client ops.Client) error {
		// Whoever names a sink in another way must not pause them all.
		body, err := io.ReadAll(r.Body)
		if err != nil {
			return err
		}
		if r.URL.RawQuery != "" || !slices.Contains([]string{"", "{}"}, strings.TrimSpace(string(body))) {
			return ops.Mistakef(
				"this route takes no query or body; for one sink, use /sinks/NAME/pause or /sinks/NAME/resume")
		}
		var sinks []string
		if sink := r.PathValue("sink"); sink != "" {
			sinks = []string{sink}
		}
		report, err := act(client, r.Context(), sinks)
		if err != nil {
			return err
		}
		status := http.StatusOK
		if !report.InEffect {
			status = http.StatusAccepted
		}
		reply(w, status, report)
		return nil
	}
}

// snapshotBody is what POST /snapshots takes. It is an alias, as a named type would appear in the decoder's errors.
type snapshotBody = struct {
	Namespaces   []string        `json:"namespaces"`
	Filter       json.RawMessage `json:"filter"`
	UpdatedSince string          `json:"updatedSince"`
	Until        string          `json:"until"`
	Field        string          `json:"field"`
	Sinks        []string        `json:"sinks"`
	Yes          bool            `json:"yes"`
}

func queueSnapshot(w http.ResponseWriter, r *http.Request, client ops.Client) error {
	var body snapshotBody
	decoder := json.NewDecoder(r.Body)
	decoder.DisallowUnknownFields()
	err := decoder.Decode(&body)
	if errors.As(err, new(*http.MaxBytesError)) {
		return err
	}
	if err != nil {
		return ops.Mistakef(`want a JSON object such as {"namespaces": ["shop.orders"]}: %v`, err)
	}
	job, err := ops.SnapshotRequest{
		Namespaces:   body.Namespaces,
		Filter:       string(body.Filter),
		UpdatedSince: body.UpdatedSince,
		Until:        body.Until,
		Field:        body.Field,
		Sinks:        body.Sinks,
	}.Job()
	if err != nil {
		return err
	}
	question, err := client.PlanSnapshot(r.Context(), &job)
	if err != nil {
		return err
	}
	if question != "" && !body.Yes {
		return unconfirmedError(question + ` If so, send "yes": true.`)
	}
	queued, err := client.Snapshot(r.Context(), job)
	if err != nil {
		return err
	}
	reply(w, http.StatusAccepted, queued)
	return nil
}
