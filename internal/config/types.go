package config

import (
	"bytes"
	"encoding/base64"
	"errors"
	"math"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"go.mongodb.org/mongo-driver/v2/bson"

	"tailrace/internal/event"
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

// ResumeToken is the place in the change stream that another program has stored. Its zero value is none.
type ResumeToken struct {
	Time  event.Time
	Token event.Token
}

// UnmarshalText implements encoding.TextUnmarshaler. It takes a token's _data, the whole token in JSON as MongoDB's
// connector stores it, or in BSON and base64 as Debezium does.
func (t *ResumeToken) UnmarshalText(text []byte) (err error) {
	var whole struct {
		Data string `bson:"_data"`
	}
	text = bytes.TrimSpace(text)
	decoded, err := base64.StdEncoding.DecodeString(string(text))
	if err == nil && bson.Raw(decoded).Validate() == nil {
		_ = bson.Unmarshal(decoded, &whole) // without _data it is refused below
	} else if bson.UnmarshalExtJSON(text, false, &whole) != nil {
		whole.Data = string(text)
	}
	t.Time, t.Token, err = event.ParseToken([]byte(whole.Data), false)
	if err != nil {
		return errors.New(`want a resume token: its _data, which starts with "82", or what the connector has stored`)
	}
	return nil
}
