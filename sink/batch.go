package sink

import (
	"iter"

	"tailrace/internal/event"
)

// Messages walks the messages of units in order.
func Messages(units []Unit) iter.Seq[*Message] {
	return func(yield func(*Message) bool) {
		for i := range units {
			for j := range units[i].Messages {
				if !yield(&units[i].Messages[j]) {
					return
				}
			}
		}
	}
}

// Runs walks the runs of messages with one namespace and operation, and yields
// the first of each with their number. It leaves out tombstones.
func Runs(units []Unit) iter.Seq2[*Message, int] {
	return func(yield func(*Message, int) bool) {
		var first *Message
		n := 0
		for m := range Messages(units) {
			switch {
			case m.Body == nil:
			case first != nil && m.Namespace == first.Namespace && m.Op == first.Op:
				n++
			case first != nil && !yield(first, n):
				return
			default:
				first, n = m, 1
			}
		}
		if first != nil {
			yield(first, n)
		}
	}
}

// Leading returns the first unit, and those after it that fit in one batch.
func Leading(units []Unit, maxMessages, maxBytes int) []Unit {
	messages, size := 0, 0
	for i := range units {
		for m := range Messages(units[i : i+1]) {
			messages++
			size += len(m.Body) + HeaderBytes(m.Headers)
			if m.Large != nil {
				size += m.Large.Size()
			}
		}
		if i > 0 && (messages > maxMessages || size > maxBytes) {
			return units[:i]
		}
	}
	return units
}

// Before returns a position that precedes all of units. It is the most that a
// message can vouch for while they are in flight beside it.
func Before(units []Unit) event.Position {
	return units[0].Position.StartOfTime()
}

// NamespaceRoom bounds the namespace's header in a message for ns.
func NamespaceRoom(ns event.Namespace) int {
	const escaped, longest = len("%XX"), 255
	if ns == Meta {
		return escaped * longest
	}
	return escaped * (len(ns.DB) + 1 + len(ns.Collection))
}

// HeaderBytes bounds the room that some headers take.
func HeaderBytes(headers []Header) (bytes int) {
	const framing = 8
	for _, h := range headers {
		bytes += len(h.Name) + len(h.Value) + framing
	}
	return bytes
}
