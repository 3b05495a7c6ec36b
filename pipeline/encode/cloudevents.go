package encode

import (
	"time"

	"tailrace/internal/event"
	"tailrace/internal/extjson"
	"tailrace/internal/rawbson"
	"tailrace/internal/wire"
)

// cloudEvent appends a CloudEvents 1.0 event in the structured JSON format,
// whose data is the change as relaxed JSON.
func (o Options) cloudEvent(dst []byte, c *event.Change, fields []byte) ([]byte, error) {
	at := c.Position.Time.Wall()
	if _, wall, _ := rawbson.Cut(fields, "wallTime"); wall.Type != 0 {
		at, _ = wall.TimeOK()
	}
	// None of these needs an escape in JSON or in a URI.
	for _, part := range []string{
		`{"specversion":"1.0","id":"`, c.ID,
		`","source":"/`, o.Origin, "/", wire.SubjectToken(c.Namespace.DB), "/", wire.SubjectToken(c.Namespace.Collection),
		`","type":"tailrace.mongodb.`, string(c.Op), `","time":"`,
	} {
		dst = append(dst, part...)
	}
	dst = append(at.UTC().AppendFormat(dst, time.RFC3339Nano), `","datacontenttype":"application/json","data":`...)
	dst, err := appendJSON(dst, c.ID, fields, extjson.Relaxed)
	return append(dst, '}'), err
}
