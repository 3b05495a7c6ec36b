package wire

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"regexp"
	"strings"
)

// Value is what a document gives a placeholder. It is only ever text: each place has its own way to keep it so.
type Value struct {
	// Mark is empty for an ordinary value. The others start with _, which is escaped at the start of an ordinary one.
	Mark, Text string
}

// The values that stand for no text.
var (
	// None is for a field that is missing, or is of a type that has no text.
	None = Value{Mark: "_none"}
	// All is for a message about a whole collection.
	All = Value{Mark: "_all"}
)

// The marks of values that have text.
const (
	// MarkString is on an _id that is a string, and could be taken for another _id.
	MarkString = "_s"
	// MarkDigest is on the SHA-256, in hex, of a value that is too long or has no text.
	MarkDigest = "_x"
)

// The longest values, in bytes.
const (
	maxToken  = 256
	maxHeader = 1 << 10
	maxKey    = 2 << 10
)

// Digest returns the value that stands for some bytes.
func Digest(data string) Value {
	sum := sha256.Sum256([]byte(data))
	return Value{Mark: MarkDigest, Text: hex.EncodeToString(sum[:])}
}

// Token returns the value as a token of a subject. Different values give different tokens, but for the empty string.
func (v Value) Token() string {
	token := v.Mark + SubjectToken(v.Text)
	if v.Mark == "" && strings.HasPrefix(token, "_") {
		token = "%5F" + token[1:]
	}
	if len(token) > maxToken {
		return Digest(v.Mark + v.Text).Token()
	}
	return cmp.Or(token, None.Mark)
}

// InKey returns the value as it is, unless it is too long for that.
func (v Value) InKey() string {
	if len(v.Text) > maxKey {
		v = Digest(v.Mark + v.Text)
	}
	return v.Mark + v.Text
}

// InHeader is InKey with a lower limit. HeaderValue escapes the whole.
func (v Value) InHeader() string {
	if len(v.Text) > maxHeader {
		v = Digest(v.Mark + v.Text)
	}
	return v.Mark + v.Text
}

// HeaderValue escapes what a header cannot hold: control characters, and spaces at either end.
func HeaderValue(text string) string {
	text = escape(text, func(c byte) bool { return c >= ' ' && c != 0x7f })
	if trimmed, ok := strings.CutSuffix(text, " "); ok {
		text = trimmed + "%20"
	}
	if trimmed, ok := strings.CutPrefix(text, " "); ok {
		text = "%20" + trimmed
	}
	return text
}

// hashedValue is how a value ends in a topic once it has been given a hash. That is longer than a name's, as whoever
// writes a document could search for a value that gives another's.
var hashedValue = regexp.MustCompile(`-[0-9a-f]{16}$`)

// inTopic leaves a value alone if it is legal, fits, and could not be taken for a mark or for another value's hash.
func (v Value) inTopic(room int, withHash bool) string {
	const hashBytes = 8
	text := cmp.Or(v.Mark+v.Text, None.Mark)
	shown := text
	if v.Mark == "" && strings.HasPrefix(v.Text, "_") {
		shown = "-" + text[1:]
	}
	isPlain := len(text) <= room && SubjectToken(text) == shown && !hashedValue.MatchString(text)
	if isPlain && (!withHash || v.Text == "") {
		return text
	}
	return hashedPart(shown, text, room, hashBytes)
}

// TenantBucket names the object store for the large messages whose subjects have these tokens after the prefix.
// Whoever may read only those subjects can then be allowed just that bucket.
func TenantBucket(bucket string, tokens []string) string {
	const longest = 100
	escaped := make([]string, len(tokens))
	for i, token := range tokens {
		// A mark keeps its _, which no escape can be taken for.
		escaped[i] = token[:1] + strings.ReplaceAll(token[1:], "_", "%5F")
	}
	name := strings.ReplaceAll(strings.Join(escaped, "__"), "%", "_")
	if len(name) > longest {
		name = Digest(name).Token()
	}
	return bucket + "_" + name
}
