package trigger

import (
	"context"
	"log/slog"
	"slices"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"

	"tailrace/internal/queue"
)

// Service runs triggers, each over a connection of its own, so that none can hold up another.
type Service struct {
	metrics *metrics
	log     *slog.Logger
	// fatal has a fault that needs a person.
	fatal chan error
	// workers has those that are running. Only Apply and Stop change it, and those must not be called at once.
	workers atomic.Pointer[[]running]
}

// running is a worker that has been started.
type running struct {
	*worker
	stop context.CancelFunc
	done chan struct{}
}

// NewService returns one that runs nothing yet.
func NewService(registry prometheus.Registerer, log *slog.Logger) *Service {
	return &Service{metrics: newMetrics(registry), log: log, fatal: make(chan error, 1)}
}

// Apply runs these triggers, until ctx ends or the next Apply. Those that are running already go on undisturbed, unless
// newBroker says that open leads elsewhere now. The others first get their time to end their calls.
func (s *Service) Apply(ctx context.Context, triggers []Trigger, open queue.Opener, newBroker bool) {
	var next, ended []running
	for _, r := range s.current() {
		if !newBroker && slices.ContainsFunc(triggers, r.trigger.equal) {
			next = append(next, r)
		} else {
			r.stop()
			ended = append(ended, r)
		}
	}
	for _, r := range ended {
		<-r.done
		if !slices.ContainsFunc(triggers, func(t Trigger) bool { return t.Name == r.trigger.Name }) {
			s.metrics.forget(r.trigger.Name)
		}
	}
	for _, t := range triggers {
		if !slices.ContainsFunc(next, func(r running) bool { return r.trigger.Name == t.Name }) {
			next = append(next, s.start(ctx, t, open))
		}
	}
	s.workers.Store(&next)
}

func (s *Service) current() []running {
	if workers := s.workers.Load(); workers != nil {
		return *workers
	}
	return nil
}

func (s *Service) start(ctx context.Context, t Trigger, open queue.Opener) running {
	// Both series exist from the start, at zero.
	s.metrics.calls.WithLabelValues(t.Name, "failure")
	s.metrics.calls.WithLabelValues(t.Name, "success")
	ctx, stop := context.WithCancel(ctx)
	r := running{worker: newWorker(t, open, s.metrics, s.log), stop: stop, done: make(chan struct{})}
	go func() {
		defer close(r.done)
		if err := r.run(ctx); err != nil {
			select {
			case s.fatal <- err:
			default:
			}
		}
	}()
	return r
}

// Fatal gives a fault that needs a person.
func (s *Service) Fatal() <-chan error { return s.fatal }

// Stop returns when every trigger has.
func (s *Service) Stop() {
	for _, r := range s.current() {
		r.stop()
	}
	for _, r := range s.current() {
		<-r.done
	}
}

// Ready reports whether every trigger that is on is subscribed.
func (s *Service) Ready() (bool, string) {
	if s.workers.Load() == nil {
		return false, "starting"
	}
	for _, w := range s.current() {
		if cause := w.notReady.Load(); cause != nil {
			return false, "waiting: " + w.trigger.Name + ": " + *cause
		}
	}
	return true, "subscribed"
}
