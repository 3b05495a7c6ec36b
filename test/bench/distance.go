package main

import (
	"context"
	"fmt"
	"os/exec"
	"strings"
	"time"

	"tailrace/test/testenv"
)

// roundTrip is that to another zone.
const roundTrip = 20 * time.Millisecond

// compareDistances drains the mixed backlog with each server in turn behind a relay: without a delay, and with one.
func (r *rig) compareDistances(ctx context.Context) error {
	b, err := r.writeBacklog(ctx, "distance", workloads(r.events)[0].shape)
	if err != nil {
		return err
	}
	ctx, stopRelays := context.WithCancel(ctx)
	defer stopRelays()
	toNATS := func(j *job, delay time.Duration) error {
		relayed, err := startRelay(ctx, strings.TrimPrefix(j.NATSURL, "nats://"), steady(delay))
		j.NATSURL = "nats://" + relayed
		return err
	}
	toMongo := func(j *job, delay time.Duration) error {
		relayed, err := startRelay(ctx, r.mongo.Address, steady(delay))
		j.MongoURI = testenv.MongoURI("", relayed)
		return err
	}
	rows := []contender{
		relayed("NATS behind a relay", toNATS, 0), relayed("NATS 20 ms away", toNATS, roundTrip),
		relayed("MongoDB behind a relay", toMongo, 0), relayed("MongoDB 20 ms away", toMongo, roundTrip),
	}
	if testenv.HasJava() {
		toKafka := func(j *job, delay time.Duration) error {
			r.kafkaDelay.Store(int64(delay))
			j.KafkaBroker = r.kafka.Fronted
			return nil
		}
		near, far := relayed("Kafka behind a relay", toKafka, 0), relayed("Kafka 20 ms away", toKafka, roundTrip)
		near.broker, far.broker, near.warmUps = newKafka(true), newKafka(true), 4
		rows = append(rows, near, far)
	}
	if err := r.warmUp(ctx, rows, b); err != nil {
		return err
	}
	results, err := r.drainInTurns(ctx, rows, b)
	if err != nil {
		return err
	}
	lines := [][]string{{"", "events/s", "× no delay"}}
	for i, result := range results {
		near := results[i-i%2]
		lines = append(lines, []string{result.name, cell("%.0f", result.rate()), ratio(result.rate(), near.rate())})
	}
	return printTable(fmt.Sprintf("The mixed backlog at a distance, median of %d rounds", r.rounds), lines)
}

func relayed(name string, redirect func(*job, time.Duration) error, roundTrip time.Duration) contender {
	return contender{name: name, broker: newNATS, command: func(r *rig, j job) (*exec.Cmd, error) {
		if err := redirect(&j, roundTrip/2); err != nil {
			return nil, err
		}
		return tailrace("")(r, j)
	}}
}
