package pipelinetest_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"tailrace/checkpoint"
	"tailrace/internal/event"
	"tailrace/pipeline/pipelinetest"
)

// withSinks configures so many, on a network that adds no delays of its own.
func (w *world) withSinks(n int) {
	w.steady = true
	for len(w.config.sinks) < n {
		w.config.sinks = append(w.config.sinks, w.newBroker())
	}
}

// longestDelay writes for a while, far more than the buffer holds, and returns how long a change took at worst to reach
// the first sink.
func (w *world) longestDelay(lasts time.Duration) (longest time.Duration) {
	w.Helper()
	broker := w.brokers["sink1"]
	for end := time.Now().Add(lasts); time.Now().Before(end); time.Sleep(100 * time.Millisecond) {
		before, written := broker.Tail().Sequence, time.Now()
		w.write(pipelinetest.Write{Op: event.Replace, Namespace: orders, ID: 1, Padding: 16 << 10})
		for broker.Tail().Sequence == before && time.Since(written) < time.Minute {
			time.Sleep(time.Millisecond)
		}
		longest = max(longest, time.Since(written))
	}
	return longest
}

var troubles = map[string]func(*pipelinetest.Server){
	"down":     func(s *pipelinetest.Server) { s.Outage(time.Hour) },
	"hung":     func(s *pipelinetest.Server) { s.Hang(time.Hour) },
	"slow":     func(s *pipelinetest.Server) { s.Slow(5*time.Second, time.Hour) },
	"refusing": func(s *pipelinetest.Server) { s.Refuse(time.Hour) },
}

func TestASinkInTroubleDelaysNoOtherByASecond(t *testing.T) {
	for name, trouble := range troubles {
		for _, when := range []string{"at start", "later"} {
			t.Run(name+" "+when, func(t *testing.T) {
				simulate(t, 1, func(w *world) {
					w.withSinks(3)
					if when == "at start" {
						w.start()
						w.remove(w.leader())
						trouble(&w.brokers["sink2"].Server)
						w.start()
						time.Sleep(50 * time.Millisecond)
					} else {
						w.startAndSettle()
						trouble(&w.brokers["sink2"].Server)
					}
					if delay := w.longestDelay(30 * time.Second); delay > time.Second {
						w.Errorf("a change took %s", delay)
					}
					ready, state := w.leader().pipeline.Ready()
					if !ready || name != "slow" && state != "streaming; not working: sink2" {
						w.Errorf("ready is %t: %s", ready, state)
					}
					sinks := w.leader().pipeline.Activity().Sinks
					if sinks["sink1"].Lag > 0 || sinks["sink2"].Lag < 5*time.Second {
						w.Errorf("the sinks are %+v", sinks)
					}
					w.settle() // which waits for all to share one cursor again
					first, second := w.model.read(w.brokers["sink1"]), w.model.read(w.brokers["sink2"])
					if len(first) != len(second) {
						w.Errorf("one sink has %d messages, and the other %d", len(first), len(second))
					}
				})
			})
		}
	}
}

func TestASinkThatFlapsCostsEverFewerCursors(t *testing.T) {
	simulate(t, 1, func(w *world) {
		w.withSinks(2)
		w.config.readers = 1
		w.startAndSettle()
		const flaps = 200
		for range flaps {
			w.brokers["sink2"].Outage(time.Second)
			if delay := w.longestDelay(3 * time.Second); delay > time.Second {
				w.Fatalf("a change took %s", delay)
			}
		}
		if w.model.cursors > flaps/5 {
			w.Errorf("%d flaps have opened %d cursors", flaps, w.model.cursors)
		}
		w.settle()
	})
}

func TestSinksTakeTurnsWhenAllCursorsAreTaken(t *testing.T) {
	simulate(t, 1, func(w *world) {
		w.withSinks(4)
		w.config.catchUpCursors = 1
		w.startAndSettle()
		behind := w.config.sinks[1:]
		for _, name := range behind {
			w.brokers[name].Outage(time.Hour)
			w.longestDelay(time.Minute)
		}
		before := map[string]uint64{}
		for _, name := range behind {
			before[name] = w.brokers[name].Tail().Sequence
			w.brokers[name].Outage(0)
			w.brokers[name].Slow(2*time.Second, time.Hour)
		}
		if delay := w.longestDelay(time.Minute); delay > time.Second {
			w.Errorf("a change took %s", delay)
		}
		for _, name := range behind {
			if w.brokers[name].Tail().Sequence == before[name] {
				w.Errorf("%s has had no turn", name)
			}
		}
		w.settle()
	})
}

