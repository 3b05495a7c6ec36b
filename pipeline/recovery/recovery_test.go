package recovery_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"tailrace/checkpoint"
	"tailrace/internal/event"
	"tailrace/internal/fault"
	"tailrace/internal/query"
	"tailrace/internal/rules"
	"tailrace/pipeline/recovery"
	"tailrace/sink"
	"tailrace/test/testenv"
)

// Times in this file are whole seconds.
func second(n uint32) event.Time { return event.NewTime(n, 0) }

func seconds(t event.Time) uint32 {
	n, _ := t.Split()
	return n
}

func at(n uint32) event.Position { return event.Position{Generation: 1, Time: second(n)} }

func eventAt(n uint32) event.Position {
	return event.Position{Generation: 1, Time: second(n), Token: "token"}
}

var orders = event.Namespace{DB: "shop", Collection: "orders"}

func watching(snapshot bool, patterns ...string) *rules.Set {
	options := rules.Options{Watch: rules.PatternsOf(patterns)}
	for _, pattern := range options.Watch {
		options.Entries = append(options.Entries, rules.Entry{Pattern: pattern, Snapshot: &snapshot})
	}
	set, _ := rules.New(options)
	return set
}

// situation is an Input, with the oplog that answers its questions.
type situation struct {
	recovery.Input
	oplogStart  event.Time
	lastEventIs recovery.Presence
}

// healthy is a restart with nothing wrong. The sinks a and b began at 100, their last message is the event at 490, the
// checkpoint is at 500, and the oplog runs from 50 to 1000. shop.orders has snapshot = true, and was copied at 100.
func healthy() *situation {
	set := watching(true, "shop.orders")
	s := &situation{oplogStart: second(50), Input: recovery.Input{
		Record: &checkpoint.Record{
			Lease:            checkpoint.Lease{Term: 3},
			CommittedVersion: 20,
			Source:           checkpoint.Source{ID: "one", Set: "rs0"},
			Position:         at(500),
			Sinks:            map[string]checkpoint.Sink{},
			LastSeenEvent:    checkpoint.LastSeenEvent{Time: second(490), Scope: "shop.orders"},
			LastMarker:       at(100).Next(),
			Views:            map[string]checkpoint.View{},
			Published:        checkpoint.NameSet{Kept: true},
		},
		Cluster: query.Cluster{
			ID: "one", Set: "rs0", Oldest: second(50), Latest: second(1000), Clock: second(1000).Wall(),
		},
		Rules: set,
	}}
	for _, name := range []string{"a", "b"} {
		s.Record.Sinks[name] = checkpoint.Sink{Identity: name, Origin: at(100), Position: at(500), Sequence: 70}
		s.change(name, func(state *checkpoint.Sink) { state.LastMarker = s.Record.LastMarker })
		s.Record.Views[name] = checkpoint.ViewOf(set.WholeView(), nil, "")
		s.Sinks = append(s.Sinks, recovery.Sink{
			Name:    name,
			Address: "broker " + name,
			Tail:    sink.Tail{Identity: name, Sequence: 70},
			Stamp:   event.Stamp{Position: eventAt(490), Term: 2, Version: 19, Cluster: "one"},
		})
	}
	return s
}

func (s *situation) change(name string, change func(*checkpoint.Sink)) {
	state := s.Record.Sinks[name]
	change(&state)
	s.Record.Sinks[name] = state
}

// lastMarker is that of the sink a.
func (s *situation) lastMarker(position event.Position) {
	s.change("a", func(state *checkpoint.Sink) { state.LastMarker = position })
}

// withoutB stores a plan that is made while b cannot be opened. Then b is about to join.
func (s *situation) withoutB() {
	a, b := s.Sinks[0], s.Sinks[1]
	s.Sinks, s.Others = []recovery.Sink{a}, []recovery.Sink{{Name: b.Name, Address: b.Address}}
	plan, _, err := s.decide()
	if err != nil {
		panic(err)
	}
	plan.Apply(s.Record)
	s.Record.CommittedVersion += 100
	s.Sinks, s.Others = []recovery.Sink{b}, []recovery.Sink{{Name: a.Name, Address: a.Address}}
	s.Joining = true
}

