package trigger

import (
	"cmp"
	"context"
	"errors"
	"math"
	"time"

	"tailrace/internal/message"
	"tailrace/internal/queue"
	"tailrace/internal/read"
)

// laterJobs says which dead letters a later job of their document has overtaken.
//
// No instance can know that when it makes a call, as another may hold the earlier job. So the sink's own history is
// read when a letter is retried: any later job counts that is not a dead letter itself.
type laterJobs struct {
	journal queue.Journal
	// newest has, for each document with a letter, the order of its last job that is not one.
	newest map[string]string
	// completeSince is the time from which the history had every change.
	completeSince time.Time
}

// findLaterJobs reads the history once, from the oldest change among the pass's letters.
func (p *retryPass) findLaterJobs(ctx context.Context) (*laterJobs, error) {
	l := &laterJobs{journal: p.queue.Journal(), newest: map[string]string{}}
	oldest := time.Now()
	err := p.eachLetter(ctx, func(letter queue.Entry) error {
		m := letter.Message
		if change, err := m.Decode(); err == nil {
			l.newest[job{message: m, change: change}.document()] = ""
		}
		if m.Time().Before(oldest) {
			oldest = m.Time()
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	reading, cancel := context.WithTimeout(ctx, cmp.Or(p.Patience, time.Duration(math.MaxInt64)))
	defer cancel()
	l.completeSince, err = l.readHistory(reading, p.operator.History, p.trigger, oldest)
	if errors.Is(err, read.ErrOvertaken) || reading.Err() != nil {
		l.completeSince, err = time.Now(), ctx.Err()
	}
	return l, err
}

func (l *laterJobs) readHistory(
	ctx context.Context,
	broker read.Broker,
	t Trigger,
	since time.Time,
) (completeSince time.Time, err error) {
	const clockSkew = time.Minute // between MongoDB and the broker
	log, err := broker.Connect(ctx)
	if err != nil {
		return completeSince, err
	}
	defer log.Close()
	filter := t.Subscription().Filter
	extents, err := log.Extents(ctx, filter)
	if err != nil {
		return completeSince, err
	}
	span := read.Span{Since: since.Add(-clockSkew), Until: extents.End(), Filter: filter}
	err = log.Follow(ctx, span, func(_ read.Point, m message.Message) error {
		if j, fires, _ := t.judge(m); fires {
			return l.note(ctx, j)
		}
		return nil
	})
	if err != nil {
		return completeSince, err
	}
	return log.KeptSince(ctx, filter)
}

// note takes a job of the history.
func (l *laterJobs) note(ctx context.Context, j job) error {
	if newest, hasLetter := l.newest[j.document()]; !hasLetter || j.message.SortKey() <= newest {
		return nil
	}
	_, isDead, err := l.journal.Find(ctx, queue.DeadLetter, j.id)
	if !isDead {
		l.delivered(j)
	}
	return err
}

func (l *laterJobs) delivered(j job) {
	l.newest[j.document()] = max(l.newest[j.document()], j.message.SortKey())
}

// haveOvertaken is also true where the history cannot tell, as that is the safer mistake.
func (l *laterJobs) haveOvertaken(j job) bool {
	mayBeUnseen := j.message.Time().Add(time.Second).Before(l.completeSince)
	return j.change.Key != nil && (mayBeUnseen || l.newest[j.document()] > j.message.SortKey())
}
