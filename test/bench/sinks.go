package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os/exec"
	"strings"

	"tailrace/internal/shop"
)

const tenantSubjects = 10_000

// sinkRow is a configuration of sinks on one NATS server.
type sinkRow struct {
	name string
	// further is the number of sinks beside the one called nats, and subject is that one's unless it is empty.
	further int
	subject string
}

func furtherSink(n int) string { return fmt.Sprint("further", n) }

func (s sinkRow) contender() contender {
	command := func(r *rig, j job) (*exec.Cmd, error) {
		var text strings.Builder
		text.WriteString("operations = ['insert']\n") // so that a template needs no images
		if s.subject != "" {
			fmt.Fprintf(&text, "[sink.nats]\nsubject = %q\n", s.subject)
		}
		for n := range s.further {
			fmt.Fprintf(&text, "[sink.%s]\ntype = 'nats'\nurl = %q\nstream = %[1]q\n", furtherSink(n), j.NATSURL)
		}
		return tailrace(text.String())(r, j)
	}
	start := func(ctx context.Context, r *rig, j *job) (broker, error) {
		server, err := newNATS(ctx, r, j)
		if err != nil {
			return nil, err
		}
		return severalStreams{natsBroker: server.(natsBroker), further: s.further}, nil
	}
	return contender{name: s.name, broker: start, command: command}
}

// severalStreams has stored an event when each of its streams has.
type severalStreams struct {
	natsBroker
	further int
}

func (s severalStreams) stored(ctx context.Context) int {
	least := s.natsBroker.stored(ctx)
	for n := range s.further {
		least = min(least, int(s.LastSequence(ctx, furtherSink(n))))
	}
	return least
}

func orderOfATenant(random *rand.Rand, id int64) shop.Order {
	o := order(random, id)
	o.Region = fmt.Sprint("t", random.IntN(tenantSubjects))
	return o
}

// compareSinks drains one backlog to one sink, to several, and to a subject for each tenant.
func (r *rig) compareSinks(ctx context.Context) error {
	s := orders(r.events)
	s.write = inserts(orderOfATenant)
	b, err := r.writeBacklog(ctx, "tenants", s)
	if err != nil {
		return err
	}
	rows := []sinkRow{
		{name: "one sink"},
		{name: "two sinks", further: 1},
		{name: "four sinks", further: 3},
		{name: "a subject for each of 10,000 tenants", subject: "{prefix}.{doc.region}.{collection}.{op}"},
		{name: "a subject for each document", subject: "{prefix}.{collection}.{id}"},
	}
	var contenders []contender
	for _, row := range rows {
		contenders = append(contenders, row.contender())
	}
	results, err := r.drainInTurns(ctx, contenders, b)
	if err != nil {
		return err
	}
	lines := [][]string{
		{"", "events/s", "× one", "CPU µs/event", "each further sink", "broker µs", "MongoDB µs", "peak MiB"},
	}
	cpu := func(d drained) float64 { return d.cpuMicros }
	for i, row := range rows {
		drains := results[i].drains
		var eachFurther float64
		if row.further > 0 {
			eachFurther = (median(drains, cpu) - median(results[0].drains, cpu)) / float64(row.further)
		}
		lines = append(lines, []string{
			row.name,
			cell("%.0f", results[i].rate()),
			ratio(results[i].rate(), results[0].rate()),
			cell("%.1f", median(drains, cpu)),
			cell("%.1f", eachFurther),
			cell("%.1f", median(drains, func(d drained) float64 { return d.brokerMicros })),
			cell("%.1f", median(drains, func(d drained) float64 { return d.mongoMicros })),
			cell("%.0f", median(drains, func(d drained) float64 { return d.peakMiB })),
		})
	}
	return printTable(fmt.Sprintf("Sinks on one NATS server, median of %d rounds", r.rounds), lines)
}
