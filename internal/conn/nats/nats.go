// Package nats connects to NATS, and turns its errors into ones that are safe to log and say whether a person
// is needed.
package nats

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"tailrace/internal/conn"
	"tailrace/internal/fault"
)

// Conn is one connection to JetStream. It never reconnects or buffers: both
// could store a later message after an earlier one was lost. Dial again instead.
type Conn struct {
	Core *nats.Conn
	JS   jetstream.JetStream
	// API starts the subjects of JetStream's requests.
	API string

	url      conn.Secret
	section  string
	lifetime context.Context
	// socket is nil in a connection that is borrowed. giveBack then ends its lifetime.
	socket   *meteredSocket
	giveBack context.CancelFunc
	// denial is the server's last word on a permission. The client forgets it when the connection is closed.
	denial *atomic.Pointer[error]
}

// Timeout is how long the server may take to answer a request that it has got.
const Timeout = 10 * time.Second

// answered has the URLs at which JetStream has answered this process. A leaf node whose link is down looks just like a
// server without JetStream, and only this tells them apart.
var answered sync.Map

// Dial connects to one of the servers.
func Dial(ctx context.Context, o Options) (*Conn, error) {
	o = o.renewed()
	security, err := o.security()
	if err != nil {
		return nil, fault.Fatalf("%s: %v", o.section(), err).Fixf("correct it")
	}
	d := &dialer{ctx: ctx}
	lifetime, closed := context.WithCancel(context.Background())
	denial := new(atomic.Pointer[error])
	opts := []nats.Option{
		nats.Name("tailrace"),
		nats.NoReconnect(),
		nats.SetCustomDialer(d),
		nats.SkipHostLookup(),
		nats.WriteBufferSize(128 << 10),
		nats.Timeout(dialTimeout),
		// On a slow link, a write takes long and a ping waits behind it, so neither may end the connection. Each wait
		// for the server has a limit of its own, and a large write is part of a Transfer.
		nats.FlusherTimeout(0),
		nats.PingInterval(0),
		nats.ClosedHandler(func(*nats.Conn) { closed() }),
		// The default handler prints to stderr. Explain reports these errors.
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) {
			if errors.Is(err, nats.ErrPermissionViolation) {
				denial.Store(&err)
			}
		}),
	}
	nc, err := nats.Connect(string(o.URL), append(security, opts...)...)
	d.release()
	if err != nil {
		return nil, d.explain(o, err)
	}
	api := jetstream.DefaultAPIPrefix
	if o.Domain != "" {
		api = "$JS." + o.Domain + ".API."
	}
	noteAnswer := jetstream.WithClientTrace(&jetstream.ClientTrace{
		RequestSent:      func(string, []byte) {},
		ResponseReceived: func(string, []byte, nats.Header) { answered.Store(o.URL, true) },
	})
	js, err := jetstream.NewWithAPIPrefix(nc, api, jetstream.WithDefaultTimeout(Timeout), noteAnswer)
	if err != nil {
		nc.Close()
		return nil, err
	}
	return &Conn{
		Core: nc, JS: js, API: api, url: o.URL, section: o.section(),
		socket: d.socket, lifetime: lifetime, denial: denial,
	}, nil
}

// Borrow works over a connection that someone else has made. Close leaves that open.
func Borrow(js jetstream.JetStream) *Conn {
	api := jetstream.DefaultAPIPrefix
	if options := js.Options(); options.Domain != "" {
		api = "$JS." + options.Domain + ".API."
	} else if options.APIPrefix != "" {
		api = strings.TrimSuffix(options.APIPrefix, ".") + "."
	}
	n := &Conn{Core: js.Conn(), JS: js, API: api, section: "JetStream", denial: new(atomic.Pointer[error])}
	n.lifetime, n.giveBack = context.WithCancel(context.Background())
	return n
}

// received counts the bytes that have arrived. Of a borrowed connection, only whole messages can be seen.
func (n *Conn) received() int64 {
	if n.socket == nil {
		return int64(n.Core.Stats().InBytes)
	}
	return n.socket.received.Load()
}

// Lifetime returns a context that ends when the connection does.
func (n *Conn) Lifetime() context.Context { return n.lifetime }

// Close ends the connection at once, also while a write to a stalled server
// holds the client's lock.
func (n *Conn) Close() {
	if n.socket == nil {
		n.giveBack()
		return
	}
	_ = n.socket.Close() // it may be closed already
	n.Core.Close()
}

// Bind closes the connection if ctx ends before the returned function is
// called, as the client's writes take no context.
func (n *Conn) Bind(ctx context.Context) (unbind func() bool) {
	return context.AfterFunc(ctx, n.Close)
}

// Explain says what a failed request means. doing completes "cannot ...".
func (n *Conn) Explain(doing string, err error) error {
	if err == nil || fault.IsFatal(err) {
		return err
	}
	// A denied request gets no reply, only an error on the connection.
	last := n.Core.LastError()
	if denial := n.denial.Load(); denial != nil {
		last = *denial
	}
	// The owner of a borrowed connection may have been denied something of its own.
	if errors.Is(last, nats.ErrPermissionViolation) && (n.socket != nil || strings.Contains(last.Error(), n.API)) {
		return fault.Fatalf("cannot %s: %v", doing, last).Fixf("give the NATS user that permission")
	}
	enabled, _ := n.Core.ConnectedServerJetStream()
	alone := n.Core.IsConnected() && n.Core.ConnectedClusterName() == ""
	unanswered := errors.Is(err, nats.ErrNoResponders) || errors.Is(err, jetstream.ErrJetStreamNotEnabled)
	_, hasAnswered := answered.Load(n.url)
	switch {
	case n.socket == nil && n.Core.IsClosed():
		return fault.Fatalf("cannot %s: the connection to NATS is closed", doing).
			Fixf("keep it open, and make it with nats.MaxReconnects(-1)")
	case errors.Is(err, jetstream.ErrJetStreamNotEnabledForAccount):
		return fault.Fatalf("JetStream is not enabled for this NATS account").Fixf("enable it for the account")
	case unanswered && n.API != jetstream.DefaultAPIPrefix:
		return fmt.Errorf("cannot %s: no JetStream answers in the domain that %s.domain names", doing, n.section)
	case unanswered && alone && !enabled && !hasAnswered:
		return fault.Fatalf("this NATS server has no JetStream, and none answers through it").
			Fixf("start nats-server with --jetstream; if it is a leaf node, see that its link to the hub is up")
	case unanswered:
		return fmt.Errorf("cannot %s: NATS is up, but JetStream does not answer; the server's log says why", doing)
	case errors.Is(err, nats.ErrConnectionClosed) && last != nil:
		return fmt.Errorf("cannot %s: the connection to NATS has ended: %w", doing, last)
	case errors.Is(last, nats.ErrMaxSubscriptionsExceeded):
		return fmt.Errorf("cannot %s: %w", doing, last)
	case errors.Is(err, context.DeadlineExceeded):
		return fmt.Errorf("cannot %s: %w", doing, ErrStalled)
	case Full(err):
		return fmt.Errorf("cannot %s: it is full; raise its max_bytes or remove something from it: %w", doing, err)
	case JetStreamCode(err) == codeAccountFull:
		return fmt.Errorf("cannot %s: the NATS account has used up its storage: %w", doing, err)
	case JetStreamCode(err) == codeServerFull:
		return fmt.Errorf("cannot %s: the NATS server is at its limit on storage: %w", doing, err)
	}
	return fmt.Errorf("cannot %s: %w", doing, err)
}