func (s *situation) rollOplogTo(n uint32) {
	s.oplogStart = second(n)
	s.Cluster.Oldest = second(n)
}

func (s *situation) truncateATo300() {
	s.Sinks[0].Tail.Sequence = 40
	s.Sinks[0].Stamp.Position = eventAt(300)
}

func (s *situation) emptyA() {
	s.Sinks[0].Tail = sink.Tail{Identity: "new"}
	s.Sinks[0].Stamp = event.Stamp{}
}

func (s *situation) leaveBOutAt300() {
	s.Record.Sinks["b"] = checkpoint.Sink{Identity: "b", Origin: at(100), Position: at(300), Sequence: 70}
	s.Sinks[1].Stamp.Position = eventAt(290)
	s.Record.SetSinks(nil, []string{"a"})
}

func (s *situation) copying() {
	s.Record.Snapshots = []checkpoint.SnapshotJob{{
		ID: "job", State: checkpoint.Running, Current: checkpoint.CollectionProgress{Namespace: "shop.orders"},
	}}
}

// storeEnd leaves a snapshot_end for a, just after the checkpoint.
func (s *situation) storeEnd() {
	s.Record.AddMarker(checkpoint.Marker{
		Sink: "a", Op: event.SnapshotEnd, Namespaces: []string{orders.String()}, Position: at(500).Next(), Term: 2,
	})
}

func (s *situation) decide() (plan *recovery.Plan, asked []recovery.Topic, err error) {
	for _, sinks := range [][]recovery.Sink{s.Sinks, s.Others} {
		for i := range sinks {
			sinks[i].View = s.Rules.WholeView()
		}
	}
	s.Facts = recovery.Facts{Oldest: map[event.Time]event.Time{}, Events: map[event.Time]recovery.Presence{}}
	for {
		plan, err := recovery.Decide(s.Input)
		question, ok := errors.AsType[recovery.Question](err)
		if !ok {
			return plan, asked, err
		}
		asked = append(asked, question.Topic)
		switch question.Topic {
		case recovery.AskOldest:
			s.Facts.Oldest[question.At] = max(question.At, s.oplogStart)
		case recovery.AskEvent:
			s.Facts.Events[question.At] = s.lastEventIs
		case recovery.AskWatched:
			s.Facts.Watched = []event.Namespace{orders}
			s.Facts.WatchedKnown = true
		}
	}
}

// summary gives the sinks' starts as generation/second, and then a line for each other thing in the plan.
func summary(s *situation, plan *recovery.Plan) []string {
	var starts []string
	for _, found := range s.Sinks {
		position := plan.Starts[found.Name].Position
		starts = append(starts, fmt.Sprintf("%s %d/%d", found.Name, position.Generation, seconds(position.Time)))
	}
	lines := []string{strings.Join(starts, ", ")}
	add := func(parts ...string) {
		lines = append(lines, strings.Join(strings.Fields(strings.Join(parts, " ")), " "))
	}
	for _, gap := range plan.Gaps {
		add("gap", string(gap.Reason), fmt.Sprint(seconds(gap.From), "-", seconds(gap.To)),
			strings.Join(gap.Sinks, " "), gap.Resolution)
	}
	for _, job := range plan.NewJobs {
		add("copy", string(job.Reason), strings.Join(job.Sinks, " "))
	}
	if len(plan.Restarts) > 0 && slices.ContainsFunc(s.Record.Snapshots, checkpoint.SnapshotJob.Copying) {
		add("restart", strings.Join(plan.Restarts, " "))
	}
	for _, m := range plan.Markers {
		add(fmt.Sprintf("%s %s at %d, term %d, partial %t", m.Op, m.Sink, seconds(m.Position.Time), m.Term, m.Partial))
	}
	return lines
}

type decision struct {
	name  string
	given func(*situation)
	want  []string
}

func run(t *testing.T, cases []decision) {
	t.Helper()
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			s := healthy()
			c.given(s)
			plan, _, err := s.decide()
			testenv.Must(t, err)
			if diff := cmp.Diff(c.want, summary(s, plan)); diff != "" {
				t.Errorf("(-want +got):\n%s", diff)
			}
		})
	}
}

