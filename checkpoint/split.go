package checkpoint

import "slices"

// Sinks that share a cursor share their copies too. When they part ways, a job is split in two that go on from the same
// page, each at the pace of its own sinks. The parts stand side by side in the queue, so each sink keeps its order of
// jobs.

// ClaimSnapshot splits off the sinks of a job that are not among some. It reports false if the job has none of those,
// and is therefore someone else's.
func (r *Record) ClaimSnapshot(id string, sinks []string) bool {
	job := r.Snapshot(id)
	if job == nil || !job.Sinks.HasAny(sinks) {
		return false
	}
	r.splitOff(id, except(r.SinkNames(), sinks))
	return true
}

// IsClaimed reports whether a job is for none but some sinks.
func (r *Record) IsClaimed(job SnapshotJob, sinks []string) bool {
	return !job.Sinks.HasAny(except(r.SinkNames(), sinks))
}

// SeparateSnapshots gives some sinks their own part of each running job. The part of the others keeps the id.
func (r *Record) SeparateSnapshots(sinks []string) {
	for _, job := range slices.Clone(r.Snapshots) {
		if job.State == Running {
			r.splitOff(job.ID, sinks)
		}
	}
}

// RestartSnapshots has the running jobs begin again for some sinks.
func (r *Record) RestartSnapshots(sinks []string) {
	for _, job := range slices.Clone(r.Snapshots) {
		if job.State == Running {
			r.restartFor(job.ID, sinks)
		}
	}
}

func (r *Record) restartFor(id string, sinks []string) { r.RequestRestart(r.splitOff(id, sinks)) }

// splitOff returns the id of a job that has just those of a job's sinks which are among some, or "" if there are none.
func (r *Record) splitOff(id string, sinks []string) string {
	at := slices.IndexFunc(r.Snapshots, func(job SnapshotJob) bool { return job.ID == id })
	job := &r.Snapshots[at]
	all := job.Sinks.Among(r.SinkNames())
	leaves := func(sink string) bool { return slices.Contains(sinks, sink) }
	switch {
	case !slices.ContainsFunc(all, leaves):
		return ""
	case len(except(all, sinks)) == 0:
		return id
	}
	job.Sinks = all
	part := *job
	part.ID = NewID()
	part.Of = job.SnapshotID()
	part.keepFor(leaves)
	job.keepFor(func(sink string) bool { return !leaves(sink) })
	r.Snapshots = slices.Insert(r.Snapshots, at+1, part)
	return part.ID
}

// keepFor narrows the sinks that a job names. If none of those that are left gets the collection under way, it is done
// with that.
func (j *SnapshotJob) keepFor(keeps func(sink string) bool) {
	drops := func(sink string) bool { return !keeps(sink) }
	j.Sinks = slices.DeleteFunc(slices.Clone(j.Sinks), drops)
	if j.Current.Sinks == nil {
		return
	}
	j.Current.Sinks = slices.DeleteFunc(slices.Clone(j.Current.Sinks), drops)
	if len(j.Current.Sinks) == 0 {
		j.LastFinished = j.Current.Namespace
		j.Current = CollectionProgress{}
	}
}
