package event

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"strings"

	"tailrace/internal/fault"
)

// Token orders the events that share a cluster time. It is the decoded _data
// of MongoDB's resume token, which ascends bytewise, without a fragment number.
//
// A token holds the document's key, so it must never be logged.
type Token string

const (
	// A document key can be megabytes long, and a position has to fit in a
	// message header. So a longer token is cut, and ends in a digest of the whole.
	maxToken  = 512
	cutPrefix = maxToken - sha256.Size

	timestampTag = 0x82
	timeEnd      = 9
)

var errToken = fault.Fatalf("MongoDB sent a resume token in an unknown format").
	Fixf("upgrade Tailrace to a version that knows this MongoDB")

// ParseToken reads a resume token's _data. Of a split event, pass the first
// fragment's with split set: the result is the token that the event has unsplit.
func ParseToken(data []byte, split bool) (Time, Token, error) {
	var stack [maxToken]byte
	raw, err := hex.AppendDecode(stack[:0], data)
	if err != nil || len(raw) < timeEnd || raw[0] != timestampTag {
		return 0, "", errToken
	}
	if split {
		const fragmentZero, end = "\x29", "\x04"
		if !bytes.HasSuffix(raw, []byte(fragmentZero+end)) {
			return 0, "", errToken
		}
		raw = append(raw[:len(raw)-len(fragmentZero+end)], end...)
	}
	if len(raw) >= maxToken {
		sum := sha256.Sum256(raw)
		raw = append(raw[:cutPrefix], sum[:]...)
	}
	return Time(binary.BigEndian.Uint64(raw[1:])), Token(raw), nil
}

// String hides the token from fmt and slog.
func (Token) String() string { return "(token)" }

// unordered reports whether two different tokens were cut before they differ.
func (t Token) unordered(u Token) bool {
	return len(t) == maxToken && len(u) == maxToken && t != u && t[:cutPrefix] == u[:cutPrefix]
}

// Collection returns the UUID of the collection that the event is about, or nil.
func (t Token) Collection() []byte {
	// The numbers before it cannot contain this: false, then 16 bytes of subtype 4.
	const uuidTag, uuidSize = "\x6e\x5a\x10\x04", 16
	if _, rest, ok := bytes.Cut([]byte(t[min(timeEnd, len(t)):]), []byte(uuidTag)); ok && len(rest) >= uuidSize {
		return rest[:uuidSize]
	}
	return nil
}

// LastToken comes after that of every event at its time.
const LastToken Token = "\xff"

// index returns the event's place among the operations of its oplog entry, as in a transaction.
func (t Token) index() uint32 {
	// After the time come the token's version, its type and the index. Each is a tag for zero, or a tag that gives a
	// length, and then twice the number.
	const zeroTag, oneByteTag, longest = 0x29, 0x2b, 5
	rest, number := t[min(timeEnd, len(t)):], uint64(0)
	for range 3 {
		if rest == "" {
			return 0
		}
		length := int(rest[0]) - oneByteTag + 1
		if rest[0] == zeroTag {
			length = 0
		}
		if length < 0 || length > longest || length >= len(rest) {
			return 0
		}
		number = 0
		for i := range length {
			number = number<<8 | uint64(rest[1+i])
		}
		rest = rest[1+length:]
	}
	return uint32(number / 2)
}

// After returns where a stream that was resumed after another program's token goes on.
//
// On a replica set, an event's time and its index in a transaction tell it from all others. The rest is left out, as it
// has the document's key, and differs between versions of tokens. Through mongos it orders the shards' events.
func After(at Time, token Token, sharded bool) Position {
	const version2, eventType = "\x2b\x04", "\x2c\x01\x00"
	numbers := token[min(timeEnd+len(version2), len(token)):]
	rest, isEvent := strings.CutPrefix(string(numbers), eventType)
	if !isEvent || rest == "" {
		return Position{Time: at} // it only says that all before its time has been read
	}
	if sharded {
		return Position{Time: at, Token: token}
	}
	const zeroTag, oneByteTag, afterAnyEvent = 0x29, 0x2b, "\xfe"
	length := 1
	if rest[0] != zeroTag {
		length = min(max(int(rest[0])-oneByteTag+2, 1), len(rest))
	}
	return Position{Time: at, Token: token[:timeEnd] + Token(version2+eventType+rest[:length]+afterAnyEvent)}
}
