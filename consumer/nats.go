package consumer

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"tailrace/internal/conn"
	"tailrace/internal/event"
	"tailrace/internal/rules"
	"tailrace/internal/wire"
)

// NATS is a JetStream stream that Tailrace publishes to.
type NATS struct {
	Server         conn.NATSOptions
	Stream, Prefix string
}

// ErrNoStream says that nothing has been published yet.
var ErrNoStream = errors.New("the stream does not exist; tailrace run creates it")

// Read calls handle for each message in order, until ctx ends or handle fails.
// It leaves nothing behind in the broker.
func (n NATS) Read(ctx context.Context, opts Options, handle func(Message) error) error {
	var at *Bounds
	return persist(ctx, opts, func(ctx context.Context) error {
		s, err := n.Dial(ctx)
		if err != nil {
			return err
		}
		defer s.Close()
		now, err := s.Bounds(ctx)
		switch {
		case errors.Is(err, ErrNoStream):
			at = &Bounds{} // all that it will hold is new
			return err
		case err != nil:
			return err
		case at == nil && !opts.FromStart:
			at = new(now)
		case at == nil || at.Identity != now.Identity:
			at = &Bounds{Identity: now.Identity}
		}
		span := Span{After: min(at.Last, now.Last), Filter: opts.Filter, Meta: true}
		if !opts.Follow {
			span.Until = &now.Last
		}
		return s.Follow(ctx, span, func(m Message) error {
			if err := handle(m); err != nil {
				return handlerError{err}
			}
			at.Last = m.Sequence
			return nil
		})
	})
}

// Trimmed reports whether the stream's oldest messages are gone.
func (n NATS) Trimmed(ctx context.Context, _ event.Namespace) (bool, error) {
	s, err := n.Dial(ctx)
	if err != nil {
		return false, err
	}
	defer s.Close()
	bounds, err := s.Bounds(ctx)
	return bounds.First > 1, err
}

// Stream is one connection to the stream. After an error, dial again.
type Stream struct {
	*conn.NATS
	Name, Prefix string
}

// Dial connects. The stream need not exist yet.
func (n NATS) Dial(ctx context.Context) (*Stream, error) {
	nc, err := conn.DialNATS(ctx, n.Server)
	return &Stream{NATS: nc, Name: n.Stream, Prefix: n.Prefix}, err
}

// Bounds is what a stream holds.
type Bounds struct {
	// Identity tells it from a later stream of its name.
	Identity    string
	First, Last uint64
}

// Open returns the client's handle on the stream.
func (s *Stream) Open(ctx context.Context) (jetstream.Stream, error) {
	stream, err := s.JS.Stream(ctx, s.Name)
	switch {
	case errors.Is(err, jetstream.ErrStreamNotFound):
		return nil, fmt.Errorf("%s: %w", s.Name, ErrNoStream)
	case err == nil && stream.CachedInfo().Config.Retention == jetstream.WorkQueuePolicy:
		return nil, event.Fatalf("the stream %s is a work queue, and reading it would take messages from its workers", s.Name).
			Fixf("use a stream with limits retention, or subscribe to its subjects with a plain NATS client to watch them pass")
	}
	return stream, s.Explain("look up the stream "+s.Name, err)
}

// Bounds asks the server.
func (s *Stream) Bounds(ctx context.Context) (Bounds, error) {
	stream, err := s.Open(ctx)
	if err != nil {
		return Bounds{}, err
	}
	info := stream.CachedInfo()
	return Bounds{Identity: conn.StreamIdentity(info), First: info.State.FirstSeq, Last: info.State.LastSeq}, nil
}

// Span is a part of the stream.
type Span struct {
	// It starts after a sequence, or at Since if that is set, and has no end unless Until is set.
	After  uint64
	Since  time.Time
	Until  *uint64
	Filter Filter
	// Meta adds the messages on the pipelines' own subjects.
	Meta bool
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
	for delivered := uint64(1); ; delivered++ {
		msg, err := messages.Next(jetstream.NextContext(ctx))
		if err != nil {
			return s.Explain("read the stream "+s.Name, errors.New("the connection or the stream went away"))
		}
		meta, err := msg.Metadata()
		if err != nil || meta.Sequence.Consumer != delivered {
			return errors.New("a message went missing on its way")
		}
		if span.Until != nil && meta.Sequence.Stream > *span.Until {
			return nil
		}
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

// Subjects narrows a subscription as far as subjects can, with none that overlap.
func (s *Stream) Subjects(filter Filter) []string {
	token := func(g rules.Glob) rules.Glob {
		if !g.Literal() {
			return "*"
		}
		return rules.Glob(wire.SubjectToken(string(g)))
	}
	var widened []rules.Pattern
	for _, p := range filter.Namespaces {
		widened = append(widened, rules.Pattern{DB: token(p.DB), Collection: token(p.Collection)})
	}
	for i, p := range widened {
		for _, q := range widened[:i] {
			if p.Overlaps(q) {
				filter.Namespaces = nil
			}
		}
	}
	if len(filter.Namespaces) == 0 {
		widened = []rules.Pattern{{DB: "*", Collection: "*"}}
	}
	ops := slices.Compact(slices.Sorted(slices.Values(filter.Ops)))
	if len(ops) == 0 {
		ops = []event.Op{"*"}
	}
	var subjects []string
	for _, p := range widened {
		for _, op := range ops {
			subjects = append(subjects, s.Prefix+"."+p.String()+"."+string(op))
		}
	}
	return subjects
}

// Message reads one as it is stored.
func (s *Stream) Message(subject string, header nats.Header, body []byte) Message {
	m := MessageOf(header.Get, body)
	if ns, _, ok := wire.ParseSubject(s.Prefix, subject); ok {
		m.Namespace = ns // the header cannot spell every name
	}
	return m
}

// Resolve puts the large body in a stub's place. It fails only if trying again may help.
func (s *Stream) Resolve(ctx context.Context, m *Message) error {
	return m.resolve(func(ref wire.Ref) (body []byte, err error) {
		ctx, cancel := context.WithTimeout(ctx, time.Minute)
		defer cancel()
		objects, err := s.JS.ObjectStore(ctx, ref.Bucket)
		if err == nil {
			body, err = objects.GetBytes(ctx, ref.Name)
		}
		if errors.Is(err, jetstream.ErrBucketNotFound) || errors.Is(err, jetstream.ErrObjectNotFound) || errors.Is(err, jetstream.ErrDigestMismatch) {
			return nil, fmt.Errorf("%w: %w", errGone, err)
		}
		return body, s.Explain("read the bucket "+ref.Bucket, err)
	})
}
