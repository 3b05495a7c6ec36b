package encode

import (
	"crypto/sha256"
	"fmt"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"tailrace/internal/event"
	"tailrace/internal/extjson"
	"tailrace/internal/rawbson"
	"tailrace/internal/wire"
)

// maxKey is the longest key that is published as it is. An _id can be larger
// than any broker's limit, and a key cannot go by reference.
const maxKey = 16 << 10

// key appends the key to an empty slice. It is made of the redacted documentKey.
func (o Options) key(dst []byte, c *event.Change, route Route) (key []byte, err error) {
	_, documentKey, _ := rawbson.Cut(c.Fields, "documentKey")
	whole, isDocument := documentKey.DocumentOK()
	switch id := whole.Lookup("_id"); {
	case !isDocument:
		// A compacted topic refuses a record without a key.
		key = append(append(append(dst, `{"operationType":"`...), c.Op...), '"')
		route.Namespace, route.Limit.Shared = c.Namespace, true
	case o.Format == wire.Debezium:
		if route.WholeKey {
			id = documentKey
		}
		key, err = appendText(append(dst, `{"id":`...), id, extjson.Relaxed, extjson.SpaceAfterColon)
	case route.WholeKey:
		key, err = extjson.AppendMembers(append(dst, '{'), rawbson.Fields(whole), extjson.Canonical)
	default:
		key, err = extjson.AppendValue(append(dst, `{"_id":`...), byte(id.Type), id.Data, extjson.Canonical)
	}
	if len(key) > maxKey {
		key = fmt.Appendf(dst, `{"sha256":"%x"`, sha256.Sum256(key))
	}
	if route.Limit.Shared {
		key = extjson.AppendString(append(key, `,"ns":{"db":`...), []byte(route.Namespace.DB))
		key = append(extjson.AppendString(append(key, `,"coll":`...), []byte(route.Namespace.Collection)), '}')
	}
	return append(key, '}'), err
}

// appendText appends a JSON string that holds the value's JSON, or null if the
// value is missing.
func appendText(dst []byte, v bsoncore.Value, mode extjson.Mode, spacing extjson.Spacing) ([]byte, error) {
	if v.Type == 0 {
		return append(dst, "null"...), nil
	}
	start := len(dst)
	dst, err := extjson.AppendValue(dst, byte(v.Type), v.Data, mode)
	// The text is written after the JSON, and then moved into its place.
	end := len(dst)
	dst = extjson.AppendAsText(dst, dst[start:end], spacing)
	return append(dst[:start], dst[end:]...), err
}
