package pipelinetest_test

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"tailrace/checkpoint"
	"tailrace/internal/event"
	"tailrace/internal/rules"
	"tailrace/internal/seal"
	"tailrace/pipeline/pipelinetest"
)

// step is one thing that can happen. weight is how often it does.
type step struct {
	name   string
	weight int
	do     func(*world)
}

var steps = slices.Concat(writeSteps, faultSteps, operatorSteps)

var writeSteps = []step{
	{"writes", 24, (*world).writeSome},
	{"a transaction", 6, (*world).writeTransaction},
	{"large documents", 3, (*world).writeLarge},
	{"a change that MongoDB cannot send whole", 1, (*world).writeIncomplete},
	{"a poison event", 1, (*world).writePoison},
	{"shard keys change", 6, (*world).changeShardKeys},
	{"a collection moves to another shard", 2, (*world).movePrimary},
	{"a drop", 1, (*world).drop},
	{"a rename", 2, (*world).rename},
}

var faultSteps = []step{
	{"a kill", 3, func(w *world) { w.leader().kill() }},
	{"a restart", 2, (*world).restart},
	{"a standby comes or goes", 2, (*world).toggleStandby},
	{"a fault at an exact point", 16, (*world).setTrap},
	{"an outage", 4, (*world).outage},
	{"a broker is down, slow or refuses", 14, (*world).troubleBroker},
	{"the oplog rolls past one sink", 1, (*world).rollOplogPastASink},
	{"a broker loses its last writes", 3, (*world).truncateBroker},
	{"a broker loses everything", 1, (*world).deleteDestination},
	{"a broker loses one collection", 1, (*world).deleteTopic},
	{"a broker's messages expire", 1, (*world).expireMessages},
	{"the oplog rolls", 2, (*world).rollOplog},
	{"the oplog rolls during a stop", 1, (*world).rollOplogWhileDown},
	{"MongoDB is restored", 1, (*world).restoreMongo},
	{"the checkpoint is restored or removed", 1, (*world).restoreCheckpoint},
}

var operatorSteps = []step{
	{"a reload", 2, (*world).changeRate},
	{"a collection is added or removed", 4, (*world).toggleCollection},
	{"a where changes", 2, (*world).toggleWhere},
	{"a sink is added", 2, (*world).addSink},
	{"a sink is removed", 1, (*world).removeSink},
	{"a sink is left out for a while", 1, (*world).leaveSinkOut},
	{"a snapshot", 3, (*world).snapshot},
	{"a snapshot under writes and faults", 4, (*world).troubledSnapshot},
	{"a snapshot is cancelled", 1, (*world).cancelSnapshot},
	{"a pause or a resume", 4, (*world).togglePause},
	{"a repair", 1, (*world).repair},
	{"a reset to the past", 1, (*world).rewind},
	{"a reset to now", 1, (*world).skipToNow},

	{"calm", 4, (*world).settle},
}

func (s step) isFault() bool {
	return slices.ContainsFunc(faultSteps, func(fault step) bool { return fault.name == s.name })
}

func pickStep(random *rand.Rand) step {
	var urn []step
	for _, s := range steps {
		urn = append(urn, slices.Repeat([]step{s}, s.weight)...)
	}
	return urn[random.IntN(len(urn))]
}

func pick[T any](w *world, choices ...T) T { return choices[w.random.IntN(len(choices))] }

func (w *world) oneIn(n int) bool { return w.random.IntN(n) == 0 }

// upTo returns a duration. No two are alike, so no two things happen at once by accident.
func (w *world) upTo(longest time.Duration) time.Duration {
	return time.Duration(w.random.Int64N(int64(longest)))
}

func (w *world) wait() {
	time.Sleep(w.upTo(pick(w, 5*time.Millisecond, 50*time.Millisecond, time.Second, 5*time.Second, 20*time.Second)))
	w.supervise()
}

func (w *world) anyBroker() *pipelinetest.Broker { return w.brokers[pick(w, w.config.sinks...)] }

func (w *world) anyPattern() string { return pick(w, slices.Sorted(maps.Keys(w.config.entries))...) }

