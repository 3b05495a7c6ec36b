package ops

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"tailrace/checkpoint"
	"tailrace/internal/event"
	"tailrace/internal/rules"
)

const (
	// largeSnapshot is the most documents that are copied without a question.
	largeSnapshot = 10_000
	countTimeout  = 10 * time.Second
	maxRequested  = 20
)

// SnapshotReport is the state of one snapshot.
type SnapshotReport struct {
	ID         string            `json:"id"`
	Reason     checkpoint.Reason `json:"reason"`
	State      checkpoint.State  `json:"state"`
	Namespaces []string          `json:"namespaces"`
	// Collection is the one under way.
	Collection string `json:"collection,omitempty"`
	// Count is the documents published. Progress is how much of Total is done,
	// which is an estimate, and zero if there is none.
	Count    int64  `json:"count"`
	Progress int64  `json:"progress"`
	Total    int64  `json:"total"`
	Error    string `json:"error,omitempty"`
}

func reportOf(job checkpoint.Snapshot) SnapshotReport {
	return SnapshotReport{
		ID: job.ID, Reason: job.Reason, State: job.State, Namespaces: job.Select.Include, Collection: job.Current.Namespace,
		Count: job.Rows(), Progress: job.Progress(), Total: job.Total, Error: job.Error,
	}
}

// Text is the report for a person.
func (r SnapshotReport) Text() string {
	switch r.State {
	case checkpoint.Queued:
		return fmt.Sprintf("The snapshot %s is queued, and begins when a leader gets to it.\n", r.ID)
	case checkpoint.Running:
		return fmt.Sprintf("The snapshot %s goes on whenever an instance leads. To end it: tailrace snapshot --cancel %[1]s\n", r.ID)
	case checkpoint.Failed:
		return fmt.Sprintf("The snapshot %s failed: %s\n", r.ID, r.Error)
	default:
		return fmt.Sprintf("The snapshot %s is %s: %s documents were published.\n", r.ID, r.State, humanize.Comma(r.Count))
	}
}

// PlanSnapshot checks a job against the pipeline and sets its total. It returns
// a question if the job is large enough to ask first.
func (d Desk) PlanSnapshot(ctx context.Context, job *checkpoint.Snapshot) (question string, err error) {
	record := d.Keeper.Record()
	patterns := rules.PatternsOf(job.Select.Include)
	for _, p := range patterns {
		if watched := record.Watched; len(watched.Include) > 0 && !watched.Touches(p) {
			return "", Mistakef("%s is not watched; the pipeline watches %s", p, strings.Join(watched.Include, ", "))
		}
		for _, entry := range d.Rules.Redacting {
			if record.Key == "" && len(job.Filter) > 0 && entry.Pattern.Overlaps(p) && testsHidden(job.Filter, entry.Redaction.Start()) {
				return "", Mistakef("the filter tests what the rules of %s hide, and would be stored in the checkpoint as it is; "+
					"set redaction.key, which seals it", entry.Pattern)
			}
		}
	}
	const uncounted = "The documents could not be counted. Publish them?"
	if d.Mongo == nil {
		return uncounted, nil
	}
	counting, cancel := context.WithTimeout(ctx, countTimeout)
	defer cancel()
	if job.Total, err = d.count(counting, patterns, job.Filter); err != nil {
		if job.Total = 0; !event.IsFatal(err) {
			return uncounted, ctx.Err()
		}
		return "", Mistakef("%v", err)
	}
	if job.Total > largeSnapshot {
		return fmt.Sprintf("Publish about %s documents?", humanize.Comma(job.Total)), nil
	}
	return "", nil
}

func (d Desk) count(ctx context.Context, patterns []rules.Pattern, filter []byte) (total int64, err error) {
	from, watched := d.source(), d.Keeper.Record().Watched
	subjects, err := from.Subjects(ctx, patterns)
	for _, ns := range subjects {
		if err == nil && watched.Has(ns) {
			var n int64
			n, err = from.Count(ctx, ns, filter)
			total += n
		}
	}
	return total, err
}

// Snapshot queues a job.
func (d Desk) Snapshot(ctx context.Context, job checkpoint.Snapshot) (SnapshotReport, error) {
	job.State = checkpoint.Queued
	return reportOf(job), d.Keeper.Amend(ctx, func(r *checkpoint.Record) error {
		if waiting := slices.DeleteFunc(slices.Clone(r.Snapshots), func(s checkpoint.Snapshot) bool {
			return s.Over() || s.Reason != checkpoint.Requested
		}); len(waiting) >= maxRequested {
			return Mistakef("%d snapshots are waiting already; let them end, or cancel some", len(waiting))
		}
		detail := job.ID + " of " + strings.Join(job.Select.Include, ", ")
		if len(job.Filter) > 0 {
			detail += ", with a filter"
		}
		r.Queue(job)
		r.Note(d.By, "snapshot", detail)
		return nil
	})
}

// Follow shows a job's progress until it is over, ctx ends, or no instance leads.
func (d Desk) Follow(ctx context.Context, id string, progress *Progress) (report SnapshotReport, err error) {
	defer progress.end()
	err = d.follow(ctx, func(r *checkpoint.Record) bool {
		job := r.Snapshot(id)
		if job == nil {
			return false // a stale answer
		}
		report = reportOf(*job)
		progress.show(report)
		return job.Over()
	})
	return report, err
}

// Cancellation is the snapshots that the leader was asked to end.
type Cancellation struct {
	Cancelled []string `json:"cancelled"`
}

// Text is the report for a person.
func (c Cancellation) Text() string { return "Cancelled " + strings.Join(c.Cancelled, ", ") + ".\n" }

// Cancel ends the snapshots with any of these ids or namespaces, or all if none is given.
func (d Desk) Cancel(ctx context.Context, which []string) (result Cancellation, err error) {
	err = d.Keeper.Amend(ctx, func(r *checkpoint.Record) error {
		result = Cancellation{}
		for i, job := range r.Snapshots {
			named := func(text string) bool { return text == job.ID || job.Select.Touches(rules.PatternOf(text)) }
			if !job.Over() && (len(which) == 0 || slices.ContainsFunc(which, named)) {
				r.Snapshots[i].Cancel, result.Cancelled = true, append(result.Cancelled, job.ID)
			}
		}
		if result.Cancelled == nil {
			return NotFoundError("no such snapshot is queued or running")
		}
		r.Note(d.By, "cancel", strings.Join(result.Cancelled, ", "))
		return nil
	})
	return result, err
}