const unmoved = "a 1/500, b 1/500"

func TestAnOrdinaryStartAsksOneQuestion(t *testing.T) {
	s := healthy()
	plan, asked, err := s.decide()
	testenv.Must(t, err)
	if !cmp.Equal(summary(s, plan), []string{unmoved}) || !cmp.Equal(asked, []recovery.Topic{recovery.AskEvent}) {
		t.Errorf("the plan is %q, after the questions %q", summary(s, plan), asked)
	}
	if plan.Term != 3 || len(plan.Warnings) > 0 {
		t.Errorf("the term is %d, with the warnings %v", plan.Term, plan.Warnings)
	}
}

func TestLostHistory(t *testing.T) {
	run(t, []decision{
		{
			"the oplog has rolled past both sinks",
			func(s *situation) { s.rollOplogTo(700) },
			[]string{"a 1/700, b 1/700", "gap history_lost 500-700", "copy history_lost"},
		},
		{
			"and past one only",
			func(s *situation) {
				s.rollOplogTo(700)
				s.Sinks[1].Stamp.Position = eventAt(800)
			},
			[]string{"a 1/700, b 1/800", "gap history_lost 500-700 a", "copy history_lost a"},
		},
		{
			"its start is unknown, and MongoDB has not refused yet",
			func(s *situation) { s.oplogStart = second(700) },
			[]string{unmoved},
		},
		{
			"its start is unknown, and MongoDB has refused",
			func(s *situation) {
				s.oplogStart = second(700)
				s.HistoryLosses = 1
			},
			[]string{"a 1/700, b 1/700", "gap history_lost 500-700", "copy history_lost"},
		},
		{
			"MongoDB keeps refusing",
			func(s *situation) { s.HistoryLosses = 5 },
			[]string{"a 1/504, b 1/504", "gap history_lost 500-504", "copy history_lost"},
		},
		{
			"without snapshot = true nothing is copied",
			func(s *situation) {
				s.rollOplogTo(700)
				s.Rules = watching(false, "shop.orders")
			},
			[]string{"a 1/700, b 1/700", "gap history_lost 500-700"},
		},
		{
			"a copy under way begins again",
			func(s *situation) {
				s.rollOplogTo(700)
				s.copying()
			},
			[]string{"a 1/700, b 1/700", "gap history_lost 500-700", "copy history_lost", "restart a b"},
		},
	})
}

func TestABrokerHasLostMessages(t *testing.T) {
	run(t, []decision{
		{"the oplog brings them back", func(s *situation) { s.truncateATo300() }, []string{"a 1/300, b 1/500"}},
		{
			"some have left the oplog",
			func(s *situation) {
				s.truncateATo300()
				s.rollOplogTo(400)
			},
			[]string{"a 1/400, b 1/500", "gap sink_lost 300-400 a", "copy sink_lost a"},
		},
		{
			"a marker was among them",
			func(s *situation) {
				s.truncateATo300()
				s.lastMarker(at(350))
			},
			[]string{"a 1/300, b 1/500", "gap sink_lost 300-500 a", "copy sink_lost a"},
		},
		{
			"the marker of a skipped event that no sink has passed yet was among them",
			func(s *situation) {
				s.truncateATo300()
				s.lastMarker(at(500).Next())
				s.Record.Gaps = []checkpoint.Gap{
					{Reason: checkpoint.Skipped, From: second(510), To: second(510), RepairableFrom: at(511)},
				}
			},
			[]string{"a 1/300, b 1/500", "gap sink_lost 300-510 a", "copy sink_lost a"},
		},
		{
			"the marker of an earlier gap was among them",
			func(s *situation) {
				s.truncateATo300()
				s.lastMarker(eventAt(300).Next())
				s.Record.Gaps = []checkpoint.Gap{
					{Reason: checkpoint.HistoryLost, From: second(110), To: second(120)},
					{Reason: checkpoint.HistoryLost, From: second(250), To: second(300)},
				}
			},
			[]string{"a 1/300, b 1/500", "gap sink_lost 250-500 a", "copy sink_lost a"},
		},
		{
			"rows may have been among them",
			func(s *situation) {
				s.truncateATo300()
				s.copying()
			},
			[]string{"a 1/300, b 1/500", "gap sink_lost 300-500 a", "copy sink_lost a", "restart a"},
		},
		{
			"all of them, and the oplog has rolled past the checkpoint too",
			func(s *situation) {
				s.emptyA()
				s.rollOplogTo(700)
			},
			[]string{
				"a 1/700, b 1/700", "gap sink_lost 100-700 a", "gap history_lost 500-700 b",
				"copy sink_lost a", "copy history_lost b",
			},
		},
		{
			"all of them, and there never was a marker",
			func(s *situation) {
				s.emptyA()
				s.lastMarker(event.Position{})
			},
			[]string{"a 1/100, b 1/500"},
		},
		{
			"all of them, and it had some before its origin",
			func(s *situation) {
				s.emptyA()
				s.lastMarker(event.Position{})
				s.Record.Sinks["a"] = checkpoint.Sink{Origin: eventAt(100), Position: at(500), Sequence: 70}
			},
			[]string{"a 1/100, b 1/500", "gap sink_lost 100-500 a", "copy sink_lost a"},
		},
		{
			"those of one collection",
			func(s *situation) { s.Sinks[0].Tail.Lost = []event.Namespace{orders} },
			[]string{unmoved, "gap sink_lost 100-500 a", "copy sink_lost a"},
		},
	})
}

