// Package extjson turns raw BSON into MongoDB Extended JSON in one pass,
// without reflection. For valid BSON it writes the same bytes as the driver.
// It checks its input, so it either fails or writes valid JSON.
package extjson

import (
	"bytes"
	"encoding/binary"
	"errors"
)

// Mode selects the flavour of Extended JSON.
type Mode int

const (
	// Relaxed writes numbers and most dates as plain JSON.
	Relaxed Mode = iota
	// Canonical keeps every BSON type.
	Canonical
	// Legacy is the first version's "strict" mode, in which Debezium writes
	// documents. Where that is not valid JSON, as for NaN, it is Relaxed.
	Legacy
	// Plain has no $ wrappers, and gives each BSON type one JSON type whatever its value.
	Plain
)

// maxDepth bounds the stack. MongoDB stores nothing deeper than 200 levels.
const maxDepth = 4096

// The errors never quote the input, which may be secret.
var (
	ErrMalformed = errors.New("malformed BSON")
	ErrTooDeep   = errors.New("BSON is nested too deeply")
)

// AppendDocument appends one whole BSON document to dst as a JSON object.
func AppendDocument(dst, doc []byte, mode Mode) ([]byte, error) {
	w := Writer{out: dst, mode: mode}
	rest := w.document(doc, true)
	if len(rest) > 0 {
		w.fail(ErrMalformed)
	}
	if w.err != nil {
		return dst, w.err
	}
	return w.out, nil
}

// Members writes BSON elements, laid end to end, as the members of a JSON object: with commas between them and no
// braces around them.
func (w *Writer) Members(elements []byte, mode Mode) {
	w.mode = mode
	w.members(elements, true)
}

// Value writes one BSON value of the given type.
func (w *Writer) Value(kind byte, value []byte, mode Mode) {
	w.mode = mode
	w.value(kind, value)
}

// The methods that read BSON take it from a value's first byte on, and return what follows the value. After a failure
// they return nothing.

// document writes an object if keyed is set, and an array otherwise.
func (w *Writer) document(in []byte, keyed bool) []byte {
	size, ok := length(in)
	if !ok || size < 5 || size > len(in) || in[size-1] != 0 {
		return w.fail(ErrMalformed)
	}
	w.depth++
	if w.depth > maxDepth {
		return w.fail(ErrTooDeep)
	}
	opening, closing := byte('['), byte(']')
	if keyed {
		opening, closing = '{', '}'
	}
	w.out = append(w.out, opening)
	w.members(in[4:size-1], keyed)
	w.out = append(w.out, closing)
	w.depth--
	return in[size:]
}

func (w *Writer) members(in []byte, keyed bool) {
	for first := true; len(in) > 0 && w.err == nil; first = false {
		if !first {
			w.out = append(w.out, ',')
		}
		kind := in[0]
		if keyed {
			in = w.key(in[1:])
		} else {
			_, in = w.cstring(in[1:])
		}
		w.endPiece()
		in = w.value(kind, in)
	}
}

// key finds the end of a name and checks it in one loop, as most names are
// short and need no escapes.
func (w *Writer) key(in []byte) []byte {
	for i, c := range in {
		if plain[c] {
			continue
		}
		if c != 0 || in[0] == '$' || i > pieceSize {
			break
		}
		out := w.out
		out = append(out, '"')
		out = append(out, in[:i]...)
		out = append(out, '"', ':')
		w.out = out
		return in[i+1:]
	}
	name, rest := w.cstring(in)
	if isWrapperName(name) {
		w.inexact = true
	}
	w.String(name)
	w.out = append(w.out, ':')
	return rest
}

// cstring reads text that ends with a zero byte.
func (w *Writer) cstring(in []byte) (text, rest []byte) {
	text, rest, ok := bytes.Cut(in, []byte{0})
	if !ok {
		return nil, w.fail(ErrMalformed)
	}
	return text, rest
}

// length reads the size with which a document, a string or binary data starts.
func length(in []byte) (int, bool) {
	if len(in) < 4 {
		return 0, false
	}
	n := int(int32(binary.LittleEndian.Uint32(in)))
	return n, n >= 0
}
