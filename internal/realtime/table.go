package realtime

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"golang.org/x/time/rate"

	"tailrace/internal/event"
	"tailrace/internal/message"
	"tailrace/internal/read"
)

// tableHub follows a table for the streams that begin with the present documents.
//
// A table may skip a document's states, so a message cannot say who had the document before. The hub therefore knows
// which entries each client holds. It needs no pre-images, and the table's own repairs after a gap reach the clients
// as changes.
type tableHub struct {
	subscription
	*engine

	// The subscription's mu guards these.
	index index
	// holdings has one for each view, holders those that hold each entry, and loading those that are not live yet.
	holdings map[*view]*holding
	holders  map[uint64][]*holding
	loading  map[*holding]struct{}
	// lost is when the feed's last connection ended.
	lost time.Time
	// unreadableLog keeps entries that cannot be read from flooding the log.
	unreadableLog rate.Sometimes
}

// holding is the entries of a table that one view has.
type holding struct {
	*view
	entries map[uint64]row
	// bytes is what it has borrowed from the budget.
	bytes int64
	// fresh has, while it is loading, the entries that have had a live message. What the load reads of them is older.
	fresh map[uint64]struct{}
	// failure is why it could not hold another.
	failure error
}

// row is a document that a view has.
type row struct {
	key json.RawMessage
	// frame is kept until the load is over.
	frame []byte
}

func (r row) size() int64 {
	const overhead = 160
	return int64(overhead + len(r.key) + len(r.frame))
}

func (e *engine) newTableHub() *tableHub {
	return &tableHub{
		subscription:  newSubscription(),
		engine:        e,
		index:         index{},
		holdings:      map[*view]*holding{},
		holders:       map[uint64][]*holding{},
		loading:       map[*holding]struct{}{},
		unreadableLog: rate.Sometimes{Interval: time.Minute},
	}
}

func (e *engine) startTableHub(ctx context.Context, report func(error)) *tableHub {
	h := e.newTableHub()
	filter := message.Filter{
		Namespaces:  e.Collections,
		Ops:         append(slices.Clip(entryOperations), event.Gap),
		UnnamedGaps: true,
	}
	go (&feed{broker: e.Table, filter: filter, to: h, log: e.server.log, report: report}).run(ctx)
	return h
}

// entryOperations are those that set or remove an entry.
var entryOperations = append(event.DocumentOps(), event.Leave, event.Snapshot)

// entryOf stands for what a message replaces: its subject, or on Kafka its key.
func entryOf(at read.Point, m message.Message) uint64 {
	if at.Topic == "" {
		return hashOf(m.Destination, nil)
	}
	return hashOf(m.Destination, m.Key)
}

// canResume is false after a long absence, as a table keeps its deletes only for a while.
func (h *tableHub) canResume(extents read.Extents) bool {
	const longestAbsence = time.Minute
	h.mu.Lock()
	defer h.mu.Unlock()
	return extents.Continue(h.at) && time.Since(h.lost) < longestAbsence
}

func (h *tableHub) connect(log read.Log, extents read.Extents, skip bool) read.Place {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.attach(log, extents, skip)
	if skip {
		for s := range h.streams {
			s.startOver(reasonExpired)
		}
	}
	return h.at.Clone()
}

func (h *tableHub) disconnect() {
	h.subscription.disconnect()
	h.mu.Lock()
	defer h.mu.Unlock()
	h.lost = time.Now()
}

func (h *tableHub) dispatch(at read.Point, m message.Message) {
	o := newOccurrence(m)
	h.server.metrics.noteLag(m)
	h.mu.Lock()
	defer h.mu.Unlock()
	h.at.Move(at)
	if m.Op == event.Gap {
		h.noteGap(o)
		return
	}
	if !o.setsEntry() {
		return
	}
	h.noteUnreadable(o)
	entry := entryOf(at, m)
	for each := range h.loading {
		each.fresh[entry] = struct{}{}
	}
	concerned := views{}
	if o.hasDocument() {
		concerned = h.index.candidates(m.Namespace, o.evidence, after)
	}
	for _, holder := range h.holders[entry] {
		concerned[holder.view] = struct{}{}
	}
	h.server.metrics.checked.Add(float64(len(concerned)))
	for v := range concerned {
		h.apply(h.holdings[v], entry, o)
	}
}

