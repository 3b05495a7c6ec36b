package checkpoint

import (
	"maps"
	"time"

	"tailrace/internal/event"
)

// Record is all that a pipeline remembers.
type Record struct {
	Name string `json:"name"`
	// Writes counts the times the record was stored. Positions in brokers carry
	// it, so that a record which went back in time shows.
	Writes uint64 `json:"writes"`
	// Salt keys the digest in event ids.
	Salt []byte `json:"salt"`
	// Key is the fingerprint of the redaction key that seals the stored tokens.
	Key    string `json:"key,omitempty"`
	Lease  Lease  `json:"lease"`
	Source Source `json:"source"`
	// Position is the checkpoint: every sink has acknowledged all up to it.
	Position event.Position `json:"position"`
	// Sinks is keyed by the kind of broker, and is empty until one was reached.
	Sinks map[string]Sink `json:"sinks"`
}

// Source identifies the MongoDB deployment that the positions belong to.
type Source struct {
	// ID is empty until a user who may read it has connected.
	ID  string `json:"id"`
	Set string `json:"set"`
}

// Sink is what is known about one broker.
type Sink struct {
	// Address is where the broker was, and Identity tells its stream from a
	// later one at the same address.
	Address  string `json:"address"`
	Identity string `json:"identity"`
	// Origin is where the sink began, and where it starts over if it loses all.
	Origin event.Position `json:"origin"`
	// Position is what the broker has acknowledged, and Sequence the broker's
	// own count at that point.
	Position event.Position `json:"position"`
	Sequence uint64         `json:"sequence"`
}

// Lease names the instance that may publish and move the checkpoint.
type Lease struct {
	// Holder is random for each process, and empty once the lease is released.
	Holder string `json:"holder"`
	Host   string `json:"host"`
	PID    int    `json:"pid"`
	// Term rises with each new holder.
	Term uint64 `json:"term"`
	// The lease has run out when Renewals has stood still for TTL on the
	// observer's own clock, so no two clocks are ever compared.
	Renewals uint64        `json:"renewals"`
	TTL      time.Duration `json:"ttl"`
}

// SetSinks replaces the sinks, and moves the checkpoint to the slowest of them.
func (r *Record) SetSinks(sinks map[string]Sink) {
	r.Sinks = sinks
	first := true
	for _, s := range sinks {
		if first || s.Position.Compare(r.Position) < 0 {
			r.Position, first = s.Position, false
		}
	}
}

func (r Record) clone() Record {
	r.Sinks = maps.Clone(r.Sinks)
	return r
}

// convert returns the record with change applied to every position in it.
func (r Record) convert(change func(event.Position) event.Position) Record {
	r = r.clone()
	r.Position = change(r.Position)
	for name, s := range r.Sinks {
		s.Origin, s.Position = change(s.Origin), change(s.Position)
		r.Sinks[name] = s
	}
	return r
}
