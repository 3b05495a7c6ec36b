package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"tailrace/internal/testenv"
)

// The rows that others are compared with.
const (
	bareCursor  = "bare cursor"
	plainBridge = "plain bridge"
	noRules     = "NATS"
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
	Collection  string
	Start       time.Time
	Events      int
}

// environment names the job's broker.
func (j job) environment() []string {
	if j.KafkaBroker != "" {
		return append(os.Environ(), "TAILRACE_SINK__KAFKA__BROKERS="+j.KafkaBroker, "TAILRACE_SINK__KAFKA__PREFIX="+j.Name)
	}
	return append(os.Environ(), "TAILRACE_SINK__NATS__URL="+j.NATSURL, "TAILRACE_SINK__NATS__STREAM="+stream)
}

type contender struct {
	name string
	// broker is nil for the bare cursor.
	broker func(context.Context, *rig, *job) (broker, error)
	// warmUp asks for one round that does not count.
	warmUp bool
	// onRequest leaves the row out unless -only names it.
	onRequest bool
	command   func(*rig, job) (*exec.Cmd, error)
}

func contenders() []contender {
	all := []contender{
		{name: bareCursor, command: baseline},
		{name: plainBridge, broker: newNATS, command: baseline},
		{name: noRules, broker: newNATS, command: tailrace("")},
		{name: "NATS, at least once", broker: newNATS, command: tailrace("[sink.nats]\ndelivery = \"at_least_once\"")},
		{name: "NATS, 3 drops and a hash", broker: newNATS, command: tailrace(fewRules + key)},
		{name: "NATS, 200 × 10 rules", broker: newNATS, command: tailrace(manyRules() + key)},
	}
	if !testenv.HasJava() {
		return all
	}
	all = append(all, []contender{
		{name: "Kafka", broker: newKafka(true), warmUp: true, command: tailrace("")},
		{name: "Kafka, at least once", broker: newKafka(false), warmUp: true, command: tailrace("[sink.kafka]\ndelivery = \"at_least_once\"")},
	}...)
	for _, codec := range []string{"none", "snappy", "lz4", "zstd", "gzip"} {
		all = append(all, contender{
			name: "compression " + codec, broker: newKafka(true), warmUp: codec == "none", onRequest: true,
			command: tailrace("[sink.kafka]\ncompression = \"" + codec + "\""),
		})
	}
	return all
}

const (
	fewRules = `drop = ["customer.ssn", "customer.phone", "cards.number"]
hash = ["customer.email"]
`
	key = "[redaction]\nkey = \"a key for the benchmark and nothing else\"\n"
)

// manyRules gives ten rules to the collection that is written to, and to 199 others.
func manyRules() string {
	const ten = `drop = ["customer.ssn", "customer.phone", "cards.number", "cards.cvc", "internal.notes.text", "secret%d"]
mask = ["cards.brand", "pin"]
hash = ["customer.email", "customer.name"]
`
	var text strings.Builder
	fmt.Fprintf(&text, ten, 0)
	for i := 1; i < 200; i++ {
		fmt.Fprintf(&text, "[[collection]]\nname = \"%s.other%d\"\n"+ten, database, i, i)
	}
	return text.String()
}

func baseline(_ *rig, j job) (*exec.Cmd, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	encoded, err := json.Marshal(j)
	cmd := testenv.Command(self)
	cmd.Env = append(os.Environ(), jobVariable+"="+string(encoded))
	return cmd, err
}

// tailrace runs the binary with its defaults, but for the settings in extra,
// which follow the collection's name.
func tailrace(extra string) func(*rig, job) (*exec.Cmd, error) {
	return func(r *rig, j job) (*exec.Cmd, error) {
		config := filepath.Join(r.dir, j.Name+".toml")
		text := fmt.Sprintf("[[collection]]\nname = %q\n%s\n", database+"."+j.Collection, extra)
		cmd := testenv.Command(r.binary, "run", "--config", config, "--name", j.Name, "--http-listen", "",
			"--mongo-uri", j.MongoURI)
		if !j.Start.IsZero() {
			cmd.Args = append(cmd.Args, "--start", j.Start.Format(time.RFC3339))
		}
		cmd.Env = j.environment()
		return cmd, os.WriteFile(config, []byte(text), 0o600)
	}
}
