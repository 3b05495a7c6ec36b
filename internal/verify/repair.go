package verify

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"tailrace/checkpoint"
	"tailrace/internal/ops"
	"tailrace/internal/retry"
	"tailrace/internal/rules"
)

// Repair has the leader publish a delete of each document that is extra, and a row of each that is missing or stale.
// It waits for that, and sets report.Repaired and report.Unrepaired.
//
// Repair publishes nothing itself, because a document may have changed since the comparison, and a message from here
// could land after the stream's newer one and undo it. It only queues jobs in the record. The leader reads each
// document again at the stream's own time, and deletes only what MongoDB lacks then. If this process dies, the jobs
// that it has queued still run, and another verify finds what is left.
func (v *Verifier) Repair(ctx context.Context, report *Report) error {
	deletes := v.repairJob()
	deletes.Kind = checkpoint.DeleteAbsent
	deletes.RulesFingerprint = v.Collection.Redaction.Fingerprint(v.Keys.NewMAC())
	deleted, err := v.runForEach(ctx, "deletes", deletes, report.toDelete)
	if err != nil {
		return err
	}
	// The rows come last. A row is always right, so it also corrects a delete of the same key.
	if err := v.publishRows(ctx, report); err != nil {
		return err
	}
	if deleted > 0 && v.mayHashIDs() && !report.needsSnapshot() {
		if err := v.restoreReturned(ctx, report); err != nil {
			return err
		}
	}
	v.countRepaired(report, deleted)
	return nil
}

func (v *Verifier) countRepaired(report *Report, deleted int) {
	left := report.Extra - min(deleted, report.Extra)
	unnamed := report.Extra - len(report.toDelete)
	if report.needsSnapshot() && (!v.Tombstones || v.Table) {
		left = 0 // the snapshot's sweep has removed them
	} else {
		report.addUnrepaired(unnamed, "have a key that a repair cannot delete, so a table keeps them; "+
			"a snapshot into a new topic leaves those behind")
		report.addUnrepaired(left-unnamed, "got no delete, because MongoDB now has a document with an equal _id; "+
			"verify again, and if they are still extra, make a snapshot")
	}
	report.Repaired = report.repairable() - left
}

// restoreReturned compares again, and publishes the rows that are then needed. The leader cannot look a document up by
// the hash of its id, so it has also deleted any that was inserted again since the first comparison.
func (v *Verifier) restoreReturned(ctx context.Context, first *Report) error {
	again, err := v.Run(ctx)
	if err != nil {
		return err
	}
	if more := again.Unjudged - first.Unjudged; more > 0 {
		first.addUnjudged(more, "differ after the deletes; verify again")
	}
	return v.publishRows(ctx, again)
}

func (v *Verifier) repairJob() checkpoint.SnapshotJob {
	only := rules.Selection{Include: []string{v.Collection.Namespace.String()}}
	return checkpoint.SnapshotJob{Reason: checkpoint.Repair, Select: only, Sinks: checkpoint.SinkSet{v.Sink}}
}

func (v *Verifier) publishRows(ctx context.Context, report *Report) (err error) {
	if !report.needsSnapshot() {
		_, err = v.runForEach(ctx, "rows", v.repairJob(), report.toCopy)
		return err
	}
	_, err = v.runJobs(ctx, func(r *checkpoint.Record) []string {
		v.audit(r, "rows")
		return []string{r.QueueSnapshot(v.repairJob())}
	})
	waiting, cancel := context.WithTimeout(ctx, v.Wait)
	defer cancel()
	for err == nil && v.sweepPending() && retry.Sleep(waiting, 200*time.Millisecond) {
		_, err = v.Client.Checkpoint.Load(ctx)
	}
	return err
}

func (v *Verifier) audit(r *checkpoint.Record, what string) {
	r.AddAuditEntry(v.Client.By, "repair", fmt.Sprintf("%s of %s in %s", what, v.Collection.Namespace, v.Sink))
}

// maxQueuedBytes bounds the ids that a repair has in the record at one time.
const maxQueuedBytes = 48 << 10

// runForEach has a job done for each id, in as many rounds as keep the record small. It returns how many messages were
// published. what names them in the audit entry.
func (v *Verifier) runForEach(
	ctx context.Context, what string, like checkpoint.SnapshotJob, ids []bsoncore.Value,
) (published int, err error) {
	for done := 0; done < len(ids); {
		round := leadingIDs(ids[done:])
		n, err := v.runJobs(ctx, func(r *checkpoint.Record) []string {
			if done == 0 {
				v.audit(r, what)
			}
			return r.QueueDocuments(like, round...)
		})
		if err != nil {
			return 0, err
		}
		published += n
		done += len(round)
	}
	return published, nil
}

// leadingIDs returns the first id, and those after it that fit in maxQueuedBytes.
func leadingIDs(ids []bsoncore.Value) []bsoncore.Value {
	const typeAndIndex = 6
	size := 0
	for i, id := range ids {
		size += typeAndIndex + len(id.Data)
		if i > 0 && size > maxQueuedBytes {
			return ids[:i]
		}
	}
	return ids
}

// runJobs stores the jobs that queue adds to the record, and waits until all are done. It returns how many messages
// they have published.
func (v *Verifier) runJobs(ctx context.Context, queue func(*checkpoint.Record) []string) (int, error) {
	var jobIDs []string
	err := v.Client.Checkpoint.Update(ctx, func(r *checkpoint.Record) error {
		jobIDs = queue(r)
		return nil
	})
	if err != nil {
		return 0, err
	}
	published := 0
	for _, id := range jobIDs {
		job, err := v.Client.Follow(ctx, id, &ops.Progress{Out: io.Discard})
		if err != nil {
			return 0, err
		}
		if job.State != checkpoint.Done {
			return 0, errors.New("the repair is not done. " + job.Text())
		}
		published += int(job.Count)
	}
	return published, nil
}
