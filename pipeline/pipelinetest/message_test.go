package pipelinetest_test

import (
	"bytes"
	"fmt"

	"go.mongodb.org/mongo-driver/v2/bson"

	"tailrace/checkpoint"
	"tailrace/internal/event"
	"tailrace/internal/rules"
	"tailrace/internal/wire"
	"tailrace/pipeline/pipelinetest"
	"tailrace/sink"
)

// body is a message as a consumer decodes it.
type body struct {
	ID          string         `bson:"_id"`
	Op          event.Op       `bson:"operationType"`
	ClusterTime bson.Timestamp `bson:"clusterTime"`
	// Serial is zero unless the message was made from the oplog.
	Serial      int64    `bson:"serial"`
	Key         key      `bson:"documentKey"`
	Document    *version `bson:"fullDocument"`
	Before      *version `bson:"fullDocumentBeforeChange"`
	Description struct {
		Updated *version `bson:"updatedFields"`
	} `bson:"updateDescription"`
	NS struct {
		DB         string `bson:"db"`
		Collection string `bson:"coll"`
	} `bson:"ns"`

	Transaction struct {
		ID    string `bson:"id"`
		Index int64  `bson:"index"`
	} `bson:"transaction"`
	Count int64 `bson:"count"`

	SnapshotID string            `bson:"snapshotId"`
	GapID      string            `bson:"gapId"`
	Partial    bool              `bson:"partial"`
	Reason     checkpoint.Reason `bson:"reason"`
	Patterns   []string          `bson:"patterns"`
	Except     []string          `bson:"except"`
	From       bson.Timestamp    `bson:"from"`
	// To is a timestamp in a gap, and a namespace in a rename.
	To bson.RawValue `bson:"to"`
}

// key is a documentKey.
type key struct {
	ID   int32  `bson:"_id"`
	Zone string `bson:"zone"`
	// place is the message's, and no part of its body.
	place string
}

type version struct {
	Version int64  `bson:"version"`
	Region  string `bson:"region"`
}

// message is a body with the collection whose subscribers got it.
type message struct {
	body
	namespace event.Namespace
	// place is as in placeOf.
	place     string
	hasSecret bool
	// toAll says that it is on the pipeline's own subject, which every consumer reads.
	toAll bool
}

func timeOf(ts bson.Timestamp) event.Time { return event.NewTime(ts.T, ts.I) }

func (m *message) time() event.Time { return timeOf(m.ClusterTime) }

func (m *message) showsAnotherPlace() bool {
	return m.Document != nil && m.Document.Region != m.place || m.Before != nil && m.Before.Region != m.place
}

// mayConcern reports whether a message on the pipeline's own subject is for a collection's consumers.
func (m *message) mayConcern(ns event.Namespace) bool {
	return m.Patterns == nil || rules.Selection{Include: m.Patterns, Exclude: m.Except}.Has(ns)
}

// covers reports whether a gap's range has a time.
func (m *message) covers(at event.Time) bool {
	return timeOf(m.From) <= at && at <= event.NewTime(m.To.Timestamp())
}

func (m *message) String() string {
	text := fmt.Sprintf("%s in %s at %s", m.Op, m.namespace, m.time().Hex())
	switch m.Op {
	case event.Gap:
		to := event.NewTime(m.To.Timestamp())
		return fmt.Sprintf("%s (%s, %s to %s)", text, m.Reason, timeOf(m.From).Hex(), to.Hex())
	case event.SnapshotBegin, event.SnapshotEnd:
		return fmt.Sprintf("%s (%s, %s, partial %t)", text, m.SnapshotID, m.Reason, m.Partial)
	default:
		return fmt.Sprintf("%s (serial %d, document %v %+v) %s", text, m.Serial, m.Key, m.Document, m.place)
	}
}

// read decodes what a broker holds, but for tombstones. Each body is decoded once.
func (m *model) read(broker *pipelinetest.Broker) []*message {
	var messages []*message
	for _, stored := range broker.Messages() {
		if stored.Body == nil {
			continue
		}
		if m.decoded[&stored.Body[0]] == nil {
			m.decoded[&stored.Body[0]] = m.decode(stored)
		}
		messages = append(messages, m.decoded[&stored.Body[0]])
	}
	return messages
}

func (m *model) decode(stored sink.Message) *message {
	data := stored.Body
	decoded := &message{namespace: stored.Namespace, place: placeOf(stored), toAll: stored.Meta}
	if stored.Large != nil {
		data = stored.Large.Body
	}
	for _, part := range [][]byte{data, stored.Body, stored.Key, fmt.Append(nil, stored.Destination, stored.Headers)} {
		decoded.hasSecret = decoded.hasSecret || bytes.Contains(part, []byte(pipelinetest.Secret))
	}
	if stored.ContentType == wire.ContentBSON {
		m.w.must(bson.Unmarshal(data, &decoded.body))
	} else {
		m.w.must(bson.UnmarshalExtJSON(data, false, &decoded.body))
	}
	if decoded.ID != stored.ID || decoded.Op != stored.Op {
		m.w.Fatalf(nothingLost+": the headers %s and %s are not those of the %s", stored.ID, stored.Op, decoded)
	}
	return decoded
}
