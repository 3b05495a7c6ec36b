package pipeline

import (
	"context"
	"errors"
	"sync"
	"time"

	"tailrace/internal/event"
	"tailrace/pipeline/output"
)

// session is the life of one cursor, with the sinks that share it. They can leave it one by one, and none joins.
type session struct {
	// from is where the cursor starts: the earliest of the sinks' positions.
	from       event.Position
	startedAt  time.Time
	dispatcher *dispatcher
	group      *output.Group
	// outputs are those that it began with.
	outputs []*output.Output
	status  *cursorStatus

	// The rest belongs to the supervisor.

	// stopReading has the session publish what it has read, and end. isEnding says that it has been called.
	stopReading func()
	isEnding    bool
	// fault is one that concerns several of its sinks, and has been judged for the first of them.
	fault        error
	faultIsFinal bool
}

// sessionEvents hears of the end of a session's parts. It is called on their goroutines.
type sessionEvents struct {
	cursorClosed func()
	// released says that a sink's writer is free. With a nil error, it has acknowledged all that was read.
	released func(out *output.Output, err error)
}

// run gives the dispatcher and each output a goroutine, and returns when they have all ended. The cursor is read until
// reading ends. What has been read by then is still published, unless ctx ends too.
//
// Nothing is lost, because the checkpoint never hears how far the cursor is. It is written only from
// Output.Acknowledged, which passes an event once the sink has acknowledged every message made from it. So whenever
// the process dies, everything after the checkpoint is still to be read from the oplog.
func (s *session) run(ctx, reading context.Context, events sessionEvents) {
	ctx, abort := context.WithCancel(ctx)
	defer abort()

	var readErr error
	readEnded := make(chan struct{})
	go func() {
		reading, cancel := context.WithCancel(reading)
		defer cancel()
		defer context.AfterFunc(ctx, cancel)()
		// A fault in reading does not stop the outputs: the events before it are still published.
		readErr = s.dispatcher.run(ctx, reading)
		if errors.Is(readErr, context.Canceled) && reading.Err() != nil {
			readErr = nil
		}
		s.status.closed()
		events.cursorClosed()
		s.group.CloseQueues()
		close(readEnded)
	}()

	var publishing sync.WaitGroup
	for _, out := range s.outputs {
		publishing.Go(func() {
			err := out.Run(ctx)
			if err == nil {
				<-readEnded
				err = readErr
			}
			events.released(out, err)
		})
	}
	publishing.Wait()
	abort()
	<-readEnded
}
