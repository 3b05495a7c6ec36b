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
	// fresh has the keys with a later message. That can be in any partition, and so be read first.
	fresh map[uint64]struct{}
	old   map[uint64]*sink.Entry
	size  int
}

// What a key takes in each of the maps, beside its own bytes.
const (
	freshSize = 32
	oldSize   = 128
)

func sizeOf(e *sink.Entry) int { return oldSize + len(e.Key) + len(e.Destination) }

func (s *staleKeys) visit(e sink.Entry) {
	hash := s.hash(s.seed, e.Destination, e.Key)
	if _, isFresh := s.fresh[hash]; isFresh || !s.share.has(hash) {
		return
	}
	last := s.old[hash]
	// A tombstone removes nothing from another partition.
	if last != nil && (e.Time >= s.before || !e.Removes || e.Partition == last.Partition) {
		s.size -= sizeOf(last)
		delete(s.old, hash)
	}
	if e.Time >= s.before {
		s.fresh[hash] = struct{}{}
		s.size += freshSize
	} else if !e.Removes {
		kept := e
		kept.Key = bytes.Clone(e.Key)
		s.old[hash] = &kept
		s.size += sizeOf(&kept)
	}
	for s.size > s.budget && len(s.old)+len(s.fresh) > 1 {
		s.narrow()
	}
}

func (s *staleKeys) narrow() {
	s.share.bits++
	maps.DeleteFunc(s.fresh, func(hash uint64, _ struct{}) bool { return !s.share.has(hash) })
	maps.DeleteFunc(s.old, func(hash uint64, _ *sink.Entry) bool { return !s.share.has(hash) })
	s.size = freshSize * len(s.fresh)
	for _, e := range s.old {
		s.size += sizeOf(e)
	}
}

// found returns the stale entries in a steady order.
func (s *staleKeys) found() []*sink.Entry {
	return slices.SortedFunc(maps.Values(s.old), func(a, b *sink.Entry) int {
		return cmp.Or(cmp.Compare(a.Destination, b.Destination), bytes.Compare(a.Key, b.Key))
	})
}
