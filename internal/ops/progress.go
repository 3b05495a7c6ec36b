package ops

import (
	"fmt"
	"io"
	"time"

	"github.com/dustin/go-humanize"

	"tailrace/checkpoint"
)

// Progress writes how far a snapshot is.
type Progress struct {
	Out io.Writer
	// Redraw keeps to one line, as on a terminal.
	Redraw bool

	// first and last are the earliest and latest progress seen while it ran.
	first, last observation
	shown       string
	shownAt     time.Time
}

type observation struct {
	at   time.Time
	done int64
}

func (p *Progress) show(r SnapshotReport) {
	const lineInterval = 2 * time.Second
	line := "waiting for the leader"
	if r.State == checkpoint.Running {
		if p.first.at.IsZero() || r.Progress < p.last.done {
			p.first = observation{time.Now(), r.Progress}
			p.last = p.first
		} else if r.Progress > p.last.done {
			p.last = observation{time.Now(), r.Progress}
		}
		line = r.Collection + " " + r.Fraction() + p.forecast(r.Total)
	}
	if r.State != checkpoint.Queued && r.State != checkpoint.Running || line == p.shown {
		return
	}
	// A display that cannot be written is no reason to fail.
	switch {
	case p.Redraw:
		_, _ = fmt.Fprint(p.Out, "\r\x1b[K", line)
	case time.Since(p.shownAt) >= lineInterval:
		_, _ = fmt.Fprintln(p.Out, line)
	default:
		return
	}
	p.shown, p.shownAt = line, time.Now()
}

// Fraction says how much is done, for a person.
func (r SnapshotReport) Fraction() string {
	if r.Total == 0 {
		return humanize.Comma(r.Progress) + " documents"
	}
	return fmt.Sprintf("%s of %s documents (%d%%)", humanize.Comma(r.Progress), humanize.Comma(r.Total), min(100*r.Progress/r.Total, 100))
}

func (p *Progress) forecast(total int64) string {
	if p.last.done == p.first.done {
		return ""
	}
	rate := float64(p.last.done-p.first.done) / p.last.at.Sub(p.first.at).Seconds()
	text := fmt.Sprintf(", %s/s", humanize.Comma(int64(rate+0.5)))
	if left := total - p.last.done; left > 0 {
		text += ", ETA " + (time.Duration(float64(left)/rate+0.5) * time.Second).String()
	}
	return text
}

func (p *Progress) end() {
	if p.Redraw && p.shown != "" {
		_, _ = fmt.Fprint(p.Out, "\r\x1b[K")
	}
}
