package main

import (
	"context"
	"fmt"
	"log"
	"slices"
)

// compareSizes drains the last tenth of each kind of backlog, and then all of it.
func (r *rig) compareSizes(ctx context.Context) error {
	rows := slices.DeleteFunc(r.contenders(), func(c contender) bool {
		return !slices.Contains([]string{bareCursor, noRules, onKafka}, c.name)
	})
	lines := [][]string{
		{"", "", "events", "events/s", "× bare", "time × a tenth's", "CPU µs/event",
			"broker µs", "MongoDB µs", "peak MiB", "a tenth's"},
	}
	for n, s := range []shape{
		{name: "200-byte documents", events: 1_000_000, perWrite: 1000, write: inserts(blobs(200))},
		{name: "100 KB documents", events: 10_000, perWrite: 50, write: inserts(blobs(100_000))},
		{name: "updates with images", events: 200_000, perWrite: 1000, images: true, existing: 1000, write: updateAll},
		{name: "1,000 collections", events: 500_000, perWrite: 10, collections: 1000, write: inserts(order)},
	} {
		log.Printf("Writing %d events: %s.", s.events, s.name)
		b, err := r.writeBacklog(ctx, fmt.Sprintf("shape%c", 'a'+n), s)
		if err == nil && n == 0 {
			err = r.warmUp(ctx, rows, b)
		}
		if err != nil {
			return err
		}
		var bare float64
		for _, c := range rows {
			tenth, err := r.drain(ctx, c, backlog{job: b.lastTenth})
			if err != nil {
				return fmt.Errorf("%s: %w", c.name, err)
			}
			all, err := r.drain(ctx, c, b)
			if err != nil {
				return fmt.Errorf("%s: %w", c.name, err)
			}
			if c.name == bareCursor {
				bare = all.rate
			}
			lines = append(lines, []string{
				s.name,
				c.name,
				cell("%.0f", float64(s.events)),
				cell("%.0f", all.rate),
				ratio(all.rate, bare),
				cell("%.1f", 10*tenth.rate/all.rate),
				cell("%.1f", all.cpuMicros),
				cell("%.1f", all.brokerMicros),
				cell("%.1f", all.mongoMicros),
				cell("%.0f", all.peakMiB),
				cell("%.0f", tenth.peakMiB),
			})
			log.Print(lines[len(lines)-1])
		}
	}
	return printTable("Each backlog beside a tenth of it, in one round", lines)
}
