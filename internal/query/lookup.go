package query

import (
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"tailrace/internal/event"
)

// Lookup asks for documents of one collection as they are now.
type Lookup struct {
	Namespace event.Namespace
	// Collection is its UUID. If the name now belongs to another, nothing is found.
	Collection []byte
	// Keys are documentKeys. No two have the same _id.
	Keys [][]byte
	// NotBefore is the time of the newest event among them.
	NotBefore event.Time
	// MaxBytes is the size from which no more of the answer is fetched; see ErrResultTooLarge.
	MaxBytes int
}

// Answer is what a Lookup has found.
type Answer struct {
	Found []Found
	// At is a cluster time that no write which the answer reflects comes after.
	At event.Time
	// UnknownCollection says that nothing could be looked for, as the name no longer has a collection of that UUID.
	UnknownCollection bool
}

// Found is a document that was looked up, with MongoDB's share of redaction done.
type Found struct {
	ID bsoncore.Value
	// Document is nil if the collection has been renamed since. It may also be nil if it is not Selected.
	Document []byte
	// Selected says that it satisfies the collection's where.
	Selected bool
}
