package config

import "strings"

// Need is what a command uses. Keys must always be known and well formed, but
// a command is not asked for the secrets and required keys of other parts.
type Need int

const (
	// NeedPipeline is everything.
	NeedPipeline Need = iota
	// NeedSource is everything, but there may be no broker.
	NeedSource
	// NeedRecord is the checkpoint, and whatever is given of the source and its rules.
	NeedRecord
	// NeedBroker is the sinks alone.
	NeedBroker
	// NeedTriggers is the sinks, HTTP and the triggers.
	NeedTriggers
	// NeedRealtime is the sinks, HTTP, [realtime] and the redaction key.
	NeedRealtime
	// NeedHTTP is the HTTP address alone.
	NeedHTTP
)

// consumes reports whether the command reads a broker, and knows nothing of MongoDB.
func (n Need) consumes() bool { return n == NeedBroker || n == NeedTriggers || n == NeedRealtime }

// uses reports whether the command needs the value of a key.
func (n Need) uses(key string) bool {
	section, _, _ := strings.Cut(key, ".")
	forBroker := section == "name" || section == "sink" || section == "embedded"
	forService := forBroker || key == "http.listen" || section == "log"
	switch {
	case strings.HasPrefix(section, "trigger"):
		return n == NeedTriggers
	case section == "realtime":
		return n == NeedRealtime
	case n == NeedHTTP:
		return key == "http.listen" || key == "name"
	case n == NeedRecord:
		// The checkpoint may be kept with the sink called nats.
		return section != "http" && (!strings.HasPrefix(key, "sink.") || strings.HasPrefix(key, "sink.nats."))
	case n == NeedBroker:
		return forBroker
	case n == NeedTriggers:
		return forService
	case n == NeedRealtime:
		return forService || section == "redaction"
	}
	return true
}
