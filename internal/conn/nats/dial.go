package nats

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"tailrace/internal/conn"
	"tailrace/internal/fault"
)

// dialTimeout bounds the opening of a socket, and then the handshake.
const dialTimeout = 3 * time.Second

// dialer keeps the socket for Close, and lets ctx cut a handshake short.
type dialer struct {
	ctx context.Context
	// socket and err are the outcome of the last call.
	socket *meteredSocket
	err    error
	unbind func() bool
}

func (d *dialer) Dial(network, address string) (net.Conn, error) {
	d.release()
	socket, err := (&net.Dialer{Timeout: dialTimeout}).DialContext(d.ctx, network, address)
	d.err = err
	if err != nil {
		d.socket = nil
		return nil, err
	}
	d.socket = &meteredSocket{Conn: socket}
	d.unbind = context.AfterFunc(d.ctx, func() { _ = socket.Close() })
	return d.socket, nil
}

func (d *dialer) release() {
	if d.unbind != nil {
		d.unbind()
	}
}

// explain says why a connection could not be made.
func (d *dialer) explain(o Options, err error) error {
	if errors.Is(err, nats.ErrAuthorization) || errors.Is(err, nats.ErrAuthExpired) {
		return fault.Fatalf("NATS refused the credentials").Fixf("correct them in the URL or under [%s]", o.section())
	}
	if d.err != nil {
		err = d.err // the client's own says only that no server is available
	}
	if _, plainText := errors.AsType[tls.RecordHeaderError](err); plainText && o.HandshakeFirst {
		return fault.Fatalf("NATS does not begin with a TLS handshake at this address").
			Fixf("remove %s.handshake_first, or set handshake_first in the server's TLS settings", o.section())
	}
	if fatal := conn.HandshakeError("NATS", "["+o.section()+".tls]", err); fatal != nil {
		return fatal
	}
	saidNothing := d.socket != nil && d.socket.received.Load() == 0
	isWebSocket := strings.HasPrefix(string(o.URL), "ws://") || strings.HasPrefix(string(o.URL), "wss://")
	if saidNothing && !o.HandshakeFirst && !isWebSocket && answersTLS(d.ctx, d.socket.RemoteAddr()) {
		return fault.Fatalf("NATS expects a TLS handshake before it says anything").
			Fixf("set %s.handshake_first = true", o.section())
	}
	if timeout, ok := errors.AsType[net.Error](err); ok && timeout.Timeout() && saidNothing {
		return fmt.Errorf("cannot reach NATS: it takes the connection, but says nothing: %w", err)
	}
	return fmt.Errorf("cannot reach NATS: %w", err)
}

// answersTLS tells a server that waits for a handshake from one that is frozen. Both are silent until spoken to.
func answersTLS(ctx context.Context, address net.Addr) bool {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout/2)
	defer cancel()
	socket, err := new(tls.Dialer).DialContext(ctx, address.Network(), address.String())
	if err == nil {
		_ = socket.Close() // nothing was sent
		return true
	}
	_, showedCertificate := errors.AsType[*tls.CertificateVerificationError](err)
	return showedCertificate
}
