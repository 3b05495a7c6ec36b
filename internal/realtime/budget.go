package realtime

import (
	"sync/atomic"
)

// budget is the memory for frames that wait for their clients. Each stream is sure
// of a small share, so that stalled ones cannot use up what the others need.
type budget struct {
	perStream, share, pool int64
	// borrowed is what streams hold beyond their shares, and used all that they hold.
	borrowed, used atomic.Int64
}

func newBudget(perStream, total int64, streams int) *budget {
	share := min(total/2/int64(streams), perStream)
	return &budget{perStream: perStream, share: share, pool: total - share*int64(streams)}
}

// resize reports whether a stream may go from one size to another, and then counts it so.
func (b *budget) resize(from, to int64) bool {
	more := max(to-b.share, 0) - max(from-b.share, 0)
	borrowed := b.borrowed.Add(more)
	if more > 0 && borrowed > b.pool {
		b.borrowed.Add(-more)
		return false
	}
	b.used.Add(to - from)
	return true
}

// borrow takes bytes from the pool for something other than frames, or gives them back if they are negative.
func (b *budget) borrow(bytes int64) bool {
	if b.borrowed.Add(bytes) > b.pool && bytes > 0 {
		b.borrowed.Add(-bytes)
		return false
	}
	b.used.Add(bytes)
	return true
}
