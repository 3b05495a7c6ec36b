package trigger

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"tailrace/internal/queue"
)

// Retry is what to do with dead letters.
type Retry struct {
	// ID names one. Without it, all are meant.
	ID string
	// Force calls the webhook for a change whose condition cannot be judged.
	Force bool
	// Discard removes them, and calls nothing. For all of them, it removes the recorded gaps too.
	Discard bool
	// Patience, unless it is zero, bounds the search for later jobs. A letter then counts as overtaken.
	Patience time.Duration
}

// Retried is what became of one trigger's dead letters.
type Retried struct {
	Name      string `json:"name"`
	Delivered int    `json:"delivered"`
	// Overtaken counts those among them that were marked so.
	Overtaken int `json:"overtaken"`
	// Removed counts those that were discarded, or that the trigger no longer matches.
	Removed int `json:"removed"`
	Left    int `json:"left"`
	// Cause is why the first of them is left.
	Cause string `json:"cause,omitempty"`
}

// Retries is the outcome for some triggers.
type Retries struct {
	Triggers []Retried `json:"triggers"`
}

// Retry judges each dead letter by the present configuration, and makes one attempt, oldest first.
func (o Operator) Retry(ctx context.Context, triggers []Trigger, r Retry) (all Retries, err error) {
	err = o.eachQueue(ctx, triggers, func(t Trigger, q queue.Queue) error {
		p := retryPass{
			Retry:    r,
			operator: o,
			trigger:  t,
			webhook:  newWebhook(t),
			queue:    q,
			result:   Retried{Name: t.Name},
			stuck:    map[string]bool{},
		}
		defer p.webhook.transport.CloseIdleConnections()
		err := p.run(ctx)
		all.Triggers = append(all.Triggers, p.result)
		return err
	})
	return all, err
}

// retryPass is one pass over one trigger's journal.
type retryPass struct {
	Retry
	operator Operator
	trigger  Trigger
	webhook  webhook
	queue    queue.Queue
	result   Retried
	// later is nil until there is a letter to retry.
	later *laterJobs
	// stuck has the documents whose later letters must wait, in an ordered trigger.
	stuck   map[string]bool
	audited bool
	// isGone says that the webhook has answered 410, and so gets no further call.
	isGone bool
}

func (p *retryPass) run(ctx context.Context) error {
	journal := p.queue.Journal()
	act := func(entry queue.Entry) error {
		if err := p.audit(ctx); err != nil {
			return err
		}
		if !p.Discard {
			return p.retryOne(ctx, entry)
		}
		p.result.Removed++
		return journal.Remove(ctx, entry)
	}
	if err := p.eachLetter(ctx, act); err != nil || !p.Discard || p.ID != "" {
		return err
	}
	return journal.Entries(ctx, queue.Gap, act)
}

func (p *retryPass) eachLetter(ctx context.Context, visit func(queue.Entry) error) error {
	if p.ID == "" {
		return p.queue.Journal().Entries(ctx, queue.DeadLetter, visit)
	}
	letter, err := findLetter(ctx, p.trigger, p.queue.Journal(), p.ID)
	if err != nil {
		return err
	}
	return visit(letter)
}

// audit writes one entry for a pass that does anything.
func (p *retryPass) audit(ctx context.Context) error {
	if p.audited {
		return nil
	}
	p.audited = true
	action := "retry"
	if p.Discard {
		action = "discard"
	}
	return p.operator.audit(ctx, p.queue.Journal(), action, cmp.Or(p.ID, "all"))
}

// retryOne removes a letter only after its call has succeeded, so an interrupted pass can repeat a call but loses none.
func (p *retryPass) retryOne(ctx context.Context, letter queue.Entry) error {
	if err := p.queue.Resolve(ctx, &letter.Message); err != nil {
		return err
	}
	j, fires, dead := p.trigger.judge(letter.Message)
	forced := p.Force && j.change != nil
	switch {
	case dead != nil && !forced:
		p.leave(j, dead.Detail)
		return nil
	case dead == nil && !fires:
		p.result.Removed++
	case p.stuck[j.document()] || p.isGone:
		p.result.Left++
		return nil
	default:
		if delivered, err := p.deliver(ctx, j); !delivered {
			return err
		}
	}
	return p.queue.Journal().Remove(ctx, letter)
}

func (p *retryPass) deliver(ctx context.Context, j job) (delivered bool, err error) {
	if p.later == nil {
		p.later, err = p.findLaterJobs(ctx)
		if err != nil {
			return false, err
		}
	}
	j.overtaken = p.later.haveOvertaken(j)
	if err := p.webhook.pace.Wait(ctx); err != nil {
		return false, err
	}
	if _, err := p.webhook.call(ctx, j); err != nil {
		p.leave(j, err.Error())
		if errors.Is(err, errGone) {
			p.isGone = true
			return false, p.queue.Journal().Record(ctx, p.trigger.goneEntry())
		}
		return false, ctx.Err()
	}
	p.later.delivered(j)
	p.result.Delivered++
	if j.overtaken {
		p.result.Overtaken++
	}
	return true, nil
}

// leave counts a letter that stays in the journal.
func (p *retryPass) leave(j job, cause string) {
	p.result.Left++
	if p.result.Cause == "" {
		p.result.Cause = cause
	}
	if p.trigger.Ordered && j.change != nil {
		p.stuck[j.document()] = true
	}
}

// Failed reports whether any dead letter is left.
func (r Retries) Failed() bool {
	return slices.ContainsFunc(r.Triggers, func(t Retried) bool { return t.Left > 0 })
}

// Text is the report for a person.
func (r Retries) Text() string {
	var out strings.Builder
	for _, t := range r.Triggers {
		fmt.Fprintf(&out, "%s: %d delivered, %d removed, %d left", t.Name, t.Delivered, t.Removed, t.Left)
		if t.Cause != "" {
			fmt.Fprintf(&out, " (%s)", t.Cause)
		}
		if t.Overtaken > 0 {
			fmt.Fprintf(&out, "; %d marked as overtaken by a later job", t.Overtaken)
		}
		out.WriteString("\n")
	}
	return out.String()
}
