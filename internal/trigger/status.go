package trigger

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"tailrace/internal/logging"
	"tailrace/internal/queue"
)

// State says whether a trigger makes calls.
type State string

// The states.
const (
	StateOn       State = "on"
	StateDisabled State = "disabled"
	// StateGone is that of a trigger whose webhook has answered 410.
	StateGone State = "gone"
)

func stateOf(ctx context.Context, t Trigger, journal queue.Journal) (State, error) {
	if !t.Enabled {
		return StateDisabled, nil
	}
	_, gone, err := journal.Find(ctx, queue.Gone, t.goneEntry().ID)
	if gone {
		return StateGone, nil
	}
	return StateOn, err
}

// Status is one trigger's, as the broker has it.
type Status struct {
	Name              string  `json:"name"`
	State             State   `json:"state"`
	Backlog           int64   `json:"backlog"`
	OldestWaitSeconds float64 `json:"oldestWaitSeconds"`
	DeadLetters       int     `json:"deadLetters"`
	// Failures are the oldest dead letters.
	Failures []queue.Entry `json:"failures"`
	Gaps     []queue.Entry `json:"gaps"`
	// Expired is at most how many messages the broker removed before they were handled.
	Expired int64 `json:"expired"`
}

func statusOf(ctx context.Context, t Trigger, q queue.Queue) (Status, error) {
	s := Status{Name: t.Name, Failures: []queue.Entry{}, Gaps: []queue.Entry{}}
	backlog, err := q.Backlog(ctx)
	if err != nil {
		return s, err
	}
	s.Backlog = backlog.Messages
	if !backlog.Oldest.IsZero() {
		s.OldestWaitSeconds = max(time.Since(backlog.Oldest), 0).Round(time.Millisecond).Seconds()
	}
	s.State, err = stateOf(ctx, t, q.Journal())
	if err != nil {
		return s, err
	}
	s.DeadLetters, err = q.Journal().Count(ctx, queue.DeadLetter)
	if err != nil {
		return s, err
	}
	err = q.Journal().Entries(ctx, queue.Gap, func(gap queue.Entry) error {
		s.Gaps = append(s.Gaps, gap)
		if gap.Reason == queue.ReasonExpired {
			s.Expired += gap.Count
		}
		return nil
	})
	return s, err
}

// Report is the status of some triggers.
type Report struct {
	Triggers []Status `json:"triggers"`
}

// Inspect returns the status of some triggers.
func (o Operator) Inspect(ctx context.Context, triggers []Trigger) (report Report, err error) {
	err = o.eachQueue(ctx, triggers, func(t Trigger, q queue.Queue) error {
		s, err := statusOf(ctx, t, q)
		if err == nil {
			s.Failures, err = oldestDeadLetters(ctx, q.Journal())
		}
		report.Triggers = append(report.Triggers, s)
		return err
	})
	return report, err
}

func oldestDeadLetters(ctx context.Context, journal queue.Journal) ([]queue.Entry, error) {
	const shown = 10
	errEnough := errors.New("enough")
	letters := []queue.Entry{}
	err := journal.Entries(ctx, queue.DeadLetter, func(letter queue.Entry) error {
		letters = append(letters, letter)
		if len(letters) == shown {
			return errEnough
		}
		return nil
	})
	if errors.Is(err, errEnough) {
		return letters, nil
	}
	return letters, err
}

// Text is the report for a person.
func (r Report) Text() string {
	var out, notes strings.Builder // writing to these cannot fail
	table := tabwriter.NewWriter(&out, 0, 0, 2, ' ', 0)
	_, _ = fmt.Fprintln(table, "Trigger\tBacklog\tOldest wait\tDead letters\tGaps\tExpired")
	for _, s := range r.Triggers {
		wait := time.Duration(s.OldestWaitSeconds) * time.Second
		_, _ = fmt.Fprintf(table, "%s\t%d\t%s\t%d\t%d\t%d\n",
			s.Name, s.Backlog, wait, s.DeadLetters, len(s.Gaps), s.Expired)
		if s.State == StateGone {
			const gone = "\n%s: the webhook has answered 410; change its url, or run: tailrace triggers resume %[1]s"
			fmt.Fprintf(&notes, gone, s.Name)
		}
		if s.State == StateDisabled {
			fmt.Fprintf(&notes, "\n%s: it is not enabled", s.Name)
		}
		for _, e := range slices.Concat(s.Failures, s.Gaps) {
			fmt.Fprintf(&notes, "\n%s: %s %s %s: %s",
				s.Name, e.At.Format(time.RFC3339), e.ID, e.Reason, logging.Printable(e.Detail))
		}
	}
	_ = table.Flush()
	if notes.Len() > 0 {
		out.WriteString(notes.String() + "\n")
	}
	return out.String()
}
