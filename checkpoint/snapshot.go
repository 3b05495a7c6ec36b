package checkpoint

import (
	"cmp"
	"time"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"tailrace/internal/event"
	"tailrace/internal/rules"
)

// The reasons for a snapshot, beside those of the gap that it repairs.
const (
	// Initial is the first copy of collections that have snapshot = true.
	Initial Reason = "initial"
	// Requested is a copy that someone asked for.
	Requested Reason = "requested"
	// Reconfigured is a copy of collections with snapshot = true whose where, match or key has changed.
	Reconfigured Reason = "reconfigured"
	// Moved is a copy of single documents that a sharded cluster's stream has left in doubt.
	Moved Reason = "moved"
	// Repair is of documents that a broker was found to have wrong.
	Repair Reason = "repair"
)

// State is how far a snapshot has got.
type State string

// The states.
const (
	Queued    State = "queued"
	Running   State = "running"
	Done      State = "done"
	Cancelled State = "cancelled"
	Failed    State = "failed"
)

// Kind is what a job publishes.
type Kind bool

const (
	// CopyRows publishes a row for each document.
	CopyRows Kind = false
	// DeleteAbsent publishes a delete for each of the job's IDs that has no document.
	DeleteAbsent Kind = true
)

// SnapshotJob copies collections, one after another in the order of their names.
type SnapshotJob struct {
	ID string `json:"id"`
	// Of is the id of the job that this one was split from, when its sinks parted ways.
	Of      string    `json:"of,omitempty"`
	Reason  Reason    `json:"reason"`
	Created time.Time `json:"created"`
	// It copies the watched collections that are in Select and not in Except.
	Select rules.Selection `json:"select"`
	Except rules.Selection `json:"except,omitzero"`
	// Filter is a query in BSON, or empty.
	Filter []byte `json:"filter,omitempty"`
	Kind   Kind   `json:"deletes,omitempty"`
	// RulesFingerprint is for DeleteAbsent. It stands for the redaction under which verify found that the ids have no
	// documents. Under other rules the ids in the broker may mean something else, such as the hashes of live ones.
	RulesFingerprint string `json:"rules,omitempty"`
	// Trigger is set for a rescan, and names the one trigger that the rows are to fire.
	Trigger string `json:"trigger,omitempty"`
	// Sinks is set if the other sinks need no copy.
	Sinks SinkSet `json:"sink,omitempty"`
	// NotBefore is a position that the stream must have passed before the job reads anything.
	NotBefore event.Position `json:"notBefore,omitzero"`

	State State `json:"state"`
	// Cancel asks the leader to end the job, and Restart to begin it again.
	Cancel  bool `json:"cancel,omitempty"`
	Restart bool `json:"restart,omitempty"`
	// BeganAt is where the first collection began.
	BeganAt event.Position `json:"began,omitzero"`
	// Total is an estimate of the documents to copy.
	Total int64 `json:"total"`
	// Finished counts the collections that have ended, and LastFinished names the last of them.
	Finished     Counts             `json:"finished"`
	LastFinished string             `json:"after,omitempty"`
	Current      CollectionProgress `json:"current,omitzero"`
	// Error is why the first collection that failed could not be copied.
	Error string `json:"error,omitempty"`
	// RetryNamespaces is the collections that failed, if nobody asked for the job and so nobody would ask again.
	RetryNamespaces []string `json:"owed,omitempty"`
	// RetryAll says that they were too many to list.
	RetryAll bool `json:"retryAll,omitempty"`
	// Failures has the collections that failed, until a later copy makes up for them. Many become patterns.
	Failures []string `json:"failures,omitempty"`
	// EndedAt is zero in format 2. WasFiltered says that the job had a Filter until then.
	EndedAt     time.Time `json:"ended,omitzero"`
	WasFiltered bool      `json:"wasFiltered,omitempty"`
}

// CollectionProgress is a collection whose snapshot_begin is stored and whose snapshot_end is not.
type CollectionProgress struct {
	Namespace string `json:"namespace"`
	// Serial tells this copy of the collection from an earlier attempt.
	Serial  string         `json:"serial"`
	BeganAt event.Position `json:"began"`
	// FilterDigest stands for the where and match that the copy began under.
	FilterDigest string `json:"filters,omitempty"`
	// Cursor and Counts are those of the last page that the sinks acknowledged.
	Cursor []byte `json:"cursor,omitempty"`
	Counts Counts `json:"tally"`
	// Sinks are those that were sent its snapshot_begin. In format 2 those are all of the job's.
	Sinks SinkSet `json:"sinks,omitempty"`
	// Replaced says that the name has had other documents, or its documents other keys, since the copy began.
	Replaced bool `json:"replaced,omitempty"`
	// SkippedRow says that a person has had one of its rows skipped.
	SkippedRow bool `json:"skippedRow,omitempty"`
}

// Counts counts documents that were gone through, and those among them that were published.
type Counts struct {
	Scanned int64 `json:"scanned"`
	Rows    int64 `json:"rows"`
}

// Plus returns the sum.
func (c Counts) Plus(other Counts) Counts {
	return Counts{Scanned: c.Scanned + other.Scanned, Rows: c.Rows + other.Rows}
}

// Ended reports whether the leader has no more to do for the job.
func (j SnapshotJob) Ended() bool { return j.State != Queued && j.State != Running }

// SnapshotID is the id that messages and people know the job by.
func (j SnapshotJob) SnapshotID() string { return cmp.Or(j.Of, j.ID) }

// isOwed reports whether the job has not ended, or is to be tried again.
func (j SnapshotJob) isOwed() bool { return !j.Ended() || j.awaitsRetry() }

// Copying reports whether a collection is under way.
func (j SnapshotJob) Copying() bool { return j.Current.Namespace != "" }

// IsCopyingTo reports whether a sink has the snapshot_begin of the collection under way.
func (j SnapshotJob) IsCopyingTo(sink string) bool {
	return j.Copying() && j.Sinks.Has(sink) && j.Current.Sinks.Has(sink)
}

// Rows counts the documents that are published.
func (j SnapshotJob) Rows() int64 { return j.Finished.Rows + j.Current.Counts.Rows }

// Progress is how much of Total is done.
func (j SnapshotJob) Progress() int64 {
	if len(j.Filter) > 0 {
		return j.Rows()
	}
	return j.Finished.Scanned + j.Current.Counts.Scanned
}

// IDs returns the document ids in the filter of a job that QueueDocuments made.
func (j SnapshotJob) IDs() []bsoncore.Value {
	list, _ := bsoncore.Document(j.Filter).Lookup("_id", "$in").ArrayOK()
	ids, _ := list.Values() // there are none in any other job
	return ids
}

// FilterOf returns the query for the documents with these ids.
func FilterOf(ids []bsoncore.Value) []byte {
	in := bsoncore.NewDocumentBuilder().AppendArray("$in", bsoncore.BuildArray(nil, ids...)).Build()
	return bsoncore.NewDocumentBuilder().AppendDocument("_id", in).Build()
}