func TestASinkThatWasAdoptedAtAStampWithoutATokenIsKnownToHaveHadMessages(t *testing.T) {
	s := healthy()
	s.lastMarker(event.Position{})
	clear(s.Record.Sinks)
	s.Sinks[0].Stamp.Position = at(490) // as at-least-once delivery stamps
	plan, _, err := s.decide()
	testenv.Must(t, err)
	plan.Apply(s.Record)

	s.Record.CommittedVersion = 20
	s.emptyA()
	plan, _, err = s.decide()
	testenv.Must(t, err)
	testenv.Contains(t, strings.Join(summary(s, plan), "\n"), "gap sink_lost")
}

func TestAnotherMongoDB(t *testing.T) {
	changed := []string{"a 2/500, b 2/500", "gap source_changed 500-1000", "copy source_changed"}
	restoreRecord := func(s *situation) {
		s.Record.CommittedVersion = 10
		s.CheckpointInSource = true
	}
	run(t, []decision{
		{"another cluster id", func(s *situation) { s.Cluster.ID = "two" }, changed},
		{"an id that cannot be read", func(s *situation) { s.Cluster.ID = "" }, []string{unmoved}},
		{
			"no id, and another name",
			func(s *situation) {
				s.Cluster.ID = ""
				s.Cluster.Set = "rs1"
			},
			changed,
		},
		{"a tail from another cluster", func(s *situation) { s.Sinks[0].Stamp.Cluster = "two" }, changed},
		{"the last event is gone", func(s *situation) { s.lastEventIs = recovery.Absent }, changed},
		{"the oplog cannot say", func(s *situation) { s.lastEventIs = recovery.OutOfOplog }, []string{unmoved}},
		{
			"the last event is outside the new scope",
			func(s *situation) {
				s.lastEventIs = recovery.Absent
				s.Record.LastSeenEvent.Scope = "shop."
			},
			[]string{unmoved},
		},
		{"the record went back in time with MongoDB", restoreRecord, changed},
		{
			"the record went back in time alone",
			func(s *situation) {
				restoreRecord(s)
				s.Sinks[0].Stamp.Position = eventAt(600)
			},
			[]string{"a 1/600, b 1/500"},
		},
		{
			"the position lies in its future",
			func(s *situation) {
				s.Cluster.Latest = second(200)
				s.Cluster.Clock = second(200).Wall()
			},
			[]string{"a 2/200, b 2/200", "gap source_changed 200-500", "copy source_changed"},
		},
	})
}

