package kafka

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"

	"tailrace/internal/event"
)

// ledger is what Kafka has acknowledged: where each partition ends, and whose messages each topic has. A loss shows as
// a difference between it and the cluster. It does no I/O.
//
// It is stored in the position topic beside the stamps, one key for each entry, and a batch writes only the entries
// that it changed. Kafka may never compact that topic, so the newest record of a quiet partition could lie millions of
// offsets back. To keep Open quick, all entries are written again whenever the log since the last such time has grown
// to several times their number. Each stamp names the offset at which that began, and a reader needs nothing before it.
type ledger struct {
	ends    entries[partitionID, partitionEnd]
	tenants entries[tenant, tenancy]
	spreads entries[tableTopic, spread]
	// from is the offset from which the position topic has every entry, or noLedger.
	from int64
}

const noLedger = -1

// The entries' keys start so. A pipeline's name, which is the key of its stamps, has no slash.
const (
	partitionKey  = "partition/"
	collectionKey = "collection/"
	tableKey      = "table/"
)

type partitionID struct {
	topic  string
	number int32
}

func (p partitionID) key() string { return partitionKey + p.topic + "/" + strconv.Itoa(int(p.number)) }

func (p partitionID) String() string {
	return fmt.Sprintf("partition %d of the topic %s", p.number, p.topic)
}

// partitionEnd says that a partition had records up to Offset when its leader was in Epoch.
type partitionEnd struct {
	// TopicID is "" and Epoch negative on a broker that does not report them.
	TopicID string `json:"topic_id"`
	Offset  int64  `json:"end"`
	Epoch   int32  `json:"leader_epoch"`
}

// tenant is a collection that has messages in a topic: its own, a shared one, or one of the pipeline's.
type tenant struct {
	topic     string
	namespace event.Namespace
}

func (t tenant) key() string { return collectionKey + t.topic + "/" + t.namespace.String() }

type tenancy struct {
	// Lost says that the topic has lost records, and that no batch has been published since that was found.
	Lost bool `json:"lost,omitempty"`
}

type tableTopic string

func (t tableTopic) key() string { return tableKey + string(t) }

// spread says over how many of a topic's partitions a table's keys lie.
type spread struct {
	TopicID    string `json:"topic_id"`
	Partitions int    `json:"partitions"`
}

func newLedger(from int64) *ledger {
	return &ledger{
		ends:    newEntries[partitionID, partitionEnd](),
		tenants: newEntries[tenant, tenancy](),
		spreads: newEntries[tableTopic, spread](),
		from:    from,
	}
}

// read takes in one record of the position topic. It passes over those that are no entries.
func (l *ledger) read(record *kgo.Record) error {
	if rest, ok := strings.CutPrefix(string(record.Key), partitionKey); ok {
		topic, digits, _ := strings.Cut(rest, "/")
		number, err := strconv.ParseInt(digits, 10, 32)
		if err != nil {
			return err
		}
		return l.ends.read(partitionID{topic, int32(number)}, record.Value)
	}
	if rest, ok := strings.CutPrefix(string(record.Key), collectionKey); ok {
		topic, namespace, _ := strings.Cut(rest, "/")
		return l.tenants.read(tenant{topic, event.ParseNamespace(namespace)}, record.Value)
	}
	if topic, ok := strings.CutPrefix(string(record.Key), tableKey); ok {
		return l.spreads.read(tableTopic(topic), record.Value)
	}
	return nil
}

func (l *ledger) changed() bool {
	return len(l.ends.changed)+len(l.tenants.changed)+len(l.spreads.changed) > 0
}

