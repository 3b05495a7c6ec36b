package realtime

import (
	"context"
	"slices"
	"time"

	"golang.org/x/sync/semaphore"

	"tailrace/internal/event"
	"tailrace/internal/message"
	"tailrace/internal/read"
	"tailrace/internal/retry"
	"tailrace/internal/rules"
)

// hub hands each live event of a sink's history to the streams that it concerns. A feed gives it the events.
type hub struct {
	subscription
	*engine
	// recalling is held by the one client that is reading past revocations.
	recalling *semaphore.Weighted

	// The subscription's mu guards these.
	index       index
	owners      owners
	revocations revocations
	bySubject   map[subject]map[*stream]struct{}
}

func (e *engine) newHub() *hub {
	return &hub{
		subscription: newSubscription(),
		engine:       e,
		recalling:    semaphore.NewWeighted(1),
		index:        index{},
		revocations:  revocations{changed: map[subject]revocation{}, keep: e.Remember, assumedLife: e.Remember},
		bySubject:    map[subject]map[*stream]struct{}{},
	}
}

func (e *engine) startHub(ctx context.Context, report func(error)) *hub {
	h := e.newHub()
	filter := historyOf(slices.Concat(e.Collections, e.revokingCollections()))
	go (&feed{broker: e.History, filter: filter, to: h, log: e.server.log, report: report}).run(ctx)
	go h.keepHouse(ctx)
	return h
}

// keepHouse does what is due by the clock, until ctx ends.
func (h *hub) keepHouse(ctx context.Context) {
	for retry.Sleep(ctx, time.Until(time.Now().Truncate(blindInterval).Add(blindInterval))) {
		h.resetBlindViews()
		h.mu.Lock()
		h.revocations.expire(time.Now())
		h.mu.Unlock()
	}
}

func (h *hub) canResume(extents read.Extents) bool { return extents.HoldAllAfter(h.position()) }

func (h *hub) connect(log read.Log, extents read.Extents, skip bool) read.Place {
	h.mu.Lock()
	defer h.mu.Unlock()
	hasMissed := skip && h.at != nil
	h.attach(log, extents, skip)
	if !hasMissed {
		return h.at.Clone()
	}
	// What was missed may have revoked anyone.
	for rule := range h.Revokers {
		h.revoke(subject{rule: rule}, revocation{removed: time.Now()}, time.Now())
	}
	h.owners = owners{}
	for s := range h.streams {
		s.after = nil
		if !s.isInitial {
			h.reset(s, reasonExpired)
		}
	}
	return h.at.Clone()
}

// reset tells a stream to load all its collections again. mu must be held.
func (h *hub) reset(s *stream, reason string) {
	h.server.metrics.countReset(reason)
	id := h.idFor(s, nil)
	s.push(id, resetFrame(id, reason), nil)
}

// resetConcerned resets the streams that an unnamed gap may concern. mu must be held.
func (h *hub) resetConcerned(at read.Point, gap *occurrence) {
	for s := range h.streams {
		if !s.isInitial && !s.after.Has(at) && gap.concernsStream(s) {
			h.reset(s, string(event.Gap))
		}
	}
}

// idFor returns the id for a stream's next frame. ids, unless it is nil, has those that were made for the same event.
// mu must be held.
func (h *hub) idFor(s *stream, ids map[string]string) string {
	if s.after != nil && h.at.Covers(s.after) {
		s.after = nil
	}
	id, made := ids[s.topicsKey]
	if !made || s.after != nil {
		place := h.at.Only(s.topics)
		place.Join(s.after)
		id = h.idOf(place)
	}
	if ids != nil && s.after == nil {
		ids[s.topicsKey] = id
	}
	return id
}

