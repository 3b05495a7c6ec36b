package pipelinetest_test

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"tailrace/checkpoint"
	"tailrace/internal/event"
	"tailrace/internal/rules"
	"tailrace/internal/seal"
	"tailrace/pipeline/pipelinetest"
	"tailrace/sink"
)

// world is the servers, the instances of Tailrace, and the person who operates them.
type world struct {
	*testing.T
	seed   uint64
	random *rand.Rand
	log    sharedLog
	model  *model

	mongo   *pipelinetest.Mongo
	store   *pipelinetest.Store
	brokers map[string]*pipelinetest.Broker
	shapes  map[string]shape

	config             config
	keys               seal.Keyring
	checkpointInSource bool
	// steady says that no call is slow by chance, so that delays can be checked.
	steady  bool
	startAt time.Time
	// entries is how each pattern is treated whenever it is watched.
	entries map[string]entry

	processes []*process
	started   int
	// refused says that a broker has been told to refuse the user, which ends an instance that has no other.
	refused  bool
	commands *checkpoint.Client
}

const (
	// Documents with largePadding come in fragments, and reach the brokers by reference.
	splitAbove   = 20 << 10
	maxMessage   = 32 << 10
	largePadding = 40 << 10
)

// newWorld has one sink, and watches shop.orders on the defaults.
func newWorld(t *testing.T, seed uint64) *world {
	w := &world{
		T:       t,
		seed:    seed,
		random:  rand.New(rand.NewPCG(seed, 0)),
		mongo:   pipelinetest.NewMongo(pipelinetest.MongoOptions{SplitAbove: splitAbove}),
		store:   &pipelinetest.Store{},
		brokers: map[string]*pipelinetest.Broker{},
		shapes:  map[string]shape{},
		config:  config{entries: map[string]entry{"shop.orders": {}}, catchUpCursors: 3, readers: 2},
	}
	w.model = newModel(w)
	w.store.OnSave = func(value []byte) {
		w.model.checkStored(value)
		if w.checkpointInSource {
			w.mongo.Tick()
		}
	}
	w.config.sinks = []string{w.newBroker()}
	return w
}

func (w *world) newBroker() string {
	name := fmt.Sprint("sink", len(w.brokers)+1)
	w.brokers[name] = &pipelinetest.Broker{
		Server:     pipelinetest.Server{Name: name},
		Fencing:    pipelinetest.Fencing(len(w.brokers) % 2),
		MaxMessage: maxMessage,
		OnPublish:  func(waiting []sink.Unit) { w.model.checkWaiting(waiting) },
	}
	return name
}

func (w *world) close() {
	for _, p := range w.processes {
		p.kill()
		<-p.done
	}
	time.Sleep(time.Minute) // for the timers of the last calls
	if w.Failed() || *onlySeed != 0 {
		const shown = 60
		lines := strings.SplitAfter(w.log.String(), "\n")
		if *onlySeed == 0 {
			lines = lines[max(len(lines)-shown, 0):]
		}
		w.Log("the log ends:\n" + strings.Join(lines, ""))
	}
}

func (w *world) must(err error) {
	w.Helper()
	if err != nil {
		w.Fatal(err)
	}
}

// note puts a line among the instances' own.
func (w *world) note(text string) {
	_, latest := w.mongo.Bounds()
	_, _ = fmt.Fprintf(&w.log, "time=%s --- %s (oplog at %s)\n", time.Now().Format("15:04:05.000"), text, latest.Hex())
}

type sharedLog struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (l *sharedLog) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *sharedLog) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

// supervise restarts what was killed, as an orchestrator would. Only a fault that needs a person, and that has
// stopped every sink, may make an instance exit.
func (w *world) supervise() {
	w.Helper()
	for _, p := range slices.Clone(w.processes) {
		if p.link.Killed() || p.exited() {
			w.remove(p)
			w.start()
		}
	}
	// While other sinks go on, one that has stopped makes no instance exit.
	if p := w.leader(); len(w.config.sinks) > 1 && p.leader.LeaseValid() && len(p.leader.Record().Stops()) > 0 {
		w.skip()
	}
}

// remove stops an instance as SIGTERM does, unless it was killed.
func (w *world) remove(p *process) {
	p.stop()
	<-p.done
	w.processes = slices.DeleteFunc(w.processes, func(other *process) bool { return other == p })
	switch {
	case p.err == nil || p.link.Killed():
	case w.model.allowed[checkpoint.Skipped] && strings.Contains(p.err.Error(), "tailrace skip"):
		w.skip()
	case strings.Contains(p.err.Error(), "refuses the user") && w.refused:
	default:
		w.Fatalf("%s: an instance has exited: %v", heals, p.err)
	}
}

// skip does what tailrace skip does.
func (w *world) skip() {
	w.request(func(r *checkpoint.Record) {
		for _, poison := range r.Stops() {
			r.SkipPoison(poison)
		}
	})
}

// whileDown kills every instance, and starts as many again afterwards.
func (w *world) whileDown(do func()) {
	instances := slices.Clone(w.processes)
	for _, p := range instances {
		p.kill()
	}
	for _, p := range instances {
		w.remove(p)
	}
	do()
	for range instances {
		w.start()
	}
}

