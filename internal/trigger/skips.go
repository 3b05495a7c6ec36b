package trigger

import (
	"context"
	"fmt"
	"sync"
	"time"

	"tailrace/internal/queue"
)

// skips records the jobs that are past max_backlog, as one gap for each run of them. It is safe for concurrent use.
//
// The gap is stored before the first job of a run is acknowledged, so none is skipped in silence. Its count follows
// within seconds, and can be too low after a crash.
type skips struct {
	journal queue.Journal

	mu   sync.Mutex
	gap  queue.Entry
	last time.Time
	// stored is the count that the journal has.
	stored int64
}

func (s *skips) note(ctx context.Context, jobID string) error {
	const endOfRun = time.Minute
	s.mu.Lock()
	defer s.mu.Unlock()
	continues := time.Since(s.last) < endOfRun
	s.last = time.Now()
	if continues && s.stored > 0 {
		s.gap.Count++
		return nil
	}
	s.gap = queue.Entry{Kind: queue.Gap, ID: "skipped_" + jobID, Reason: queue.ReasonMaxBacklog, Count: 1}
	s.stored = 0
	return s.store(ctx)
}

// flush brings the stored count up to date.
func (s *skips) flush(ctx context.Context) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stored == s.gap.Count {
		return nil
	}
	return s.store(ctx)
}

func (s *skips) store(ctx context.Context) error {
	s.gap.Detail = fmt.Sprintf("the oldest %d jobs were skipped, as more than max_backlog were waiting", s.gap.Count)
	err := s.journal.Record(ctx, s.gap)
	if err == nil {
		s.stored = s.gap.Count
	}
	return err
}
