package consumer

import (
	"context"
	"errors"
	"fmt"
	"time"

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

// Read calls handle for each message in order, until ctx ends or handle fails.
// It leaves nothing behind in the broker.
func (n NATS) Read(ctx context.Context, opts Options, handle func(Message) error) error {
	return persist(ctx, opts, (&natsReader{NATS: n, opts: opts, handle: handle}).read)
}

type natsReader struct {
	NATS
	opts   Options
	handle func(Message) error
	// created tells the stream from a later one of its name, and next is the
	// sequence to read from it.
	created time.Time
	next    uint64
}

func (r *natsReader) read(ctx context.Context) error {
	nc, err := conn.DialNATS(ctx, r.Server)
	if err != nil {
		return err
	}
	defer nc.Close()
	defer nc.Bind(ctx)()
	stream, err := nc.JS.Stream(ctx, r.Stream)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		r.next = 1 // all that it will hold is new
		return fmt.Errorf("the stream %s does not exist; tailrace run creates it", r.Stream)
	}
	if err == nil {
		err = r.consume(ctx, nc, stream)
	}
	return nc.Explain("read the stream "+r.Stream, err)
}

func (r *natsReader) consume(ctx context.Context, nc *conn.NATS, stream jetstream.Stream) error {
	info := stream.CachedInfo()
	if info.Config.Retention == jetstream.WorkQueuePolicy {
		return event.Fatalf("the stream %s is a work queue, and reading it would take messages from its workers", r.Stream).
			Fixf("subscribe to its subjects with a plain NATS client to watch them pass")
	}
	switch {
	case r.next == 0 && !r.opts.FromStart:
		r.next = info.State.LastSeq + 1
	case r.next == 0 || !r.created.IsZero() && !info.Created.Equal(r.created):
		r.next = 1
	}
	r.created, r.next = info.Created, min(r.next, info.State.LastSeq+1)
	consumer, err := stream.CreateConsumer(ctx, jetstream.ConsumerConfig{
		DeliverPolicy: jetstream.DeliverByStartSequencePolicy, OptStartSeq: r.next,
		FilterSubjects: []string{r.subjects(), wire.Meta(r.Prefix, "*")},
		AckPolicy:      jetstream.AckNonePolicy, MemoryStorage: true, Replicas: 1, InactiveThreshold: 30 * time.Second,
	})
	if err != nil {
		return err
	}
	if !r.opts.Follow && consumer.CachedInfo().NumPending == 0 {
		return nil
	}
	messages, err := consumer.Messages(jetstream.PullMaxMessages(200), jetstream.PullHeartbeat(2*time.Second))
	if err != nil {
		return err
	}
	defer messages.Stop()
	for delivered := uint64(1); ; delivered++ {
		msg, err := messages.Next(jetstream.NextContext(nc.Lifetime()))
		if err != nil {
			return errors.New("the connection or the stream went away")
		}
		meta, err := msg.Metadata()
		if err != nil || meta.Sequence.Consumer != delivered {
			return errors.New("a message went missing on its way")
		}
		if err := r.deliver(ctx, nc, msg); err != nil {
			return err
		}
		r.next = meta.Sequence.Stream + 1
		if !r.opts.Follow && (meta.NumPending == 0 || r.next > info.State.LastSeq) {
			return nil
		}
	}
}

// subjects narrows the subscription as far as one subject can.
func (r *natsReader) subjects() string {
	filter := r.opts.Filter
	token := func(glob func(rules.Pattern) rules.Glob) string {
		if len(filter.Namespaces) != 1 || !glob(filter.Namespaces[0]).Literal() {
			return "*"
		}
		return wire.SubjectToken(string(glob(filter.Namespaces[0])))
	}
	op := "*"
	if len(filter.Ops) == 1 {
		op = string(filter.Ops[0])
	}
	return r.Prefix + "." + token(func(p rules.Pattern) rules.Glob { return p.DB }) + "." +
		token(func(p rules.Pattern) rules.Glob { return p.Collection }) + "." + op
}

func (r *natsReader) deliver(ctx context.Context, nc *conn.NATS, msg jetstream.Msg) error {
	m := messageOf(msg.Headers().Get, msg.Data())
	if ns, _, ok := wire.ParseSubject(r.Prefix, msg.Subject()); ok {
		m.Namespace = ns // the header cannot spell every name
	}
	if m.ID == "" || !r.opts.Filter.match(m.Namespace, m.Op) {
		return nil
	}
	if msg.Headers().Get(wire.HeaderRef) != "" {
		if err := m.resolve(func(ref wire.Ref) ([]byte, error) { return fetchObject(ctx, nc, ref) }); err != nil {
			return err
		}
	}
	if err := r.handle(m); err != nil {
		return handlerError{err}
	}
	return nil
}

func fetchObject(ctx context.Context, nc *conn.NATS, ref wire.Ref) (body []byte, err error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	objects, err := nc.JS.ObjectStore(ctx, ref.Bucket)
	if err == nil {
		body, err = objects.GetBytes(ctx, ref.Name)
	}
	if errors.Is(err, jetstream.ErrBucketNotFound) || errors.Is(err, jetstream.ErrObjectNotFound) || errors.Is(err, jetstream.ErrDigestMismatch) {
		return nil, fmt.Errorf("%w: %w", errGone, err)
	}
	return body, err
}
