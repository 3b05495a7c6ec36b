package query

import (
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"tailrace/internal/event"
)

// PageRequest asks for the next documents of a collection in the order of their ids.
type PageRequest struct {
	Namespace event.Namespace
	// At is the time as of which they are read.
	At event.Time
	// Filter is a query in BSON, or empty.
	Filter []byte
	// IDs, unless it is empty, asks for all the documents with these ids in one page, in any order.
	IDs []bsoncore.Value
	// WithoutMatch leaves the collection's match out of the rules.
	WithoutMatch bool
	// Cursor is that of the page before, or empty for the first.
	Cursor []byte
	// Documents is how many to go through, whether the rules select them or not.
	Documents int
	// MaxBytes is the size from which no more of the answer is fetched; see ErrResultTooLarge.
	MaxBytes int
	// OnBound, unless it is nil, may be told the page's Cursor once, before its rows are read. BoundFirst asks for that
	// even if it takes a further query.
	OnBound    func(cursor []byte)
	BoundFirst bool
}

// Page is the answer to a PageRequest.
type Page struct {
	Rows []Row
	// Scanned counts the documents that were gone through.
	Scanned int
	// Cursor is a BSON document of ids. It is empty after the last page.
	Cursor []byte
}

// Row is a document, with MongoDB's share of redaction done.
type Row struct {
	// Key is the documentKey that its changes have.
	Key      []byte
	Document []byte
}

// UnreadableRow is the fatal error of a page with a document on which a rule fails.
type UnreadableRow struct {
	// Key is the documentKey. It is not redacted, so the error's text lacks it.
	Key []byte
	Err error
}

func (e UnreadableRow) Error() string { return e.Err.Error() }

func (e UnreadableRow) Unwrap() error { return e.Err }
