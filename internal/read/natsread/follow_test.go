package natsread

import (
	"errors"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"tailrace/internal/conn"
	natsconn "tailrace/internal/conn/nats"
	"tailrace/internal/message"
	"tailrace/internal/read"
	"tailrace/internal/wire"
	"tailrace/test/testenv"
)

// natsWith returns a stream that has only messages with bodies of these sizes. It purges an earlier one.
func natsWith(t *testing.T, server *testenv.NATS, sizes ...int) (NATS, jetstream.Stream) {
	t.Helper()
	stream, err := server.JS.CreateStream(t.Context(), jetstream.StreamConfig{Name: "S", Subjects: []string{"cdc.>"}})
	testenv.Must(t, err)
	testenv.Must(t, stream.Purge(t.Context()))
	header := nats.Header{wire.HeaderID: {"id"}, wire.HeaderNamespace: {"shop.orders"}, wire.HeaderOp: {"insert"}}
	for _, size := range sizes {
		message := &nats.Msg{Subject: "cdc.shop.orders.insert", Header: header, Data: make([]byte, size)}
		_, err := server.JS.PublishMsg(t.Context(), message)
		testenv.Must(t, err)
	}
	return NATS{Server: natsconn.Options{URL: conn.Secret(server.URL)}, Stream: "S", Prefix: "cdc"}, stream
}

func TestMessagesThatFillAPullExactlyAreRead(t *testing.T) {
	t.Parallel()
	server := testenv.NewNATS(t, testenv.NATSOptions{})
	// A pull has 512 KiB, and one of these sizes makes up just what subjects and headers leave of that.
	for framing := 100; framing < 200; framing++ {
		reader, _ := natsWith(t, server, 512<<10-framing, 10)
		got := 0
		err := reader.Read(t.Context(), read.Options{FromStart: true}, func(message.Message) error {
			got++
			return nil
		})
		if err != nil || got != 2 {
			t.Fatalf("with %d bytes to spare, %d messages were read: %v", framing, got, err)
		}
	}
}

func TestAReadEndsIfItsRemainingMessagesAreRemoved(t *testing.T) {
	t.Parallel()
	reader, stream := natsWith(t, testenv.NewNATS(t, testenv.NATSOptions{}), make([]int, 500)...)
	err := reader.Read(
		t.Context(),
		read.Options{FromStart: true},
		func(message.Message) error { return stream.Purge(t.Context()) },
	)
	if !errors.Is(err, read.ErrOvertaken) {
		t.Errorf("got %v", err)
	}
}
