// Package trigger calls a webhook for each change that matches, with the broker
// as its queue.
package trigger

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"time"

	"tailrace/internal/conn"
	"tailrace/internal/event"
	"tailrace/internal/message"
	"tailrace/internal/queue"
	"tailrace/internal/rules"
)

// Trigger is one rule and its webhook.
type Trigger struct {
	Name       string
	Collection rules.Pattern
	On         []event.Op
	When       Condition
	URL        conn.Secret
	// Secrets sign the requests. There are two during a rotation.
	Secrets []conn.Secret
	Headers map[string]string
	Enabled bool
	// Rate is the most calls a second, and MaxBacklog the most jobs that are not done. Zero is no limit.
	Rate, MaxBacklog int
	Ordered          bool
	Concurrency      int
	Timeout          time.Duration
	// A job has Attempts in all. The wait between two starts at Backoff, and doubles up to MaxBackoff.
	Attempts            int
	Backoff, MaxBackoff time.Duration
	Chains              Chains
}

// Subscription takes gaps too, in order to record them, and the rows of the trigger's rescans.
func (t Trigger) Subscription() queue.Subscription {
	filter := message.Filter{
		Namespaces:  []rules.Pattern{t.Collection},
		Ops:         append(slices.Clone(t.On), event.Gap, event.Snapshot),
		UnnamedGaps: true,
		Trigger:     t.Name,
		OnlyRescans: !slices.Contains(t.On, event.Snapshot),
	}
	return queue.Subscription{Name: t.Name, Ordered: t.Ordered, ReadsAhead: t.MaxBacklog > 0, Filter: filter}
}

// equal reports whether both were configured alike.
func (t Trigger) equal(other Trigger) bool {
	t.When.program, other.When.program = nil, nil
	return reflect.DeepEqual(t, other)
}

// CheckRescan says why the rows of a copy could not be judged, if that is so.
func (t Trigger) CheckRescan() error {
	if needs := t.When.Needs(); needs.Before != nil || needs.Changed != nil {
		return fmt.Errorf("the condition of %s uses before or changed, and a copied document is no change; "+
			"rescan a trigger whose condition uses only after", t.Name)
	}
	return nil
}

// job is one call of the webhook, with all its attempts.
type job struct {
	// id depends on the trigger and the message alone, so it is the same when the message is delivered again.
	id      string
	message message.Message
	// change is nil if the message cannot be read.
	change *message.Change
	// depth counts the calls in its chain, this one included.
	depth int
	// overtaken says that this is the retry of a dead letter, after a later job of its document.
	overtaken bool
}

const jobPrefix = "job_"

func (t Trigger) jobID(m message.Message) string {
	return fmt.Sprintf(jobPrefix+"%.16x", sha256.Sum256([]byte(t.Name+"\x00"+m.ID)))
}

// judge returns a message's job and whether it fires, or a dead letter if that cannot be told.
func (t Trigger) judge(m message.Message) (j job, fires bool, dead *queue.Entry) {
	j = job{id: t.jobID(m), message: m}
	err := m.Unresolved
	if err == nil {
		j.change, err = m.Decode()
	}
	if err != nil {
		return j, false, j.deadLetter(queue.ReasonUnreadable, err, 0)
	}
	j.depth = t.Chains.depthOf(j.change, m.Time()) + 1
	if !slices.Contains(t.On, m.Op) && m.Trigger != t.Name {
		return j, false, nil
	}
	fires, err = t.When.holds(j.change)
	switch {
	case errors.As(err, new(missingImageError)):
		return j, false, j.deadLetter(queue.ReasonImageMissing, err, 0)
	case err != nil:
		return j, false, j.deadLetter(queue.ReasonCondition, err, 0)
	}
	return j, fires, nil
}

func (j job) deadLetter(reason string, cause error, attempts int) *queue.Entry {
	return &queue.Entry{
		Kind:    queue.DeadLetter,
		ID:      j.id,
		Reason:  reason,
		Detail:  cause.Error(),
		Count:   int64(attempts),
		Message: j.message,
	}
}

// gapEntry is for a job whose message is the pipeline's announcement of a gap.
func (j job) gapEntry() queue.Entry {
	detail := "the pipeline announced a gap in " + j.message.Namespace.String()
	if j.message.UnnamedGap() != nil {
		detail = "the pipeline announced a gap that may concern collections which are gone"
	}
	return queue.Entry{Kind: queue.Gap, ID: j.id, Reason: j.change.Reason, Detail: detail}
}

// size is about the memory that the job takes: its message, and its documents as text and as values.
func (j job) size() int { return 3 * len(j.message.Body) }

// document is the same for the jobs that must run in order.
func (j job) document() string {
	return fmt.Sprint(j.message.Namespace, "\x00", j.change.KeyValues()["_id"])
}

// goneEntry says that the webhook wants no more calls. Its id comes from the URL, so another URL is called again.
func (t Trigger) goneEntry() queue.Entry {
	return queue.Entry{
		Kind:   queue.Gone,
		ID:     fmt.Sprintf("url_%.8x", sha256.Sum256([]byte(t.URL))),
		Reason: string(queue.Gone),
	}
}
