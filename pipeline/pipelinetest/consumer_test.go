package pipelinetest_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/google/go-cmp/cmp"

	"tailrace/checkpoint"
	"tailrace/internal/event"
	"tailrace/internal/rules"
)

// consumer reads one collection on one sink from the start, keeps a copy as the manual says, and checks each message.
type consumer struct {
	model     *model
	sink      string
	namespace event.Namespace
	entry     entry
	shape     shape
	messages  []*message
	// at is the message being read.
	at int

	// documents is the copy: the version of each document.
	documents map[key]int64
	// begin is the marker of the snapshot under way, and seen the documents that have had a message since.
	begin *message
	seen  map[key]bool

	// These start over where the stream does. serial is that of the last change, and newest has the serial of each
	// document's last change or row.
	serial int64
	newest map[key]int64

	markers   map[string]bool
	delivered map[int64]bool
	gaps      []*message
}

func newConsumer(m *model, sink string, ns event.Namespace, all []*message) *consumer {
	isForOthers := func(m *message) bool {
		// The end of a copy goes to the pipeline's own subject if its collection is no longer watched.
		concernsAll := m.toAll && m.Op != event.SnapshotBegin && m.Op != event.SnapshotEnd && m.mayConcern(ns)
		return m.namespace != ns && !concernsAll || m.Op == event.TransactionEnd
	}
	c := &consumer{
		model:     m,
		sink:      sink,
		namespace: ns,
		messages:  slices.DeleteFunc(slices.Clone(all), isForOthers),
		shape:     m.w.shapes[sink],
		documents: map[key]int64{},
		seen:      map[key]bool{},
		newest:    map[key]int64{},
		markers:   map[string]bool{},
		delivered: map[int64]bool{},
	}
	c.entry, _ = config{entries: m.w.entries}.entryOf(ns)
	if e, watched := m.w.config.entryOf(ns); watched {
		c.entry = e
	}
	return c
}

// keyOf returns what the copy has a document under. Where the sink routes by region, each region has its own copy.
func (c *consumer) keyOf(id int32, zone, region string) key {
	k := key{ID: id}
	if c.entry.wholeKey {
		k.Zone = zone
	}
	if c.shape.routes(c.entry) {
		k.place = region
	}
	return k
}

func (c *consumer) fail(promise, format string, args ...any) {
	shown := 15
	if *onlySeed != 0 {
		shown = len(c.messages)
	}
	var last strings.Builder
	for _, m := range c.messages[max(c.at-shown, 0):min(c.at+1, len(c.messages))] {
		fmt.Fprintf(&last, "\n\t%s", m)
	}
	c.model.w.Fatalf("%s: %s on %s: %s\nits messages end:%s",
		promise, c.namespace, c.sink, fmt.Sprintf(format, args...), &last)
}

func (c *consumer) readAll() {
	for i, m := range c.messages {
		c.at = i
		if m.hasSecret && (c.entry.hideSecret || c.shape.hideSecret) {
			c.fail(secretStaysIn, "a message has it")
		}
		if !m.toAll && !c.shape.selects(c.namespace) {
			c.fail(secretStaysIn, "the sink does not select the collection")
		}
		if !m.toAll && c.shape.routes(c.entry) && m.showsAnotherPlace() {
			c.fail(secretStaysIn, "a message has another region's document")
		}
		if m.Document != nil && c.entry.onlyEU && !c.model.refiltered[c.namespace] && m.Document.Region != "eu" {
			c.fail(secretStaysIn, "a message has a document that where does not select")
		}
		switch m.Op {
		case event.Gap:
			c.readGap(m)
		case event.SnapshotBegin, event.SnapshotEnd:
			c.readMarker(m)
		case event.Snapshot:
			c.readRow(m)
		default:
			c.readChange(m)
		}
	}
}

// readGap takes a repeat, which a crash in the middle of telling several collections can cause.
func (c *consumer) readGap(m *message) {
	if !c.model.allowed[m.Reason] {
		c.fail(nothingLost, "nothing has happened that calls for this gap")
	}
	c.gaps = append(c.gaps, m)
	ownCopy := func(other *message) bool { return other.GapID == m.GapID && !other.toAll }
	if m.toAll && m.Reason == checkpoint.SourceChanged && !slices.ContainsFunc(c.messages, ownCopy) {
		clear(c.documents) // the collection does not exist in that MongoDB
	}
	// If a broker loses the announcement that the stream starts over, it gets a sink_lost gap in its place.
	startsOver := []checkpoint.Reason{checkpoint.Reset, checkpoint.SourceChanged, checkpoint.SinkLost}
	if (c.model.rewound || c.model.allowed[checkpoint.SourceChanged]) && slices.Contains(startsOver, m.Reason) {
		c.serial = 0
		clear(c.newest)
	}
}

func (c *consumer) readMarker(m *message) {
	if c.markers[m.ID] {
		c.fail(nothingTwice, "a marker is repeated")
	}
	c.markers[m.ID] = true
	if m.Op == event.SnapshotBegin {
		c.begin = m
		clear(c.seen)
		return
	}
	if !m.Partial {
		c.checkWhole(m)
		maps.DeleteFunc(c.documents, func(id key, _ int64) bool { return !c.seen[id] })
	}
	c.begin = nil
}

