package recovery

import (
	"slices"

	"tailrace/checkpoint"
	"tailrace/internal/event"
	"tailrace/internal/rules"
)

// newJobs returns the copies of collections with snapshot = true that the gaps and the configuration call for. Sinks
// that need the same copy share one job.
func (d *decision) newJobs() (jobs []checkpoint.SnapshotJob) {
	add := func(s *sinkState, needed []checkpoint.SnapshotJob) {
		for _, job := range needed {
			at := slices.IndexFunc(jobs, func(other checkpoint.SnapshotJob) bool {
				return other.Reason == job.Reason && other.Select.Equal(job.Select) && other.Except.Equal(job.Except)
			})
			if at < 0 {
				at = len(jobs)
				jobs = append(jobs, job)
			}
			jobs[at].NotBefore = event.Later(jobs[at].NotBefore, job.NotBefore)
			jobs[at].Sinks = append(jobs[at].Sinks, s.Name)
		}
	}
	for _, s := range d.underNewViews() {
		needed, copiesAll := d.repairsFor(s)
		if !copiesAll {
			needed = append(needed, d.firstCopiesFor(s)...)
		}
		add(s, needed)
	}
	for i := range jobs {
		jobs[i].Sinks = checkpoint.SetOf(jobs[i].Sinks, namesOf(d.all()))
	}
	return jobs
}

// toCopy is the selection for a job. A sink gets only its own collections of any job, so they need not be named here,
// and sinks that differ only in those can share the job.
func (s *sinkState) toCopy() rules.Selection {
	selection := s.view.Copied
	selection.Within = nil
	return selection
}

// repairsFor returns the jobs that repair a sink's new gaps, and whether one of them copies all that it gets.
func (d *decision) repairsFor(s *sinkState) (jobs []checkpoint.SnapshotJob, copiesAll bool) {
	if len(s.view.Copied.Include) == 0 {
		return nil, false
	}
	for _, gap := range d.gaps {
		// Whoever asked for a reset decides about its repair too.
		if gap.Sinks.Has(s.Name) && gap.Reason != checkpoint.Reset {
			job := checkpoint.SnapshotJob{Reason: gap.Reason, Select: s.toCopy(), NotBefore: gap.RepairableFrom}
			jobs = append(jobs, job)
			copiesAll = true
		}
	}
	for _, gap := range d.collectionGaps {
		if gap.Sinks.Has(s.Name) && s.view.Copied.Has(event.ParseNamespace(gap.Namespaces[0])) {
			only := rules.Selection{Include: gap.Namespaces}
			jobs = append(jobs, checkpoint.SnapshotJob{Reason: gap.Reason, Select: only})
		}
	}
	return jobs, copiesAll
}

// firstCopiesFor returns the jobs for the collections that a sink has not had, or not as it is to get them now.
func (d *decision) firstCopiesFor(s *sinkState) (jobs []checkpoint.SnapshotJob) {
	if d.in.TakesOver && s.recorded.Unopened.FirstRun {
		return nil
	}
	if s.reconfigured != nil {
		changed := rules.Selection{Include: s.reconfigured}
		jobs = append(jobs, checkpoint.SnapshotJob{Reason: checkpoint.Reconfigured, Select: changed})
	}
	if before := d.viewBefore(s).Copied; len(s.view.Copied.Include) > 0 && !s.view.Copied.Equal(before) {
		jobs = append(jobs, checkpoint.SnapshotJob{Reason: checkpoint.Initial, Select: s.toCopy(), Except: before})
	}
	return jobs
}
