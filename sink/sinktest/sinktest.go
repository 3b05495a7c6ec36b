// Package sinktest is the conformance suite of sink.Sink.
package sinktest

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"testing"

	"github.com/google/go-cmp/cmp"

	"tailrace/internal/event"
	"tailrace/internal/fault"
	"tailrace/sink"
	"tailrace/test/testenv"
)

// Destination is a new, empty place in a broker, which keeps one total order.
type Destination struct {
	Sink func(sink.Delivery) sink.Sink
	// Bodies returns what a consumer would read.
	Bodies func() ([]string, error)
	// Delete removes the destination.
	Delete func() error
}

// Orders is the namespace of every message.
var Orders = event.Namespace{DB: "shop", Collection: "orders"}

// Units numbers its messages, bodies, positions and documents from first to last.
func Units(first, last int) []sink.Unit {
	var all []sink.Unit
	for n := first; n <= last; n++ {
		id := strconv.Itoa(n)
		all = append(all, sink.Unit{Position: event.Position{Time: event.Time(n)}, Messages: []sink.Message{{
			Namespace: Orders, Op: event.Insert, ID: id, Document: uint64(n), Key: []byte(id), Body: []byte(id),
		}}})
	}
	return all
}

// Open opens a sink whose stamps are the positions' numbers, ready for Orders.
func Open(ctx context.Context, s sink.Sink) (sink.Writer, sink.Tail, error) {
	w, tail, err := s.Open(ctx, func(p event.Position) string { return strconv.Itoa(int(p.Time)) })
	if err != nil {
		return nil, tail, err
	}
	if _, err := w.Prepare(ctx, sink.Target{Namespace: Orders}); err != nil {
		w.Close()
		return nil, tail, err
	}
	return w, tail, nil
}

// Publish stores all the units.
func Publish(ctx context.Context, w sink.Writer, units []sink.Unit) error {
	for len(units) > 0 {
		ack, err := w.Publish(ctx, units)
		if err != nil {
			return err
		}
		units = units[ack.Units:]
	}
	return nil
}

// Resume opens the sink, and publishes from its tail up to last.
func Resume(ctx context.Context, s sink.Sink, last int) error {
	w, tail, err := Open(ctx, s)
	if err != nil {
		return err
	}
	defer w.Close()
	stamped, _ := strconv.Atoi(tail.Stamp)
	return Publish(ctx, w, Units(stamped+1, last))
}

// Want waits until the bodies are the numbers from 1 to last.
func (d Destination) Want(t *testing.T, last int) {
	t.Helper()
	var got, want []string
	for m := range sink.Messages(Units(1, last)) {
		want = append(want, m.ID)
	}
	testenv.Eventually(t, func() (err error) {
		if got, err = d.Bodies(); err == nil && len(got) < last {
			return fmt.Errorf("there are %d messages, want %d", len(got), last)
		}
		return err
	})
	if diff := cmp.Diff(want, got); diff != "" {
		t.Fatalf("(-want +got):\n%.2000s", diff)
	}
}

func (d Destination) open(t *testing.T, delivery sink.Delivery) (sink.Writer, sink.Tail) {
	t.Helper()
	w, tail, err := Open(t.Context(), d.Sink(delivery))
	testenv.Must(t, err)
	t.Cleanup(w.Close)
	return w, tail
}

// Run tests a kind of sink.
func Run(t *testing.T, create func(*testing.T) Destination) {
	t.Helper()
	for name, test := range map[string]func(*testing.T, Destination){
		"the tail is the last position":            tailIsLast,
		"a stale writer stores nothing":            staleWriter,
		"rivals store each message once, in order": rivals,
		"at least once never overstates its tail":  atLeastOnce,
		"a message of exactly the limit is stored": exactlyTheLimit,
		"a new destination has a new identity":     identity,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, create(t))
		})
	}
}

func tailIsLast(t *testing.T, d Destination) {
	var sequence uint64
	for _, last := range []int{1, 3, 12_500} {
		testenv.Must(t, Resume(t.Context(), d.Sink(sink.ExactlyOnce), last))
		w, tail := d.open(t, sink.ExactlyOnce)
		if tail.Stamp != strconv.Itoa(last) || tail.Sequence <= sequence || tail.Uncertain || tail.Rewound {
			t.Fatalf("after %d units the tail is %+v", last, tail)
		}
		sequence = tail.Sequence
		testenv.Must(t, w.Check(t.Context()))
	}
	d.Want(t, 12_500)
}

