package natsqueue

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/nats-io/nats.go/jetstream"

	"tailrace/internal/queue"
	"tailrace/internal/read/natsread"
)

// mark is how far a share is done.
type mark struct {
	// stream is the identity of the stream in which done is a sequence. It is empty for a queue that has never run.
	stream string
	done   uint64
	// revision is zero until it is stored.
	revision uint64
}

const (
	markKey = "mark"
	// noStream is in the mark of a queue that must read all of its stream: a service, or a trigger that
	// subscribed before the stream existed.
	noStream = "-"
)

// in returns the mark for the stream as it is now, and a gap if that is not the stream in which the mark was set.
// Nothing can tell what the old one held beyond the mark, nor whether the pipeline has published all of that again.
func (m mark) in(bounds natsread.Bounds, name string) (mark, *queue.Entry) {
	gap := func(what string) *queue.Entry {
		return new(queue.Lost(fmt.Sprint("lost_", m.revision), "the stream "+name+" "+what))
	}
	next := mark{stream: bounds.Identity, revision: m.revision}
	switch {
	case m.stream == noStream || m.stream == "":
		return next, nil
	case m.stream != bounds.Identity && !bounds.Continued:
		return next, gap("was deleted and made again")
	case m.done > bounds.Last:
		next.done = bounds.Last
		return next, gap(fmt.Sprintf("has gone back from sequence %d to %d", m.done, bounds.Last))
	}
	next.done = m.done
	return next, nil
}

// markKeeper keeps a share's mark in the journal.
//
// The consumer's own state would not do. When retention removes messages that are not done, the server moves the
// consumer past them without a word, and a consumer is deleted along with its stream. The mark moves only over what is
// acknowledged or recorded as a gap, so a stream that starts beyond it shows a loss. It may lag, so the gap's count is
// an upper bound. Any instance may move it, by compare-and-swap, and one that loses the race leaves it to the winner.
type markKeeper struct {
	share
	stream     *natsread.Stream
	journal    *journal
	recordLoss func(context.Context, queue.Entry) error
	// recordExpiry takes the gap for the messages up to a sequence.
	recordExpiry func(ctx context.Context, gap queue.Entry, upTo uint64) error
	// initial stands in until a mark is stored.
	initial mark
}

func (q *connection) marksOf(s share) *markKeeper {
	k := &markKeeper{share: s, stream: q.stream, journal: q.journal, recordLoss: q.subscription.LossRecorder(q.journal)}
	k.recordExpiry = func(ctx context.Context, gap queue.Entry, _ uint64) error { return k.record(ctx, gap) }
	k.initial = mark{stream: s.plan.Stream, done: s.plan.Done}
	if q.subscription.Service != nil {
		k.initial.stream = noStream
	}
	return k
}

func (k *markKeeper) load(ctx context.Context) (mark, error) {
	text, revision, err := k.journal.load(ctx, markKey+k.suffix)
	m := k.initial
	m.revision = revision
	_, _ = fmt.Sscan(text, &m.stream, &m.done) // there may be none
	return m, err
}

// record gives a gap an id that no other share's has.
func (k *markKeeper) record(ctx context.Context, gap queue.Entry) error {
	gap.ID += k.suffix
	return k.recordLoss(ctx, gap)
}

// checkSubjects fails if a consumer's filter may no longer find the stream's messages. Nothing is then pending, but not
// because it is done.
func (k *markKeeper) checkSubjects(bounds natsread.Bounds, of jetstream.ConsumerConfig) error {
	if k.subjects != nil && bounds.Layout != k.plan.Layout {
		return errNewPlan
	}
	if k.subjects == nil && bounds.Transformed && natsread.HasFilter(of) {
		return natsread.ErrTransformed
	}
	return nil
}

func (k *markKeeper) save(ctx context.Context, m mark) error {
	_, err := k.journal.swap(ctx, markKey+k.suffix, fmt.Sprint(m.stream, " ", m.done), m.revision)
	return err
}

// start returns the sequence from which a new consumer must read. A new trigger gets a mark at the stream's end.
func (k *markKeeper) start(ctx context.Context) (uint64, natsread.Bounds, error) {
	m, err := k.load(ctx)
	if err != nil {
		return 0, natsread.Bounds{}, err
	}
	isNew := m.stream == ""
	bounds, err := k.stream.Bounds(ctx)
	if isNew && errors.Is(err, natsread.ErrNoStream) {
		errSave := k.save(ctx, mark{stream: noStream})
		return 0, bounds, errors.Join(err, errSave)
	}
	if err := cmp.Or(err, bounds.Lossy, bounds.OtherPrefix); err != nil {
		return 0, bounds, err
	}
	if isNew {
		if err := k.save(ctx, mark{stream: bounds.Identity, done: bounds.Last}); err != nil {
			return 0, bounds, err
		}
		return k.start(ctx) // another instance's mark may have won
	}
	m, _ = m.in(bounds, k.stream.Name)
	return m.done + 1, bounds, nil
}

// advance records what has left the stream beyond the mark, or has gone with the stream, and moves the mark.
//
// The gap is recorded first, under an id made from the mark's revision. If the mark is then not saved, the next advance
// replaces that entry and does not add a second.
//
// The consumer's progress also passes over what has expired since the bounds were read. So before the mark follows it,
// the stream's start is read again, and all that lies between the mark and that start goes into the gap. To leave the
// mark for the next advance would not do: a full and busy stream's start always moves between the two reads, so after
// one gap the mark would never catch up, and every advance would record another.
func (k *markKeeper) advance(ctx context.Context) error {
	m, err := k.load(ctx)
	if err != nil {
		return err
	}
	// The consumer is asked last, so that "nothing is pending" covers all of bounds.
	bounds, err := k.stream.Bounds(ctx)
	if err != nil {
		return err
	}
	durable, err := k.stream.Conn.JS.Consumer(ctx, k.stream.Name, k.durable)
	if err != nil {
		return k.stream.Conn.Explain("look up the consumer "+k.durable, err)
	}
	info := durable.CachedInfo()
	if err := k.checkSubjects(bounds, info.Config); err != nil {
		return err
	}

	next, lost := m.in(bounds, k.stream.Name)
	if lost != nil {
		if err := k.record(ctx, *lost); err != nil {
			return err
		}
	}
	first := bounds.First
	passed := passedBy(info, bounds)
	if passed > next.done {
		now, err := k.stream.Bounds(ctx)
		if err := cmp.Or(err, k.checkSubjects(now, info.Config)); err != nil {
			return err
		}
		if now.Identity == bounds.Identity {
			first = max(first, now.First)
		} else {
			passed = 0 // the consumer may be another stream's, which the next advance finds out
		}
	}
	if first > next.done+1 {
		count := int64(first - 1 - next.done)
		gap := queue.Expired(fmt.Sprint("expired_", m.revision), count, "the stream "+k.stream.Name)
		if err := k.recordExpiry(ctx, gap, first-1); err != nil {
			return err
		}
		next.done = first - 1
	}
	next.done = max(next.done, passed)
	if next == m {
		return nil
	}
	return k.save(ctx, next)
}

// passedBy returns the sequence up to which a consumer waits for nothing: each message is acknowledged, unwanted or
// gone. bounds must have been read before the consumer was.
func passedBy(consumer *jetstream.ConsumerInfo, bounds natsread.Bounds) uint64 {
	switch {
	case consumer.NumPending == 0 && consumer.NumAckPending == 0:
		return bounds.Last
	case consumer.Delivered.Consumer > 0:
		return consumer.AckFloor.Stream
	}
	return 0
}
