package main

import (
	"context"
	"fmt"
	"log"
	"regexp"
	"slices"
	"strings"
)

// compareWorkloads runs the rows that -only asks for, on each workload that -workloads does.
func (r *rig) compareWorkloads(ctx context.Context, only *regexp.Regexp) error {
	for _, w := range workloads(r.events) {
		rows := slices.DeleteFunc(r.contenders(), func(c contender) bool {
			wanted := only.MatchString(c.name) && (r.only != "" || !c.onRequest)
			inWorkload := w.rows == nil || slices.Contains(w.rows, c.name) || c.peer != nil || c.otherBuild
			return c.name != bareCursor && (!wanted || !inWorkload)
		})
		if len(rows) > 1 && slices.Contains(strings.Split(r.workloads, ","), w.name) {
			if err := r.compare(ctx, w, rows); err != nil {
				return err
			}
		}
	}
	return nil
}

// compare interleaves the contenders, so that a drifting machine is fair to all.
func (r *rig) compare(ctx context.Context, w workload, rows []contender) error {
	log.Printf("Writing a backlog of %d events: %s.", r.events, w.name)
	backlog, err := r.writeBacklog(ctx, w.name, w.shape)
	if err != nil {
		return err
	}
	if err := r.warmUp(ctx, rows, backlog); err != nil {
		return err
	}
	results, err := r.drainInTurns(ctx, rows, backlog)
	if err != nil {
		return err
	}
	for round := 0; round < r.rounds && r.delayFor > 0; round++ {
		for i, c := range rows {
			if c.discards {
				continue
			}
			d, err := r.delay(ctx, c, w.updatesLive)
			if err == nil && round == 0 && c.warmUps > 0 {
				d, err = r.delay(ctx, c, w.updatesLive)
			}
			if err != nil {
				return fmt.Errorf("%s: %w", c.name, err)
			}
			log.Printf("round %d, %s: median delay %.2f ms", round+1, c.name, d.median)
			results[i].delays = append(results[i].delays, d)
		}
	}
	return report(r.settings, backlog, results)
}

func (r *rig) warmUp(ctx context.Context, rows []contender, b backlog) error {
	for _, c := range rows {
		for range c.warmUps {
			d, err := r.drain(ctx, c, b)
			if err != nil {
				return fmt.Errorf("%s: %w", c.name, err)
			}
			log.Printf("warming up, %s: %.0f events/s", c.name, d.rate)
		}
	}
	return nil
}

func (r *rig) drainInTurns(ctx context.Context, rows []contender, b backlog) ([]result, error) {
	results := make([]result, len(rows))
	for round := range r.rounds {
		for i, c := range rows {
			d, err := r.drain(ctx, c, b)
			if err != nil {
				return nil, fmt.Errorf("%s: %w", c.name, err)
			}
			log.Printf("round %d, %s: %.0f events/s, %.1f µs", round+1, c.name, d.rate, d.cpuMicros)
			results[i].name = c.name
			results[i].drains = append(results[i].drains, d)
		}
	}
	return results, nil
}
