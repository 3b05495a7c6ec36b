package sink

import (
	"context"

	"tailrace/internal/event"
)

// Table is a Sink whose broker can keep the last message of each key. Only a tombstone removes a key there, so when
// documents go without an event each, their keys have to be found in the broker.
type Table interface {
	// ScanTable visits a collection's messages in the order of each partition, at least up to those that were
	// acknowledged when it was called. It visits nothing where the broker does not keep them as a table. It may run
	// beside a Writer.
	ScanTable(ctx context.Context, ns event.Namespace, visit func(Entry)) error
	// Collections returns at least those whose tables had messages when the sink was last opened. It may run beside a
	// Writer.
	Collections(ctx context.Context) ([]event.Namespace, error)
}

// Entry is a message of a table, without its body. Key is good only during the visit.
type Entry struct {
	// Destination is as in Message.
	Destination string
	Partition   int32
	Key         []byte
	// Time is the message's place in the stream. It is zero if another program has written it.
	Time event.Time
	// Removes says that it leaves its key without a value of this collection.
	Removes bool
}

// TimeOf returns an Entry's Time from its headers. A release without orders has only ids, and a row's id has the time
// before its place.
func TimeOf(order, id string, op event.Op) event.Time {
	const digits = 16
	if at, err := event.ParseTime(order[:min(len(order), digits)]); order != "" && err == nil {
		return at
	}
	at, _ := event.ParseTime(id[:min(len(id), digits)])
	if op == event.Snapshot {
		at++
	}
	return at
}
