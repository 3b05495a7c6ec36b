package natsread

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	natsconn "tailrace/internal/conn/nats"
	"tailrace/internal/event"
	"tailrace/internal/message"
	"tailrace/internal/read"
)

// span is a read.Span in sequences.
type span struct {
	// After is the sequence after which it starts, unless Since is set.
	After uint64
	Since time.Time
	// Until is its last sequence, or nil if it has no end.
	Until  *uint64
	Filter message.Filter
	// Meta adds the messages on the pipelines' own subjects.
	Meta bool
	// Subject, if set, has all the messages that Filter selects.
	Subject string
	Passed  func(uint64)
}

// ErrTransformed says that a consumer must be made again, as its filter no longer finds the stream's messages.
var ErrTransformed = errors.New("the stream has been given a subject_transform, or subjects from templates")

// follow calls handle for each message of the span in order, through a consumer
// that it removes again.
func (s *Stream) follow(ctx context.Context, span span, handle func(message.Message) error) error {
	stream, err := s.Open(ctx)
	if err != nil {
		return err
	}
	consumer, err := stream.CreateConsumer(ctx, s.consumerFor(stream.CachedInfo().Config, span))
	if err != nil {
		return s.explainRead(err)
	}
	defer s.Conn.RemoveConsumer(consumer)
	if span.Until != nil && consumer.CachedInfo().NumPending == 0 {
		return nil
	}
	f := follower{
		stream:   s,
		consumer: consumer,
		span:     span,
		handle:   handle,
		watch:    lossWatch{at: span.After, safe: span.After},
	}
	return f.run(ctx)
}

func (s *Stream) consumerFor(stream jetstream.StreamConfig, span span) jetstream.ConsumerConfig {
	config := natsconn.ShortLivedConsumer(stream)
	if span.Since.IsZero() {
		config.DeliverPolicy = jetstream.DeliverByStartSequencePolicy
		config.OptStartSeq = span.After + 1
	} else {
		config.DeliverPolicy = jetstream.DeliverByStartTimePolicy
		config.OptStartTime = &span.Since
	}
	if span.Subject != "" {
		config.FilterSubject = span.Subject
		return config
	}
	if !natsconn.HasUsualSubjects(stream, s.Prefix) || slices.ContainsFunc(span.Filter.Ops, event.Op.OfTransaction) {
		return config // only the headers can select
	}
	filter := span.Filter
	filter.UnnamedGaps = filter.UnnamedGaps || span.Meta // they are on the same subject
	config.FilterSubjects = s.Subjects(filter)
	return config
}

// follower reads one span.
type follower struct {
	stream   *Stream
	consumer jetstream.Consumer
	span     span
	handle   func(message.Message) error
	watch    lossWatch
	// delivered counts the consumer's messages.
	delivered uint64
	// lastOrder and lastLeft are the Order and Left of the last message, which may be the leave before a change.
	lastOrder string
	lastLeft  map[string]string
}

var errEndOfSpan = errors.New("the span is read")

func (f *follower) run(ctx context.Context) error {
	const batch = 200
	var checked time.Time
	for {
		if time.Since(checked) >= time.Second {
			checked = time.Now()
			if err := f.check(ctx); err != nil {
				return err
			}
		}
		var stop error
		err := f.stream.Conn.Pull(ctx, f.consumer, batch, func(msg *nats.Msg) error {
			stop = f.take(ctx, msg)
			return stop
		})
		switch {
		case errors.Is(stop, errEndOfSpan):
			return nil
		case stop != nil:
			return stop
		case err != nil:
			return f.stream.explainRead(err)
		}
	}
}

// check fails if the consumer may be passing over messages.
func (f *follower) check(ctx context.Context) error {
	bounds, err := f.stream.Bounds(ctx)
	if err != nil {
		return err
	}
	if bounds.Transformed && f.span.Subject == "" && HasFilter(f.consumer.CachedInfo().Config) {
		return ErrTransformed
	}
	watchesLoss := f.span.Passed != nil
	if !watchesLoss && f.span.Until == nil {
		return nil
	}
	if watchesLoss && !f.stream.table && bounds.First > f.watch.safe+1 {
		return read.ErrOvertaken
	}
	info, err := f.consumer.Info(ctx)
	if err != nil {
		return f.stream.explainRead(err)
	}
	caughtUp := info.NumPending == 0 && info.Delivered.Consumer == f.delivered
	if caughtUp && f.span.Until != nil {
		return read.ErrOvertaken // more were pending when the last message came
	}
	if watchesLoss && f.watch.checked(bounds, caughtUp) {
		f.span.Passed(bounds.Last)
	}
	return nil
}

// take returns errEndOfSpan after the span's last message.
func (f *follower) take(ctx context.Context, msg *nats.Msg) error {
	f.delivered++
	meta, err := msg.Metadata()
	if err != nil || meta.Sequence.Consumer != f.delivered {
		return errors.New("a message went missing on its way")
	}
	sequence, until := meta.Sequence.Stream, f.span.Until
	if until != nil && sequence > *until {
		return errEndOfSpan
	}
	f.watch.read(sequence)
	m := f.stream.Message(msg.Subject, msg.Header, msg.Data)
	m.Sequence = sequence
	m.FollowsLeave = m.Order != "" && m.Op != event.Leave && f.lastOrder == event.OrderOfLeave(m.Order)
	if m.FollowsLeave {
		m.Left = f.lastLeft
	}
	f.lastOrder, f.lastLeft = m.Order, m.Left
	if f.span.Filter.Match(m) {
		if err := f.stream.Resolve(ctx, &m); err != nil {
			return err
		}
		if err := f.handle(m); err != nil {
			return err
		}
	} else if f.span.Passed != nil {
		f.span.Passed(sequence)
	}
	if until != nil && (meta.NumPending == 0 || sequence == *until) {
		return errEndOfSpan
	}
	return nil
}

// HasFilter reports whether a consumer selects messages by their subjects.
func HasFilter(config jetstream.ConsumerConfig) bool {
	return config.FilterSubject != "" || len(config.FilterSubjects) > 0
}

func (s *Stream) explainRead(err error) error {
	if errors.Is(err, nats.ErrNoResponders) {
		return fmt.Errorf("cannot read the stream %s: its consumer does not answer", s.Name)
	}
	return s.Conn.Explain("read the stream "+s.Name, err)
}
