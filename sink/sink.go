// Package sink defines what the pipeline needs from a broker.
package sink

import (
	"context"

	"tailrace/internal/event"
	"tailrace/internal/preflight"
	"tailrace/internal/wire"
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
	// Validate fails if the watched collections cannot all be given a place.
	Validate(ctx context.Context) error
	preflight.Checker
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
	// Continued says that the destination is older than its identity, so that a
	// new one does not mean that it was made anew.
	Continued bool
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
	// Remains names a part of the destination that has messages, although there
	// is no position at all.
	Remains string
	// Lost is the collections whose own part of the destination was deleted, or has lost acknowledged messages that
	// lie before Stamp. Every Open reports them, until a Publish has succeeded: that comes only after their gaps are
	// stored.
	Lost []event.Namespace
}

// Writer is an open sink. After any error but a Refusal it can only be closed.
type Writer interface {
	// Prepare makes a target ready for messages, which may create a topic, and says how large they can be.
	// It precedes the first of them, and may run beside Publish.
	Prepare(ctx context.Context, to Target) (Limit, error)
	// Publish stores the first of units, and as many after it as suits the
	// broker, in order. It returns once the broker has acknowledged those, and
	// keeps no reference to them. With an error the ack still counts, and
	// more than it says may have been stored.
	Publish(ctx context.Context, units []Unit) (Ack, error)
	// Check fails if the destination is unreachable, or has lost what Publish
	// stored.
	Check(ctx context.Context) error
	Close()
}

// Target is where some messages go.
type Target struct {
	// Namespace may be Meta.
	Namespace event.Namespace
	// Topic is set if the namespace alone does not decide it.
	Topic string
}

// Refusal is Prepare's fatal error for one target. The writer can go on without it.
type Refusal struct{ Err error }

func (r Refusal) Error() string { return r.Err.Error() }

// Meta stands for the pipeline's own subject or topic.
var Meta event.Namespace

// LeastLimit is the smallest limit on a message in which any stub fits.
const LeastLimit = 4 << 10

// Limit is the room in one message.
type Limit struct {
	// Bytes is shared by the body, the key and a stamp.
	Bytes int
	// Large has the bucket or topic where a larger body goes.
	Large wire.Ref
	// InPieces says that the writer reads a larger body through Object.Open, so that it need not be in memory.
	InPieces bool
	// Shared says that other namespaces' messages can be in the same topic.
	Shared bool
	// Topic is the target's, on a broker that has topics.
	Topic string
	// Setting names the broker's setting that decides Bytes.
	Setting string
}

// Ack says what Publish stored.
type Ack struct {
	// Units counts the leading units that were acknowledged.
	Units    int
	Sequence uint64
}

// Unit is one position with the messages that must not be parted from it.
type Unit struct {
	Position event.Position
	Messages []Message
	// Private says that the position shows a document's key which the messages' readers may not see.
	Private bool
}

// Header is one that the configuration adds to a message.
type Header struct{ Name, Value string }

// Message is what one subscriber receives.
type Message struct {
	Namespace   event.Namespace
	Op          event.Op
	ID          string
	ContentType string
	Format      wire.Format
	Order       string
	// Destination is the subject or topic, or is empty for the usual one of Namespace or Meta.
	Destination string
	Headers     []Header
	// Document is the same for all changes to one document. It is zero for a
	// message that concerns the whole collection.
	Document uint64
	// Meta sends the message to Meta, whichever namespace it is about.
	Meta bool
	// Pinned sends the message to Partition, whatever its key.
	Pinned    bool
	Partition int32
	Key       []byte
	// Body is nil in a tombstone.
	Body []byte
	// Large is set if Body is a stub. It is stored first, and outlives the stub.
	Large *Object
}