// noteGap starts the streams over if the table itself has lost entries, as it cannot then remove those that are gone.
func (h *tableHub) noteGap(gap *occurrence) {
	const sinkLost = "sink_lost"
	if change, err := gap.Decode(); err == nil && change.Reason != sinkLost {
		return
	}
	for s := range h.streams {
		if gap.concernsStream(s) {
			s.startOver(string(event.Gap))
		}
	}
}

// noteUnreadable reports an entry that no view can have, although its document may exist.
func (h *tableHub) noteUnreadable(o *occurrence) {
	if o.evidence != nil || o.Op.Removes() {
		return
	}
	h.unreadableLog.Do(func() {
		h.server.log.Error("an entry of the table cannot be read, so clients lack its document until it changes",
			"collection", o.Namespace.String(), "fix", "run: tailrace snapshot "+o.Namespace.String())
	})
}

func (o *occurrence) hasDocument() bool {
	return !o.Op.Removes() && o.evidence != nil && o.evidence.After != nil
}

// setsEntry is false for an update whose lookup found nothing. The document's delete or its state follows.
func (o *occurrence) setsEntry() bool { return o.hasDocument() || o.Op.Removes() || o.evidence == nil }

// apply brings a holding in step with an entry, and tells its client unless it is loading. mu must be held.
func (h *tableHub) apply(to *holding, entry uint64, o *occurrence) {
	old, had := to.entries[entry]
	has := o.hasDocument() && to.contains(o.evidence)
	isLoading := to.fresh != nil
	if had && (isLoading || !has) {
		h.drop(to, entry)
	}
	if has && isLoading {
		h.hold(to, entry, row{key: o.key(), frame: o.frame("", kindSnapshot)})
	} else if has && !had && !h.hold(to, entry, row{key: o.key()}) {
		to.stream.startOver(reasonTooLarge)
	}
	if isLoading || !had && !has {
		return
	}
	kind := liveKind(o.Op, had, has)
	h.server.metrics.events.WithLabelValues(kind).Inc()
	if has {
		to.stream.push("", o.frame("", kind), nil)
	} else {
		to.stream.push("", frame("", kind, payload{Collection: to.ns.String(), Order: o.SortKey(), Key: old.key}), nil)
	}
}

func liveKind(op event.Op, had, has bool) string {
	switch {
	case had && has:
		return kindUpdate
	case has && op == event.Insert:
		return kindInsert
	case has:
		return kindEnter
	case op == event.Delete:
		return kindDelete
	}
	return kindLeave
}

// hold reports false, and sets the holding's failure, if there is no room for the row.
func (h *tableHub) hold(to *holding, entry uint64, r row) bool {
	switch {
	// A load counts its documents at its end, as Kafka has removed ones too until it compacts.
	case to.fresh == nil && len(to.entries) >= h.MaxInitial, to.bytes+r.size() > h.mostBytesOfAView():
		to.failure = h.tooLarge(to)
	case !h.budget.borrow(r.size()):
		to.failure = refusal{
			http.StatusServiceUnavailable,
			errors.New("this instance has used up realtime.total_buffer"),
		}
	default:
		to.bytes += r.size()
		to.entries[entry] = r
		h.holders[entry] = append(h.holders[entry], to)
		return true
	}
	return false
}

// mostBytesOfAView keeps one view from taking what all the others need.
func (h *tableHub) mostBytesOfAView() int64 { return h.budget.pool / 4 }

func (h *tableHub) tooLarge(held *holding) error {
	return refusal{http.StatusUnprocessableEntity, fmt.Errorf("%s: the view has more than %d documents or %d bytes, "+
		"which realtime.max_initial and realtime.total_buffer allow; narrow its filter",
		held.ns, h.MaxInitial, h.mostBytesOfAView())}
}

func (h *tableHub) drop(from *holding, entry uint64) {
	size := from.entries[entry].size()
	h.budget.borrow(-size)
	from.bytes -= size
	delete(from.entries, entry)
	h.holders[entry] = slices.DeleteFunc(h.holders[entry], func(other *holding) bool { return other == from })
	if len(h.holders[entry]) == 0 {
		delete(h.holders, entry)
	}
}

func (h *tableHub) leave(s *stream) {
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.streams, s)
	for _, v := range s.views {
		held := h.holdings[v]
		if held == nil {
			continue
		}
		for entry := range held.entries {
			h.drop(held, entry)
		}
		h.index.remove(v)
		delete(h.holdings, v)
		delete(h.loading, held)
	}
}
