package main

import (
	"context"
	"net"
	"time"
)

// startRelay forwards connections to target until ctx ends, and returns its address. Bytes take the delay in each
// direction, and as on a long wire, more follow them meanwhile.
func startRelay(ctx context.Context, target string, delay func() time.Duration) (string, error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	context.AfterFunc(ctx, func() { _ = listener.Close() })
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			server, err := new(net.Dialer).DialContext(ctx, "tcp", target)
			if err != nil {
				_ = client.Close()
				continue
			}
			go carry(client, server, delay)
			go carry(server, client, delay)
		}
	}()
	return listener.Addr().String(), nil
}

func steady(delay time.Duration) func() time.Duration { return func() time.Duration { return delay } }

// carry copies one direction until its source ends.
func carry(from, to net.Conn, delay func() time.Duration) {
	type chunk struct {
		buffer []byte
		due    time.Time
	}
	const chunks, chunkBytes = 128, 64 << 10
	onTheWire, free := make(chan chunk, chunks), make(chan []byte, chunks)
	go func() {
		defer close(onTheWire)
		for {
			var buffer []byte
			select {
			case buffer = <-free:
			default:
				buffer = make([]byte, chunkBytes)
			}
			n, err := from.Read(buffer[:chunkBytes])
			if err != nil {
				return
			}
			onTheWire <- chunk{buffer[:n], time.Now().Add(delay())}
		}
	}()
	defer func() { _ = to.Close() }()
	for c := range onTheWire {
		time.Sleep(time.Until(c.due))
		_, _ = to.Write(c.buffer) // the other direction notices a closed peer
		select {
		case free <- c.buffer:
		default:
		}
	}
}