func TestResets(t *testing.T) {
	run(t, []decision{
		{
			"forwards",
			func(s *situation) { s.Record.RequestReset(second(900)) },
			[]string{"a 2/900, b 2/900", "gap reset 500-900"},
		},
		{
			"backwards",
			func(s *situation) { s.Record.RequestReset(second(200)) },
			[]string{"a 2/200, b 2/200", "gap reset 200-500 replayed"},
		},
		{
			"to a present that one sink has passed since",
			func(s *situation) {
				s.Record.RequestSkipTo(second(600))
				s.Sinks[1].Stamp.Position = eventAt(700)
			},
			[]string{"a 2/600, b 2/700", "gap reset 500-600 a", "gap reset 600-600 b nothing was left to skip"},
		},
		{
			"to a present that both have passed since",
			func(s *situation) { s.Record.RequestSkipTo(second(400)) },
			[]string{"a 2/500, b 2/500", "gap reset 400-400 nothing was left to skip"},
		},
		{
			"backwards, when a broker has lost messages",
			func(s *situation) {
				s.Record.RequestReset(second(200))
				s.truncateATo300()
			},
			[]string{"a 2/200, b 2/200", "gap reset 200-300 a", "gap reset 200-500 b replayed"},
		},
		{
			"in another MongoDB, past the policy to stop",
			func(s *situation) {
				s.Record.RequestReset(second(900))
				s.Cluster.ID = "two"
				s.StopOnLoss = true
			},
			[]string{"a 2/900, b 2/900", "gap reset 500-900", "gap source_changed 500-900", "copy source_changed"},
		},
	})
}

func TestChangesOfConfiguration(t *testing.T) {
	addSink := func(s *situation) { s.Sinks = append(s.Sinks, recovery.Sink{Name: "c"}) }
	run(t, []decision{
		{
			"a collection is added",
			func(s *situation) { s.Rules = watching(true, "shop.orders", "shop.users") },
			[]string{unmoved, "copy initial"},
		},
		{"a sink is added", addSink, []string{unmoved + ", c 1/500", "copy initial c"}},
		{
			"a sink is added during a copy",
			func(s *situation) {
				addSink(s)
				s.copying()
			},
			[]string{unmoved + ", c 1/500", "copy initial c"},
		},
		{"a sink is removed", func(s *situation) { s.Sinks = s.Sinks[:1] }, []string{"a 1/500"}},
		{"a sink comes back", func(s *situation) { delete(s.Record.Sinks, "b") }, []string{"a 1/500, b 1/490"}},
		{
			"a sink comes back whose messages have expired",
			func(s *situation) {
				s.leaveBOutAt300()
				s.Sinks[1].Stamp = event.Stamp{}
			},
			[]string{"a 1/500, b 1/300"},
		},
		{
			"a sink comes back that was still owed a copy",
			func(s *situation) {
				s.Record.QueueSnapshot(checkpoint.SnapshotJob{Sinks: checkpoint.SinkSet{"b"}})
				s.leaveBOutAt300()
			},
			[]string{"a 1/500, b 1/300", "gap sink_lost 300-500 b", "copy sink_lost b"},
		},
		{
			"a collection gets another key",
			func(s *situation) {
				entry := rules.Entry{Pattern: s.Rules.Watch[0], Snapshot: new(true), Key: rules.WholeKey}
				s.Rules, _ = rules.New(rules.Options{Watch: s.Rules.Watch, Entries: []rules.Entry{entry}})
			},
			[]string{unmoved, "copy reconfigured"},
		},
		{
			"the record is from a release that did not store its filters",
			func(s *situation) {
				for name, view := range s.Record.Views {
					s.Record.Views[name] = checkpoint.View{Copied: view.Copied}
				}
				s.Record.Published = checkpoint.NameSet{}
			},
			[]string{unmoved},
		},
	})
}

