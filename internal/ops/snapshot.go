package ops

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"tailrace/checkpoint"
	"tailrace/internal/fault"
	"tailrace/internal/rules"
)

const (
	// largeSnapshot is the most documents that are copied without a question.
	largeSnapshot = 10_000
	countTimeout  = 10 * time.Second
	// maxRequested is the most snapshots that operators can have waiting.
	maxRequested = 20
)

// SnapshotReport is the state of one snapshot.
type SnapshotReport struct {
	ID         string            `json:"id"`
	Reason     checkpoint.Reason `json:"reason"`
	State      checkpoint.State  `json:"state"`
	Namespaces []string          `json:"namespaces"`
	// Sinks is set if the others get no copy.
	Sinks []string `json:"sinks,omitempty"`
	// Collection is the one under way.
	Collection string `json:"collection,omitempty"`
	// Count is the documents published. Progress is how many of Total have been gone through. Total is an estimate,
	// and zero if there is none.
	Count    int64     `json:"count"`
	Progress int64     `json:"progress"`
	Total    int64     `json:"total"`
	Error    string    `json:"error,omitempty"`
	EndedAt  time.Time `json:"endedAt,omitzero"`
}

func newSnapshotReport(job checkpoint.SnapshotJob) SnapshotReport {
	return SnapshotReport{
		ID:         job.SnapshotID(),
		Sinks:      job.Sinks,
		Reason:     job.Reason,
		State:      job.State,
		Namespaces: job.Select.Include,
		Collection: job.Current.Namespace,
		Count:      job.Rows(),
		Progress:   job.Progress(),
		Total:      job.Total,
		Error:      job.Error,
		EndedAt:    job.EndedAt,
	}
}

// slowestPart returns the part of a snapshot that says how it stands: one that has not ended, or else has not ended
// well.
func slowestPart(parts []checkpoint.SnapshotJob) checkpoint.SnapshotJob {
	order := []checkpoint.State{
		checkpoint.Running, checkpoint.Queued, checkpoint.Failed, checkpoint.Cancelled, checkpoint.Done,
	}
	return slices.MinFunc(parts, func(a, b checkpoint.SnapshotJob) int {
		byProgress := cmp.Compare(a.Progress(), b.Progress())
		if a.Ended() {
			byProgress = -byProgress // a sink may get only some of the collections
		}
		return cmp.Or(slices.Index(order, a.State)-slices.Index(order, b.State), byProgress)
	})
}

// Text is the report for a person.
func (r SnapshotReport) Text() string {
	switch r.State {
	case checkpoint.Queued:
		return fmt.Sprintf(
			"The snapshot %s is queued, and begins when a leader gets to it and its sinks are not paused.\n", r.ID)
	case checkpoint.Running:
		return fmt.Sprintf("The snapshot %s goes on whenever an instance leads. "+
			"To end it: tailrace snapshot --cancel %[1]s\n", r.ID)
	case checkpoint.Failed:
		return fmt.Sprintf("The snapshot %s failed: %s\n", r.ID, r.Error)
	default:
		return fmt.Sprintf("The snapshot %s is %s: %s documents were published.\n",
			r.ID, r.State, humanize.Comma(r.Count))
	}
}

// PlanSnapshot checks a job against the pipeline and sets its total. It returns
// a question if the job is large enough to ask first.
func (c Client) PlanSnapshot(ctx context.Context, job *checkpoint.SnapshotJob) (question string, err error) {
	patterns := rules.PatternsOf(job.Select.Include)
	for _, pattern := range patterns {
		if err := cmp.Or(c.checkSelection(pattern, job.Filter), c.checkSinks(pattern, job.Sinks)); err != nil {
			return "", err
		}
	}
	const uncounted = "The documents could not be counted. Publish them?"
	if c.Mongo == nil {
		return uncounted, nil
	}
	total, err := c.count(ctx, patterns, job.Filter)
	if fault.IsFatal(err) {
		return "", Mistakef("%v", err)
	}
	if err != nil {
		return uncounted, ctx.Err()
	}
	job.Total = total
	if total > largeSnapshot {
		return fmt.Sprintf("Publish about %s documents?", humanize.Comma(total)), nil
	}
	return "", nil
}

