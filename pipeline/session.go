package pipeline

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"tailrace/checkpoint"
	"tailrace/internal/event"
)

// session is the life of one cursor and one writer for each sink.
type session struct {
	*Pipeline
	cluster event.Cluster
	salt    []byte
	lanes   []*lane
	// from is the earliest of the lanes' starting positions.
	from event.Position
}

// run is the main loop. Reading, encoding and publishing overlap, and the
// checkpoint is written only from what the lanes have had acknowledged.
func (s *session) run(stop context.Context) error {
	// After a stop, what has been encoded still gets time to reach the brokers.
	ctx, abort := context.WithCancel(context.WithoutCancel(stop))
	defer abort()
	defer context.AfterFunc(stop, func() {
		s.report.stopping()
		time.AfterFunc(drainTimeout, abort)
	})()

	var feedErr, commitErr error
	work, workCtx := errgroup.WithContext(ctx)
	work.Go(func() error {
		// A fault on this side is held back until the events before it are out.
		feedErr = s.feed(workCtx, stop)
		return nil
	})
	for _, l := range s.lanes {
		work.Go(func() error { return l.publish(workCtx, s.opts.Keeper) })
	}
	committed := make(chan struct{})
	go func() {
		defer close(committed)
		if commitErr = s.commitRegularly(workCtx); commitErr != nil {
			abort()
		}
	}()
	publishErr := work.Wait()
	<-committed

	s.commitLast(stop)
	return gravest(commitErr, publishErr, feedErr)
}

// feed reads and encodes until a stop or a fault, then closes the lanes' queues.
func (s *session) feed(ctx, stop context.Context) error {
	defer func() {
		for _, l := range s.lanes {
			l.queue.close()
		}
	}()
	reading, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(stop, cancel)()

	batches := make(chan event.Batch)
	var readErr error
	go func() {
		defer close(batches)
		readErr = s.opts.Source.Read(reading, s.from.Time, func(batch event.Batch) error {
			select {
			case batches <- batch:
				return nil
			case <-reading.Done():
				return reading.Err()
			}
		})
	}()

	var err error
	dispatch, opened := newDispatcher(s), false
	for batch := range batches {
		if !opened {
			opened = true
			s.report.streaming(s.from, s.cluster, s.opts.Rules.Scope())
		}
		if err == nil {
			if err = dispatch.batch(ctx, batch); err != nil {
				cancel()
			}
		}
	}
	if errors.Is(readErr, event.ErrHistoryLost) {
		readErr = s.historyLost()
	}
	return cmp.Or(err, readErr)
}

func (s *session) historyLost() error {
	reach := ""
	if s.cluster.Oldest != 0 {
		reach = ", and it starts at " + s.cluster.Oldest.String()
	}
	return event.Fatalf("history is lost: changes since %s are needed, but MongoDB's oplog no longer holds them%s", s.checkpointed(), reach).
		Fixf("to go on without them, remove the checkpoint (%s), set source.start to a recent time, and copy the data "+
			"to consumers again; a larger oplog (replSetResizeOplog) prevents this", s.opts.Keeper.Where())
}

// checkpointed returns the position that every lane has had acknowledged.
func (s *session) checkpointed() event.Position {
	var record checkpoint.Record
	record.SetSinks(s.acknowledged())
	return record.Position
}

func (s *session) moved() bool { return s.checkpointed().Compare(s.from) > 0 }

func (s *session) close() {
	for _, l := range s.lanes {
		l.writer.Close()
	}
}

// gravest picks a fatal error over a cause, and a cause over the cancellations
// that it set off.
func gravest(errs ...error) error {
	if i := slices.IndexFunc(errs, event.IsFatal); i >= 0 {
		return errs[i]
	}
	if i := slices.IndexFunc(errs, func(err error) bool { return err != nil && !errors.Is(err, context.Canceled) }); i >= 0 {
		return errs[i]
	}
	return cmp.Or(errs...)
}
