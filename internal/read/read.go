// Package read is what the readers of both brokers have in common. They join no group, and leave nothing behind.
package read

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"tailrace/internal/fault"
	"tailrace/internal/message"
	"tailrace/internal/retry"
)

// Options says what to read.
type Options struct {
	Filter message.Filter
	// FromStart reads what the broker already holds, and not only new messages.
	FromStart bool
	// Since, if it is set, spares FromStart the messages that the broker got before it.
	Since time.Time
	// Follow waits for more, and through outages. Without it, reading ends at
	// what was the last message, and any fault is an error.
	Follow bool
	// EachCopy gives what concerns a whole collection once for each partition.
	EachCopy bool
	// Tombstones also gives the messages without a body, which only remove a key.
	Tombstones bool
	Log        *slog.Logger
}

// Retention is what a broker's limits may have removed.
type Retention struct {
	// Trimmed has the partitions that have lost their start. A stream is partition 0.
	Trimmed []int32
	// Lossy says that messages can be gone from the middle.
	Lossy bool
}

// HandlerError is the caller's own, and ends reading.
type HandlerError struct{ Err error }

func (e HandlerError) Error() string { return e.Err.Error() }

// ThroughFaults calls read once, or with opts.Follow again after each fault that may pass.
func ThroughFaults(ctx context.Context, opts Options, read func(context.Context) error) error {
	var logged string
	for {
		err := read(ctx)
		if stop, ok := errors.AsType[HandlerError](err); ok {
			return stop.Err
		}
		if ctx.Err() != nil {
			return nil //nolint:nilerr // being told to stop is no failure
		}
		if !opts.Follow || fault.IsFatal(err) {
			return err
		}
		if err.Error() != logged {
			logged = err.Error()
			opts.Log.Warn("waiting to try again", "cause", err)
		}
		if !retry.Sleep(ctx, 250*time.Millisecond) {
			return nil
		}
	}
}