// checkSelection refuses a pattern that the pipeline does not watch, and a filter that would leak a hidden value.
func (c Client) checkSelection(pattern rules.Pattern, filter []byte) error {
	record := c.Checkpoint.Record()
	watched := record.Watched
	if len(watched.Include) > 0 && !watched.Touches(pattern) {
		return Mistakef("%s is not watched; the pipeline watches %s", pattern, strings.Join(watched.Include, ", "))
	}
	if sealed := record.Key != ""; sealed || len(filter) == 0 {
		return nil
	}
	for _, entry := range c.Rules.Redacting {
		if entry.Pattern.Overlaps(pattern) && testsHidden(filter, entry.Redaction.Start()) {
			return Mistakef("the filter tests what the rules of %s hide, "+
				"and would be stored in the checkpoint as it is; set redaction.key, which seals it", entry.Pattern)
		}
	}
	return nil
}

// checkSinks refuses sinks that the pipeline does not have, and a pattern of which none of them gets anything.
func (c Client) checkSinks(pattern rules.Pattern, sinks checkpoint.SinkSet) error {
	record := c.Checkpoint.Record()
	known := record.SinkNames()
	if len(known) == 0 {
		return nil // no leader has said yet
	}
	for _, name := range sinks {
		if !slices.Contains(known, name) {
			return Mistakef("--sink: the pipeline has no sink %q; it has %s", name, strings.Join(known, ", "))
		}
	}
	named := sinks.Among(known)
	if !slices.ContainsFunc(named, func(name string) bool { return record.Views[name].Touches(pattern) }) {
		return Mistakef("%s is not among the collections of the sink %s", pattern, strings.Join(named, " or "))
	}
	return nil
}

// count returns how many documents a filter selects in the watched collections that fit the patterns.
func (c Client) count(ctx context.Context, patterns []rules.Pattern, filter []byte) (int64, error) {
	ctx, cancel := context.WithTimeout(ctx, countTimeout)
	defer cancel()
	from := c.source()
	namespaces, err := from.Catalog.ListNamespaces(ctx, patterns)
	if err != nil {
		return 0, err
	}
	watched := c.Checkpoint.Record().Watched
	var total int64
	for _, ns := range namespaces {
		if !watched.Has(ns) {
			continue
		}
		n, err := from.Documents.Count(ctx, ns, filter)
		if err != nil {
			return 0, err
		}
		total += n
	}
	return total, nil
}

// Snapshot queues a job for the leader.
func (c Client) Snapshot(ctx context.Context, job checkpoint.SnapshotJob) (SnapshotReport, error) {
	job.State = checkpoint.Queued
	detail := job.ID + " of " + strings.Join(job.Select.Include, ", ")
	if job.Sinks != nil {
		detail += " for " + strings.Join(job.Sinks, ", ")
	}
	if job.Trigger != "" {
		detail += ", to fire " + job.Trigger
	}
	if len(job.Filter) > 0 {
		detail += ", with a filter"
	}
	err := c.Checkpoint.Update(ctx, func(r *checkpoint.Record) error {
		if waiting := countRequested(r.Snapshots); waiting >= maxRequested {
			return Mistakef("%d snapshots are waiting already; let them end, or cancel some", waiting)
		}
		r.QueueSnapshot(job)
		r.AddAuditEntry(c.By, "snapshot", detail)
		return nil
	})
	return newSnapshotReport(job), err
}

// countRequested counts the jobs that an operator has asked for and that have not ended.
func countRequested(jobs []checkpoint.SnapshotJob) int {
	ids := map[string]bool{}
	for _, job := range jobs {
		if job.Reason == checkpoint.Requested && !job.Ended() {
			ids[job.SnapshotID()] = true
		}
	}
	return len(ids)
}

