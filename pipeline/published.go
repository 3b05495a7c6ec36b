package pipeline

import (
	"context"
	"slices"
	"strings"

	"tailrace/checkpoint"
	"tailrace/internal/event"
	"tailrace/internal/rules"
)

// publishedCollections keeps Record.Published in step with the messages. If a collection is dropped during a gap,
// neither the oplog nor the catalog has a trace of it, and only that list says whose consumers must be told.
//
// So a name is stored before its first message is published, and removed only after the sinks have acknowledged that
// its consumers are to hold nothing.
type publishedCollections struct {
	rules   *rules.Set
	record  func() *checkpoint.Record
	pending *pendingWrites

	// known says that a collection has had a document in this session, or with false, none since its copy began.
	known map[event.Namespace]bool
	// emptiedAt has the position of the message that empties a collection.
	emptiedAt map[event.Namespace]event.Position
}

func newPublishedCollections(
	set *rules.Set, record func() *checkpoint.Record, to *pendingWrites,
) *publishedCollections {
	return &publishedCollections{
		rules:     set,
		record:    record,
		pending:   to,
		known:     map[event.Namespace]bool{},
		emptiedAt: map[event.Namespace]event.Position{},
	}
}

// note takes each change or row before it is added to an output.
func (p *publishedCollections) note(change *event.Change) {
	ns := change.Namespace
	switch {
	case change.Op == event.Drop || change.Op == event.Rename:
		p.emptied(ns, change.Position)
	case p.known[ns]:
	default:
		const maxKnown = 20_000
		if len(p.known) >= maxKnown {
			clear(p.known)
		}
		p.known[ns] = true
		delete(p.emptiedAt, ns)
		// A removal that is pending is stored first, and so is undone.
		if !p.has(ns) && p.rules.NeedsRemembering(ns) && !p.record().Published.Full() {
			p.pending.published = append(p.pending.published, ns.String())
		}
	}
}

func (p *publishedCollections) has(ns event.Namespace) bool {
	name := ns.String()
	stored := p.record().Published.Has(name) && !slices.Contains(p.pending.forgotten, name)
	return stored || slices.Contains(p.pending.published, name)
}

// mayHave reports whether a collection has had messages, if it is one that the record remembers.
func (p *publishedCollections) mayHave(ns event.Namespace) bool {
	return p.has(ns) || p.record().Published.Incomplete
}

// noteMarker takes each marker, with a position that lies after it. A whole copy with no rows empties a collection,
// unless changes came between its two markers.
func (p *publishedCollections) noteMarker(m checkpoint.Marker, at event.Position) {
	if m.Op == event.Gap || m.Partial || m.Sink != "" {
		return
	}
	ns := event.ParseNamespace(m.Namespaces[0])
	switch hadDocument, begunHere := p.known[ns]; {
	case m.Op == event.SnapshotBegin:
		p.known[ns] = false
	case begunHere && !hadDocument:
		p.emptied(ns, at)
	}
}

func (p *publishedCollections) emptied(ns event.Namespace, at event.Position) {
	delete(p.known, ns)
	if p.has(ns) {
		p.emptiedAt[ns] = at
	}
}

// acknowledged says how far every sink has got.
func (p *publishedCollections) acknowledged(upTo event.Position) {
	for ns, at := range p.emptiedAt {
		if upTo.Compare(at) >= 0 {
			delete(p.emptiedAt, ns)
			p.pending.forgotten = append(p.pending.forgotten, ns.String())
			p.pending.lastEmptied = max(p.pending.lastEmptied, at.Time)
		}
	}
}

// listWatched returns, in order, the watched collections that match some patterns: those that exist, and those that
// may have been dropped although consumers hold their documents.
func (p *Pipeline) listWatched(ctx context.Context, patterns []rules.Pattern) ([]event.Namespace, error) {
	set := p.opts.Settings.Rules
	all, err := p.opts.Settings.Source.Catalog.ListNamespaces(ctx, patterns)
	if err != nil {
		return nil, err
	}
	// The catalog has every name that a pattern gives in full.
	wildcards := slices.DeleteFunc(slices.Clone(patterns), rules.Pattern.Literal)
	for _, name := range slices.Concat(p.opts.Leader.Record().Published.All(), set.Watched().Include) {
		ns := event.ParseNamespace(name)
		matches := func(pattern rules.Pattern) bool { return pattern.Match(ns) }
		if rules.PatternOf(name).Literal() && slices.ContainsFunc(wildcards, matches) {
			all = append(all, ns)
		}
	}
	slices.SortFunc(all, func(a, b event.Namespace) int { return strings.Compare(a.String(), b.String()) })
	return slices.DeleteFunc(slices.Compact(all), func(ns event.Namespace) bool { return !set.For(ns).Watched }), nil
}
