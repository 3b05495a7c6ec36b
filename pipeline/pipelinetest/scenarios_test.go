package pipelinetest_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"tailrace/checkpoint"
	"tailrace/internal/event"
	"tailrace/internal/fault"
	"tailrace/internal/preflight"
	"tailrace/internal/query"
	"tailrace/pipeline/pipelinetest"
	"tailrace/test/testenv"
)

// These are scripts for the simulation's world: what random steps would seldom reach, and what must end in an exit.

func (w *world) startAndSettle() *process {
	p := w.start()
	w.settle()
	return p
}

// wantExit waits for an instance to stop with an error that needs a person.
func (w *world) wantExit(p *process, parts ...string) {
	w.Helper()
	select {
	case <-p.done:
	case <-time.After(time.Minute):
		w.Fatal("the instance keeps running")
	}
	if !fault.IsFatal(p.err) {
		w.Fatalf("the instance has ended with %v", p.err)
	}
	testenv.Contains(w, p.err.Error(), parts...)
	w.processes = slices.DeleteFunc(w.processes, func(other *process) bool { return other == p })
}

func denied() error { return fault.Fatalf("the user may not read shop.orders").Fixf("grant it") }

func (w *world) removeCheckpoint() {
	w.store.Restore(nil)
	w.commands = nil
}

func (w *world) wantOps(want ...event.Op) {
	w.Helper()
	var got []event.Op
	for _, m := range w.model.read(w.brokers["sink1"]) {
		got = append(got, m.Op)
	}
	if !slices.Equal(got, want) {
		w.Fatalf("the broker has %v, want %v", got, want)
	}
}

func TestASinkThatIsAddedDuringASnapshotGetsAWholeCopy(t *testing.T) {
	simulate(t, 1, func(w *world) {
		w.config.entries["shop.orders"] = entry{snapshot: true}
		w.config.snapshotRate = 20
		w.fill(orders, 200)
		w.start()
		time.Sleep(4 * time.Second)
		if job := w.record().NextSnapshot(nil); job == nil || job.Rows() == 0 {
			w.Fatalf("the snapshot is not under way: %+v", job)
		}
		w.addSink()
		w.settle()
		if rows := len(w.model.read(w.brokers["sink1"])) - 2; rows > 200+20 {
			w.Errorf("the first sink has had %d rows", rows)
		}
	})
}

func TestAGapReachesToWhereTheStreamGoesOn(t *testing.T) {
	simulate(t, 1, func(w *world) {
		w.config.entries["shop.orders"] = entry{snapshot: true}
		w.startAndSettle()
		w.whileDown(func() {
			w.deleteDestination()
			w.fill(orders, 5)
			w.rollOplog()
		})
		w.settle()
	})
}

func TestASinkThatLosesMessagesFromBeforeItsCheckpointGetsAGap(t *testing.T) {
	simulate(t, 1, func(w *world) {
		w.startAndSettle()
		w.fill(orders, 2)
		w.settle()
		w.whileDown(w.removeCheckpoint)
		w.settle()
		w.deleteDestination()
		w.settle()
		w.wantOps(event.Gap)
	})
}

func TestALeaderThatWakesAfterATakeoverDoesNotBlameMongoDB(t *testing.T) {
	simulate(t, 1, func(w *world) {
		w.config.stopOnLoss = true
		first := w.startAndSettle()
		w.start()
		first.link.Set(pipelinetest.Trap{Call: pipelinetest.CallOpen, Spring: func() error {
			first.link.Pause(4 * leaseTTL)
			return nil
		}})
		w.changeRate()
		time.Sleep(3 * leaseTTL)
		w.fill(orders, 3)
		time.Sleep(2 * leaseTTL)
		w.settle()
		if strings.Contains(w.log.String(), "not the MongoDB") {
			w.Error("the log blames MongoDB")
		}
	})
}

func TestLostHistoryStopsThePipelineOnRequestUntilAReset(t *testing.T) {
	simulate(t, 1, func(w *world) {
		w.config.stopOnLoss = true
		w.startAndSettle()
		w.whileDown(func() {
			w.fill(orders, 3)
			w.rollOplog()
		})
		w.wantExit(w.leader(), "history is lost", "tailrace reset --to now", "tailrace snapshot shop.orders")
		w.wantOps()

		w.model.allow(checkpoint.Reset)
		w.request(func(r *checkpoint.Record) { r.RequestReset(w.mongo.Tick() + 1) })
		w.startAndSettle()
		w.wantOps(event.Gap)
		w.repairGaps()
	})
}

