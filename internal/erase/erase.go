// Package erase removes documents' messages from a pipeline's brokers, as far as those allow. It works beside any
// running instance, and first finds all that it will remove, so that a person can be asked.
package erase

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"tailrace/checkpoint"
	"tailrace/internal/docid"
	"tailrace/internal/event"
	"tailrace/internal/ops"
	"tailrace/internal/rules"
	"tailrace/internal/seal"
)

// Broker is where one sink publishes.
type Broker interface {
	// Find changes nothing.
	Find(ctx context.Context, s *Search) (Removal, error)
}

// Removal removes what was found. It can be done again after a failure.
type Removal func(ctx context.Context) error

// Sink is one that is to be searched.
type Sink struct {
	Name    string
	Broker  Broker
	Matcher *docid.Matcher
}

// Request is the erasure of some documents of one collection.
type Request struct {
	Namespace event.Namespace
	IDs       []bsoncore.Value
	Keys      seal.Keyring
	Sinks     []Sink
	Client    ops.Client
	// Revokes says that the collection's changes revoke realtime's tokens.
	Revokes bool
}

// Plan is what a request has found.
type Plan struct {
	Request
	Report   Report
	removals []Removal
}

// Plan searches every sink.
func (r Request) Plan(ctx context.Context) (*Plan, error) {
	p := &Plan{Request: r, Report: Report{Namespace: r.Namespace.String(), Findings: []Finding{}, Warnings: []string{}}}
	record, name := r.Client.Checkpoint.Record(), r.Namespace.String()
	if !rules.PatternOf(name).Literal() && !record.Published.Has(name) {
		return nil, ops.Mistakef("%q: want one collection, such as shop.users", name)
	}
	hasTwin := r.mayHaveTwin(ctx)
	hasMessages := false
	for _, sink := range r.Sinks {
		sink.Matcher.HasTwin = hasTwin
		s := &Search{
			sink: sink, namespace: r.Namespace, client: r.Client, report: &p.Report,
			ourLarge: map[string]bool{}, othersLarge: map[string]bool{}, hashKeys: map[string]bool{},
		}
		removal, err := sink.Broker.Find(ctx, s)
		if err := errors.Join(err, ctx.Err()); err != nil {
			return nil, fmt.Errorf(
				"nothing was erased, as the sink %s cannot be searched (--sink names the others): %w", sink.Name, err)
		}
		p.removals = append(p.removals, removal)
		s.warnOfWhatStays()
		hasMessages = hasMessages || len(s.hashKeys) > 0
	}
	if !hasMessages && !record.Watched.Has(r.Namespace) {
		return nil, ops.Mistakef("%s is not watched, and no sink has a message of it; the pipeline watches %s",
			name, strings.Join(record.Watched.Include, ", "))
	}
	if hasMessages {
		p.warnOfUnmatched()
	} else if len(p.Report.Findings) == 0 {
		p.Report.warn("No sink has any message of %s. Check its spelling.", p.Namespace)
	}
	if r.Client.Rules.For(r.Namespace).Key == rules.WholeKey {
		p.Report.warn("This erases every document with that _id, whatever its shard key.")
	}
	p.warnOfReturn(ctx)
	return p, nil
}

// mayHaveTwin reports whether another document may have an _id that looks like one of the ids in plain JSON. A MongoDB
// that does not answer counts as a yes, since an erasure cannot be undone.
func (r Request) mayHaveTwin(ctx context.Context) bool {
	var twins []bsoncore.Value
	for _, id := range r.IDs {
		if twin, exists := docid.Twin(id); exists {
			twins = append(twins, twin)
		}
	}
	count, err := r.Client.CountDocuments(ctx, r.Namespace, twins)
	return err != nil || count > 0
}

// warnOfUnmatched names the ids that no message is about by their positions in the list, as they may be personal.
func (p *Plan) warnOfUnmatched() {
	const mostNamed = 10
	var unmatched []bsoncore.Value
	var places []string
	for index, id := range p.IDs {
		if !slices.ContainsFunc(p.Sinks, func(s Sink) bool { return s.Matcher.HasFound(index) }) {
			unmatched = append(unmatched, id)
			places = append(places, humanize.Ordinal(index+1))
		}
	}
	if len(places) > mostNamed {
		places = append(places[:mostNamed], "more")
	}
	if len(unmatched) > 0 && len(p.IDs) > 1 {
		p.Report.warn("No message is about %d of the %d ids: the %s, not counting repeats.",
			len(unmatched), len(p.IDs), english.WordSeries(places, "and"))
	}
	p.warnOfType(unmatched)
}

