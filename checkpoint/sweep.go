package checkpoint

import (
	"slices"

	"tailrace/internal/event"
	"tailrace/internal/rules"
)

// Sweep is the work of removing from a table every key of a collection whose last message is from before a time. By
// then a whole copy has begun that has since ended, or the collection was emptied.
type Sweep struct {
	Sink      string `json:"sink"`
	Namespace string `json:"namespace"`
	// Before is a time, with its generation.
	Before event.Position `json:"before"`
	// CopyAfter says that keys of an earlier form are being removed. A consumer that reads an id out of each key takes
	// their tombstones for deletes of documents that exist, so their rows must come once more.
	CopyAfter bool `json:"copyAfter,omitempty"`
}

func (s Sweep) isOfSameTable(other Sweep) bool {
	return s.Sink == other.Sink && s.Namespace == other.Namespace
}

// NoteRewind says that the stream starts over, and that every message so far is from before a time.
func (r *Record) NoteRewind(from event.Time) { r.RewoundFrom = max(r.RewoundFrom, from) }

// maxSweeps bounds the sweeps of one sink. A copy that is already under way may still add its own.
const maxSweeps = 100

// HasRoomToSweep reports whether a sink may be given another sweep.
func (r *Record) HasRoomToSweep(sink string) bool {
	count := 0
	for _, s := range r.Sweeps {
		if s.Sink == sink {
			count++
		}
	}
	return count < maxSweeps
}

// AddSweep stores a sweep. If its table already has one, the two become one that does the work of both.
func (r *Record) AddSweep(sweep Sweep) {
	at := slices.IndexFunc(r.Sweeps, sweep.isOfSameTable)
	if at < 0 {
		r.Sweeps = append(r.Sweeps, sweep)
	} else {
		r.Sweeps[at].Before = event.Later(r.Sweeps[at].Before, sweep.Before)
		r.Sweeps[at].CopyAfter = r.Sweeps[at].CopyAfter || sweep.CopyAfter
	}
}

// FinishSweep says that the sink has acknowledged all removals. If there were any, lastRemoval is the position of the
// last. Like a marker, it is not in the oplog, so a sink that falls back before it has a gap.
func (r *Record) FinishSweep(sweep Sweep, lastRemoval event.Position) {
	// A later sweep may have taken its place, and then stays.
	if at := slices.IndexFunc(r.Sweeps, sweep.isOfSameTable); at >= 0 && r.Sweeps[at].Before == sweep.Before {
		if r.Sweeps[at].CopyAfter {
			only := rules.Selection{Include: []string{sweep.Namespace}}
			r.QueueSnapshot(SnapshotJob{Reason: Repair, Sinks: SinkSet{sweep.Sink}, Select: only})
		}
		r.Sweeps = slices.Delete(r.Sweeps, at, at+1)
	}
	if s, configured := r.Sinks[sweep.Sink]; configured {
		s.LastMarker = event.Later(s.LastMarker, lastRemoval)
		r.Sinks[sweep.Sink] = s
	}
}

// ReplaceSweeps is for sinks whose stream does not go on where it stopped. The rows that a sweep relies on may be
// lost there, or be written over by older changes, and it would then remove documents that exist. So a new copy takes
// its place. It also forgets the sweeps of sinks that the record has forgotten.
func (r *Record) ReplaceSweeps(sinks []string) {
	for _, sink := range sinks {
		job := SnapshotJob{Reason: Repair, Sinks: SinkSet{sink}}
		for _, s := range r.Sweeps {
			if s.Sink == sink {
				job.Select = rules.Selection{Include: append(job.Select.Include, s.Namespace)}
			}
		}
		if job.Select.Include != nil {
			r.QueueSnapshot(job)
		}
	}
	r.Sweeps = slices.DeleteFunc(r.Sweeps, func(s Sweep) bool {
		_, configured := r.Sinks[s.Sink]
		_, absent := r.AbsentSinks[s.Sink]
		return slices.Contains(sinks, s.Sink) || !configured && !absent
	})
}

// FinishSurvey takes the collections of which only a sink's tables knew, and has them copied.
func (r *Record) FinishSurvey(sink string, forgotten []string) {
	r.Unsurveyed = slices.DeleteFunc(slices.Clone(r.Unsurveyed), func(name string) bool { return name == sink })
	forgotten = slices.DeleteFunc(slices.Clone(forgotten), func(name string) bool {
		return !r.Views[sink].Copied.Has(event.ParseNamespace(name))
	})
	if len(forgotten) > 0 {
		only := rules.Selection{Include: forgotten}
		r.QueueSnapshot(SnapshotJob{Reason: SourceChanged, Sinks: SinkSet{sink}, Select: only})
	}
}