func TestARenameToWeakerRulesStopsBeforeTheRename(t *testing.T) {
	simulate(t, 1, func(w *world) {
		w.config.entries["shop.users"] = entry{hideSecret: true}
		p := w.startAndSettle()
		w.fill(users, 2)
		w.mongo.Rename(users, orders)
		w.fill(orders, 1)
		w.wantExit(p, "shop.users was renamed to shop.orders", `drop = ["secret"]`)
		w.wantOps(event.Insert, event.Insert)
	})
}

func TestAStalledBrokerPausesReading(t *testing.T) {
	simulate(t, 1, func(w *world) {
		p := w.startAndSettle()
		p.link.Set(pipelinetest.Trap{Call: pipelinetest.CallPublish, Spring: func() error {
			time.Sleep(time.Minute)
			return nil
		}})
		for id := range int32(3 * buffer / largePadding) {
			w.write(pipelinetest.Write{Op: event.Insert, Namespace: orders, ID: id, Padding: largePadding})
		}
		time.Sleep(30 * time.Second)
		buffered, lag := p.pipeline.Buffered(), p.pipeline.Activity().Lag
		if buffered < buffer/2 || buffered > buffer || lag < 25*time.Second {
			w.Errorf("%d bytes wait, and the lag is %s", buffered, lag)
		}
		w.settle()
	})
}

func TestAnInstanceWithOtherBrokersIsRefused(t *testing.T) {
	simulate(t, 1, func(w *world) {
		w.remove(w.startAndSettle())
		w.config.sinks = []string{w.newBroker()}
		laptop := w.start()
		w.wantExit(laptop, "shares no sink", "memory://sink1")

		report := preflight.New()
		laptop.pipeline.Preflight(w.Context(), &report)
		testenv.Contains(w, strings.Join(report.Errors, "\n"), "shares no sink")
	})
}

func TestAStandbyWithAnotherBrokerAtTheSameAddressIsRefused(t *testing.T) {
	simulate(t, 1, func(w *world) {
		production := w.startAndSettle()
		original := w.brokers["sink1"]
		w.brokers["sink1"] = &pipelinetest.Broker{Server: pipelinetest.Server{Name: "sink1"}, MaxMessage: maxMessage}
		laptop := w.start()
		w.brokers["sink1"] = original

		// Production's restart leaves the lease free for a moment.
		time.Sleep(2 * time.Second)
		w.remove(production)
		time.Sleep(3 * time.Second)
		w.start()
		w.wantExit(laptop, "publishes to other brokers", "another name")
		w.fill(orders, 1)
		w.settle()
		w.wantOps(event.Insert)
	})
}

func TestACollectionThatIsDroppedDuringAGapIsEmptied(t *testing.T) {
	simulate(t, 1, func(w *world) {
		w.config.entries = map[string]entry{"logs.*": {snapshot: true}}
		w.startAndSettle()
		w.fill(visits, 1)
		w.settle()
		w.whileDown(func() {
			w.model.wrote(w.mongo.Drop(visits))
			w.rollOplog()
		})
		w.settle()
		w.wantOps(event.Insert, event.Gap, event.Gap, event.SnapshotBegin, event.SnapshotEnd)
		time.Sleep(time.Minute)
		if names := w.record().Published.All(); len(names) > 0 {
			w.Errorf("the record still remembers %q", names)
		}
	})
}

func TestABrokerThatLosesADropTellsAllItsConsumers(t *testing.T) {
	for _, between := range []func(*world){func(*world) {}, (*world).skipToNow} {
		simulate(t, 1, func(w *world) {
			w.config.entries = map[string]entry{"logs.*": {}, "shop.orders": {}}
			w.startAndSettle()
			w.fill(visits, 1)
			w.model.wrote(w.mongo.Drop(visits))
			w.settle()
			time.Sleep(time.Minute) // the record forgets the collection
			between(w)
			w.settle()
			w.fill(orders, 1)
			w.settle()
			time.Sleep(time.Minute)
			w.rollOplog()
			w.deleteDestination()
			w.fill(orders, 1)
			w.settle()
			w.wantOps(event.Gap, event.Gap, event.Gap, event.Update)
			if gaps := w.record().Gaps; !slices.Contains(gaps[len(gaps)-1].Namespaces, visits.String()) ||
				!w.record().Published.Has(visits.String()) {
				w.Errorf("no repair would empty the collection: %+v", gaps)
			}
		})
	}
}

