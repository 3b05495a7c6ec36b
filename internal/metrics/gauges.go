package metrics

import (
	"slices"

	"github.com/prometheus/client_golang/prometheus"

	"tailrace/checkpoint"
	"tailrace/internal/ops"
)

var (
	leader = newDesc("tailrace_leader",
		"1 if this instance holds the lease.")
	ready = newDesc("tailrace_ready",
		"1 if /readyz answers 200.")
	bufferUsed = newDesc("tailrace_buffer_used_bytes",
		"Memory held by messages that wait for a broker.")
	bufferSize = newDesc("tailrace_buffer_size_bytes",
		"The most memory for messages that wait for a broker.")
	lag = newDesc("tailrace_lag_seconds",
		"Age of the oldest change that some sink has not acknowledged.")
	checkpointAge = newDesc("tailrace_checkpoint_age_seconds",
		"Time since the checkpoint was last stored.")
	positionAge = newDesc("tailrace_position_age_seconds",
		"Age of the stored position.")
	oplogWindow = newDesc("tailrace_oplog_window_seconds",
		"Time between the oplog's first and last entries.")
	timeLeft = newDesc("tailrace_oplog_time_left_seconds",
		"Time until the oplog would lose the position, if that stood still.")
	sinkUp = newDesc("tailrace_sink_up",
		"0 if the sink has not worked since its last error.", "sink")
	sinkLag = newDesc("tailrace_sink_lag_seconds",
		"Age of the oldest change that the sink has not acknowledged.", "sink")
	sinkTimeLeft = newDesc("tailrace_sink_oplog_time_left_seconds",
		"Time until the oplog would lose the sink's position, if that stood still.", "sink")
	sinkStopped = newDesc("tailrace_sink_stopped",
		"1 if the sink has a fault that needs a person.", "sink")
	sinkPaused = newDesc("tailrace_sink_paused",
		"1 from when a pause of the sink or the pipeline is asked for, until it is resumed.", "sink")
	staleHashes = newDesc("tailrace_sink_stale_hashes",
		"1 from a change of redaction.key until the sink's hashed collections are copied again.", "sink")
	sensitiveFields = newDesc("tailrace_sensitive_fields",
		"Fields that look sensitive, and that were published as they are since the last reload.")
	cursors = newDesc("tailrace_cursors",
		"Change streams that are open.")
	gapsOpen = newDesc("tailrace_gaps_open",
		"Gaps that need repair.", "reason")
	snapshots = newDesc("tailrace_snapshots",
		"Snapshots in the checkpoint.", "state")
	stalled = newDesc("tailrace_stalled",
		"1 if a snapshot cannot read, or one that nobody asked for has failed.")
	snapshotDone = newDesc("tailrace_snapshot_done_documents",
		"Documents that the running snapshot has gone through.")
	snapshotTotal = newDesc("tailrace_snapshot_expected_documents",
		"Documents that the running snapshot is expected to go through.")
)

func newDesc(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc(name, help, labels, nil)
}

// Gauges is a prometheus.Collector of an instance's status at each scrape. A
// figure that is not known is left out.
type Gauges struct {
	Status func() ops.Status
	// Buffered returns the bytes of Buffer that are in use.
	Buffered func() int64
	Buffer   int64
}

// Describe implements prometheus.Collector.
func (Gauges) Describe(out chan<- *prometheus.Desc) {
	for _, d := range []*prometheus.Desc{
		leader, ready, bufferUsed, bufferSize, lag, checkpointAge, positionAge,
		oplogWindow, timeLeft, sinkUp, gapsOpen, snapshots, stalled, snapshotDone, snapshotTotal,
		sinkLag, sinkTimeLeft, sinkStopped, sinkPaused, staleHashes, sensitiveFields, cursors,
	} {
		out <- d
	}
}

func bit(on bool) float64 {
	if on {
		return 1
	}
	return 0
}

// Collect implements prometheus.Collector.
func (g Gauges) Collect(out chan<- prometheus.Metric) {
	set := func(d *prometheus.Desc, value float64, labels ...string) {
		out <- prometheus.MustNewConstMetric(d, prometheus.GaugeValue, value, labels...)
	}
	s := g.Status()
	set(leader, bit(s.Instance.Leads))
	set(ready, bit(s.Instance.Ready))
	set(bufferUsed, float64(g.Buffered()))
	set(bufferSize, float64(g.Buffer))
	if s.Position.IsZero() {
		return // there is no record yet
	}
	set(lag, s.LagSeconds)
	set(cursors, float64(s.Cursors))
	set(sensitiveFields, float64(s.SensitiveFields.Count))
	set(stalled, bit(s.Stalled != ""))
	set(checkpointAge, s.CheckpointAgeSeconds)
	set(positionAge, s.PositionAgeSeconds)
	if s.Oplog != nil {
		set(oplogWindow, s.Oplog.WindowSeconds)
		set(timeLeft, s.Oplog.TimeLeftSeconds)
	}
	for _, sink := range s.Sinks {
		set(sinkUp, bit(sink.State != ops.SinkFailing), sink.Name)
		set(sinkStopped, bit(sink.Stopped), sink.Name)
		set(sinkPaused, bit(sink.Pause != nil), sink.Name)
		isStale := func(stale ops.StaleHashesReport) bool { return stale.Sink == sink.Name }
		set(staleHashes, bit(slices.ContainsFunc(s.StaleHashes, isStale)), sink.Name)
		set(sinkLag, sink.LagSeconds, sink.Name)
		if sink.TimeLeftSeconds != nil {
			set(sinkTimeLeft, *sink.TimeLeftSeconds, sink.Name)
		}
	}
	open := map[checkpoint.Reason]float64{}
	for _, gap := range s.Gaps {
		open[gap.Reason]++
	}
	for _, reason := range checkpoint.GapReasons() {
		set(gapsOpen, open[reason], string(reason))
	}
	var running ops.SnapshotReport
	states := map[checkpoint.State]float64{}
	for _, job := range s.Snapshots {
		states[job.State]++
		if job.State == checkpoint.Running {
			running = job
		}
	}
	for _, state := range []checkpoint.State{checkpoint.Queued, checkpoint.Running, checkpoint.Failed} {
		set(snapshots, states[state], string(state))
	}
	set(snapshotDone, float64(running.Progress))
	set(snapshotTotal, float64(running.Total))
}
