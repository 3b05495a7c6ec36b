package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"syscall"
	"time"

	"tailrace/test/testenv"
)

// fault is made and then undone. One that is slow to undo has less weight.
type fault struct {
	name   string
	weight int
	make   func(context.Context) error
}

func pick(random *rand.Rand, faults []fault) fault {
	total := 0
	for _, f := range faults {
		total += f.weight
	}
	at := random.IntN(total)
	i := 0
	for at >= faults[i].weight {
		at -= faults[i].weight
		i++
	}
	return faults[i]
}

// linger lets a fault last for up to a time.
func (r *rig) linger(longest time.Duration) {
	time.Sleep(time.Duration(r.random.Int64N(int64(longest))))
}

// faults returns those that can be made now.
func (r *rig) faults() []fault {
	others := slices.Concat(r.mongoFaults, []fault{r.natsFault()}, r.kafkaFaults())
	for _, kind := range []string{"MongoDB", "NATS", "Kafka"} {
		others = append(others, r.networkFaults(kind)...)
	}
	if !r.config.Released {
		others = slices.Concat(others, r.reloadFaults(), []fault{{"a pause", 4, r.pause}})
	}
	return slices.Concat(r.tailraceFaults(), others, []fault{r.killDuring(others)})
}

// pause leaves one sink, or all, with a backlog.
func (r *rig) pause(ctx context.Context) error {
	which := [][]string{nil, {"--sink", "nats"}, {"--sink", "kafka"}, {"--sink", "table"}}[r.random.IntN(4)]
	if err := r.command(ctx, append([]string{"pause"}, which...)...); err != nil {
		return err
	}
	r.linger(4 * time.Second)
	return r.command(ctx, "resume")
}

// command runs one until it succeeds.
func (r *rig) command(ctx context.Context, args ...string) error {
	ctx, cancel := context.WithTimeout(ctx, progressPatience)
	defer cancel()
	return testenv.Until(ctx, func() error {
		p, err := r.tailrace(args...)
		if err == nil && p.Wait() != 0 {
			err = fmt.Errorf("tailrace %s: %s", args[0], p.Log())
		}
		return err
	})
}

// upgradeNow goes as the manual says, but kills the old leader. It then adds what only this build knows.
func (r *rig) upgradeNow(ctx context.Context) error {
	leader, err := r.leader(ctx)
	if err != nil {
		return err
	}
	r.running = r.binary
	r.instances[1-leader].Stop()
	if err := r.launch(1 - leader); err != nil {
		return err
	}
	if _, err := r.awaitProgress(ctx, progressPatience); err != nil {
		return err
	}
	r.instances[leader].Kill()
	if err := r.launch(leader); err != nil {
		return err
	}
	if _, err := r.awaitProgress(ctx, progressPatience); err != nil {
		return err
	}
	return r.reconfigure(addEverything)
}

func (r *rig) tailraceFaults() []fault {
	onLeader := func(do func(n int) error) func(context.Context) error {
		return func(ctx context.Context) error {
			leader, err := r.leader(ctx)
			if err != nil {
				return err
			}
			return do(leader)
		}
	}
	return []fault{
		{"Tailrace SIGKILL", 14, onLeader(func(n int) error {
			r.instances[n].Kill()
			return r.launch(n)
		})},
		{"Tailrace SIGTERM", 4, onLeader(func(n int) error {
			r.instances[n].Stop()
			return r.launch(n)
		})},
		{"Tailrace SIGSTOP", 7, onLeader(func(n int) error {
			r.instances[n].Signal(syscall.SIGSTOP)
			time.Sleep(leaseTTL * 3 / 4)
			r.linger(leaseTTL)
			r.instances[n].Signal(syscall.SIGCONT)
			return nil
		})},
		{"reload: nothing", 3, onLeader(func(n int) error {
			r.instances[n].Signal(syscall.SIGHUP)
			return nil
		})},
	}
}

func (r *rig) replicaSetFaults() []fault {
	return []fault{
		{"MongoDB primary step-down", 4, r.set.StepDown},
		{"MongoDB primary kill", 2, func(ctx context.Context) error {
			primary, err := r.set.Primary(ctx)
			if err != nil {
				return err
			}
			primary.Kill()
			return primary.Restart(ctx)
		}},
	}
}

func (r *rig) natsFault() fault {
	return fault{"NATS leader kill", 2, func(ctx context.Context) error {
		leader, err := r.nats.Leader(ctx, stream)
		if err != nil {
			return err
		}
		leader.Kill()
		r.linger(time.Second)
		return leader.Restart(ctx)
	}}
}

// networkFaults harm the way to every server of one kind.
func (r *rig) networkFaults(kind string) []fault {
	network := func(name string, weight int, harm, undo func(*testenv.Proxy)) fault {
		return fault{kind + " " + name, weight, func(context.Context) error {
			for _, p := range r.proxies[kind] {
				harm(p)
			}
			r.linger(1200 * time.Millisecond)
			for _, p := range r.proxies[kind] {
				undo(p)
			}
			return nil
		}}
	}
	delay := func(d time.Duration) func(*testenv.Proxy) { return func(p *testenv.Proxy) { p.Delay(d) } }
	cut := (*testenv.Proxy).Cut
	return []fault{
		network("connections cut", 5, cut, func(*testenv.Proxy) {}),
		network("delayed", 4, delay(150*time.Millisecond), delay(0)),
		network("black hole", 3, (*testenv.Proxy).Swallow, cut),
		network("black hole, never reset", 1, (*testenv.Proxy).Swallow, (*testenv.Proxy).Reopen),
		network("acknowledgements lost", 7, func(p *testenv.Proxy) { p.HoldAfter(0) }, cut),
	}
}

// killDuring kills the leader within the first second of one of the other faults.
func (r *rig) killDuring(others []fault) fault {
	return fault{"Tailrace SIGKILL in another fault", 12, func(ctx context.Context) error {
		leader, err := r.leader(ctx)
		if err != nil {
			return err
		}
		victim := r.instances[leader].Process
		time.AfterFunc(time.Duration(r.random.Int64N(int64(time.Second))), victim.Kill)
		err = pick(r.random, others).make(ctx)
		victim.Wait()
		return errors.Join(err, r.launch(leader))
	}}
}
