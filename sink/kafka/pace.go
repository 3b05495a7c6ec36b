package kafka

import (
	"time"

	"tailrace/sink"
)

const (
	// A transaction costs five round trips whatever its size, so one may be half of the default buffer.
	maxBatchMessages = 40_000
	maxBatchBytes    = 32 << 20
	firstBatchBytes  = 256 << 10
	leastBatchBytes  = 4 << 10

	// longestSilence keeps within what the client accepts.
	longestSilence = 20 * time.Minute
)

// pace fits batches and timeouts to how fast the cluster has been taking records. It outlives a writer, so that the
// next one does not try again what has just taken too long. It does no I/O.
//
// Batches begin small and double while they are quick. A quota lets a burst through before it throttles, so a larger
// step could overshoot by more than a transaction's timeout. Only when a batch cannot be made smaller does the sink
// wait longer for it.
type pace struct {
	// timeout is how long a batch within its budget waits for a sign of life. The other times start as multiples of it.
	timeout time.Duration
	// budget bounds a batch's bodies in bytes. One larger unit goes alone.
	budget int
	// silence is how long such a unit waits for a sign of life.
	silence time.Duration
	// transaction is the timeout to ask for, and refused the shortest that the broker has refused, or zero.
	transaction, refused time.Duration
	// slowBytes is the size of the last batch for which one of those times grew.
	slowBytes int
}

func newPace(timeout time.Duration) *pace {
	return &pace{timeout: timeout, budget: firstBatchBytes, silence: timeout, transaction: 3 * timeout}
}

// batch is some leading units of a queue.
type batch struct {
	units []sink.Unit
	bytes int
	// full says that more units were waiting.
	full bool
}

func (p *pace) take(waiting []sink.Unit) batch {
	const headerBytes = 256 // about what a message has beside its body
	b := batch{units: sink.Leading(waiting, min(p.budget/headerBytes, maxBatchMessages), p.budget)}
	b.full = len(b.units) < len(waiting)
	for m := range sink.Messages(b.units) {
		b.bytes += len(m.Body) + headerBytes
		if m.Large != nil {
			b.bytes += m.Large.Size()
		}
	}
	return b
}

// patience is how long a batch waits for a sign of life.
func (p *pace) patience(b batch) time.Duration {
	if len(b.units) == 1 && b.bytes > leastBatchBytes {
		return p.silence
	}
	return p.timeout
}

// published aims the next batch at a quarter of the timeout. Once a batch as large as the slow one is quick, the times
// are the first ones again, so that outages do not add up to a long wait.
func (p *pace) published(b batch, took time.Duration) {
	target := p.timeout / 4
	if took <= target && b.bytes >= p.slowBytes {
		p.silence = p.timeout
		p.transaction = 3 * p.timeout
	}
	switch {
	case took > target:
		p.shrinkTo(int(float64(b.bytes) * target.Seconds() / took.Seconds()))
	case took < target/2 && b.full:
		p.budget = min(2*p.budget, maxBatchBytes)
	}
}

// stalled is for a batch of which nothing was heard for too long. That may be an outage, or a request that is still
// on its way over a slow link.
func (p *pace) stalled(b batch) {
	p.shrinkTo(b.bytes / 8)
	if len(b.units) == 1 && b.bytes > leastBatchBytes {
		p.silence = min(2*p.silence, longestSilence)
		p.slowBytes = b.bytes
	}
}

// expired is for a batch that outlasted its transaction. It reports false if the next try can do no better, because
// the batch is one unit and the broker allows no longer.
func (p *pace) expired(b batch, allowed time.Duration) bool {
	p.shrinkTo(b.bytes / 8)
	if len(b.units) > 1 {
		return true
	}
	if p.refused != 0 {
		allowed = min(allowed, belowRefused(p.refused))
	}
	p.slowBytes = b.bytes
	before := p.transaction
	p.transaction = max(min(4*before, allowed), before)
	return p.transaction > before
}

// transactionRefused steps back from a timeout that the broker does not allow. It reports false at the first timeout.
func (p *pace) transactionRefused() bool {
	p.refused = p.transaction
	p.transaction = max(belowRefused(p.refused), 3*p.timeout)
	return p.transaction < p.refused
}

func belowRefused(timeout time.Duration) time.Duration { return timeout * 3 / 4 }

func (p *pace) shrinkTo(bytes int) { p.budget = max(min(p.budget, bytes), leastBatchBytes) }
