// Package event holds the vocabulary that every other package shares: what a
// change is, where it sits in the stream, and which faults need a person.
package event

import (
	"strings"
	"time"
)

// Namespace names a collection.
type Namespace struct {
	DB         string
	Collection string
}

func (n Namespace) String() string { return n.DB + "." + n.Collection }

// ParseNamespace undoes Namespace.String.
func ParseNamespace(text string) Namespace {
	db, collection, _ := strings.Cut(text, ".")
	return Namespace{DB: db, Collection: collection}
}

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
)

// WholeCollection reports whether op concerns a collection and not one document.
func (op Op) WholeCollection() bool {
	return op == Drop || op == Rename || op == SnapshotBegin || op == SnapshotEnd || op == Gap
}

// DocumentOps returns the operations that concern a single document.
func DocumentOps() []Op { return []Op{Insert, Update, Replace, Delete} }

// Ops returns every operation that a message can have.
func Ops() []Op {
	return append(DocumentOps(), Drop, Rename, Leave, Snapshot, SnapshotBegin, SnapshotEnd, Gap)
}

// ImageMode says which copy of the whole document comes with a change.
type ImageMode string

// The image modes, spelled as MongoDB spells them.
const (
	ImageOff           ImageMode = "off"
	ImageLookup        ImageMode = "updateLookup"
	ImageWhenAvailable ImageMode = "whenAvailable"
	ImageRequired      ImageMode = "required"
)

// Batch is one reply of the cursor.
type Batch struct {
	// Events are raw BSON documents: whole events, or fragments of split ones.
	// They share one buffer, so keeping any of them keeps all of them in memory.
	Events [][]byte
	// Reached says that every event before this time has been delivered, in
	// this batch or an earlier one. It moves on a quiet stream too.
	Reached Time
}

// Change is one whole event.
type Change struct {
	Position Position
	// ID is the event id that consumers see.
	ID        string
	Op        Op
	Namespace Namespace
	// Document is a hash of the namespace and _id, or zero for a change to the
	// whole collection. It means nothing outside this process.
	Document uint64
	// Fields is every BSON element of the event but _id, end to end.
	Fields []byte
}

// Lookup asks for documents of one collection as they are now.
type Lookup struct {
	Namespace Namespace
	// Collection is its UUID. If the name now belongs to another, nothing is found.
	Collection []byte
	// Keys are documentKeys, each with another _id.
	Keys [][]byte
	// NotBefore is the time of the newest event among them.
	NotBefore Time
	// MaxBytes bounds the answer for more than one key; see ErrTooMuch.
	MaxBytes int
}

// Found is a document that was looked up, with MongoDB's share of redaction done.
type Found struct {
	// ID is the BSON value bytes of its _id.
	ID []byte
	// Document is nil if the collection has been renamed since.
	Document []byte
	// Selected says that it satisfies the collection's where.
	Selected bool
}

// JudgementField is the field in which MongoDB says what a collection's where
// makes of an event: whether the documents after and before it are selected,
// each absent if there was none to judge, and whether it touches a field that
// decides that. It is never published.
const JudgementField = "_tailrace"

// The members of JudgementField.
const (
	JudgedAfter   = "after"
	JudgedBefore  = "before"
	JudgedTouched = "touched"
)

// TooLargeField lists the fields that were left out of an event because MongoDB
// cannot send them.
const TooLargeField = "tooLarge"

// Cluster is what MongoDB says about itself.
type Cluster struct {
	// ID is the replica set's or sharded cluster's identity. It is empty when
	// the user may not read it.
	ID string
	// Set is the replica set's name, and is empty behind mongos.
	Set     string
	Version string
	// Latest is the time of the newest write, and Clock the server's own clock.
	Latest Time
	Clock  time.Time
	// Oldest is the time of the oplog's first entry, or zero when unknown.
	Oldest Time
	// Fill is how much of its size the oplog uses, or zero when unknown.
	Fill float64
	// Retention is the least time for which the oplog keeps an entry, whatever its size.
	Retention time.Duration
	// Members counts those of the replica set that hold data.
	Members int
}

// InFuture reports whether MongoDB would skip writes if a stream started at t.
func (c Cluster) InFuture(t Time) bool {
	const slack = 10 * time.Second // routers' clocks differ a little
	return t > c.Latest && t.Wall().After(c.Clock.Add(slack))
}

// Headroom is how long the oplog can grow, at its write rate so far, before it loses anything.
func (c Cluster) Headroom() time.Duration {
	const longest = 365 * 24 * time.Hour
	window := max(c.Latest.Wall().Sub(c.Oldest.Wall()), time.Second)
	var room time.Duration
	if c.Fill > 0 && c.Fill < 1 {
		room = time.Duration(min(float64(window)*(1/c.Fill-1), float64(longest)))
	}
	return max(room, c.Retention-window)
}
