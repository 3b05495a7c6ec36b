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
	// Resumed has those whose pause this request has ended.
	Resumed []string `json:"resumed"`
	// InEffect is false if a leader has not carried the request out yet.
	InEffect bool `json:"inEffect"`
	// TimeLeftSeconds is the least of the paused sinks', or nil if MongoDB does not say.
	TimeLeftSeconds *float64 `json:"timeLeftSeconds"`
}

// Text is the report for a person.
func (r PauseReport) Text() string {
	text := "No sink is paused.\n"
	if len(r.Paused) > 0 {
		left := "A pause that outlasts the oplog leaves a gap. The time left is " + unknownOplog
		if r.TimeLeftSeconds != nil {
			left = "The oplog will last for about " + durationText(*r.TimeLeftSeconds) + "; a longer pause leaves a gap"
		}
		text = fmt.Sprintf("Paused: %s. %s.\n", strings.Join(r.Paused, ", "), left)
	}
	if len(r.Resumed) > 0 {
		text = "Resumed: " + strings.Join(r.Resumed, ", ") + ".\n" + strings.Replace(text, "Paused", "Still paused", 1)
	}
	if !r.InEffect {
		text += "The request is stored, but the leader has not carried it out yet. tailrace status shows when it has.\n"
	}
	return text
}

// Pause stops publishing to some sinks, or with none to all. The leader first publishes what it has already read.
func (c Client) Pause(ctx context.Context, sinks []string) (PauseReport, error) {
	pause := func(r *checkpoint.Record, sink string) bool { return r.Pause(sink, c.By) }
	return c.changePauses(ctx, "pause", sinks, pause)
}

// Resume ends the pauses of some sinks, or with none every pause.
func (c Client) Resume(ctx context.Context, sinks []string) (PauseReport, error) {
	return c.changePauses(ctx, "resume", sinks, (*checkpoint.Record).Resume)
}

// changePauses succeeds also if change reports that there was nothing to do, so that a script can be run again.
func (c Client) changePauses(
	ctx context.Context, action string, sinks []string, change func(r *checkpoint.Record, sink string) bool,
) (PauseReport, error) {
	report := PauseReport{Paused: []string{}}
	err := c.Checkpoint.Update(ctx, func(r *checkpoint.Record) error {
		known := r.KnownSinks()
		before := slices.DeleteFunc(slices.Clone(known), func(sink string) bool { return r.PauseOf(sink) == nil })
		changed := len(sinks) == 0 && change(r, "")
		for _, sink := range sinks {
			if !slices.Contains(known, sink) {
				return Mistakef("the pipeline has no sink %q; it has %s", sink,
					cmp.Or(strings.Join(known, ", "), "none yet"))
			}
			changed = change(r, sink) || changed
		}
		if changed {
			r.AddAuditEntry(c.By, action, cmp.Or(strings.Join(sinks, ", "), "all sinks"))
		}
		staysPaused := func(sink string) bool { return r.PauseOf(sink) != nil }
		report.Resumed = append([]string{}, slices.DeleteFunc(before, staysPaused)...)
		return nil
	})
	if err != nil {
		return report, err
	}
	report.InEffect, err = c.awaitPauses(ctx)
	if err != nil {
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
