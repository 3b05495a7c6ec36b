package pipeline

import (
	"context"

	"tailrace/internal/event"
	"tailrace/internal/query"
	"tailrace/internal/rules"
)

// Source is what the pipeline needs from MongoDB, as one role for each job.
type Source struct {
	Stream    Stream
	Documents Documents
	Oplog     Oplog
	Catalog   Catalog
	Preflight Preflight
}

// Stream is the change stream.
type Stream interface {
	// Read delivers every event at or after from until it fails. Its first batch is empty, and shows that the stream
	// is open.
	Read(ctx context.Context, from event.Time, deliver func(event.Batch) error) error
}

// Documents reads collections. Its methods run beside Stream.Read.
type Documents interface {
	// Lookup returns those of the documents that exist now.
	Lookup(ctx context.Context, lookup query.Lookup) (query.Answer, error)
	// Matches reports whether a collection's match lets an event through.
	Matches(ctx context.Context, ns event.Namespace, change []byte) (bool, error)
	// ShardKey returns the paths of a collection's shard key, or none if that is not known.
	ShardKey(ctx context.Context, ns event.Namespace) ([]string, error)
	// Page reads part of a collection as it was at a time.
	Page(ctx context.Context, request query.PageRequest) (query.Page, error)
	Count(ctx context.Context, ns event.Namespace, filter []byte) (int64, error)
}

// Oplog says which MongoDB this is, and how far back its history reaches.
type Oplog interface {
	Inspect(ctx context.Context) (query.Cluster, error)
	// OplogCovers reports whether a stream can start at a time.
	OplogCovers(ctx context.Context, from event.Time) (bool, error)
	// Oldest returns the earliest time, from the given one on, at which a stream can start.
	Oldest(ctx context.Context, from event.Time) (event.Time, error)
	// HasEventAt reports whether the stream's scope has an event at a time. It returns query.ErrHistoryLost if the
	// oplog no longer covers that time.
	HasEventAt(ctx context.Context, at event.Time) (bool, error)
}

// Catalog lists collections.
type Catalog interface {
	// ListNamespaces returns, in order, the collections that match a pattern or that one names in full.
	ListNamespaces(ctx context.Context, patterns []rules.Pattern) ([]event.Namespace, error)
}

// Preflight checks the rules against MongoDB.
type Preflight interface {
	// Probe fails if MongoDB refuses the stream.
	Probe(ctx context.Context) error
	// RequireImages fails if MongoDB keeps no images for a collection that requires them.
	RequireImages(ctx context.Context) error
	// Warnings says which configured names are likely to be mistakes, and which needed images MongoDB lacks.
	Warnings(ctx context.Context) ([]string, error)
}
