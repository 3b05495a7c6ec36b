package message

import (
	"cmp"
	"encoding/json"
	"errors"
	"strings"
	"time"

	"tailrace/consumer"
	"tailrace/internal/event"
	"tailrace/internal/rules"
	"tailrace/internal/wire"
)

// Change is a message's event, with its documents as values.
type Change struct {
	*consumer.Change
	key, after, before, updated Document
}

// errNoChange stands in for a parser's own error, which could quote a document.
var errNoChange = errors.New("it is not a change event")

// Decode reads the message's event.
func (m Message) Decode() (*Change, error) {
	body, err := m.eventJSON()
	if errors.Is(err, errNoDocumentKey) {
		return nil, err
	}
	if err != nil {
		return nil, errNoChange
	}
	change, err := consumer.Parse(body)
	if err != nil {
		return nil, err
	}
	change.ID = m.ID
	change.Time = m.Time()
	change.Order = m.SortKey()
	change.HashKey = m.HashKey
	if m.Op != event.Gap || change.Namespace != (consumer.Namespace{}) {
		change.Namespace = consumer.Namespace(m.Namespace) // the body of a rename has only the old name
	}
	return &Change{Change: change}, nil
}

// SortKey is the message's Order. For a message of a release that had none, it is the cluster time, with which every
// order starts.
func (m Message) SortKey() string { return cmp.Or(m.Order, m.ClusterTime().Hex()) }

// PrecedesChange reports whether this is the leave of a document that has moved, and whose change comes next.
func (m Message) PrecedesChange() bool {
	return m.Op == event.Leave && m.Order == event.OrderOfLeave(m.Order)
}

// eventJSON returns the event as the format json has it, or with the values of the message's own.
func (m Message) eventJSON() ([]byte, error) {
	body, err := m.JSON()
	switch {
	case err != nil:
		return nil, err
	case m.format() == wire.Debezium:
		return m.eventOfDebezium(body)
	case m.Format == wire.MongoDBKafka:
		return m.eventOfConnector()
	case m.ContentType != wire.ContentCloudEvents:
		return body, nil
	}
	var envelope struct {
		Data json.RawMessage `json:"data"`
	}
	err = json.Unmarshal(body, &envelope)
	return envelope.Data, err
}

// ClusterTime is that of the change, with which its id starts.
func (m Message) ClusterTime() event.Time {
	at, _ := event.ParseTime(m.ID[:min(len(m.ID), 16)])
	return at
}

// Time is the second of the change.
func (m Message) Time() time.Time { return m.ClusterTime().Wall() }

// KeyValues returns the documentKey, or nil.
func (c *Change) KeyValues() Document { return decodeOnce(c.Key, &c.key) }

// AfterValues returns the document after the change, or nil.
func (c *Change) AfterValues() Document { return decodeOnce(c.After, &c.after) }

// BeforeValues returns the document before the change, or nil.
func (c *Change) BeforeValues() Document { return decodeOnce(c.Before, &c.before) }

// Updated returns an update's new values by their dotted keys, or nil.
func (c *Change) Updated() Document {
	if c.Update == nil {
		return nil
	}
	return decodeOnce(c.Update.Updated, &c.updated)
}

func decodeOnce(text consumer.Document, kept *Document) Document {
	if *kept == nil && text != nil {
		value, _ := ParseValue(text) // the event as a whole has parsed
		*kept, _ = value.(Document)
	}
	return *kept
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

// EffectOn says what an update did at a dotted path, judging by its description alone.
func (c *Change) EffectOn(path string) Effect {
	keys := c.ChangedFields
	if d := c.Update; d != nil {
		keys = append([]string{}, d.Removed...)
		for key := range c.Updated() {
			keys = append(keys, key)
		}
		for _, array := range d.Truncated {
			keys = append(keys, array.Field)
		}
	}
	if c.Op != consumer.Update || keys == nil {
		return Unknown
	}
	effect := Untouched
	for _, key := range keys {
		effect = max(effect, effectOf(strings.Split(key, "."), strings.Split(path, ".")))
	}
	return effect
}

// effectOf says what a write to key does at path. Both are split at their dots.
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
