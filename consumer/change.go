package consumer

import (
	"bytes"
	"encoding/json"
	"errors"
	"time"
)

// Op is what has happened. Later releases may add more, so a handler should ignore those that it does not know.
type Op string

// The operations on one document.
const (
	Insert  Op = "insert"
	Update  Op = "update"
	Replace Op = "replace"
	Delete  Op = "delete"
	// Leave says that the document no longer belongs where it was: it has left the collection's where, or its key.
	Leave Op = "leave"
	// Snapshot is a copied document.
	Snapshot Op = "snapshot"
)

// The operations on a whole collection.
const (
	Drop          Op = "drop"
	Rename        Op = "rename"
	SnapshotBegin Op = "snapshot_begin"
	SnapshotEnd   Op = "snapshot_end"
	// Gap says that changes are missing. One without a Namespace may concern any collection.
	Gap Op = "gap"
)

// TransactionEnd follows the changes of a transaction. Only a Source gives it, to [RunTransactions].
const TransactionEnd Op = "transaction_end"

// The reasons of the gaps that a Source finds by itself. The pipeline's own have others, such as "history_lost".
const (
	// ReasonExpired is for messages that the broker removed before this consumer had handled them.
	ReasonExpired = "expired"
	// ReasonQueueLost is for a stream or partition that was restored, or made again.
	ReasonQueueLost = "queue_lost"
	// ReasonUnreadable is for one message whose large body is gone, or that cannot be decoded.
	ReasonUnreadable = "unreadable"
)

// Namespace names a collection.
type Namespace struct {
	DB         string `json:"db"`
	Collection string `json:"coll"`
}

func (n Namespace) String() string { return n.DB + "." + n.Collection }

// Change is one event, whatever the format of its message.
type Change struct {
	// ID is the same whenever the change is delivered again.
	ID        string    `json:"_id"`
	Op        Op        `json:"operationType"`
	Namespace Namespace `json:"ns"`
	// Time is the second in which MongoDB made the change.
	Time time.Time `json:"-"`
	// Order sorts as the stream does.
	Order string `json:"-"`
	// HashKey names the redaction key that made its hashes. Only hashes of one key can be compared.
	HashKey string `json:"-"`

	// Key is the documentKey, which has the _id.
	Key Document `json:"documentKey"`
	// After and Before are nil where the event has none. By default an update's After was looked up, and may be newer
	// than the change.
	After  Document `json:"fullDocument"`
	Before Document `json:"fullDocumentBeforeChange"`
	// Update is what an update wrote. Under keys_only it is nil, and ChangedFields has the names.
	Update        *UpdateDescription `json:"updateDescription"`
	ChangedFields []string           `json:"changedFields"`
	// Transaction is set for a change that was made in a transaction, if the sink has transactions = true.
	Transaction *TransactionRef `json:"transaction"`

	// Reason is why there is a gap or a snapshot.
	Reason     string `json:"reason"`
	SnapshotID string `json:"snapshotId"`
	// Partial says that a snapshot may lack documents that exist.
	Partial bool `json:"partial"`

	// Partition is empty on NATS. On Kafka, what concerns a whole collection comes once for each partition, and speaks
	// only for the documents that came through the same one.
	Partition string `json:"-"`
	// Detached says that this concerns a whole collection, and came in no order with that collection's changes.
	Detached bool `json:"-"`

	// JSON is the whole event, as the format json has it. It is nil in a gap that a Source has found.
	JSON json.RawMessage `json:"-"`
}

// UpdateDescription is MongoDB's. Its names are dotted paths.
type UpdateDescription struct {
	Updated   Document         `json:"updatedFields"`
	Removed   []string         `json:"removedFields"`
	Truncated []TruncatedArray `json:"truncatedArrays"`
}

// TruncatedArray is one that an update has made shorter.
type TruncatedArray struct {
	Field string `json:"field"`
	Size  Int    `json:"newSize"`
}

// TransactionRef says which transaction a change belongs to.
type TransactionRef struct {
	ID    string `json:"id"`
	Index Int    `json:"index"`
	// Count is, in a TransactionEnd, how many of the transaction's changes the Source has to give.
	Count int `json:"-"`
}

// errNoChange stands in for the parser's own error, which could quote a document.
var errNoChange = errors.New("it is not a change event")

// Parse reads an event in the format json, such as the data of a trigger's request. The change's JSON is text
// itself, and not a copy.
func Parse(text []byte) (*Change, error) {
	var event struct {
		Change
		ClusterTime struct {
			Timestamp struct {
				Seconds int64 `json:"t"`
			} `json:"$timestamp"`
		} `json:"clusterTime"`
	}
	if err := json.Unmarshal(text, &event); err != nil || event.Op == "" {
		return nil, errNoChange
	}
	event.JSON = text
	if seconds := event.ClusterTime.Timestamp.Seconds; seconds != 0 {
		event.Time = time.Unix(seconds, 0).UTC()
	}
	return &event.Change, nil
}

// DocumentID returns the document's _id as JSON. Where JSON cannot tell that from another _id, its exact form follows.
func (c *Change) DocumentID() string {
	var key struct {
		ID json.RawMessage `json:"_id"`
	}
	_ = json.Unmarshal(c.Key, &key) // without a key there is no id
	return string(key.ID) + c.exactKey()["_id"]
}

// exactKey returns the fields of the key that lose something as JSON.
func (c *Change) exactKey() map[string]string {
	var event struct {
		Exact map[string]string `json:"tailraceKey"`
	}
	if bytes.Contains(c.JSON, []byte(`"tailraceKey":`)) {
		_ = json.Unmarshal(c.JSON, &event) // the event as a whole has parsed
	}
	return event.Exact
}

func (op Op) wholeCollection() bool {
	return op == Drop || op == Rename || op == SnapshotBegin || op == SnapshotEnd || op == Gap
}
