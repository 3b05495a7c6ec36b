package pipelinetest_test

import (
	"maps"
	"slices"
	"strings"

	"tailrace/internal/event"
	"tailrace/internal/route"
	"tailrace/internal/rules"
	"tailrace/internal/wire"
	"tailrace/pipeline/encode"
	"tailrace/pipeline/output"
	"tailrace/pipeline/pipelinetest"
	"tailrace/sink"
)

// shape is what a person writes in a sink's own section. The zero value gets everything, in the default way.
type shape struct {
	// only is the pattern of its one entry, which always has shop.orders.
	only string
	// hideSecret also hides it where the shared rules do not.
	hideSecret bool
	// byRegion has the region in the subject, or in the key, of each collection that has exact images.
	byRegion     bool
	transactions bool
	// table is retain = "latest".
	table bool
}

// addRandomSink returns the name of a new broker whose sink has a shape of its own.
func (w *world) addRandomSink() string {
	name := w.newBroker()
	w.shapes[name] = shape{
		only:         pick(w, "", "", "shop.*", "shop.orders"),
		hideSecret:   w.oneIn(2),
		byRegion:     !w.oneIn(3),
		transactions: w.oneIn(2),
	}
	broker := w.brokers[name]
	if w.oneIn(3) {
		broker.Compacted = true
		w.shapes[name] = shape{only: w.shapes[name].only, byRegion: true, table: true}
	} else if broker.Fencing == pipelinetest.ByEpoch {
		broker.Compacted = w.oneIn(2) // by hand
	}
	return name
}

func (s shape) selects(ns event.Namespace) bool {
	return s.only == "" || rules.PatternOf(s.only).Match(ns)
}

func (s shape) routes(e entry) bool {
	return s.byRegion && e.after == event.ImageRequired && e.before == event.ImageRequired
}

// output is the configuration of one sink. One kind of broker stands for NATS, and the other for Kafka.
func (w *world) output(name string, set *rules.Set, link *pipelinetest.Link) output.Config {
	broker, s := w.brokers[name], w.shapes[name]
	out := output.Config{
		Name:       name,
		Sink:       broker.Connect(link, sink.ExactlyOnce),
		View:       w.view(s, set),
		Forms:      encode.Forms{Format: rules.Setting[wire.Format]{Default: wire.JSON}},
		Keys:       w.keys,
		OnTooLarge: output.Reference,
		Table:      s.table,
	}
	if broker.Fencing == pipelinetest.ByEpoch {
		out.Forms.Format.Default = wire.BSON
		out.Keyed = true
		out.Tombstones.Default = true
	}
	if s.byRegion {
		out.Routes = w.routes(s, !out.Keyed)
		out.View.Placement = out.Routes.Placement()
	}
	if s.transactions {
		out.Transactions = "transactions"
	}
	return out
}

func (w *world) view(s shape, set *rules.Set) *rules.View {
	var entries []rules.Entry
	if s.only != "" {
		entries = append(entries, rules.Entry{Pattern: rules.PatternOf(s.only)})
	}
	if s.hideSecret {
		hidden := rules.NewRedaction([]rules.Path{"**.secret"}, nil, nil, nil, false)
		entries = append(entries, rules.Entry{Pattern: rules.PatternOf("*.*"), RulesOnly: true, Redaction: hidden})
	}
	view, mistakes := rules.NewView(set, entries)
	for _, mistake := range mistakes {
		w.must(mistake)
	}
	if s.table {
		view.Snapshot.Add(rules.PatternOf("*.*"), true)
	}
	return view
}

const placeMark = "in-"

func (w *world) routes(s shape, subjects bool) route.Settings {
	routes := route.Settings{Prefix: "p", Subjects: subjects}
	routes.Headers = map[string]rules.Setting[wire.Template]{"id": {Default: "{id}"}}
	if subjects {
		routes.Destination.Default = "{prefix}.{db}.{collection}.{id}"
	}
	for _, pattern := range slices.Sorted(maps.Keys(w.entries)) {
		switch {
		case !s.routes(w.entries[pattern]):
		case subjects:
			routes.Destination.Add(
				rules.PatternOf(pattern),
				"{prefix}.{db}.{collection}.{id}."+placeMark+"{doc.region}",
			)
		default:
			routes.Key.Add(rules.PatternOf(pattern), "{id}."+placeMark+"{doc.region}")
		}
	}
	return routes
}

// placeOf returns the region that a message's subject or key names, if it has one.
func placeOf(m sink.Message) string {
	_, region, _ := strings.Cut(m.Destination+string(m.Key), "."+placeMark)
	return strings.TrimPrefix(region, wire.None.Mark)
}
