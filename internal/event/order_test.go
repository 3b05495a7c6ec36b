package event_test

import (
	"strings"
	"testing"

	"tailrace/internal/event"
)

func TestOrdersSortAsTheStreamDoes(t *testing.T) {
	// index is as a token writes it: a tag, and twice the number.
	at := func(second uint32, index, key string) event.Position {
		token := event.Token("\x82the time\x2b\x04\x2c\x01\x00" + index + key)
		return event.Position{Time: event.NewTime(second, 1), Token: token}
	}
	var orders event.Orders
	var got []string
	pass := func(p event.Position) {
		orders.Pass(p)
		order := orders.OfEvent()
		got = append(got, event.OrderOfBegin(order), event.OrderOfLeave(order), order, orders.At(p.Next()))
	}
	got = append(got, orders.At(event.Position{Time: event.NewTime(1, 1), Count: 1}))
	pass(at(1, "\x29", "z"))
	pass(at(1, "\x2b\x02", "a"))
	pass(at(1, "\x2b\x02", "another shard's"))
	pass(at(1, "\x2c\x01\x00", "a"))
	got = append(got, orders.At(event.Position{Time: event.NewTime(1, 1), Token: event.LastToken}))
	pass(at(2, "\x29", "a"))
	for i := 1; i < len(got); i++ {
		if got[i-1] >= got[i] {
			t.Errorf("%s comes before %s", got[i-1], got[i])
		}
	}

	// A replay that is filtered otherwise, in a later generation, gives the same order.
	var replay event.Orders
	again := at(1, "\x2c\x01\x00", "a")
	again.Generation++
	replay.Pass(again)
	if want := got[15]; replay.OfEvent() != want {
		t.Errorf("got %s on a replay, want %s", replay.OfEvent(), want)
	}
}

func TestAfterAnotherProgramsToken(t *testing.T) {
	token := func(version, index, key string) event.Token {
		return event.Token("\x82the time" + version + "\x2c\x01\x00" + index + "\x6e" + key)
	}
	const first, second, third = "\x29", "\x2b\x02", "\x2c\x01\x00"
	covers := func(p event.Position, index, key string) bool {
		return p.Covers(event.Position{Time: 5, Token: token("\x2b\x04", index, key)})
	}
	for _, version := range []string{"\x2b\x02", "\x2b\x04"} {
		p := event.After(5, token(version, second, "secret"), false)
		if !covers(p, first, "z") || !covers(p, second, "secret") || covers(p, third, "a") {
			t.Errorf("the version %q goes on at another event", version)
		}
		if strings.Contains(string(p.Token), "secret") {
			t.Error("the position has the document's key")
		}
	}
	if p := event.After(5, token("\x2b\x04", first, "b"), true); !covers(p, first, "b") || covers(p, first, "c") {
		t.Error("another shard's event of the same time is skipped")
	}
	if p := event.After(5, "\x82the time\x2b\x04\x29\x29\x6e\x04", false); covers(p, first, "a") {
		t.Error("a token that is no event's covers one of its time")
	}
}
