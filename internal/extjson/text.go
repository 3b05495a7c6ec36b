package extjson

import (
	"bytes"
	"math"
	"strconv"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

// Spacing is where MongoDB's Java driver puts spaces in JSON.
type Spacing bool

// The two ways in which Debezium has it write.
const (
	SpaceAfterColon Spacing = false
	SpaceAfterBoth  Spacing = true
)

// text is the state of a ValueAsText, or a BeginJava, that is under way.
type text struct {
	open bool
	// quoted says that the JSON is the content of a string.
	quoted  bool
	spacing Spacing
	// from is where, in the Writer's buffer, the JSON starts that is not escaped yet.
	from int
	// inString says that the JSON before from ended inside one of its strings.
	inString bool
}

// ValueAsText writes a JSON string whose content is the value's JSON, as that driver spaces and spells it.
func (w *Writer) ValueAsText(kind byte, value []byte, mode Mode, spacing Spacing) {
	w.Raw(`"`)
	w.asText = text{open: true, quoted: true, spacing: spacing, from: len(w.out)}
	w.Value(kind, value, mode)
	w.EndJava()
	w.Raw(`"`)
}

// BeginJava has all JSON until EndJava spaced and spelt as that driver does it.
func (w *Writer) BeginJava(spacing Spacing) {
	w.asText = text{open: true, spacing: spacing, from: len(w.out)}
}

// EndJava ends what BeginJava began.
func (w *Writer) EndJava() {
	w.escapeText()
	w.asText = text{}
}

// escapeText writes the escaped JSON after the JSON itself, and then moves it into its place.
func (w *Writer) escapeText() {
	start, end := w.asText.from, len(w.out)
	w.out = w.asText.appendEscaped(w.out, w.out[start:end])
	w.out = append(w.out[:start], w.out[end:]...)
}

// appendEscaped takes the next piece of this package's JSON. A piece never ends inside a number, an escape or a
// character.
func (t *text) appendEscaped(dst, json []byte) []byte {
	const del = 0x7f
	inString := t.inString
	// plainRun passes DEL, which Java escapes.
	hasDel := bytes.IndexByte(json, del) >= 0
	for i := 0; i < len(json); i++ {
		if inString && !hasDel {
			run := plainRun(json[i:])
			dst = append(dst, json[i:i+run]...)
			i += run
			if i == len(json) {
				break
			}
		}
		switch c := json[i]; {
		case c == '"':
			dst = append(t.escape(dst), '"')
			inString = !inString
		case c == '\\':
			dst = append(t.escape(dst), '\\')
			if json[i+1] == '"' || json[i+1] == '\\' {
				i++
				dst = append(t.escape(dst), json[i])
			}
		case c >= del:
			r, size := utf8.DecodeRune(json[i:])
			dst = t.appendJavaRune(dst, r)
			i += size - 1
		case inString:
			dst = append(dst, c)
		case c == ':', c == ',' && t.spacing == SpaceAfterBoth:
			dst = append(dst, c, ' ')
		case '0' <= c && c <= '9':
			end := i
			for end < len(json) && json[end] != ',' && json[end] != '}' && json[end] != ']' {
				end++
			}
			dst = appendJavaNumber(dst, json[i:end])
			i = end - 1
		default:
			dst = append(dst, c)
		}
	}
	t.inString = inString
	return dst
}

// appendJavaRune escapes all but the visible characters of the first plane.
func (t *text) appendJavaRune(dst []byte, r rune) []byte {
	if high, low := utf16.EncodeRune(r); high != utf8.RuneError {
		dst = appendEscape(t.escape(dst), high)
		return appendEscape(t.escape(dst), low)
	}
	if unicode.In(r, unicode.Lo, unicode.Ll, unicode.Lu, unicode.Lt, unicode.P, unicode.S, unicode.N, unicode.Zs) {
		return utf8.AppendRune(dst, r)
	}
	return appendEscape(t.escape(dst), r)
}

// escape appends the backslash that a quote or another backslash needs in JSON within a JSON string.
func (t *text) escape(dst []byte) []byte {
	if t.quoted {
		return append(dst, '\\')
	}
	return dst
}

// appendJavaNumber takes a number without its sign. Java writes an exponent outside
// the range from a thousandth to ten million.
func appendJavaNumber(dst, number []byte) []byte {
	if bytes.IndexByte(number, 'E') < 0 && !bytes.HasPrefix(number, []byte("0.000")) {
		return append(dst, number...)
	}
	f, _ := strconv.ParseFloat(string(number), 64) // this package wrote the number
	if 1e-3 <= f && f < 1e7 {
		dst = strconv.AppendFloat(dst, f, 'f', -1, 64)
		if f == math.Trunc(f) {
			dst = append(dst, ".0"...)
		}
		return dst
	}
	digits, exponent, _ := bytes.Cut(strconv.AppendFloat(nil, f, 'E', -1, 64), []byte("E"))
	dst = append(dst, digits...)
	if len(digits) == 1 {
		dst = append(dst, ".0"...)
	}
	power, _ := strconv.ParseInt(string(exponent), 10, 64)
	return strconv.AppendInt(append(dst, 'E'), power, 10)
}
