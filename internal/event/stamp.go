package event

import (
	"encoding/base64"
	"errors"
	"strconv"
	"strings"
)

// Stamp is a position as a broker keeps it, with the facts about its writer
// that show a stale leader, a rewound checkpoint or another source.
type Stamp struct {
	Position Position
	// Term is the writer's lease term.
	Term uint64
	// Version is the checkpoint record's write counter at the time.
	Version uint64
	// Cluster is the source's identity, or empty when it is unknown.
	Cluster string
}

const stampFormat = "1"

// Encode returns the stamp as printable ASCII.
func (s Stamp) Encode() string {
	text := append(make([]byte, 0, 384), stampFormat+"/"...)
	text = append(strconv.AppendUint(text, s.Term, 10), '/')
	text = append(strconv.AppendUint(text, s.Version, 10), '/')
	return string(s.Position.appendTo(append(append(text, s.Cluster...), '/')))
}

// SealOverhead is how much longer a token is when it is sealed.
const SealOverhead = 49

// StampSize is an upper bound on the length of a stamp at p.
func StampSize(p Position) int {
	const fixed = 144 // four numbers, the time, the cluster and the separators
	return fixed + base64.RawURLEncoding.EncodedLen(len(p.Token)+SealOverhead)
}

// ParseStamp reads what Encode wrote.
func ParseStamp(text string) (Stamp, error) {
	parts := strings.Split(text, "/")
	if parts[0] != stampFormat || len(parts) != 5 {
		return Stamp{}, errors.New("the position is damaged, or a newer Tailrace wrote it")
	}
	term, errTerm := strconv.ParseUint(parts[1], 10, 64)
	version, errVersion := strconv.ParseUint(parts[2], 10, 64)
	position, err := ParsePosition(parts[4])
	if errors.Join(errTerm, errVersion, err) != nil {
		return Stamp{}, errPosition
	}
	return Stamp{Position: position, Term: term, Version: version, Cluster: parts[3]}, nil
}
