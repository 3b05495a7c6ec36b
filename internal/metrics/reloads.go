package metrics

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

// Reloads counts a process's reloads of its configuration.
type Reloads struct{ applied, refused prometheus.Counter }

// NewReloads registers both series, at zero.
func NewReloads(registry prometheus.Registerer) Reloads {
	opts := prometheus.CounterOpts{Name: "tailrace_reloads_total", Help: "Reloads of the configuration."}
	byResult := promauto.With(registry).NewCounterVec(opts, []string{"result"})
	return Reloads{applied: byResult.WithLabelValues("applied"), refused: byResult.WithLabelValues("refused")}
}

// Reloaded counts a reload.
func (r Reloads) Reloaded(applied bool) {
	if applied {
		r.applied.Inc()
	} else {
		r.refused.Inc()
	}
}
