package pipelinetest_test

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"tailrace/checkpoint"
	"tailrace/internal/event"
	"tailrace/pipeline/pipelinetest"
	"tailrace/sink"
)

// The promises. Each failure names the one that was broken.
const (
	nothingLost   = "nothing is lost"
	nothingTwice  = "nothing is stored twice or out of order"
	secretStaysIn = "a secret stays in"
	noSilentGap   = "a gap is never silent"
	bounded       = "memory, cursors and the checkpoint are bounded"
	heals         = "it heals itself"
	endsUpRight   = "the consumer ends up right"
)

// model knows what each sink is owed. It works that out from the writes and the configuration alone, and shares no
// logic with the pipeline.
type model struct {
	w *world

	mu sync.Mutex
	// effective is what every instance is known to do: the last configuration that a stream was opened with, less
	// whatever has been removed since.
	effective config
	// wanted is the version of the newest configuration.
	wanted int
	owed   []debt
	// absent is a sink that is left out for now, and still owed everything.
	absent string
	// allowed has the reasons for a gap that some fault has given.
	allowed map[checkpoint.Reason]bool
	// rewound says that a person has asked for changes to be published again.
	rewound bool
	// readded has the collections that were added after that. They may get part of the replay without its gap.
	readded map[event.Namespace]bool
	// refiltered has the collections whose where has changed.
	refiltered map[event.Namespace]bool
	// remade has the sinks that have lost a whole destination or topic.
	remade map[string]bool
	// replaced has the serial of the last rename onto each name, which brings older documents there.
	replaced map[event.Namespace]int64
	// late has the serials of the deletes that followed a move to another shard.
	late map[int64]bool
	// ids has the event id of each change since the checkpoint, whose salt makes them, was last replaced.
	ids      map[int64]string
	idsAfter int64
	latest   int64
	// cursors counts those that were ever opened.
	cursors int
	// countedUntil is when the transactions were last checked. countsMayDiffer says that the rules have changed since,
	// so that a transaction may have been published in part under each.
	countedUntil    event.Time
	countsMayDiffer bool

	decoded map[*byte]*message
}

// debt is a change that one collection's subscribers on one sink must get, or be told that they missed.
type debt struct {
	sink      string
	namespace event.Namespace
	change    pipelinetest.Change
}

func newModel(w *world) *model {
	return &model{
		w:          w,
		effective:  config{version: -1},
		allowed:    map[checkpoint.Reason]bool{},
		refiltered: map[event.Namespace]bool{},
		readded:    map[event.Namespace]bool{},
		remade:     map[string]bool{},
		replaced:   map[event.Namespace]int64{},
		late:       map[int64]bool{},
		ids:        map[int64]string{},
		decoded:    map[*byte]*message{},
	}
}

// cursorOpened takes the number of cursors that one instance has open.
func (m *model) cursorOpened(open int, c config) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.cursors++
	if open > (1+c.catchUpCursors)*c.readers {
		m.w.Errorf("%s: %d cursors are open", bounded, open)
	}
}

// inEffect notes that a stream is open under a configuration.
func (m *model) inEffect(c config) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if c.version > m.effective.version && c.version >= m.wanted {
		m.effective = c.clone()
	}
}

func (m *model) isInEffect(c config) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.effective.version == c.version
}

// configured forgives what a new configuration no longer asks for. A reload applies to the backlog too.
func (m *model) configured(c config) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.wanted = c.version
	for _, ns := range collections {
		m.readded[ns] = m.readded[ns] || m.rewound && c.watches(ns) && !m.effective.watches(ns)
	}
	m.countsMayDiffer = m.countsMayDiffer || !maps.Equal(c.entries, m.effective.entries)
	removed := func(name string) bool { return !slices.Contains(c.sinks, name) && name != m.absent }
	m.effective.sinks = slices.DeleteFunc(m.effective.sinks, removed)
	maps.DeleteFunc(m.effective.entries, func(pattern string, e entry) bool {
		next, watched := c.entries[pattern]
		return !watched || next != e
	})
	m.owed = slices.DeleteFunc(m.owed, func(d debt) bool {
		return removed(d.sink) || !m.effective.watches(d.namespace)
	})
}

// keepOwing runs do, during which a sink is owed its changes whether it is configured or not.
func (m *model) keepOwing(sink string, do func()) {
	m.absent = sink
	defer func() { m.absent = "" }()
	do()
}

