package main

import "slices"

// sink is what is expected of one.
type sink struct {
	name string
	// stream is empty for a sink on Kafka, and topic for one on NATS.
	stream, topic string
	// prefix is that of its own topics.
	prefix string
	// only has its collections, unless it gets all.
	only  []string
	table bool
	// startsLate says that it is added during the run, and comesAndGoes that it is removed too.
	startsLate, comesAndGoes bool
	// unclean has the periods whose records its broker may have lost.
	unclean []period
}

func (r *rig) sinks() []sink {
	return []sink{
		{name: "nats", stream: stream},
		{name: "kafka", topic: topic, prefix: "cdc", unclean: r.unclean},
		{
			name:       "routed",
			topic:      routedTopic,
			prefix:     "routed",
			only:       []string{"orders"},
			startsLate: r.upgrade,
			unclean:    r.unclean,
		},
		{name: "table", stream: stream + "_TABLE", only: []string{"orders", "offers", "moving"}, table: true},
		{name: "guest", stream: stream + "_GUEST", only: []string{"stock"}, startsLate: r.upgrade, comesAndGoes: true},
	}
}

func (s sink) gets(collection string) bool {
	return s.only == nil || slices.Contains(s.only, collection)
}

// mayHaveGaps reports whether something is done to it that calls for a sink_lost gap.
func (s sink) mayHaveGaps() bool { return s.comesAndGoes || len(s.unclean) > 0 }

// hasWholeHistory reports whether it must have every change since the start.
func (s sink) hasWholeHistory() bool { return !s.table && !s.startsLate && !s.mayHaveGaps() }

// isSteady reports whether a collection is watched, and without a filter, all through the run. The others are judged by
// their end state alone.
func isSteady(collection string) bool { return collection != "offers" && collection != "log" }
