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
	// At is when the status was made.
	At time.Time `json:"at"`
	// Healthy says that nothing needs attention. Attention has a sentence for each thing that does.
	Healthy   bool     `json:"healthy"`
	Attention []string `json:"attention"`
	// Stalled says why a snapshot is not getting anywhere.
	Stalled string `json:"stalled,omitempty"`
	// StoppedAt is a change that cannot be published. If sinks have stopped at several, it is one of them.
	StoppedAt *PoisonReport `json:"stoppedAt,omitempty"`
	// State is the leader's, or "unknown" while that is silent, or "stopped".
	State  string  `json:"state"`
	Leader *Leader `json:"leader"`
	// Instance is the process that gives this status. It is nil if a command has read the record itself.
	Instance *Instance `json:"instance,omitempty"`

	Position             time.Time `json:"position,omitzero"`
	PositionAgeSeconds   float64   `json:"positionAgeSeconds"`
	CheckpointAgeSeconds float64   `json:"checkpointAgeSeconds"`
	LagSeconds           float64   `json:"lagSeconds"`
	// AgeSeconds is how long ago the leader reported its state, lags and rates. It is zero in the leader's own status.
	AgeSeconds float64 `json:"ageSeconds"`
	// MessagesPerSecond is the sum over all collections, of which Collections has only the busiest.
	MessagesPerSecond float64 `json:"messagesPerSecond"`
	// Cursors counts the change streams that are open.
	Cursors int `json:"cursors"`
	// Oplog is nil if MongoDB does not say.
	Oplog       *Oplog            `json:"oplog"`
	Collections []checkpoint.Rate `json:"collections"`
	Sinks       []SinkStatus      `json:"sinks"`
	// Snapshots are those that are not over, and the failed ones that nothing has made up for.
	Snapshots []SnapshotReport `json:"snapshots"`
	// EndedSnapshots are the last few others, newest first.
	EndedSnapshots []SnapshotReport `json:"endedSnapshots"`
	Gaps           []GapReport      `json:"gaps"`
	// StaleHashes has the copies that a change of the redaction key calls for.
	StaleHashes     []StaleHashesReport        `json:"staleHashes"`
	SensitiveFields checkpoint.SensitiveFields `json:"sensitiveFields"`
}

// StaleHashesReport says that a sink's consumers hold hashes from an earlier key.
type StaleHashesReport struct {
	ID   string `json:"id"`
	Sink string `json:"sink"`
	// Key is the fingerprint of the present redaction key, as the header of a message has it.
	Key     string    `json:"key"`
	Since   time.Time `json:"since"`
	Command string    `json:"command"`
}

func staleHashesReports(record *checkpoint.Record) []StaleHashesReport {
	reports := []StaleHashesReport{}
	for _, sink := range record.SinkNames() {
		if view := record.Views[sink]; view.Stale.Namespaces != nil {
			reports = append(reports, StaleHashesReport{
				ID: view.Stale.ID, Sink: sink, Key: view.HashKey, Since: view.Stale.Since,
				Command: record.RehashCommand(sink),
			})
		}
	}
	return reports
}

// Leader is the instance that holds the lease.
type Leader struct {
	Host string `json:"host"`
	PID  int    `json:"pid"`
	Term uint64 `json:"term"`
	// Silent says that it should have written the checkpoint again by now, and may be dead.
	Silent bool `json:"silent,omitempty"`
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
	// AgeSeconds is how long ago it was measured.
	AgeSeconds float64 `json:"ageSeconds"`
}

// The states of a sink.
const (
	SinkPublishing = "publishing"
	SinkFailing    = "failing"
	SinkIdle       = "idle"
	SinkPaused     = "paused"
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
	// Pause is set from when a pause is asked for. State shows when the leader has carried it out.
	Pause *checkpoint.Pause `json:"pause,omitempty"`
	// OwnCursor says that it does not share the first cursor.
	OwnCursor  bool    `json:"ownCursor,omitempty"`
	LagSeconds float64 `json:"lagSeconds"`
	// TimeLeftSeconds is as in Oplog, for this sink's position. It is nil if MongoDB does not say.
	TimeLeftSeconds *float64 `json:"timeLeftSeconds"`
}

// seconds rounds to the millisecond, and is never negative.
func seconds(d time.Duration) float64 { return max(d, 0).Round(time.Millisecond).Seconds() }

