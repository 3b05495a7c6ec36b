package ops

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"tailrace/checkpoint"
	"tailrace/internal/event"
	"tailrace/internal/query"
)

// Status is how a pipeline is doing.
type Status struct {
	Name string `json:"name"`
	// Healthy says that a leader is streaming less than a minute behind, that no gap is open, and that nothing has
	// stalled.
	Healthy bool `json:"healthy"`
	// Stalled says why a snapshot is not getting anywhere.
	Stalled string `json:"stalled,omitempty"`
	// StoppedAt is a change that cannot be published. If sinks have stopped at several, it is one of them.
	StoppedAt *PoisonReport `json:"stoppedAt,omitempty"`
	// State is the leader's, or "stopped".
	State  string  `json:"state"`
	Leader *Leader `json:"leader"`
	// Instance is the process that gives this status. It is nil if a command has read the record itself.
	Instance *Instance `json:"instance,omitempty"`

	Position             time.Time `json:"position,omitzero"`
	PositionAgeSeconds   float64   `json:"positionAgeSeconds"`
	CheckpointAgeSeconds float64   `json:"checkpointAgeSeconds"`
	LagSeconds           float64   `json:"lagSeconds"`
	// Cursors counts the change streams that are open.
	Cursors int `json:"cursors"`
	// Oplog is nil if MongoDB does not say.
	Oplog       *Oplog            `json:"oplog"`
	Collections []checkpoint.Rate `json:"collections"`
	Sinks       []SinkStatus      `json:"sinks"`
	// Snapshots are those that are not over, and the last one if it failed.
	Snapshots []SnapshotReport `json:"snapshots"`
	Gaps      []GapReport      `json:"gaps"`
}

// Leader is the instance that holds the lease.
type Leader struct {
	Host string `json:"host"`
	PID  int    `json:"pid"`
	Term uint64 `json:"term"`
}

// Instance is one running process.
type Instance struct {
	Leads   bool   `json:"leads"`
	Ready   bool   `json:"ready"`
	State   string `json:"state"`
	Version string `json:"version"`
}

// Oplog is how far back MongoDB's history reaches.
type Oplog struct {
	WindowSeconds float64 `json:"windowSeconds"`
	// TimeLeftSeconds is the time until the oplog would lose the position, at the write rate so far.
	TimeLeftSeconds float64 `json:"timeLeftSeconds"`
}

// The states of a sink.
const (
	SinkPublishing = "publishing"
	SinkFailing    = "failing"
	SinkIdle       = "idle"
)

// SinkStatus is one broker.
type SinkStatus struct {
	Name        string    `json:"name"`
	Address     string    `json:"address"`
	State       string    `json:"state"`
	Position    time.Time `json:"position,omitzero"`
	LastError   string    `json:"lastError,omitempty"`
	LastErrorAt time.Time `json:"lastErrorAt,omitzero"`
	// Stopped says that it fails in a way that needs a person, and StoppedAt at which change, if any.
	Stopped   bool          `json:"stopped,omitempty"`
	StoppedAt *PoisonReport `json:"stoppedAt,omitempty"`
	// OwnCursor says that it does not share the first cursor.
	OwnCursor  bool    `json:"ownCursor,omitempty"`
	LagSeconds float64 `json:"lagSeconds"`
	// TimeLeftSeconds is as in Oplog, for this sink's position. It is nil if MongoDB does not say.
	TimeLeftSeconds *float64 `json:"timeLeftSeconds"`
}

// seconds rounds to the millisecond, and is never negative.
func seconds(d time.Duration) float64 { return max(d, 0).Round(time.Millisecond).Seconds() }

// NewStatus describes a record. live is the leader's activity if the leader is this process, and otherwise nil. cluster
// is zero if MongoDB did not answer.
func NewStatus(record *checkpoint.Record, live *checkpoint.Activity, cluster query.Cluster) Status {
	recordAge := time.Since(record.Activity.At)
	activity, hasLeader := estimateActivity(record, recordAge)
	if live != nil {
		activity = *live
		hasLeader = true
	}
	gaps := Gaps(record, false).Gaps
	stalled := cmp.Or(activity.Stalled, failedCopy(record))
	s := Status{
		Name:        record.Name,
		Healthy:     activity.Streaming && activity.Lag < time.Minute && len(gaps) == 0 && stalled == "",
		Stalled:     stalled,
		State:       activity.State,
		LagSeconds:  seconds(activity.Lag),
		Collections: append([]checkpoint.Rate{}, activity.Rates...),
		Sinks:       sinkStatuses(record, activity, cluster),
		Cursors:     activity.Cursors,
		Snapshots:   []SnapshotReport{},
		Gaps:        gaps,
	}
	if record.Version == 0 {
		return s // the instance has not read or written a record yet
	}

	for _, sink := range s.Sinks {
		s.StoppedAt = cmp.Or(s.StoppedAt, sink.StoppedAt)
	}
	if hasLeader {
		s.Leader = &Leader{Host: record.Lease.Host, PID: record.Lease.PID, Term: record.Lease.Term}
	}
	s.Position = record.Position.Time.Wall()
	s.PositionAgeSeconds = seconds(time.Since(s.Position))
	s.CheckpointAgeSeconds = seconds(recordAge)
	if record.Activity.At.IsZero() {
		// A record of format 1 has no activity, so the position's age is all that is known.
		s.LagSeconds = s.PositionAgeSeconds
		s.CheckpointAgeSeconds = s.PositionAgeSeconds
	}
	s.Oplog = oplogStatus(cluster, record.Position.Time)
	for i, job := range record.Snapshots {
		isLast := i == len(record.Snapshots)-1
		if !job.Ended() || isLast && job.State == checkpoint.Failed {
			s.Snapshots = append(s.Snapshots, newSnapshotReport(job))
		}
	}
	return s
}

