package event

import (
	"cmp"
	"encoding/base64"
	"errors"
	"strconv"
	"strings"
)

// Position is a place in the stream: everything up to it has been handled.
type Position struct {
	// Generation rises when the stream starts over, so that an earlier time
	// can follow a later one.
	Generation uint64
	Time       Time
	// Token is the last event handled. Without one, the position lies just
	// before every event at Time.
	Token Token
	// Count is the number of messages that are not from the oplog and were
	// published after the token.
	Count uint64
}

// Compare orders positions by generation, time, token and count.
func (p Position) Compare(q Position) int {
	return cmp.Or(
		cmp.Compare(p.Generation, q.Generation),
		cmp.Compare(p.Time, q.Time),
		cmp.Compare(p.Token, q.Token),
		cmp.Compare(p.Count, q.Count),
	)
}

// Covers reports whether q is known to be at or before p, so that an event at
// q may be skipped. In doubt it says no: a repeat is better than a loss.
func (p Position) Covers(q Position) bool {
	return p.Compare(q) >= 0 && (p.Generation != q.Generation || !p.Token.unordered(q.Token))
}

// Later returns whichever of p and q comes last.
func Later(p, q Position) Position {
	if p.Compare(q) >= 0 {
		return p
	}
	return q
}

// Next returns the position of a message that is not from the oplog, and follows p.
func (p Position) Next() Position {
	p.Count++
	return p
}

// StartOfTime returns the position just before every event at p's time. It has no token, so it needs no sealing.
func (p Position) StartOfTime() Position { return Position{Generation: p.Generation, Time: p.Time} }

// StartOfNextTime returns the position just after every event at p's time.
func (p Position) StartOfNextTime() Position {
	return Position{Generation: p.Generation, Time: p.Time + 1}
}

// String is the form for people. It leaves the token out.
func (p Position) String() string { return p.Time.String() }

// Encode returns the stored form: generation, time, count and token, with
// colons between them.
func (p Position) Encode() string { return string(p.appendTo(nil)) }

func (p Position) appendTo(dst []byte) []byte {
	dst = append(strconv.AppendUint(dst, p.Generation, 10), ':')
	dst = append(p.Time.appendHex(dst), ':')
	dst = append(strconv.AppendUint(dst, p.Count, 10), ':')
	return base64.RawURLEncoding.AppendEncode(dst, []byte(p.Token))
}

var errPosition = errors.New("malformed position")

// ParsePosition reads what Encode wrote.
func ParsePosition(text string) (Position, error) {
	parts := strings.Split(text, ":")
	if len(parts) != 4 {
		return Position{}, errPosition
	}
	generation, errGeneration := strconv.ParseUint(parts[0], 10, 64)
	at, errTime := ParseTime(parts[1])
	count, errCount := strconv.ParseUint(parts[2], 10, 64)
	token, errToken := base64.RawURLEncoding.DecodeString(parts[3])
	if errors.Join(errGeneration, errTime, errCount, errToken) != nil {
		return Position{}, errPosition
	}
	return Position{Generation: generation, Time: at, Token: Token(token), Count: count}, nil
}

// MarshalText implements encoding.TextMarshaler.
func (p Position) MarshalText() ([]byte, error) { return []byte(p.Encode()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (p *Position) UnmarshalText(text []byte) (err error) {
	*p, err = ParsePosition(string(text))
	return err
}