// warnOfType gives a hint for the ids that no message is about, as 42 and "42" are two documents.
func (p *Plan) warnOfType(unmatched []bsoncore.Value) {
	var types []string
	for _, s := range p.Sinks {
		if !s.Matcher.HashesID(p.Namespace) {
			types = append(types, s.Matcher.OtherTypes()...)
		}
	}
	isOdd := func(id bsoncore.Value) bool { return !slices.Contains(types, id.Type.String()) }
	odd := slices.IndexFunc(unmatched, isOdd)
	if len(types) > 0 && odd >= 0 {
		p.Report.warn("An id that is not found is of the type %s, and those in the messages of the type %s.",
			unmatched[odd].Type, strings.Join(slices.Compact(slices.Sorted(slices.Values(types))), " or "))
	}
}

// warnOfReturn says how the document, or what its changes have ended, could come back.
func (p *Plan) warnOfReturn(ctx context.Context) {
	switch count, err := p.Client.CountDocuments(ctx, p.Namespace, p.IDs); {
	case err != nil:
		p.Report.warn("MongoDB does not say whether it still has the document: %v", err)
	case count > 0:
		p.Report.warn("MongoDB still has %d of the %d documents. "+
			"The next change or snapshot publishes one again, and tables lack it until then.", count, len(p.IDs))
	}
	views := p.Client.Checkpoint.Record().Views
	for _, status := range p.Client.Status(ctx).Sinks {
		isSearched := slices.ContainsFunc(p.Sinks, func(s Sink) bool { return s.Name == status.Name })
		if !views[status.Name].Touches(rules.PatternOf(p.Namespace.String())) {
			continue
		}
		if !isSearched {
			p.Report.warn("The sink %s is not searched.", status.Name)
		} else if status.State != ops.SinkPublishing || status.LagSeconds > 1 {
			p.Report.warn("The sink %s has had the changes only up to %s. "+
				"If the document has changed since, erase again once it has caught up.",
				status.Name, status.Position.Format(time.RFC3339))
		}
	}
	for _, name := range slices.Sorted(maps.Keys(p.Client.Checkpoint.Record().AbsentSinks)) {
		if views[name].Touches(rules.PatternOf(p.Namespace.String())) {
			p.Report.warn("The sink %s is no longer configured, and is not searched.", name)
		}
	}
	if p.Revokes {
		p.Report.warn("This collection revokes realtime's tokens. Once realtime restarts, " +
			"those that the erased messages revoked work again until they expire.")
	}
}

// Run removes what was found, from as many sinks as it can. The audit entry comes first, so that an erasure which is
// cut short has one too.
func (p *Plan) Run(ctx context.Context) error {
	isItsKey := func(key string) bool {
		return slices.ContainsFunc(p.Sinks, func(s Sink) bool { return s.Matcher.HasKey(p.Namespace, key) })
	}
	err := p.Client.Checkpoint.Update(ctx, func(r *checkpoint.Record) error {
		r.ForgetDocument(p.Namespace, isItsKey)
		r.AddAuditEntry(p.Client.By, "erase", p.auditDetail())
		return nil
	})
	if err != nil {
		return err
	}
	var failures []error
	for i, remove := range p.removals {
		if err := remove(ctx); err != nil {
			failures = append(failures, fmt.Errorf("the sink %s still has some of it: %w", p.Sinks[i].Name, err))
		}
	}
	p.Report.Done = len(failures) == 0
	return errors.Join(failures...)
}

// auditDetail names the document by its hash, which whoever has the key can compute. Without a key it cannot be named
// at all, as any digest of a short id gives the id away.
func (p *Plan) auditDetail() string {
	document := english.Plural(len(p.IDs), "document", "")
	if mac := p.Keys.NewMAC(); mac != nil && len(p.IDs) == 1 {
		document = fmt.Sprintf("the document whose _id has the hash %.8x…", seal.Digest(nil, mac, p.IDs[0]))
	}
	found := 0
	for _, f := range p.Report.Findings {
		found += f.Count
	}
	return fmt.Sprintf("%s of %s; %d found", document, p.Namespace, found)
}
