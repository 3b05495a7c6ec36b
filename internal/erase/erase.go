// Package erase removes one document's messages from a pipeline's brokers, as far as those allow. It works beside any
// running instance, and first finds all that it will remove, so that a person can be asked.
package erase

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"tailrace/checkpoint"
	"tailrace/internal/docid"
	"tailrace/internal/event"
	"tailrace/internal/message"
	"tailrace/internal/ops"
	"tailrace/internal/seal"
	"tailrace/internal/wire"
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

// Request is the erasure of one document.
type Request struct {
	Namespace event.Namespace
	ID        bsoncore.Value
	Keys      seal.Keyring
	Sinks     []Sink
	Client    ops.Client
	// Revokes says that the collection's changes revoke realtime's tokens.
	Revokes bool
}

// Search is the work on one sink.
type Search struct {
	sink      Sink
	namespace event.Namespace
	client    ops.Client
	report    *Report
	// large says, for each large body that a stub of the collection names, whether it is the document's.
	large map[string]bool
	// unknown counts what does not say which document it is about, and otherKeys has the keys that are not configured.
	unknown   int
	otherKeys []string
}

// matches reports whether a message is the document's.
func (s *Search) matches(m message.Message) bool {
	// A header cannot spell every name.
	if m.Namespace != s.namespace && m.Namespace.String() != wire.NamespaceHeader(s.namespace) {
		return false
	}
	m.Namespace = s.namespace
	verdict := s.sink.Matcher.Judge(m)
	if verdict == docid.Unknown {
		s.unknown++
	}
	if m.HashKey != "" && !s.sink.Matcher.Keys.Has(m.HashKey) && !slices.Contains(s.otherKeys, m.HashKey) {
		s.otherKeys = append(s.otherKeys, m.HashKey)
	}
	if name := m.LargeName(); name != "" {
		s.large[name] = verdict == docid.Match
	}
	return verdict == docid.Match
}

// matchesLarge reports whether a large body is the document's. One can outlive its stub, so it may have to be read.
func (s *Search) matchesLarge(name string, read func() ([]byte, error)) (bool, error) {
	if isOurs, hasStub := s.large[name]; hasStub {
		return isOurs, nil
	}
	body, err := read()
	if err != nil {
		return false, err
	}
	m, readable := message.OfLargeBody(body)
	if !readable && s.sink.Matcher.Forms.For(s.namespace).Format.IsForeign() {
		s.unknown++
	}
	return readable && s.matches(m), nil
}

func (s *Search) add(f Finding) {
	if f.Count > 0 {
		f.Sink = s.sink.Name
		s.report.Findings = append(s.report.Findings, f)
	}
}

// awaitCheckpoint returns once the record has passed a sequence of the sink. Until then a restart needs that message to
// find its place, and without it would publish it, and others, again.
func (s *Search) awaitCheckpoint(ctx context.Context, sequence uint64) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	passed, err := s.client.AwaitSequence(ctx, s.sink.Name, sequence)
	if err == nil && !passed {
		err = errors.New("the checkpoint has not passed the document's last message; " +
			"let tailrace run publish to this sink for a moment, and erase again")
	}
	return err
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
	for _, sink := range r.Sinks {
		s := &Search{sink: sink, namespace: r.Namespace, client: r.Client, report: &p.Report, large: map[string]bool{}}
		removal, err := sink.Broker.Find(ctx, s)
		if err := errors.Join(err, ctx.Err()); err != nil {
			return nil, fmt.Errorf(
				"nothing was erased, as the sink %s cannot be searched (--sink names the others): %w",
				sink.Name,
				err,
			)
		}
		p.removals = append(p.removals, removal)
		if s.unknown > 0 {
			p.Report.Incomplete = true
			p.Report.warn(
				"On %s, %d messages do not say which document they are about. They stay.",
				sink.Name,
				s.unknown,
			)
		}
		for _, key := range s.otherKeys {
			p.Report.warn("On %s, some hashes are from the key %s. If _id is hashed there, "+
				"add that key to redaction.previous_keys, or give the hash as --id.", sink.Name, key)
		}
	}
	p.warnOfReturn(ctx)
	return p, nil
}

// warnOfReturn says how the document, or what its changes have ended, could come back.
func (p *Plan) warnOfReturn(ctx context.Context) {
	switch exists, err := p.Client.HasDocument(ctx, p.Namespace, p.ID); {
	case err != nil:
		p.Report.warn("MongoDB does not say whether it still has the document: %v", err)
	case exists:
		p.Report.warn(
			"MongoDB still has the document. " +
				"Its next change or snapshot publishes it again, and tables lack it until then.",
		)
	}
	for _, status := range p.Client.Status(ctx).Sinks {
		isSearched := slices.ContainsFunc(p.Sinks, func(s Sink) bool { return s.Name == status.Name })
		if !isSearched {
			p.Report.warn("The sink %s is not searched.", status.Name)
		} else if status.State != ops.SinkPublishing || status.LagSeconds > 1 {
			p.Report.warn("The sink %s has had the changes only up to %s. "+
				"If the document has changed since, erase again once it has caught up.",
				status.Name, status.Position.Format(time.RFC3339))
		}
	}
	for _, name := range slices.Sorted(maps.Keys(p.Client.Checkpoint.Record().AbsentSinks)) {
		p.Report.warn("The sink %s is no longer configured, and is not searched.", name)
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
	document := "a document"
	if mac := p.Keys.NewMAC(); mac != nil {
		document = fmt.Sprintf("the document whose _id has the hash %.8x…", seal.Digest(nil, mac, p.ID))
	}
	found := 0
	for _, f := range p.Report.Findings {
		found += f.Count
	}
	return fmt.Sprintf("%s of %s; %d found", document, p.Namespace, found)
}
