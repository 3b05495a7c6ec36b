// Package sink defines what the pipeline needs from a broker.
package sink

import (
	"context"

	"tailrace/internal/event"
)

// Delivery is what a sink promises about repeats.
type Delivery string

// The delivery modes.
const (
	ExactlyOnce Delivery = "exactly_once"
	AtLeastOnce Delivery = "at_least_once"
)

// Sink is one destination.
type Sink interface {
	// Address says where the destination is, without credentials.
	Address() string
	// Identify returns the destination's identity, or "" if it does not exist.
	// It changes nothing, and disturbs no other writer.
	Identify(ctx context.Context) (string, error)
	// Open creates the destination if it is missing, fences earlier writers,
	// and reports what is there.
	Open(ctx context.Context, stamp Stamper) (Writer, Tail, error)
}

// Stamper returns the form of a position that a broker stores. It is at most
// event.StampSize bytes long.
type Stamper func(event.Position) string

// Tail is the end of what a destination holds.
type Tail struct {
	// Identity changes when the destination is made anew.
	Identity string
	// Sequence rises with every write, and stays when messages are removed.
	Sequence uint64
	// Stamp is the newest position that this pipeline stored there, if any
	// can be found. Everything up to it was stored.
	Stamp string
	// Uncertain says that the newest messages are gone, so that more than
	// Stamp shows may have been stored.
	Uncertain bool
	// Rewound says that the destination itself shows a loss of messages.
	Rewound bool
}

// Writer is an open sink. After any error it can only be closed.
type Writer interface {
	// Limit says how large a message about ns can be. It may be called while
	// Publish runs.
	Limit(ns event.Namespace) Limit
	// Publish stores the first of units, and as many after it as suits the
	// broker, in order. It returns once the broker has acknowledged those, and
	// keeps no reference to them. After an error, some may have been stored.
	Publish(ctx context.Context, units []Unit) (Receipt, error)
	// Check fails if the destination is unreachable, or has lost what Publish
	// stored.
	Check(ctx context.Context) error
	Close()
}

// Limit is the room in one message.
type Limit struct {
	// Bytes is shared by the body and a stamp.
	Bytes int
	// Bucket is where a larger body goes.
	Bucket string
}

// Receipt says what Publish stored.
type Receipt struct {
	// Units counts the leading units that were acknowledged.
	Units    int
	Sequence uint64
}

// Unit is one position with the messages that must not be parted from it.
type Unit struct {
	Position event.Position
	Messages []Message
}

// Message is what one subscriber receives.
type Message struct {
	Namespace   event.Namespace
	Op          event.Op
	ID          string
	ContentType string
	// Document is the same for all changes to one document. It is zero for a
	// message that concerns the whole collection.
	Document uint64
	Body     []byte
	// Large is set if Body is a stub. It is stored first, and outlives the stub.
	Large *Object
}

// Object is a body that is too large for a message.
type Object struct {
	Name string
	Body []byte
}
