package pipelinetest

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"slices"
	"sort"
	"sync"
	"sync/atomic"
	"time"

	"tailrace/internal/event"
)

// Write is a change to one document.
type Write struct {
	// Op is an insert if the document does not exist, whatever it says, and an update if it says insert and does.
	Op        event.Op
	Namespace event.Namespace
	ID        int32
	// Region and Zone, if they are empty, stay as they were. A new Zone is on the same shard.
	Region, Zone string
	Padding      int
	// ImageMissing says that MongoDB keeps no pre- or post-image of it.
	ImageMissing bool
	// TooLarge says that its update description is over MongoDB's limit on a field.
	TooLarge bool
	// Poison says that the stream's stages fail on it.
	Poison bool
}

// Change is one entry of the oplog.
type Change struct {
	// Serial rises with every change, through restores too. Events have it in a field "serial", which tells a model
	// which change a message was made from.
	Serial    int64
	Time      event.Time
	Op        event.Op // empty in an entry that only moves the cluster time
	Namespace event.Namespace
	// To is the new name in a rename.
	To            event.Namespace
	ID            int32
	Before, After *Document
	ImageMissing  bool
	TooLarge      bool
	Poison        bool
	// Late marks the delete of a document that has moved to another shard, and still exists.
	Late bool

	uuid [16]byte
	// transaction is zero outside one.
	transaction int64
	// data is what the change left.
	data Data
}

// MongoOptions configures a Mongo.
type MongoOptions struct {
	// Sharded makes it answer as mongos does. Every collection is then sharded on the field "zone".
	Sharded bool
	// HidesOplog stands for a user who may not ask how far back the oplog reaches.
	HidesOplog bool
	// SplitAbove is the size from which events come in fragments. MongoDB's is 16 MB.
	SplitAbove int
}

// Mongo is a MongoDB with an oplog, transactions, and reads as of a past time.
type Mongo struct {
	Server
	opts     MongoOptions
	rowsTake atomic.Int64

	mu     sync.Mutex
	serial int64
	// history is every change. Those before oldest have left the oplog.
	history []Change
	oldest  event.Time
	// cluster numbers its identity, and restarts counts the times that all cursors were lost.
	cluster, restarts int
	// written is closed, and made anew, at each change.
	written chan struct{}
}

// NewMongo returns an empty MongoDB.
func NewMongo(opts MongoOptions) *Mongo {
	m := &Mongo{opts: opts, written: make(chan struct{})}
	m.oldest = m.Tick()
	return m
}

func (m *Mongo) last() Change {
	if len(m.history) == 0 {
		return Change{}
	}
	return m.history[len(m.history)-1]
}

func (m *Mongo) nextTime() event.Time { return max(m.last().Time, event.TimeAt(time.Now())) + 1 }

func (m *Mongo) append(change Change) Change {
	m.serial++
	change.Serial = m.serial
	m.history = append(m.history, change)
	close(m.written)
	m.written = make(chan struct{})
	return change
}

// Tick moves the cluster time, as a write to an unwatched collection does, and returns it.
func (m *Mongo) Tick() event.Time {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.tick()
}

func (m *Mongo) tick() event.Time {
	return m.append(Change{Time: m.nextTime(), data: m.last().data}).Time
}

// Write makes the writes at one cluster time. Several are a transaction.
func (m *Mongo) Write(writes ...Write) []Change {
	m.mu.Lock()
	defer m.mu.Unlock()
	template := Change{Time: m.nextTime()}
	if len(writes) > 1 {
		template.transaction = m.serial
	}
	var changes []Change
	for _, w := range writes {
		changes = append(changes, m.append(m.apply(w, template)))
	}
	return changes
}

func (m *Mongo) apply(w Write, change Change) Change {
	collection, exists := m.last().data[w.Namespace]
	if !exists {
		binary.BigEndian.PutUint64(collection.uuid[:], uint64(m.serial))
	}
	change.Op = w.Op
	change.Namespace = w.Namespace
	change.ID = w.ID
	change.uuid = collection.uuid
	change.Before = collection.Find(w.ID)
	switch {
	case change.Before == nil:
		change.Op = event.Insert
	case w.Op == event.Insert:
		change.Op = event.Update
	}
	if change.Op != event.Delete {
		before := cmp.Or(change.Before, &Document{})
		change.After = &Document{ID: w.ID, Version: m.serial + 1, Padding: w.Padding}
		change.After.Region = cmp.Or(w.Region, before.Region)
		if m.opts.Sharded {
			change.After.Zone = cmp.Or(w.Zone, before.Zone, "a")
		}
	}
	change.Poison = w.Poison
	change.ImageMissing = w.ImageMissing && change.Op != event.Insert
	change.TooLarge = w.TooLarge && change.Op == event.Update
	change.data = m.last().data.with(w.Namespace, collection.with(w.ID, change.After))
	return change
}

