package pipeline

import (
	"slices"
	"strings"
	"time"

	"tailrace/checkpoint"
	"tailrace/internal/event"
)

// announceInterval is how often a gap that goes on, such as a collection's missing images, is announced again.
const announceInterval = time.Minute

// pendingWrites collects what single messages need the record to say before they are published, until the next flush
// stores it all in one write.
type pendingWrites struct {
	gaps []checkpoint.Gap
	// skippedRows has the collections whose copy lacks a row.
	skippedRows []skippedRow
	// needlessSkips has the changes that were to be skipped, and could be published after all.
	needlessSkips []checkpoint.Poison
	sweeps        []checkpoint.Sweep
	// published has the collections that are getting their first message, and forgotten those that consumers have
	// emptied.
	published, forgotten []string
	// lastEmptied is the latest time at which one of the forgotten was emptied.
	lastEmptied event.Time
	// keyFields has the changes to Record.KeyFields.
	keyFields map[string]*checkpoint.KeyFields

	// urgent says that one of the gaps is to be announced right after its event.
	urgent bool
	// announcedAt is when each kind of gap was last announced.
	announcedAt map[gapKind]time.Time
}

type skippedRow struct {
	namespace event.Namespace
	sink      string
}

// gapKind is what the gaps that are merged into one have in common.
type gapKind struct {
	reason    checkpoint.Reason
	namespace event.Namespace
	// sinks has their names with spaces between them, or is empty for all.
	sinks string
}

func (p *pendingWrites) empty() bool {
	return len(p.gaps) == 0 && len(p.skippedRows) == 0 && len(p.needlessSkips) == 0 && len(p.sweeps) == 0 &&
		len(p.published) == 0 && len(p.forgotten) == 0 && len(p.keyFields) == 0
}

func (p *pendingWrites) clear() { *p = pendingWrites{urgent: p.urgent, announcedAt: p.announcedAt} }

func (p *pendingWrites) setKeyFields(ns event.Namespace, fields *checkpoint.KeyFields) {
	if p.keyFields == nil {
		p.keyFields = map[string]*checkpoint.KeyFields{}
	}
	p.keyFields[ns.String()] = fields
}

// noteGap notes the gap of the message at a position. keys has its document's redacted key, if it has a document.
func (p *pendingWrites) noteGap(kind gapKind, at event.Position, keys ...string) {
	name := kind.namespace.String()
	gap := checkpoint.Gap{
		Reason:         kind.reason,
		Sinks:          strings.Fields(kind.sinks),
		Namespaces:     []string{name},
		From:           at.Time,
		To:             at.Time,
		RepairableFrom: at.StartOfNextTime(),
		Unannounced:    p.takeAnnouncement(kind),
	}
	p.urgent = p.urgent || gap.Unannounced
	for _, key := range keys {
		gap.AddKey(key)
	}
	sameKind := func(other checkpoint.Gap) bool {
		return other.Reason == kind.reason && other.Namespaces[0] == name && slices.Equal(other.Sinks, gap.Sinks)
	}
	if at := slices.IndexFunc(p.gaps, sameKind); at >= 0 {
		p.gaps[at].Merge(gap)
	} else {
		p.gaps = append(p.gaps, gap)
	}
}

// takeAnnouncement reports whether a gap of this kind is due to be announced, and if so counts it as announced. Each
// announcement drains the sinks, so one for every event would bring the stream to a crawl.
func (p *pendingWrites) takeAnnouncement(kind gapKind) bool {
	rare := []checkpoint.Reason{checkpoint.CollectionReplaced, checkpoint.KeyChanged, checkpoint.Skipped}
	if !slices.Contains(rare, kind.reason) && time.Since(p.announcedAt[kind]) <= announceInterval {
		return false
	}
	const maxKinds = 20_000 // short-lived collections would fill it without end
	if p.announcedAt == nil || len(p.announcedAt) >= maxKinds {
		p.announcedAt = map[gapKind]time.Time{}
	}
	p.announcedAt[kind] = time.Now()
	return true
}

func (p *pendingWrites) storeIn(r *checkpoint.Record, members []string) {
	if r.SetOf(members) == nil { // or the consumers of a sink on another cursor may still hold those collections
		r.ForgetPublished(p.lastEmptied, p.forgotten...)
	}
	r.NotePublished(p.published...)
	r.SetKeyFields(p.keyFields)
	for _, row := range p.skippedRows {
		r.NoteSkippedRow(row.namespace, row.sink)
	}
	for _, poison := range p.needlessSkips {
		r.WithdrawSkip(poison)
	}
	for _, sweep := range p.sweeps {
		r.AddSweep(sweep)
	}
	for _, gap := range p.gaps {
		if len(gap.Sinks) == 0 {
			gap.Sinks = r.SinkNames()
		}
		gap.Sinks = r.SetOf(gap.Sinks)
		isNew := r.AddGap(gap)
		if isNew {
			r.CopyAgainAfter(gap)
		}
	}
}