func (m *model) allow(reason checkpoint.Reason) { m.allowed[reason] = true }

// checkpointReplaced notes that ids may start over.
func (m *model) checkpointReplaced() {
	clear(m.ids)
	m.idsAfter = m.latest
}

func (m *model) wrote(changes []pipelinetest.Change) {
	m.mu.Lock()
	defer m.mu.Unlock()
	sinks := m.effective.sinks
	if m.absent != "" && !slices.Contains(sinks, m.absent) {
		sinks = append(slices.Clip(sinks), m.absent)
	}
	for _, change := range changes {
		m.latest = change.Serial
		m.late[change.Serial] = change.Late
		m.allowed[checkpoint.ImageMissing] = m.allowed[checkpoint.ImageMissing] || change.ImageMissing
		m.allowed[checkpoint.EventTooLarge] = m.allowed[checkpoint.EventTooLarge] || change.TooLarge
		m.allowed[checkpoint.Skipped] = m.allowed[checkpoint.Skipped] || change.Poison
		if change.Op == event.Rename {
			m.allow(checkpoint.CollectionReplaced)
			m.replaced[change.To] = change.Serial
		}
		for _, ns := range []event.Namespace{change.Namespace, change.To} {
			if e, watched := m.effective.entryOf(ns); watched && e.mustPublish(change, m.w.mongo.Sharded()) {
				for _, name := range sinks {
					if m.w.shapes[name].selects(ns) {
						m.owed = append(m.owed, debt{sink: name, namespace: ns, change: change})
					}
				}
			}
		}
	}
}

func (e entry) selects(d *pipelinetest.Document) bool {
	return d != nil && (!e.onlyEU || d.Region == "eu")
}

// mustPublish reports whether a change needs a message. Under a where, an update that is judged by a lookup may be
// skipped because of what a later change did. On shards a later delete may stand for its leave.
func (e entry) mustPublish(c pipelinetest.Change, sharded bool) bool {
	switch {
	case !e.onlyEU || c.Op.WholeCollection():
		return true
	case c.Op == event.Update && (e.after != event.ImageRequired || c.ImageMissing):
		return e.selects(c.Before) && !e.selects(c.After) && !sharded
	}
	return e.selects(c.Before) || e.selects(c.After)
}

// checkStored runs at each write of the checkpoint.
func (m *model) checkStored(value []byte) {
	const largest = 64 << 10
	if len(value) > largest {
		m.w.Errorf("%s: the checkpoint takes %d bytes", bounded, len(value))
	}
	if bytes.Contains(value, []byte(pipelinetest.Secret)) {
		m.w.Errorf("%s: the checkpoint has it", secretStaysIn)
	}
}

// checkWaiting runs at each write to a broker.
func (m *model) checkWaiting(units []sink.Unit) {
	size := 0
	for message := range sink.Messages(units) {
		size += len(message.Body)
		if message.Large != nil {
			size += len(message.Large.Body)
		}
	}
	if size > buffer {
		m.w.Errorf("%s: %d bytes wait for a broker", bounded, size)
	}
}

// check compares each broker with what it is owed. The pipeline must have settled.
func (m *model) check() {
	m.w.Helper()
	if strings.Contains(m.w.log.String(), pipelinetest.Secret) {
		m.w.Fatalf("%s: the log has it", secretStaysIn)
	}
	openGaps := m.w.record().OpenGaps()
	for _, name := range m.w.config.sinks {
		messages := m.read(m.w.brokers[name])
		for _, ns := range collections {
			m.checkTable(name, ns, openGaps)
			if m.w.shapes[name].table {
				continue // it has no history to read
			}
			c := newConsumer(m, name, ns, messages)
			c.readAll()
			c.checkDebts()
			c.checkCopy(openGaps)
		}
		m.checkTransactions(name, messages)
	}
	_, m.countedUntil = m.w.mongo.Bounds()
	m.countsMayDiffer = m.w.config.judgesByLookup()
	if m.w.Failed() {
		m.w.FailNow()
	}
}

// checkID sees to it that a change has one id: in every sink, and however often it is read.
func (m *model) checkID(message *message) error {
	if message.Serial <= m.idsAfter {
		return nil
	}
	if known, ok := m.ids[message.Serial]; ok && known != message.ID {
		return fmt.Errorf("it has the ids %s and %s", known, message.ID)
	}
	m.ids[message.Serial] = message.ID
	return nil
}
