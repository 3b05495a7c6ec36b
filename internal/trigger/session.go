package trigger

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"tailrace/internal/event"
	"tailrace/internal/queue"
	"tailrace/internal/read"
	"tailrace/internal/retry"
)

// session runs the jobs that arrive over one connection to the queue.
type session struct {
	trigger Trigger
	webhook webhook
	chains  *chainLimiter
	journal queue.Journal
	metrics *metrics
	log     *slog.Logger
	quiet   *logLimits

	// taking ends when no more calls may begin, and fail ends it. calling ends later, when the calls under way have had
	// their time.
	taking, calling context.Context
	fail            context.CancelCauseFunc

	schedule *schedule
	skips    skips
	attempts sync.WaitGroup
}

// take schedules a delivery's job. It holds up the queue while there is no room for another.
func (s *session) take(d queue.Delivery) {
	j, fires, dead := s.trigger.judge(d.Message)
	if dead == nil && d.Message.Op == event.Gap {
		if err := s.journal.Record(s.taking, j.gapEntry()); err != nil {
			s.fail(err)
			return
		}
	}
	if !fires || !s.passesChainLimits(j) {
		s.finish(d.Claim, dead, false)
		return
	}
	t := &ticket{id: j.id, claim: d.Claim, job: &j, size: j.size()}
	if s.trigger.Ordered {
		t.lane = j.document()
	}
	if skipped := s.schedule.add(t); skipped != nil {
		s.skip(skipped)
	}
}

// passesChainLimits counts a job against the limits on chains, and logs it if it must be dropped.
func (s *session) passesChainLimits(j job) bool {
	limit := s.chains.spend(j)
	if limit == "" {
		return true
	}
	s.metrics.dropped.WithLabelValues(s.trigger.Name, limit).Inc()
	s.quiet.drops.Do(func() {
		s.log.Warn("a chained event is dropped; a handler may be in a loop", "limit", limit, "event", j.message.ID)
	})
	return false
}

// skip gives up a job that is past max_backlog, once a gap says so.
func (s *session) skip(t *ticket) {
	if err := s.skips.note(s.taking, t.id); err != nil {
		s.fail(err)
		return
	}
	s.metrics.skipped.WithLabelValues(s.trigger.Name).Inc()
	s.finish(t.claim, nil, false)
}

// errNotCalled says that a job is left for another instance, or a later session.
var errNotCalled = errors.New("the call was not made, or was cut off")

// attempt makes one call, and decides what becomes of the job. kept is nil if its message must be read again.
//
// In an ordered trigger, the document's next job waits until the broker has confirmed this one's ack. If it waited only
// for the call, a crash could lose that ack, and the earlier change would be delivered again after the later one. Where
// there is no ack, the session is ending or the document's later jobs are lost too, so none of them overtakes this one.
func (s *session) attempt(t *ticket, kept *job) {
	j, retryAfter, err := s.call(t, kept)
	if errors.Is(err, errGone) {
		s.fail(cmp.Or(s.journal.Record(s.calling, s.trigger.goneEntry()), err))
	}
	s.schedule.endCall(t)
	switch {
	case err == nil || errors.Is(err, read.ErrErased):
		s.finish(t.claim, nil, s.trigger.Ordered)
	case errors.Is(err, errNotCalled) || errors.Is(err, errGone):
		t.claim.Pause()
	case errors.Is(err, read.ErrOvertaken):
		s.finish(t.claim, new(queue.Expired("expired_"+t.id, 1, "the broker")), s.trigger.Ordered)
	case j.message.Unresolved != nil:
		s.finish(t.claim, j.deadLetter(queue.ReasonUnreadable, err, t.attempts), s.trigger.Ordered)
	case t.attempts >= s.trigger.Attempts:
		s.finish(t.claim, j.deadLetter(queue.ReasonFailed, err, t.attempts), s.trigger.Ordered)
	default:
		t.claim.Pause()
		s.quiet.failedCalls.Do(func() {
			s.log.Warn("a call has failed, and will be made again", "job", t.id, "cause", err)
		})
		const jitter = 0.2
		if t.waits == nil {
			t.waits = retry.Exponential(s.trigger.Backoff, s.trigger.MaxBackoff, jitter)
		}
		s.schedule.retryIn(t, max(t.waits.NextBackOff(), retryAfter))
		return
	}
	s.schedule.remove(t)
}

func (s *session) call(t *ticket, kept *job) (j job, retryAfter time.Duration, err error) {
	ctx, cancel := context.WithCancel(t.claim.Held())
	defer cancel()
	unbind := context.AfterFunc(s.calling, cancel)
	defer unbind()
	j, err = s.jobOf(t, kept)
	if err != nil {
		return j, 0, err
	}
	if s.webhook.pace.Wait(s.taking) != nil || !t.claim.Begin() {
		return j, 0, errNotCalled
	}
	started := time.Now()
	retryAfter, err = s.webhook.call(ctx, j)
	if err != nil && ctx.Err() != nil {
		return j, 0, errNotCalled // which is not the webhook's failure
	}
	t.attempts++
	s.metrics.observeCall(s.trigger.Name, time.Since(started), err)
	return j, retryAfter, err
}

func (s *session) jobOf(t *ticket, kept *job) (job, error) {
	if kept != nil {
		return *kept, nil
	}
	m, err := t.claim.Reread(s.taking)
	if errors.Is(err, read.ErrErased) {
		return job{}, err
	}
	if errors.Is(err, read.ErrOvertaken) || err == nil && s.trigger.jobID(m) != t.id {
		return job{}, read.ErrOvertaken
	}
	if err != nil {
		s.fail(err)
		return job{}, errNotCalled
	}
	j, _, _ := s.trigger.judge(m) // it has fired before
	return j, m.Unresolved
}

// finish stores an entry, if there is one, and only then acknowledges.
func (s *session) finish(claim queue.Claim, entry *queue.Entry, confirm bool) {
	var err error
	if entry != nil {
		err = s.record(*entry)
	}
	if err == nil {
		err = claim.Done(confirm)
	}
	// A failure that comes from losing the message is no reason to give up the others.
	if err != nil && claim.Held().Err() == nil {
		s.fail(err)
	}
}

func (s *session) record(entry queue.Entry) error {
	if err := s.journal.Record(s.calling, entry); err != nil || entry.Kind != queue.DeadLetter {
		return err
	}
	s.quiet.deadLetters.Do(func() {
		s.log.Error("a job is now a dead letter", "job", entry.ID, "reason", entry.Reason, "cause", entry.Detail)
	})
	return nil
}