// dispatch queues a live event for its streams. A revocation comes first, so a stream that it ends is not told of it.
func (h *hub) dispatch(at read.Point, m message.Message) {
	o := newOccurrence(m)
	h.server.metrics.noteLag(m)
	h.mu.Lock()
	defer h.mu.Unlock()
	h.applyRevocation(o)
	h.at.Move(at)
	if o.PrecedesChange() && o.Left != nil {
		return // the change that follows speaks for both; see kindFor
	}
	var document uint64
	if o.evidence != nil {
		document = hashOf(m.Namespace.String(), o.key())
		o.evidence.remembered = h.owners.take(document)
	} else {
		h.owners = owners{} // it may hide that a document has changed hands
	}
	if o.unnamed != nil {
		h.resetConcerned(at, o)
		return
	}
	owner := allowedKeys{}
	ids := map[string]string{}
	candidates := h.index.candidates(m.Namespace, o.evidence, before, after)
	h.server.metrics.checked.Add(float64(len(candidates)))
	for v := range candidates {
		kind := h.kindOf(o, v)
		if kind == "" {
			continue
		}
		o.noteOwner(v, owner)
		if !v.stream.after.Has(at) {
			h.send(v, o, kind, ids)
		}
	}
	if len(owner) > 0 {
		h.owners.remember(document, owner)
	}
}

// kindOf says what a view is told of a message, or "" if nothing.
func (e *engine) kindOf(o *occurrence, v *view) string {
	kind := o.kindFor(v)
	// A document that has changed hands may have been in anyone's view before.
	hasUnknownPast := kind != "" && o.evidence != nil && v.granted(o.evidence, before) == unknown
	if (kind == kindUnattributed || hasUnknownPast || o.mayMoveUnseen(v)) && !o.isUnattributed {
		o.isUnattributed = true
		e.server.noteUnattributed(v.ns)
	}
	if kind == kindUnattributed {
		return ""
	}
	return kind
}

// mayMoveUnseen reports whether a change may write a path of a view's grant, and does not show what was there. What is
// remembered cannot settle that, as it may be from a lookup that already had this change.
func (o *occurrence) mayMoveUnseen(v *view) bool {
	e := o.evidence
	if e == nil || e.Before != nil || !e.exists(before) || !e.exists(after) {
		return false
	}
	for path := range v.grant {
		if !rules.IsInID(path) && e.left[path] == "" && e.EffectOn(path) != message.Untouched {
			return true
		}
	}
	return false
}

// noteOwner adds what a document now has at the paths of a view's grant, unless its events have pre-images anyway.
func (o *occurrence) noteOwner(v *view, owner allowedKeys) {
	e := o.evidence
	if e == nil || e.Before != nil || !e.exists(after) {
		return
	}
	for path := range v.grant {
		if _, noted := owner[path]; noted {
			continue
		}
		if keys, known := e.keysOn(after, path); known {
			owner[path] = keys
		} else if keys, remembered := e.remembered[path]; remembered && e.EffectOn(path) == message.Untouched {
			owner[path] = keys
		}
	}
}

func (h *hub) send(v *view, o *occurrence, kind string, ids map[string]string) {
	var resets *view
	if kind == kindReset {
		resets = v
		h.server.metrics.resets.WithLabelValues(o.resetReason()).Inc()
	}
	h.server.metrics.events.WithLabelValues(kind).Inc()
	id := h.idFor(v.stream, ids)
	v.stream.push(id, o.frame(id, kind), resets)
}

// join adds a stream whose client has seen everything up to a place, and returns the place after which it gets live
// events. The client must replay what lies between the two.
func (h *hub) join(s *stream, seen read.Place) read.Place {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.streams[s] = struct{}{}
	s.after = seen // the client may come from an instance that is further on
	if !s.isInitial {
		for _, v := range s.views {
			h.index.add(v)
		}
	}
	for _, who := range s.token.subjects {
		if h.bySubject[who] == nil {
			h.bySubject[who] = map[*stream]struct{}{}
		}
		h.bySubject[who][s] = struct{}{}
	}
	// The token may have been revoked since the request was let in.
	if h.revocations.refuse(s.token) {
		s.end(reasonRevoked)
	}
	if h.log == nil {
		s.push("", brokerIsAway, nil)
	}
	return h.at.Only(s.topics)
}

func (h *hub) leave(s *stream) {
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.streams, s)
	if !s.isInitial {
		for _, v := range s.views {
			h.index.remove(v)
		}
	}
	for _, who := range s.token.subjects {
		delete(h.bySubject[who], s)
		if len(h.bySubject[who]) == 0 {
			delete(h.bySubject, who)
		}
	}
}

// heartbeat goes through the stream's queue, so that its id passes no event that waits there.
func (h *hub) heartbeat(s *stream) {
	h.mu.Lock()
	defer h.mu.Unlock()
	id := h.idFor(s, nil)
	s.push(id, heartbeat(id), nil)
}
