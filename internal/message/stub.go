package message

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"strconv"

	"go.mongodb.org/mongo-driver/v2/bson"

	"tailrace/consumer"
	"tailrace/internal/event"
	"tailrace/internal/wire"
)

// reference is the headers with which a stub points to its large body.
type reference struct {
	name string
	// offset is that of the body's first chunk in Kafka.
	offset string
}

// ref reads a stub's reference, which is empty if it has none.
func (m Message) ref() wire.Ref {
	type stub struct {
		Ref wire.Ref `bson:"tailraceRef"`
	}
	var body struct {
		Plain stub `bson:",inline"`
		// CloudEvent is where that format has the event.
		CloudEvent stub `bson:"data"`
		// Payload is where a message with its schema has it.
		Payload stub `bson:"payload"`
	}
	if m.ContentType == wire.ContentBSON {
		_ = bson.Unmarshal(m.Body, &body)
	} else {
		_ = bson.UnmarshalExtJSON(m.Body, false, &body)
	}
	return cmp.Or(body.Plain.Ref, body.CloudEvent.Ref, body.Payload.Ref)
}

// ErrGone is for a large body that the broker no longer has.
var ErrGone = errors.New("the large message is gone")

// RefOffset returns where in Kafka a stub's large body starts.
func (m Message) RefOffset() int64 {
	offset, _ := strconv.ParseInt(m.reference.offset, 10, 64)
	return offset
}

// Resolve puts the large body in a stub's place. It fails only if trying again may help.
func (m *Message) Resolve(fetch func(wire.Ref) ([]byte, error)) error {
	if m.stub == nil {
		return nil
	}
	ref := m.ref()
	if ref.Name == "" {
		m.Unresolved = errors.New("the stub holds no reference")
		return nil
	}
	body, err := fetch(ref)
	sum := sha256.Sum256(body)
	switch {
	case errors.Is(err, ErrGone):
		m.Unresolved = err
	case err != nil:
		return err
	case hex.EncodeToString(sum[:]) != ref.SHA256:
		m.Unresolved = errors.New("the stored message does not have the digest that its stub names")
	default:
		m.Body = body
	}
	return nil
}

// LargeName returns the name of a stub's large body, or "" for any other message.
func (m Message) LargeName() string { return m.reference.name }

// OfLargeBody returns the message of a large body whose stub is not at hand. It reports false for a format that
// does not say in the body which document that is about.
func OfLargeBody(body []byte) (Message, bool) {
	contentTypes := []string{wire.ContentBSON}
	if json.Valid(body) {
		contentTypes = []string{wire.ContentJSON, wire.ContentCloudEvents}
	}
	for _, contentType := range contentTypes {
		m := Message{ContentType: contentType, Body: body}
		text, err := m.eventJSON()
		if err != nil {
			continue
		}
		if change, err := consumer.Parse(text); err == nil && change.Key != nil {
			m.Op = event.Op(change.Op)
			m.Namespace = event.Namespace(change.Namespace)
			return m, true
		}
	}
	return Message{}, false
}
