package ops

import (
	"context"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"tailrace/internal/event"
	"tailrace/internal/extjson"
	"tailrace/internal/rawbson"
	"tailrace/internal/rules"
	"tailrace/internal/sensitive"
	"tailrace/pipeline/redact"
)

// minExamined is the least number of documents that are read for the warnings, however few are shown.
const minExamined = 200

// sample shows some documents of each collection, and warns of rules that seem not to fit them.
func (c Check) sample(ctx context.Context, r *Report, existing []event.Namespace) {
	for _, ns := range existing {
		for _, sink := range c.sinksToSample(ns) {
			r.Failed(c.sampleCollection(ctx, r, ns, sink))
		}
	}
	entries := slices.Clone(c.Rules.Redacting)
	for _, sink := range c.Sinks {
		entries = append(entries, sink.View.Redacting...)
	}
	for _, entry := range entries {
		r.Failed(c.checkReach(ctx, r, entry, existing))
	}
	for _, sink := range c.Sinks {
		for _, ns := range existing {
			r.Failed(c.checkPlaceholders(ctx, r, sink, ns))
		}
	}
}

// checkPlaceholders warns of a {doc.…}, or a body, that none of a collection's documents has.
func (c Check) checkPlaceholders(ctx context.Context, r *Report, sink SinkRules, ns event.Namespace) error {
	collection := sink.View.For(ns)
	var paths []rules.Path
	for _, path := range sink.Routes.For(collection).Paths() {
		paths = append(paths, rules.Path(path))
	}
	placeholders := len(paths)
	if body := sink.Forms.For(ns).Body; body != "" {
		paths = append(paths, rules.Path(body))
	}
	if !collection.Watched || paths == nil {
		return nil
	}
	reached, examined, err := c.Documents.Reached(ctx, c.Rules.For(ns), paths, max(c.Sample, minExamined))
	if err != nil || examined == 0 {
		return err
	}
	for i, path := range paths {
		if !reached[i] && i >= placeholders {
			r.Warn("%s on %s: body %q matched nothing in %d documents, which would stop the sink; check its spelling",
				ns, sink.Name, path, examined)
		} else if !reached[i] {
			r.Warn("%s on %s: {doc.%s} matched nothing in %d documents, and is _none for those; check its spelling",
				ns, sink.Name, path, examined)
		}
	}
	return nil
}

// sinksToSample returns the sinks that get a collection. If none of them hides more than the shared rules do, it
// returns one stand-in without a name.
func (c Check) sinksToSample(ns event.Namespace) []SinkRules {
	getting := slices.DeleteFunc(slices.Clone(c.Sinks), func(s SinkRules) bool { return !s.View.Selects(ns) })
	if slices.ContainsFunc(getting, func(s SinkRules) bool { return !s.View.OwnRedaction(ns).Empty() }) {
		return getting
	}
	return []SinkRules{{View: c.Rules.WholeView()}}
}

func (c Check) sampleCollection(ctx context.Context, r *Report, ns event.Namespace, sink SinkRules) error {
	sample := Sample{Collection: ns.String(), Sink: sink.Name}
	redactor := redact.NewChain(sink.View, ns, c.Keys)
	finder := sensitive.NewFinder(sink.View, ns)
	var findings []sensitive.Finding
	visit := func(id bson.RawValue, document bson.Raw) error {
		fields, err := redactor.Event(insertEvent(ns, id, document))
		if err != nil {
			return err
		}
		_, published, _ := rawbson.Cut(fields, "fullDocument")
		findings = append(findings, finder.Examine(published)...)
		if len(sample.Events) >= c.Sample {
			return nil
		}
		text, err := extjson.AppendDocument(nil, bsoncore.BuildDocument(nil, fields), extjson.Relaxed)
		sample.Events = append(sample.Events, text)
		return err
	}
	if err := c.Documents.Sample(ctx, c.Rules.For(ns), max(c.Sample, minExamined), visit); err != nil {
		return err
	}
	r.Samples = append(r.Samples, sample)
	findings = append(findings, finder.Finish()...)
	slices.SortFunc(findings, func(a, b sensitive.Finding) int { return strings.Compare(a.Path, b.Path) })
	for _, found := range findings {
		r.Warn("%s: %q looks sensitive, and is published as it is; it may be %s: %s",
			sample.title(), found.Path, found.Kind, sensitive.Advice)
	}
	return nil
}

// insertEvent returns the fields of the event that a document's insert would have.
func insertEvent(ns event.Namespace, id bson.RawValue, document bson.Raw) []byte {
	namespace := bsoncore.NewDocumentBuilder().AppendString("db", ns.DB).AppendString("coll", ns.Collection)
	idValue := bsoncore.Value{Type: bsoncore.Type(id.Type), Data: id.Value}
	key := bsoncore.NewDocumentBuilder().AppendValue("_id", idValue)
	return rawbson.Fields(bsoncore.NewDocumentBuilder().
		AppendString("operationType", string(event.Insert)).
		AppendDocument("fullDocument", document).
		AppendDocument("ns", namespace.Build()).
		AppendDocument("documentKey", key.Build()).
		Build())
}

// checkReach warns of an entry's paths that name nothing in any of its collections.
func (c Check) checkReach(ctx context.Context, r *Report, entry rules.Entry, existing []event.Namespace) error {
	var unreached []rules.Path
	ruleNames := map[rules.Path]string{}
	for _, path := range slices.Concat(entry.Redaction.Keeps...) {
		unreached = append(unreached, path)
		ruleNames[path] = "keep"
	}
	for _, rule := range entry.Redaction.Rules {
		unreached = append(unreached, rule.Path)
		ruleNames[rule.Path] = rule.Action.String()
	}
	examined := 0
	for _, ns := range existing {
		if len(unreached) == 0 || !entry.Pattern.Match(ns) {
			continue
		}
		reached, documents, err := c.Documents.Reached(ctx, c.Rules.For(ns), unreached, max(c.Sample, minExamined))
		if err != nil {
			return err
		}
		examined += documents
		var left []rules.Path
		for i, path := range unreached {
			if !reached[i] {
				left = append(left, path)
			}
		}
		unreached = left
	}
	for _, path := range unreached {
		r.Warn("%s: %s %q matched nothing in %d documents; check its spelling and letter case",
			entry.Pattern, ruleNames[path], path, examined)
	}
	return nil
}
