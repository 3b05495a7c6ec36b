package snapshot

import (
	"container/list"
	"slices"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"tailrace/internal/event"
	"tailrace/pipeline/transform"
)

// Doubts is the documents whose state the stream has left in doubt, oldest first, within a number of bytes. It does no
// I/O.
//
// It lives only in memory. The record has the time of the oldest, and after a crash the cursor starts there, although
// the sinks are further on. The same events then raise the doubts again. So they cost the record one number, and no
// write of their own, however many there are.
type Doubts struct {
	capacity, size int
	order          list.List // of *doubt
	byKey          map[doubtKey]*list.Element
}

type doubtKey struct {
	namespace event.Namespace
	key       string
}

// doubt is a transform.Doubt with the event that raised it.
type doubt struct {
	doubtKey
	document        uint64
	raisedAt, until event.Time
	mayBeGone       bool
	match           transform.MatchOutcome
}

func (d *doubt) size() int {
	const overhead = 256
	return overhead + len(d.key)
}

func (d *doubt) id() bsoncore.Value { return bsoncore.Document(d.key).Lookup("_id") }

// NewDoubts returns an empty set that holds at most capacity bytes.
func NewDoubts(capacity int) *Doubts {
	return &Doubts{capacity: capacity, byKey: map[doubtKey]*list.Element{}}
}

// Observe removes the doubts that an event settles, and adds the one that it raises. It reports false if there is no
// room for that.
func (s *Doubts) Observe(result *transform.Result) bool {
	change := &result.Change
	switch {
	case s.order.Len() == 0:
	case change.Op == event.Drop || change.Op == event.Rename:
		s.removeCollections(change.Namespace, change.RenamedTo)
	case result.Settles:
		s.remove(doubtKey{change.Namespace, string(result.Key)})
		s.remove(doubtKey{change.Namespace, string(transform.KeyOf(result.Key.Lookup("_id")))})
	}
	if result.Doubt == nil {
		return true
	}
	raised := &doubt{
		doubtKey:  doubtKey{change.Namespace, string(result.Doubt.Key)},
		document:  change.Document,
		raisedAt:  change.Position.Time,
		until:     result.Doubt.Until,
		mayBeGone: result.Doubt.MayBeGone,
		match:     result.Doubt.Match,
	}
	if element, open := s.byKey[raised.doubtKey]; open {
		earlier := doubtIn(element)
		earlier.mayBeGone = earlier.mayBeGone || raised.mayBeGone
		earlier.match = max(earlier.match, raised.match)
		return true
	}
	if s.size+raised.size() > s.capacity {
		return false
	}
	s.size += raised.size()
	s.byKey[raised.doubtKey] = s.order.PushBack(raised)
	return true
}

func doubtIn(element *list.Element) *doubt {
	d, _ := element.Value.(*doubt)
	return d
}

func (s *Doubts) remove(key doubtKey) {
	if element, open := s.byKey[key]; open {
		s.size -= doubtIn(element).size()
		s.order.Remove(element)
		delete(s.byKey, key)
	}
}

func (s *Doubts) removeCollections(names ...event.Namespace) {
	for key := range s.byKey {
		if slices.Contains(names, key.namespace) {
			s.remove(key)
		}
	}
}

// Oldest returns the time of the first event whose doubt is open. If none is, it returns its argument.
func (s *Doubts) Oldest(otherwise event.Time) event.Time {
	if s.order.Len() == 0 {
		return otherwise
	}
	return doubtIn(s.order.Front()).raisedAt
}

// crowded says that doubts can no longer wait for the stream to settle them.
func (s *Doubts) crowded() bool { return s.size > s.capacity/2 }

// due returns up to most doubts whose documents can be read as of the watermark, in one request.
//
// A doubt waits until the stream has passed the time of its lookup, as the usual reason for it is a delete that is yet
// to come. That only saves work: a row that is read as of the watermark is right whenever it is read.
func (s *Doubts) due(watermark *Watermark, most int) (due []*doubt) {
	const maxKeyBytes = 1 << 20
	if s.order.Len() == 0 || !watermark.caughtUp() {
		return nil
	}
	first := doubtIn(s.order.Front())
	if watermark.allMayHaveChanged(first.namespace) {
		return nil
	}
	changed := watermark.changedDocuments()
	keyBytes := 0
	for element := s.order.Front(); element != nil; element = element.Next() {
		d := doubtIn(element)
		waits := d.until >= watermark.Position().Time && !s.crowded()
		if waits || len(due) == most || keyBytes > maxKeyBytes {
			break
		}
		if d.namespace == first.namespace && d.match == first.match && !changed[d.document] {
			due = append(due, d)
			keyBytes += len(d.key)
		}
	}
	return due
}