func (w *world) randomSetUp() {
	w.mongo = pipelinetest.NewMongo(pipelinetest.MongoOptions{
		SplitAbove: splitAbove,
		HidesOplog: w.oneIn(3),
		Sharded:    w.oneIn(3),
	})
	w.checkpointInSource = !w.oneIn(3)
	if w.oneIn(2) {
		keys, err := seal.NewKeyring(strings.Repeat("k", seal.MinKeyBytes))
		w.must(err)
		w.keys = keys
	}
	w.entries = map[string]entry{}
	w.config.entries = map[string]entry{}
	exactImages := !w.oneIn(3)
	for i, pattern := range patterns {
		e := entry{snapshot: !w.oneIn(4), hideSecret: pattern != "logs.*", onlyEU: w.oneIn(3)}
		e.wholeKey = w.oneIn(3)
		switch {
		case exactImages && w.oneIn(2):
			e.after = event.ImageRequired
			e.before = pick(w, event.ImageOff, event.ImageRequired, event.ImageRequired)
		case !e.onlyEU && w.oneIn(3):
			e.after = event.ImageOff
		case w.oneIn(4):
			e.before = event.ImageWhenAvailable
		}
		w.entries[pattern] = e
		if i == 0 || w.oneIn(2) {
			w.config.entries[pattern] = e
		}
	}
	for range pick(w, 0, 1, 2, 2, 2, 3) {
		w.config.sinks = append(w.config.sinks, w.addRandomSink())
	}
	w.config.catchUpCursors = pick(w, 1, 3)
	w.config.readers = pick(w, 1, 2, 2, 4)
	// At this rate a page has a few rows, so that much can happen during a snapshot.
	w.config.snapshotRate = pick(w, 0, 20, 50)
	for _, ns := range collections {
		w.fill(ns, pick(w, 0, 10, 30, 30, 140))
	}
	w.note(fmt.Sprintf("the configuration is %+v, with %+v, checkpoint in source %t, sharded %t",
		w.config, w.shapes, w.checkpointInSource, w.mongo.Sharded()))
}

func (w *world) fill(ns event.Namespace, documents int) {
	for id := range int32(documents) {
		w.write(pipelinetest.Write{Op: event.Insert, Namespace: ns, ID: id, Region: pick(w, "eu", "eu", "us")})
	}
}

func (w *world) write(writes ...pipelinetest.Write) { w.model.wrote(w.mongo.Write(writes...)) }

func (w *world) randomWrite() pipelinetest.Write {
	return pipelinetest.Write{
		Op:        pick(w, event.Update, event.Update, event.Update, event.Replace, event.Delete),
		Namespace: pick(w, orders, pick(w, collections...)),
		ID:        w.random.Int32N(pick[int32](w, 3, 40)),
		Region:    pick(w, "", "", "eu", "eu", "us"),
	}
}

func (w *world) writeSome() {
	pace := pick(w, time.Microsecond, 5*time.Millisecond, 300*time.Millisecond)
	for range 1 + w.random.IntN(25) {
		w.write(w.randomWrite())
		time.Sleep(w.upTo(pace))
	}
}

func (w *world) writeTransaction() {
	writes := make([]pipelinetest.Write, 2+w.random.IntN(12))
	for i := range writes {
		writes[i] = w.randomWrite()
	}
	w.write(writes...)
}

func (w *world) writeLarge() {
	for range 1 + w.random.IntN(3) {
		write := w.randomWrite()
		write.Padding = largePadding
		w.write(write, w.randomWrite())
	}
}

func (w *world) writeIncomplete() {
	write := w.randomWrite()
	write.Region = ""
	write.ImageMissing = w.oneIn(2)
	write.TooLarge = !write.ImageMissing
	w.write(write)
}

func (w *world) writePoison() {
	writes := []pipelinetest.Write{w.randomWrite(), w.randomWrite(), w.randomWrite()}
	for i := range writes {
		writes[i].Poison = w.oneIn(2)
	}
	w.write(writes...)
}

