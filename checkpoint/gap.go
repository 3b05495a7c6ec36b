package checkpoint

import (
	"maps"
	"slices"
	"time"

	"tailrace/internal/event"
	"tailrace/internal/preflight"
	"tailrace/internal/rules"
)

// Reason is why there is a gap, or why a snapshot is made.
type Reason string

// The reasons for a gap.
const (
	HistoryLost        Reason = "history_lost"
	SourceChanged      Reason = "source_changed"
	SinkLost           Reason = "sink_lost"
	ImageMissing       Reason = "image_missing"
	CollectionReplaced Reason = "collection_replaced"
	EventTooLarge      Reason = "event_too_large"
	Reset              Reason = "reset"
	Skipped            Reason = "skipped"
	KeyChanged         Reason = "key_changed"
	LookupMissed       Reason = "lookup_missed"
)

// GapReasons returns every reason that a gap can have.
func GapReasons() []Reason {
	return []Reason{
		HistoryLost, SourceChanged, SinkLost, ImageMissing, CollectionReplaced, EventTooLarge, Reset, Skipped,
		KeyChanged, LookupMissed,
	}
}

// OfOneEvent reports whether gaps of this reason come from single events.
func (r Reason) OfOneEvent() bool {
	return !slices.Contains([]Reason{HistoryLost, SourceChanged, SinkLost, Reset}, r)
}

// These keep the record small.
const (
	maxOpenGaps      = 64
	maxResolvedGaps  = 20
	maxGapNamespaces = 100
	maxGapKeys       = 20
	maxGapKeyBytes   = 200
)

// Gap is changes that consumers did not get, or not whole.
type Gap struct {
	ID     string `json:"id"`
	Reason Reason `json:"reason"`
	// Sinks is set if the other sinks lack nothing.
	Sinks SinkSet `json:"sink,omitempty"`
	// Namespaces are names, or patterns where names would be too many. Unrepaired is those still to be copied.
	Namespaces []string   `json:"namespaces"`
	Unrepaired []string   `json:"open,omitempty"`
	From       event.Time `json:"from"`
	To         event.Time `json:"to"`
	// ListedAt is about when Namespaces was read from the catalog, or zero if it was not.
	ListedAt event.Time `json:"listed,omitempty"`
	// A collection that the gap could not name gets its marker late, just before its drop or rename. ToldBefore has,
	// for each sink, the id of the last such event, so that reading that event again does not repeat the marker.
	ToldBefore map[string]string `json:"toldBefore,omitempty"`
	// Keys are redacted documentKeys in JSON. MoreKeys says that they are not all.
	Keys     []string `json:"keys,omitempty"`
	MoreKeys bool     `json:"moreKeys,omitempty"`
	// RepairableFrom is the earliest position at which a snapshot that repairs the gap can begin. An earlier one shows
	// the documents as they were before the changes that are missing.
	RepairableFrom event.Position `json:"past"`
	// CopiedTo has, for some of Unrepaired, the sinks that have had their copy.
	CopiedTo map[string][]string `json:"copiedTo,omitempty"`
	// Unannounced says that its marker is still to be made, for the sinks that are not among Told.
	Unannounced bool      `json:"due,omitempty"`
	Told        []string  `json:"told,omitempty"`
	Recorded    time.Time `json:"recorded"`
	Resolved    time.Time `json:"resolved,omitzero"`
	Resolution  string    `json:"resolution,omitempty"`
}

// IsOpen reports whether the gap still needs repair.
func (g Gap) IsOpen() bool { return g.Resolved.IsZero() }

// MayHaveOverlooked reports whether a collection that is dropped or renamed at a position may have lost changes in the
// gap, and been gone by the time that the gap's collections were listed.
func (g Gap) MayHaveOverlooked(ns event.Namespace, goneAt event.Position) bool {
	const longestListing = time.Minute
	inTime := g.From <= goneAt.Time && goneAt.Time.Wall().Before(g.ListedAt.Wall().Add(longestListing))
	return inTime && g.RepairableFrom.Generation == goneAt.Generation && !slices.Contains(g.Namespaces, ns.String())
}

