package readahead

import (
	"math"
	"time"

	"tailrace/internal/event"
)

// pace learns from the last batches whether further cursors would help, and how long a slice is in cluster time.
//
// A cluster time is a second, and a count of the writes within it. A busy second holds several slices, and a slice can
// span many calm ones. So lengths are measured in ticks: the steps of that count, with each second taken to have as
// many as the last.
type pace struct {
	sliceBytes int

	// last is the time of the last event. ticksBefore is the highest count in the second before its own.
	last        event.Time
	ticksBefore uint32

	// These are sums, which are halved now and then so that they follow the present.
	bytes, ticks float64
	// waiting is the time spent on the cursors' replies, and delivering the time spent on whoever takes them.
	waiting, delivering time.Duration
}

func (p *pace) observe(batch event.Batch, waiting, delivering time.Duration) {
	if len(batch.Events) == 0 {
		return
	}
	at := timeOf(batch.Events[len(batch.Events)-1])
	if p.last == 0 {
		p.last = timeOf(batch.Events[0])
	}
	lastSecond, lastCount := p.last.Split()
	second, count := at.Split()
	if second > lastSecond {
		p.ticksBefore = lastCount
	}
	p.last = at
	p.ticks += max((float64(second)-float64(lastSecond))*p.ticksInASecond()+float64(count)-float64(lastCount), 0)
	p.bytes += float64(sizeOf(batch))
	p.waiting += waiting
	p.delivering += delivering
	if p.bytes > 4*float64(p.sliceBytes) {
		p.bytes /= 2
		p.ticks /= 2
		p.waiting /= 2
		p.delivering /= 2
	}
}

// forget starts over after a guess that has failed.
func (p *pace) forget() { *p = pace{sliceBytes: p.sliceBytes} }

func (p *pace) ticksInASecond() float64 {
	_, count := p.last.Split()
	return float64(max(p.ticksBefore, count, 1))
}

// oneCursorIsSlow reports whether its replies are taken as soon as they come. If they are not, another cursor would
// only cost MongoDB more.
func (p *pace) oneCursorIsSlow() bool {
	return p.bytes >= float64(p.sliceBytes)/2 && p.waiting > 4*p.delivering
}

// cursorsAreStillSlow is the same for several. What they have read ahead comes without a wait, so it asks for less.
func (p *pace) cursorsAreStillSlow() bool { return 4*p.waiting > p.delivering }

// sliceAfter returns a later time, by which a slice's bytes are likely to have come.
func (p *pace) sliceAfter(from event.Time) event.Time {
	second, count := from.Split()
	perSecond := max(p.ticksInASecond(), float64(count))
	ticks := float64(count) + p.ticks*float64(p.sliceBytes)/p.bytes
	if uint64(count) > 2*uint64(p.ticksBefore) {
		// There is no telling how long this burst will last, and too short a slice costs less than too long a one.
		return max(event.NewTime(second, uint32(min(ticks, math.MaxUint32))), from+1)
	}
	seconds := min(float64(second)+math.Floor(ticks/perSecond), math.MaxUint32)
	return max(event.NewTime(uint32(seconds), uint32(math.Mod(ticks, perSecond))), from+1)
}
