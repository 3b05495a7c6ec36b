package ops

import (
	"context"
	"sync/atomic"
	"time"

	"tailrace/checkpoint"
	"tailrace/internal/query"
	"tailrace/internal/retry"
	"tailrace/pipeline"
)

const (
	measureInterval      = 10 * time.Second
	measureRetryInterval = time.Second
)

// Watcher gives a running instance's status without waiting for any server.
type Watcher struct {
	Name, Version string
	Pipeline      *pipeline.Pipeline
	Leader        *checkpoint.Leader

	measured atomic.Pointer[measurement]
}

type measurement struct {
	cluster query.Cluster
	at      time.Time
}

// Run keeps the oplog's figures fresh until ctx ends. During an outage the last ones stay.
func (w *Watcher) Run(ctx context.Context, measure func(context.Context) (query.Cluster, error)) {
	for {
		wait := measureRetryInterval
		if cluster, err := measure(ctx); err == nil {
			w.measured.Store(&measurement{cluster: cluster, at: time.Now()})
			wait = measureInterval
		}
		if !retry.Sleep(ctx, wait) {
			return
		}
	}
}

// Status is as of now for a leader, and as of the leader's last write for a standby.
func (w *Watcher) Status() Status {
	instance := &Instance{Leads: w.Leader.LeaseValid(), Version: w.Version}
	instance.Ready, instance.State = w.Pipeline.Ready()
	record := w.Leader.Record()
	seen := Observation{Record: record, RecordAge: w.Leader.Age(record)}
	if w.Leader.IsHolder(record) || record.Version == 0 {
		seen.Live = new(w.Pipeline.Activity())
	}
	if measured := w.measured.Load(); measured != nil {
		seen.Cluster = measured.cluster
		seen.ClusterAge = time.Since(measured.at)
	}
	status := NewStatus(seen)
	status.Name = w.Name
	status.Instance = instance
	return status
}
