package realtime

import (
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"tailrace/internal/message"
)

type metrics struct {
	events, refused, resets     *prometheus.CounterVec
	slow, checked, unattributed prometheus.Counter
	// lag is that of the last change, and lagAt when that came.
	lag   atomic.Int64
	lagAt atomic.Pointer[time.Time]
}

// newMetrics calls streams and buffered at each scrape.
func newMetrics(registry prometheus.Registerer, streams, buffered func() int64) *metrics {
	factory := promauto.With(registry)
	gauge := func(name, help string, value func() float64) {
		factory.NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help}, value)
	}
	counter := func(name, help string) prometheus.Counter {
		return factory.NewCounter(prometheus.CounterOpts{Name: name, Help: help})
	}
	counters := func(name, help, label string) *prometheus.CounterVec {
		return factory.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, []string{label})
	}
	m := &metrics{
		events:  counters("tailrace_realtime_events_total", "Live events queued for clients.", "event"),
		refused: counters("tailrace_realtime_refused_total", "Requests that were refused.", "status"),
		resets:  counters("tailrace_realtime_resets_total", "Resets of clients.", "reason"),
		slow:    counter("tailrace_realtime_slow_resets_total", "Resets of clients that were too slow."),
		checked: counter(
			"tailrace_realtime_subscriptions_checked_total",
			"Views that live events were tested against.",
		),
		unattributed: counter("tailrace_realtime_unattributed_total",
			"Changes that did not show whose document they were about."),
	}
	gauge("tailrace_realtime_streams", "Open streams.", func() float64 { return float64(streams()) })
	gauge("tailrace_realtime_buffer_used_bytes", "Events that wait for their clients, and the keys that clients hold.",
		func() float64 { return float64(buffered()) })
	gauge(
		"tailrace_realtime_lag_seconds",
		"Age of the last change when it was read, or 0 if none has come for a minute.",
		m.lagSeconds,
	)
	return m
}

// noteLag goes by the cluster time, which has whole seconds.
func (m *metrics) noteLag(of message.Message) {
	m.lag.Store(max(time.Now().Unix()-of.Time().Unix(), 0))
	m.lagAt.Store(new(time.Now()))
}

func (m *metrics) lagSeconds() float64 {
	if at := m.lagAt.Load(); at == nil || time.Since(*at) > time.Minute {
		return 0
	}
	return float64(m.lag.Load())
}

func (m *metrics) countReset(reason string) {
	m.resets.WithLabelValues(reason).Inc()
	m.events.WithLabelValues(kindReset).Inc()
}

// countOwnReset is for one that a stream has added by itself.
func (m *metrics) countOwnReset(reason string) {
	m.resets.WithLabelValues(reason).Inc()
	if reason == reasonSlow {
		m.slow.Inc()
	}
}
