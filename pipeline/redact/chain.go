package redact

import (
	"tailrace/internal/event"
	"tailrace/internal/rules"
	"tailrace/internal/seal"
)

// Chain does to an event what the pipeline does on the way to one sink: the shared rules, and then the sink's own. The
// order shows in a hash of a document of which the sink drops a part.
type Chain struct {
	shared, own   *Redactor
	first, second []byte
}

// NewChain returns the Chain of one collection on one sink.
func NewChain(view *rules.View, ns event.Namespace, keys seal.Keyring) *Chain {
	c := &Chain{shared: New(view.Shared.For(ns).Redaction, keys.NewMAC())}
	if own := view.OwnRedaction(ns); !own.Empty() {
		c.own = New(own, keys.NewMAC())
	}
	return c
}

// Event returns an event's top-level elements, redacted. They are good until the next call.
func (c *Chain) Event(fields []byte) (redacted []byte, err error) {
	c.first, err = c.shared.Event(c.first[:0], fields)
	if err != nil || c.own == nil {
		return c.first, err
	}
	c.second, err = c.own.Event(c.second[:0], c.first)
	return c.second, err
}
