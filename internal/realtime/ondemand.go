package realtime

import (
	"context"
	"sync"

	"tailrace/internal/fault"
)

// onDemand is a hub that runs while any client uses it.
type onDemand[Hub any] struct {
	// start returns a hub whose feed runs until ctx ends. See feed for report.
	start func(ctx context.Context, report func(error)) *Hub
	// fatal takes a fault that needs a person.
	fatal func(error)

	mu    sync.Mutex
	hub   *Hub
	users int
	stop  context.CancelFunc
	// fault is what keeps the hub's feed from working, or nil.
	fault error
}

func (d *onDemand[Hub]) acquire() *Hub {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.users++
	if d.users > 1 {
		return d.hub
	}
	ctx, stop := context.WithCancel(context.Background())
	d.stop = stop
	d.hub = d.start(ctx, func(err error) {
		d.mu.Lock()
		defer d.mu.Unlock()
		if ctx.Err() == nil {
			d.fault = err
		}
		if fault.IsFatal(err) {
			d.fatal(err)
		}
	})
	return d.hub
}

func (d *onDemand[Hub]) release() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.users--
	if d.users == 0 {
		d.stop()
		d.hub = nil
		d.fault = nil
	}
}

func (d *onDemand[Hub]) trouble() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.fault
}
