package pipelinetest_test

import (
	"maps"
	"slices"

	"github.com/google/go-cmp/cmp"

	"tailrace/checkpoint"
	"tailrace/internal/event"
	"tailrace/pipeline/pipelinetest"
	"tailrace/sink"
)

// checkTable compares the last message of each key with the collection. It reads no marker.
func (m *model) checkTable(name string, ns event.Namespace, open []checkpoint.Gap) {
	broker, s := m.w.brokers[name], m.w.shapes[name]
	e, watched := m.w.config.entryOf(ns)
	// No person can configure a table of changes without documents, or one whose keys are not the documents' own.
	keysDiffer := e.wholeKey && (broker.Fencing == pipelinetest.BySequence || s.routes(e))
	isTable := broker.Compacted && (s.table || e.snapshot) && e.after != event.ImageOff && !keysDiffer
	if !isTable || !watched || !s.selects(ns) || awaitsAPerson(open, ns) {
		return
	}
	last := map[string]sink.Message{}
	for _, stored := range broker.Messages() {
		place := stored.Destination
		if broker.Fencing == pipelinetest.ByEpoch {
			place = string(stored.Key)
		}
		if stored.Namespace == ns && !stored.Meta && !stored.Op.WholeCollection() {
			last[place] = stored
		}
	}
	maps.DeleteFunc(last, func(_ string, stored sink.Message) bool { return broker.Removes(stored) })
	var got, want []int64
	for _, stored := range last {
		if document := m.decode(stored).Document; document != nil {
			got = append(got, document.Version)
		} else {
			got = append(got, -1)
		}
	}
	for _, d := range m.w.mongo.Data()[ns].Documents {
		if e.selects(d) {
			want = append(want, d.Version)
		}
	}
	slices.Sort(got)
	slices.Sort(want)
	if !slices.Equal(want, got) {
		m.w.Fatalf("%s: the table of %s on %s has other versions (-MongoDB +table):\n%s",
			endsUpRight, ns, name, cmp.Diff(want, got))
	}
}
