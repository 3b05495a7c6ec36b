package checkpoint

import (
	"slices"
	"time"

	"tailrace/internal/rules"
)

// StaleHashes says that a sink's consumers hold hashes from an earlier redaction key, which join with no new ones. No
// change is missing, so it is no gap. It lasts until whole copies have replaced those hashes, or a person dismisses it.
type StaleHashes struct {
	ID    string    `json:"id"`
	Since time.Time `json:"since"`
	// Namespaces has the patterns that are still to be copied.
	Namespaces []string `json:"namespaces"`
}

func (s StaleHashes) equal(other StaleHashes) bool {
	return s.ID == other.ID && slices.Equal(s.Namespaces, other.Namespaces)
}

// keeping returns what is left with only some of the namespaces.
func (s StaleHashes) keeping(keeps func(name string) bool) StaleHashes {
	s.Namespaces = slices.DeleteFunc(slices.Clone(s.Namespaces), func(name string) bool { return !keeps(name) })
	if len(s.Namespaces) == 0 {
		return StaleHashes{}
	}
	return s
}

// staleHashesUnder returns a sink's stale hashes once a view is in force. If the key has changed, its running copies
// begin again. So any copy that ends whole from then on has hashes of the new key alone.
func (r *Record) staleHashesUnder(sink string, now View) StaleHashes {
	before := r.Views[sink]
	hadHashes := before.Hashed != nil || !before.Filters.Known // format 2 did not say
	if before.HashKey == "" || before.HashKey == now.HashKey || !hadHashes || now.Hashed == nil {
		return before.Stale.keeping(func(name string) bool {
			return rules.Selection{Include: now.Hashed}.Touches(rules.PatternOf(name))
		})
	}
	r.RestartSnapshots([]string{sink})
	return StaleHashes{ID: NewID(), Since: time.Now().UTC(), Namespaces: now.Hashed}
}

// RehashCommand returns the command that brings a sink's consumers in step with the key.
func (r *Record) RehashCommand(sink string) string {
	return SnapshotCommand(r.Views[sink].Stale.Namespaces, r.SetOf([]string{sink}))
}

func (r *Record) refreshHashes(by WholeCopy) {
	for _, sink := range by.Sinks.Among(r.SinkNames()) {
		if view := r.Views[sink]; view.Stale.Namespaces != nil {
			view.Stale = view.Stale.keeping(func(name string) bool { return !by.Has(rules.PatternOf(name)) })
			r.Views[sink] = view
		}
	}
}

// DismissStaleHashes reports whether there were any with an id.
func (r *Record) DismissStaleHashes(id string) bool {
	for sink, view := range r.Views {
		if id != "" && view.Stale.ID == id {
			view.Stale = StaleHashes{}
			r.Views[sink] = view
			return true
		}
	}
	return false
}
