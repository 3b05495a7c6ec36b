package trigger

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"tailrace/internal/queue"
	"tailrace/internal/read"
)

// Operator does what a person asks of the triggers. It works on the broker, and needs no running instance.
type Operator struct {
	Open queue.Opener
	// History is the sink that the triggers read.
	History read.Broker
	// By says who is asking, for the audit.
	By string
}

// ErrNoTrigger is for a name that is not configured.
var ErrNoTrigger = errors.New("no [[trigger]] is called")

// Named returns the triggers that have these names, or all of them if no name is given.
func Named(triggers []Trigger, names ...string) ([]Trigger, error) {
	for _, name := range names {
		if !slices.ContainsFunc(triggers, func(t Trigger) bool { return t.Name == name }) {
			if strings.HasPrefix(name, jobPrefix) {
				return nil, fmt.Errorf("%w %q; to retry one dead letter, write --id before it", ErrNoTrigger, name)
			}
			return nil, fmt.Errorf("%w %q", ErrNoTrigger, name)
		}
	}
	return slices.DeleteFunc(
		triggers,
		func(t Trigger) bool { return len(names) > 0 && !slices.Contains(names, t.Name) },
	), nil
}

// eachQueue opens the queue of one trigger after another, for as long as do succeeds.
func (o Operator) eachQueue(ctx context.Context, triggers []Trigger, do func(Trigger, queue.Queue) error) error {
	for _, t := range triggers {
		if err := o.withQueue(ctx, t, func(q queue.Queue) error { return do(t, q) }); err != nil {
			return err
		}
	}
	return nil
}

func (o Operator) withQueue(ctx context.Context, t Trigger, do func(queue.Queue) error) error {
	q, err := o.Open(ctx, t.Subscription())
	if err != nil {
		return err
	}
	defer q.Close()
	return do(q)
}

// Subscribe sees to it that a trigger gets what is published from now on, even if it has never run.
func (o Operator) Subscribe(ctx context.Context, t Trigger) error {
	return o.withQueue(ctx, t, func(q queue.Queue) error { return q.Subscribe(ctx) })
}

// Resumed says whether a trigger had been stopped by its webhook.
type Resumed struct {
	Name    string `json:"name"`
	Resumed bool   `json:"resumed"`
}

// Text is the report for a person.
func (r Resumed) Text() string {
	if r.Resumed {
		return r.Name + " calls its webhook again.\n"
	}
	return r.Name + " was not stopped by its webhook.\n"
}

// Resume lets a trigger call a webhook that has answered 410.
func (o Operator) Resume(ctx context.Context, t Trigger) (Resumed, error) {
	result := Resumed{Name: t.Name}
	err := o.withQueue(ctx, t, func(q queue.Queue) error {
		journal := q.Journal()
		return journal.Entries(ctx, queue.Gone, func(gone queue.Entry) error {
			if err := o.audit(ctx, journal, "resume", ""); err != nil {
				return err
			}
			result.Resumed = true
			return journal.Remove(ctx, gone)
		})
	})
	return result, err
}
