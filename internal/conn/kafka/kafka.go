// Package kafka connects to Kafka, and turns its errors into ones that are safe to log and say whether a person
// is needed.
package kafka

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"tailrace/internal/conn"
	"tailrace/internal/fault"
)

// Timeout bounds each wait for the cluster.
const Timeout = 20 * time.Second

// LargestRequest is Kafka's default limit on a request, in bytes.
const LargestRequest = 100 << 20

// DefaultClientID is the ClientID of Options that have none.
const DefaultClientID = "tailrace"

// Options is how to reach a cluster.
type Options struct {
	Brokers []string
	// ClientID is the name by which the brokers log this client and apply quotas.
	ClientID string
	TLS      conn.TLS
	SASL     SASL
	// Section is the table of the configuration that has these settings, if it is not sink.kafka.
	Section string
	// Borrowed, unless it is nil, has the options of someone else's client. They take the place of the others.
	Borrowed []kgo.Opt
}

// Conn is a client that has reached its cluster once.
type Conn struct {
	*kgo.Client
	watcher *watcher
	login   *login
	abort   context.CancelFunc
	section string
}

// Dial makes a client, and checks that a broker accepts it.
func Dial(ctx context.Context, o Options, extra ...kgo.Opt) (*Conn, error) {
	section := cmp.Or(o.Section, "sink.kafka")
	config, err := o.TLS.Config()
	if err != nil {
		return nil, fault.Fatalf("%s.tls: %v", section, err).Fixf("correct the files")
	}
	lifetime, abort := context.WithCancel(context.Background())
	k := &Conn{watcher: &watcher{}, login: &login{SASL: o.SASL, section: section}, abort: abort, section: section}
	opts := []kgo.Opt{
		kgo.SeedBrokers(o.Brokers...),
		kgo.ClientID(cmp.Or(o.ClientID, DefaultClientID)),
		kgo.Dialer(dialer(config, k.watcher)),
		// Event Hubs asks for a metadata age under four minutes, and a request timeout over 20 s.
		kgo.MetadataMaxAge(3 * time.Minute),
		kgo.ProduceRequestTimeout(30 * time.Second),
		kgo.DisableClientMetrics(),
		kgo.RetryTimeout(5 * time.Second),
		kgo.RetryBackoffFn(func(tries int) time.Duration {
			return min(time.Duration(tries)*25*time.Millisecond, time.Second)
		}),
	}
	if o.SASL.Mechanism != "" {
		opts = append(opts, kgo.SASL(k.login.mechanism()))
	}
	if o.Borrowed != nil {
		opts = slices.Clone(o.Borrowed)
	}
	opts = append(opts, kgo.WithHooks(k.watcher), kgo.WithContext(lifetime), kgo.MetadataMinAge(100*time.Millisecond))
	k.Client, err = kgo.NewClient(append(opts, extra...)...)
	if err != nil {
		abort()
		return nil, fault.Fatalf("the Kafka client cannot be made: %v", err).Fixf("correct [%s]", section)
	}
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	if err := k.Ping(ctx); err != nil {
		defer k.Close()
		return nil, k.Explain("reach the brokers", err)
	}
	return k, nil
}

// Close fails whatever is in flight, which no context can.
func (k *Conn) Close() {
	k.abort()
	k.Client.Close()
}

// Supports reports whether the cluster has a kind of request. Event Hubs, for one, lacks several.
func (k *Conn) Supports(ctx context.Context, key kmsg.Key) (bool, error) {
	brokers, err := kadm.NewClient(k.Client).ApiVersions(ctx)
	for _, broker := range brokers {
		if broker.Err == nil {
			_, has := broker.KeyMaxVersion(key.Int16())
			return has, nil
		}
		err = broker.Err
	}
	return false, cmp.Or(err, errors.New("the cluster has no brokers"))
}
