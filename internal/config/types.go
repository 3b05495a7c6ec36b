package config

import (
	"errors"
	"math"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
)

// Size is a number of bytes, written as a number or like "64MiB".
type Size int64

// UnmarshalText implements encoding.TextUnmarshaler.
func (s *Size) UnmarshalText(text []byte) error {
	n, err := humanize.ParseBytes(string(text))
	// The library drops commas, which would read "1,5GiB" as 15 GiB.
	if err != nil || n > math.MaxInt64 || strings.Contains(string(text), ",") {
		return errors.New(`want a size such as "64MiB", or a number of bytes`)
	}
	*s = Size(n)
	return nil
}

// Duration is a length of time, written like "1s" or "168h".
type Duration time.Duration

// UnmarshalText implements encoding.TextUnmarshaler.
func (d *Duration) UnmarshalText(text []byte) error {
	parsed, err := time.ParseDuration(string(text))
	if err != nil || parsed < 0 {
		return errors.New(`want a duration with its unit, such as "500ms", "15s" or "168h"`)
	}
	*d = Duration(parsed)
	return nil
}

// Start is a time, or zero for "now".
type Start time.Time

// UnmarshalText implements encoding.TextUnmarshaler.
func (s *Start) UnmarshalText(text []byte) error {
	if string(text) == "now" {
		*s = Start{}
		return nil
	}
	t, err := time.Parse(time.RFC3339, string(text))
	if err != nil || t.Unix() < 1 || t.Unix() > math.MaxUint32 {
		return errors.New(`want "now", or an RFC 3339 time after 1970 such as "2026-01-31T09:00:00Z"`)
	}
	*s = Start(t)
	return nil
}
