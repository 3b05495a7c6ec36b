package query

import (
	"time"

	"tailrace/internal/event"
)

// Cluster is what MongoDB says about itself.
type Cluster struct {
	// ID is the replica set's or sharded cluster's identity. It is empty when
	// the user may not read it.
	ID string
	// Set is the replica set's name, and is empty behind mongos.
	Set     string
	Version string
	// Latest is the time of the newest write, and Clock the server's own clock.
	Latest event.Time
	Clock  time.Time
	// Oldest is the time of the oplog's first entry, or zero when unknown.
	Oldest event.Time
	// Fill is how much of its size the oplog uses, or zero when unknown.
	Fill float64
	// Retention is the least time for which the oplog keeps an entry, whatever its size.
	Retention time.Duration
	// Members counts those of the replica set that hold data.
	Members int
	// RefinesKeysSilently says that a collection's shard key can be refined with no event in the stream.
	RefinesKeysSilently bool
}

// Sharded reports whether it is mongos that answers.
func (c Cluster) Sharded() bool { return c.Set == "" }

// InFuture reports whether MongoDB would skip writes if a stream started at t.
func (c Cluster) InFuture(t event.Time) bool {
	const slack = 10 * time.Second // routers' clocks differ a little
	return t > c.Latest && t.Wall().After(c.Clock.Add(slack))
}

// Headroom is how long the oplog can grow, at its write rate so far, before it loses anything.
func (c Cluster) Headroom() time.Duration {
	const longest = 365 * 24 * time.Hour
	window := max(c.Latest.Wall().Sub(c.Oldest.Wall()), time.Second)
	var room time.Duration
	if c.Fill > 0 && c.Fill < 1 {
		room = time.Duration(min(float64(window)*(1/c.Fill-1), float64(longest)))
	}
	return max(room, c.Retention-window)
}
