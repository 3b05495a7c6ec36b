package output

import (
	"slices"
	"sync"
	"unsafe"

	"tailrace/internal/event"
	"tailrace/sink"
)

const (
	slabSize = 256 << 10

	unitSize    = int(unsafe.Sizeof(sink.Unit{}))
	messageSize = int(unsafe.Sizeof(sink.Message{}))
	headerSize  = int(unsafe.Sizeof(sink.Header{}))
	// unitOverhead is a unit's place in the queue's list, which may be half empty, and the rounding of its strings.
	unitOverhead = 2*unitSize + 32
	// chunkOverhead is the same for a chunk, with the chunk itself.
	chunkOverhead = 256
)

// chunk is a run of units whose bodies and keys share one slab of memory, which is used again once they are
// acknowledged.
type chunk struct {
	units    []sink.Unit
	messages []sink.Message
	slab     []byte
	// outside counts the bytes that the units hold outside the slab and the two lists.
	outside int
}

var chunks = sync.Pool{New: func() any { return &chunk{slab: make([]byte, 0, slabSize)} }}

func newChunk() *chunk {
	c, _ := chunks.Get().(*chunk)
	return c
}

// release lets the memory be used again. Nothing may still refer to the units.
func (c *chunk) release() {
	if cap(c.slab) != slabSize {
		return // seal made it to measure
	}
	c.rollBack(mark{})
	clear(c.units)
	c.units = c.units[:0]
	chunks.Put(c)
}

// size is the memory that the chunk holds.
func (c *chunk) size() int {
	return chunkOverhead + cap(c.slab) + cap(c.units)*unitSize + cap(c.messages)*messageSize + c.outside
}

// fits reports whether the change should go in this chunk and not a new one.
func (c *chunk) fits(change *event.Change) bool {
	if len(c.units) == 0 {
		return true
	}
	return likelySize(change) <= slabSize-len(c.slab) && c.outside < slabSize
}

// likelySize guesses a body's size from that of its BSON. A wrong guess costs only an allocation.
func likelySize(change *event.Change) int {
	const mostGrowth = 1 << 20
	fields := len(change.Fields)
	return fields + min(fields/8, mostGrowth) + 1024
}

// space returns the free end of the slab, as an empty slice to append to.
func (c *chunk) space() []byte { return c.slab[len(c.slab):] }

// keep accounts for what was appended to space, whether it stayed in the slab or outgrew it.
func (c *chunk) keep(data []byte) {
	if _, inSlab := c.offsetOf(data); inSlab {
		c.slab = c.slab[:len(c.slab)+len(data)]
	} else {
		c.outside += cap(data)
	}
}

// offsetOf finds a slice in the slab. One that came from space reaches to the slab's end with its capacity.
func (c *chunk) offsetOf(data []byte) (offset int, inSlab bool) {
	offset = slabSize - cap(data)
	return offset, len(data) > 0 && offset >= 0 && &c.slab[:slabSize][offset] == &data[0]
}

// mark is how full a chunk was before a unit was begun.
type mark struct{ messages, slab, outside int }

func (c *chunk) mark() mark {
	return mark{messages: len(c.messages), slab: len(c.slab), outside: c.outside}
}

// rollBack removes the messages that were added after a mark.
func (c *chunk) rollBack(to mark) {
	clear(c.messages[to.messages:])
	c.messages = c.messages[:to.messages]
	c.slab = c.slab[:to.slab]
	c.outside = to.outside
}

// endUnit makes a unit of the messages that were added after a mark.
func (c *chunk) endUnit(unit sink.Unit, start mark) {
	messages := c.messages[start.messages:]
	unit.Messages = messages
	c.units = append(c.units, unit)
	c.outside += unitOverhead + len(unit.Position.Token)
	for i := range messages {
		m := &messages[i]
		c.outside += len(m.ID) + len(m.Order) + len(m.Destination)
		c.outside += sink.HeaderBytes(m.Headers) + len(m.Headers)*headerSize
	}
}

// seal returns the chunk to queue in place of c, which must not be used again.
//
// Under a trickle each chunk has one small event. If each kept its slab while a sink is away, a few hundred events
// would fill the queue. So a chunk that is less than half full is copied to memory of its own size.
func (c *chunk) seal() *chunk {
	if len(c.slab) >= slabSize/2 {
		c.relinkUnits()
		return c
	}
	sealed := &chunk{
		units:    slices.Clone(c.units),
		messages: slices.Clone(c.messages),
		slab:     append([]byte(nil), c.slab...),
		outside:  c.outside,
	}
	move := func(data []byte) []byte {
		if offset, inSlab := c.offsetOf(data); inSlab {
			return sealed.slab[offset : offset+len(data)]
		}
		return data
	}
	for i := range sealed.messages {
		m := &sealed.messages[i]
		m.Key = move(m.Key)
		m.Body = move(m.Body)
		if m.Large != nil {
			m.Large.Body = move(m.Large.Body)
		}
	}
	sealed.relinkUnits()
	c.release()
	return sealed
}

// relinkUnits points each unit into the present list of messages, and so lets go of any list that was outgrown.
func (c *chunk) relinkUnits() {
	messages := c.messages
	for i := range c.units {
		n := len(c.units[i].Messages)
		c.units[i].Messages = messages[:n]
		messages = messages[n:]
	}
}