func staleWriter(t *testing.T, d Destination) {
	old, _ := d.open(t, sink.ExactlyOnce)
	testenv.Must(t, Publish(t.Context(), old, Units(1, 1)))
	testenv.Must(t, Resume(t.Context(), d.Sink(sink.ExactlyOnce), 2))
	// On NATS, its second message expects the sequence that is now true.
	if err := Publish(t.Context(), old, Units(101, 200)); err == nil || fault.IsFatal(err) {
		t.Fatalf("got %v", err)
	}
	testenv.Must(t, Resume(t.Context(), d.Sink(sink.ExactlyOnce), 3))
	d.Want(t, 3)
}

func rivals(t *testing.T, d Destination) {
	const last = 3000
	testenv.Must(t, Resume(t.Context(), d.Sink(sink.ExactlyOnce), 1))
	results := make(chan error)
	steps := []int{270, 390, 650}
	for _, step := range steps {
		go func() {
			var fatal error
			for upTo := step; upTo < last; upTo += step {
				// Losing to a rival is allowed.
				if err := Resume(t.Context(), d.Sink(sink.ExactlyOnce), upTo); fault.IsFatal(err) {
					fatal = err
				}
			}
			results <- fatal
		}()
	}
	for range steps {
		if err := <-results; err != nil {
			t.Error(err)
		}
	}
	testenv.Eventually(t, func() error { return Resume(t.Context(), d.Sink(sink.ExactlyOnce), last) })
	d.Want(t, last)
}

func atLeastOnce(t *testing.T, d Destination) {
	w, _ := d.open(t, sink.AtLeastOnce)
	testenv.Must(t, errors.Join(Publish(t.Context(), w, Units(1, 50)), Publish(t.Context(), w, Units(51, 100))))
	// A position without a token lies before its time.
	if _, tail := d.open(t, sink.AtLeastOnce); tail.Stamp != "51" {
		t.Errorf("the tail is %+v", tail)
	}
	d.Want(t, 100)
}

func exactlyTheLimit(t *testing.T, d Destination) {
	for _, delivery := range []sink.Delivery{sink.ExactlyOnce, sink.AtLeastOnce} {
		stamp := fmt.Sprintf("%0*d", event.StampSize(event.Position{}), 0)
		w, _, err := d.Sink(delivery).Open(t.Context(), func(event.Position) string { return stamp })
		testenv.Must(t, err)
		limit, err := w.Prepare(t.Context(), sink.Target{Namespace: Orders})
		testenv.Must(t, err)
		units := Units(1, 2)
		for m := range sink.Messages(units) {
			m.ID = fmt.Sprintf("%048d", 0)
			m.ContentType = "application/cloudevents+json"
			m.Large = &sink.Object{Name: fmt.Sprintf("%064d", 0), Body: []byte("large")}
			m.Body = make([]byte, limit.Bytes-len(stamp)-len(m.Key))
		}
		testenv.Must(t, Publish(t.Context(), w, units))
		w.Close()
	}
}

func identity(t *testing.T, d Destination) {
	s := d.Sink(sink.ExactlyOnce)
	absent, errAbsent := s.Identify(t.Context())
	w, first := d.open(t, sink.ExactlyOnce)
	present, errPresent := s.Identify(t.Context())
	testenv.Must(t, errors.Join(errAbsent, errPresent, Publish(t.Context(), w, Units(1, 5)), d.Delete()))
	testenv.Eventually(t, func() error {
		if now, _ := s.Identify(t.Context()); now != "" || w.Check(t.Context()) == nil {
			return errors.New("the loss goes unnoticed")
		}
		return nil
	})
	_, second := d.open(t, sink.ExactlyOnce)
	if absent != "" || present != first.Identity || second.Identity == first.Identity || second.Stamp != "" {
		t.Errorf("the identities were %q and %q, and the tails %+v and %+v", absent, present, first, second)
	}
}
