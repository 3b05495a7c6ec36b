package realtime

import (
	"maps"
	"slices"
	"sync"
	"time"

	"tailrace/internal/event"
	"tailrace/internal/read"
)

// Without a pre-image, nothing may show whose document a delete or a replace was. To reset every client then would tell
// each tenant when the others write, and to tell nobody would leave one with a document that is gone. So such a change
// makes its collection blind for a while, and the restricted views of a blind collection are reset by the clock.
const (
	blindFor      = time.Hour
	blindInterval = 5 * time.Minute
)

// blindMark ends each id while a collection is blind. A client that resumes from such an id is reset at once, as it may
// have missed the clock's reset, or have come to an instance that knows of none.
const blindMark = "~"

func (e *engine) idOf(place read.Place) string {
	if e.server.blind.hasAny() {
		return idOf(place) + blindMark
	}
	return idOf(place)
}

// blindness has the time of each collection's last change that could not be attributed. It is safe for concurrent use.
type blindness struct {
	mu   sync.Mutex
	last map[event.Namespace]time.Time
}

// note reports whether the collection has just become blind.
func (b *blindness) note(ns event.Namespace) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	wasBlind := time.Since(b.last[ns]) < blindFor
	b.last[ns] = time.Now()
	return !wasBlind
}

func (b *blindness) hasAny() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return len(b.last) > 0
}

func (b *blindness) collections() []event.Namespace {
	b.mu.Lock()
	defer b.mu.Unlock()
	maps.DeleteFunc(b.last, func(_ event.Namespace, at time.Time) bool { return time.Since(at) >= blindFor })
	return slices.Collect(maps.Keys(b.last))
}

func (s *Server) noteUnattributed(ns event.Namespace) {
	s.metrics.unattributed.Inc()
	if s.blind.note(ns) {
		s.log.Error("a change does not show whose document it was, so clients learn of it only at the next timed reset",
			"collection", ns.String(), "every", blindInterval.String(),
			"fix", `set full_document_before_change = "whenAvailable", and run: tailrace provision`)
	}
}

func (h *hub) resetBlindViews() {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, ns := range h.server.blind.collections() {
		for v := range h.index.candidates(ns, nil) {
			if v.isRestricted() {
				h.server.metrics.countReset(reasonImageMissing)
				reset := payload{Collection: ns.String(), Reason: reasonImageMissing}
				id := h.idFor(v.stream, nil)
				v.stream.push(id, frame(id, kindReset, reset), v)
			}
		}
	}
}
