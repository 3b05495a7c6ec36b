// Command bench measures Tailrace beside the bare cursor and a plain bridge,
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
	"slices"
	"syscall"
	"time"

	"tailrace/internal/testenv"
)

type settings struct {
	events, rounds, documents int
	delayFor                  time.Duration
	binary, only              string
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
	var s settings
	flag.IntVar(&s.events, "events", 200_000, "the size of the backlog")
	flag.IntVar(&s.documents, "documents", 1_000_000, "the size of the collection that is copied")
	flag.IntVar(&s.rounds, "rounds", 5, "the number of rounds, of which the median is shown")
	flag.DurationVar(&s.delayFor, "delay-for", 3*time.Second, "how long each round measures delay; 0 leaves it out")
	flag.StringVar(&s.binary, "tailrace", "bin/tailrace", "the tailrace binary")
	flag.StringVar(&s.only, "only", "", `a regular expression for the rows to run beside the bare cursor, and for the parts "snapshot", "triggers" and "realtime"`)
	flag.Parse()
	only, err := regexp.Compile(s.only)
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
	defer mongo.Close()
	rows := slices.DeleteFunc(contenders(), func(c contender) bool {
		return c.name != bareCursor && (!only.MatchString(c.name) || c.onRequest && s.only == "")
	})
	r := &rig{settings: s, dir: dir, mongo: mongo}
	defer func() {
		if r.kafka != nil {
			r.kafka.Close()
		}
	}()
	if len(rows) > 1 {
		if err := r.compare(ctx, rows); err != nil {
			return err
		}
	}
	for _, part := range []struct {
		name    string
		measure func(context.Context) error
	}{{"snapshot", r.compareSnapshot}, {"triggers", r.measureTriggers}, {"realtime", r.measureRealtime}} {
		if only.MatchString(part.name) {
			if err := part.measure(ctx); err != nil {
				return fmt.Errorf("%s: %w", part.name, err)
			}
		}
	}
	return nil
}

// compare interleaves the contenders, so that a drifting machine is fair to all.
func (r *rig) compare(ctx context.Context, rows []contender) error {
	log.Printf("Writing a backlog of %d events.", r.events)
	backlog, err := r.writeBacklog(ctx, "orders", r.events)
	if err != nil {
		return err
	}
	if err := r.warmUp(ctx, rows, backlog); err != nil {
		return err
	}
	results := make([]result, len(rows))
	for round := range r.rounds {
		for i, c := range rows {
			d, err := r.drain(ctx, c, backlog)
			if err != nil {
				return fmt.Errorf("%s: %w", c.name, err)
			}
			log.Printf("round %d, %s: %.0f events/s, %.1f µs", round+1, c.name, d.rate, d.cpuMicros)
			results[i].name, results[i].drains = c.name, append(results[i].drains, d)
		}
	}
	for round := 0; round < r.rounds && r.delayFor > 0; round++ {
		for i, c := range rows {
			d, err := r.delay(ctx, c)
			if err != nil {
				return fmt.Errorf("%s: %w", c.name, err)
			}
			log.Printf("round %d, %s: median delay %.2f ms", round+1, c.name, d.median)
			results[i].delays = append(results[i].delays, d)
		}
	}
	return report(os.Stdout, r.settings, backlog, results)
}

func (r *rig) warmUp(ctx context.Context, rows []contender, b backlog) (err error) {
	for _, c := range rows {
		if c.warmUp && err == nil {
			if _, err = r.drain(ctx, c, b); err == nil && r.delayFor > 0 {
				_, err = r.delay(ctx, c)
			}
		}
	}
	return err
}
