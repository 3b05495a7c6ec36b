package trigger

import (
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"tailrace/internal/fault"
	"tailrace/internal/queue"
	"tailrace/internal/retry"
)

const (
	// drainTimeout is how long a stop waits for the calls that are under way.
	drainTimeout   = 5 * time.Second
	statusInterval = 2 * time.Second
)

// worker runs one trigger in one instance, over one connection after another.
type worker struct {
	trigger Trigger
	open    queue.Opener
	webhook webhook
	chains  *chainLimiter
	metrics *metrics
	log     *slog.Logger
	quiet   *logLimits
	// notReady is why the trigger is not subscribed, or nil if it is.
	notReady   atomic.Pointer[string]
	loggedGaps int
}

// logLimits keeps each kind of line that can repeat from flooding the log.
type logLimits struct{ faults, failedCalls, deadLetters, drops rate.Sometimes }

func newWorker(t Trigger, open queue.Opener, metrics *metrics, log *slog.Logger) *worker {
	const interval = 30 * time.Second
	w := &worker{
		trigger: t,
		open:    open,
		webhook: newWebhook(t),
		chains:  newChainLimiter(t.Chains),
		metrics: metrics,
		log:     log.With("trigger", t.Name),
		quiet: &logLimits{
			faults:      rate.Sometimes{Interval: interval},
			failedCalls: rate.Sometimes{Interval: interval},
			deadLetters: rate.Sometimes{Interval: interval},
			drops:       rate.Sometimes{Interval: interval},
		},
	}
	w.notReady.Store(new("starting"))
	return w
}

// run waits out every fault that may pass.
func (w *worker) run(ctx context.Context) error {
	defer w.webhook.transport.CloseIdleConnections()
	for {
		err := w.runSession(ctx)
		if fault.IsFatal(err) {
			return err
		}
		if !retry.Sleep(ctx, 500*time.Millisecond) {
			return nil
		}
		if errors.Is(err, errGone) {
			continue
		}
		w.notReady.Store(new(err.Error()))
		w.quiet.faults.Do(func() { w.log.Warn("waiting to try again", "cause", err) })
	}
}

// runSession works over one connection, and returns why it has stopped. That is never nil.
func (w *worker) runSession(ctx context.Context) error {
	q, err := w.open(ctx, w.trigger.Subscription())
	if err != nil {
		return err
	}
	defer q.Close()
	if err := w.waitWhileOff(ctx, q); err != nil {
		return err
	}

	taking, fail := context.WithCancelCause(ctx)
	calling, abortCalls := context.WithCancel(context.WithoutCancel(ctx))
	defer abortCalls()
	s := &session{
		trigger: w.trigger,
		webhook: w.webhook,
		chains:  w.chains,
		journal: q.Journal(),
		metrics: w.metrics,
		log:     w.log,
		quiet:   w.quiet,
		taking:  taking,
		calling: calling,
		fail:    fail,
		skips:   skips{journal: q.Journal()},
	}
	s.schedule = newSchedule(w.trigger, func(t *ticket, j *job) { s.attempts.Go(func() { s.attempt(t, j) }) })
	// The watcher outlasts the schedule, so attempts cannot reach zero while another may still begin.
	s.attempts.Go(func() {
		defer s.schedule.stop()
		w.watch(s, q)
	})
	context.AfterFunc(taking, s.schedule.stop)
	fail(q.Consume(taking, w.subscribed, s.take))

	drain := time.AfterFunc(drainTimeout, abortCalls)
	defer drain.Stop()
	s.attempts.Wait()
	_ = s.skips.flush(calling) // the gap itself is stored
	return context.Cause(taking)
}

// waitWhileOff takes nothing while the trigger is disabled or its webhook is gone. Its messages wait in the broker.
func (w *worker) waitWhileOff(ctx context.Context, q queue.Queue) error {
	for logged := false; ; logged = true {
		state, err := stateOf(ctx, w.trigger, q.Journal())
		if err != nil || state == StateOn {
			return err
		}
		if !logged {
			// One that has never run has no place in the broker yet, at which its changes could wait.
			if err := q.Subscribe(ctx); err != nil {
				return err
			}
		}
		w.notReady.Store(nil)
		w.observe(ctx, q)
		if !logged && state == StateGone {
			w.log.Error("the webhook has answered 410, so it gets no more calls, and the changes wait in the broker",
				"fix", "change its url, or run: tailrace triggers resume "+w.trigger.Name)
		} else if !logged {
			w.log.Info("the trigger is not enabled, and its changes wait in the broker")
		}
		if !retry.Sleep(ctx, statusInterval) {
			return ctx.Err()
		}
	}
}

func (w *worker) subscribed() {
	cause := w.notReady.Swap(nil)
	if cause != nil {
		w.log.Info("the trigger is subscribed")
	}
}

// watch keeps the metrics fresh until the session ends, and ends it if another instance has found the webhook gone.
func (w *worker) watch(s *session, q queue.Queue) {
	aside := w.metrics.aside.WithLabelValues(w.trigger.Name)
	defer aside.Set(0)
	for {
		aside.Set(float64(s.schedule.aside()))
		_ = s.skips.flush(s.taking) // the next one tries again
		if w.observe(s.taking, q) == StateGone {
			s.fail(errGone)
		}
		if !retry.Sleep(s.taking, statusInterval) {
			return
		}
	}
}

// observe puts the broker's figures into the metrics, and logs new gaps. It returns "" if the broker does not answer.
func (w *worker) observe(ctx context.Context, q queue.Queue) State {
	s, err := statusOf(ctx, w.trigger, q)
	if err != nil {
		return ""
	}
	w.metrics.observeStatus(s)
	if len(s.Gaps) > w.loggedGaps {
		last := s.Gaps[len(s.Gaps)-1]
		w.log.Warn("the trigger has missed changes", "gaps", len(s.Gaps), "reason", last.Reason, "cause", last.Detail)
	}
	w.loggedGaps = len(s.Gaps)
	return s.State
}
