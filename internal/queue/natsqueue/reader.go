package natsqueue

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	natsconn "tailrace/internal/conn/nats"
	"tailrace/internal/fault"
	"tailrace/internal/queue"
	"tailrace/internal/read/natsread"
	"tailrace/internal/retry"
)

// reader reads one share.
//
// The server keeps what is acknowledged. A message that is not comes back after ackWait, so a live instance renews the
// ones that it holds, and those of a crashed instance go to another.
type reader struct {
	share
	stream       *natsread.Stream
	conn         *natsconn.Conn
	subscription queue.Subscription
	marks        *markKeeper
	lease        *lease
	messages     *heldMessages

	// holding ends with the connection or the lease, and release ends it.
	holding context.Context
	release context.CancelCauseFunc
	duties  sync.WaitGroup
	// delivered is the consumer's number for the last delivery that came here.
	delivered atomic.Uint64
	// soleReader says that every delivery must come here from now on.
	soleReader atomic.Bool

	// held is the deliveries' context. It ends when the share has been handed over, and handOver ends it.
	held     context.Context
	handOver context.CancelFunc
	mu       sync.Mutex
	// working has the sequences whose work is under way, and leaving says that no more may begin.
	working map[uint64]bool
	leaving bool
	// unacknowledged is the last sequence that a serial service was given, unless that is done.
	unacknowledged uint64

	// telling is held while a service is given a message or a gap, and guards expired.
	telling sync.Mutex
	// expired is the last sequence that a gap has reported as gone. Messages up to it that were already fetched are
	// dropped: after the gap, a mirror would take them for the start of a whole snapshot.
	expired uint64
}

func (q *connection) newReader(s share) *reader {
	r := &reader{
		share:        s,
		stream:       q.stream,
		conn:         q.conn,
		subscription: q.subscription,
		marks:        q.marksOf(s),
		lease:        &lease{journal: q.journal, key: leaseKey + s.suffix, heldAtFirst: s.plan.Replaces},
		messages:     &heldMessages{conn: q.conn.Core, replies: map[uint64]string{}},
		working:      map[uint64]bool{},
	}
	if q.subscription.Service != nil {
		r.marks.recordExpiry = r.tellOfExpiry
	}
	r.holding, r.release = context.WithCancelCause(q.conn.Lifetime())
	r.held, r.handOver = context.WithCancel(context.Background())
	q.mu.Lock()
	defer q.mu.Unlock()
	q.readers[r] = struct{}{}
	return r
}

func (r *reader) tellOfExpiry(ctx context.Context, gap queue.Entry, upTo uint64) error {
	r.telling.Lock()
	defer r.telling.Unlock()
	err := r.marks.record(ctx, gap)
	if err == nil {
		r.expired = max(r.expired, upTo)
	}
	return err
}

func (q *connection) forget(r *reader) {
	q.mu.Lock()
	defer q.mu.Unlock()
	delete(q.readers, r)
}

// drain lets no more work begin, waits for that which is under way, and ends the deliveries.
func (r *reader) drain(ctx context.Context) {
	defer r.handOver()
	ctx, cancel := context.WithTimeout(ctx, queue.HandoverTimeout)
	defer cancel()
	for busy := true; busy && retry.Sleep(ctx, 5*time.Millisecond); {
		r.mu.Lock()
		r.leaving = true
		busy = len(r.working) > 0
		r.mu.Unlock()
	}
}

// close hands back the messages and the lease. If any of that fails, they run out by themselves.
func (r *reader) close() {
	r.handOver()
	r.release(nil)
	r.duties.Wait()
	_ = r.messages.tellAll(replyNak)
	ctx, cancel := context.WithTimeout(r.conn.Lifetime(), time.Second)
	defer cancel()
	if r.delivered.Load() != 0 {
		_ = r.marks.advance(ctx)
	}
	_ = r.lease.giveUp(ctx)
}

// subscribe finds or makes the durable consumer. One that is made anew starts after the mark.
func (r *reader) subscribe(ctx context.Context) (jetstream.Consumer, error) {
	start, bounds, err := r.marks.start(ctx)
	if err != nil {
		return nil, err
	}
	config := jetstream.ConsumerConfig{
		Durable:       r.durable,
		DeliverPolicy: jetstream.DeliverByStartSequencePolicy,
		OptStartSeq:   start,
		AckPolicy:     jetstream.AckExplicitPolicy,
	}
	if r.subscription.IsSerial() {
		config.AckPolicy = jetstream.AckAllPolicy
	}
	// The subjects of a stream that changes them select nothing. When it no longer does, the backlog still has them.
	bySubject := !bounds.Transformed
	if existing, err := r.conn.JS.Consumer(ctx, r.stream.Name, r.durable); err == nil {
		info := existing.CachedInfo()
		filtered := natsread.HasFilter(info.Config)
		switch {
		case info.Config.AckPolicy != config.AckPolicy:
			return nil, fault.Fatalf("the consumer %s exists, and acknowledges in another way", r.durable).
				Fixf("use another name; Run and RunTransactions cannot share one")
		case filtered && bounds.Transformed && r.subjects == nil:
			// It may have passed over messages, so a new one goes back to the mark.
			if err := r.conn.JS.DeleteConsumer(ctx, r.stream.Name, r.durable); err != nil {
				return nil, r.conn.Explain("replace the consumer "+r.durable, err)
			}
		default:
			config = info.Config // its start cannot be changed
			bySubject = filtered || !bounds.Transformed && info.NumPending == 0 && info.NumAckPending == 0
		}
	}
	config.AckWait = ackWait
	config.FilterSubject = ""
	config.FilterSubjects = r.subjects
	if bySubject && r.subjects == nil && !r.subscription.IsSerial() {
		config.FilterSubjects = r.stream.Subjects(r.subscription.Filter)
	}
	config.MaxAckPending = -1
	durable, err := r.conn.JS.CreateOrUpdateConsumer(ctx, r.stream.Name, config)
	if natsconn.JetStreamCode(err) == natsconn.CodeTooManyAcks {
		config.MaxAckPending = 0 // the server takes the least of its limits, and fewer messages are held
		durable, err = r.conn.JS.CreateOrUpdateConsumer(ctx, r.stream.Name, config)
	}
	return durable, r.conn.Explain("create the consumer "+r.durable, err)
}
