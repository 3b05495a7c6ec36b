// Package queue is a durable place in a broker, from which a trigger or a service takes its messages.
package queue

import (
	"context"
	"time"

	"tailrace/internal/message"
)

// Subscription is what one trigger or service takes from the broker.
type Subscription struct {
	Name   string
	Filter message.Filter
	// Ordered asks that no other instance get a document's messages while this one holds any.
	Ordered bool
	// ReadsAhead says that messages must keep coming however many are held, even if a crash then repeats some that
	// were done.
	ReadsAhead bool
	// Service is set for a user of the package consumer, and nil for a trigger.
	Service *Service
}

// Service is how a service differs from a trigger. It starts with the oldest message, keeps no journal of its own, and
// on Kafka gets each partition's copy of what concerns a whole collection.
type Service struct {
	// Serial asks for all messages in one instance and in the stream's order. Done then covers every earlier one too.
	Serial bool
	// OnLoss takes each gap that the queue finds. The queue moves past the loss once it has returned nil.
	OnLoss func(context.Context, Entry) error
}

// IsSerial reports whether it is that of a serial service.
func (s Subscription) IsSerial() bool { return s.Service != nil && s.Service.Serial }

// LossRecorder returns what is to take the gaps that the queue finds.
func (s Subscription) LossRecorder(journal Journal) func(context.Context, Entry) error {
	if s.Service != nil {
		return s.Service.OnLoss
	}
	return journal.Record
}

// Opener connects to a queue.
type Opener func(context.Context, Subscription) (Queue, error)

// Queue is one connection. After an error, open another.
//
// A message is acknowledged only after its work is done. So a crash can repeat that work but never lose it, and the
// repeat has the same id, by which a handler can tell.
type Queue interface {
	// Subscribe stores the subscription, so that the queue has what is published from now on.
	Subscribe(ctx context.Context) error
	// Consume calls ready once it has subscribed, and then deliver for each message in order, one call at a
	// time, until ctx ends or something fails. Deliveries stay good until Close, unless their own context ends.
	Consume(ctx context.Context, ready func(), deliver func(Delivery)) error
	Backlog(ctx context.Context) (Backlog, error)
	Journal() Journal
	// Resolve fetches the large message of a journal's entry.
	Resolve(ctx context.Context, m *message.Message) error
	// Close hands back the messages that are not done.
	Close()
}

// Delivery is a message that this instance holds.
type Delivery struct {
	Message message.Message
	Claim
}

// Claim is the hold on a message. It keeps nothing of the message's body.
type Claim interface {
	// Held ends when the message may have gone to another instance.
	Held() context.Context
	// Begin precedes each attempt at the work, and reports whether the message is still this instance's. Once it is
	// not, it never is again, and nor are its document's later ones. Done or Pause follows the attempt.
	Begin() bool
	Pause()
	// Done acknowledges it. With confirm, it returns once the broker has stored that.
	Done(confirm bool) error
	// Reread gets the message again. It returns read.ErrOvertaken if the broker has removed it, or
	// read.ErrErased.
	Reread(ctx context.Context) (message.Message, error)
}

// Backlog is the messages that are not done, whether they call for work or not.
type Backlog struct {
	Messages int64
	// Oldest is when the broker got the first of them.
	Oldest time.Time
}

// HandoverTimeout is how long work may take to end when its messages are to go to another instance.
const HandoverTimeout = 20 * time.Second
