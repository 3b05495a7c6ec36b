package checkpoint

import "time"

// Activity is what the leader was doing at its last write, for whoever cannot ask it.
type Activity struct {
	// At is by the leader's clock, and is only shown.
	At        time.Time `json:"at"`
	Streaming bool      `json:"streaming"`
	State     string    `json:"state"`
	// Stalled says why a snapshot has been unable to read for a while, or is empty.
	Stalled string `json:"stalled,omitempty"`
	// Lag is the age of the oldest change that some sink has not acknowledged.
	Lag time.Duration `json:"lag"`
	// Rates has the busiest collections, and PerSecond is the sum over all collections.
	Rates     []Rate  `json:"rates,omitempty"`
	PerSecond float64 `json:"perSecond,omitempty"`
	// NextWithin is the longest time until the leader writes again, while it is well.
	NextWithin time.Duration `json:"nextWithin,omitempty"`
	// Cursors counts the change streams that are open.
	Cursors int `json:"cursors,omitempty"`
	// Sinks has each sink's pace.
	Sinks map[string]SinkActivity `json:"sinks,omitempty"`
	// Faults has each sink's last error.
	Faults    map[string]Fault `json:"faults,omitempty"`
	Sensitive SensitiveFields  `json:"sensitive,omitzero"`
}

// SensitiveFields is those that look sensitive, and that the leader has published since its last reload.
type SensitiveFields struct {
	Count int `json:"count"`
	// First has the first few, each as "namespace: path".
	First []string `json:"first,omitempty"`
}

// SinkActivity is what the leader was doing for one sink.
type SinkActivity struct {
	// Streaming says that a cursor is open for the sink, and OwnCursor that it is not the one that is most ahead.
	Streaming bool `json:"streaming,omitempty"`
	OwnCursor bool `json:"ownCursor,omitempty"`
	// Paused says that it has been closed for a pause, so nothing more is on its way to the broker.
	Paused bool `json:"paused,omitempty"`
	// Lag is the age of the oldest change that it has not acknowledged.
	Lag time.Duration `json:"lag"`
}

// Rate is a collection's messages a second, over the last few seconds.
type Rate struct {
	Namespace string  `json:"namespace"`
	PerSecond float64 `json:"perSecond"`
}

// Fault is an error of a sink.
type Fault struct {
	At    time.Time `json:"at"`
	Error string    `json:"error"`
	// Lasts says that the sink has not worked since.
	Lasts bool `json:"lasts"`
	// NeedsPerson says that it does not pass by itself.
	NeedsPerson bool `json:"needsPerson,omitempty"`
}

// Publishes reports whether any sink was working.
func (a Activity) Publishes() bool {
	for name, s := range a.Sinks {
		if s.Streaming && !a.Faults[name].Lasts {
			return true
		}
	}
	return a.Streaming
}
