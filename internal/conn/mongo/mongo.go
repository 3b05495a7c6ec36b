// Package mongo connects to MongoDB, and turns its errors into ones that are safe to log and say whether a person
// is needed.
package mongo

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"tailrace/internal/conn"
	"tailrace/internal/fault"
)

// Conn is a MongoDB client that is made on first use, because a mongodb+srv
// URI needs DNS, which may be down at start.
type Conn struct {
	// file is where the URI came from, if from a file.
	file    string
	traffic traffic

	mu     sync.Mutex
	uri    conn.Secret
	client *mongo.Client
	// rotation has the files that the client was made from.
	rotation *conn.Rotation
}

// New returns a client for uri without touching the network.
func New(uri conn.Secret) *Conn { return &Conn{uri: uri} }

// From names the file that holds the URI, for Renew.
func (m *Conn) From(file string) *Conn {
	m.file = file
	return m
}

// Renew drops the client if the URI's file, or a certificate that it names, has
// changed, as the driver reads them only once. It reports whether it did.
func (m *Conn) Renew() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.rotation == nil || !m.rotation.Changed() {
		return false
	}
	m.disconnect()
	return true
}

// Client returns the driver's client.
func (m *Conn) Client() (*mongo.Client, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.client != nil {
		return m.client, nil
	}
	m.uri = m.uri.Renewed(m.file)
	paths := append([]string{m.file}, tlsFiles(m.uri)...)
	m.rotation = conn.NewRotation(func() []string { return paths })
	opts := options.Client().
		SetAppName("tailrace").
		SetServerSelectionTimeout(3 * time.Second).
		SetConnectTimeout(10 * time.Second).
		SetDialer(&m.traffic).
		ApplyURI(string(m.uri))
	overrideOptions(opts)
	awaitDiscovery := watchDiscovery(opts)
	client, err := mongo.Connect(opts)
	if dns, ok := errors.AsType[*net.DNSError](err); ok {
		return nil, fmt.Errorf("cannot look up MongoDB's address: %s", dns.Err)
	}
	if err != nil {
		return nil, fault.Fatalf("the MongoDB URI is not usable: %v", uriError(err)).Fixf("correct the URI")
	}
	awaitDiscovery()
	m.client = client
	return client, nil
}

// overrideOptions undoes the options of a URI that Tailrace cannot work under. A URI is often copied from an
// application's, so they are not refused.
func overrideOptions(opts *options.ClientOptions) {
	// timeoutMS would end every wait on a quiet stream.
	opts.Timeout = nil
	// A change stream refuses any read concern but majority. Each read or write that depends on one sets its own.
	opts.ReadConcern = nil
	opts.WriteConcern = nil
	// Each cursor holds a connection while it waits, and the lease must not queue behind those, pages or lookups.
	const leastConnections = 64
	if size := opts.MaxPoolSize; size != nil && *size != 0 && *size < leastConnections {
		opts.SetMaxPoolSize(leastConnections)
	}
}

// Hosts returns the hosts that the URI names, with their ports, and does not touch the network.
func (m *Conn) Hosts() []string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return hostsIn(m.uri)
}

// Close disconnects, and does not wait long for a server that is away.
func (m *Conn) Close() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.disconnect()
}

func (m *Conn) disconnect() {
	if m.client != nil {
		ctx, cancel := context.WithTimeout(context.Background(), 300*time.Millisecond)
		defer cancel()
		_ = m.client.Disconnect(ctx) // the server ends idle sessions by itself
		m.client = nil
	}
}
