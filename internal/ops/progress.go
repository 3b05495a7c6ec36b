package ops

import (
	"fmt"
	"io"
	"time"

	"github.com/dustin/go-humanize"

	"tailrace/checkpoint"
)

// clearLine moves a terminal's cursor to the start of its line, and erases the line.
const clearLine = "\r\x1b[K"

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

// lineInterval is the least time between two lines, unless each is drawn over the last.
const lineInterval = 2 * time.Second

func (p *Progress) show(r SnapshotReport) {
	switch r.State {
	case checkpoint.Queued:
		p.write("waiting for the leader to begin, which on a quiet server can take 20 seconds")
	case checkpoint.Running:
		p.observe(r.Progress)
		p.write(r.Collection + " " + r.Fraction() + p.forecast(r.Total))
	default:
		// The job has ended, and the command reports how.
	}
}

func (p *Progress) observe(done int64) {
	now := observation{at: time.Now(), done: done}
	startedOver := done < p.last.done
	switch {
	case p.first.at.IsZero() || startedOver:
		p.first = now
		p.last = now
	case done > p.last.done:
		p.last = now
	}
}

func (p *Progress) write(line string) {
	if line == p.shown {
		return
	}
	// A display that cannot be written is no reason to fail.
	switch {
	case p.Redraw:
		_, _ = fmt.Fprint(p.Out, clearLine, line)
	case time.Since(p.shownAt) >= lineInterval:
		_, _ = fmt.Fprintln(p.Out, line)
	default:
		return
	}
	p.shown = line
	p.shownAt = time.Now()
}

// Fraction says how much is done, for a person.
func (r SnapshotReport) Fraction() string {
	if r.Total == 0 {
		return humanize.Comma(r.Progress) + " documents"
	}
	percent := min(100*r.Progress/r.Total, 100)
	return fmt.Sprintf("%s of %s documents (%d%%)", humanize.Comma(r.Progress), humanize.Comma(r.Total), percent)
}

// forecast returns the rate and the time left, once two observations show them.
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
		_, _ = fmt.Fprint(p.Out, clearLine)
	}
}
