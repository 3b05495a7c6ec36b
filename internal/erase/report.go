package erase

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"tailrace/internal/logging"
)

// Report is what was found of a document, and what becomes of it. It does not have the id.
type Report struct {
	Namespace string    `json:"namespace"`
	Findings  []Finding `json:"findings"`
	Warnings  []string  `json:"warnings"`
	// Done is false in a plan.
	Done bool `json:"done"`
	// Incomplete says that some messages could not be told from other documents'.
	Incomplete bool `json:"incomplete"`
}

// What is a kind of thing that holds a document.
type What string

// The kinds.
const (
	Messages    What = "messages"
	LargeBodies What = "large bodies"
	DeadLetters What = "dead letters"
)

// Finding is what one stream, bucket or topic has of the document.
type Finding struct {
	Sink  string `json:"sink"`
	Where string `json:"where"`
	What  What   `json:"what"`
	Count int    `json:"count"`
	// Tombstones counts those to be written.
	Tombstones int `json:"tombstones,omitempty"`
	// Remains says until when the broker keeps them. It is empty if they are removed at once.
	Remains string `json:"remains,omitempty"`
	// GoneBy is zero unless the broker's settings give a time.
	GoneBy time.Time `json:"goneBy,omitzero"`
}

func (r *Report) warn(format string, args ...any) {
	r.Warnings = append(r.Warnings, fmt.Sprintf(format, args...))
}

// HasWork reports whether anything can be removed.
func (r Report) HasWork() bool {
	return slices.ContainsFunc(r.Findings, func(f Finding) bool { return f.Remains == "" || f.Tombstones > 0 })
}

// Text is the report for a person.
func (r Report) Text() string {
	var lines []string
	removed, tombstones := "to be removed", "to be written"
	if r.Done {
		removed, tombstones = "removed", "written"
	}
	for _, f := range r.Findings {
		line := fmt.Sprintf("%s, %s: %s: %d, ", f.Sink, f.Where, f.What, f.Count)
		switch {
		case f.Remains == "":
			line += removed + "."
		case f.Tombstones > 0:
			line += fmt.Sprintf("which remain %s. Tombstones %s: %d.", f.Remains, tombstones, f.Tombstones)
		default:
			line += "which remain " + f.Remains + "."
		}
		lines = append(lines, line)
	}
	if len(lines) == 0 {
		lines = append(lines, "No sink has such a message.")
	}
	for _, warning := range r.Warnings {
		lines = append(lines, "warning: "+warning)
	}
	for i := range lines {
		lines[i] = logging.Printable(lines[i])
	}
	return strings.Join(lines, "\n") + "\n"
}
