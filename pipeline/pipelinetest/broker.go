package pipelinetest

import (
	"bytes"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"tailrace/internal/event"
	"tailrace/sink"
)

// Fencing is how a broker keeps a stale writer out.
type Fencing int

const (
	// BySequence refuses a write that does not follow the last one, as JetStream does.
	BySequence Fencing = iota
	// ByEpoch refuses every writer but the one that opened last, as Kafka does.
	ByEpoch
)

// destinations numbers them, so that no two have one identity.
var destinations atomic.Int64

// Broker holds one destination: an ordered log of atomic writes.
type Broker struct {
	Server
	Fencing Fencing
	// MaxMessage is the size of the largest message.
	MaxMessage int
	// Compacted makes it a sink.Table. It still keeps every message.
	Compacted bool
	// OnPublish, unless it is nil, sees all that waits for the broker at each write.
	OnPublish func(waiting []sink.Unit)

	mu sync.Mutex
	// identity is empty while the destination does not exist.
	identity string
	// epoch rises with each Open. Writers from before restartedAt have lost their connection.
	epoch, restartedAt int
	writes             []write
	// expired counts the leading writes that consumers have read and the broker no longer has.
	expired int
	// lost is the collections whose messages were deleted since the last write. losses counts all such deletions.
	lost   []event.Namespace
	losses int
}

// write is one atomic batch.
type write struct {
	messages []sink.Message
	stamp    string
	// sequence counts the messages up to its last.
	sequence uint64
}

// Messages returns what a consumer has read if it started at the destination's beginning.
func (b *Broker) Messages() []sink.Message {
	b.mu.Lock()
	defer b.mu.Unlock()
	var messages []sink.Message
	for _, w := range b.writes {
		messages = append(messages, w.messages...)
	}
	return messages
}

// Removes reports whether a message leaves its key in a table without a value.
func (b *Broker) Removes(m sink.Message) bool {
	return m.Body == nil || b.Fencing == BySequence && m.Op.Removes()
}

// Tail describes the destination's end.
func (b *Broker) Tail() sink.Tail {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.tail()
}

func (b *Broker) sequence() uint64 {
	if len(b.writes) == 0 {
		return 0
	}
	return b.writes[len(b.writes)-1].sequence
}

func (b *Broker) tail() sink.Tail {
	tail := sink.Tail{Identity: b.identity, Sequence: b.sequence(), Lost: b.lost}
	if len(b.writes) > b.expired {
		tail.Stamp = b.writes[len(b.writes)-1].stamp
	} else {
		tail.Uncertain = b.expired > 0
	}
	return tail
}

// Truncate loses the last n writes although they were acknowledged, as a power cut can. If earlier ones have
// expired it leaves one, or nothing could tell what consumers have read.
func (b *Broker) Truncate(n int) (emptied bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	keep := max(len(b.writes)-n, 0)
	if b.expired > 0 {
		keep = min(max(keep, b.expired+1), len(b.writes))
	}
	b.writes = b.writes[:keep]
	b.epoch++
	b.restartedAt = b.epoch
	return keep == 0
}

// Expire removes every message, after consumers have read it. The sequence stays.
func (b *Broker) Expire() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.expired = len(b.writes)
}

// Delete removes the destination. The next Open makes a new one.
func (b *Broker) Delete() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.identity = ""
	b.writes = nil
	b.expired = 0
	b.lost = nil
}

// DeleteCollection removes one collection's messages, as deleting its Kafka topic does.
func (b *Broker) DeleteCollection(ns event.Namespace) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for i := range b.writes {
		w := &b.writes[i]
		w.messages = slices.DeleteFunc(w.messages, func(m sink.Message) bool { return m.Namespace == ns })
	}
	b.lost = append(b.lost, ns)
	b.losses++
}

// open creates the destination if it is missing, and starts a new epoch.
func (b *Broker) open() (tail sink.Tail, epoch, losses int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.identity == "" {
		b.identity = fmt.Sprint(b.Name, "-", destinations.Add(1))
	}
	b.epoch++
	return b.tail(), b.epoch, b.losses
}

// append copies the units' messages, whose memory the pipeline uses again.
func (b *Broker) append(units []sink.Unit, stamp string) error {
	w := write{stamp: stamp}
	for m := range sink.Messages(units) {
		if size := len(m.Body) + len(m.Key) + len(stamp); size > b.MaxMessage {
			return fmt.Errorf("a message of %d bytes is over the limit", size)
		}
		stored := *m
		stored.Key = bytes.Clone(m.Key)
		stored.Body = bytes.Clone(m.Body)
		if m.Large != nil {
			stored.Large = &sink.Object{Name: m.Large.Name, Body: bytes.Clone(m.Large.Body)}
		}
		w.messages = append(w.messages, stored)
	}
	w.sequence = b.sequence() + uint64(len(w.messages))
	b.writes = append(b.writes, w)
	b.lost = nil
	return nil
}