// appendChanges adds the records that bring the stored ledger up to date. They will land at or after the offset end.
//
// The tenants come first. Without a transaction a write can be cut short, and a loss must be stored before the end
// that shows it is replaced.
func (l *ledger) appendChanges(records []kgo.Record, end int64) []kgo.Record {
	const leastWindow, windowPerEntry = 2048, 4
	window := max(leastWindow, windowPerEntry*(len(l.ends.values)+len(l.tenants.values)+len(l.spreads.values)))
	if l.from == noLedger || end-l.from > int64(window) {
		l.from = end
		l.tenants.changeAll()
		l.spreads.changeAll()
		l.ends.changeAll()
	}
	return l.ends.appendChanges(l.spreads.appendChanges(l.tenants.appendChanges(records)))
}

// addTenant notes that a topic has messages of a collection.
func (l *ledger) addTenant(t tenant) {
	if _, known := l.tenants.values[t]; !known {
		l.tenants.set(t, tenancy{})
	}
}

// keepTenants forgets the other tenants, and the partitions that are then nobody's. It keeps each table's spread, which
// a collection that is watched again still needs.
func (l *ledger) keepTenants(keep func(tenant) bool) {
	used := map[string]bool{}
	for t := range l.tenants.values {
		if keep(t) {
			used[t.topic] = true
		} else {
			l.tenants.remove(t)
		}
	}
	for p := range l.ends.values {
		if !used[p.topic] {
			l.ends.remove(p)
		}
	}
}

// markLost notes a loss for each tenant of some topics.
func (l *ledger) markLost(topics map[string]loss) {
	for t := range l.tenants.values {
		if _, lost := topics[t.topic]; lost {
			l.tenants.set(t, tenancy{Lost: true})
		}
	}
}

// lost returns the collections that have lost messages, in order.
func (l *ledger) lost() []event.Namespace {
	return l.collections(func(state tenancy) bool { return state.Lost })
}

// collections returns those that have a wanted tenancy, in order.
func (l *ledger) collections(wanted func(tenancy) bool) (found []event.Namespace) {
	for t, state := range l.tenants.values {
		if wanted(state) {
			found = append(found, t.namespace)
		}
	}
	slices.SortFunc(found, func(a, b event.Namespace) int { return cmp.Compare(a.String(), b.String()) })
	return slices.Compact(found)
}

// clearLosses forgets the losses, and the tenants of topics that have nothing left.
func (l *ledger) clearLosses() {
	filled := l.topics()
	for t, state := range l.tenants.values {
		if _, left := slices.BinarySearch(filled, t.topic); !left {
			l.tenants.remove(t)
		} else if state.Lost {
			l.tenants.set(t, tenancy{})
		}
	}
}

// topics returns those of which a partition's end is known, in order.
func (l *ledger) topics() []string {
	topics := map[string]bool{}
	for p := range l.ends.values {
		topics[p.topic] = true
	}
	return slices.Sorted(maps.Keys(topics))
}

type entryKey interface {
	comparable
	key() string
}

// entries is a map that knows which of its keys differ from what is stored.
type entries[K entryKey, V any] struct {
	values  map[K]V
	changed map[K]bool
}

func newEntries[K entryKey, V any]() entries[K, V] {
	return entries[K, V]{values: map[K]V{}, changed: map[K]bool{}}
}

func (e entries[K, V]) set(key K, value V) {
	e.values[key] = value
	e.changed[key] = true
}

func (e entries[K, V]) remove(key K) {
	delete(e.values, key)
	e.changed[key] = true
}

func (e entries[K, V]) changeAll() {
	for key := range e.values {
		e.changed[key] = true
	}
}

// read takes in a stored value, which is nil for an entry that was removed.
func (e entries[K, V]) read(key K, stored []byte) error {
	if stored == nil {
		delete(e.values, key)
		return nil
	}
	var value V
	err := json.Unmarshal(stored, &value)
	e.values[key] = value
	return err
}

func (e entries[K, V]) appendChanges(records []kgo.Record) []kgo.Record {
	for key := range e.changed {
		record := kgo.Record{Key: []byte(key.key())}
		if value, present := e.values[key]; present {
			record.Value, _ = json.Marshal(value) // it has only strings, numbers and booleans
		}
		records = append(records, record)
	}
	clear(e.changed)
	return records
}
