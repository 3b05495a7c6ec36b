package pipelinetest_test

import (
	"testing"
	"time"

	"tailrace/checkpoint"
	"tailrace/internal/event"
)

func (w *world) pause(sink string) {
	w.request(func(r *checkpoint.Record) { r.Pause(sink, "a person") })
	time.Sleep(3 * time.Second)
}

func (w *world) wantReadyIn(state string) {
	w.Helper()
	isReady, got := w.leader().pipeline.Ready()
	if stored := w.record().Activity.State; !isReady || got != state || stored != state {
		w.Fatalf("the state is %q, stored as %q, and ready is %t", got, stored, isReady)
	}
}

func TestAPauseOutlastsARestartAndHoldsASinkThatIsAdded(t *testing.T) {
	simulate(t, 1, func(w *world) {
		w.startAndSettle()
		w.pause("")
		w.wantReadyIn("paused")
		w.fill(orders, 2)
		w.whileDown(func() {})
		w.addSink()
		time.Sleep(5 * time.Minute)
		w.wantReadyIn("paused")
		w.wantOps()
		if len(w.brokers["sink2"].Messages()) > 0 || w.leader().pipeline.Activity().Lag < 4*time.Minute {
			w.Errorf("the leader reports %+v", w.leader().pipeline.Activity())
		}
		w.settle()
		w.wantOps(event.Insert, event.Insert)
	})
}

func TestOneSinkIsPausedWhileAnotherGoesOn(t *testing.T) {
	for name, pauseSink1 := range map[string]func(*world){
		"by name": func(w *world) { w.pause("sink1") },
		"by resuming the other": func(w *world) {
			w.pause("")
			w.request(func(r *checkpoint.Record) { r.Resume("sink2") })
		},
	} {
		simulate(t, 1, func(w *world) {
			w.config.sinks = append(w.config.sinks, w.newBroker())
			w.startAndSettle()
			pauseSink1(w)
			w.fill(orders, 1)
			time.Sleep(10 * time.Second)
			w.wantReadyIn("streaming; paused: sink1")
			w.wantOps()
			if len(w.brokers["sink2"].Messages()) != 1 {
				w.Errorf("%s: the other sink has not had the change", name)
			}
			w.settle()
			w.wantOps(event.Insert)
		})
	}
}

func TestAPauseEndsTheAlarmOfABrokerThatIsDown(t *testing.T) {
	simulate(t, 1, func(w *world) {
		w.startAndSettle()
		w.brokers["sink1"].Outage(time.Hour)
		w.fill(orders, 1)
		time.Sleep(time.Minute)
		w.pause("sink1")
		time.Sleep(10 * time.Second)
		w.wantReadyIn("paused")
		if w.record().Activity.Faults["sink1"].Lasts {
			w.Error("the sink still counts as failing")
		}
		w.settle()
	})
}

func TestAPauseThatOutlastsTheOplogIsAGap(t *testing.T) {
	simulate(t, 1, func(w *world) {
		w.startAndSettle()
		w.pause("")
		w.fill(orders, 1)
		w.rollOplog()
		w.settle()
		w.wantOps(event.Gap)
	})
}
