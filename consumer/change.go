package consumer

import (
	"encoding/json"
	"errors"
	"strings"
	"time"

	"tailrace/internal/event"
	"tailrace/internal/rules"
	"tailrace/internal/wire"
)

// Change is a message's event, whatever its format. Its parts are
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
	// Reason, SnapshotID and Partial belong to gaps and snapshot markers.
	Reason     string `json:"reason"`
	SnapshotID string `json:"snapshotId"`
	Partial    bool   `json:"partial"`

	// Left and FollowsLeave are as in its Message.
	Left         map[string]string `json:"-"`
	FollowsLeave bool              `json:"-"`
	// PrecedesChange says that this leave is of a document that has moved, and whose change comes next.
	PrecedesChange bool `json:"-"`

	description *description
}

type description struct {
	Updated   Part     `json:"updatedFields"`
	Removed   []string `json:"removedFields"`
	Truncated []struct {
		Field string `json:"field"`
	} `json:"truncatedArrays"`
}

// errNoChange stands in for the parser's own error, which could quote a document.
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
	c := &Change{JSON: body, Left: m.Left, FollowsLeave: m.FollowsLeave}
	c.PrecedesChange = m.Op == event.Leave && m.Order == event.OrderOfLeave(m.Order)
	if err := json.Unmarshal(body, c); err != nil || c.Op == "" {
		return nil, errNoChange
	}
	if c.Description.Present() {
		if err := json.Unmarshal(c.Description.JSON, &c.description); err != nil {
			return nil, errNoChange
		}
	}
	return c, nil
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

// EffectOn says what an update did at a dotted path, judging by its description alone.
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
