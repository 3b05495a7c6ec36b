package message

import (
	"encoding/json"
	"slices"

	"tailrace/consumer"
	"tailrace/internal/event"
	"tailrace/internal/rules"
)

// UnnamedGap is a gap whose body names no collection.
type UnnamedGap struct {
	// Patterns has the collections that it may concern. With none, it may concern any.
	Patterns []string `json:"patterns"`
	// Except has collections that get a message of their own for the same gap.
	Except []string `json:"except"`
}

// UnnamedGap returns the message's gap if that names no collection, and nil for any other message.
func (m Message) UnnamedGap() *UnnamedGap {
	if m.Op != event.Gap {
		return nil
	}
	change, err := m.Decode()
	if err != nil || change.Namespace != (consumer.Namespace{}) {
		return nil
	}
	var gap UnnamedGap
	if json.Unmarshal(change.JSON, &gap) != nil {
		return &UnnamedGap{}
	}
	return &gap
}

// Concerns reports whether the gap may have taken changes from a pattern's collections. A collection in Except does
// not count, as its own message tells of the gap.
func (g UnnamedGap) Concerns(p rules.Pattern) bool {
	mayHave := len(g.Patterns) == 0 || slices.ContainsFunc(rules.PatternsOf(g.Patterns), p.Overlaps)
	return mayHave && !slices.Contains(g.Except, p.String())
}