// changeShardKeys makes lookups by the old keys find nothing.
func (w *world) changeShardKeys() {
	if !w.mongo.Sharded() {
		w.writeSome()
		return
	}
	pace := pick(w, time.Microsecond, 5*time.Millisecond, time.Second)
	pause := func() { time.Sleep(w.upTo(pace)) }
	for range 1 + w.random.IntN(8) {
		write := w.randomWrite()
		w.write(write)
		write.Zone = pick(w, "a", "b", "c")
		if w.oneIn(2) {
			w.write(write)
		} else {
			w.model.wrote(w.mongo.MoveAcrossShards(write.Namespace, write.ID, write.Zone, pause))
		}
		pause()
	}
}

func (w *world) movePrimary() {
	w.writeSome()
	if w.mongo.Sharded() {
		w.mongo.MovePrimary(pick(w, orders, pick(w, collections...)))
	}
}

func (w *world) drop() { w.model.wrote(w.mongo.Drop(pick(w, orders, users, stock, visits))) }

func (w *world) rename() {
	from, to := pick(w, staging, staging, users), pick(w, orders, stock)
	w.model.wrote(w.mongo.Rename(from, to))
	w.fill(from, 5)
}

func (w *world) restart() {
	w.remove(w.leader())
	w.writeSome()
	w.start()
}

func (w *world) toggleStandby() {
	if len(w.processes) == 1 {
		w.start()
	} else {
		w.remove(pick(w, w.processes...))
	}
}

// setTrap makes the leader die, freeze or lose a message just before or after one of its next calls.
func (w *world) setTrap() {
	p := w.leader()
	trap := pipelinetest.Trap{
		Call: pick(w, pipelinetest.CallPublish, pipelinetest.CallPublish, pipelinetest.CallPublish,
			pipelinetest.CallSave, pipelinetest.CallSave, pipelinetest.CallOpen, pipelinetest.CallGetMore,
			pipelinetest.CallPage, pipelinetest.CallLookup, pipelinetest.CallInspect, pipelinetest.CallLoad),
		Skip:  pick(w, 0, 0, 1, 2, 5),
		After: w.oneIn(2),
	}
	effect := pick(w, "kill", "kill", "pause", "loss")
	pause := w.upTo(4 * leaseTTL)
	trap.Spring = func() error {
		w.note(fmt.Sprintf("a %s at a %s, after the server has acted: %t", effect, trap.Call, trap.After))
		switch effect {
		case "kill":
			p.kill()
		case "pause":
			p.link.Pause(pause)
		default:
			return errors.New("the message was lost on its way")
		}
		return nil
	}
	p.link.Set(trap)
}

func (w *world) outage() {
	server := pick(w, &w.mongo.Server, &w.store.Server, &w.anyBroker().Server)
	server.Outage(w.upTo(pick(w, 3*time.Second, 40*time.Second)))
}

// troubleBroker lasts through the next few steps.
func (w *world) troubleBroker() {
	broker, lasts := w.anyBroker(), w.upTo(pick(w, 3*time.Second, 20*time.Second, 2*time.Minute))
	trouble := pick(w, "down", "hung", "slow", "slow", "refusing")
	w.note(fmt.Sprintf("%s is %s for %s", broker.Name, trouble, lasts))
	switch trouble {
	case "down":
		broker.Outage(lasts)
	case "hung":
		broker.Hang(lasts)
	case "slow":
		broker.Slow(w.upTo(2*time.Second), lasts)
	default:
		w.refused = true
		broker.Refuse(lasts)
	}
	pick(w, w.writeSome, w.writeSome, w.writeLarge, w.troubledSnapshot)()
}

// sometimesTroubleBroker hides a tail from the next recovery.
func (w *world) sometimesTroubleBroker() {
	if w.oneIn(2) {
		w.anyBroker().Outage(time.Minute)
	}
}

func (w *world) rollOplogPastASink() {
	w.anyBroker().Outage(time.Minute)
	w.writeSome()
	w.wait()
	w.rollOplog()
	w.writeSome()
}

func (w *world) truncateBroker() {
	w.model.allow(checkpoint.SinkLost)
	if broker := w.anyBroker(); broker.Truncate(1 + w.random.IntN(8)) {
		w.model.remade[broker.Name] = true
	}
}

