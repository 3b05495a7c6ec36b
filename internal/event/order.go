package event

import (
	"encoding/binary"
	"encoding/hex"
	"math"
)

// Orders gives each message a text that sorts as the stream does. Unlike a position it holds no key, and unlike an id
// it tells apart the changes of one cluster time. It leaves the generation out, so it is the same on a replay.
//
// The text is hex digits: the cluster time, the index within a transaction, a number that tells apart the events of
// several shards that agree in both, and a step. A message that is not from the oplog has its count too.
type Orders struct {
	last  Position
	index uint32
	tie   uint16
}

// The steps that can share one event's place.
const (
	stepBegin = '0' + iota
	stepLeave
	stepChange
	stepAfter
)

// Pass takes the position of every event that the cursor brings, from the start of a cluster time.
func (o *Orders) Pass(position Position) {
	index := position.Token.index()
	if position.Time != o.last.Time || index != o.index {
		o.tie = 0
	}
	o.tie = min(o.tie+1, math.MaxUint16-1)
	o.last = position
	o.index = index
}

// OfEvent returns the order of the event that was passed last.
func (o *Orders) OfEvent() string {
	var text [64]byte
	return string(append(appendPlace(text[:0], o.last.Time, o.index, o.tie), stepChange))
}

// At returns the order of a row, a marker or the end of a transaction.
func (o *Orders) At(position Position) string {
	index, tie := position.Token.index(), uint16(math.MaxUint16)
	switch position.Token {
	case "":
		tie = 0
	case LastToken:
		index = math.MaxUint32
	case o.last.Token:
		tie = o.tie
	}
	var text [64]byte
	var count [8]byte
	binary.BigEndian.PutUint64(count[:], position.Count)
	return string(hex.AppendEncode(append(appendPlace(text[:0], position.Time, index, tie), stepAfter), count[2:]))
}

func appendPlace(dst []byte, at Time, index uint32, tie uint16) []byte {
	var place [14]byte
	binary.BigEndian.PutUint64(place[:], uint64(at))
	binary.BigEndian.PutUint32(place[8:], index)
	binary.BigEndian.PutUint16(place[12:], tie)
	return hex.AppendEncode(dst, place[:])
}

// OrderOfLeave returns the order of a leave that is published just before the event with this order.
func OrderOfLeave(order string) string { return withStep(order, stepLeave) }

// OrderOfBegin returns the order of the beginning of a transaction, given the order of its first event.
func OrderOfBegin(order string) string { return withStep(order, stepBegin) }

func withStep(order string, step rune) string { return order[:max(len(order)-1, 0)] + string(step) }
