package ops

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"tailrace/checkpoint"
)

// pauseWait is how long a pause or a resume waits for the leader.
const pauseWait = 15 * time.Second

// PauseReport is how the sinks stand after a pause or a resume.
type PauseReport struct {
	// Paused has the sinks that are to get nothing.
	Paused []string `json:"paused"`
	// InEffect is false if a leader has not carried the request out yet.
	InEffect bool `json:"inEffect"`
	// TimeLeftSeconds is the least of the paused sinks', or nil if MongoDB does not say.
	TimeLeftSeconds *float64 `json:"timeLeftSeconds"`
}

// Text is the report for a person.
func (r PauseReport) Text() string {
	text := "No sink is paused.\n"
	if len(r.Paused) > 0 {
		left := "MongoDB does not say how long its oplog will last"
		if r.TimeLeftSeconds != nil {
			left = "The oplog will last for about " + durationText(*r.TimeLeftSeconds)
		}
		text = fmt.Sprintf("Paused: %s. %s; a longer pause leaves a gap.\n", strings.Join(r.Paused, ", "), left)
	}
	if !r.InEffect {
		text += "The request is stored, but the leader has not carried it out yet. tailrace status shows when it has.\n"
	}
	return text
}

// Pause stops publishing to a sink, or with "" to all. The leader first publishes what it has already read.
func (c Client) Pause(ctx context.Context, sink string) (PauseReport, error) {
	return c.changePauses(ctx, "pause", sink, func(r *checkpoint.Record) bool { return r.Pause(sink, c.By) })
}

// Resume ends a sink's pause, or with "" every pause.
func (c Client) Resume(ctx context.Context, sink string) (PauseReport, error) {
	return c.changePauses(ctx, "resume", sink, func(r *checkpoint.Record) bool { return r.Resume(sink) })
}

// changePauses succeeds also if change reports that there was nothing to do, so that a script can be run again.
func (c Client) changePauses(
	ctx context.Context, action, sink string, change func(*checkpoint.Record) bool,
) (PauseReport, error) {
	err := c.Checkpoint.Update(ctx, func(r *checkpoint.Record) error {
		if known := r.KnownSinks(); sink != "" && !slices.Contains(known, sink) {
			return Mistakef(
				"the pipeline has no sink %q; it has %s",
				sink,
				cmp.Or(strings.Join(known, ", "), "none yet"),
			)
		}
		if change(r) {
			r.AddAuditEntry(c.By, action, cmp.Or(sink, "all sinks"))
		}
		return nil
	})
	if err != nil {
		return PauseReport{}, err
	}
	report := PauseReport{Paused: []string{}}
	if report.InEffect, err = c.awaitPauses(ctx); err != nil {
		return report, err
	}
	for _, s := range c.Status(ctx).Sinks {
		if s.Pause == nil {
			continue
		}
		report.Paused = append(report.Paused, s.Name)
		if s.TimeLeftSeconds != nil && (report.TimeLeftSeconds == nil || *s.TimeLeftSeconds < *report.TimeLeftSeconds) {
			report.TimeLeftSeconds = s.TimeLeftSeconds
		}
	}
	return report, nil
}

// awaitPauses reports whether the sinks are as the record asks. They are if no instance leads, as the next one reads
// the record before it opens any.
func (c Client) awaitPauses(ctx context.Context) (inEffect bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, pauseWait)
	defer cancel()
	err = c.follow(ctx, func(r *checkpoint.Record) bool {
		lagsBehind := func(sink string) bool { return r.Activity.Sinks[sink].Paused != (r.PauseOf(sink) != nil) }
		inEffect = r.Lease.Holder == "" || !slices.ContainsFunc(slices.Collect(maps.Keys(r.Activity.Sinks)), lagsBehind)
		return inEffect
	})
	nobodyLeads := err == nil && ctx.Err() == nil
	return inEffect || nobodyLeads, err
}
