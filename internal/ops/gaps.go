package ops

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"tailrace/checkpoint"
)

// GapsReport is the gaps, oldest first.
type GapsReport struct {
	Gaps  []GapReport             `json:"gaps"`
	Audit []checkpoint.AuditEntry `json:"audit,omitempty"`
}

// GapReport is one gap.
type GapReport struct {
	ID     string            `json:"id"`
	Reason checkpoint.Reason `json:"reason"`
	Open   bool              `json:"open"`
	// Sinks is set if the other sinks lack nothing, and Sink too if it has one.
	Sink       string            `json:"sink,omitempty"`
	Sinks      []string          `json:"sinks,omitempty"`
	Namespaces []string          `json:"namespaces"`
	From       time.Time         `json:"from"`
	To         time.Time         `json:"to"`
	Keys       []json.RawMessage `json:"keys,omitempty"`
	MoreKeys   bool              `json:"moreKeys,omitempty"`
	Recorded   time.Time         `json:"recorded"`
	// Repair is a command, for an open gap.
	Repair     string    `json:"repair,omitempty"`
	Resolved   time.Time `json:"resolved,omitzero"`
	Resolution string    `json:"resolution,omitempty"`
}

// Gaps reports the open gaps, or all of them with the audit entries.
func Gaps(record *checkpoint.Record, all bool) GapsReport {
	report := GapsReport{Gaps: []GapReport{}}
	for _, gap := range record.Gaps {
		if gap.IsOpen() || all {
			report.Gaps = append(report.Gaps, newGapReport(gap))
		}
	}
	if all {
		report.Audit = record.Audit
	}
	return report
}

func newGapReport(gap checkpoint.Gap) GapReport {
	report := GapReport{
		ID:         gap.ID,
		Reason:     gap.Reason,
		Open:       gap.IsOpen(),
		Sink:       gap.Sinks.Only(),
		Sinks:      gap.Sinks,
		Namespaces: gap.Namespaces,
		From:       gap.From.Wall(),
		To:         gap.To.Wall(),
		MoreKeys:   gap.MoreKeys,
		Recorded:   gap.Recorded,
		Resolved:   gap.Resolved,
		Resolution: gap.Resolution,
	}
	for _, key := range gap.Keys {
		report.Keys = append(report.Keys, json.RawMessage(key))
	}
	if report.Open {
		report.Repair = gap.RepairCommand()
	}
	return report
}

// Text is the report for a person.
func (r GapsReport) Text() string {
	var out strings.Builder
	if !slices.ContainsFunc(r.Gaps, func(g GapReport) bool { return g.Open }) {
		out.WriteString("No gap is open.\n")
	}
	for _, g := range r.Gaps {
		out.WriteString(g.text())
	}
	if len(r.Audit) > 0 {
		out.WriteString("\nAudit:\n")
	}
	for _, entry := range r.Audit {
		fmt.Fprintf(&out, "  %s  %s  %s %s\n", entry.Time.Format(time.RFC3339), entry.By, entry.Action, entry.Detail)
	}
	return out.String()
}

func (g GapReport) text() string {
	text := fmt.Sprintf("%s  %s  %s to %s\n", g.ID, g.Reason, g.From.Format(time.RFC3339), g.To.Format(time.RFC3339))
	line := func(label, value string) {
		if value != "" {
			text += fmt.Sprintf("  %-11s %s\n", label, value)
		}
	}
	line("namespaces", strings.Join(g.Namespaces, ", "))
	line("sink", strings.Join(g.Sinks, ", "))
	var keys []string
	for _, key := range g.Keys {
		keys = append(keys, string(key))
	}
	if g.MoreKeys {
		keys = append(keys, "and more")
	}
	line("documents", strings.Join(keys, ", "))
	line("repair", g.Repair)
	line("resolved", g.Resolution)
	return text
}

// Resolve closes an open gap without repairing it.
func (c Client) Resolve(ctx context.Context, id string) error {
	return c.Checkpoint.Update(ctx, func(r *checkpoint.Record) error {
		at := slices.IndexFunc(r.Gaps, func(g checkpoint.Gap) bool { return g.ID == id })
		if at < 0 {
			return NotFoundError(fmt.Sprintf("there is no gap %q; tailrace gaps lists them", id))
		}
		if r.Gaps[at].IsOpen() {
			r.ResolveGap(id, "resolved by "+c.By)
			r.AddAuditEntry(c.By, "resolve", fmt.Sprintf("%s (%s)", id, r.Gaps[at].Reason))
		}
		return nil
	})
}
