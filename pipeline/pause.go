package pipeline

import "time"

// followPauses closes the sinks that the record says are paused, and has those opened again that no longer are.
//
// A paused sink is one that is closed for longer. It keeps its position in the record, and comes back through the same
// recovery as after an outage. So a pause can lose or repeat nothing that an outage could not.
func (s *supervisor) followPauses() {
	record, p := s.committer.Record(), s.pipeline
	for _, sink := range s.sinks {
		pause := record.PauseOf(sink.name())
		if pause == nil {
			p.status.sinkResumed(sink.name()) // it may have been paused in an earlier attempt
		}
		switch {
		case pause == nil && sink.phase == paused:
			if len(s.in(closed)) == 0 {
				s.lastFault = nil // it is from before the pause
			}
			sink.enter(closed)
			sink.notBefore = time.Now()
		case pause == nil, sink.phase == paused, sink.phase == opening:
		case sink.phase == publishing:
			if !sink.session.isEnding {
				s.endSession(sink.session) // the other sinks of its session go on in a new one
			}
		default:
			sink.closeWriter()
			sink.fault = nil
			sink.enter(paused)
			p.status.sinkPaused(sink.name(), pause.By)
		}
	}
}

// sinkPaused notes that a sink has been closed for a pause. A fault that it had is no longer anyone's concern.
func (s *status) sinkPaused(name, by string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	sink := s.sinks[name]
	if !sink.paused {
		s.log.Warn("the sink is paused, and gets nothing until tailrace resume", "sink", name, "by", by)
	}
	sink.paused = true
	sink.streaming = false
	sink.awaitsTurn = false
	sink.fault.End()
	s.isBetweenAttempts = false
}

func (s *status) sinkResumed(name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if sink := s.sinks[name]; sink.paused {
		sink.paused = false
		s.ready = false
		s.summary = "resuming"
		s.log.Info("the sink is resumed", "sink", name)
	}
}