func (w *world) deleteDestination() {
	w.model.allow(checkpoint.SinkLost)
	broker := w.anyBroker()
	w.model.remade[broker.Name] = true
	broker.Delete()
}

func (w *world) deleteTopic() {
	w.model.allow(checkpoint.SinkLost)
	broker := w.anyBroker()
	w.model.remade[broker.Name] = true
	broker.DeleteCollection(orders)
}

// expireMessages waits for a checkpoint. Without one and without a tail, nothing says what the broker had.
func (w *world) expireMessages() {
	w.settle()
	w.anyBroker().Expire()
}

func (w *world) rollOplog() {
	w.model.allow(checkpoint.HistoryLost)
	w.mongo.RollOplog(w.mongo.Tick())
}

func (w *world) rollOplogWhileDown() {
	w.whileDown(func() {
		w.writeSome()
		if w.oneIn(3) {
			w.drop()
		}
		w.rollOplog()
		w.writeSome()
	})
}

// restoreMongo undoes changes that consumers have had.
func (w *world) restoreMongo() {
	w.settle()
	backup := w.mongo.Tick()
	checkpointThen := w.store.Value()
	w.writeSome()
	w.write(pipelinetest.Write{Op: event.Replace, Namespace: orders, ID: 1, Region: "eu"})
	w.settle()
	w.model.allow(checkpoint.SourceChanged)
	restore := func() {
		w.mongo.Restore(backup, w.oneIn(2))
		if w.checkpointInSource {
			w.store.Restore(checkpointThen)
		}
		w.sometimesTroubleBroker()
		w.writeSome()
	}
	if w.oneIn(2) {
		w.whileDown(restore)
	} else {
		restore()
	}
	w.wait()
	w.settle()
}

func (w *world) restoreCheckpoint() {
	w.settle()
	backup := w.store.Value()
	if w.oneIn(2) {
		w.repairGaps() // they would be forgotten
		backup = nil
	}
	w.writeSome()
	// The brokers must end on a change. After a snapshot's message, this looks like a restore of MongoDB itself.
	w.settle()
	w.write(pipelinetest.Write{Op: event.Replace, Namespace: orders, ID: 1, Region: "eu"})
	w.settle()
	w.whileDown(func() {
		w.store.Restore(backup)
		w.commands = nil // it would remember a record that is gone
		w.model.checkpointReplaced()
		w.sometimesTroubleBroker()
		w.writeSome()
	})
	w.wait()
	w.settle()
}

func (w *world) changeRate() {
	w.reconfigure(func(c *config) { c.snapshotRate = pick(w, 0, 20, 50) })
}

func (w *world) toggleCollection() {
	pattern := pick(w, patterns[1:]...)
	if _, watched := w.config.entries[pattern]; !watched && w.model.rewound {
		w.settle() // a collection that is added during a replay gets the rest of that, and was not told of it
	}
	w.reconfigure(func(c *config) {
		if _, watched := c.entries[pattern]; watched {
			delete(c.entries, pattern)
		} else {
			c.entries[pattern] = w.entries[pattern]
		}
	})
}

func (w *world) toggleWhere() {
	pattern := w.anyPattern()
	e := w.entries[pattern]
	if e.after == event.ImageOff {
		return // a where needs documents
	}
	e.onlyEU = !e.onlyEU
	w.entries[pattern] = e
	for _, ns := range collections {
		w.model.refiltered[ns] = w.model.refiltered[ns] || rules.PatternOf(pattern).Match(ns)
	}
	w.reconfigure(func(c *config) { c.entries[pattern] = e })
}

func (w *world) addSink() {
	const mostSinks = 4
	if len(w.config.sinks) < mostSinks {
		w.reconfigure(func(c *config) { c.sinks = append(c.sinks, w.addRandomSink()) })
	}
}

// removeSink keeps the first sink, as an instance that shares none with the checkpoint is refused.
func (w *world) removeSink() {
	if len(w.config.sinks) > 1 {
		w.reconfigure(func(c *config) { c.sinks = slices.Delete(c.sinks, 1, 2) })
	}
}

