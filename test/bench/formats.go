package main

import (
	"cmp"
	"context"
	"fmt"
	"log"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/sr/srfake"
	"go.mongodb.org/mongo-driver/v2/bson"

	"tailrace/internal/avrobson"
	"tailrace/test/testenv"
)

// ordersSchema saves the schema that check --sample would propose, in which every field may be null.
func (r *rig) ordersSchema() (path string, err error) {
	var proposal avrobson.Proposal
	document, err := bson.Marshal(order(rand.New(rand.NewPCG(1, 2)), 0))
	if err := cmp.Or(err, proposal.Add(document)); err != nil {
		return "", err
	}
	text, err := proposal.Schema("orders")
	path = filepath.Join(r.dir, "orders.avsc")
	return path, cmp.Or(err, os.WriteFile(path, text, 0o600))
}

// compareFormats drains one backlog to Kafka in each.
func (r *rig) compareFormats(ctx context.Context) error {
	if !testenv.HasJava() {
		return nil
	}
	registry := srfake.New()
	defer registry.Close()
	schema, errSchema := r.ordersSchema()
	b, err := r.writeBacklog(ctx, "formats", orders(r.events))
	if err := cmp.Or(errSchema, err); err != nil {
		return err
	}
	inAvro := fmt.Sprintf("\nschema = 'avro'\nregistry.url = %q", registry.URL())
	var rows []contender
	for _, row := range [][2]string{
		{"json", ""},
		{"document", "format = 'document'"},
		{"document, plain", "format = 'document'\nvalues = 'plain'"},
		{"document, Avro", fmt.Sprintf("format = 'document'\nschema_file = %q", schema) + inAvro},
		{"mongodb_kafka", "format = 'mongodb_kafka'"},
		{"debezium", "format = 'debezium'"},
		{"debezium, embedded", "format = 'debezium'\nschema = 'embedded'"},
		{"debezium, Avro", "format = 'debezium'" + inAvro},
	} {
		rows = append(
			rows,
			contender{name: row[0], broker: newKafka(true), command: tailrace("[sink.kafka]\n" + row[1])},
		)
	}
	rows[0].warmUps = 4
	if err := r.warmUp(ctx, rows, b); err != nil {
		return err
	}
	results, err := r.drainInTurns(ctx, rows, b)
	if err != nil {
		return err
	}
	lines := [][]string{{"", "events/s", "× json", "CPU µs/event", "stored bytes"}}
	for _, result := range results {
		lines = append(lines, []string{
			result.name, cell("%.0f", result.rate()), ratio(result.rate(), results[0].rate()),
			cell("%.1f", median(result.drains, func(d drained) float64 { return d.cpuMicros })),
			cell("%.0f", median(result.drains, func(d drained) float64 { return d.storedBytes })),
		})
	}
	return printTable(fmt.Sprintf("Formats on Kafka, median of %d rounds", r.rounds), lines)
}

// measureSweep copies a collection into a table, drops it, and has a new process remove every key.
func (r *rig) measureSweep(ctx context.Context) error {
	lines := [][]string{{"", "keys", "seconds", "peak MiB"}}
	for _, c := range r.contenders() {
		if c.name != noRules && c.name != onKafka {
			continue
		}
		log.Printf("Sweeping %d keys on %s.", r.documents, c.name)
		section := "[sink.nats]"
		if c.name == onKafka {
			section = "[sink.kafka]\ntopic = '{prefix}.compacted'" // the run's usual topic is not
		}
		c.command = tailrace(section + "\nretain = 'latest'\nformat = 'document'")
		took, peak, err := r.sweep(ctx, c)
		if err != nil {
			return err
		}
		lines = append(
			lines,
			[]string{c.name, strconv.Itoa(r.documents), cell("%.0f", took.Seconds()), cell("%.0f", peak)},
		)
	}
	return printTable("A table whose collection was dropped", lines)
}

func (r *rig) sweep(ctx context.Context, c contender) (took time.Duration, peakMiB float64, err error) {
	j := job{MongoURI: r.mongo.URI, Collection: "table", Events: r.documents}
	documents := inserts(func(*rand.Rand, int64) bson.D { return bson.D{{Key: "_id", Value: bson.NewObjectID()}} })
	if err := documents(ctx, r.collection(j.Collection), 0, r.documents); err != nil {
		return 0, 0, err
	}
	t, err := r.start(ctx, c, j)
	if err != nil {
		return 0, 0, err
	}
	defer t.close(ctx)
	logs := func(text string) func() bool { return func() bool { return strings.Contains(t.process.Log(), text) } }
	if err := t.await(ctx, logs("the snapshot has ended")); err != nil {
		return 0, 0, err
	}
	t.stop()
	if err := cmp.Or(r.collection(j.Collection).Drop(ctx), r.launch(t, c.command)); err != nil {
		return 0, 0, err
	}
	if err := t.await(ctx, logs(fmt.Sprintf(`"keys":%d`, r.documents))); err != nil {
		return 0, 0, err
	}
	peak, err := t.process.PeakMemory()
	return time.Since(t.started), mebibytes(peak), err
}