func TestStoredMarkers(t *testing.T) {
	tailAt := func(position event.Position, term uint64) func(*situation) {
		return func(s *situation) {
			s.storeEnd()
			s.Sinks[0].Stamp = event.Stamp{Position: position, Term: term}
		}
	}
	run(t, []decision{
		{"it never arrived", (*situation).storeEnd, []string{unmoved, "snapshot_end a at 500, term 2, partial false"}},
		{"it arrived", tailAt(at(500).Next(), 2), []string{unmoved}},
		{
			"an earlier leader's row took its place",
			tailAt(at(500).Next(), 1),
			[]string{unmoved, "snapshot_end a at 500, term 3, partial false"},
		},
		{
			"the rows before it are lost",
			func(s *situation) {
				s.storeEnd()
				s.truncateATo300()
			},
			[]string{
				"a 1/300, b 1/500", "gap sink_lost 300-500 a", "copy sink_lost a",
				"snapshot_end a at 300, term 3, partial true",
			},
		},
		{
			"its collection's topic is lost",
			func(s *situation) {
				s.storeEnd()
				s.Sinks[0].Tail.Lost = []event.Namespace{orders}
			},
			[]string{
				unmoved, "gap sink_lost 100-500 a", "copy sink_lost a", "snapshot_end a at 500, term 2, partial true",
			},
		},
	})
}

func TestOnShardsTheCursorStartsAtTheOldestDoubt(t *testing.T) {
	s := healthy()
	s.Cluster.Set = ""
	s.Cluster.Oldest = 0
	s.change("a", func(state *checkpoint.Sink) { state.RecheckFrom = second(450) })
	plan, _, err := s.decide()
	testenv.Must(t, err)
	if got := summary(s, plan); !cmp.Equal(got, []string{unmoved}) || plan.Starts["a"].ReadFrom() != second(450) {
		t.Errorf("the plan is %q, from %d", got, seconds(plan.Starts["a"].ReadFrom()))
	}

	// The sinks have every event, but nothing says any more which documents those left in doubt.
	s.oplogStart = second(470)
	s.HistoryLosses = 1
	plan, _, err = s.decide()
	testenv.Must(t, err)
	want := []string{unmoved, "gap history_lost 450-470 a", "copy history_lost a"}
	if got := summary(s, plan); !cmp.Equal(got, want) || plan.Starts["a"].ReadFrom() != second(470) {
		t.Errorf("the plan is %q, from %d", got, seconds(plan.Starts["a"].ReadFrom()))
	}
	testenv.Contains(t, plan.Warnings[0].Message, "or a shard has been removed")
	if strings.Contains(plan.Warnings[0].Message, "larger oplog") {
		t.Errorf("the warning is %q", plan.Warnings[0].Message)
	}
}

func TestWhatNeedsAPerson(t *testing.T) {
	for want, given := range map[string]func(*situation){
		"history is lost: changes since": func(s *situation) { s.rollOplogTo(700) },
		"its cluster id is two, not one": func(s *situation) { s.Cluster.ID = "two" },
		"history is lost: broker a lacks": func(s *situation) {
			s.emptyA()
			s.rollOplogTo(400)
		},
		"but the topic cdc.shop.orders still has messages": func(s *situation) {
			s.emptyA()
			s.Sinks[0].Tail.Remains = "the topic cdc.shop.orders"
		},
		"a pipeline of the same name has taken over": func(s *situation) {
			s.LastCluster = "one"
			s.Sinks[0].Stamp.Cluster = "two"
		},
	} {
		s := healthy()
		s.StopOnLoss = true
		given(s)
		if _, _, err := s.decide(); !fault.IsFatal(err) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestApplyingAPlanToARestoredRecord(t *testing.T) {
	s := healthy()
	s.Record.RequestReset(second(900))
	s.Sinks[0].Stamp.Term = 8
	s.Sinks[0].Stamp.Version = 90
	plan, _, err := s.decide()
	testenv.Must(t, err)

	r := s.Record
	r.RequestReset(second(950)) // after the decision, and before it is stored
	plan.Apply(r)
	if r.Lease.Term != 9 || r.Version != 90 {
		t.Errorf("the term is %d and the version %d", r.Lease.Term, r.Version)
	}
	if r.Position != (event.Position{Generation: 2, Time: second(900)}) || r.ResetTo != second(950) {
		t.Errorf("the position is %+v, and the reset is to %d", r.Position, seconds(r.ResetTo))
	}
	if r.LastSeenEvent.Time != 0 || len(r.OpenGaps()) != 1 || !r.HasUnannouncedGaps(r.SinkNames()) {
		t.Errorf("the last event is %+v, and the gaps are %+v", r.LastSeenEvent, r.Gaps)
	}
}
