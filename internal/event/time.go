package event

import (
	"encoding/binary"
	"encoding/hex"
	"errors"
	"strconv"
	"time"
)

// Time is a MongoDB cluster time: seconds in the high half, and a counter
// within the second in the low half.
type Time uint64

// NewTime joins the two halves of a BSON timestamp.
func NewTime(seconds, increment uint32) Time { return Time(seconds)<<32 | Time(increment) }

// TimeAt returns the cluster time that precedes every write in t's second.
func TimeAt(t time.Time) Time { return NewTime(uint32(t.Unix()), 0) }

// Split returns the two halves of the BSON timestamp.
func (t Time) Split() (seconds, increment uint32) { return uint32(t >> 32), uint32(t) }

// Wall returns the second in which t falls.
func (t Time) Wall() time.Time { return time.Unix(int64(t>>32), 0).UTC() }

// String is the form for people: the second, in RFC 3339.
func (t Time) String() string { return t.Wall().Format(time.RFC3339) }

// Hex is the exact form, in 16 digits that sort as the times do.
func (t Time) Hex() string { return string(t.appendHex(nil)) }

func (t Time) appendHex(dst []byte) []byte {
	var raw [8]byte
	binary.BigEndian.PutUint64(raw[:], uint64(t))
	return hex.AppendEncode(dst, raw[:])
}

// ParseTime reads what Hex wrote.
func ParseTime(text string) (Time, error) {
	n, err := strconv.ParseUint(text, 16, 64)
	if err != nil || len(text) != 16 {
		return 0, errors.New("a cluster time has 16 hex digits")
	}
	return Time(n), nil
}

// MarshalText implements encoding.TextMarshaler.
func (t Time) MarshalText() ([]byte, error) { return t.appendHex(nil), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (t *Time) UnmarshalText(text []byte) (err error) {
	*t, err = ParseTime(string(text))
	return err
}
