package read

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"time"

	"tailrace/internal/event"
	"tailrace/internal/message"
)

// Broker is what one sink has published.
type Broker interface {
	// Connect returns one connection. After an error, connect again.
	Connect(ctx context.Context) (Log, error)
	// TopicsOf returns the topics that have a collection's messages. All of a NATS stream is one topic without a name.
	// It is not for templates that vary by message.
	TopicsOf(ns event.Namespace) []string
}

// Log reads a broker from any place.
type Log interface {
	// Extents describes the topics that exist and can have a filter's messages.
	Extents(ctx context.Context, filter message.Filter) (Extents, error)
	// KeptSince returns a time from which the broker has all of a filter's messages. It is zero if none was removed.
	KeptSince(ctx context.Context, filter message.Filter) (time.Time, error)
	// Follow calls handle for each message of a span, in the order of its partition.
	Follow(ctx context.Context, span Span, handle func(Point, message.Message) error) error
	Close()
}

// Point is where one message is.
type Point struct {
	Topic, Life string
	Partition   int32
	Sequence    uint64
}

// Position is how far one topic has been read.
type Position struct {
	// Life tells the topic from an earlier one of its name, in which a sequence meant another message.
	Life string
	// Sequences has the last one of each partition. A partition that it lacks has not been read at all.
	Sequences []uint64
}

// LifeOf shortens a topic's identity.
func LifeOf(identity string) string { return fmt.Sprintf("%.4x", sha256.Sum256([]byte(identity))) }

// At returns the last sequence of a partition.
func (p Position) At(partition int32) uint64 {
	if int(partition) < len(p.Sequences) {
		return p.Sequences[partition]
	}
	return 0
}

// Place is how far some topics have been read, by their names. One that it lacks has not been read at all.
type Place map[string]Position

// Move notes that a message has been read.
func (p Place) Move(to Point) {
	position := p[to.Topic]
	if position.Life != to.Life {
		position = Position{Life: to.Life}
	}
	for int(to.Partition) >= len(position.Sequences) {
		position.Sequences = append(position.Sequences, 0)
	}
	position.Sequences[to.Partition] = max(position.Sequences[to.Partition], to.Sequence)
	p[to.Topic] = position
}

// Has reports whether a message has been read.
func (p Place) Has(point Point) bool {
	position := p[point.Topic]
	return position.Life == point.Life && position.At(point.Partition) >= point.Sequence
}

// Covers reports whether all that another place has read has been read here.
func (p Place) Covers(other Place) bool {
	for _, point := range other.points() {
		if point.Sequence > 0 && !p.Has(point) {
			return false
		}
	}
	return true
}

// Join moves on to another place, wherever that is further.
func (p Place) Join(other Place) {
	for _, point := range other.points() {
		p.Move(point)
	}
}

// Only returns a copy that has just some topics.
func (p Place) Only(topics []string) Place {
	part := Place{}
	for _, topic := range topics {
		if position, has := p[topic]; has {
			part[topic] = Position{Life: position.Life, Sequences: slices.Clone(position.Sequences)}
		}
	}
	return part
}

// Clone returns a copy that shares nothing.
func (p Place) Clone() Place {
	whole := Place{}
	whole.Join(p)
	return whole
}

func (p Place) points() (all []Point) {
	for topic, position := range p {
		for partition, sequence := range position.Sequences {
			all = append(all, Point{Topic: topic, Life: position.Life, Partition: int32(partition), Sequence: sequence})
		}
	}
	return all
}

// Extent is what one topic holds: in each partition, the sequences after Removed up to Last.
type Extent struct {
	Life          string
	Removed, Last []uint64
}

// Extents has the Extent of some topics, by their names.
type Extents map[string]Extent

// Start returns the place before the oldest messages.
func (e Extents) Start() Place {
	start := Place{}
	for topic, extent := range e {
		start[topic] = Position{Life: extent.Life, Sequences: slices.Clone(extent.Removed)}
	}
	return start
}

// End returns the place after the newest messages.
func (e Extents) End() Place {
	end := Place{}
	for topic, extent := range e {
		end[topic] = Position{Life: extent.Life, Sequences: slices.Clone(extent.Last)}
	}
	return end
}

// Continue reports whether reading can go on from a place: none of its topics has been made anew, or cut back.
func (e Extents) Continue(p Place) bool {
	for topic, position := range p {
		if e[topic].Life != position.Life {
			return false
		}
	}
	return e.End().Covers(p)
}

// HoldAllAfter reports whether the topics can give everything after a place.
func (e Extents) HoldAllAfter(p Place) bool { return e.Continue(p) && p.Covers(e.Start()) }

// Span is a part of what a broker holds.
type Span struct {
	// After is where it starts, unless Since is set.
	After Place
	Since time.Time
	// Until is where it ends, or nil if it has no end.
	Until  Place
	Filter message.Filter
	// Passed, if set, is told of each point up to which nothing is left to handle. Unless the sink is a table, Follow
	// then also returns ErrOvertaken within a second or two of a loss.
	Passed func(Point)
}

// ErrOvertaken says that messages left the broker before they were read.
var ErrOvertaken = errors.New("messages have left the broker before they were read")

// ErrErased says that a message was removed on purpose, which is no loss.
var ErrErased = errors.New("the message was erased")
