package pipeline

import (
	"log/slog"
	"slices"
	"sync"
	"time"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"tailrace/checkpoint"
	"tailrace/internal/event"
	"tailrace/internal/rawbson"
	"tailrace/internal/rules"
	"tailrace/internal/sensitive"
)

// exposures is the fields that were seen to be published although they look sensitive.
type exposures struct {
	log *slog.Logger

	mu sync.Mutex
	// standing has those that were seen under the present rules, and logged all that this process has named.
	standing []string
	logged   map[string]bool
}

func (e *exposures) add(ns event.Namespace, found sensitive.Finding) {
	const most = 1000
	name := ns.String() + ": " + found.Path
	e.mu.Lock()
	defer e.mu.Unlock()
	if len(e.standing) < most && !slices.Contains(e.standing, name) {
		e.standing = append(e.standing, name)
	}
	if len(e.logged) < most && !e.logged[name] {
		e.logged[name] = true
		e.log.Warn("a field looks sensitive, and is published as it is",
			"namespace", ns.String(), "field", found.Path, "may_be", string(found.Kind), "fix", sensitive.Advice)
	}
}

// forget starts the count over after a reload, whose rules may hide the fields that were seen.
func (e *exposures) forget() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.standing = nil
}

func (e *exposures) report() checkpoint.SensitiveFields {
	const shown = 10
	e.mu.Lock()
	defer e.mu.Unlock()
	return checkpoint.SensitiveFields{
		Count: len(e.standing),
		First: slices.Clone(e.standing[:min(len(e.standing), shown)]),
	}
}

// The lookout may use one part in lookoutShare of the dispatcher's time, and save up to lookoutSavings of that.
const (
	lookoutShare   = 500
	lookoutSavings = 20 * time.Millisecond
)

// lookout examines a session's documents for exposures: all of them on a quiet stream, and a sample on a busy one. It
// belongs to the dispatcher's goroutine.
type lookout struct {
	exposures *exposures
	views     []*rules.View
	finders   map[event.Namespace][]*sensitive.Finder
	// fields counts the paths that the finders remember.
	fields int

	budget     time.Duration
	refilledAt time.Time
}

// refill is called once for each batch, so that a change which is not examined costs no look at the clock.
func (l *lookout) refill() {
	now := time.Now()
	l.budget = min(l.budget+now.Sub(l.refilledAt)/lookoutShare, lookoutSavings)
	l.refilledAt = now
}

// examine takes a change or a row that has passed the shared rules.
func (l *lookout) examine(change *event.Change) {
	if l.budget <= 0 || change.Op.WholeCollection() || change.Op.Removes() {
		return
	}
	started := time.Now()
	_, document, _ := rawbson.Cut(change.Fields, "fullDocument")
	if document.Type != bsoncore.TypeEmbeddedDocument {
		_, description, _ := rawbson.Cut(change.Fields, "updateDescription")
		document = rawbson.At(description, "updatedFields")
	}
	for _, finder := range l.findersOf(change.Namespace) {
		before := finder.Fields()
		for _, found := range finder.Examine(document) {
			l.exposures.add(change.Namespace, found)
		}
		l.fields += finder.Fields() - before
	}
	l.budget -= time.Since(started)
}

// findersOf returns one for each sink that gets a collection, or just one if some sink hides nothing of its own.
func (l *lookout) findersOf(ns event.Namespace) []*sensitive.Finder {
	const maxCollections, maxFields = 2000, 20_000
	if l.finders == nil || len(l.finders) > maxCollections || l.fields > maxFields {
		l.finders = map[event.Namespace][]*sensitive.Finder{}
		l.fields = 0
	}
	finders, known := l.finders[ns]
	if known {
		return finders
	}
	for _, view := range l.views {
		if !view.Selects(ns) {
			continue
		}
		if view.OwnRedaction(ns).Empty() {
			finders = []*sensitive.Finder{sensitive.NewFinder(view, ns)}
			break
		}
		finders = append(finders, sensitive.NewFinder(view, ns))
	}
	l.finders[ns] = finders
	return finders
}