func (w *world) leaveSinkOut() {
	if len(w.config.sinks) == 1 {
		return
	}
	w.settle()
	name := w.config.sinks[1]
	if w.oneIn(2) {
		w.brokers[name].Expire()
	}
	w.model.allow(checkpoint.SinkLost)
	w.model.keepOwing(name, func() {
		w.removeSink()
		for range 3 {
			pick(w, w.writeSome, w.writeSome, w.snapshot, w.rollOplog)()
			w.wait()
		}
		w.reconfigure(func(c *config) { c.sinks = append(c.sinks, name) })
	})
	w.settle()
}

func (w *world) snapshot() {
	job := checkpoint.SnapshotJob{Reason: checkpoint.Requested}
	job.Select.Include = []string{w.anyPattern()}
	if w.oneIn(3) {
		job.Sinks = checkpoint.SinkSet{w.anyBroker().Name}
	}
	w.request(func(r *checkpoint.Record) {
		if job.Sinks.HasAny(r.SinkNames()) {
			r.QueueSnapshot(job)
		}
	})
}

// troubledSnapshot changes documents as fast as they are copied, and lets a fault strike in the middle.
func (w *world) troubledSnapshot() {
	w.requestSnapshot(orders.String())
	for i := range 40 {
		if i == 15 {
			w.setTrap()
		}
		w.write(pipelinetest.Write{Op: event.Update, Namespace: orders, ID: w.random.Int32N(12), Region: "eu"})
		time.Sleep(w.upTo(100 * time.Millisecond))
	}
}

// togglePause leaves a pause in force until another such step, or until the world settles.
func (w *world) togglePause() {
	sink := pick(w, "", w.anyBroker().Name, w.anyBroker().Name)
	w.request(func(r *checkpoint.Record) {
		if !r.Pause(sink, "a person") {
			r.Resume(sink)
		}
	})
	pick(w, w.writeSome, w.troubledSnapshot)()
}

func (w *world) cancelSnapshot() {
	w.snapshot()
	time.Sleep(w.upTo(2 * time.Second))
	w.request(func(r *checkpoint.Record) {
		for _, job := range r.Snapshots {
			if job.Reason == checkpoint.Requested && !job.Ended() {
				r.CancelSnapshot(job.SnapshotID())
			}
		}
	})
}

// repair asks for deletes and rows of single documents, as verify --repair does. Some of the deletes are of documents
// that exist, and must not be published.
func (w *world) repair() {
	rows := checkpoint.SnapshotJob{
		Reason: checkpoint.Repair,
		Select: rules.Selection{Include: []string{orders.String()}},
		Sinks:  checkpoint.SinkSet{w.anyBroker().Name},
	}
	idsSuffice := !w.shapes[rows.Sinks[0]].routes(w.config.entries[orders.String()])
	deletes := rows
	deletes.Kind = checkpoint.DeleteAbsent
	deletes.RulesFingerprint = w.rules(w.config).For(orders).Redaction.Fingerprint(w.keys.NewMAC())
	w.request(func(r *checkpoint.Record) {
		for range 5 {
			id := bsoncore.Value{Type: bsoncore.TypeInt32, Data: bsoncore.AppendInt32(nil, w.random.Int32N(50))}
			if idsSuffice {
				r.QueueDocuments(deletes, id)
			}
			r.QueueDocuments(rows, id)
		}
	})
}

func (w *world) rewind() {
	oldest, _ := w.mongo.Bounds()
	to := max(oldest, event.TimeAt(time.Now().Add(-w.upTo(time.Minute))))
	w.model.allow(checkpoint.Reset)
	w.model.rewound = true
	w.request(func(r *checkpoint.Record) { r.RequestReset(to) })
}

// skipToNow has writes go on while the person is asked to confirm.
func (w *world) skipToNow() {
	_, latest := w.mongo.Bounds()
	if w.oneIn(2) {
		w.writeSome()
		w.wait()
	}
	w.model.allow(checkpoint.Reset)
	w.request(func(r *checkpoint.Record) { r.RequestSkipTo(latest + 1) })
}