func TestAGapIsOnlyForTheSinkThatTheOplogHasRolledPast(t *testing.T) {
	simulate(t, 1, func(w *world) {
		w.withSinks(2)
		w.startAndSettle()
		w.brokers["sink2"].Outage(time.Hour)
		w.fill(orders, 2)
		time.Sleep(time.Minute)
		oldest := w.mongo.Tick()
		time.Sleep(time.Minute)
		w.model.allow(checkpoint.HistoryLost)
		w.mongo.RollOplog(oldest)
		w.settle()
		w.wantOps(event.Insert, event.Insert)
		if gaps := w.record().OpenGaps(); len(gaps) != 1 || gaps[0].Sinks.Only() != "sink2" {
			w.Errorf("the gaps are %+v", gaps)
		}
	})
}

func TestTheProcessExitsOnlyWhenNoSinkCanGoOn(t *testing.T) {
	simulate(t, 1, func(w *world) {
		w.withSinks(2)
		p := w.startAndSettle()
		w.brokers["sink2"].Refuse(time.Hour)
		time.Sleep(5 * time.Minute)
		if fault := p.pipeline.Activity().Faults["sink2"]; p.exited() || !fault.NeedsPerson {
			w.Fatalf("it has ended with %v, and the fault is %+v", p.err, fault)
		}
		w.brokers["sink1"].Refuse(time.Hour)
		w.wantExit(p, "refuses the user")
	})
}

func TestAnOutageThatOutlastsTheBufferAndTheOplog(t *testing.T) {
	simulate(t, 1, func(w *world) {
		w.withSinks(2)
		w.config.entries["shop.orders"] = entry{snapshot: true}
		w.fill(orders, 10)
		w.startAndSettle()

		w.brokers["sink2"].Outage(time.Hour)
		w.longestDelay(30 * time.Second)
		w.write(pipelinetest.Write{Op: event.Delete, Namespace: orders, ID: 2})
		w.wantOnlyDown("sink2")
		time.Sleep(time.Minute)
		oldest := w.mongo.Tick()
		time.Sleep(time.Minute)
		w.model.allow(checkpoint.HistoryLost)
		w.mongo.RollOplog(oldest)
		w.settle() // which compares each sink's copy with MongoDB, and waits for all to share one cursor

		const firstCopy = "snapshot_begin:initial snapshot snapshot_end"
		w.wantStory("sink1", firstCopy+" replace delete")
		w.wantStory("sink2", firstCopy+" gap:history_lost snapshot_begin:history_lost snapshot snapshot_end")
		record := w.record()
		if gaps := record.Gaps; len(gaps) != 1 || gaps[0].Reason != checkpoint.HistoryLost ||
			gaps[0].Sinks.Only() != "sink2" || !slices.Equal(gaps[0].Namespaces, []string{"shop.orders"}) ||
			len(record.OpenGaps()) > 0 {
			w.Errorf("the gaps are %+v", gaps)
		}
	})
}

// wantOnlyDown wants the pipeline to be ready, to name one sink as not working, and to show its lag.
func (w *world) wantOnlyDown(name string) {
	w.Helper()
	ready, state := w.leader().pipeline.Ready()
	lag := w.leader().pipeline.Activity().Sinks[name].Lag
	if !ready || state != "streaming; not working: "+name || lag < time.Second {
		w.Fatalf("ready is %t, the lag %s, and the state %q", ready, lag, state)
	}
}

// wantStory compares a sink's operations, of which each run of the same counts once.
func (w *world) wantStory(sink, want string) {
	w.Helper()
	var story []string
	for _, m := range w.model.read(w.brokers[sink]) {
		word := string(m.Op)
		if m.Op == event.Gap || m.Op == event.SnapshotBegin {
			word += ":" + string(m.Reason)
		}
		story = append(story, word)
	}
	if got := strings.Join(slices.Compact(story), " "); got != want {
		w.Errorf("%s has %s, want %s", sink, got, want)
	}
}

func TestASinkThatWasDownAtStartCatchesUpThroughKills(t *testing.T) {
	simulate(t, 1, func(w *world) {
		w.withSinks(3)
		late := w.brokers["sink2"]
		late.Outage(time.Hour)
		w.start()
		time.Sleep(time.Second)
		w.longestDelay(time.Minute)
		w.wantOnlyDown("sink2")
		backlog := len(w.brokers["sink1"].Messages())

		late.Outage(0)
		for _, published := range []int{1, backlog * 2 / 5, backlog * 4 / 5} {
			for len(late.Messages()) < published {
				time.Sleep(time.Millisecond)
			}
			if len(late.Messages()) >= backlog {
				w.Fatal("the sink has caught up before the kill")
			}
			w.whileDown(w.writeSome)
		}
		w.settle() // which checks that each sink has each change once, and waits for all to share one cursor
		w.wantReadyIn("streaming")
		if got, want := len(w.model.read(late)), len(w.model.read(w.brokers["sink1"])); got != want {
			w.Errorf("the late sink has %d messages, and the first %d", got, want)
		}
	})
}
