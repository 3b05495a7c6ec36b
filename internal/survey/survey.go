// Package survey is what check and provision learn of a server: what is right,
// what is wrong, and the changes that would put it right.
package survey

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"tailrace/internal/event"
)

// Surveyor looks at one server, and changes nothing.
type Surveyor interface {
	Survey(ctx context.Context, s *Survey)
}

// Survey collects findings. Only errors keep a pipeline from running.
type Survey struct {
	Facts    []string `json:"facts"`
	Warnings []string `json:"warnings"`
	Errors   []string `json:"errors"`
	Steps    []Step   `json:"-"`
	// Unfixed is the errors that no step puts right.
	Unfixed []string `json:"-"`
}

// New returns an empty survey.
func New() Survey { return Survey{Facts: []string{}, Warnings: []string{}, Errors: []string{}} }

// Step is one change to a server.
type Step struct {
	What string `json:"what"`
	// Command does the same for an administrator.
	Command string                      `json:"command"`
	Apply   func(context.Context) error `json:"-"`
}

// Fact records something that is in order.
func (s *Survey) Fact(format string, args ...any) {
	s.Facts = append(s.Facts, fmt.Sprintf(format, args...))
}

// Warn records a risk. The text says what to do about it.
func (s *Survey) Warn(format string, args ...any) {
	s.Warnings = append(s.Warnings, fmt.Sprintf(format, args...))
}

// Failed records an error, if there is one.
func (s *Survey) Failed(err error) bool {
	if err == nil {
		return false
	}
	text := err.Error()
	if !event.IsFatal(err) && !errors.Is(err, context.Canceled) {
		text += ". To fix: see that the server is running, and that the configuration has its address"
	}
	if !slices.Contains(s.Errors, text) {
		s.Errors, s.Unfixed = append(s.Errors, text), append(s.Unfixed, text)
	}
	return true
}

// Fixable records an error that a step puts right.
func (s *Survey) Fixable(err error) { s.Errors = append(s.Errors, err.Error()) }

// Plan records a step.
func (s *Survey) Plan(what, command string, apply func(context.Context) error) {
	s.Steps = append(s.Steps, Step{What: what, Command: command, Apply: apply})
}
