// Package memory keeps the process within a container's limit.
package memory

import (
	"log/slog"
	"math"
	"runtime/debug"

	"github.com/KimMachineGun/automemlimit/memlimit"
	"github.com/dustin/go-humanize"
)

// Limit tells the garbage collector of the cgroup's limit, unless GOMEMLIMIT has
// told it of one. It returns the limit, or zero if there is none.
func Limit() int64 {
	_, _ = memlimit.Set(memlimit.WithLogger(slog.New(slog.DiscardHandler))) // outside a cgroup there is no limit
	if limit := debug.SetMemoryLimit(-1); limit != math.MaxInt64 {
		return limit
	}
	return 0
}

// Fit returns a buffer that leaves room, within the limit, for everything else.
func Fit(buffer int, log *slog.Logger) int {
	// The heap grows to about three buffers, beside the program and one large event.
	const buffers, rest, least = 3, 100 << 20, 4 << 20
	limit := Limit()
	if fitting := max(int(limit-rest)/buffers, least); limit > 0 && fitting < buffer {
		log.Warn("pipeline.buffer is lowered to fit the memory limit", "limit", humanize.IBytes(uint64(limit)), "buffer", humanize.IBytes(uint64(fitting)))
		return fitting
	}
	return buffer
}
