package main

import (
	"context"
	"embed"
	"log"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"tailrace/test/testenv"
)

//go:embed peers
var peerSettings embed.FS

// peer is a connector, with a Kafka Connect worker that lasts for all its runs,
// as a JVM is slow until it has run for a while.
type peer struct {
	name string
	// settings names its file in the folder peers.
	settings string
	// These are its Maven coordinates.
	group, artifact, version string

	jars   string
	worker *testenv.Connect
}

const debezium = "Debezium"

// fetchPeers leaves out those that Maven cannot fetch.
func (r *rig) fetchPeers() {
	for _, p := range []*peer{
		{
			name: debezium, settings: "debezium",
			group: "io.debezium", artifact: "debezium-connector-mongodb", version: r.debezium,
		},
		{
			name: "MongoDB's connector", settings: "mongodb",
			group: "org.mongodb.kafka", artifact: "mongo-kafka-connect", version: "2.0.1",
		},
	} {
		jars, err := testenv.Jars(p.group, p.artifact, p.version)
		if err != nil {
			log.Printf("%s %s cannot be fetched, and is left out: %v", p.name, p.version, err)
			continue
		}
		p.jars = jars
		r.peers = append(r.peers, p)
	}
}

func (p *peer) startWorker(ctx context.Context, r *rig) error {
	properties, err := peerSettings.ReadFile("peers/worker.properties")
	if err != nil {
		return err
	}
	p.worker, err = testenv.StartConnect(ctx, filepath.Join(r.dir, p.settings), testenv.ConnectOptions{
		Broker: r.kafka.Address, Plugins: []string{p.jars}, Properties: string(properties), JVM: strings.Fields(r.jvm),
	})
	return err
}

// launch creates a connector for the trial. overrides replace settings of its file.
func (p *peer) launch(ctx context.Context, r *rig, t *trial, overrides map[string]string) error {
	if p.worker == nil {
		if err := p.startWorker(ctx, r); err != nil {
			return err
		}
	}
	text, err := peerSettings.ReadFile("peers/" + p.settings + ".properties")
	if err != nil {
		return err
	}
	j := t.job
	values := map[string]string{
		"uri":        "mongodb://" + r.mongo.Address + "/?replicaSet=rs0",
		"name":       j.Name,
		"database":   database,
		"collection": j.Collection,
		"seconds":    strconv.FormatInt(j.Start.Unix(), 10),
		"timestamp":  strconv.FormatInt(j.Start.Unix()<<32, 10),
	}
	config := map[string]string{}
	for line := range strings.Lines(os.Expand(string(text), func(name string) string { return values[name] })) {
		if key, value, ok := strings.Cut(strings.TrimSpace(line), "="); ok && !strings.HasPrefix(key, "#") {
			config[key] = value
		}
	}
	maps.Copy(config, overrides)
	t.begin(p.worker.Process)
	t.stop = func() { _, _ = p.worker.Call(ctx, http.MethodDelete, "/"+j.Name, nil) } // the worker goes anyway
	t.failed = func() bool { return p.worker.Failure(ctx, j.Name) != nil }
	return p.worker.Create(ctx, j.Name, config)
}
