package realtime

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"tailrace/internal/event"
	"tailrace/internal/rules"
)

// gate decides which requests get a stream.
type gate struct {
	Options
	verifier *verifier
	// keys is nil where tokens are checked with a secret.
	keys *keySet
}

// request is what a client has asked for.
type request struct {
	origin, token string
	query         url.Values
}

// refusal is an error that the client is told of, with its HTTP status.
type refusal struct {
	status int
	error
}

var errOrigin = refusal{http.StatusForbidden, errors.New("this origin is not in realtime.origins")}

func (g *gate) allowsOrigin(origin string) bool {
	return origin == "" || slices.Contains(g.Access.Origins, origin)
}

// admit makes the stream that a request asks for, but for its budget. Any error is a refusal.
func (g *gate) admit(r request) (*stream, error) {
	if !g.allowsOrigin(r.origin) {
		return nil, errOrigin
	}
	token, err := g.verifier.verify(r.token)
	if err != nil {
		return nil, refusal{http.StatusUnauthorized, err}
	}
	asked, err := g.parseQuery(r.query)
	if err != nil {
		return nil, refusal{http.StatusBadRequest, err}
	}
	s := &stream{token: token, isInitial: asked.initial, filled: make(chan struct{}, 1)}
	for _, ns := range asked.collections {
		v, err := g.allowedView(token, ns, asked.filter)
		if err != nil {
			return nil, refusal{http.StatusForbidden, fmt.Errorf("%s: %w", ns, err)}
		}
		v.stream = s
		s.views = append(s.views, v)
		if !asked.initial {
			s.topics = append(s.topics, g.Sources.History.TopicsOf(ns)...)
		}
	}
	s.topics = slices.Compact(slices.Sorted(slices.Values(s.topics)))
	s.topicsKey = strings.Join(s.topics, " ")
	return s, nil
}

// query is the parameters of a request.
type query struct {
	collections []event.Namespace
	filter      filter
	initial     bool
}

func (g *gate) parseQuery(values url.Values) (q query, err error) {
	const maxCollections = 20
	for name, given := range values {
		known := slices.Contains([]string{"token", "collection", "filter", "initial", "lastEventId"}, name)
		if repeated := name != "collection" && len(given) > 1; !known || repeated {
			return q, fmt.Errorf(`%q is unknown or repeated; a filter is written filter={"status":"open"}`, name)
		}
	}
	q.filter, err = parseFilter(cmp.Or(values.Get("filter"), "{}"))
	if err != nil {
		return q, fmt.Errorf("filter: %w", err)
	}
	q.initial, err = strconv.ParseBool(cmp.Or(values.Get("initial"), "false"))
	names := slices.Compact(slices.Sorted(slices.Values(values["collection"])))
	switch {
	case err != nil:
		return q, errors.New("initial: want true or false")
	case q.initial && g.Sources.Table == nil:
		return q, errors.New(`initial=true needs realtime.table, which names a sink with retain = "latest"`)
	case !q.initial && g.Sources.History == nil:
		return q, errors.New("realtime.sink is a table, which serves only initial=true")
	case len(names) == 0 || len(names) > maxCollections:
		return q, fmt.Errorf("name 1 to %d collections, as in collection=shop.orders", maxCollections)
	}
	for _, name := range names {
		if p, err := rules.ParsePattern(name); err != nil || !p.Literal() {
			return q, fmt.Errorf("%q is not the name of one collection", name)
		}
		q.collections = append(q.collections, event.ParseNamespace(name))
	}
	return q, nil
}

// allowedView returns a view of a collection, if both the token and the configuration allow it.
func (g *gate) allowedView(t *token, ns event.Namespace, f filter) (*view, error) {
	grant, err := t.grant(ns)
	if err != nil {
		return nil, err
	}
	if !slices.ContainsFunc(g.Sources.Collections, func(p rules.Pattern) bool { return p.Match(ns) }) {
		return nil, errors.New("it is not in realtime.collections")
	}
	// A value that the token's issuer lacked is left out by JavaScript, and written as null by other languages.
	null, _ := keyOf(nil)
	for _, path := range g.Access.RequiredScope {
		if grant[path] == nil || slices.Contains(grant[path], null) {
			return nil, fmt.Errorf("the token has no value for %q, which realtime.required_scope demands", path)
		}
	}
	return newView(ns, grant, f)
}