// NoteToldBefore sets ToldBefore for a sink.
func (g *Gap) NoteToldBefore(sink, eventID string) {
	told := map[string]string{}
	maps.Copy(told, g.ToldBefore)
	told[sink] = eventID
	g.ToldBefore = told
}

// RepairCommand returns the command that repairs an open gap.
func (g Gap) RepairCommand() string { return SnapshotCommand(g.Unrepaired, g.Sinks) }

// SnapshotCommand returns the command that copies the namespaces to some sinks.
func SnapshotCommand(namespaces []string, sinks SinkSet) string {
	words := append([]string{"tailrace", "snapshot"}, namespaces...)
	for _, name := range sinks {
		words = append(words, "--sink", name)
	}
	return preflight.Command(words...)
}

// AddKey notes a document that the gap concerns, if there is room. The key is empty if it cannot be shown.
func (g *Gap) AddKey(key string) {
	switch {
	case slices.Contains(g.Keys, key):
	case key != "" && len(g.Keys) < maxGapKeys && len(key) <= maxGapKeyBytes:
		g.Keys = append(slices.Clip(g.Keys), key)
	default:
		g.MoreKeys = true
	}
}

// Merge widens the gap to take in another.
func (g *Gap) Merge(other Gap) {
	g.From = min(g.From, other.From)
	g.To = max(g.To, other.To)
	g.ListedAt = max(g.ListedAt, other.ListedAt)
	g.RepairableFrom = event.Later(g.RepairableFrom, other.RepairableFrom)
	if other.Unannounced || !g.Sinks.contains(other.Sinks) {
		g.Unannounced = true
		g.Told = nil
	}
	g.Sinks = g.Sinks.union(other.Sinks)
	g.CopiedTo = maps.Clone(g.CopiedTo)
	maps.DeleteFunc(g.CopiedTo, func(name string, _ []string) bool {
		return rules.Selection{Include: other.Namespaces}.Touches(rules.PatternOf(name))
	})
	g.Namespaces = union(g.Namespaces, other.Namespaces)
	g.Unrepaired = union(g.Unrepaired, other.Namespaces)
	g.MoreKeys = g.MoreKeys || other.MoreKeys
	for _, key := range other.Keys {
		g.AddKey(key)
	}
}

// union adds the names that no pattern contains yet.
func union(patterns, more []string) []string {
	for _, name := range more {
		contains := func(pattern string) bool { return rules.PatternOf(pattern).Contains(rules.PatternOf(name)) }
		if !slices.ContainsFunc(patterns, contains) {
			patterns = append(slices.Clip(patterns), name)
		}
	}
	return patterns
}

// Resolve closes the gap.
func (g *Gap) Resolve(how string) {
	g.Unrepaired = nil
	g.CopiedTo = nil
	g.Resolved = time.Now().UTC()
	g.Resolution = how
}

// sameCause reports whether both have one reason, for the same sinks.
func (g Gap) sameCause(other Gap) bool {
	return g.Reason == other.Reason && slices.Equal(g.Sinks, other.Sinks)
}

// canTakeIn reports whether another gap is a repeat of this one. Gaps of single events are kept by collection.
func (g Gap) canTakeIn(other Gap) bool {
	hasItsNamespaces := len(union(g.Namespaces, other.Namespaces)) == len(g.Namespaces)
	return g.sameCause(other) && (hasItsNamespaces || !g.Reason.OfOneEvent())
}

// hasEvent reports whether another gap comes from a single event that this one already records.
func (g Gap) hasEvent(other Gap) bool {
	if g.Sinks.contains(other.Sinks) {
		other.Sinks = g.Sinks // the event is being read again for some of the sinks
	}
	isNew := func(key string) bool { return !slices.Contains(g.Keys, key) }
	if other.Reason == Skipped && slices.ContainsFunc(other.Keys, isNew) {
		return false // it is another event of the same transaction
	}
	inRange := g.From <= other.From && g.RepairableFrom.Compare(other.RepairableFrom) >= 0
	return other.Reason.OfOneEvent() && inRange && g.canTakeIn(other)
}
