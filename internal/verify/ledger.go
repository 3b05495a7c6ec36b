package verify

import (
	"hash/maphash"
	"maps"
	"slices"

	"tailrace/internal/event"
	"tailrace/internal/message"
	"tailrace/internal/read"
)

// entry is what the broker says of one document. It has no pointer and no id, so that ten million take little memory.
type entry struct {
	// at is the time of the document's last message, and segment is where that message lies.
	at      event.Time
	segment uint32
	// digest is of the document's JSON, if state is whole.
	digest uint32
	// recordKey is a digest of the message's own key, if the ledger is byKey.
	recordKey uint32
	state     state
	finding   finding
}

// state is what a document's last message leaves a consumer with.
type state uint8

const (
	absent state = iota
	whole
	// deltaOnly is a document that exists, but whose last message has only the fields that changed.
	deltaOnly
)

// finding is how the broker differs from the collection on one document.
type finding uint8

const (
	none finding = iota
	// missing is a document that only the collection has.
	missing
	// stale is a document that both have, with different contents.
	stale
	// extra is a document that only the broker has.
	extra
	// settled is a document that the scan has met, and that needs no second look.
	settled
)

func (f finding) String() string {
	return [...]string{none: "none", missing: "missing", stale: "stale", extra: "extra", settled: "settled"}[f]
}

// segment is a run of one partition's messages. A new one starts at each drop and rename, and where a whole snapshot
// begins.
type segment struct {
	partition int32
	// snapshotID is set if the segment starts with a snapshot.
	snapshotID string
	// order is that of the marker which starts it.
	order string
}

// ledger is a consumer's copy of one collection, with a digest in place of each document.
//
// A consumer empties its copy at a drop or a rename. At the end of a whole snapshot it sweeps: it removes each document
// that has had no message since the snapshot began. The ledger does both without visiting its entries, by moving the
// partition's firstValid segment forward.
type ledger struct {
	// entries is keyed by the hash of each document's key.
	entries map[uint64]entry
	// segments is in the order of their starts. Index 0 is unused, and means no segment.
	segments []segment
	// byKey says that some consumers keep the last value of each key, and so neither empty their copy nor sweep.
	byKey bool
	// oldKeys has the keys that still have a value, although their document has since had a message under another.
	oldKeys map[oldKey]struct{}
	// tombstones has the time of each key's last tombstone. One that a sweep has written may come without a delete.
	tombstones map[uint32]event.Time

	// markersApart says that the markers are in another topic than the documents, so that only their orders say what
	// came before one. A document whose newest message is from before validFrom then no longer counts.
	markersApart bool
	validFrom    string
	// orders has that of each document's newest message, if markersApart.
	orders map[uint64]string

	// The rest are by partition. current is the segment that new messages join.
	current map[int32]uint32
	// firstValid is the first segment whose entries still count.
	firstValid map[int32]uint32
	// complete says that the partition still has a drop or a whole snapshot, so that no older message is needed.
	complete map[int32]bool
}

type oldKey struct {
	document  uint64
	recordKey uint32
}

func newLedger(byKey bool) *ledger {
	return &ledger{
		byKey:      byKey,
		oldKeys:    map[oldKey]struct{}{},
		tombstones: map[uint32]event.Time{},
		orders:     map[uint64]string{},
		entries:    map[uint64]entry{},
		segments:   []segment{{}},
		current:    map[int32]uint32{},
		firstValid: map[int32]uint32{},
		complete:   map[int32]bool{},
	}
}

var seed = maphash.MakeSeed()

func digestOf(document []byte) uint32 { return uint32(maphash.Bytes(seed, document)) }

func (l *ledger) hasMessages() bool { return len(l.current) > 0 }

// notePartition starts a partition's first segment, unless it has one.
func (l *ledger) notePartition(partition int32) {
	if l.current[partition] == 0 {
		l.startSegment(segment{partition: partition})
	}
}

func (l *ledger) startSegment(s segment) {
	l.current[s.partition] = uint32(len(l.segments))
	l.segments = append(l.segments, s)
}

