package ops

import (
	"fmt"
	"slices"
	"time"

	"tailrace/checkpoint"
)

// attention returns all that keeps the pipeline from being healthy. No sentence has a figure that changes by the
// second, so that the page can leave them alone.
func (s Status) attention(streaming bool) []string {
	reasons := []string{}
	add := func(format string, args ...any) { reasons = append(reasons, fmt.Sprintf(format, args...)) }
	isHeard := false
	switch s.State {
	case stateStopped:
		add("No instance leads, so nothing is published.")
	case stateUnknown:
		add("The leader has not written the checkpoint when it should have. If it is dead, a standby takes over.")
	default:
		isHeard = true
	}
	for _, sink := range s.Sinks {
		if reason := sink.attention(isHeard); reason != "" {
			add("The sink %s %s.", sink.Name, reason)
		}
	}
	isExplained := func(sink SinkStatus) bool { return sink.Pause != nil || sink.State == SinkFailing }
	isIdle := func(sink SinkStatus) bool { return !isExplained(sink) && sink.State != SinkPublishing }
	if isHeard && !streaming && (!slices.ContainsFunc(s.Sinks, isExplained) || slices.ContainsFunc(s.Sinks, isIdle)) {
		add("Not every sink is streaming. The leader's state is: %s.", s.State)
	}
	if len(s.Gaps) == 1 {
		add("A gap is open, so consumers lack changes.")
	} else if len(s.Gaps) > 1 {
		add("%d gaps are open, so consumers lack changes.", len(s.Gaps))
	}
	for _, stale := range s.StaleHashes {
		add("redaction.key has changed, so the consumers of %s hold old hashes. To bring them in step: %s", stale.Sink,
			stale.Command)
		add("If those consumers need no copy: tailrace snapshot --cancel %s", stale.ID)
	}
	if s.Stalled != "" {
		add("A snapshot is not getting anywhere: %s", s.Stalled)
	}
	for _, job := range s.Snapshots {
		if job.State == checkpoint.Failed {
			add("The snapshot %s has failed. Ask for it again, or dismiss it: tailrace snapshot --cancel %[1]s", job.ID)
		}
	}
	return slices.Compact(reasons)
}

// attention returns what is the matter with a sink, or "". Its lag is left out where no leader is heard.
func (s SinkStatus) attention(leaderIsHeard bool) string {
	switch {
	case s.Pause != nil:
		return fmt.Sprintf("was paused by %s, and gets nothing until tailrace resume", s.Pause.By)
	case s.StoppedAt != nil:
		return "has stopped at a change that it cannot take"
	case s.Stopped:
		return "has a fault that needs a person"
	case s.State == SinkFailing && !leaderIsHeard:
		return "was failing when the leader last reported"
	case s.State == SinkFailing:
		return "is failing, and is being tried again"
	case leaderIsHeard && s.LagSeconds >= time.Minute.Seconds():
		return "is more than a minute behind"
	}
	return ""
}
