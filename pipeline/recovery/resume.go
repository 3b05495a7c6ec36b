package recovery

import (
	"tailrace/checkpoint"
	"tailrace/internal/event"
)

// ResumeReason is why a sink starts where it does.
type ResumeReason int

const (
	// Continues is the ordinary case: the sink goes on after the last thing that it has.
	Continues ResumeReason = iota
	// Adopted is a sink that has this pipeline's messages, although there is no checkpoint.
	Adopted
	// Added is a sink that is new to a pipeline which has run before.
	Added
	// Returned is a sink that was left out of the last run, and had been in an earlier one.
	Returned
	// LostAckedData is a broker that no longer has all that it acknowledged.
	LostAckedData
	// MayRepeat is a broker that took messages after the checkpoint, and no longer has them to say which.
	MayRepeat
)

// String is the sentence for the log.
func (r ResumeReason) String() string {
	switch r {
	case Adopted:
		return "there is no checkpoint, but the broker has this pipeline's messages; resuming after the last one"
	case Added:
		return "the sink is new, and starts where the others are"
	case Returned:
		return "the sink was left out of an earlier run; resuming where it stopped"
	case LostAckedData:
		return "the broker has lost acknowledged messages; publishing them again"
	case MayRepeat:
		return "the broker's newest messages were purged or expired before the checkpoint passed them; " +
			"some messages may repeat"
	default:
		return "the sink goes on after its last message"
	}
}

// resume finds where a sink stands, from the record and its tail alone.
//
// Neither is enough by itself. The checkpoint is written about once a second, so after a crash the broker is usually
// ahead of it, and resuming from the checkpoint would repeat those messages. The stamp on the broker's last message is
// exact, but on a quiet stream it grows old and can expire, while the checkpoint moves on. So the later of the two
// wins, unless the broker's sequence shows that it has lost what the checkpoint believes it to have.
func resume(record *checkpoint.Record, s Sink, startIsSet bool) (checkpoint.Sink, ResumeReason) {
	state := recordedState(record, s)
	if s.StillOpen {
		return state, Continues
	}
	unopened := state.Unopened
	known := !unopened.Ever
	absent, wasAbsent := record.AbsentSinks[s.Name]
	isBack := wasAbsent && !known && (s.Address == absent.Last.Address || s.Tail.Identity == absent.Last.Identity)
	if isBack {
		state = absent.Last
		known = true
	}
	stamped := s.Stamp.Position
	reason := Continues
	switch {
	case unopened.FirstRun && s.hasStamp() && !startIsSet:
		state = beginningAfterMessage(stamped)
		reason = Adopted
	case unopened.FirstRun:
	case !known && s.hasStamp():
		state = beginningAfterMessage(stamped)
		reason = Returned
	case !known:
		reason = Added
	case s.lostAckedData(state):
		state.Position = state.Origin
		if s.hasStamp() {
			state.Position = stamped
		}
		reason = LostAckedData
	case isBack:
		reason = Returned
	case s.Tail.Sequence > state.Sequence && s.Tail.Uncertain:
		reason = MayRepeat
	}
	state.Position = event.Later(state.Position, stamped)
	if until := unopened.TailCountsUntil; reason == Continues && until.Generation == stamped.Generation {
		state.Position = event.Later(state.Position, carriedOver(stamped, until.Time, state.Position.Generation))
	}
	state.Unopened = checkpoint.Unopened{}
	state.Address = s.Address
	state.Identity = s.Tail.Identity
	state.Sequence = s.Tail.Sequence
	return state, reason
}

// recordedState returns the record's state of a sink. One that it does not have begins with the sink that is most
// ahead, and stays there until it can be opened.
func recordedState(record *checkpoint.Record, s Sink) checkpoint.Sink {
	if state, known := record.Sinks[s.Name]; known {
		return state
	}
	// The sink has had no message, so its origin must not look like one. See followsMessage.
	state := checkpoint.Sink{Address: s.Address, Origin: record.Furthest().StartOfTime(), Position: record.Furthest()}
	state.Unopened = unopenedState(record, state)
	state.Unopened.Ever = true
	state.Unopened.FirstRun = len(record.Sinks) == 0
	if s.Transactions && !state.Unopened.FirstRun && state.Position.Token != event.LastToken {
		state.Position = state.Origin // or it might get the rest of a transaction, with an end that counts all of it
	}
	return state
}

// unopenedState keeps what a sink's tail will have to be compared with.
func unopenedState(record *checkpoint.Record, state checkpoint.Sink) checkpoint.Unopened {
	if state.Unopened.Is {
		return state.Unopened
	}
	return checkpoint.Unopened{Is: true, Version: record.CommittedVersion, Scope: record.LastSeenEvent.Scope}
}

// carriedOver returns a position, but no later than a time, in another generation.
func carriedOver(position event.Position, limit event.Time, generation uint64) event.Position {
	if position.Time > limit {
		position = event.Position{Time: limit}
	}
	position.Generation = generation
	return position
}

// beginningAfterMessage is for a sink that already has messages, up to a stamp. Its origin must show that, but
// at-least-once stamps have neither a token nor a count. A count of one still lies before every event at that time.
func beginningAfterMessage(stamped event.Position) checkpoint.Sink {
	if !followsMessage(stamped) {
		stamped = stamped.Next()
	}
	return checkpoint.Sink{Origin: stamped, Position: stamped}
}

// followsMessage tells the position of a message, which has a token or a count, from a mere time.
func followsMessage(position event.Position) bool { return position != position.StartOfTime() }

func (s Sink) hasStamp() bool { return s.Stamp.Position.Time != 0 }

// lostAckedData compares the tail with what the record says that the broker had.
func (s Sink) lostAckedData(recorded checkpoint.Sink) bool {
	madeAnew := s.Tail.Identity != recorded.Identity && !s.Tail.Continued
	hadMessages := recorded.Sequence > 0
	return s.Tail.Rewound || s.Tail.Sequence < recorded.Sequence || madeAnew && hadMessages
}

// mayLackMessages reports whether the checkpoint may have passed messages that the broker does not have.
func (s *sinkState) mayLackMessages() bool { return s.reason == LostAckedData || s.reason == Returned }