// put records a document's message. A document changes partition when its topic gets more of them. Within a partition
// the last message counts, and between partitions the one with the later time. At one time, the leave of an old key
// comes before the change under the new one.
func (l *ledger) put(hash uint64, partition int32, e entry) {
	previous := l.entries[hash]
	samePartition := l.segments[previous.segment].partition == partition
	isLater := e.at > previous.at || e.at == previous.at && e.state != absent
	superseded := e
	if samePartition || isLater {
		superseded = previous
		e.segment = l.current[partition]
		l.entries[hash] = e
	}
	delete(l.oldKeys, oldKey{hash, e.recordKey})
	if superseded.state != absent && previous.recordKey != e.recordKey {
		l.oldKeys[oldKey{hash, superseded.recordKey}] = struct{}{}
	}
}

// applyMarker applies a message about the whole collection.
func (l *ledger) applyMarker(m message.Message, change *message.Change) {
	partition := m.Partition
	switch {
	case m.Op == event.Drop || m.Op == event.Rename:
		l.startSegment(segment{partition: partition, order: m.Order})
		l.discardBefore(l.current[partition])
		if m.Op == event.Drop {
			l.complete[partition] = true
		}
	case m.Op == event.SnapshotBegin && !change.Partial:
		l.startSegment(segment{partition: partition, snapshotID: change.SnapshotID, order: m.Order})
	case m.Op == event.SnapshotEnd && !change.Partial:
		l.sweep(partition, change.SnapshotID)
	}
}

// sweep discards what came before a snapshot's latest beginning, if the partition still has that.
func (l *ledger) sweep(partition int32, snapshotID string) {
	for i := l.current[partition]; i > l.firstValid[partition]; i-- {
		if l.segments[i].partition == partition && l.segments[i].snapshotID == snapshotID {
			l.discardBefore(i)
			l.complete[partition] = true
			return
		}
	}
}

func (l *ledger) discardBefore(first uint32) {
	if l.markersApart {
		l.validFrom = max(l.validFrom, l.segments[first].order)
	} else {
		l.firstValid[l.segments[first].partition] = first
	}
}

// noteOrder reports whether a message is later than all that were read of its document so far.
func (l *ledger) noteOrder(hash uint64, order string) (isNewest bool) {
	if !l.markersApart {
		return true
	}
	l.orders[hash] = max(l.orders[hash], order)
	return l.orders[hash] == order
}

// get returns a document's entry, or the zero entry if it has none that counts. It leaves the segment out, so that
// the result can be compared with another ledger's.
func (l *ledger) get(hash uint64) entry {
	e := l.entries[hash]
	partition := l.segments[e.segment].partition
	if e.segment < l.firstValid[partition] || l.orders[hash] < l.validFrom {
		return entry{}
	}
	e.segment = 0
	return e
}

// remaining is get for the consumer that forgets the least. Under byKey that one ignores markers, and forgets a
// document only for a later tombstone.
func (l *ledger) remaining(hash uint64) entry {
	if !l.byKey {
		return l.get(hash)
	}
	e := l.entries[hash]
	if at, removed := l.tombstones[e.recordKey]; removed && at > e.at {
		return entry{}
	}
	e.segment = 0
	return e
}

// forgetRemovedKeys takes the old keys that have had a tombstone off the list.
func (l *ledger) forgetRemovedKeys() {
	maps.DeleteFunc(l.oldKeys, func(old oldKey, _ struct{}) bool { return l.tombstones[old.recordKey] != 0 })
}

// keepSuspects ends the scan of the collection. An entry that the scan did not meet is extra if a consumer would still
// have it. The entries that agree with the collection are removed.
func (l *ledger) keepSuspects() {
	for hash, e := range l.entries {
		switch {
		case e.finding == settled, e.finding == none && l.remaining(hash).state == absent:
			delete(l.entries, hash)
		case e.finding == none:
			e.finding = extra
			l.entries[hash] = e
		}
	}
}

// mayLackMessages reports whether the broker's retention may have removed a document's only message.
func (l *ledger) mayLackMessages(retention read.Retention) bool {
	if l.markersApart {
		return len(retention.Trimmed) > 0 // a marker says nothing of what another topic still has
	}
	return slices.ContainsFunc(retention.Trimmed, func(partition int32) bool { return !l.complete[partition] })
}
