// Package encode turns changes into messages, in a sink's format and within
// its size limit.
package encode

import (
	"fmt"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"tailrace/internal/event"
	"tailrace/internal/extjson"
	"tailrace/internal/wire"
	"tailrace/sink"
)

// TooLarge is what to do with a message that the broker would refuse.
type TooLarge string

const (
	// Reference stores the message beside the stream, and publishes a stub.
	Reference TooLarge = "reference"
	// Stop is a fatal error.
	Stop TooLarge = "stop"
)

// Options is how one sink wants its messages.
type Options struct {
	Format     wire.Format
	OnTooLarge TooLarge
}

// Route is a collection whose subscribers receive a change.
type Route struct {
	Namespace event.Namespace
	Limit     sink.Limit
}

// Append adds one unit to the chunk, with a message for each route. It keeps no
// reference to the change's bytes.
func (o Options) Append(chunk *Chunk, c *event.Change, routes ...Route) error {
	body, err := o.body(chunk.space(len(c.Fields)), c.ID, c.Fields)
	if err != nil {
		return event.Fatalf("the change %s in %s cannot be encoded: %v", c.ID, c.Namespace, err).
			Fixf(`set the sink's format to "bson", which passes events through`)
	}
	chunk.keep(body)
	first := len(chunk.messages)
	for _, route := range routes {
		m := sink.Message{
			Namespace: route.Namespace, Op: c.Op, ID: c.ID, ContentType: o.Format.ContentType(),
			Document: c.Document, Body: body,
		}
		if room := route.Limit.Bytes - event.StampSize(c.Position); len(body) > room {
			if err := o.shrink(&m, c, route.Limit.Bucket, room); err != nil {
				return err
			}
			chunk.extra += len(m.Body)
		}
		chunk.messages = append(chunk.messages, m)
	}
	chunk.add(c.Position, first)
	return nil
}

// body appends the event with id as its _id. fields is never empty.
func (o Options) body(dst []byte, id string, fields []byte) ([]byte, error) {
	if o.Format == wire.BSON {
		start, dst := bsoncore.AppendDocumentStart(dst)
		dst = bsoncore.AppendStringElement(dst, "_id", id)
		return bsoncore.AppendDocumentEnd(append(dst, fields...), start)
	}
	dst = append(append(append(dst, `{"_id":"`...), id...), `",`...)
	dst, err := extjson.AppendMembers(dst, fields, extjson.Mode(o.Format == wire.CanonicalJSON))
	if err != nil {
		return nil, fmt.Errorf("writing JSON: %w", err)
	}
	return append(dst, '}'), nil
}
