package main

import (
	"context"
	"os"
	"path/filepath"
	"strings"

	"tailrace/internal/admin"
	"tailrace/test/testenv"
)

// consumer is tailrace triggers or realtime, on a trial's broker.
type consumer struct {
	*testenv.Process
	http string
}

func (r *rig) startConsumer(ctx context.Context, t *trial, command, settings string) (c consumer, err error) {
	config := filepath.Join(r.dir, t.job.Name+"-"+command+".toml")
	c.http, err = testenv.FreeAddress()
	if err != nil {
		return c, err
	}
	if err := os.WriteFile(config, []byte(settings), 0o600); err != nil {
		return c, err
	}
	cmd := testenv.Command(r.binary, command, "--config", config, "--name", t.job.Name, "--http-listen", c.http)
	cmd.Env = t.job.environment()
	c.Process, err = testenv.Start(cmd)
	if err != nil {
		return c, err
	}
	return c, t.await(ctx, func() bool {
		ready, state, _ := admin.Probe(ctx, c.http, admin.ReadyPath)
		return ready || strings.Contains(state, "does not exist") || !c.Running()
	})
}

func consumersBrokers() []contender {
	brokers := []contender{{name: "NATS", broker: newNATS}}
	if testenv.HasJava() {
		brokers = append(brokers, contender{name: "Kafka", broker: newKafka(true)})
	}
	return brokers
}
