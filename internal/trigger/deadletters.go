package trigger

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"text/tabwriter"
	"time"

	"tailrace/consumer"
	"tailrace/internal/event"
	"tailrace/internal/logging"
	"tailrace/internal/queue"
)

// ErrNoLetter is for an id that is not among a trigger's dead letters.
var ErrNoLetter = errors.New("there is no such dead letter")

// Letter is a dead letter as a person sees it.
type Letter struct {
	Trigger  string    `json:"trigger"`
	ID       string    `json:"id"`
	At       time.Time `json:"at"`
	Reason   string    `json:"reason"`
	Detail   string    `json:"detail"`
	Attempts int64     `json:"attempts"`
	Op       event.Op  `json:"op"`
	// Collection and Key say which document it is about. Key is null if the message does not show that.
	Collection string            `json:"collection"`
	Key        consumer.Document `json:"key"`
	// Event is left out of a list.
	Event json.RawMessage `json:"event,omitempty"`
}

func letterOf(t Trigger, entry queue.Entry) Letter {
	letter := Letter{
		Trigger: t.Name, ID: entry.ID, At: entry.At, Reason: entry.Reason, Detail: entry.Detail, Attempts: entry.Count,
		Op: entry.Message.Op, Collection: entry.Message.Namespace.String(),
	}
	// A stub has the key too.
	if change, err := entry.Message.Decode(); err == nil {
		letter.Key, letter.Event = change.Key, change.JSON
	}
	return letter
}

// Text is the report for a person.
func (l Letter) Text() string {
	var event bytes.Buffer
	_ = json.Indent(&event, l.Event, "", "  ") // it has been parsed, or is empty
	lines := strings.Split(event.String(), "\n")
	for i := range lines {
		lines[i] = logging.Printable(lines[i])
	}
	return Letters{Letters: []Letter{l}}.Text() + "\n" + strings.Join(lines, "\n") + "\n"
}

// Letters is all of some triggers', oldest first for each.
type Letters struct {
	Letters []Letter `json:"deadLetters"`
}

// Text is the report for a person.
func (l Letters) Text() string {
	if len(l.Letters) == 0 {
		return "There are no dead letters.\n"
	}
	var out strings.Builder // writing to it cannot fail
	table := tabwriter.NewWriter(&out, 0, 0, 2, ' ', 0)
	_, _ = fmt.Fprintln(table, "Trigger\tId\tAt\tChange\tAttempts\tCause")
	for _, e := range l.Letters {
		change := logging.Printable(fmt.Sprint(e.Op, " ", e.Collection, " ", e.Key))
		_, _ = fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%d\t%s: %s\n",
			e.Trigger, e.ID, e.At.Format(time.RFC3339), change, e.Attempts, e.Reason, logging.Printable(e.Detail))
	}
	_ = table.Flush()
	return out.String()
}

// List returns every dead letter of some triggers.
func (o Operator) List(ctx context.Context, triggers []Trigger) (Letters, error) {
	all := Letters{Letters: []Letter{}}
	err := o.eachQueue(ctx, triggers, func(t Trigger, q queue.Queue) error {
		return q.Journal().Entries(ctx, queue.DeadLetter, func(entry queue.Entry) error {
			letter := letterOf(t, entry)
			letter.Event = nil
			all.Letters = append(all.Letters, letter)
			return nil
		})
	})
	return all, err
}

// Show returns one dead letter with its event.
func (o Operator) Show(ctx context.Context, t Trigger, id string) (letter Letter, err error) {
	err = o.withQueue(ctx, t, func(q queue.Queue) error {
		entry, err := findLetter(ctx, t, q.Journal(), id)
		if err == nil {
			err = q.Resolve(ctx, &entry.Message)
		}
		letter = letterOf(t, entry)
		return err
	})
	return letter, err
}

func findLetter(ctx context.Context, t Trigger, journal queue.Journal, id string) (queue.Entry, error) {
	entry, found, err := journal.Find(ctx, queue.DeadLetter, id)
	if err == nil && !found {
		err = fmt.Errorf("%w as %q; tailrace triggers list %s has the ids", ErrNoLetter, id, t.Name)
	}
	return entry, err
}
