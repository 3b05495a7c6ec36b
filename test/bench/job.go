package main

import (
	"fmt"
	"os"
	"time"
)

const (
	database = "shop"
	stream   = "TAILRACE"
)

// job is one run of a contender. Each gets a process of its own, so that its
// CPU time and memory can be told from the rest.
type job struct {
	// Name is new for each run.
	Name        string
	MongoURI    string
	NATSURL     string
	KafkaBroker string
	// Collection is a name, or with Collections the start of so many numbered ones.
	Collection  string
	Collections int
	// Images asks for both, where the default is a lookup.
	Images bool
	// Split gives the bare cursor the one stage that Tailrace always adds.
	Split bool
	// DiscardingReaders, unless it is zero, asks for Tailrace with so many readers and a sink that discards.
	DiscardingReaders int
	Start             time.Time
	Events            int
}

func (j job) names() []string {
	if j.Collections == 0 {
		return []string{j.Collection}
	}
	names := make([]string, j.Collections)
	for i := range names {
		names[i] = fmt.Sprint(j.Collection, i)
	}
	return names
}

func (j job) topic(collection string) string { return j.Name + "." + database + "." + collection }

func (j job) topics() []string {
	topics := j.names()
	for i, name := range topics {
		topics[i] = j.topic(name)
	}
	return topics
}

// environment names the job's broker.
func (j job) environment() []string {
	if j.KafkaBroker != "" {
		return append(os.Environ(),
			"TAILRACE_SINK__KAFKA__BROKERS="+j.KafkaBroker, "TAILRACE_SINK__KAFKA__PREFIX="+j.Name)
	}
	return append(os.Environ(), "TAILRACE_SINK__NATS__URL="+j.NATSURL, "TAILRACE_SINK__NATS__STREAM="+stream)
}
