package natsread

import (
	"context"
	"time"

	natsconn "tailrace/internal/conn/nats"
	"tailrace/internal/event"
	"tailrace/internal/message"
	"tailrace/internal/read"
)

// Connect implements read.Broker.
func (n NATS) Connect(ctx context.Context) (read.Log, error) {
	stream, err := n.Dial(ctx)
	if err != nil {
		return nil, err
	}
	return stream, nil
}

// TopicsOf implements read.Broker.
func (NATS) TopicsOf(event.Namespace) []string { return []string{""} }

// Extents implements read.Log. It refuses a stream that loses messages from its middle, unless that is meant.
func (s *Stream) Extents(ctx context.Context, _ message.Filter) (read.Extents, error) {
	bounds, err := s.Bounds(ctx)
	if err == nil && !s.table {
		err = bounds.Lossy
	}
	if err != nil {
		return nil, err
	}
	removed := max(bounds.First, 1) - 1
	return read.Extents{
		"": {Life: read.LifeOf(bounds.Identity), Removed: []uint64{removed}, Last: []uint64{bounds.Last}},
	}, nil
}

// KeptSince implements read.Log.
func (s *Stream) KeptSince(ctx context.Context, _ message.Filter) (time.Time, error) {
	bounds, err := s.Bounds(ctx)
	return bounds.KeptSince, err
}

// Follow implements read.Log.
func (s *Stream) Follow(ctx context.Context, of read.Span, handle func(read.Point, message.Message) error) error {
	bounds, err := s.Bounds(ctx)
	if err != nil {
		return err
	}
	life := read.LifeOf(bounds.Identity)
	if after, has := of.After[""]; has && after.Life != life {
		return read.ErrOvertaken
	}
	part := span{After: of.After[""].At(0), Since: of.Since, Filter: of.Filter, Meta: of.Filter.UnnamedGaps}
	if of.Until != nil {
		part.Until = new(of.Until[""].At(0))
		part.Subject = s.subjectInTable(bounds, of.Filter)
	}
	if of.Passed != nil {
		part.Passed = func(sequence uint64) { of.Passed(read.Point{Life: life, Sequence: sequence}) }
	}
	return s.follow(ctx, part, func(m message.Message) error {
		return handle(read.Point{Life: life, Sequence: m.Sequence}, m)
	})
}

// subjectInTable returns the one subject under which a table has a filter's documents, or "" if that is not sure.
func (s *Stream) subjectInTable(bounds Bounds, filter message.Filter) string {
	if !s.table || len(filter.Namespaces) != 1 || !filter.Namespaces[0].Literal() {
		return ""
	}
	template, known := natsconn.ParseLayout(bounds.Layout).SubjectOf(filter.Namespaces[0])
	if !known {
		return ""
	}
	return template.Filter(s.Prefix, event.ParseNamespace(filter.Namespaces[0].String()))
}
