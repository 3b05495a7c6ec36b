// Package logging makes the process's logger.
package logging

import (
	"log/slog"
	"os"
	"time"

	"github.com/lmittmann/tint"
	"golang.org/x/term"
)

// New returns a logger that writes to out. The format is "text", "json", or
// "auto" for text on a terminal and JSON elsewhere.
func New(out *os.File, level, format string) *slog.Logger {
	var threshold slog.Level
	_ = threshold.UnmarshalText([]byte(level)) // an unknown level is info
	if format == "text" || format == "auto" && IsTerminal(out) {
		return slog.New(tint.NewTextHandler(out, &tint.Options{Level: threshold, TimeFormat: time.TimeOnly, NoColor: !Colourful(out)}))
	}
	return slog.New(slog.NewJSONHandler(out, &slog.HandlerOptions{Level: threshold}))
}

// IsTerminal reports whether a person is reading f.
func IsTerminal(f *os.File) bool { return term.IsTerminal(int(f.Fd())) }

// Colourful reports whether text written to f should be coloured.
func Colourful(f *os.File) bool {
	return IsTerminal(f) && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"
}
