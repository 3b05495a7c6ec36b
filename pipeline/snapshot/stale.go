package snapshot

import (
	"bytes"
	"cmp"
	"hash/maphash"
	"maps"
	"math/bits"
	"slices"

	"tailrace/internal/event"
	"tailrace/sink"
)

// share is the keys whose hashes start with the same bits. The zero value is all keys.
type share struct {
	first uint64
	bits  int
}

func (s share) has(hash uint64) bool { return bits.LeadingZeros64(hash^s.first) >= s.bits }

// next returns the share of the same size that follows, and false after the last.
func (s share) next() (share, bool) {
	s.first += 1 << (64 - s.bits) // the shift gives zero for all keys
	return s, s.first != 0
}

// staleKeys finds, among a share of a table's keys, those that have a value and no message since a time. It narrows its
// share as far as it must to stay within a number of bytes.
type staleKeys struct {
	before event.Time
	hash   func(seed maphash.Seed, destination string, key []byte) uint64
	seed   maphash.Seed
	budget int

	share share
	// fresh says of each key with a later message whether that has left it with a value.
	fresh map[uint64]bool
	old   map[place]*sink.Entry
	size  int
}

// place is a key in one partition. A topic that has gained partitions can have a value of one key in each.
type place struct {
	hash      uint64
	partition int32
}

// What a key takes in each of the maps, beside its own bytes.
const (
	freshSize = 32
	oldSize   = 128
)

func sizeOf(e *sink.Entry) int { return oldSize + len(e.Key) + len(e.Destination) }

func (s *staleKeys) visit(e sink.Entry) {
	hash := s.hash(s.seed, e.Destination, e.Key)
	if !s.share.has(hash) {
		return
	}
	at := place{hash: hash, partition: e.Partition}
	if last := s.old[at]; last != nil {
		s.size -= sizeOf(last)
		delete(s.old, at)
	}
	if e.Time >= s.before {
		if _, known := s.fresh[hash]; !known {
			s.size += freshSize
		}
		s.fresh[hash] = !e.Removes
	} else if !e.Removes {
		kept := e
		kept.Key = bytes.Clone(e.Key)
		s.old[at] = &kept
		s.size += sizeOf(&kept)
	}
	for s.size > s.budget && s.share.bits < 32 {
		s.narrow()
	}
}

func (s *staleKeys) narrow() {
	s.share.bits++
	maps.DeleteFunc(s.fresh, func(hash uint64, _ bool) bool { return !s.share.has(hash) })
	maps.DeleteFunc(s.old, func(p place, _ *sink.Entry) bool { return !s.share.has(p.hash) })
	s.size = freshSize * len(s.fresh)
	for _, e := range s.old {
		s.size += sizeOf(e)
	}
}

// found returns the stale entries in a steady order.
func (s *staleKeys) found() []*sink.Entry {
	maps.DeleteFunc(s.old, func(p place, _ *sink.Entry) bool { return s.fresh[p.hash] })
	return slices.SortedFunc(maps.Values(s.old), func(a, b *sink.Entry) int {
		return cmp.Or(cmp.Compare(a.Destination, b.Destination), bytes.Compare(a.Key, b.Key),
			cmp.Compare(a.Partition, b.Partition))
	})
}
