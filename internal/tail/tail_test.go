package tail_test

import (
	"strings"
	"testing"
	"time"

	"tailrace/internal/event"
	"tailrace/internal/message"
	"tailrace/internal/tail"
	"tailrace/test/testenv"
)

func TestSummary(t *testing.T) {
	m := message.Message{
		ID:        "6b2e040200000013ffff",
		Namespace: event.Namespace{DB: "shop", Collection: "orders"},
		Op:        event.Update,
		Body: []byte(`{"documentKey":{"_id":1},` +
			`"updateDescription":{"updatedFields":{"a":2},"removedFields":["\u001b[2J"]}}`),
	}
	clock := time.Unix(0x6b2e0402, 0).Format(time.TimeOnly)
	for _, test := range []struct {
		printer tail.Printer
		want    string
	}{
		{tail.Printer{}, clock + " update  shop.orders {\"_id\":1} set {\"a\":2} unset \ufffd[2J"},
		{
			tail.Printer{Colour: true, Width: 35},
			"\x1b[2m" + clock + "\x1b[0m \x1b[33mupdate \x1b[0m \x1b[1mshop.orders\x1b[0m {\"_id…",
		},
		{tail.Printer{JSON: true}, string(m.Body)},
	} {
		var out strings.Builder
		test.printer.Out = &out
		testenv.Must(t, test.printer.Print(m))
		if out.String() != test.want+"\n" {
			t.Errorf("got  %q\nwant %q", out.String(), test.want)
		}
	}
}
