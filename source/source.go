// Package source holds everything that reads MongoDB: what the server is, and
// its change stream.
package source

import (
	"time"

	"tailrace/internal/conn"
	"tailrace/internal/rules"
)

// Options configures a Source.
type Options struct {
	Rules *rules.Set
	// BatchBytes is the size to aim for in each reply of the cursor. MongoDB
	// takes only a count, so after a run of small events one reply can still
	// reach its own limit of 16 MiB.
	BatchBytes int
}

// Source reads one MongoDB deployment. Use it from one goroutine at a time.
type Source struct {
	mongo *conn.Mongo
	opts  Options
	// patience is how long the cursor may stay silent.
	patience time.Duration
}

// New returns a Source without touching the network.
func New(mongo *conn.Mongo, opts Options) *Source {
	return &Source{mongo: mongo, opts: opts, patience: leastPatience}
}
