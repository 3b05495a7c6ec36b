package ops

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"tailrace/internal/logging"
)

// durationText writes a number of seconds for a person.
func durationText(seconds float64) string {
	const day = 24 * 60 * 60
	if seconds >= 2*day {
		return fmt.Sprintf("%.1f days", seconds/day)
	}
	return (time.Duration(seconds) * time.Second).String()
}

// Text is the report for a person.
func (s Status) Text() string {
	var out strings.Builder
	table := tabwriter.NewWriter(&out, 0, 0, 2, ' ', 0)
	row := func(label, format string, args ...any) {
		value := logging.Printable(fmt.Sprintf(format, args...))
		_, _ = fmt.Fprintf(table, "%s\t%s\n", label, value) // a Builder cannot fail
	}
	verdict := "healthy"
	if !s.Healthy {
		verdict = "needs attention"
	}
	row("pipeline", "%s: %s", s.Name, verdict)
	for _, reason := range s.Attention {
		row("", "%s", reason)
	}
	row("state", "%s", s.State)
	if s.StoppedAt != nil {
		row("stopped at", "%s: %s; to pass it: tailrace skip", s.StoppedAt.Change, s.StoppedAt.Cause)
	}
	if s.Leader == nil {
		row("leader", "none; the checkpoint was stored %s ago", durationText(s.CheckpointAgeSeconds))
	} else {
		row("leader", "%s, pid %d, term %d", s.Leader.Host, s.Leader.PID, s.Leader.Term)
	}
	row("position", "%s, %s old", s.Position.Format(time.RFC3339), durationText(s.PositionAgeSeconds))
	row("lag", "%s", durationText(s.LagSeconds))
	row("oplog", "%s", oplogText(s.Oplog))
	for _, sink := range s.Sinks {
		row("sink", "%s at %s: %s", sink.Name, cmp.Or(sink.Address, "its configured address"), sink.State)
		if len(s.Sinks) > 1 || sink.Pause != nil {
			row("", "%s", sink.paceText())
		}
		if sink.StoppedAt != nil && *sink.StoppedAt != *s.StoppedAt {
			row("", "stopped at %s: %s", sink.StoppedAt.Change, sink.StoppedAt.Cause)
		}
		if sink.LastError != "" {
			row("", "last error, %s: %s", sink.LastErrorAt.Format(time.RFC3339), sink.LastError)
		}
	}
	if len(s.Collections) > 1 {
		row("rate", "all collections: %.1f/s", s.MessagesPerSecond)
	}
	for _, c := range s.Collections {
		row("rate", "%s: %.1f/s", c.Namespace, c.PerSecond)
	}
	for _, job := range slices.Concat(s.Snapshots, s.EndedSnapshots) {
		collections := cmp.Or(job.Collection, strings.Join(job.Namespaces, ", "))
		if job.Sinks != nil {
			collections += " for " + strings.Join(job.Sinks, ", ")
		}
		row("snapshot", "%s %s: %s %s %s", job.ID, job.State, collections, job.Fraction(), job.Error)
	}
	if fields := s.SensitiveFields; fields.Count > 0 {
		row("sensitive", "fields that look so and are published: %d; %s", fields.Count,
			strings.Join(fields.First, "; "))
	}
	for _, gap := range s.Gaps {
		row("gap", "%s %s; repair: %s", gap.ID, gap.Reason, gap.Repair)
	}
	_ = table.Flush()
	return out.String()
}

func (s SinkStatus) paceText() string {
	text := "lag " + durationText(s.LagSeconds)
	if s.TimeLeftSeconds != nil {
		text += ", " + durationText(*s.TimeLeftSeconds) + " left in the oplog"
	}
	if s.Pause != nil {
		text += ", paused since " + s.Pause.Since.Format(time.RFC3339)
	}
	if s.OwnCursor {
		text += ", on a cursor of its own"
	}
	if s.Stopped {
		text += ", stopped by a fault that needs a person"
	}
	return text
}

const unknownOplog = "unknown; this command needs --mongo-uri or source.uri for that, with the role clusterMonitor, " +
	"and mongos does not show it"

func oplogText(oplog *Oplog) string {
	if oplog == nil {
		return unknownOplog
	}
	window := durationText(oplog.WindowSeconds)
	if oplog.TimeLeftSeconds == 0 {
		return fmt.Sprintf("holds %s; the position is at its start, or has fallen off", window)
	}
	left := durationText(oplog.TimeLeftSeconds)
	return fmt.Sprintf("holds %s; %s left before the position would fall off", window, left)
}
