package ops

import (
	"cmp"
	"time"

	"tailrace/checkpoint"
)

// slack allows for a slow write, and for two clocks that differ a little.
const slack = 2 * time.Second

// The states that no leader reports of itself.
const (
	stateStopped = "stopped"
	stateUnknown = "unknown"
)

func leaderOf(record *checkpoint.Record) *Leader {
	return &Leader{Host: record.Lease.Host, PID: record.Lease.PID, Term: record.Lease.Term}
}

// estimateActivity returns what the leader is probably doing now, from what it stored some time ago. The leader is nil
// if its lease has run out.
func estimateActivity(record *checkpoint.Record, age time.Duration) (checkpoint.Activity, *Leader) {
	activity, leader := record.Activity, leaderOf(record)
	leader.Silent = age > cmp.Or(activity.NextWithin, record.Lease.TTL/3)+slack
	isHeard := !leader.Silent
	if leader.Silent {
		activity.State = stateUnknown
	}
	if record.Lease.Holder == "" || age >= record.Lease.TTL+slack {
		leader, isHeard = nil, false
		activity.State = stateStopped
	}
	if !isHeard {
		activity.Streaming = false
		activity.Rates = nil
		activity.PerSecond = 0
		activity.Stalled = ""
		activity.Cursors = 0
	}
	// A leader that was keeping up is taken to be doing so still. Otherwise the lag has grown since.
	if keepingUp := activity.Streaming && activity.Lag <= time.Second; !keepingUp {
		activity.Lag += age
	}
	activity.Sinks = map[string]checkpoint.SinkActivity{}
	for _, name := range record.KnownSinks() {
		sink, known := record.Activity.Sinks[name]
		if !known { // before format 3, all sinks went at one pace
			sink = checkpoint.SinkActivity{Streaming: record.Activity.Streaming, Lag: record.Activity.Lag}
		}
		sink.Streaming = sink.Streaming && isHeard
		sink.OwnCursor = sink.OwnCursor && isHeard
		if leader == nil {
			sink.Paused = record.PauseOf(name) != nil
		}
		if keepingUp := sink.Streaming && sink.Lag <= time.Second; !keepingUp {
			sink.Lag += age
		}
		activity.Sinks[name] = sink
	}
	return activity, leader
}
