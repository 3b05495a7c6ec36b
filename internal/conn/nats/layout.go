package nats

import (
	"encoding/json"
	"slices"

	"tailrace/internal/rules"
	"tailrace/internal/wire"
)

// LayoutKey is in the metadata of a stream whose subjects come from templates, and holds its Layout.
const LayoutKey = "tailrace.layout"

// Layout says under which subjects a pipeline publishes. The pipeline stores it before it does, so a reader can select
// by subject and still miss nothing when the templates change.
type Layout struct {
	// After is a sequence of the stream. The layout holds for the messages that follow it.
	After    uint64                  `json:"after"`
	Subjects []Choice[wire.Template] `json:"subjects"`
	// Partitions has the number of values of {partition}. It is empty if a document can move between them.
	Partitions []Choice[int] `json:"partitions,omitempty"`
}

// Choice is a value for some collections. In a list, the first that matches counts.
type Choice[T comparable] struct {
	Collections string `json:"collections"`
	Value       T      `json:"value"`
}

// ChoicesOf lists a setting's choices, with its default as the last.
func ChoicesOf[T comparable](setting rules.Setting[T]) (choices []Choice[T]) {
	for _, choice := range setting.Choices {
		choices = append(choices, Choice[T]{Collections: choice.Pattern.String(), Value: choice.Value})
	}
	return append(choices, Choice[T]{Collections: "*.*", Value: setting.Default})
}

// ParseLayout reads what String wrote. For any other text it returns the zero Layout, which knows no subject.
func ParseLayout(text string) (layout Layout) {
	if json.Unmarshal([]byte(text), &layout) != nil {
		return Layout{}
	}
	return layout
}

func (l Layout) String() string {
	text, _ := json.Marshal(l) // it has only plain fields
	return string(text)
}

// SameSubjects reports whether both put every message under the same subject.
func (l Layout) SameSubjects(other Layout) bool {
	return slices.Equal(l.Subjects, other.Subjects) && slices.Equal(l.Partitions, other.Partitions)
}

// SubjectOf returns the template of some collections, if they all have the same.
func (l Layout) SubjectOf(collections rules.Pattern) (wire.Template, bool) {
	return common(l.Subjects, collections)
}

// PartitionsOf returns the number of partitions of some collections, if they all have the same.
func (l Layout) PartitionsOf(collections rules.Pattern) (int, bool) {
	return common(l.Partitions, collections)
}

func common[T comparable](choices []Choice[T], collections rules.Pattern) (value T, found bool) {
	for _, choice := range choices {
		pattern := rules.PatternOf(choice.Collections)
		if !pattern.Overlaps(collections) {
			continue
		}
		if found && choice.Value != value {
			return value, false
		}
		value, found = choice.Value, true
		if pattern.Contains(collections) {
			break
		}
	}
	return value, found
}
