package sink

import (
	"bytes"
	"io"
)

// Object is a body that is too large for a message.
type Object struct {
	Name string
	// Bucket is where it goes on a broker that has several places for it.
	Bucket string
	// One of Body and Pieces is set. Only a sink whose Limit says InPieces is given Pieces.
	Body   []byte
	Pieces *Pieces
}

// Pieces is a body that would take too much memory as a whole.
type Pieces struct {
	Size int
	// Write encodes the body anew, to the same bytes each time. It stops at w's first error, and returns that.
	Write func(w io.Writer) error
}

// Size is the length of the body.
func (o *Object) Size() int {
	if o.Pieces != nil {
		return o.Pieces.Size
	}
	return len(o.Body)
}

// Open returns a reader of the body, which must be closed.
func (o *Object) Open() io.ReadCloser {
	if o.Pieces == nil {
		return io.NopCloser(bytes.NewReader(o.Body))
	}
	r, w := io.Pipe()
	go func() { w.CloseWithError(o.Pieces.Write(w)) }()
	return r
}
