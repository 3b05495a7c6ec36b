package trigger

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

// metrics is those of all triggers.
type metrics struct {
	calls, dropped, skipped            *prometheus.CounterVec
	duration                           *prometheus.HistogramVec
	backlog, wait, dead, gaps, expired *prometheus.GaugeVec
	aside, on                          *prometheus.GaugeVec
}

func newMetrics(registry prometheus.Registerer) *metrics {
	factory := promauto.With(registry)
	gauge := func(name, help string) *prometheus.GaugeVec {
		return factory.NewGaugeVec(prometheus.GaugeOpts{Name: name, Help: help}, []string{"trigger"})
	}
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return factory.NewCounterVec(
			prometheus.CounterOpts{Name: name, Help: help},
			append([]string{"trigger"}, labels...),
		)
	}
	duration := prometheus.HistogramOpts{Name: "tailrace_trigger_call_duration_seconds", Help: "Time of a call."}
	return &metrics{
		calls:    counter("tailrace_trigger_calls_total", "Calls of the webhook by this instance.", "result"),
		dropped:  counter("tailrace_trigger_chained_dropped_total", "Chained events that were past a limit.", "limit"),
		skipped:  counter("tailrace_trigger_skipped_total", "Jobs that this instance has skipped for max_backlog."),
		aside:    gauge("tailrace_trigger_waiting_jobs", "Jobs that this instance has set aside, such as for a retry."),
		on:       gauge("tailrace_trigger_on", "0 if the trigger is not enabled, or its webhook has answered 410."),
		duration: factory.NewHistogramVec(duration, []string{"trigger"}),
		backlog:  gauge("tailrace_trigger_backlog", "Messages that are not done."),
		wait:     gauge("tailrace_trigger_oldest_wait_seconds", "Age of the oldest message that is not done."),
		dead:     gauge("tailrace_trigger_dead_letters", "Dead letters that are kept."),
		gaps:     gauge("tailrace_trigger_gaps", "Gaps that are recorded."),
		expired: gauge("tailrace_trigger_expired_messages",
			"At most how many messages the broker removed before they were handled, in the recorded gaps."),
	}
}

func (m *metrics) observeCall(trigger string, took time.Duration, err error) {
	result := "success"
	if err != nil {
		result = "failure"
	}
	m.calls.WithLabelValues(trigger, result).Inc()
	m.duration.WithLabelValues(trigger).Observe(took.Seconds())
}

// forget removes the gauges of a trigger that is no longer configured, so that they raise no alert.
func (m *metrics) forget(trigger string) {
	for _, gauge := range []*prometheus.GaugeVec{m.backlog, m.wait, m.dead, m.gaps, m.expired, m.aside, m.on} {
		gauge.DeleteLabelValues(trigger)
	}
}

func (m *metrics) observeStatus(s Status) {
	on := 0.0
	if s.State == StateOn {
		on = 1
	}
	m.on.WithLabelValues(s.Name).Set(on)
	m.backlog.WithLabelValues(s.Name).Set(float64(s.Backlog))
	m.wait.WithLabelValues(s.Name).Set(s.OldestWaitSeconds)
	m.dead.WithLabelValues(s.Name).Set(float64(s.DeadLetters))
	m.gaps.WithLabelValues(s.Name).Set(float64(len(s.Gaps)))
	m.expired.WithLabelValues(s.Name).Set(float64(s.Expired))
}
