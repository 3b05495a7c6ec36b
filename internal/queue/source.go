package queue

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"sync"
	"time"

	"tailrace/consumer"
	"tailrace/internal/event"
	"tailrace/internal/fault"
	"tailrace/internal/message"
	"tailrace/internal/rules"
)

// Source is a consumer.Source on a queue.
type Source struct {
	Open        Opener
	Name        string
	Collections []rules.Pattern
	// Locate says, for a message, in which partition it came, and whether its collection's changes come in others. It
	// is nil on NATS.
	Locate func(message.Message) (partition string, detached bool)
}

var sourceName = regexp.MustCompile(`^[A-Za-z0-9_-]{1,64}$`)

// NewSource checks what a user has written.
func NewSource(name string, collections []string, open Opener) (*Source, error) {
	if !sourceName.MatchString(name) {
		return nil, fmt.Errorf("the name %q: want 1 to 64 letters, digits, - or _", name)
	}
	s := &Source{Open: open, Name: name}
	for _, text := range collections {
		pattern, err := rules.ParsePattern(text)
		if err != nil {
			return nil, fmt.Errorf("the collection %q: %w", text, err)
		}
		s.Collections = append(s.Collections, pattern)
	}
	return s, nil
}

// Consume implements consumer.Source.
func (s *Source) Consume(ctx context.Context, to consumer.Receiver) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	a := &adapter{source: s, to: to, filter: message.Filter{Namespaces: s.Collections, UnnamedGaps: true}}
	if to.Serial {
		a.filter.Ops = event.Ops()
	}
	service := &Service{Serial: to.Serial, OnLoss: a.tellOfLoss}
	q, err := s.Open(ctx, Subscription{Name: s.Name, Filter: a.filter, Ordered: true, Service: service})
	if err != nil {
		return err
	}
	defer q.Close()
	defer a.drain()
	err = q.Consume(ctx, func() {}, func(d Delivery) {
		if ctx.Err() != nil {
			return
		}
		if err := a.deliver(d); err != nil {
			fail(err)
		}
	})
	return cmp.Or(context.Cause(ctx), err)
}

// adapter gives one connection's messages and losses to a Receiver.
type adapter struct {
	source *Source
	to     consumer.Receiver
	filter message.Filter

	// mu is held across each Deliver, as a loss can be found at any time.
	mu      sync.Mutex
	drained bool
}

func (a *adapter) pass(d consumer.Delivery) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if !a.drained {
		a.to.Deliver(d)
	}
}

func (a *adapter) drain() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.drained = true
	a.to.Drain()
}

func (a *adapter) deliver(d Delivery) error {
	change := changeOf(d.Message)
	if a.source.Locate != nil {
		change.Partition, change.Detached = a.source.Locate(d.Message)
	}
	if a.to.Serial {
		if err := a.prepareForTransactions(d.Message, change); err != nil {
			return err
		}
	}
	claim := d.Claim
	ack := func() error { return claim.Done(!a.to.Serial) }
	a.pass(consumer.Delivery{Change: change, Held: claim.Held(), Claim: claim.Begin, Ack: ack})
	return nil
}

// changeOf returns a gap for a message that cannot be read.
func changeOf(m message.Message) *consumer.Change {
	decoded, err := m.Decode()
	if err == nil && m.Unresolved == nil {
		return decoded.Change
	}
	gap := &consumer.Change{
		ID: m.ID, Op: consumer.Gap, Reason: consumer.ReasonUnreadable,
		Namespace: consumer.Namespace(m.Namespace), Time: m.Time(), Order: m.SortKey(),
	}
	if err == nil {
		gap.Key = decoded.Key
	}
	return gap
}

// prepareForTransactions counts, for an end, the changes that the filter selects. It fails where a transaction's
// changes would pass for single ones.
func (a *adapter) prepareForTransactions(m message.Message, change *consumer.Change) error {
	var body struct {
		Number      json.RawMessage `json:"txnNumber"`
		Collections []struct {
			Namespace consumer.Namespace `json:"ns"`
			Count     consumer.Int       `json:"count"`
		} `json:"collections"`
	}
	_ = json.Unmarshal(change.JSON, &body) // it has parsed, unless it is a gap
	if m.Format.IsForeign() || body.Number != nil && change.Transaction == nil {
		return fault.Fatalf("the message %s does not say which transaction it belongs to", m.ID).
			Fixf(`read a sink that has had transactions = true from its start, in a format such as "json"`)
	}
	for _, counted := range body.Collections {
		if a.filter.Selects(event.Namespace(counted.Namespace)) {
			change.Transaction.Count += int(counted.Count)
		}
	}
	return nil
}

// tellOfLoss succeeds only if the handler has had the gap, which it gets before Deliver returns.
func (a *adapter) tellOfLoss(ctx context.Context, loss Entry) error {
	handled := false
	a.pass(consumer.Delivery{
		Change: &consumer.Change{
			ID:        loss.ID,
			Op:        consumer.Gap,
			Reason:    loss.Reason,
			Time:      time.Now(),
			Partition: loss.Partition,
		},
		Held:  ctx,
		Claim: func() bool { return true },
		Ack: func() error {
			handled = true
			return nil
		},
	})
	if !handled {
		return errors.New("a gap was not handled, and will come again")
	}
	return nil
}
