// Command chaos runs two instances of Tailrace under random faults, and compares
// every sink with an independent log. docs/chaos.md has the method.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"maps"
	"math/rand/v2"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"
)

type settings struct {
	seed        uint64
	duration    time.Duration
	leastFaults int
	leastEvents int
	rate        int
	binary      string
	only        string

	images, sharded, uncleanElections, upgrade, broken bool
}

func main() {
	log.SetFlags(log.Ltime)
	var s settings
	flag.Uint64Var(&s.seed, "seed", 1, "decides the faults and the writes, but not their timing")
	flag.DurationVar(&s.duration, "for", time.Minute, "the least time for which faults are made")
	flag.IntVar(&s.leastFaults, "faults", 0, "the least number of faults")
	flag.IntVar(&s.leastEvents, "events", 0, "the least number of events")
	flag.IntVar(&s.rate, "rate", 700, "the events a second to aim for")
	flag.StringVar(&s.binary, "tailrace", "bin/tailrace", "the tailrace binary")
	flag.StringVar(&s.only, "only", "", "make only the faults whose names have this text")
	flag.BoolVar(&s.images, "images", false, "use BSON and images, in place of JSON and looked-up documents")
	flag.BoolVar(&s.sharded, "sharded", false, "read two shards, with migrations, changes of shard key and resharding")
	flag.BoolVar(&s.uncleanElections, "unclean", false, "add elections in which Kafka loses acknowledged records")
	flag.BoolVar(&s.upgrade, "upgrade", false, "start with the last release, and upgrade a fifth of the way through")
	flag.BoolVar(&s.broken, "broken", false,
		"break every promise on purpose, and succeed only if every validator notices")
	flag.Parse()
	if err := run(s); err != nil {
		log.Fatal(err)
	}
}

func run(s settings) (err error) {
	ctx, cancel := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer cancel()
	dir, err := os.MkdirTemp("", "tailrace-chaos-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	r := &rig{settings: s, dir: dir, random: rand.New(rand.NewPCG(s.seed, 0))}
	defer func() {
		r.close()
		if err != nil {
			err = errors.Join(err, r.keepLogs())
		}
	}()
	if err := r.start(ctx); err != nil {
		return err
	}
	found := findings{}
	stop := r.write(ctx)
	made, err := r.campaign(ctx, found)
	stop()
	if err != nil {
		return err
	}
	events, err := r.validate(ctx, found)
	if err != nil {
		return err
	}
	total := 0
	for _, name := range slices.Sorted(maps.Keys(made)) {
		total += len(made[name])
		longest := slices.Max(made[name]).Round(100 * time.Millisecond)
		fmt.Printf("%4d × %-36s longest wait for progress: %s\n", len(made[name]), name, longest)
	}
	fmt.Printf("seed %d: %d faults over %d events\n", s.seed, total, events)
	return found.verdict(s)
}

// campaign returns, for each kind of fault, how long progress took after each.
func (r *rig) campaign(ctx context.Context, found findings) (map[string][]time.Duration, error) {
	made := map[string][]time.Duration{}
	started := time.Now()
	enough := func(faultsMade int) bool {
		longEnough := time.Since(started) >= r.duration
		return longEnough && faultsMade >= r.leastFaults && int(r.written.Load()) >= r.leastEvents
	}
	for n := 1; !enough(n-1) || r.config.Released; n++ {
		faults := slices.DeleteFunc(r.faults(), func(f fault) bool { return !strings.Contains(f.name, r.only) })
		if len(faults) == 0 {
			return nil, fmt.Errorf("no fault has %q in its name", r.only)
		}
		f := pick(r.random, faults)
		if r.config.Released && n > r.leastFaults/5 && time.Since(started) > r.duration/5 {
			f = fault{name: "the upgrade", make: r.upgradeNow}
		}
		if n%25 == 3 {
			r.askForSnapshot()
		}
		if err := f.make(ctx); err != nil {
			return nil, fmt.Errorf("%s: %w", f.name, err)
		}
		waited, err := r.awaitProgress(ctx, progressPatience)
		log.Printf("fault %d: %s; progress after %s; %d events",
			n, f.name, waited.Round(100*time.Millisecond), r.written.Load())
		made[f.name] = append(made[f.name], waited)
		if err != nil {
			found.add(stalled, "after fault %d (%s): %v", n, f.name, err)
			break
		}
	}
	if r.broken {
		return made, r.sabotage(ctx, found)
	}
	return made, ctx.Err()
}
