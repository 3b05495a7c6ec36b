package pipeline

import (
	"errors"
	"time"

	"tailrace/checkpoint"
	"tailrace/internal/query"
	"tailrace/pipeline/output"
	"tailrace/pipeline/recovery"
	"tailrace/sink"
)

// Observer counts what a pipeline does. Its methods must be quick, and safe for concurrent use.
type Observer interface {
	// Published keeps no reference to the units.
	Published(sink string, units []sink.Unit, took time.Duration)
	Reassembled()
	Announced(checkpoint.Reason)
	Reopening(Cause)
}

// Cause is why the stream is opened again.
type Cause string

// The causes.
const (
	CauseMongoDB     Cause = "mongodb"
	CauseSink        Cause = "sink"
	CauseCheckpoint  Cause = "checkpoint"
	CauseLease       Cause = "lease"
	CauseHistoryLost Cause = "history_lost"
	CauseReset       Cause = "reset"
	CauseReload      Cause = "reload"
)

// Causes returns them all.
func Causes() []Cause {
	return []Cause{
		CauseMongoDB, CauseSink, CauseCheckpoint, CauseLease, CauseHistoryLost, CauseReset, CauseReload,
	}
}

func causeOf(err error) Cause {
	switch {
	case startsOver(err):
		return CauseReset
	case errors.Is(err, query.ErrHistoryLost):
		return CauseHistoryLost
	case errors.Is(err, output.ErrLeaseExpired), errors.Is(err, checkpoint.ErrLeaseLost):
		return CauseLease
	case errors.As(err, new(output.SinkError)):
		return CauseSink
	case errors.As(err, new(checkpoint.StoreError)):
		return CauseCheckpoint
	}
	return CauseMongoDB
}

// startsOver reports whether an attempt has ended so that every sink can be moved. That is no fault.
func startsOver(err error) bool {
	return errors.Is(err, errReset) || errors.As(err, new(recovery.StartOver))
}

// sinkMonitor is the output.Monitor of one sink.
type sinkMonitor struct {
	sink     string
	observer Observer
	status   *status
	meter    *meter
}

func (m sinkMonitor) Published(units []sink.Unit, took time.Duration) {
	m.observer.Published(m.sink, units, took)
	m.meter.count(m.sink, units)
}

func (m sinkMonitor) Healthy() { m.status.sinkHealthy(m.sink) }

// Ready reports whether any sink has a stream or this instance is a healthy standby, with a few words on its state.
func (p *Pipeline) Ready() (bool, string) { return p.status.state() }

// Activity says what this instance is doing now.
func (p *Pipeline) Activity() checkpoint.Activity {
	activity := p.status.activity()
	activity.Rates, activity.PerSecond = p.meter.rates()
	activity.Sensitive = p.exposures.report()
	activity.NextWithin = renewalInterval(p.opts.Leader.Record().Lease, p.opts.Interval)
	for name, s := range activity.Sinks {
		s.Lag = p.meter.lag(name)
		activity.Sinks[name] = s
		activity.Lag = max(activity.Lag, s.Lag)
	}
	return activity
}

// Buffered returns the bytes of the messages that wait for a sink.
func (p *Pipeline) Buffered() int64 { return p.meter.buffered() }
