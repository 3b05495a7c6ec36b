package ops

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"tailrace/checkpoint"
	"tailrace/internal/logging"
)

// PoisonReport is the change that a pipeline has stopped at.
type PoisonReport struct {
	Namespace string    `json:"namespace"`
	Time      time.Time `json:"time"`
	Sink      string    `json:"sink,omitempty"`
	// Change says in words which it is, with its redacted key.
	Change string `json:"change"`
	Cause  string `json:"cause"`
}

func newPoisonReport(p checkpoint.Poison) *PoisonReport {
	return &PoisonReport{Namespace: p.Namespace, Time: p.Time.Wall(), Sink: p.Sink, Change: p.String(), Cause: p.Cause}
}

// PlanSkip returns the change that a sink has stopped at, and the question to ask before it is skipped. The sink may be
// left empty if there is only one such change.
func (c Client) PlanSkip(sink string) (_ checkpoint.Poison, question string, err error) {
	record := c.Checkpoint.Record()
	stops := record.Stops()
	if len(stops) == 0 {
		return checkpoint.Poison{}, "", NotFoundError("the pipeline is not stopped at a change that can be skipped")
	}
	poison := cmp.Or(record.StopOf(sink), &stops[0])
	switch {
	case sink == "" && len(stops) > 1:
		var each []string
		for _, stop := range stops {
			each = append(each, fmt.Sprintf("--sink %s for %s", stop.Stopped[0], stop))
		}
		return *poison, "", Mistakef("sinks have stopped at different changes; add %s", strings.Join(each, ", or "))
	case sink == "":
	case len(stops) == 1 && poison.Sink == "":
		return *poison, "", Mistakef("--sink: no sink can get %s; leave --sink out", poison)
	case !slices.Contains(poison.Stopped, sink):
		return *poison, "", Mistakef("--sink: it is not %s that has stopped at %s", sink, poison)
	}
	const form = "The pipeline has stopped at %s: %s.\nSkip it? Consumers will get a gap in its place."
	return *poison, fmt.Sprintf(form, logging.Printable(poison.String()), logging.Printable(poison.Cause)), nil
}

// Skip asks the leader, or the next one, to pass a change.
func (c Client) Skip(ctx context.Context, poison checkpoint.Poison) error {
	return c.Checkpoint.Update(ctx, func(r *checkpoint.Record) error {
		if !r.SkipPoison(poison) {
			return NotFoundError("the pipeline is no longer stopped at that change, so nothing was skipped")
		}
		r.AddAuditEntry(c.By, "skip", poison.String())
		return nil
	})
}
