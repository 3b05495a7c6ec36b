// Package tail prints messages, for a person or for another program.
package tail

import (
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"strings"
	"time"

	"tailrace/internal/event"
	"tailrace/internal/logging"
	"tailrace/internal/message"
	"tailrace/internal/wire"
)

// Printer writes one line for each message.
type Printer struct {
	Out io.Writer
	// JSON writes each body whole, as JSON Lines. Otherwise a line is a summary.
	JSON   bool
	Colour bool
	// Width cuts a summary short, unless it is zero.
	Width int
	Log   *slog.Logger
}

// Print writes one message.
func (p Printer) Print(m message.Message) error {
	if m.Unresolved != nil {
		p.Log.Warn("showing a stub, because its large message cannot be read", "event", m.ID, "cause", m.Unresolved)
	}
	body, err := m.JSON()
	if err != nil {
		return fmt.Errorf("the message %s: %w", m.ID, err)
	}
	if p.JSON {
		_, err = fmt.Fprintf(p.Out, "%s\n", body)
	} else {
		if m.Format.IsForeign() {
			if change, err := m.Decode(); err == nil {
				body = change.JSON
			}
		}
		_, err = fmt.Fprintln(p.Out, p.summary(m, body))
	}
	return err
}

// ANSI colours.
const (
	bold    = "1"
	faint   = "2"
	red     = "31"
	green   = "32"
	yellow  = "33"
	magenta = "35"
	cyan    = "36"
)

func colourOf(op event.Op) string {
	switch op {
	case event.Insert, event.Snapshot:
		return green
	case event.Update:
		return yellow
	case event.Replace:
		return cyan
	case event.Delete, event.Leave:
		return red
	default:
		return magenta // the rest concern a whole collection
	}
}

// summary is the time, the operation, the namespace, and as much detail as fits.
func (p Printer) summary(m message.Message, body []byte) string {
	clock := m.Time().Local().Format(time.TimeOnly)
	op := fmt.Sprintf("%-7s", m.Op)
	ns := wire.NamespaceHeader(m.Namespace)
	detail := []rune(logging.Printable(detailOf(body)))

	const spaces = 3
	room := p.Width - len(clock+op+ns) - spaces
	if p.Width > 0 && len(detail) > room {
		detail = append(detail[:max(room-1, 0)], '…')
	}
	return strings.Join([]string{
		p.paint(faint, clock),
		p.paint(colourOf(m.Op), op),
		p.paint(bold, logging.Printable(ns)),
		string(detail),
	}, " ")
}

func (p Printer) paint(code, text string) string {
	if !p.Colour {
		return text
	}
	return "\x1b[" + code + "m" + text + "\x1b[0m"
}

// detailOf picks what a person most wants to see of an event.
func detailOf(body []byte) string {
	var e struct {
		Key         json.RawMessage `json:"documentKey"`
		Document    json.RawMessage `json:"fullDocument"`
		Description *struct {
			Updated json.RawMessage `json:"updatedFields"`
			Removed []string        `json:"removedFields"`
		} `json:"updateDescription"`
		Body        json.RawMessage `json:"body"`
		CloudEvent  json.RawMessage `json:"data"`
		Debezium    json.RawMessage `json:"op"`
		Changed     []string        `json:"changedFields"`
		To          json.RawMessage `json:"to"`
		Gap         string          `json:"gapId"`
		Snapshot    string          `json:"snapshotId"`
		Reason      string          `json:"reason"`
		Partial     bool            `json:"partial"`
		Collections json.RawMessage `json:"collections"`
		Count       *int64          `json:"count"`
	}
	err := json.Unmarshal(body, &e)
	switch {
	case err == nil && e.CloudEvent != nil:
		return detailOf(e.CloudEvent)
	case err != nil, e.Debezium != nil:
		return string(body)
	case e.Collections != nil:
		return string(e.Collections)
	case e.Count != nil:
		return fmt.Sprintf("%s (%s) count %d partial %t", e.Snapshot, e.Reason, *e.Count, e.Partial)
	case e.Reason != "":
		return fmt.Sprintf("%s (%s)", e.Gap+e.Snapshot, e.Reason)
	case e.Description != nil && len(e.Description.Removed) > 0:
		removed := strings.Join(e.Description.Removed, ", ")
		return fmt.Sprintf("%s set %s unset %s", e.Key, e.Description.Updated, removed)
	case e.Description != nil:
		return fmt.Sprintf("%s set %s", e.Key, e.Description.Updated)
	case e.Changed != nil:
		return fmt.Sprintf("%s changed %s", e.Key, strings.Join(e.Changed, ", "))
	case e.Document != nil:
		return string(e.Document)
	case e.Body != nil:
		return string(e.Body)
	case e.To != nil:
		return "to " + string(e.To)
	}
	return string(e.Key)
}