// Follow shows a job's progress until it is over, ctx ends, or no instance leads.
func (c Client) Follow(ctx context.Context, id string, progress *Progress) (report SnapshotReport, err error) {
	defer progress.end()
	err = c.follow(ctx, func(r *checkpoint.Record) bool {
		parts := r.SnapshotParts(id)
		if len(parts) == 0 {
			return false // the store has answered with a record from before the job
		}
		job := slowestPart(parts)
		report = newSnapshotReport(job)
		if poison, stopped := stopThatHolds(r, job); stopped {
			progress.write(fmt.Sprintf("the sink %s waits at %s: %s; correct that, or pass it with tailrace skip",
				strings.Join(poison.Stopped, " and "), poison, poison.Cause))
		} else if paused := pausedAmong(r, job.Sinks); len(paused) > 0 && !job.Ended() {
			progress.write("waiting for tailrace resume; paused: " + strings.Join(paused, ", "))
		} else {
			progress.show(report)
		}
		return job.Ended()
	})
	// The record keeps a stop for a while after it is cured, so it counts only once no instance leads.
	leaderless := err == nil && ctx.Err() == nil && report.State == checkpoint.Running
	stops := c.Checkpoint.Record().Stops()
	if at := slices.IndexFunc(stops, func(p checkpoint.Poison) bool { return p.Row }); leaderless && at >= 0 {
		poison := stops[at]
		return report, fault.Fatalf("the pipeline has stopped at %s: %s", poison, poison.Cause).
			Fixf("correct that, or pass it with tailrace skip; then start the pipeline, and the snapshot goes on")
	}
	return report, err
}

func pausedAmong(r *checkpoint.Record, sinks checkpoint.SinkSet) []string {
	return slices.DeleteFunc(sinks.Among(r.SinkNames()), func(sink string) bool { return r.PauseOf(sink) == nil })
}

// stopThatHolds returns the change at which a sink that waits for a job has stopped.
func stopThatHolds(r *checkpoint.Record, job checkpoint.SnapshotJob) (checkpoint.Poison, bool) {
	for _, sink := range job.Sinks.Among(r.SinkNames()) {
		if poison := r.StopOf(sink); poison != nil && !job.Ended() {
			return *poison, true
		}
	}
	return checkpoint.Poison{}, false
}

// Cancellation is the snapshots that the leader was asked to end.
type Cancellation struct {
	Cancelled []string `json:"cancelled"`
}

// Text is the report for a person.
func (c Cancellation) Text() string { return "Cancelled " + strings.Join(c.Cancelled, ", ") + ".\n" }

// Cancel ends the snapshots with any of these ids or namespaces, or all if none is given. A failed one, and the
// copy that a new key calls for, are dismissed only by their ids.
func (c Client) Cancel(ctx context.Context, which []string) (result Cancellation, err error) {
	err = c.Checkpoint.Update(ctx, func(r *checkpoint.Record) error {
		result = Cancellation{} // Update calls this again after a conflict
		for _, job := range r.Snapshots {
			id := job.SnapshotID()
			named := func(text string) bool { return text == id || job.Select.Touches(rules.PatternOf(text)) }
			wanted := len(which) == 0 || slices.ContainsFunc(which, named)
			dismissed := job.FailureStands() && slices.Contains(which, id)
			if dismissed {
				r.DismissFailure(id)
			}
			if (wanted && !job.Ended() || dismissed) && !slices.Contains(result.Cancelled, id) {
				r.CancelSnapshot(id)
				result.Cancelled = append(result.Cancelled, id)
			}
		}
		for _, id := range which {
			if r.DismissStaleHashes(id) {
				result.Cancelled = append(result.Cancelled, id)
			}
		}
		if result.Cancelled == nil {
			return NotFoundError("no such snapshot is queued or running")
		}
		r.AddAuditEntry(c.By, "cancel", strings.Join(result.Cancelled, ", "))
		return nil
	})
	return result, err
}
