package recovery_test

import (
	"errors"
	"slices"
	"testing"

	"tailrace/checkpoint"
	"tailrace/internal/event"
	"tailrace/pipeline/recovery"
	"tailrace/sink"
	"tailrace/test/testenv"
)

func TestASinkThatOpensLate(t *testing.T) {
	run(t, []decision{
		{
			"it goes on after its last message",
			func(s *situation) {
				s.Sinks[1].Stamp.Position = eventAt(600)
				s.withoutB()
			},
			[]string{"b 1/600"},
		},
		{
			"the oplog has rolled past it alone",
			func(s *situation) {
				s.withoutB()
				s.change("a", func(state *checkpoint.Sink) { state.Position = at(900) })
				s.rollOplogTo(700)
			},
			[]string{"b 1/700", "gap history_lost 500-700 b", "copy history_lost b"},
		},
		{
			"it is new, and gets all since the others went on",
			func(s *situation) {
				delete(s.Record.Sinks, "b")
				s.Sinks[1].Stamp = event.Stamp{}
				s.withoutB()
				s.change("a", func(state *checkpoint.Sink) { state.Position = at(900) })
			},
			[]string{"b 1/500", "copy initial b"},
		},
		{
			"it had passed the time that was skipped to",
			func(s *situation) {
				s.Record.RequestSkipTo(second(600))
				s.Sinks[1].Stamp.Position = eventAt(700)
				s.withoutB()
			},
			[]string{"b 2/700"},
		},
		{
			"it skipped changes while a collection was not watched, which is watched again",
			func(s *situation) {
				both, one := s.Rules, watching(true, "shop.users")
				s.Rules = one
				s.Record.RequestSkipTo(second(600))
				s.withoutB()
				s.Rules = both
			},
			[]string{"b 2/600", "copy initial b"},
		},
		{
			"it gets a replay whatever its tail says",
			func(s *situation) {
				s.Record.RequestReset(second(200))
				s.Sinks[1].Stamp.Position = eventAt(700)
				s.withoutB()
			},
			[]string{"b 2/200"},
		},
		{
			"it has lost everything, and a replay brings only the end of that",
			func(s *situation) {
				s.Record.RequestReset(second(200))
				s.withoutB()
				s.Sinks[0].Tail, s.Sinks[0].Stamp = sink.Tail{Identity: "new"}, event.Stamp{}
			},
			[]string{"b 2/200", "gap sink_lost 200-200 b", "copy sink_lost b"},
		},
		{
			"the restore that its tail shows has been dealt with",
			func(s *situation) {
				s.Record.CommittedVersion = 10
				s.CheckpointInSource = true
				s.withoutB()
			},
			[]string{"b 2/500"},
		},
	})
}

func TestARestoreThatOnlyALateSinkShowsMovesThemAll(t *testing.T) {
	for name, evidence := range map[string]func(*situation){
		"a newer record":        func(s *situation) { s.Sinks[0].Stamp.Version = 30 },
		"an event that is gone": func(s *situation) { s.Sinks[0].Stamp.Position = eventAt(600) },
	} {
		s := healthy()
		s.CheckpointInSource = true
		s.withoutB()
		s.Record.LastSeenEvent.Time = 0
		s.lastEventIs = recovery.Absent
		evidence(s)
		if _, _, err := s.decide(); !errors.As(err, new(recovery.StartOver)) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestLostHistoryStopsOnlyTheSinkThatLacksIt(t *testing.T) {
	s := healthy()
	s.StopOnLoss = true
	s.rollOplogTo(700)
	s.Sinks[1].Stamp.Position = eventAt(800)
	_, _, err := s.decide()
	if refusal, _ := errors.AsType[recovery.Refusal](err); !slices.Equal(refusal.Sinks, []string{"a"}) {
		t.Fatalf("got %v for %q", err, refusal.Sinks)
	}
	testenv.Contains(t, err.Error(), "tailrace snapshot shop.orders --sink a")
}

func TestANewSinkGetsAllOfTheTransactionThatTheOthersAreIn(t *testing.T) {
	for counts, want := range map[bool]event.Position{true: at(510), false: eventAt(510)} {
		s := healthy()
		s.Record.Sinks["a"] = checkpoint.Sink{Identity: "a", Origin: at(100), Position: eventAt(510), Sequence: 70}
		delete(s.Record.Sinks, "b")
		s.Sinks[1].Stamp, s.Sinks[1].Transactions = event.Stamp{}, counts
		plan, _, err := s.decide()
		testenv.Must(t, err)
		if got := plan.Starts["b"].Position; got != want {
			t.Errorf("with transactions = %t it starts at %+v, want %+v", counts, got, want)
		}
	}
}