// checkWhole looks at a copy that tells consumers to delete whatever it did not have.
func (c *consumer) checkWhole(end *message) {
	if c.begin == nil || c.begin.SnapshotID != end.SnapshotID {
		c.fail(endsUpRight, "a whole copy ends that has not begun")
	}
	mongo := c.model.w.mongo
	// A marker can come before or after the changes of its own time. One that follows the beginning gives its document
	// a message, unless it is skipped.
	begins := c.begin.time()
	if slices.ContainsFunc(c.messages[slices.Index(c.messages, c.begin):c.at], func(m *message) bool {
		return m.Op == event.Gap && m.Reason == checkpoint.Skipped
	}) {
		begins--
	}
	atBegin := mongo.DataAt(begins)[c.namespace]
	beforeEnd := mongo.DataAt(end.time() - 1)[c.namespace]
	for _, d := range mongo.DataAt(end.time())[c.namespace].Documents {
		unchanged := atBegin.Find(d.ID) == d && beforeEnd.Find(d.ID) == d
		alwaysSelected := d.Region == "eu" || !c.entry.onlyEU && !c.model.refiltered[c.namespace]
		if unchanged && alwaysSelected && !c.seen[c.keyOf(d.ID, d.Zone, d.Region)] {
			c.fail(endsUpRight, "a whole copy lacks the document %d", d.ID)
		}
	}
}

// readRow sees to it that a row undoes no change before it. readChange finds a row that is ahead of its place.
func (c *consumer) readRow(m *message) {
	id := c.keyOf(m.Key.ID, m.Key.Zone, m.place)
	replacedSince := c.model.replaced[c.namespace] > c.newest[id]
	if m.Document.Version < c.newest[id] && !replacedSince {
		c.fail(endsUpRight, "the row is older than the change %d before it", c.newest[id])
	}
	c.newest[id] = m.Document.Version
	c.documents[id] = m.Document.Version
	c.seen[id] = true
}

func (c *consumer) readChange(m *message) {
	id := c.keyOf(m.Key.ID, m.Key.Zone, m.place)
	ofOldKey := precedesItsChange(c.messages, c.at)
	if isSynthesized := m.Serial == 0; isSynthesized || ofOldKey && (c.entry.wholeKey || c.shape.routes(c.entry)) {
		delete(c.documents, id)
		return
	}
	if m.Serial <= c.serial && c.model.readded[c.namespace] {
		clear(c.newest)
	} else if m.Serial <= c.serial {
		c.fail(nothingTwice, "the change comes after the change %d", c.serial)
	}
	if err := c.model.checkID(m); err != nil {
		c.fail(nothingTwice, "%v", err)
	}
	c.serial = m.Serial
	c.delivered[m.Serial] = true
	if m.Op.WholeCollection() {
		clear(c.newest)
		if (event.Namespace{DB: m.NS.DB, Collection: m.NS.Collection}) == c.namespace {
			clear(c.documents)
		}
		return
	}
	if m.Serial <= c.newest[id] {
		c.fail(endsUpRight, "the change comes after a row that already has it")
	}
	if !c.model.late[m.Serial] {
		c.newest[id] = m.Serial
	}
	c.seen[id] = true
	_, known := c.documents[id]
	switch {
	case m.Op == event.Delete || m.Op == event.Leave:
		delete(c.documents, id)
	case m.Document != nil:
		c.documents[id] = m.Document.Version
	case known && m.Description.Updated != nil:
		c.documents[id] = m.Description.Updated.Version
	}
}

// checkDebts looks for each change that is owed, or for a gap that says it is missing.
func (c *consumer) checkDebts() {
	for _, d := range c.model.owed {
		if d.sink != c.sink || d.namespace != c.namespace || c.delivered[d.change.Serial] {
			continue
		}
		announced := slices.ContainsFunc(c.gaps, func(gap *message) bool { return gap.covers(d.change.Time) })
		if !announced && d.change.Time >= c.startsAt() {
			c.fail(nothingLost, "the %s %d at %s has no message and no gap",
				d.change.Op, d.change.Serial, d.change.Time.Hex())
		}
	}
}

// startsAt returns the time before which a destination that was made anew has nothing, and says so with a gap.
func (c *consumer) startsAt() event.Time {
	var from event.Time
	for _, gap := range c.gaps {
		if gap.toAll && gap.Reason != checkpoint.SinkLost || !c.model.remade[c.sink] {
			continue
		}
		// A reset's gap may have been on its way when the destination was lost.
		if from = timeOf(gap.From); gap.Reason != checkpoint.Reset {
			break
		}
	}
	return from
}

// checkCopy compares the copy with the collection, if that has snapshot = true. Only a gap that waits for a person
// excuses a difference.
func (c *consumer) checkCopy(open []checkpoint.Gap) {
	if !c.entry.snapshot || !c.model.w.config.watches(c.namespace) || !c.shape.selects(c.namespace) {
		return
	}
	if awaitsAPerson(open, c.namespace) {
		return
	}
	want := map[key]int64{}
	for _, d := range c.model.w.mongo.Data()[c.namespace].Documents {
		if c.entry.selects(d) {
			want[c.keyOf(d.ID, d.Zone, d.Region)] = d.Version
		}
	}
	if !maps.Equal(want, c.documents) {
		c.fail(endsUpRight, "the versions in the copy differ (-MongoDB +copy):\n%s",
			cmp.Diff(want, c.documents, cmp.AllowUnexported(key{})))
	}
}

// awaitsAPerson reports whether a collection has an open gap that nothing repairs by itself.
func awaitsAPerson(open []checkpoint.Gap, ns event.Namespace) bool {
	needPerson := []checkpoint.Reason{
		checkpoint.Reset, checkpoint.ImageMissing, checkpoint.EventTooLarge, checkpoint.Skipped,
	}
	return slices.ContainsFunc(open, func(gap checkpoint.Gap) bool {
		return slices.Contains(needPerson, gap.Reason) && rules.Selection{Include: gap.Unrepaired}.Has(ns)
	})
}
