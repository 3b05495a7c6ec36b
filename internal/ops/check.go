package ops

import (
	"context"
	"encoding/json"
	"slices"

	"tailrace/internal/event"
	"tailrace/internal/preflight"
	"tailrace/internal/route"
	"tailrace/internal/rules"
	"tailrace/internal/seal"
	"tailrace/pipeline/encode"
	"tailrace/source"
)

// Check looks for whatever would stop a pipeline or put its data at risk, and for
// rules that do something other than they seem to. It changes nothing.
type Check struct {
	Preflight *source.Preflight
	Catalog   *source.Catalog
	Documents *source.Documents
	Rules     *rules.Set
	Keys      seal.Keyring
	Sinks     []SinkRules
	// Others are the checkpoint and the brokers.
	Others []preflight.Checker
	// Name is the pipeline's.
	Name string
	// CheckpointDB is the checkpoint's database, if that is in the source.
	CheckpointDB string
	// Explain asks for the stages, and for where each rule is enforced.
	Explain bool
	// Sample is how many documents of each collection to show.
	Sample int
}

// SinkRules is what one sink gets, and where it puts that.
type SinkRules struct {
	Name   string
	View   *rules.View
	Routes route.Settings
	Forms  encode.Forms
}

// Report is what a Check found. Only errors make it fail.
type Report struct {
	Explanation *Explanation     `json:"explanation,omitempty"`
	Samples     []Sample         `json:"samples,omitempty"`
	Schemas     []ProposedSchema `json:"schemas,omitempty"`
	preflight.Report
	// Role is the mongosh command that makes the least role which works.
	Role string `json:"role"`
}

// Sample is a collection's documents, each as its insert would be published.
type Sample struct {
	Collection string `json:"collection"`
	// Sink is set if the sinks hide different things of the collection.
	Sink   string            `json:"sink,omitempty"`
	Events []json.RawMessage `json:"events"`
}

// Run makes every check that can be made.
func (c Check) Run(ctx context.Context) Report {
	r := Report{Report: preflight.New()}
	if c.Explain {
		var err error
		r.Explanation, err = explain(c.Rules, c.Sinks)
		r.Failed(err)
	}
	c.Preflight.Preflight(ctx, &r.Report)
	if len(r.Unfixed) == 0 {
		c.checkRules(ctx, &r)
	}
	for _, other := range c.Others {
		other.Preflight(ctx, &r.Report)
	}
	r.Role = c.Preflight.LeastRole(c.Name, c.CheckpointDB)
	return r
}

func (c Check) checkRules(ctx context.Context, r *Report) {
	for _, kind := range c.Rules.Kinds {
		r.Failed(c.checkDeletes(ctx, r, kind))
		filtersFirst := kind.Match != "" || kind.Operations != rules.NewOpSet(event.DocumentOps())
		if kind.Where != "" && filtersFirst {
			r.Warn("%s has where beside match or operations, which come first and can swallow a leave, "+
				"so a copy may keep documents that have left", kind.Namespace)
		}
		hidesUpdates := kind.Match != "" || len(kind.Ignored.Paths()) > 0 ||
			!kind.Operations.Has(event.Update) || !kind.Operations.Has(event.Replace)
		if kind.Key == rules.WholeKey && hidesUpdates {
			r.Warn(`%s has key = "document_key" beside a filter that can swallow a change of its shard key, `+
				"and the old key then gets no leave; let every update and replace of the shard key pass",
				kind.Namespace)
		}
	}
	existing, err := c.Catalog.Collections(ctx)
	r.Failed(err)
	for _, ns := range existing {
		r.Failed(c.checkIDs(ctx, r, c.Rules.For(ns)))
	}
	if c.Sample > 0 {
		c.sample(ctx, r, existing)
	}
	c.checkSchemas(ctx, r, existing)
}

// checkDeletes warns of a match that no delete event can pass.
func (c Check) checkDeletes(ctx context.Context, r *Report, kind rules.Collection) error {
	if kind.Match == "" || !kind.Operations.Has(event.Delete) || matchTellsDeletesApart(kind) {
		return nil
	}
	passes, err := c.Documents.PassesADelete(ctx, kind.Namespace, kind.Match)
	if err == nil && !passes {
		r.Warn(`the match of %s swallows every delete; use where, add {"operationType": "delete"} to it with $or, `+
			"or leave delete out of operations", kind.Namespace)
	}
	return err
}

// matchTellsDeletesApart reports whether a collection's match tests something that differs from one delete to the
// next. Trying it on one delete would then prove nothing.
func matchTellsDeletesApart(kind rules.Collection) bool {
	varying := []string{"documentKey", "clusterTime", "wallTime", "txnNumber", "lsid"}
	if kind.Before != event.ImageOff {
		varying = append(varying, "fullDocumentBeforeChange")
	}
	pattern := rules.Pattern{DB: rules.Glob(kind.Namespace.DB), Collection: rules.Glob(kind.Namespace.Collection)}
	if !pattern.Literal() {
		varying = append(varying, "ns")
	}
	return slices.ContainsFunc(varying, kind.Match.Mentions)
}

// checkIDs warns if keys_only publishes ids that may themselves be secrets.
func (c Check) checkIDs(ctx context.Context, r *Report, collection rules.Collection) error {
	redaction := collection.Redaction
	if !redaction.KeysOnly || redaction.Start().Step([]byte(rules.IDPath)).Action != rules.Pass {
		return nil
	}
	hasStringIDs, err := c.Documents.HasStringIDs(ctx, collection.Namespace)
	if hasStringIDs {
		r.Warn(`%s has keys_only and string ids, which are published; `+
			`if an id is a secret, as a session's often is, add hash = ["_id"]`, collection.Namespace)
	}
	return err
}