// Observation is what a status is made from.
type Observation struct {
	Record *checkpoint.Record
	// RecordAge is how long ago a leader last wrote it.
	RecordAge time.Duration
	// Live is the leader's activity if the leader is this process, and otherwise nil.
	Live *checkpoint.Activity
	// Cluster is zero if MongoDB has not answered.
	Cluster    query.Cluster
	ClusterAge time.Duration
}

// NewStatus describes an observation.
func NewStatus(o Observation) Status {
	activity, leader := estimateActivity(o.Record, o.RecordAge)
	s := Status{
		Name:       o.Record.Name,
		At:         time.Now().UTC().Truncate(time.Millisecond),
		AgeSeconds: seconds(o.RecordAge),
		Gaps:       Gaps(o.Record, false).Gaps,
	}
	if o.Live != nil {
		activity = *o.Live
		leader = leaderOf(o.Record)
		s.AgeSeconds = 0
	}
	s.Stalled = cmp.Or(activity.Stalled, failedCopy(o.Record))
	s.State = activity.State
	s.LagSeconds = seconds(activity.Lag)
	s.MessagesPerSecond = activity.PerSecond
	s.Collections = append([]checkpoint.Rate{}, activity.Rates...)
	s.Sinks = sinkStatuses(o.Record, activity, o.Cluster)
	s.Cursors = activity.Cursors
	s.SensitiveFields = activity.Sensitive
	s.StaleHashes = staleHashesReports(o.Record)
	s.Snapshots, s.EndedSnapshots = snapshotReports(o.Record)
	if hasRecord := o.Record.Version > 0; hasRecord {
		s.Leader = leader
		s.addPosition(o)
	}
	s.Attention = s.attention(activity.Streaming)
	s.Healthy = len(s.Attention) == 0
	return s
}

func (s *Status) addPosition(o Observation) {
	record := o.Record
	for _, sink := range s.Sinks {
		s.StoppedAt = cmp.Or(s.StoppedAt, sink.StoppedAt)
	}
	s.Position = record.Position.Time.Wall()
	s.PositionAgeSeconds = seconds(time.Since(s.Position))
	s.CheckpointAgeSeconds = seconds(o.RecordAge)
	if record.Activity.At.IsZero() {
		// A record of format 1 has no activity, so the position's age is all that is known.
		s.LagSeconds = s.PositionAgeSeconds
		s.CheckpointAgeSeconds = s.PositionAgeSeconds
		s.AgeSeconds = s.PositionAgeSeconds
	}
	s.Oplog = oplogStatus(o.Cluster, record.Position.Time)
	if s.Oplog != nil {
		s.Oplog.AgeSeconds = seconds(o.ClusterAge)
	}
}

// snapshotReports returns Status.Snapshots and Status.EndedSnapshots.
func snapshotReports(record *checkpoint.Record) (open, ended []SnapshotReport) {
	const maxEnded = 5
	open, ended = []SnapshotReport{}, []SnapshotReport{}
	for _, job := range record.Snapshots {
		if !job.Ended() || job.FailureStands() {
			open = append(open, newSnapshotReport(job))
		} else {
			ended = append(ended, newSnapshotReport(job))
		}
	}
	slices.Reverse(ended)
	slices.SortStableFunc(ended, func(a, b SnapshotReport) int { return b.EndedAt.Compare(a.EndedAt) })
	return open, ended[:min(len(ended), maxEnded)]
}

// failedCopy explains the failure of a snapshot that the pipeline began by itself, and that it tries again at the next
// start or reload. It returns "" if there is none.
func failedCopy(record *checkpoint.Record) string {
	for _, job := range record.Snapshots {
		if job.RetryNamespaces != nil {
			return fmt.Sprintf("the snapshot %s has failed, and is tried again after a reload: %s",
				job.SnapshotID(), job.Error)
		}
	}
	return ""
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
	names := record.SinkNames()
	for name, sink := range activity.Sinks {
		// A sink that was never opened is known only by its pause or its fault.
		if sink.Paused {
			names = append(names, name)
		}
	}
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
			Pause:       record.PauseOf(name),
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
		switch {
		case activity.Sinks[name].Paused:
			s.State = SinkPaused
		case fault.Lasts:
			s.State = SinkFailing
		case activity.Sinks[name].Streaming:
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
	_ = c.Load(ctx) // the record has aged meanwhile; if it cannot be read again, the status shows its age
	record := c.Checkpoint.Record()
	return NewStatus(Observation{Record: record, RecordAge: time.Since(record.Activity.At), Cluster: cluster})
}
