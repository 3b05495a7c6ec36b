package pipelinetest_test

import (
	"testing"
	"time"

	"tailrace/internal/event"
	"tailrace/pipeline/pipelinetest"
)

func (w *world) slowPages(p *process, delay time.Duration) {
	for range 200 {
		p.link.Set(pipelinetest.Trap{Call: pipelinetest.CallPage, Spring: func() error {
			time.Sleep(delay)
			return nil
		}})
	}
}

func TestASlowPageDoesNotHoldTheStream(t *testing.T) {
	simulate(t, 1, func(w *world) {
		w.withSinks(1)
		w.fill(users, 300)
		w.config.entries["shop.users"] = entry{}
		w.slowPages(w.startAndSettle(), 5*time.Second)
		w.requestSnapshot("shop.users")
		if delay := w.longestDelay(15 * time.Second); delay > 100*time.Millisecond {
			w.Errorf("a change took %s", delay)
		}
		if job := w.record().NextSnapshot(nil); job == nil || !job.Copying() {
			w.Fatalf("the snapshot is not under way: %+v", job)
		}
		w.settle()
	})
}

func TestADocumentThatChangesFasterThanItCanBeReadIsStillCopied(t *testing.T) {
	simulate(t, 1, func(w *world) {
		w.withSinks(1)
		w.fill(orders, 10)
		w.slowPages(w.startAndSettle(), 700*time.Millisecond)
		w.requestSnapshot("shop.orders")
		for range 300 {
			w.write(pipelinetest.Write{Op: event.Replace, Namespace: orders, ID: 1})
			time.Sleep(50 * time.Millisecond)
		}
		if job := w.record().NextSnapshot(nil); job != nil {
			w.Fatalf("the snapshot has not ended: %+v", job)
		}
		w.settle()
	})
}

func TestSlowPagesAreReadSeveralAtOnce(t *testing.T) {
	took := map[int]time.Duration{}
	for _, readers := range []int{1, 4} {
		simulate(t, 1, func(w *world) {
			w.withSinks(1)
			w.config.readers = readers
			w.fill(orders, 4000)
			w.startAndSettle()
			w.mongo.RowsTake(300 * time.Millisecond)
			started := time.Now()
			w.requestSnapshot("shop.orders")
			for w.record().NextSnapshot(nil) != nil {
				w.mongo.Tick()
				time.Sleep(10 * time.Millisecond)
			}
			took[readers] = time.Since(started)
			w.settle()
		})
	}
	if took[4] > took[1]*3/4 {
		t.Errorf("by the simulation's clock, the readers took %v", took)
	}
}

// The random runs have collections of about one page.
func TestACopyOfManyPagesEndsUpRightUnderWritesAndFaults(t *testing.T) {
	const documents = 900
	for seed := range uint64(12) {
		simulate(t, seed+1, func(w *world) {
			w.randomSetUp()
			w.config.snapshotRate, w.config.readers = 0, pick(w, 2, 4, 8)
			for id := int32(140); id < documents; id++ {
				w.write(pipelinetest.Write{Op: event.Insert, Namespace: orders, ID: id, Region: pick(w, "eu", "us")})
			}
			w.start()
			w.settle()
			w.mongo.RowsTake(pick(w, 20*time.Millisecond, 150*time.Millisecond, 600*time.Millisecond))
			w.requestSnapshot("shop.orders")
			for range 250 {
				write := w.randomWrite()
				write.Namespace, write.ID = orders, w.random.Int32N(documents+50)
				switch {
				case w.oneIn(300):
					w.model.wrote(w.mongo.Drop(orders))
				case w.oneIn(100):
					w.setTrap()
				case w.oneIn(10) && w.mongo.Sharded():
					w.model.wrote(w.mongo.MoveAcrossShards(orders, write.ID, pick(w, "a", "b", "c"), func() {}))
				default:
					w.write(write)
				}
				time.Sleep(w.upTo(40 * time.Millisecond))
			}
			w.settle()
		})
	}
}
