package output

import (
	"bytes"
	"context"
	"hash/maphash"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"tailrace/internal/event"
	"tailrace/internal/wire"
	"tailrace/sink"
)

// Table returns the sink if its broker can keep tables, and otherwise nil.
func (o *Output) Table() sink.Table {
	table, _ := o.config().Sink.(sink.Table)
	return table
}

// TableOf returns the sink if its broker may keep a collection as a table, and otherwise nil. With tombstones, someone
// may have made a compacted topic by hand.
func (o *Output) TableOf(ns event.Namespace) sink.Table {
	config := o.config()
	c := o.router.collections.of(ns)
	hasTombstones := config.Keyed && (c.tombstones || c.format.documentAlone)
	// Without its deletes a topic is meant to outlive the documents, as an outbox's is.
	if c.rules.Watched && c.rules.Operations.Has(event.Delete) && (config.Table || hasTombstones) {
		return o.Table()
	}
	return nil
}

// KeyWatch remembers which keys of a collection have had a message. It has one bit for many keys, so it takes a fixed
// size, and may say so of a key that has had none. Each watch errs on other keys.
type KeyWatch struct {
	namespace event.Namespace
	subjects  bool
	seed      maphash.Seed
	bits      []uint64
}

const watchedBits = 1 << 25

// WatchKeys replaces any earlier watch.
func (o *Output) WatchKeys(ns event.Namespace) *KeyWatch {
	o.builder.watch = &KeyWatch{
		namespace: ns, subjects: o.builder.keyInHeader, seed: maphash.MakeSeed(), bits: make([]uint64, watchedBits/64),
	}
	return o.builder.watch
}

// StopWatchingKeys lets go of the watch.
func (o *Output) StopWatchingKeys() { o.builder.watch = nil }

// Hash stands for a place in the table: a subject, or a key in a topic. It may be called from any goroutine.
func (w *KeyWatch) Hash(seed maphash.Seed, destination string, key []byte) uint64 {
	if w.subjects {
		key = nil
	}
	return maphash.String(seed, destination)*31 + maphash.Bytes(seed, key)
}

func (w *KeyWatch) bit(destination string, key []byte) (word *uint64, mask uint64) {
	at := w.Hash(w.seed, destination, key) % watchedBits
	return &w.bits[at/64], 1 << (at % 64)
}

// note takes a message, and whether its topic may be another collection's too.
func (w *KeyWatch) note(m *sink.Message, shared bool) {
	if w != nil && (shared || m.Namespace == w.namespace) && !m.Meta && !m.Pinned {
		word, mask := w.bit(m.Destination, m.Key)
		*word |= mask
	}
}

// MayHaveChanged reports false only if an entry's key has had no message since the watch began.
func (w *KeyWatch) MayHaveChanged(e sink.Entry) bool {
	word, mask := w.bit(e.Destination, e.Key)
	return *word&mask != 0
}

// AddRemoval adds what removes an entry from a table. deletion is a delete without a documentKey.
//
// It is a whole delete, as if MongoDB had sent it, if the entry's key is the one that its document would have today.
// Otherwise that document may live on under another key, and only a tombstone goes out. oldForm says that this
// is known to be why.
func (o *Output) AddRemoval(ctx context.Context, deletion *event.Change, stale sink.Entry) (oldForm bool, _ error) {
	o.router.begin()
	c := o.router.collections.of(deletion.Namespace)
	d := delivery{change: deletion, format: &c.format, collection: c, destination: stale.Destination, stale: &stale}
	d.target.Namespace = deletion.Namespace
	if !o.builder.keyInHeader {
		d.target.Topic = stale.Destination
	}
	if err := o.router.add(ctx, d); err != nil {
		return false, unlessLeft(err)
	}
	added := &o.router.deliveries[0]
	added.keyOnly = true
	if key := wire.ReadKey(c.format.name, stale.Key, added.keyOptions().WholeKey); key != nil {
		deletion.Fields = bsoncore.AppendDocumentElement(deletion.Fields, "documentKey", key)
		today, err := added.format.encoder.AppendKey(nil, deletion, added.keyOptions())
		added.keyOnly = err != nil || !bytes.Equal(today, stale.Key) || c.route.HasKey()
		oldForm = added.keyOnly
	} else {
		oldForm = !c.route.HasKey()
	}
	return oldForm, unlessLeft(o.addUnit(ctx, deletion))
}
