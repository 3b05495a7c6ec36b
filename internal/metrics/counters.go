package metrics

import (
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"tailrace/checkpoint"
	"tailrace/internal/event"
	"tailrace/pipeline"
	"tailrace/sink"
)

// The first maxNamespaces namespaces get labels of their own, and the rest share otherNamespace.
const (
	maxNamespaces  = 100
	otherNamespace = "other"
)

// Counters is a pipeline.Observer.
type Counters struct {
	events    *prometheus.CounterVec
	bytes     *prometheus.CounterVec
	oversized *prometheus.CounterVec
	gaps      *prometheus.CounterVec
	reopens   *prometheus.CounterVec
	Reloads
	reassembled prometheus.Counter
	publishing  *prometheus.HistogramVec

	mu     sync.Mutex
	labels map[event.Namespace]string
}

// NewCounters registers the counters. Each series whose labels are known in advance starts at zero.
func NewCounters(r prometheus.Registerer) *Counters {
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return promauto.With(r).NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
	}
	c := &Counters{
		events: counter("tailrace_events_total",
			"Messages that a broker has acknowledged, without tombstones.", "sink", "namespace", "operation"),
		bytes: counter("tailrace_published_bytes_total",
			"Bytes of the bodies that a broker has acknowledged.", "sink"),
		oversized: counter("tailrace_oversized_events_total",
			"Messages that were too large for the broker, and went by reference.", "sink"),
		gaps: counter("tailrace_gaps_total",
			"Announcements of gaps.", "reason"),
		reopens: counter("tailrace_reopens_total",
			"Times that the stream had to be opened again.", "reason"),
		Reloads: NewReloads(r),
		reassembled: counter("tailrace_reassembled_events_total",
			"Events that MongoDB had split into fragments.").WithLabelValues(),
		publishing: promauto.With(r).NewHistogramVec(prometheus.HistogramOpts{
			Name:    "tailrace_publish_duration_seconds",
			Help:    "Time from sending a batch to its acknowledgement.",
			Buckets: prometheus.ExponentialBuckets(0.0005, 2, 16),
		}, []string{"sink"}),
		labels: map[event.Namespace]string{},
	}
	for _, reason := range checkpoint.GapReasons() {
		c.gaps.WithLabelValues(string(reason))
	}
	for _, cause := range pipeline.Causes() {
		c.reopens.WithLabelValues(string(cause))
	}
	return c
}

// AddSinks starts the series of some sinks at zero, unless they exist.
func (c *Counters) AddSinks(names []string) {
	for _, name := range names {
		c.bytes.WithLabelValues(name)
		c.oversized.WithLabelValues(name)
		c.publishing.WithLabelValues(name)
	}
}

// Published implements pipeline.Observer.
func (c *Counters) Published(name string, units []sink.Unit, took time.Duration) {
	var bytes, oversized int
	for m := range sink.Messages(units) {
		bytes += len(m.Body)
		if m.Large != nil {
			bytes += m.Large.Size()
			oversized++
		}
	}
	for first, n := range sink.Runs(units) {
		c.events.WithLabelValues(name, c.label(first.Namespace), string(first.Op)).Add(float64(n))
	}
	c.bytes.WithLabelValues(name).Add(float64(bytes))
	c.oversized.WithLabelValues(name).Add(float64(oversized))
	c.publishing.WithLabelValues(name).Observe(took.Seconds())
}

func (c *Counters) label(ns event.Namespace) string {
	c.mu.Lock()
	defer c.mu.Unlock()
	label, known := c.labels[ns]
	if !known {
		if len(c.labels) >= maxNamespaces {
			return otherNamespace
		}
		label = strings.ToValidUTF8(ns.String(), "\uFFFD")
		c.labels[ns] = label
	}
	return label
}

// Reassembled implements pipeline.Observer.
func (c *Counters) Reassembled() { c.reassembled.Inc() }

// Announced implements pipeline.Observer.
func (c *Counters) Announced(reason checkpoint.Reason) { c.gaps.WithLabelValues(string(reason)).Inc() }

// Reopening implements pipeline.Observer.
func (c *Counters) Reopening(cause pipeline.Cause) { c.reopens.WithLabelValues(string(cause)).Inc() }
