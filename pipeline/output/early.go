package output

import (
	"slices"
	"sync"

	"tailrace/internal/event"
	"tailrace/internal/extjson"
	"tailrace/pipeline/encode"
)

// Formats has the encoders that a group's members have used on each collection's changes, so that later changes can be
// encoded early, on other goroutines. A body that nobody wants, or a missing one, costs only time.
type Formats struct {
	mu           sync.RWMutex
	byCollection map[event.Namespace][]encode.Encoder
}

func (f *Formats) add(ns event.Namespace, encoder encode.Encoder) {
	const maxCollections = 20_000 // short-lived collections would fill it without end
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.byCollection == nil || len(f.byCollection) >= maxCollections {
		f.byCollection = map[event.Namespace][]encode.Encoder{}
	}
	if !slices.Contains(f.byCollection[ns], encoder) {
		f.byCollection[ns] = append(slices.Clip(f.byCollection[ns]), encoder)
	}
}

func (f *Formats) of(ns event.Namespace) []encode.Encoder {
	f.mu.RLock()
	defer f.mu.RUnlock()
	return f.byCollection[ns]
}

// EarlyBodies is the bodies of some changes, in their order. Its memory is used again.
type EarlyBodies struct {
	bodies []earlyBody
	// taken counts those whose changes have had their turn.
	taken  int
	memory []byte
	writer extjson.Writer
}

type earlyBody struct {
	change  *event.Change
	encoder encode.Encoder
	body    []byte
}

// maxEarlyBytes bounds them, as a body can be fifteen times its BSON.
const maxEarlyBytes = 4 * slabSize

// Clear forgets the bodies.
func (e *EarlyBodies) Clear() {
	clear(e.bodies)
	e.bodies = e.bodies[:0]
	e.taken = 0
	e.memory = e.memory[:0]
	if cap(e.memory) > 2*maxEarlyBytes {
		e.memory = nil
	}
}

// Encode adds a change's bodies. It passes over whatever Output.Add would encode otherwise, or not at all.
func (e *EarlyBodies) Encode(change *event.Change, formats *Formats) {
	if change.Document == 0 || change.Transaction != "" || isLarge(change) {
		return
	}
	for _, encoder := range formats.of(change.Namespace) {
		hasNoBody := encoder.Traits().DocumentAlone && (change.Op.Removes() || encode.DocumentOf(change).Type == 0)
		if hasNoBody || len(e.memory) >= maxEarlyBytes {
			continue
		}
		e.memory = slices.Grow(e.memory, likelySize(change))
		space := e.memory[len(e.memory):]
		e.writer = extjson.Appending(space)
		encoder.WriteBody(&e.writer, change)
		// Output.Add meets a failure again, and reports it.
		if body, err := e.writer.Finish(); err == nil {
			start := len(e.memory)
			if len(body) > 0 && &body[0] == &space[:1][0] {
				e.memory = e.memory[:start+len(body)]
			} else {
				e.memory = append(e.memory, body...)
			}
			e.bodies = append(e.bodies, earlyBody{change: change, encoder: encoder, body: e.memory[start:]})
		}
	}
}

// take returns a change's bodies. It must be called for each change in turn.
func (e *EarlyBodies) take(change *event.Change) []earlyBody {
	first := e.taken
	for e.taken < len(e.bodies) && e.bodies[e.taken].change == change {
		e.taken++
	}
	return e.bodies[first:e.taken]
}

// Formats returns the encoders that the members have used. The result may be used on any goroutine.
func (g *Group) Formats() *Formats { return &g.bodies.formats }

// Offer lets the members use the early bodies of the change that they are about to be given, until the next Offer.
func (g *Group) Offer(change *event.Change, from *EarlyBodies) { g.bodies.early = from.take(change) }

// EndOffers comes before the memory of early bodies is used again.
func (g *Group) EndOffers() { g.bodies.early = nil }
