package checkpoint

import (
	"slices"
	"time"
)

// Pause is a person's request that nothing be published. It lasts until a resume, through restarts and reloads.
type Pause struct {
	// Sink is empty for the whole pipeline, which includes the sinks that are added later.
	Sink  string    `json:"sink,omitempty"`
	By    string    `json:"by"`
	Since time.Time `json:"since"`
}

// PauseOf returns the pause that holds a sink, or nil. For "", it is that of the whole pipeline.
func (r *Record) PauseOf(sink string) *Pause {
	for _, p := range r.Pauses {
		if p.Sink == "" || p.Sink == sink {
			return &p
		}
	}
	return nil
}

// Pause holds a sink, or with "" the pipeline. It reports false if that is held already.
func (r *Record) Pause(sink, by string) bool {
	if r.PauseOf(sink) != nil {
		return false
	}
	r.Pauses = append(slices.Clip(r.Pauses), Pause{Sink: sink, By: by, Since: time.Now().UTC()})
	return true
}

// Resume lets a sink go on, or with "" all of them. It reports false if there was nothing to resume.
func (r *Record) Resume(sink string) bool {
	if sink == "" {
		resumed := len(r.Pauses) > 0
		r.Pauses = nil
		return resumed
	}
	if r.PauseOf(sink) == nil {
		return false
	}
	// If the whole pipeline was paused, each of the other sinks now is.
	var kept []Pause
	for _, other := range except(joined(r.KnownSinks(), r.pausedByName()), []string{sink}) {
		if p := r.PauseOf(other); p != nil {
			p.Sink = other
			kept = append(kept, *p)
		}
	}
	r.Pauses = kept
	return true
}

func (r *Record) pausedByName() (sinks []string) {
	for _, p := range r.Pauses {
		if p.Sink != "" {
			sinks = append(sinks, p.Sink)
		}
	}
	return sinks
}
