// Command bench measures Tailrace beside the bare cursor, a plain bridge and its peers,
// on one backlog and in one run. docs/performance.md has the method.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"regexp"
	"sync/atomic"
	"syscall"
	"time"

	"tailrace/test/testenv"
)

type settings struct {
	events    int
	rounds    int
	documents int
	delayFor  time.Duration
	binary    string
	beside    string
	only      string
	workloads string
	withPeers bool
	debezium  string
	jvm       string
}

func parseFlags() (s settings) {
	flag.IntVar(&s.events, "events", 200_000, "the size of the backlog")
	flag.IntVar(&s.documents, "documents", 1_000_000,
		"the size of the collection that is copied, and a tenth of the one that is verified")
	flag.IntVar(&s.rounds, "rounds", 5, "the number of rounds, of which the median is shown")
	flag.DurationVar(&s.delayFor, "delay-for", 3*time.Second, "how long each round measures delay; 0 leaves it out")
	flag.StringVar(&s.binary, "tailrace", "bin/tailrace", "the tailrace binary")
	flag.StringVar(&s.beside, "beside", "", "other builds to compare it with: binaries or git commits, with commas "+
		"between them; without -only, nothing else is measured")
	flag.StringVar(&s.only, "only", "", "a regular expression for the rows to run beside the bare cursor, and for "+
		"the parts idle, distance, replicas, pipelines, sinks, transactions, formats, sweep, "+
		"snapshot, triggers, realtime, sizes, verify and envelopes")
	flag.StringVar(&s.workloads, "workloads", "mixed,updates,inserts,crowded", "the backlogs on which the rows are run")
	flag.BoolVar(&s.withPeers, "peers", false, "compare with the Kafka connectors of Debezium and MongoDB")
	flag.StringVar(&s.debezium, "debezium", "3.5.0.Final", "the version of Debezium")
	flag.StringVar(&s.jvm, "jvm", "-Xms256m -Xmx2g -XX:+UseG1GC", "the options of the peers' JVM")
	flag.Parse()
	if s.beside != "" && s.only == "" {
		s.only = besideRows
	}
	return s
}

// rig is the servers and files that all runs share.
type rig struct {
	settings
	dir   string
	mongo *testenv.Mongo
	// kafka is started by the first run that needs it.
	kafka *testenv.Kafka
	// kafkaDelay is that of the relay in front of it, in nanoseconds each way.
	kafkaDelay *atomic.Int64
	peers      []*peer
	// others are the builds that -beside names.
	others []otherBuild
	runs   int
}

func (r *rig) close() {
	for _, p := range r.peers {
		if p.worker != nil {
			p.worker.Kill()
		}
	}
	if r.kafka != nil {
		r.kafka.Close()
	}
	r.mongo.Close()
}

// part is a measurement with a report of its own.
type part struct {
	name    string
	measure func(context.Context) error
}

func (r *rig) parts() []part {
	if r.withPeers {
		return []part{{"envelopes", r.compareEnvelopes}}
	}
	return []part{
		{"idle", r.measureIdle},
		{"distance", r.compareDistances},
		{"replicas", r.compareReplicas},
		{"pipelines", r.comparePipelines},
		{"sinks", r.compareSinks},
		{"transactions", r.measureTransactions},
		{"formats", r.compareFormats},
		{"sweep", r.measureSweep},
		{"snapshot", r.compareSnapshot},
		{"triggers", r.measureTriggers},
		{"realtime", r.measureRealtime},
		{"sizes", r.compareSizes},
		{"verify", r.measureVerify},
	}
}

func main() {
	log.SetFlags(0)
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	ctx, cancel := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer cancel()
	if job := os.Getenv(jobVariable); job != "" {
		return runBaseline(ctx, job)
	}
	s := parseFlags()
	only, err := regexp.Compile(s.only)
	if err != nil {
		return err
	}
	others, err := findBuilds(s.beside)
	if err != nil {
		return err
	}

	dir, err := os.MkdirTemp("", "tailrace-bench-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	mongo, err := testenv.StartMongo(ctx, dir+"/mongo", testenv.MongoOptions{Args: []string{"--oplogSize", "8192"}})
	if err != nil {
		return err
	}
	r := &rig{settings: s, dir: dir, mongo: mongo, others: others, kafkaDelay: new(atomic.Int64)}
	defer r.close()
	if s.withPeers {
		r.delayFor = 0
		r.fetchPeers()
	}
	if err := r.compareWorkloads(ctx, only); err != nil {
		return err
	}
	for _, part := range r.parts() {
		if only.MatchString(part.name) {
			if err := part.measure(ctx); err != nil {
				return fmt.Errorf("%s: %w", part.name, err)
			}
		}
	}
	return nil
}
