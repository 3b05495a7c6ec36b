package consumer

import (
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"tailrace/internal/wire"
)

// Span is a part of the stream.
type Span struct {
	// It starts after a sequence, or at Since if that is set, and has no end unless Until is set.
	After  uint64
	Since  time.Time
	Until  *uint64
	Filter Filter
	// Meta adds the messages on the pipelines' own subjects.
	Meta bool
	// Passed, if set, is told of a sequence up to which nothing is left to handle.
	// Follow then also returns ErrOvertaken within a second or two of a loss.
	Passed func(uint64)
}

// ErrOvertaken says that messages left the stream before they were read.
var ErrOvertaken = errors.New("messages have left the stream before they were read")

// watch follows a reader's place in a stream that may be losing its oldest messages.
type watch struct {
	// at is the last sequence that was read or passed, and whole the last one up to
	// which nothing is known to have been skipped.
	at, whole uint64
	due       time.Time
}

func (w *watch) read(sequence uint64) {
	if w.whole == w.at && sequence == w.at+1 {
		w.whole = sequence
	}
	w.at = sequence
}

func (w *watch) check(ctx context.Context, s *Stream, consumer jetstream.Consumer, delivered uint64, passed func(uint64)) error {
	w.due = time.Now().Add(time.Second)
	bounds, err := s.Bounds(ctx)
	if err != nil {
		return err
	}
	if bounds.First > w.whole+1 {
		return ErrOvertaken
	}
	info, err := consumer.Info(ctx)
	if err == nil && info.NumPending == 0 && info.Delivered.Consumer == delivered && bounds.Last > w.at {
		w.at = bounds.Last
		passed(w.at)
	}
	w.whole = w.at
	return s.Explain("read the stream "+s.Name, err)
}

// Follow calls handle for each message of the span in order, through a consumer
// that it removes again.
func (s *Stream) Follow(ctx context.Context, span Span, handle func(Message) error) error {
	config := jetstream.ConsumerConfig{
		DeliverPolicy: jetstream.DeliverByStartSequencePolicy, OptStartSeq: span.After + 1, FilterSubjects: s.Subjects(span.Filter),
		AckPolicy: jetstream.AckNonePolicy, MemoryStorage: true, Replicas: 1, InactiveThreshold: 30 * time.Second,
	}
	if !span.Since.IsZero() {
		config.DeliverPolicy, config.OptStartSeq, config.OptStartTime = jetstream.DeliverByStartTimePolicy, 0, &span.Since
	}
	if span.Meta {
		config.FilterSubjects = append(config.FilterSubjects, wire.Meta(s.Prefix, "*"))
	}
	consumer, err := s.JS.CreateConsumer(ctx, s.Name, config)
	if err != nil {
		return s.Explain("read the stream "+s.Name, err)
	}
	defer func() {
		ctx, cancel := context.WithTimeout(s.Lifetime(), time.Second)
		defer cancel()
		_ = s.JS.DeleteConsumer(ctx, s.Name, consumer.CachedInfo().Name) // the server removes an idle one too
	}()
	if span.Until != nil && consumer.CachedInfo().NumPending == 0 {
		return nil
	}
	return s.consume(ctx, consumer, span, handle)
}

func (s *Stream) consume(ctx context.Context, consumer jetstream.Consumer, span Span, handle func(Message) error) error {
	messages, err := consumer.Messages(jetstream.PullMaxMessages(200), jetstream.PullHeartbeat(2*time.Second), jetstream.WithMessagesErrOnMissingHeartbeat(true))
	if err != nil {
		return err
	}
	defer messages.Stop()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(s.Lifetime(), cancel)()
	w := watch{at: span.After, whole: span.After}
	for delivered := uint64(0); ; {
		waiting, done := ctx, context.CancelFunc(func() {})
		if span.Passed != nil {
			if time.Now().After(w.due) {
				if err := w.check(ctx, s, consumer, delivered, span.Passed); err != nil {
					return err
				}
			}
			waiting, done = context.WithDeadline(ctx, w.due)
		}
		msg, err := messages.Next(jetstream.NextContext(waiting))
		if done(); errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil {
			continue
		} else if err != nil {
			return s.Explain("read the stream "+s.Name, errors.New("the connection or the stream went away"))
		}
		meta, err := msg.Metadata()
		if delivered++; err != nil || meta.Sequence.Consumer != delivered {
			return errors.New("a message went missing on its way")
		}
		if span.Until != nil && meta.Sequence.Stream > *span.Until {
			return nil
		}
		w.read(meta.Sequence.Stream)
		m := s.Message(msg.Subject(), msg.Headers(), msg.Data())
		if m.Sequence = meta.Sequence.Stream; span.Filter.Match(m) {
			if err := s.Resolve(ctx, &m); err != nil {
				return err
			}
			if err := handle(m); err != nil {
				return err
			}
		}
		if span.Until != nil && (meta.NumPending == 0 || m.Sequence == *span.Until) {
			return nil
		}
	}
}
