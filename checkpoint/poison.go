package checkpoint

import (
	"fmt"
	"slices"

	"tailrace/internal/event"
)

// Poison is a change that cannot be published, and so stops its sinks until a person acts.
type Poison struct {
	// ID is the event's id. A row has another id each time that it is read, so there it stands for the document.
	ID  string `json:"id"`
	Row bool   `json:"row,omitempty"`
	// Sink is set if only that sink cannot take it.
	Sink      string     `json:"sink,omitempty"`
	Namespace string     `json:"namespace"`
	Time      event.Time `json:"time"`
	// Key is the redacted documentKey in JSON, or empty if that cannot be shown.
	Key   string `json:"key,omitempty"`
	Cause string `json:"cause,omitempty"`
	// Stopped are the sinks that have got as far as the change, and wait there.
	Stopped []string `json:"stopped,omitempty"`
	// Skip says that a person has asked for it to be passed.
	Skip bool `json:"skip,omitempty"`
}

const keyLabel = ", with the key "

// String says which change it is, as a person would look for it.
func (p Poison) String() string {
	kind := "change"
	if p.Row {
		kind = "row"
	}
	seconds, increment := p.Time.Split()
	text := fmt.Sprintf("the %s in %s at %s, Timestamp(%d, %d)", kind, p.Namespace, p.Time, seconds, increment)
	if p.Key != "" {
		text += keyLabel + p.Key
	}
	if p.Sink != "" {
		text += ", for the sink " + p.Sink
	}
	return text
}

// StopAt stores the change that some sinks stop at, in place of any earlier one of theirs that was not skipped.
func (r *Record) StopAt(poison Poison) {
	if len(poison.Key) > maxGapKeyBytes {
		poison.Key = ""
	}
	r.releaseFromPoisons(poison.Stopped)
	if at := slices.IndexFunc(r.Poisons, poison.isSame); at >= 0 {
		r.Poisons[at].Stopped = joined(r.Poisons[at].Stopped, poison.Stopped)
	} else {
		r.Poisons = append(r.Poisons, poison)
	}
}

// releaseFromPoisons notes that some sinks wait at no change.
func (r *Record) releaseFromPoisons(sinks []string) {
	for i := range r.Poisons {
		if p := &r.Poisons[i]; !p.Skip {
			p.Stopped = except(p.Stopped, sinks)
		}
	}
	r.Poisons = slices.DeleteFunc(r.Poisons, func(p Poison) bool { return !p.Skip && len(p.Stopped) == 0 })
}

// Stops returns the changes that sinks have stopped at, and that nobody has skipped.
func (r *Record) Stops() []Poison {
	return slices.DeleteFunc(slices.Clone(r.Poisons), func(p Poison) bool { return p.Skip })
}

// StopOf returns the one of Stops that a sink waits at, or nil.
func (r *Record) StopOf(sink string) *Poison {
	for _, p := range r.Stops() {
		if slices.Contains(p.Stopped, sink) {
			return &p
		}
	}
	return nil
}

// SkipPoison asks the leader to pass a change. It reports false if no sink is stopped there any more.
func (r *Record) SkipPoison(poison Poison) bool {
	at := slices.IndexFunc(r.Poisons, poison.isSame)
	if at < 0 || r.Poisons[at].Skip {
		return false
	}
	r.Poisons[at].Skip = true
	r.Poisons[at].Cause = ""
	return true
}

// Skips reports whether a person has asked for a change to be passed.
func (r *Record) Skips(poison Poison) bool {
	return slices.ContainsFunc(r.Poisons, poison.isSkippedBy)
}

// WithdrawSkip forgets that a person has asked for a change to be passed.
func (r *Record) WithdrawSkip(poison Poison) {
	r.Poisons = slices.DeleteFunc(r.Poisons, poison.isSkippedBy)
}

func (p Poison) isSkippedBy(stored Poison) bool { return stored.Skip && p.isSame(stored) }

func (p Poison) isSame(other Poison) bool { return p.ID == other.ID && p.Sink == other.Sink }

// forgetPassedPoisons keeps a skip for as long as its change may be read again. A restart reads all of a transaction
// again, and all of a page. If that had two poison changes, and the first skip were used up, they would take turns to
// stop the pipeline for ever.
func (r *Record) forgetPassedPoisons() {
	r.Poisons = slices.DeleteFunc(r.Poisons, func(p Poison) bool {
		mayMeetIt := func(sink string) bool {
			rowStillToSkip := p.Row && p.Skip && r.NextSnapshot(SinkSet{sink}) != nil
			s, configured := r.Sinks[sink]
			return configured && (s.ReadFrom() <= p.Time || rowStillToSkip)
		}
		if p.Skip && p.Sink == "" {
			return !slices.ContainsFunc(r.SinkNames(), mayMeetIt)
		}
		return !slices.ContainsFunc(p.Stopped, mayMeetIt)
	})
}

// ForgetPoisons is for a stream that starts over.
func (r *Record) ForgetPoisons() { r.Poisons = nil }