func TestACollectionThatIsGoneBeforeItsFirstMessageIsToldOfAGapOnce(t *testing.T) {
	for saves := range 8 {
		simulate(t, 1, func(w *world) {
			w.config.entries = map[string]entry{"logs.*": {}, "shop.orders": {}}
			w.startAndSettle()
			w.whileDown(func() {
				w.fill(visits, 1)
				w.rollOplog()
				w.model.wrote(w.mongo.Drop(visits))
			})
			lost := func() error { return errors.New("the message was lost on its way") }
			w.processes[0].link.Set(
				pipelinetest.Trap{Call: pipelinetest.CallSave, Skip: saves, After: true, Spring: lost},
			)
			time.Sleep(time.Minute)
			w.settle()
			w.wantOps(event.Gap, event.Gap, event.Gap, event.Drop) // for logs.*, shop.orders and logs.visits
		})
	}
}

func TestACollectionThatComesAndGoesInsideAGapIsToldByItsPattern(t *testing.T) {
	simulate(t, 1, func(w *world) {
		w.config.entries = map[string]entry{"logs.*": {}, "shop.orders": {}}
		w.startAndSettle()
		w.whileDown(func() {
			w.fill(visits, 1)
			w.model.wrote(w.mongo.Drop(visits))
			w.rollOplog()
		})
		w.settle()
		w.wantOps(event.Gap, event.Gap)
		if first := w.model.read(w.brokers["sink1"])[0]; !first.toAll || !first.mayConcern(visits) ||
			first.mayConcern(orders) {
			w.Errorf("the first gap is %+v", first)
		}
	})
}

func TestAnImageThatHasExpiredIsAGapOnlyForTheSinkThatReadsItAgain(t *testing.T) {
	simulate(t, 1, func(w *world) {
		w.config.entries["shop.orders"] = entry{after: event.ImageRequired}
		w.config.sinks = append(w.config.sinks, w.newBroker())
		w.startAndSettle()
		w.fill(orders, 1)
		w.settle()
		w.fill(orders, 1)
		w.settle()
		w.model.allow(checkpoint.ImageMissing)
		w.mongo.ExpireImages()
		w.brokers["sink2"].Truncate(1)
		w.settle()
		w.wantOps(event.Insert, event.Update)
		if gaps := w.record().OpenGaps(); len(gaps) != 1 || gaps[0].Sinks.Only() != "sink2" {
			w.Errorf("the gaps are %+v", gaps)
		}
	})
}

func TestAPoisonEventStopsThePipelineUntilItIsSkipped(t *testing.T) {
	simulate(t, 1, func(w *world) {
		w.config.entries["shop.orders"] = entry{hideSecret: true}
		p := w.startAndSettle()
		insert := func(id int32, poison bool) pipelinetest.Write {
			return pipelinetest.Write{Op: event.Insert, Namespace: orders, ID: id, Poison: poison}
		}
		w.write(insert(1, false), insert(2, true), insert(3, false), insert(4, true), insert(5, false))
		w.wantExit(p, "the change in shop.orders at", `{"_id":2}`, "its match fails", "tailrace skip")
		w.wantOps(event.Insert)
		w.wantExit(w.start(), `{"_id":2}`)

		w.skip()
		w.wantExit(w.start(), `{"_id":4}`)
		w.wantOps(event.Insert, event.Gap, event.Insert)

		w.skip()
		w.startAndSettle()
		w.wantOps(event.Insert, event.Gap, event.Insert, event.Gap, event.Insert)
		gaps := w.record().OpenGaps()
		if len(gaps) != 1 || !slices.Equal(gaps[0].Keys, []string{`{"_id":2}`, `{"_id":4}`}) {
			w.Errorf("the gaps are %+v", gaps)
		}
	})
}

