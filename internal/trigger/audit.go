package trigger

import (
	"context"
	"crypto/rand"
	"fmt"
	"strings"
	"time"

	"tailrace/internal/logging"
	"tailrace/internal/queue"
)

// maxAuditEntries is how many of a trigger's are kept.
const maxAuditEntries = 200

// AuditEntry is something that a person has asked for.
type AuditEntry struct {
	Trigger string    `json:"trigger"`
	At      time.Time `json:"at"`
	By      string    `json:"by"`
	Action  string    `json:"action"`
	// Of is a dead letter's id, or "all".
	Of string `json:"of,omitempty"`
}

// Audit is the entries of some triggers, oldest first for each.
type Audit struct {
	Entries []AuditEntry `json:"entries"`
}

// audit comes before the action, so that one which a crash interrupts has its entry too.
func (o Operator) audit(ctx context.Context, journal queue.Journal, action, of string) error {
	entry := queue.Entry{Kind: queue.Audit, ID: rand.Text(), Reason: strings.TrimSpace(action + " " + of), Detail: o.By}
	if err := journal.Record(ctx, entry); err != nil {
		return err
	}
	count, err := journal.Count(ctx, queue.Audit)
	if err != nil || count <= maxAuditEntries {
		return err
	}
	return journal.Entries(ctx, queue.Audit, func(old queue.Entry) error {
		count--
		if count < maxAuditEntries {
			return nil
		}
		return journal.Remove(ctx, old)
	})
}

// Audit returns what people have asked of some triggers.
func (o Operator) Audit(ctx context.Context, triggers []Trigger) (Audit, error) {
	audit := Audit{Entries: []AuditEntry{}}
	err := o.eachQueue(ctx, triggers, func(t Trigger, q queue.Queue) error {
		return q.Journal().Entries(ctx, queue.Audit, func(e queue.Entry) error {
			action, of, _ := strings.Cut(e.Reason, " ")
			audit.Entries = append(
				audit.Entries,
				AuditEntry{Trigger: t.Name, At: e.At, By: e.Detail, Action: action, Of: of},
			)
			return nil
		})
	})
	return audit, err
}

// Text is the report for a person.
func (a Audit) Text() string {
	if len(a.Entries) == 0 {
		return "Nothing has been retried, discarded or resumed.\n"
	}
	var out strings.Builder
	for _, e := range a.Entries {
		line := fmt.Sprintf("%s %s: %s %s", e.At.Format(time.RFC3339), e.Trigger, e.Action, e.Of)
		fmt.Fprintf(&out, "%s by %s\n", strings.TrimSpace(line), logging.Printable(e.By))
	}
	return out.String()
}
