package pipeline

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"

	"tailrace/checkpoint"
	"tailrace/internal/event"
	"tailrace/internal/query"
	"tailrace/pipeline/output"
	"tailrace/pipeline/transform"
	"tailrace/sink"
)

const (
	// A quiet cursor answers every second, so after this it is late.
	replyGrace = 3 * time.Second
	// An idle position can be this old on a healthy server.
	idleAge = 30 * time.Second

	rateWindow = 10 // seconds
	maxRates   = 20
)

// meter measures each sink's lag, and the rates. Its times are those of this process's clock.
type meter struct {
	mu sync.Mutex
	// skew is this clock less MongoDB's.
	skew time.Duration
	// sinks is empty on a standby.
	sinks   map[string]*sinkMeter
	seconds [rateWindow]secondCounts
}

type sinkMeter struct {
	// readUpTo is the time up to which changes have been read for the sink.
	readUpTo time.Time
	// lastReply is when its cursor last answered. It is zero, and output is nil, outside a session.
	lastReply time.Time
	output    *output.Output
}

// secondCounts is one second's messages.
type secondCounts struct {
	second int64
	counts map[counted]int
}

type counted struct {
	sink      string
	namespace event.Namespace
}

// lead starts the count of each sink's lag at its position, unless this instance already led it.
func (m *meter) lead(cluster query.Cluster, record *checkpoint.Record, sinks []string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.skew = time.Since(cluster.Clock)
	before := m.sinks
	m.sinks = map[string]*sinkMeter{}
	for _, name := range sinks {
		position := cmp.Or(record.Sinks[name].Position, record.Furthest())
		m.sinks[name] = cmp.Or(before[name], &sinkMeter{readUpTo: m.local(position.Time)})
	}
}

// local returns the end of t's second, so that rounding never shows as lag.
func (m *meter) local(t event.Time) time.Time { return t.Wall().Add(time.Second + m.skew) }

// isPast reports whether MongoDB's clock has left t's second.
func (m *meter) isPast(t event.Time) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return time.Now().After(m.local(t))
}

func (m *meter) standBy() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.sinks = nil
}

func (m *meter) watch(out *output.Output) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.sinks[out.Name()].output = out
}

// reply notes a reply of some outputs' cursor, and returns how old its first change is. That can be far behind the
// time that the reply has reached, which other collections' writes move.
func (m *meter) reply(round transform.Round, outputs []*output.Output) time.Duration {
	upTo, hasEvents := round.FirstTime()
	if !hasEvents {
		upTo = round.Reached
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	now, readUpTo := time.Now(), m.local(upTo)
	if !hasEvents {
		readUpTo = readUpTo.Add(idleAge)
	}
	for _, out := range outputs {
		if s := m.sinks[out.Name()]; s.output == out {
			s.lastReply = now
			s.readUpTo = readUpTo
		}
	}
	return max(now.Sub(readUpTo), 0)
}

// freeze ends a sink's session. Its lag grows from here until the next has replies.
func (m *meter) freeze(sink string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	s := m.sinks[sink]
	*s = sinkMeter{readUpTo: time.Now().Add(-s.lag())}
}

// lag returns the age of the oldest change that a sink has not acknowledged.
func (m *meter) lag(sink string) time.Duration {
	m.mu.Lock()
	defer m.mu.Unlock()
	if s := m.sinks[sink]; s != nil {
		return s.lag()
	}
	return 0
}

func (s *sinkMeter) lag() time.Duration {
	lag := time.Since(s.readUpTo)
	if !s.lastReply.IsZero() {
		behind := max(s.lastReply.Sub(s.readUpTo), 0)
		overdue := max(time.Since(s.lastReply)-replyGrace, 0)
		lag = behind + overdue
	}
	if s.output != nil {
		lag = max(lag, s.output.Age())
	}
	return max(lag, 0)
}

func (m *meter) count(name string, units []sink.Unit) {
	m.mu.Lock()
	defer m.mu.Unlock()
	now := time.Now().Unix()
	t := &m.seconds[now%rateWindow]
	if t.second != now {
		*t = secondCounts{second: now, counts: map[counted]int{}}
	}
	for first, n := range sink.Runs(units) {
		if !first.Meta {
			t.counts[counted{name, first.Namespace}] += n
		}
	}
}

// rates returns those of the busiest collections, and the sum of all. Each is as in the sink that gets the most of it.
func (m *meter) rates() (rates []checkpoint.Rate, total float64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	now := time.Now()
	bySink := map[counted]int{}
	sums := map[event.Namespace]int{}
	for _, t := range m.seconds {
		if now.Unix()-t.second < rateWindow {
			for key, n := range t.counts {
				bySink[key] += n
				sums[key.namespace] = max(sums[key.namespace], bySink[key])
			}
		}
	}
	busiest := slices.SortedFunc(maps.Keys(sums), func(a, b event.Namespace) int {
		return cmp.Or(sums[b]-sums[a], cmp.Compare(a.DB, b.DB), cmp.Compare(a.Collection, b.Collection))
	})
	window := now.Sub(time.Unix(now.Unix()-rateWindow+1, 0)).Seconds()
	for _, ns := range busiest[:min(len(busiest), maxRates)] {
		rates = append(rates, checkpoint.Rate{Namespace: ns.String(), PerSecond: float64(sums[ns]) / window})
	}
	for _, count := range sums {
		total += float64(count) / window
	}
	return rates, total
}

// buffered returns the bytes that wait for the sinks.
func (m *meter) buffered() (bytes int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, s := range m.sinks {
		if s.output != nil {
			bytes += s.output.Buffered()
		}
	}
	return bytes
}