func TestSkippedChangesKeepTheirIndexesThroughRestarts(t *testing.T) {
	simulate(t, 1, func(w *world) {
		w.shapes["sink1"] = shape{transactions: true}
		p := w.startAndSettle()
		insert := func(id int32, poison bool) pipelinetest.Write {
			return pipelinetest.Write{Op: event.Insert, Namespace: orders, ID: id, Poison: poison}
		}
		w.write(insert(1, true), insert(2, false), insert(3, true), insert(4, false))
		w.wantExit(p, `{"_id":1}`)
		w.skip()
		w.wantExit(w.start(), `{"_id":3}`)
		w.skip()
		w.startAndSettle()

		var got []string
		for _, m := range w.model.read(w.brokers["sink1"]) {
			if m.Op != event.Gap {
				got = append(got, fmt.Sprint(m.Op, " ", m.Transaction.Index+m.Count))
			}
		}
		if want := []string{"insert 1", "insert 3", "transaction_end 4"}; !slices.Equal(got, want) {
			w.Errorf("the broker has %q, want %q", got, want)
		}
	})
}

func TestASnapshotThatCannotReadIsReported(t *testing.T) {
	simulate(t, 1, func(w *world) {
		w.fill(orders, 3)
		p := w.startAndSettle()
		for range 100 {
			p.link.Set(pipelinetest.Trap{Call: pipelinetest.CallPage, Spring: func() error {
				return query.ErrSnapshotUnavailable
			}})
		}
		w.requestSnapshot("shop.orders")
		time.Sleep(20 * time.Second)
		testenv.Contains(w, w.record().Activity.Stalled, "cannot read shop.orders")
		w.settle()
		if stalled := p.pipeline.Activity().Stalled; stalled != "" {
			w.Errorf("it is still stalled: %s", stalled)
		}
	})
}

func TestTheBytesThatCopiesWriteToTheStoreGrowLinearly(t *testing.T) {
	written := func(collections int) (bytes int) {
		simulate(t, 1, func(w *world) {
			for i := range collections {
				w.config.entries[fmt.Sprint("tenant", i, ".orders")] = entry{snapshot: true}
			}
			var lists string
			w.store.OnSave = func(value []byte) {
				head, tail := checkpoint.SplitValue(value)
				bytes += len(head)
				if tail != lists {
					bytes += len(tail)
					lists = tail
				}
				w.mongo.Tick()
			}
			w.startAndSettle()
		})
		return bytes
	}
	if few, many := written(100), written(400); many > 9*few/2 {
		t.Errorf("100 collections write %d bytes, and 400 write %d", few, many)
	}
}

func TestTheStartingTimeMustBeInTheOplog(t *testing.T) {
	simulate(t, 1, func(w *world) {
		began := time.Now()
		time.Sleep(time.Minute)
		w.rollOplog()
		time.Sleep(time.Minute)
		w.fill(orders, 2)

		w.startAt = began
		w.wantExit(w.start(), "does not reach back to source.start")
		w.startAt = time.Now().Add(time.Hour)
		w.wantExit(w.start(), "lies in MongoDB's future")
		w.startAt = time.Now().Add(-time.Second)
		w.startAndSettle()
		w.wantOps(event.Insert, event.Insert)
	})
}

func TestNowIsWhenTheProcessStartedThoughMongoDBWasAway(t *testing.T) {
	simulate(t, 1, func(w *world) {
		time.Sleep(time.Minute)
		w.mongo.Outage(20 * time.Second)
		w.start()
		time.Sleep(10 * time.Second)
		w.fill(orders, 1)
		w.settle()
		w.wantOps(event.Insert)
	})
}

func TestACopyThatFailsIsTriedAgainAfterAReload(t *testing.T) {
	simulate(t, 1, func(w *world) {
		w.config.entries["shop.orders"] = entry{snapshot: true}
		w.fill(orders, 5)
		w.start().link.Set(pipelinetest.Trap{Call: pipelinetest.CallPage, Spring: denied})
		time.Sleep(time.Minute)
		job := w.record().Snapshots[0]
		if job.State != checkpoint.Failed || !strings.Contains(job.Error, "may not read") {
			w.Fatalf("the job is %+v", job)
		}
		w.must(w.leader().pipeline.Validate(w.Context(), w.settings(nil)))
		w.changeRate()
		w.settle()
	})
}

func TestASinkThatLosesEverythingIsCopiedAfterTheRenameThatItReadsAgain(t *testing.T) {
	simulate(t, 1, func(w *world) {
		w.config.entries["shop.orders"] = entry{snapshot: true}
		w.fill(staging, 3)
		w.startAndSettle()
		for range 300 {
			w.fill(orders, 1)
		}
		w.model.wrote(w.mongo.Rename(staging, orders))
		w.settle()
		w.deleteDestination()
		w.settle()
	})
}
