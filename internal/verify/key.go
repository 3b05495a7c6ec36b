package verify

import (
	"bytes"
	"encoding/json"
	"fmt"
	"hash/maphash"
	"regexp"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"tailrace/consumer"
)

// name returns a documentKey, or just its _id, with a hash of that.
func (v *Verify) name(key json.RawMessage) (json.RawMessage, uint64) {
	if !v.wholeKey() {
		var only struct {
			ID json.RawMessage `json:"_id"`
		}
		_ = json.Unmarshal(key, &only) // it has been parsed or written here
		key = fmt.Appendf(nil, `{"_id":%s}`, only.ID)
	}
	return key, maphash.Bytes(seed, plainNumbers(key))
}

// typedNumber also matches strings, so as to find nothing inside them.
var typedNumber = regexp.MustCompile(`\{"\$number\w+":"([^"]*?)(?:\.0+)?"\}|("(?:[^"\\]|\\.)*")|(\d)\.0\b`)

// plainNumbers writes equal numbers alike, as a replace can change their type in an _id.
func plainNumbers(key []byte) []byte {
	if !bytes.Contains(key, []byte("$number")) && !bytes.Contains(key, []byte(".0")) {
		return key
	}
	return typedNumber.ReplaceAll(key, []byte("$1$2$3"))
}

// extraDocument names one that only the broker has. It reports false if the rules
// would not have let its key out, which is then from before them.
func (v *Verify) extraDocument(m consumer.Message, key json.RawMessage) (document, bool) {
	var exact, whole bson.Raw
	if bson.UnmarshalExtJSON(key, false, &whole) != nil || !v.redacted(whole) {
		return document{}, false
	}
	// A Kafka record's key has the exact type.
	if bson.UnmarshalExtJSON(m.Key, false, &exact) != nil || exact.Lookup("_id").Type == 0 {
		exact = whole
	}
	return document{slices.Clone(key), bsoncore.Document(exact).Lookup("_id")}, true
}

// redacted reports whether the rules would change nothing in a key but the digits of digests.
func (v *Verify) redacted(key []byte) bool {
	before := bsoncore.AppendDocumentElement(nil, "documentKey", key)
	after, err := v.redactor.Event(nil, before)
	return err == nil && slices.EqualFunc(before, after, func(a, b byte) bool { return a == b || strings.IndexByte("0123456789abcdef", a) >= 0 })
}
