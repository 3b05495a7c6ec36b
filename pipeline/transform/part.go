package transform

import (
	"context"
	"slices"

	"tailrace/internal/event"
)

// Split cuts a round into parts of about so many bytes. It returns none if one event is larger than largest.
func (r Round) Split(bytes, largest int) (parts []Round) {
	first, size := 0, 0
	for i := range r.events {
		e := &r.events[i]
		own := len(e.fields)
		if e.found != nil {
			own += len(e.found.Document)
		}
		if own > largest {
			return nil
		}
		size += own
		if size >= bytes || i == len(r.events)-1 {
			parts = append(parts, Round{events: r.events[first : i+1], Bytes: size})
			first = i + 1
			size = 0
		}
	}
	return parts
}

// NewHelper returns a Transformer that can take parts of a round while others do.
func NewHelper(opts Options) *Transformer {
	t := New(opts)
	t.own = newCollections(opts.Rules, opts.Keys)
	return t
}

// Results is what became of a part's events. Its memory is used again.
type Results struct {
	All    []Result
	fields []byte
}

// Collect is Apply for results that stay good until into is next used.
func (t *Transformer) Collect(ctx context.Context, part Round, into *Results) error {
	into.Clear()
	return t.Apply(ctx, part, func(result *Result) error {
		kept := *result
		kept.Gaps = slices.Clone(kept.Gaps)
		into.keep(&kept.Change)
		if kept.Change.Leave != nil {
			into.keep(kept.Change.Leave)
		}
		into.All = append(into.All, kept)
		return nil
	})
}

// keep moves a change's fields out of the Transformer's memory.
func (r *Results) keep(change *event.Change) {
	if change.Fields != nil {
		start := len(r.fields)
		r.fields = append(r.fields, change.Fields...)
		change.Fields = slices.Clip(r.fields[start:])
	}
	change.Origin = slices.Clone(change.Origin)
}

// Clear lets go of the events that the results refer to.
func (r *Results) Clear() {
	clear(r.All)
	r.All = r.All[:0]
	r.fields = r.fields[:0]
}
