// Package natsqueue is a queue on JetStream: durable consumers of the pipeline's stream, and a journal in a stream
// beside it.
package natsqueue

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	natsconn "tailrace/internal/conn/nats"
	"tailrace/internal/message"
	"tailrace/internal/queue"
	"tailrace/internal/read/natsread"
)

// Broker is where the queues are.
type Broker struct {
	natsread.NATS
	// Replicas applies when the journal is created.
	Replicas int
}

// connection is a queue.Queue.
type connection struct {
	stream       *natsread.Stream
	conn         *natsconn.Conn
	subscription queue.Subscription
	journal      *journal

	// readers and members are what Consume leaves for Close.
	mu      sync.Mutex
	readers map[*reader]struct{}
	members *members
}

// Open implements queue.Opener.
func (b Broker) Open(ctx context.Context, subscription queue.Subscription) (queue.Queue, error) {
	stream, err := b.Dial(ctx)
	if err != nil {
		return nil, err
	}
	asset := b.Journal()
	if subscription.Service != nil {
		asset = b.servicesJournal()
	}
	return &connection{
		stream:       stream,
		conn:         stream.Conn,
		subscription: subscription,
		journal:      &journal{conn: stream.Conn, asset: asset, owner: subscription.Name},
		readers:      map[*reader]struct{}{},
	}, nil
}

func (q *connection) Journal() queue.Journal { return q.journal }

func (q *connection) Resolve(ctx context.Context, m *message.Message) error {
	return q.stream.Resolve(ctx, m)
}

func (q *connection) Subscribe(ctx context.Context) error {
	plan, err := q.settlePlan(ctx)
	if err != nil {
		return err
	}
	for _, s := range q.sharesOf(plan) {
		r := q.newReader(s)
		_, err := r.subscribe(ctx)
		r.close()
		q.forget(r)
		if err != nil {
			return err
		}
	}
	return nil
}

func (q *connection) Consume(ctx context.Context, ready func(), deliver func(queue.Delivery)) error {
	plan, err := q.settlePlan(ctx)
	if err != nil {
		return err
	}
	shares := q.sharesOf(plan)
	all, ctx := errgroup.WithContext(ctx)
	if q.mayBeShared() || plan.revision != 0 {
		all.Go(func() error { return q.watchPlan(ctx, plan) })
	}
	if len(shares) == 1 {
		all.Go(func() error { return q.newReader(shares[0]).consume(ctx, ready, deliver) })
	} else {
		all.Go(func() error { return q.consumeShares(ctx, shares, ready, deliver) })
	}
	return all.Wait()
}

func (q *connection) Close() {
	var closing sync.WaitGroup
	for r := range q.readers {
		closing.Go(r.close)
	}
	closing.Wait()
	ctx, cancel := context.WithTimeout(q.conn.Lifetime(), time.Second)
	defer cancel()
	// If any of this fails, the messages, the leases and the membership run out by themselves.
	if q.members != nil {
		_ = q.members.leave(ctx)
	}
	_ = q.conn.Core.FlushWithContext(ctx)
	q.stream.Close()
}

func (q *connection) Backlog(ctx context.Context) (backlog queue.Backlog, err error) {
	stream, err := q.stream.Open(ctx)
	if errors.Is(err, natsread.ErrNoStream) {
		return backlog, nil
	}
	if err != nil {
		return backlog, err
	}
	plan, err := q.loadPlan(ctx)
	if err != nil {
		return backlog, err
	}
	for _, s := range q.sharesOf(plan) {
		durable, err := stream.Consumer(ctx, s.durable)
		if errors.Is(err, jetstream.ErrConsumerNotFound) {
			continue
		}
		if err != nil {
			return backlog, q.conn.Explain("look up the consumer "+s.durable, err)
		}
		addBacklog(ctx, &backlog, stream, durable.CachedInfo())
	}
	return backlog, nil
}

func addBacklog(ctx context.Context, backlog *queue.Backlog, stream jetstream.Stream, of *jetstream.ConsumerInfo) {
	messages := int64(of.NumPending) + int64(of.NumAckPending)
	if messages == 0 {
		return
	}
	backlog.Messages += messages
	firstNotDone := max(of.AckFloor.Stream+1, of.Config.OptStartSeq)
	subjects := of.Config.FilterSubjects
	if len(subjects) == 0 {
		subjects = []string{cmp.Or(of.Config.FilterSubject, ">")}
	}
	natsconn.AskOnlyLeader(stream)
	for _, subject := range subjects {
		msg, err := stream.GetMsg(ctx, firstNotDone, jetstream.WithGetMsgSubject(subject))
		if err == nil && (backlog.Oldest.IsZero() || msg.Time.Before(backlog.Oldest)) {
			backlog.Oldest = msg.Time
		}
	}
}
