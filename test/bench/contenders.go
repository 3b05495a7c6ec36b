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

	"tailrace/test/testenv"
)

// The rows that others are compared with.
const (
	bareCursor  = "bare cursor"
	plainBridge = "plain bridge"
	noRules     = "NATS"
	threeDrops  = "NATS, 3 drops"
	onKafka     = "Kafka"
)

type contender struct {
	name string
	// broker is nil for the bare cursor.
	broker func(context.Context, *rig, *job) (broker, error)
	// warmUps is the number of rounds that do not count.
	warmUps int
	// onRequest leaves the row out unless -only names it.
	onRequest bool
	// otherBuild says that -beside has named it.
	otherBuild bool
	// discards says that no consumer gets its events, so that it has no delay.
	discards bool
	// A contender has a command, or is a peer.
	command func(*rig, job) (*exec.Cmd, error)
	peer    *peer
}

func (r *rig) contenders() []contender {
	all := []contender{{name: bareCursor, command: baseline}}
	kafka := []contender{
		{name: onKafka, broker: newKafka(true), warmUps: 4, command: tailrace("")},
		{name: "Kafka, at least once", broker: newKafka(false), warmUps: 1, command: tailrace(kafkaAtLeastOnce)},
	}
	if r.withPeers {
		asDebezium := tailrace("[sink.kafka]\nformat = 'debezium'")
		all = append(all, kafka[0])
		all = append(all, contender{name: "Kafka, debezium format", broker: newKafka(true), command: asDebezium})
		for _, p := range r.peers {
			all = append(all, contender{name: p.name, broker: newKafka(false), warmUps: 2, peer: p})
		}
		return all
	}
	all = append(all, []contender{
		{name: "cursor that splits large events", command: splitting},
		{name: plainBridge, broker: newNATS, command: baseline},
		{name: "discarding, one reader", discards: true, command: discarding(1)},
		{name: "discarding, two readers", discards: true, command: discarding(2)},
		{name: noRules, broker: newNATS, command: tailrace("")},
		{name: "NATS, one reader", broker: newNATS, command: tailrace("[source]\nreaders = 1")},
		{name: "NATS, at least once", broker: newNATS, command: tailrace("[sink.nats]\ndelivery = 'at_least_once'")},
		{name: threeDrops, broker: newNATS, command: tailrace(drops)},
		{name: "NATS, 3 drops and a hash", broker: newNATS, command: tailrace(drops + hash + key)},
		{name: "NATS, 200 × 10 rules", broker: newNATS, command: tailrace(manyRules() + key)},
	}...)
	for _, other := range r.others {
		all = append(all, contender{
			name: "NATS, build " + other.name, broker: newNATS, command: other.command, otherBuild: true,
		})
		kafka = append(kafka, contender{
			name: "Kafka, build " + other.name, broker: newKafka(true), warmUps: 1, command: other.command,
			otherBuild: true,
		})
	}
	if !testenv.HasJava() {
		return all
	}
	all = append(all, kafka...)
	for _, codec := range []string{"none", "snappy", "lz4", "zstd", "gzip"} {
		all = append(all, contender{
			name: "compression " + codec, broker: newKafka(true), warmUps: 1, onRequest: true,
			command: tailrace("[sink.kafka]\ncompression = '" + codec + "'"),
		})
	}
	return all
}

const (
	kafkaAtLeastOnce = "[sink.kafka]\ndelivery = 'at_least_once'"

	drops = "drop = ['customer.ssn', 'customer.phone', 'cards.number']\n"
	hash  = "hash = ['customer.email']\n"
	key   = "[redaction]\nkey = \"a key for the benchmark and nothing else\"\n"
)

// manyRules gives ten rules to the collection that is written to, and to 199 others.
func manyRules() string {
	const ten = `
drop = ["customer.ssn", "customer.phone", "cards.number", "cards.cvc", "internal.notes.text", "secret%d"]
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

func splitting(r *rig, j job) (*exec.Cmd, error) {
	j.Split = true
	return baseline(r, j)
}

func (r *rig) configOf(j job) string { return filepath.Join(r.dir, j.Name+".toml") }

// tailrace runs the binary with its defaults, but for the settings in extra,
// which follow the collection's name.
func tailrace(extra string) func(*rig, job) (*exec.Cmd, error) {
	return func(r *rig, j job) (*exec.Cmd, error) {
		config := r.configOf(j)
		name := database + "." + j.Collection
		if j.Collections > 0 {
			name += "*"
		}
		var images string
		if j.Images {
			images = "source = { full_document = 'whenAvailable', full_document_before_change = 'whenAvailable' }"
		}
		text := fmt.Sprintf("%s\n[[collection]]\nname = %q\n%s\n", images, name, extra)
		cmd := testenv.Command(r.binary, "run", "--config", config, "--name", j.Name, "--http-listen", "",
			"--mongo-uri", j.MongoURI)
		if !j.Start.IsZero() {
			cmd.Args = append(cmd.Args, "--start", j.Start.Format(time.RFC3339))
		}
		cmd.Env = j.environment()
		return cmd, os.WriteFile(config, []byte(text), 0o600)
	}
}
