package main

import (
	"cmp"
	"context"
	"fmt"
	"log"
	"path/filepath"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"tailrace/internal/event"
	"tailrace/internal/wire"
	"tailrace/sink"
	"tailrace/test/testenv"
)

// A publisher stores units under a new name, and returns how long that took once it was connected.
type publisher func(ctx context.Context, name string, units []sink.Unit) (time.Duration, error)

// pair is Tailrace's sink and a plain asynchronous publisher, on one cluster.
type pair struct {
	name        string
	sink, plain publisher
	warmUps     int
}

// compareReplicas has both of each pair publish the same messages from memory, so that only their protocols differ.
func (r *rig) compareReplicas(ctx context.Context) error {
	units, err := r.unitsInMemory(ctx)
	if err != nil {
		return err
	}
	lines := [][]string{{"", "plain, messages/s", "exactly once", "× plain"}}
	compare := func(pairs ...pair) error {
		for _, p := range pairs {
			plain, exact, err := r.publishInTurns(ctx, p, units)
			if err != nil {
				return fmt.Errorf("%s: %w", p.name, err)
			}
			lines = append(lines, []string{p.name, cell("%.0f", plain), cell("%.0f", exact), ratio(exact, plain)})
		}
		return nil
	}
	servers, err := testenv.StartNATSCluster(ctx, filepath.Join(r.dir, "nats-cluster"))
	if err != nil {
		return err
	}
	err = compare(natsPair("NATS, three replicas", servers, 0), natsPair("The same, 20 ms away", servers, roundTrip))
	servers.Close()
	if err == nil && testenv.HasJava() {
		var brokers *testenv.KafkaCluster
		brokers, err = testenv.StartKafkaCluster(ctx, filepath.Join(r.dir, "kafka-cluster"),
			testenv.KafkaOptions{Tuned: true})
		if err == nil {
			err = compare(kafkaPair("Kafka, three brokers", brokers.Members[0]))
			brokers.Close()
		}
	}
	return cmp.Or(err, printTable(fmt.Sprintf("Replicated brokers, median of %d rounds", r.rounds), lines))
}

func (r *rig) publishInTurns(ctx context.Context, p pair, units []sink.Unit) (plain, exact float64, err error) {
	var rates [2][]float64
	for round := -p.warmUps; round < r.rounds; round++ {
		for i, publish := range []publisher{p.plain, p.sink} {
			r.runs++
			took, err := publish(ctx, fmt.Sprint("run", r.runs), units)
			if err != nil {
				return 0, 0, err
			}
			rate := float64(len(units)) / took.Seconds()
			log.Printf("round %d, %s, %s: %.0f messages/s", round+1, p.name, []string{"plain", "sink"}[i], rate)
			if round >= 0 {
				rates[i] = append(rates[i], rate)
			}
		}
	}
	return percentile(rates[0], 50), percentile(rates[1], 50), nil
}

var inMemory = event.Namespace{DB: database, Collection: "replicas"}

// unitsInMemory has the events of a short backlog of inserts over and over.
func (r *rig) unitsInMemory(ctx context.Context) ([]sink.Unit, error) {
	b, err := r.writeBacklog(ctx, inMemory.Collection, orders(10_000))
	if err != nil {
		return nil, err
	}
	var bodies [][]byte
	err = readCursor(ctx, r.mongo.Client, b.job, func(change bson.Raw) error {
		body, err := bson.MarshalExtJSON(change, false, false)
		bodies = append(bodies, body)
		return err
	})
	if err != nil {
		return nil, err
	}
	units := make([]sink.Unit, r.events)
	for i := range units {
		units[i] = sink.Unit{Position: event.Position{Time: event.Time(i + 1)}, Messages: []sink.Message{{
			Namespace: inMemory, Op: event.Insert, ID: fmt.Sprintf("%048x", i), Order: fmt.Sprintf("%032x", i),
			ContentType: wire.ContentJSON, Format: wire.JSON,
			Document: uint64(i + 1), Key: fmt.Appendf(nil, `{"_id":%d}`, i), Body: bodies[i%len(bodies)],
		}}}
	}
	return units, nil
}

// headersOf returns those that every message of Tailrace's has.
func headersOf(m *sink.Message) []sink.Header {
	return []sink.Header{
		{Name: wire.HeaderID, Value: m.ID},
		{Name: wire.HeaderOp, Value: string(m.Op)},
		{Name: wire.HeaderNamespace, Value: m.Namespace.String()},
		{Name: wire.HeaderContentType, Value: m.ContentType},
		{Name: wire.HeaderFormat, Value: string(m.Format)},
		{Name: wire.HeaderOrder, Value: m.Order},
	}
}

// throughSink offers a sink at most what a pipeline's buffer would hold.
func throughSink(ctx context.Context, s sink.Sink, units []sink.Unit) (time.Duration, error) {
	const inBuffer = 30_000
	w, _, err := s.Open(ctx, func(p event.Position) string { return event.Stamp{Position: p}.Encode() })
	if err != nil {
		return 0, err
	}
	defer w.Close()
	_, err = w.Prepare(ctx, sink.Target{Namespace: inMemory})
	started := time.Now()
	for err == nil && len(units) > 0 {
		var ack sink.Ack
		ack, err = w.Publish(ctx, units[:min(len(units), inBuffer)])
		units = units[ack.Units:]
	}
	return time.Since(started), err
}