// leader returns the instance that holds the lease, or any if none does.
func (w *world) leader() *process {
	at := slices.IndexFunc(w.processes, func(p *process) bool { return p.leader.LeaseValid() })
	return w.processes[max(at, 0)]
}

// reconfigure changes the configuration, and has every instance reload it.
func (w *world) reconfigure(change func(*config)) {
	next := w.config.clone()
	next.version++
	change(&next)
	w.config = next
	w.note(fmt.Sprintf("the configuration is %+v", next))
	w.model.configured(next)
	for _, p := range w.processes {
		p.pipeline.Reload(w.settings(p.link))
	}
	synctest.Wait() // or the scheduler would decide whether the next write comes first
}

// client reads the record as a command does. It ends any outage of the store, as a person would wait for that.
func (w *world) client() *checkpoint.Client {
	w.Helper()
	w.store.Outage(0)
	if w.commands == nil {
		w.commands = checkpoint.NewClient(w.store.Connect(nil), w.checkpointOptions())
	}
	_, err := w.commands.Load(w.Context())
	w.must(err)
	return w.commands
}

func (w *world) record() *checkpoint.Record { return w.client().Record() }

// request leaves something in the record for the leader, as a command does.
func (w *world) request(change func(*checkpoint.Record)) {
	w.Helper()
	w.must(w.client().Update(w.Context(), func(r *checkpoint.Record) error {
		change(r)
		return nil
	}))
}

func (w *world) requestSnapshot(patterns ...string) {
	job := checkpoint.SnapshotJob{Reason: checkpoint.Requested, Select: rules.Selection{Include: patterns}}
	w.request(func(r *checkpoint.Record) { r.QueueSnapshot(job) })
}

// settle ends every fault, waits until the pipeline has nothing left to do, and has the model check the brokers.
func (w *world) settle() {
	w.Helper()
	w.note("settling")
	w.mongo.Outage(0)
	for _, broker := range w.brokers {
		broker.Heal()
	}
	for _, p := range w.processes {
		p.link.Heal()
	}
	if len(w.record().Pauses) > 0 {
		w.request(func(r *checkpoint.Record) { r.Resume("") })
	}
	end := w.mongo.Tick()
	for deadline := time.Now().Add(10 * time.Minute); ; time.Sleep(time.Second) {
		w.supervise()
		err := w.settledAt(end)
		if err == nil {
			break
		}
		if time.Now().After(deadline) {
			w.Fatalf("%s: ten minutes after the last fault, %v", heals, err)
		}
	}
	w.model.check()
}

func (w *world) settledAt(end event.Time) error {
	r := w.record()
	switch {
	case !w.model.isInEffect(w.config):
		return errors.New("the configuration is not in effect")
	case r.ResetTo != 0:
		return errors.New("the reset is not carried out")
	case r.NextSnapshot(nil) != nil:
		return fmt.Errorf("a snapshot has not ended: %+v", *r.NextSnapshot(nil))
	case len(r.Markers) > 0 || slices.ContainsFunc(r.Gaps, func(g checkpoint.Gap) bool { return g.Unannounced }):
		return errors.New("a marker is not published")
	}
	if slices.ContainsFunc(r.Sweeps, func(s checkpoint.Sweep) bool { return slices.Contains(w.config.sinks, s.Sink) }) {
		return fmt.Errorf("a sweep has not ended: %+v", r.Sweeps)
	}
	if checkpoint.SinkSet(w.config.sinks).HasAny(r.Unsurveyed) {
		return fmt.Errorf("the tables of %v have not been surveyed", r.Unsurveyed)
	}
	if len(r.PromisedEnds) > 0 {
		return errors.New("a document is still in doubt")
	}
	for _, name := range w.config.sinks {
		stored, tail := r.Sinks[name], w.brokers[name].Tail()
		atTail := stored.Identity == tail.Identity && stored.Sequence == tail.Sequence && len(tail.Lost) == 0
		if stored.ReadFrom() < end || !atTail {
			return fmt.Errorf("%s is at %+v, and its tail at %+v", name, stored, tail)
		}
	}
	for _, p := range w.processes {
		if ready, state := p.pipeline.Ready(); !ready {
			return fmt.Errorf("an instance is %s", state)
		}
	}
	if activity := w.leader().pipeline.Activity(); !activity.Streaming || activity.Cursors != 1 ||
		w.leader().pipeline.Buffered() > 0 {
		return fmt.Errorf("the leader reports %+v", activity)
	}
	return nil
}

// repairGaps does what tailrace gaps tells a person to. That must close every gap in what is watched.
func (w *world) repairGaps() {
	w.Helper()
	for _, gap := range w.record().OpenGaps() {
		w.requestSnapshot(gap.Unrepaired...)
	}
	w.settle()
	for _, gap := range w.record().OpenGaps() {
		for _, name := range gap.Unrepaired {
			if w.config.watches(event.ParseNamespace(name)) {
				w.Fatalf("%s: its command has not repaired %+v", noSilentGap, gap)
			}
		}
	}
}
