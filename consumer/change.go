package consumer

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"tailrace/internal/event"
	"tailrace/internal/rules"
	"tailrace/internal/wire"
)

// Change is a message's event, in any format but debezium. Its parts are
// Extended JSON, and empty where the event has none or null.
type Change struct {
	Op event.Op `json:"operationType"`
	// JSON is the whole event.
	JSON        json.RawMessage `json:"-"`
	Key         Part            `json:"documentKey"`
	After       Part            `json:"fullDocument"`
	Before      Part            `json:"fullDocumentBeforeChange"`
	Description Part            `json:"updateDescription"`
	// ChangedFields stands in for Description under keys_only.
	ChangedFields []string `json:"changedFields"`
	// These are of gaps and snapshot markers.
	Reason     string `json:"reason"`
	SnapshotID string `json:"snapshotId"`
	Partial    bool   `json:"partial"`

	description *description
}

type description struct {
	Updated   Part     `json:"updatedFields"`
	Removed   []string `json:"removedFields"`
	Truncated []struct {
		Field string `json:"field"`
	} `json:"truncatedArrays"`
}

var errNoChange = errors.New("it is not a change event in a format other than debezium")

// Decode reads the message's event.
func (m Message) Decode() (*Change, error) {
	body, err := m.JSON()
	if err == nil && m.ContentType == wire.ContentCloudEvents {
		var envelope struct {
			Data json.RawMessage `json:"data"`
		}
		err = json.Unmarshal(body, &envelope)
		body = envelope.Data
	}
	c := &Change{JSON: body}
	// The parser's own error could quote a document.
	if err != nil || json.Unmarshal(body, c) != nil || c.Op == "" {
		return nil, errNoChange
	}
	if c.Description.Present() && json.Unmarshal(c.Description.JSON, &c.description) != nil {
		return nil, errNoChange
	}
	return c, nil
}

// ClusterTime is that of the change, with which its id starts.
func (m Message) ClusterTime() event.Time {
	at, _ := event.ParseTime(m.ID[:min(len(m.ID), 16)])
	return at
}

// Time is the second of the change.
func (m Message) Time() time.Time { return m.ClusterTime().Wall() }

// Updated returns an update's new values by their dotted keys, or nil.
func (c *Change) Updated() Document {
	if c.description == nil {
		return nil
	}
	return c.description.Updated.Document()
}

// Effect is what an update is known to have done at a path.
type Effect int

// The effects, from the weakest.
const (
	Untouched Effect = iota
	// Unknown is for a write to something around the path, or one that is not described.
	Unknown
	Touched
)

// EffectOn judges by the update's description alone.
func (c *Change) EffectOn(path string) Effect {
	keys := c.ChangedFields
	if d := c.description; d != nil {
		keys = append([]string{}, d.Removed...)
		for key := range c.Updated() {
			keys = append(keys, key)
		}
		for _, array := range d.Truncated {
			keys = append(keys, array.Field)
		}
	}
	if c.Op != event.Update || keys == nil {
		return Unknown
	}
	effect := Untouched
	for _, key := range keys {
		effect = max(effect, effectOf(strings.Split(key, "."), strings.Split(path, ".")))
	}
	return effect
}

func effectOf(key, path []string) Effect {
	switch {
	case len(path) == 0:
		return Touched
	case len(key) == 0:
		return Unknown
	case key[0] == path[0]:
		return effectOf(key[1:], path[1:])
	case rules.IsNumeric(key[0]) && !rules.IsNumeric(path[0]): // a path passes through arrays
		return effectOf(key[1:], path)
	}
	return Untouched
}

// Value is a string, int64, float64, bool, time.Time, nil, []Value or Document.
// An ObjectId is its hex digits, and a UUID its usual text.
type Value = any

// Document is one whose shape is not known ahead.
type Document = map[string]Value

// Part is a document within an event, which is decoded on first use.
type Part struct {
	JSON     json.RawMessage
	document Document
}

// UnmarshalJSON implements json.Unmarshaler. It refers to the message's body.
func (p *Part) UnmarshalJSON(data []byte) error {
	if bytes.HasPrefix(data, []byte("{")) {
		p.JSON = data
	}
	return nil
}

// Present reports whether there is a document.
func (p *Part) Present() bool { return p.JSON != nil }

// Document returns nil if there is none.
func (p *Part) Document() Document {
	if p.document == nil && p.Present() {
		value, _ := ParseValue(p.JSON) // the event as a whole has parsed
		p.document, _ = value.(Document)
	}
	return p.document
}

// ParseValue reads Extended JSON.
func ParseValue(text []byte) (Value, error) {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	var value Value
	if err := decoder.Decode(&value); err != nil || decoder.More() {
		return nil, errors.New("it is not JSON")
	}
	return plain(value), nil
}

func plain(value Value) Value {
	switch v := value.(type) {
	case json.Number:
		return number(string(v))
	case []Value:
		for i := range v {
			v[i] = plain(v[i])
		}
	case Document:
		for name := range v {
			if v[name] = plain(v[name]); len(v) == 1 && strings.HasPrefix(name, "$") {
				return unwrap(v, name)
			}
		}
	}
	return value
}

func number(text string) Value {
	if n, err := strconv.ParseInt(text, 10, 64); err == nil {
		return n
	}
	n, _ := strconv.ParseFloat(text, 64) // one out of range is an infinity
	return n
}

func unwrap(wrapper Document, name string) Value {
	text, isText := wrapper[name].(string)
	switch name {
	case "$oid", "$symbol", "$uuid":
		return wrapper[name]
	case "$numberInt", "$numberLong", "$numberDouble", "$numberDecimal":
		if isText {
			return number(text)
		}
	case "$date":
		if millis, ok := wrapper[name].(int64); ok {
			return time.UnixMilli(millis).UTC()
		}
		if at, err := time.Parse(time.RFC3339, text); err == nil {
			return at
		}
	case "$binary":
		binary, _ := wrapper[name].(Document)
		encoded, _ := binary["base64"].(string)
		if b, _ := base64.StdEncoding.DecodeString(encoded); len(b) == 16 && binary["subType"] == "04" {
			return fmt.Sprintf("%x-%x-%x-%x-%x", b[:4], b[4:6], b[6:8], b[8:10], b[10:])
		}
	}
	return wrapper
}

// At returns the values at a dotted path, which passes through arrays.
func At(value Value, path string) (found []Value) {
	name, rest, more := strings.Cut(path, ".")
	switch v := value.(type) {
	case Document:
		if inner, ok := v[name]; ok && more {
			return At(inner, rest)
		} else if ok {
			return []Value{inner}
		}
	case []Value:
		for i, element := range v {
			found = append(found, At(element, path)...)
			if rules.IsNumeric(name) {
				found = append(found, At(Document{strconv.Itoa(i): element}, path)...)
			}
		}
	}
	return found
}
