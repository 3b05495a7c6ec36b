package extjson

import (
	"io"
	"strconv"
)

// pieceSize is about how much a Writer reads, or writes, before it passes a piece on.
const pieceSize = 8 << 10

// Writer writes JSON, to the end of a buffer or in pieces to an io.Writer. JSON can be fifteen times the size of its
// BSON, and in pieces it takes a few hundred kilobytes whatever its size. The bytes are the same either way.
//
// It keeps its first error for Finish. The zero Writer appends to an empty buffer.
type Writer struct {
	out []byte
	// to is nil if everything stays in out.
	to  io.Writer
	err error

	mode    Mode
	depth   int
	inexact bool
	asText  text
}

// Appending returns a Writer that appends to dst.
func Appending(dst []byte) Writer { return Writer{out: dst} }

// InPieces returns a Writer that passes everything on to another.
func InPieces(to io.Writer) Writer { return Writer{to: to} }

// Finish returns the buffer, or passes the last piece on. It leaves the zero Writer.
func (w *Writer) Finish() ([]byte, error) {
	if w.to != nil {
		w.passOn()
	}
	out, err := w.out, w.err
	*w = Writer{}
	return out, err
}

// Raw writes a short text as it is.
func (w *Writer) Raw(s string) { w.out = append(w.out, s...) }

// Bytes writes any number of bytes as they are.
func (w *Writer) Bytes(b []byte) {
	for len(b) > pieceSize {
		w.out = append(w.out, b[:pieceSize]...)
		w.endPiece()
		b = b[pieceSize:]
	}
	w.out = append(w.out, b...)
}

// Int writes a number.
func (w *Writer) Int(n int64) { w.out = strconv.AppendInt(w.out, n, 10) }

// Append writes what another encoder appends. That is in memory at once, even in pieces.
func (w *Writer) Append(encode func(dst []byte) ([]byte, error)) {
	out, err := encode(w.out)
	if err != nil {
		w.fail(err)
		return
	}
	w.out = out
	w.endPiece()
}

// Fail makes Finish return an error, unless there is one already.
func (w *Writer) Fail(err error) { w.fail(err) }

// endPiece is called wherever a piece may end.
func (w *Writer) endPiece() {
	if w.to != nil && len(w.out) >= pieceSize {
		w.passOn()
	}
}

func (w *Writer) passOn() {
	if w.asText.open {
		w.escapeText()
		w.asText.from = 0
	}
	if w.err == nil {
		_, w.err = w.to.Write(w.out)
	}
	w.out = w.out[:0]
}

func (w *Writer) fail(err error) []byte {
	if w.err == nil {
		w.err = err
	}
	return nil
}
