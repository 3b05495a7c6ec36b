// Package logging makes the process's logger.
package logging

import (
	"log/slog"
	"os"
	"strings"
	"time"
	"unicode"

	"github.com/lmittmann/tint"
	"golang.org/x/term"
)

// Logger is a slog.Logger whose level can change while it is in use.
type Logger struct {
	*slog.Logger
	level *slog.LevelVar
}

// New returns a logger that writes to out. The format is "text", "json", or
// "auto" for text on a terminal and JSON elsewhere.
func New(out *os.File, level, format string) Logger {
	l := Logger{level: &slog.LevelVar{}}
	l.SetLevel(level)
	if format == "text" || format == "auto" && IsTerminal(out) {
		opts := &tint.Options{Level: l.level, TimeFormat: time.TimeOnly, NoColor: !Colourful(out)}
		l.Logger = slog.New(tint.NewTextHandler(out, opts))
	} else {
		l.Logger = slog.New(slog.NewJSONHandler(out, &slog.HandlerOptions{Level: l.level}))
	}
	return l
}

// SetLevel leaves the level as it is if the name is unknown.
func (l Logger) SetLevel(name string) { _ = l.level.UnmarshalText([]byte(name)) }

// Printable replaces control characters, so that a name or a document cannot send commands to a terminal, or reverse
// the text after it.
func Printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.In(r, unicode.Cc, unicode.Bidi_Control) {
			return unicode.ReplacementChar
		}
		return r
	}, text)
}

// IsTerminal reports whether a person is reading f.
func IsTerminal(f *os.File) bool { return term.IsTerminal(int(f.Fd())) }

// Colourful reports whether text written to f should be coloured.
func Colourful(f *os.File) bool {
	return IsTerminal(f) && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"
}
