package pipeline

import (
	"testing"

	"tailrace/checkpoint"
	"tailrace/internal/event"
	"tailrace/sink"
)

// Invariant 4.
func TestWhereASinkResumes(t *testing.T) {
	fresh := checkpoint.Record{Position: at(50)}
	known := checkpoint.Record{Position: at(50), Sinks: map[string]checkpoint.Sink{
		"nats":   {Identity: "a", Origin: at(10), Position: at(50), Sequence: 100},
		"unused": {Identity: "a", Origin: at(10), Position: at(50)},
	}}
	for _, c := range []struct {
		name       string
		record     checkpoint.Record
		sink       string
		tail       sink.Tail
		stamped    event.Time
		startIsSet bool
		want       event.Time
		notice     notice
	}{
		{name: "first start", record: fresh, sink: "nats", want: 50},
		{name: "checkpoint lost", record: fresh, sink: "nats", stamped: 30, want: 30, notice: noticeAdopted},
		{name: "checkpoint lost, later start given", record: fresh, sink: "nats", stamped: 30, startIsSet: true, want: 50},
		{name: "checkpoint lost, earlier start given", record: fresh, sink: "nats", stamped: 70, startIsSet: true, want: 70},
		{name: "sink added", record: known, sink: "new", want: 50, notice: noticeAdded},
		{name: "sink back after a run without it", record: known, sink: "new", stamped: 30, want: 30, notice: noticeReturned},
		{name: "old tail on a quiet stream", record: known, sink: "nats", tail: sink.Tail{Identity: "a", Sequence: 100}, stamped: 20, want: 50},
		{name: "killed before the checkpoint", record: known, sink: "nats", tail: sink.Tail{Identity: "a", Sequence: 130}, stamped: 70, want: 70},
		{name: "purged", record: known, sink: "nats", tail: sink.Tail{Identity: "a", Sequence: 100, Uncertain: true}, want: 50},
		{name: "killed, then purged", record: known, sink: "nats", tail: sink.Tail{Identity: "a", Sequence: 130, Uncertain: true}, want: 50, notice: noticeMayRepeat},
		{name: "restored", record: known, sink: "nats", tail: sink.Tail{Identity: "a", Sequence: 60}, stamped: 30, want: 30, notice: noticeBehind},
		{name: "restored, then written to", record: known, sink: "nats", tail: sink.Tail{Identity: "a", Sequence: 130, Rewound: true}, stamped: 30, want: 30, notice: noticeBehind},
		{name: "recreated", record: known, sink: "nats", tail: sink.Tail{Identity: "b", Sequence: 500}, want: 10, notice: noticeBehind},
		{name: "edited on an older NATS", record: known, sink: "nats", tail: sink.Tail{Identity: "b", Continued: true, Sequence: 100}, want: 50},
		{name: "recreated while empty", record: known, sink: "unused", tail: sink.Tail{Identity: "b"}, want: 50},
	} {
		var stamped event.Position
		if c.stamped != 0 {
			stamped = at(c.stamped)
		}
		got, n := resume(c.record, c.sink, c.tail, stamped, !c.startIsSet)
		if got.Position != at(c.want) || n != c.notice || got.Identity != c.tail.Identity || got.Sequence != c.tail.Sequence {
			t.Errorf("%s: resumes at %d with %q, want %d with %q", c.name, got.Position.Time, n, c.want, c.notice)
		}
	}
}
