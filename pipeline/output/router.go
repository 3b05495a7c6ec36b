package output

import (
	"context"
	"slices"

	"tailrace/internal/event"
	"tailrace/internal/rules"
	"tailrace/pipeline/encode"
	"tailrace/sink"
)

// route is where a message goes: to a collection's subscribers, or to sink.Meta.
type route struct {
	namespace event.Namespace
	limit     sink.Limit
	key       encode.KeyOptions
}

// router decides whose subscribers get a change. It asks the sink to prepare a route only when there is something to
// send there, as that may create a topic.
type router struct {
	prepareSink prepareFunc
	view        *rules.View
	// routes has the one route of each watched collection, and of sink.Meta, that has had a message.
	routes map[event.Namespace][]route
}

type prepareFunc func(context.Context, event.Namespace) (sink.Limit, error)

func newRouter(prepare prepareFunc, view *rules.View) *router {
	return &router{prepareSink: prepare, view: view, routes: map[event.Namespace][]route{}}
}

// routesOf returns the routes of the watched collections that a change concerns. A rename can concern two. A marker
// for a collection that is no longer watched goes to sink.Meta.
func (r *router) routesOf(ctx context.Context, change *event.Change) ([]route, error) {
	routes, err := r.collection(ctx, change.Namespace)
	switch {
	case err != nil:
		return nil, err
	case change.Op == event.Rename:
		target, err := r.collection(ctx, change.RenamedTo)
		return slices.Concat(routes, target), err
	case len(routes) == 0:
		return r.meta(ctx)
	}
	return routes, nil
}

func (r *router) collection(ctx context.Context, ns event.Namespace) ([]route, error) {
	if routes, known := r.routes[ns]; known {
		return routes, nil
	}
	collection := r.view.For(ns)
	if !collection.Watched {
		return nil, nil
	}
	return r.prepare(ctx, ns, collection.Key == rules.WholeKey)
}

func (r *router) meta(ctx context.Context) ([]route, error) {
	if routes, known := r.routes[sink.Meta]; known {
		return routes, nil
	}
	return r.prepare(ctx, sink.Meta, false)
}

func (r *router) prepare(ctx context.Context, ns event.Namespace, wholeKey bool) ([]route, error) {
	limit, err := r.prepareSink(ctx, ns)
	if err != nil {
		return nil, err
	}
	prepared := route{namespace: ns, limit: limit, key: encode.KeyOptions{WholeKey: wholeKey}}
	if limit.Shared {
		prepared.key.Namespace = ns
	}
	const maxRoutes = 20_000 // short-lived collections would fill it without end
	if len(r.routes) >= maxRoutes {
		clear(r.routes)
	}
	r.routes[ns] = []route{prepared}
	return r.routes[ns], nil
}
