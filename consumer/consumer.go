// Package consumer is the broker's other side: it reads what Tailrace
// published, and fetches large messages. It never connects to MongoDB.
package consumer

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"tailrace/internal/event"
	"tailrace/internal/extjson"
	"tailrace/internal/rules"
	"tailrace/internal/wire"
)

// Message is one published change.
type Message struct {
	ID          string
	Namespace   event.Namespace
	Op          event.Op
	ContentType string
	// Body is the whole event, also where the broker held a stub.
	Body []byte
	// Unresolved is set if Body is still a stub, because the large message is
	// gone or damaged.
	Unresolved error
}

// JSON returns the body as Extended JSON, relaxed if it was BSON.
func (m Message) JSON() ([]byte, error) {
	if m.ContentType == wire.ContentBSON {
		return extjson.AppendDocument(nil, m.Body, extjson.Relaxed)
	}
	return m.Body, nil
}

// Filter selects messages. An empty list lets everything through.
type Filter struct {
	Namespaces []rules.Pattern
	Ops        []event.Op
}

func (f Filter) match(ns event.Namespace, op event.Op) bool {
	return (len(f.Ops) == 0 || slices.Contains(f.Ops, op)) &&
		(len(f.Namespaces) == 0 || slices.ContainsFunc(f.Namespaces, func(p rules.Pattern) bool { return p.Match(ns) }))
}

// ref reads a stub's reference.
func (m Message) ref() (wire.Ref, error) {
	var stub struct {
		Ref wire.Ref `bson:"tailraceRef"`
	}
	var err error
	if m.ContentType == wire.ContentBSON {
		err = bson.Unmarshal(m.Body, &stub)
	} else {
		err = bson.UnmarshalExtJSON(m.Body, false, &stub)
	}
	if err != nil || stub.Ref.Name == "" {
		return wire.Ref{}, errors.New("the stub holds no reference")
	}
	return stub.Ref, nil
}

// resolve puts the large body in the stub's place, if it is the right one.
func (m *Message) resolve(ref wire.Ref, body []byte) {
	if sum := sha256.Sum256(body); hex.EncodeToString(sum[:]) != ref.SHA256 {
		m.Unresolved = errors.New("the stored message does not have the digest that its stub names")
		return
	}
	m.Body = body
}
