package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	"tailrace/checkpoint"
	"tailrace/internal/event"
	"tailrace/test/testenv"
)

const (
	database    = "shop"
	stream      = "TAILRACE"
	topic       = "cdc.all"
	routedTopic = "routed.orders"
	leaseTTL    = 2 * time.Second
	// oplogSize is in megabytes, and holds a whole run.
	oplogSize = "16384"
	// lastRelease is what -upgrade starts with.
	lastRelease = "cb41a59"

	progressPatience = 90 * time.Second
)

// rig is the servers, with a proxy before each, and the two instances.
type rig struct {
	settings
	dir    string
	random *rand.Rand

	// mongo is the client of set, or of cluster. The other is nil.
	mongo   *testenv.Mongo
	set     *testenv.ReplicaSet
	cluster *testenv.Sharded
	nats    *testenv.NATSCluster
	kafka   *testenv.KafkaCluster
	// proxies are by the kind of server.
	proxies   map[string][]*testenv.Proxy
	instances [2]*instance
	// processes is every Tailrace process so far, for its log.
	processes []*testenv.Process
	config    configuration
	// running is the binary that is started.
	running string
	// unclean has the times from which each unclean election can have cut Kafka's logs back, and until which.
	unclean []period
	// reshardings counts the attempts.
	reshardings int
	mongoFaults []fault

	checkpoint *checkpoint.Client
	since      event.Time
	written    atomic.Int64
}

type instance struct {
	*testenv.Process
	http string
}

func (r *rig) start(ctx context.Context) (err error) {
	log.Print("Starting MongoDB, NATS and Kafka.")
	if err := r.startServers(ctx); err != nil {
		return err
	}
	if err := errors.Join(r.configure(), r.createCollections(ctx)); err != nil {
		return err
	}
	r.since, err = r.mongo.Now(ctx)
	if err != nil {
		return err
	}
	if err := errors.Join(r.launch(0), r.launch(1)); err != nil {
		return err
	}
	_, err = r.leader(ctx)
	return err
}

func (r *rig) startServers(ctx context.Context) (err error) {
	r.proxies = map[string][]*testenv.Proxy{}
	if r.sharded {
		err = r.startCluster(ctx)
	} else {
		err = r.startReplicaSet(ctx)
	}
	if err != nil {
		return err
	}
	r.nats, err = testenv.StartNATSCluster(ctx, filepath.Join(r.dir, "nats"))
	if err != nil {
		return err
	}
	for _, member := range r.nats.Members {
		if _, err := r.front(ctx, "NATS", "")(member.Address); err != nil {
			return err
		}
	}
	kafkaOptions := testenv.KafkaOptions{Front: r.front(ctx, "Kafka", "")}
	r.kafka, err = testenv.StartKafkaCluster(ctx, filepath.Join(r.dir, "kafka"), kafkaOptions)
	return err
}

func (r *rig) startReplicaSet(ctx context.Context) (err error) {
	// A client finds the members by the set's own addresses, so their own traffic passes the proxies too.
	front := r.front(ctx, "MongoDB", "tailrace")
	r.set, err = testenv.StartReplicaSet(ctx, filepath.Join(r.dir, "mongo"), front, "--oplogSize", oplogSize)
	if err == nil {
		r.mongo = r.set.Mongo
		r.mongoFaults = r.replicaSetFaults()
		r.config.MongoDB = r.set.URI
	}
	return err
}

// front returns a function that puts a proxy before a server, and returns the proxy's address. If there is a marker,
// the proxy harms only the connections that have sent it.
func (r *rig) front(ctx context.Context, kind, marker string) func(address string) (string, error) {
	return func(address string) (string, error) {
		p, err := testenv.StartProxy(ctx, address)
		if err != nil {
			return "", err
		}
		p.Only(marker)
		r.proxies[kind] = append(r.proxies[kind], p)
		return p.Address, nil
	}
}

// configure chooses the first binary, and writes its file.
func (r *rig) configure() error {
	c := &r.config
	var urls []string
	for _, p := range r.proxies["NATS"] {
		urls = append(urls, "nats://"+p.Address)
	}
	for _, broker := range r.kafka.Members {
		c.Kafka = append(c.Kafka, broker.Fronted)
	}
	c.NATS = strings.Join(urls, ",")
	c.Key = redactionKey
	c.LeaseTTL = leaseTTL.String()
	c.Images = r.images
	c.Rules = !r.broken
	c.Readers, c.SnapshotRate, c.GuestPartitions = 2, 2000, 2
	if r.upgrade {
		release, err := testenv.BuildRelease(lastRelease)
		if err != nil {
			return err
		}
		r.running = release.Binary
		c.Released = true
	} else {
		r.running = r.binary
		addEverything(c)
	}
	return r.writeConfiguration()
}

func (r *rig) tailrace(args ...string) (*testenv.Process, error) {
	p, err := testenv.Start(testenv.Command(r.running, append(args, "--config", r.configurationPath())...))
	if err == nil {
		r.processes = append(r.processes, p)
	}
	return p, err
}

func (r *rig) launch(n int) (err error) {
	if r.instances[n] == nil {
		address, err := testenv.FreeAddress()
		if err != nil {
			return err
		}
		r.instances[n] = &instance{http: address}
	}
	r.instances[n].Process, err = r.tailrace("run", "--http-listen", r.instances[n].http)
	return err
}

// askForSnapshot does not wait, and a fault may keep the request from being stored.
func (r *rig) askForSnapshot() {
	_, _ = r.tailrace("snapshot", database+".orders", "--yes", "--no-wait")
}

func (r *rig) keepLogs() error {
	file, err := os.CreateTemp("", "tailrace-chaos-*.log")
	if err != nil {
		return err
	}
	for n, p := range r.processes {
		_, _ = fmt.Fprintf(file, "== process %d\n%s", n, p.Log()) // Close reports a failure
	}
	log.Print("The logs of Tailrace are in ", file.Name())
	return file.Close()
}

func (r *rig) close() {
	for _, p := range r.processes {
		p.Kill()
	}
	if r.kafka != nil {
		r.kafka.Close()
	}
	if r.nats != nil {
		r.nats.Close()
	}
	if r.set != nil {
		r.set.Close()
	}
	if r.cluster != nil {
		r.cluster.Close()
	}
}
