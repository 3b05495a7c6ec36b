package ops

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"tailrace/internal/event"
	"tailrace/internal/rules"
	"tailrace/source/stages"
)

// Explanation is how the rules are carried out.
type Explanation struct {
	// Pipeline is the whole aggregation, as relaxed Extended JSON.
	Pipeline []json.RawMessage  `json:"pipeline"`
	Rules    []Enforcement      `json:"rules"`
	Routes   []RouteExplanation `json:"routes,omitempty"`
}

// RouteExplanation says what one sink does with one kind of collection. What differs between messages is a placeholder.
type RouteExplanation struct {
	Sink        string     `json:"sink"`
	Collection  string     `json:"collection"`
	Destination string     `json:"destination"`
	Key         string     `json:"key"`
	Headers     []string   `json:"headers,omitempty"`
	Operations  []event.Op `json:"operations"`
	// Hidden has the sink's own rules.
	Hidden []string `json:"hidden,omitempty"`
}

// Enforcement says where one rule is applied.
type Enforcement struct {
	Collection string `json:"collection"`
	Rule       string `json:"rule"`
	Where      string `json:"enforcedIn"`
}

// The places where a rule can be enforced.
const (
	inBoth             = "MongoDB, and again in the sidecar"
	inServer           = "MongoDB"
	inSidecar          = "the sidecar; the value reaches it"
	inServerWithLeaves = "MongoDB; the sidecar turns updates into leave events"
	inLookups          = "the sidecar's own queries, which MongoDB redacts as it does the stream"
)

func explain(set *rules.Set, sinks []SinkRules) (*Explanation, error) {
	options := bson.D{}
	if set.Scope().DB == "" {
		options = append(options, bson.E{Key: "allChangesForCluster", Value: true})
	}
	if set.Cursor.After != event.ImageOff {
		options = append(options, bson.E{Key: "fullDocument", Value: set.Cursor.After})
	}
	if set.Cursor.Before != event.ImageOff {
		options = append(options, bson.E{Key: "fullDocumentBeforeChange", Value: set.Cursor.Before})
	}
	options = append(options, bson.E{Key: "showExpandedEvents", Value: true})
	e := &Explanation{Rules: []Enforcement{}}
	for _, sink := range sinks {
		for _, kind := range sink.View.Kinds() {
			e.Routes = append(e.Routes, explainRoute(sink, kind))
		}
	}
	changeStream := bson.D{{Key: "$changeStream", Value: options}}
	for _, stage := range slices.Insert(stages.NewPlan(set, stages.Options{}).Stages(stages.Span{}), 0, changeStream) {
		text, err := bson.MarshalExtJSON(stage, false, false)
		if err != nil {
			return nil, err
		}
		e.Pipeline = append(e.Pipeline, text)
	}
	e.addFilters(set)
	for _, entry := range set.Redacting {
		e.addRedaction(entry.Pattern.String(), entry.Redaction)
	}
	return e, nil
}

func explainRoute(sink SinkRules, kind rules.Collection) RouteExplanation {
	ns := kind.Namespace
	r := RouteExplanation{
		Sink:        sink.Name,
		Collection:  ns.String(),
		Destination: sink.Routes.Describe(ns),
		Key:         cmp.Or(string(sink.Routes.Key.For(ns)), string(kind.Key), string(rules.IDPath)),
		Operations:  kind.Operations.List(),
		Hidden:      rules.Redaction{}.Lacks(sink.View.OwnRedaction(ns)),
	}
	for _, name := range slices.Sorted(maps.Keys(sink.Routes.Headers)) {
		if value := sink.Routes.Headers[name].For(ns); value != "" {
			r.Headers = append(r.Headers, name+": "+string(value))
		}
	}
	return r
}

func (e *Explanation) add(collection, where, format string, args ...any) {
	e.Rules = append(e.Rules, Enforcement{collection, fmt.Sprintf(format, args...), where})
}

func (e *Explanation) addFilters(set *rules.Set) {
	for _, c := range set.Operations.Choices {
		e.add(c.Pattern.String(), inBoth, "operations %s", c.Value.List())
	}
	for _, c := range set.Match.Choices {
		e.add(c.Pattern.String(), inServer, "match")
	}
	for _, c := range set.Where.Choices {
		for _, condition := range c.Value.Conditions() {
			e.add(c.Pattern.String(), inServerWithLeaves, "where %s", condition.Path)
		}
	}
	for _, c := range set.Ignored.Choices {
		for _, path := range c.Value.Paths() {
			e.add(c.Pattern.String(), inServer, "ignore_updates_to %s", path)
		}
	}
	for _, kind := range set.Kinds {
		if set.LooksUpItself(kind) {
			e.add(kind.Namespace.String(), inLookups, "full_document updateLookup")
		}
	}
}

func (e *Explanation) addRedaction(collection string, redaction rules.Redaction) {
	if redaction.KeysOnly {
		e.add(collection, inBoth, "keys_only")
	}
	for _, keep := range redaction.Keeps {
		for _, path := range keep {
			where := whereRemoved(path)
			if slices.ContainsFunc(keep, rules.Path.HasAnyDepth) {
				where = "the sidecar, as the list has a **; all values reach it"
			}
			e.add(collection, where, "keep %s", path)
		}
	}
	for _, rule := range redaction.Rules {
		where := inSidecar
		if rule.Action == rules.Drop {
			where = whereRemoved(rule.Path)
		}
		e.add(collection, where, "%s %s", rule.Action, rule.Path)
	}
}

// whereRemoved says where a drop or a keep of a path is enforced.
func whereRemoved(path rules.Path) string {
	segments := path.Segments()
	switch {
	case path.HasAnyDepth():
		return fmt.Sprintf("MongoDB for %s, and the sidecar at every depth; deeper values reach it", path.Shallowest())
	case len(segments) > stages.MaxDepth:
		return fmt.Sprintf("the sidecar, as MongoDB follows only %d names; the value reaches it", stages.MaxDepth)
	case slices.ContainsFunc(segments, rules.IsNumeric):
		return "the sidecar, as the number may be a position; the value can reach it"
	}
	return inBoth
}