// failedCopy says why a copy has failed that nobody asked for, and that waits for the next start or reload.
func failedCopy(record *checkpoint.Record) string {
	for _, job := range record.Snapshots {
		if job.RetryNamespaces != nil {
			return fmt.Sprintf("the snapshot %s has failed, and is tried again after a reload: %s",
				job.SnapshotID(), job.Error)
		}
	}
	return ""
}

// estimateActivity returns what the leader is probably doing now, from what it stored recordAge ago.
func estimateActivity(record *checkpoint.Record, recordAge time.Duration) (_ checkpoint.Activity, hasLeader bool) {
	const clockSkew = 2 * time.Second
	hasLeader = record.Lease.Holder != "" && recordAge < record.Lease.TTL+clockSkew
	activity := record.Activity
	if !hasLeader {
		activity.State = "stopped"
		activity.Streaming = false
		activity.Rates = nil
		activity.Stalled = ""
		activity.Cursors = 0
	}
	// A leader that was keeping up is taken to be doing so still. Otherwise the lag has grown since.
	if keepingUp := activity.Streaming && activity.Lag <= time.Second; !keepingUp {
		activity.Lag += recordAge
	}
	activity.Sinks = map[string]checkpoint.SinkActivity{}
	for _, name := range slices.Concat(record.SinkNames(), slices.Collect(maps.Keys(record.Activity.Sinks))) {
		sink, known := record.Activity.Sinks[name]
		if !known { // before format 3, all sinks went at one pace
			sink = checkpoint.SinkActivity{Streaming: record.Activity.Streaming, Lag: record.Activity.Lag}
		}
		sink.Streaming = sink.Streaming && hasLeader
		sink.OwnCursor = sink.OwnCursor && hasLeader
		if keepingUp := sink.Streaming && sink.Lag <= time.Second; !keepingUp {
			sink.Lag += recordAge
		}
		activity.Sinks[name] = sink
	}
	return activity, hasLeader
}

// oplogStatus returns nil if MongoDB does not say where its oplog starts.
func oplogStatus(cluster query.Cluster, position event.Time) *Oplog {
	if cluster.Oldest == 0 {
		return nil
	}
	start := cluster.Oldest.Wall()
	oplog := &Oplog{WindowSeconds: seconds(cluster.Latest.Wall().Sub(start))}
	if position >= cluster.Oldest {
		oplog.TimeLeftSeconds = seconds(position.Wall().Sub(start) + cluster.Headroom())
	}
	return oplog
}

func sinkStatuses(record *checkpoint.Record, activity checkpoint.Activity, cluster query.Cluster) []SinkStatus {
	// A sink that was never reached is known only by its fault.
	names := slices.Collect(maps.Keys(record.Sinks))
	names = slices.AppendSeq(names, maps.Keys(activity.Faults))
	slices.Sort(names)

	statuses := []SinkStatus{}
	for _, name := range slices.Compact(names) {
		stored := record.Sinks[name]
		fault := activity.Faults[name]
		s := SinkStatus{
			Name:        name,
			Address:     stored.Address,
			State:       SinkIdle,
			LastError:   fault.Error,
			LastErrorAt: fault.At,
			Stopped:     fault.Lasts && fault.NeedsPerson,
			OwnCursor:   activity.Sinks[name].OwnCursor,
			LagSeconds:  seconds(activity.Sinks[name].Lag),
		}
		if stored.Position.Time != 0 {
			s.Position = stored.Position.Time.Wall()
			if oplog := oplogStatus(cluster, stored.ReadFrom()); oplog != nil {
				s.TimeLeftSeconds = &oplog.TimeLeftSeconds
			}
		}
		// The record keeps a stop for a while after it is cured.
		if poison := record.StopOf(name); poison != nil && (fault.Lasts || !activity.Sinks[name].Streaming) {
			s.StoppedAt = newPoisonReport(*poison)
		}
		if fault.Lasts {
			s.State = SinkFailing
		} else if activity.Sinks[name].Streaming {
			s.State = SinkPublishing
		}
		statuses = append(statuses, s)
	}
	return statuses
}

// Status reports from the record alone, and the oplog if MongoDB answers.
func (c Client) Status(ctx context.Context) Status {
	var cluster query.Cluster
	if c.Mongo != nil {
		cluster, _ = c.source().Oplog.Measure(ctx) // the oplog is then shown as unknown
	}
	return NewStatus(c.Checkpoint.Record(), nil, cluster)
}