// Sharded reports whether it answers as mongos does.
func (m *Mongo) Sharded() bool { return m.opts.Sharded }

// MoveAcrossShards gives a document a zone on another shard, if it exists. Each shard dates its own part of that
// transaction, and here the old shard's delete comes after the new shard's insert. Whatever between does, which must
// not be a write to the collection, happens between the two.
func (m *Mongo) MoveAcrossShards(ns event.Namespace, id int32, zone string, between func()) []Change {
	m.mu.Lock()
	defer m.mu.Unlock()
	if old := m.last().data[ns].Find(id); old == nil || old.Zone == zone {
		return nil
	}
	insert := m.apply(Write{Op: event.Replace, Namespace: ns, ID: id, Zone: zone}, Change{Time: m.nextTime()})
	insert.transaction = m.serial
	deletion := insert

	insert.Op = event.Insert
	insert.Before = nil
	insert = m.append(insert)

	m.mu.Unlock()
	between()
	m.mu.Lock()

	deletion.Op = event.Delete
	deletion.After = nil
	deletion.Late = true
	deletion.Time = m.nextTime()
	deletion.data = m.last().data
	return []Change{insert, m.append(deletion)}
}

// MovePrimary gives a collection another UUID, with no event, as moving or resharding it does.
func (m *Mongo) MovePrimary(ns event.Namespace) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if collection, exists := m.last().data[ns]; exists {
		binary.BigEndian.PutUint64(collection.uuid[:], uint64(m.serial))
		m.append(Change{Time: m.nextTime(), data: m.last().data.with(ns, collection)})
	}
}

// Drop removes a collection, if it exists.
func (m *Mongo) Drop(ns event.Namespace) []Change {
	m.mu.Lock()
	defer m.mu.Unlock()
	data := m.last().data
	collection, exists := data[ns]
	if !exists {
		return nil
	}
	drop := Change{Time: m.nextTime(), Op: event.Drop, Namespace: ns, uuid: collection.uuid, data: data.without(ns)}
	return []Change{m.append(drop)}
}

// Rename gives a collection another name, if it exists, in place of any collection that has that name.
func (m *Mongo) Rename(from, to event.Namespace) []Change {
	m.mu.Lock()
	defer m.mu.Unlock()
	data := m.last().data
	collection, exists := data[from]
	if !exists {
		return nil
	}
	rename := Change{Time: m.nextTime(), Op: event.Rename, Namespace: from, To: to, uuid: collection.uuid}
	rename.data = data.without(from).with(to, collection)
	return []Change{m.append(rename)}
}

// ExpireImages removes the pre- and post-images of every change so far.
func (m *Mongo) ExpireImages() {
	m.mu.Lock()
	defer m.mu.Unlock()
	for i := range m.history {
		m.history[i].ImageMissing = m.history[i].Op != event.Insert
	}
}

// RollOplog makes the oplog lose everything before a time, which is no later than the newest write.
func (m *Mongo) RollOplog(upTo event.Time) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.oldest = max(m.oldest, m.history[m.indexFrom(upTo)].Time)
}

// Restore undoes everything after a time, as a restore from files does. With newCluster it has another identity too.
func (m *Mongo) Restore(to event.Time, newCluster bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	now := m.nextTime()
	m.history = slices.Clone(m.history[:m.indexFrom(to+1)])
	m.append(Change{Time: now, data: m.last().data})
	m.restarts++
	if newCluster {
		m.cluster++
	}
}

func (m *Mongo) clusterID() string { return fmt.Sprintf("%024x", m.cluster) }

// indexFrom returns the place in the history of the first change at or after a time.
func (m *Mongo) indexFrom(at event.Time) int {
	return sort.Search(len(m.history), func(i int) bool { return m.history[i].Time >= at })
}

// Bounds returns the times of the oplog's first and last entries.
func (m *Mongo) Bounds() (oldest, latest event.Time) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.oldest, m.last().Time
}

// DataAt returns the collections as of a time.
func (m *Mongo) DataAt(at event.Time) Data {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.history[max(m.indexFrom(at+1)-1, 0)].data
}

// Data returns the collections as they are now.
func (m *Mongo) Data() Data {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.last().data
}
