package output

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"hash"
	"io"

	"tailrace/internal/event"
	"tailrace/internal/extjson"
	"tailrace/pipeline/encode"
	"tailrace/sink"
)

// isLarge reports whether a change's body is unlikely to fit in a slab.
func isLarge(change *event.Change) bool { return likelySize(change) > slabSize }

// body is an encoded change. Its Name is set only once its digest has been needed.
type body struct {
	sink.Object
	// held is the memory that it takes, unless that is already counted in its chunk.
	held int
}

// smallBody encodes a change into the chunk's slab, or beside it if it turns out too long.
func (b *messageBuilder) smallBody(c *chunk, f *format, change *event.Change) (_ body, err error) {
	encoded := append(c.space(), b.shared.get(change, f.encoder)...)
	if len(encoded) == 0 {
		b.writer = extjson.Appending(encoded)
		f.encoder.WriteBody(&b.writer, change)
		encoded, err = b.writer.Finish()
		if err == nil {
			b.shared.put(change, f, encoded)
		}
	}
	c.keep(encoded)
	return body{Object: sink.Object{Body: encoded}}, err
}

// largeBody encodes a change in about as much memory as its BSON takes.
//
// An event can have 48 MB of BSON, and fifteen times that as JSON. So a body that outgrows its BSON is only measured
// and digested here. What is kept is a copy of the BSON, from which the sink has it encoded again, in pieces.
func largeBody(encoder encode.Encoder, change *event.Change) (body, error) {
	encoder = encode.Repeatable(encoder)
	measured := measurement{kept: make([]byte, 0, likelySize(change))}
	if err := writeBody(&measured, encoder, change); err != nil {
		return body{}, err
	}
	if measured.digest == nil {
		return body{Object: sink.Object{Body: measured.kept}, held: cap(measured.kept)}, nil
	}
	copied := *change
	copied.Leave = nil
	copied.Origin = nil
	copied.Fields = measured.kept[:0]
	copied.Fields = append(copied.Fields, change.Fields...)
	pieces := &sink.Pieces{
		Size:  measured.size,
		Write: func(w io.Writer) error { return writeBody(w, encoder, &copied) },
	}
	name := hex.EncodeToString(measured.digest.Sum(nil))
	return body{Object: sink.Object{Name: name, Pieces: pieces}, held: cap(copied.Fields)}, nil
}

func writeBody(to io.Writer, encoder encode.Encoder, change *event.Change) error {
	w := extjson.InPieces(to)
	encoder.WriteBody(&w, change)
	_, err := w.Finish()
	return err
}

// load puts the whole body in memory.
func (b *body) load() error {
	if b.Pieces == nil {
		return nil
	}
	whole := bytes.NewBuffer(make([]byte, 0, b.Pieces.Size))
	if err := b.Pieces.Write(whole); err != nil {
		return err
	}
	b.Body = whole.Bytes()
	b.Pieces = nil
	b.held = whole.Cap()
	return nil
}

// object returns the body as it is stored beside the stream. It is named by its digest, so storing it again after a
// crash changes nothing.
func (b *body) object() *sink.Object {
	if b.Name == "" {
		sum := sha256.Sum256(b.Body)
		b.Name = hex.EncodeToString(sum[:])
	}
	return new(b.Object)
}

// measurement keeps what is written to it while that is short, and otherwise its size and digest.
type measurement struct {
	kept []byte
	size int
	// digest is nil as long as everything is kept.
	digest hash.Hash
}

// alwaysKept is above the brokers' usual limits, so that a body which fits in a message is encoded only once.
const alwaysKept = 2 << 20

func (m *measurement) Write(piece []byte) (int, error) {
	m.size += len(piece)
	if m.size <= max(cap(m.kept), alwaysKept) {
		m.kept = append(m.kept, piece...)
		return len(piece), nil
	}
	if m.digest == nil {
		m.digest = sha256.New()
		m.digest.Write(m.kept)
	}
	return m.digest.Write(piece)
}
