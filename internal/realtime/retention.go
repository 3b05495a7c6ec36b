package realtime

import (
	"context"
	"sync"
	"time"

	"tailrace/internal/message"
	"tailrace/internal/read"
)

// retention remembers since when the broker has had every revocation.
//
// A Kafka partition that is empty can only say that it has had them all since now. Asked anew for each hub, it would
// refuse every token, as each is a moment older than that. It is safe for concurrent use.
type retention struct {
	mu sync.Mutex
	// since holds while the topics start at the place with the id start.
	start string
	since time.Time
}

// keptSince is read.Log's, but no later than it was before unless the broker has removed more. seen is what the broker
// held before the call.
func (r *retention) keptSince(
	ctx context.Context,
	log read.Log,
	of message.Filter,
	seen read.Extents,
) (time.Time, error) {
	since, err := log.KeptSince(ctx, of)
	if err != nil {
		return since, err
	}
	extents, err := log.Extents(ctx, of)
	start := idOf(extents.Start())
	if err != nil || start != idOf(seen.Start()) {
		return since, err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if start != r.start || since.Before(r.since) {
		r.start, r.since = start, since
	}
	return r.since, nil
}
