package event

// Op is a change's operationType.
type Op string

// The operations that MongoDB reports and Tailrace publishes.
const (
	Insert  Op = "insert"
	Update  Op = "update"
	Replace Op = "replace"
	Delete  Op = "delete"
	Drop    Op = "drop"
	Rename  Op = "rename"
)

// Tailrace's own operations.
const (
	// Leave is an update that put its document outside the collection's where.
	Leave Op = "leave"
	// Snapshot is a copied document, between SnapshotBegin and SnapshotEnd.
	Snapshot      Op = "snapshot"
	SnapshotBegin Op = "snapshot_begin"
	SnapshotEnd   Op = "snapshot_end"
	// Gap says that changes are missing.
	Gap Op = "gap"
	// TransactionEnd follows a transaction's last change. Only some formats have a TransactionBegin.
	TransactionBegin Op = "transaction_begin"
	TransactionEnd   Op = "transaction_end"
)

// The source's notices to the pipeline. Each is an event with a resume token, clusterTime and ns, and is never
// published.
const (
	// Unreadable stands in for a change to a document on which MongoDB's stages fail. It has that change's
	// documentKey, and CauseField and FixField.
	Unreadable Op = "unreadable"
	// Rekey says that a collection with key = "document_key" has another shard key from now on.
	Rekey Op = "rekey"
)

// The fields of an Unreadable event that explain it. They name the rule that failed, and never quote the change.
const (
	CauseField = "cause"
	FixField   = "fix"
)

// WholeCollection reports whether op concerns a collection and not one document.
func (op Op) WholeCollection() bool {
	return op == Drop || op == Rename || op == SnapshotBegin || op == SnapshotEnd || op == Gap
}

// IsMarker reports whether op is one of those that are stored before they are published.
func (op Op) IsMarker() bool { return op == SnapshotBegin || op == SnapshotEnd || op == Gap }

// OfTransaction reports whether op concerns a whole transaction.
func (op Op) OfTransaction() bool { return op == TransactionBegin || op == TransactionEnd }

// DocumentOps returns the operations that concern a single document.
func DocumentOps() []Op { return []Op{Insert, Update, Replace, Delete} }

// Ops returns every operation that a message can have.
func Ops() []Op {
	return append(DocumentOps(), Drop, Rename, Leave, Snapshot, SnapshotBegin, SnapshotEnd, Gap,
		TransactionBegin, TransactionEnd)
}

// Removes reports whether a consumer removes the message's document.
func (op Op) Removes() bool { return op == Delete || op == Leave }
