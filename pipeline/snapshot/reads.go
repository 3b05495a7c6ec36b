package snapshot

import (
	"context"
	"time"

	"tailrace/internal/query"
)

// read is one request to MongoDB, on a goroutine of its own.
type read struct {
	request query.PageRequest
	started time.Time
	cancel  func()
	// bounded gets the cursor of the next page, if that is known before the rows are. following keeps it.
	bounded   chan []byte
	following []byte

	// done is closed when the rest is set.
	done chan struct{}
	page query.Page
	err  error
	took time.Duration
}

// startRead signals progress whenever there is more to know of the read.
func startRead(ctx context.Context, documents Documents, request query.PageRequest, progress chan<- struct{}) *read {
	ctx, cancel := context.WithCancel(ctx)
	r := &read{
		request: request, started: time.Now(), cancel: cancel,
		bounded: make(chan []byte, 1), done: make(chan struct{}),
	}
	signal := func() {
		select {
		case progress <- struct{}{}:
		default:
		}
	}
	request.OnBound = func(cursor []byte) {
		r.bounded <- cursor
		signal()
	}
	go func() {
		defer cancel()
		r.page, r.err = documents.Page(ctx, request)
		r.took = time.Since(r.started)
		close(r.done)
		signal()
	}()
	return r
}

// endsWithin reports whether the read has ended, and waits for that until it is a certain age.
func (r *read) endsWithin(age time.Duration) bool {
	if left := age - time.Since(r.started); left > 0 {
		select {
		case <-r.done:
		case <-time.After(left):
		}
	}
	select {
	case <-r.done:
		return true
	default:
		return false
	}
}

// nextCursor is empty if there is no further page, or none is known yet.
func (r *read) nextCursor() []byte {
	if r.endsWithin(0) {
		return r.page.Cursor
	}
	if len(r.bounded) > 0 {
		r.following = <-r.bounded
	}
	return r.following
}

func (r *read) stop() {
	r.cancel()
	<-r.done
}
