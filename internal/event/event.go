// Package event says what a change is, and where it sits in the stream.
package event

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
	// Quiet says that the cursor has waited for an event, and none has come.
	Quiet bool
}

// Change is one whole event.
type Change struct {
	Position Position
	// ID is the event id that consumers see.
	ID        string
	Op        Op
	Namespace Namespace
	// RenamedTo is the collection's new name in a rename.
	RenamedTo Namespace
	// Document is a hash of the namespace and _id, or zero for a change to the
	// whole collection. It means nothing outside this process.
	Document uint64
	// Fields is every BSON element of the event but _id, end to end.
	Fields []byte
	// Leave, unless it is nil, removes the document's old key. It is published just before the change, at the same
	// position.
	Leave *Change
	// Origin is the fields that a leave was made from, redacted. They say where it goes, and are never published.
	Origin []byte
	// Redacted says that the fields come from a broker, where they have passed all of a sink's rules.
	Redacted bool
	// Order is a text that sorts as the stream does; see Orders.
	Order string
	// Transaction is the id of the transaction that made the change, or empty.
	Transaction string
	// Trigger is, for a row of a rescan, the one trigger that it is to fire.
	Trigger string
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
