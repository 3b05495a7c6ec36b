package pipelinetest_test

import (
	"slices"
	"testing"
	"time"

	"tailrace/checkpoint"
	"tailrace/internal/event"
	"tailrace/pipeline/pipelinetest"
)

// These are scripts on a sharded MongoDB, where a document can be missing from a lookup although nothing deleted it.

// onShards starts with some documents of shop.orders, which are all in the region "eu" and the zone "a".
func onShards(t *testing.T, e entry, documents int32, script func(*world)) {
	t.Helper()
	simulate(t, 1, func(w *world) {
		w.mongo = pipelinetest.NewMongo(pipelinetest.MongoOptions{Sharded: true, SplitAbove: splitAbove})
		w.config.entries["shop.orders"] = e
		for id := range documents {
			w.write(pipelinetest.Write{Op: event.Insert, Namespace: orders, ID: id, Region: "eu"})
		}
		w.startAndSettle()
		script(w)
	})
}

// updateFirst updates the order with the id 0, and gives it a zone unless that is empty.
func (w *world) updateFirst(zone string) {
	w.write(pipelinetest.Write{Op: event.Update, Namespace: orders, Zone: zone})
}

func (w *world) move(id int32, between func()) {
	w.model.wrote(w.mongo.MoveAcrossShards(orders, id, "b", between))
}

func TestAnUpdateOfTheShardKeyHasItsDocument(t *testing.T) {
	onShards(t, entry{onlyEU: true}, 1, func(w *world) {
		w.updateFirst("b")
		w.settle()
		w.wantOps(event.Update)
		if m := w.model.read(w.brokers["sink1"])[0]; m.Document == nil {
			w.Errorf("got the %s", m)
		}
	})
}

func TestARowFollowsAnUpdateWhoseCollectionHasMoved(t *testing.T) {
	onShards(t, entry{}, 1, func(w *world) {
		w.whileDown(func() {
			w.updateFirst("")
			w.mongo.MovePrimary(orders)
		})
		w.settle()
		w.wantOps(event.Update, event.SnapshotBegin, event.Snapshot, event.SnapshotEnd)
	})
}

func TestNoRowFollowsALookupThatADeleteExplains(t *testing.T) {
	onShards(t, entry{}, 1, func(w *world) {
		w.whileDown(func() {
			w.updateFirst("")
			w.write(pipelinetest.Write{Op: event.Delete, Namespace: orders})
		})
		w.settle()
		w.wantOps(event.Update, event.Delete)
	})
}

// The first reading finds no document, and sends nothing. The second finds a new one, when the sink is past the change.
func TestADocumentThatHasLeftIsRemovedThoughALookupMissedItBeforeACrash(t *testing.T) {
	onShards(t, entry{snapshot: true, onlyEU: true, before: event.ImageWhenAvailable}, 1, func(w *world) {
		w.whileDown(func() {
			w.write(pipelinetest.Write{Op: event.Update, Namespace: orders, Region: "us"})
			w.write(pipelinetest.Write{Op: event.Delete, Namespace: orders})
			w.write(pipelinetest.Write{Op: event.Insert, Namespace: orders, ID: 1, Region: "eu"})
		})
		for before := len(w.brokers["sink1"].Messages()); len(w.brokers["sink1"].Messages()) == before; {
			time.Sleep(time.Millisecond)
		}
		w.whileDown(func() { w.write(pipelinetest.Write{Op: event.Insert, Namespace: orders, Region: "us"}) })
		w.settle()
	})
}

func TestARowFollowsTheLateDeleteOfAShardKeyChange(t *testing.T) {
	settled := func(do func(*world)) func(*world) {
		return func(w *world) {
			w.settle()
			do(w)
			w.settle()
		}
	}
	kill := func(w *world) { w.leader().kill() }
	for name, between := range map[string]func(*world){
		"at once":        func(*world) {},
		"after a reload": settled((*world).changeRate),
		"after a kill":   settled(kill),
		"after a kill just when the delete is published": settled(func(w *world) {
			p := w.leader()
			p.link.Set(pipelinetest.Trap{Call: pipelinetest.CallPage, Spring: func() error {
				p.kill()
				return nil
			}})
		}),
	} {
		t.Run(name, func(t *testing.T) {
			onShards(t, entry{}, 1, func(w *world) {
				w.move(0, func() { between(w) })
				time.Sleep(time.Minute)
				w.settle()
				w.wantOps(event.Insert, event.Delete, event.SnapshotBegin, event.Snapshot, event.SnapshotEnd)
			})
		})
	}
}

func TestAnOldKeyIsRemovedWhenTheShardKeyChanges(t *testing.T) {
	onShards(t, entry{wholeKey: true}, 1, func(w *world) {
		w.updateFirst("b")
		w.settle()
		w.wantOps(event.Leave, event.Update)
		messages := w.model.read(w.brokers["sink1"])
		if messages[0].Key.Zone != "a" || messages[1].Key.Zone != "b" || messages[0].ID == messages[1].ID {
			w.Errorf("got %v", messages)
		}
	})
}

func TestMovedDocumentsDoNotWaitForALongSnapshot(t *testing.T) {
	const documents = 300
	onShards(t, entry{}, documents, func(w *world) {
		w.fill(users, 2000)
		w.reconfigure(func(c *config) {
			c.entries["shop.users"] = entry{snapshot: true}
			c.snapshotRate = 20
		})
		time.Sleep(5 * time.Second)
		for id := range int32(documents) {
			w.move(id, func() {})
		}
		largest := 0
		for range 400 {
			time.Sleep(50 * time.Millisecond)
			largest = max(largest, len(w.store.Value()))
		}
		rows := slices.DeleteFunc(w.model.read(w.brokers["sink1"]), func(m *message) bool {
			return m.namespace != orders || m.Op != event.Snapshot
		})
		if len(rows) != documents || w.record().NextSnapshot(nil) == nil || largest > 4<<10 {
			w.Errorf("%d rows came during the snapshot %+v, and the record took %d bytes",
				len(rows), w.record().NextSnapshot(nil), largest)
		}
	})
}

func TestDocumentsThatCannotBeReadAgainAreAGap(t *testing.T) {
	onShards(t, entry{}, 1, func(w *world) {
		w.model.allow(checkpoint.LookupMissed)
		w.leader().link.Set(pipelinetest.Trap{Call: pipelinetest.CallPage, Spring: denied})
		w.move(0, func() {})
		time.Sleep(time.Minute)
		w.wantOps(event.Insert, event.Delete, event.Gap)
		w.repairGaps()
	})
}
