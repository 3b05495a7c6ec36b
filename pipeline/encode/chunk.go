package encode

import (
	"sync"

	"tailrace/internal/event"
	"tailrace/sink"
)

const (
	slabSize = 256 << 10
	// unitOverhead is about what a unit takes beside its token and body.
	unitOverhead = 384
)

// Chunk is a run of units whose bodies share one reusable slab.
type Chunk struct {
	Units []sink.Unit

	messages []sink.Message
	slab     []byte
	// extra counts the bytes that are held outside the slab.
	extra int
}

var chunks = sync.Pool{New: func() any { return &Chunk{slab: make([]byte, 0, slabSize)} }}

// NewChunk returns an empty chunk.
func NewChunk() *Chunk {
	chunk, _ := chunks.Get().(*Chunk)
	return chunk
}

// Release lets the memory be used again. Nothing may still refer to the units.
func (c *Chunk) Release() {
	clear(c.Units)
	clear(c.messages)
	*c = Chunk{Units: c.Units[:0], messages: c.messages[:0], slab: c.slab[:0]}
	chunks.Put(c)
}

// Size is the memory that the chunk holds.
func (c *Chunk) Size() int { return slabSize + c.extra }

// Fits reports whether the change should go in this chunk and not a new one.
func (c *Chunk) Fits(change *event.Change) bool {
	return len(c.Units) == 0 || estimate(len(change.Fields)) <= slabSize-len(c.slab) && c.extra < slabSize
}

// estimate is a body's likely size. A wrong guess costs only an allocation.
func estimate(fields int) int { return fields + fields/8 + 1024 }

// space returns an empty slice to append a body to.
func (c *Chunk) space(fields int) []byte {
	if need := estimate(fields); need > slabSize-len(c.slab) {
		return make([]byte, 0, need)
	}
	return c.slab[len(c.slab):]
}

// keep takes note of a body that was appended to space.
func (c *Chunk) keep(body []byte) {
	if free := c.slab[len(c.slab):slabSize]; len(free) > 0 && &free[0] == &body[0] {
		c.slab = c.slab[:len(c.slab)+len(body)]
	} else {
		c.extra += cap(body)
	}
}

// add makes a unit of the messages from first on.
func (c *Chunk) add(position event.Position, first int) {
	c.Units = append(c.Units, sink.Unit{Position: position, Messages: c.messages[first:]})
	c.extra += unitOverhead + len(position.Token)
}
