package testenv

import (
	"context"
	"io"
	"maps"
	"net"
	"slices"
	"sync"
)

// Proxy forwards loopback TCP connections, and can record, hold back or cut them.
type Proxy struct {
	Address string

	listener net.Listener
	target   string

	mu    sync.Mutex
	links map[*link]struct{}
	// allowance is how many more bytes a connection may receive before it is
	// held, or negative for any number.
	allowance int
	held      chan struct{}
	// tapes has what each connection received, and is nil until Record.
	tapes map[*link][]byte
}

// link is one connection through the proxy.
type link struct {
	client, server net.Conn
	received       int
}

// StartProxy forwards to target.
func StartProxy(ctx context.Context, target string) (*Proxy, error) {
	address, err := FreeAddress()
	if err != nil {
		return nil, err
	}
	listener, err := (&net.ListenConfig{}).Listen(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	p := &Proxy{Address: address, listener: listener, target: target, links: map[*link]struct{}{}, allowance: -1}
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go p.serve(ctx, client)
		}
	}()
	return p, nil
}

// HoldAfter discards what the server sends on a connection once that has been
// sent n more bytes. The channel is closed when it first happens. Cut ends it.
func (p *Proxy) HoldAfter(n int) <-chan struct{} {
	p.mu.Lock()
	defer p.mu.Unlock()
	for l := range p.links {
		l.received = 0
	}
	p.allowance, p.held = n, make(chan struct{})
	return p.held
}

// Record keeps what the server sends from now on.
func (p *Proxy) Record() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.tapes = map[*link][]byte{}
}

// Recorded returns what the server sent, one connection after another.
func (p *Proxy) Recorded() []byte {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Concat(slices.Collect(maps.Values(p.tapes))...)
}

// Cut closes every connection, and lets new ones flow freely.
func (p *Proxy) Cut() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for l := range p.links {
		l.close()
	}
	p.allowance = -1
}

// Close stops the proxy.
func (p *Proxy) Close() {
	_ = p.listener.Close()
	p.Cut()
}

func (l *link) close() {
	_ = l.client.Close()
	_ = l.server.Close()
}

func (p *Proxy) serve(ctx context.Context, client net.Conn) {
	server, err := (&net.Dialer{}).DialContext(ctx, "tcp", p.target)
	if err != nil {
		_ = client.Close()
		return
	}
	l := &link{client: client, server: server}
	p.mu.Lock()
	p.links[l] = struct{}{}
	p.mu.Unlock()
	defer func() {
		l.close()
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.links, l)
	}()
	go func() {
		_, _ = io.Copy(server, client)
		l.close()
	}()
	for buf := make([]byte, 64<<10); err == nil; {
		var n int
		if n, err = server.Read(buf); p.passes(l, buf[:n]) {
			_, _ = client.Write(buf[:n]) // the other direction notices a closed client
		}
	}
}

func (p *Proxy) passes(l *link, data []byte) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.tapes != nil {
		p.tapes[l] = append(p.tapes[l], data...)
	}
	if l.received += len(data); p.allowance < 0 || l.received <= p.allowance {
		return true
	}
	if p.held != nil {
		close(p.held)
		p.held = nil
	}
	return false
}
