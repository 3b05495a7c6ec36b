package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os/exec"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"tailrace/internal/shop"
	"tailrace/internal/testenv"
)

// rig is the servers and files that all runs share.
type rig struct {
	settings
	dir   string
	mongo *testenv.Mongo
	// kafka is started by the first run that needs it.
	kafka *testenv.Kafka
	runs  int
}

// order makes a document whose event takes about 1.4 KB.
func order(random *rand.Rand, id int64) shop.Order {
	o := shop.NewOrder(random, id, 6)
	words := strings.Fields("please leave the parcel with a neighbour if nobody answers at the side door after noon")
	for len(o.Note) < 400 {
		o.Note += words[random.IntN(len(words))] + " "
	}
	return o
}

type backlog struct {
	job
	eventBytes int
}

func (r *rig) writeBacklog(ctx context.Context, collection string, events int) (backlog, error) {
	b := backlog{job: job{MongoURI: r.mongo.URI, Collection: collection, Start: time.Now(), Events: events}}
	random := rand.New(rand.NewPCG(1, 2))
	const perInsert = 1000
	for written := 0; written < events; written += perInsert {
		orders := make([]shop.Order, min(perInsert, events-written))
		for i := range orders {
			orders[i] = order(random, int64(written+i))
		}
		if _, err := r.mongo.Client.Database(database).Collection(b.Collection).InsertMany(ctx, orders); err != nil {
			return b, err
		}
	}
	// Flush and read it once, so that the first contender pays for neither.
	if err := r.mongo.Admin(ctx, bson.D{{Key: "fsync", Value: 1}}); err != nil {
		return b, err
	}
	total := 0
	err := readCursor(ctx, r.mongo.Client, b.job, func(change bson.Raw) error { total += len(change); return nil })
	b.eventBytes = total / events
	return b, err
}

// trial is a contender that is running. The bare cursor has no broker.
type trial struct {
	job     job
	process *testenv.Process
	broker  broker
	started time.Time
}

// prepare gives a run its name and its broker.
func (r *rig) prepare(ctx context.Context, c contender, j job) (t *trial, err error) {
	r.runs++
	j.Name = fmt.Sprintf("run%d", r.runs)
	if t = (&trial{job: j}); c.broker != nil {
		t.broker, err = c.broker(ctx, r, &t.job)
	}
	return t, err
}

func (r *rig) launch(t *trial, command func(*rig, job) (*exec.Cmd, error)) error {
	cmd, err := command(r, t.job)
	if err == nil {
		t.started = time.Now()
		t.process, err = testenv.Start(cmd)
	}
	return err
}

func (r *rig) start(ctx context.Context, c contender, j job) (*trial, error) {
	t, err := r.prepare(ctx, c, j)
	if err != nil {
		return nil, err
	}
	if err := r.launch(t, c.command); err != nil {
		t.close(ctx)
		return nil, err
	}
	return t, nil
}

func (t *trial) close(ctx context.Context) {
	if t.process != nil {
		t.process.Stop()
	}
	if t.broker != nil {
		t.broker.close(ctx)
	}
}

// await polls until done, and fails if the contender exits first.
func (t *trial) await(ctx context.Context, done func() bool) error {
	for !done() {
		if t.process != nil && !t.process.Running() {
			return errors.New("it exited:\n" + t.process.Log())
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(20 * time.Millisecond):
		}
	}
	return nil
}

type drained struct {
	rate, cpuMicros, brokerMicros, storedBytes, peakMiB float64
}

// drain times a contender from its start until the broker holds the backlog.
func (r *rig) drain(ctx context.Context, c contender, b backlog) (drained, error) {
	t, err := r.start(ctx, c, b.job)
	if err != nil {
		return drained{}, err
	}
	defer t.close(ctx)
	if err := t.await(ctx, func() bool {
		if t.broker != nil {
			return t.broker.stored(ctx) >= b.Events
		}
		return strings.Contains(t.process.Log(), doneLine)
	}); err != nil {
		return drained{}, err
	}
	events := float64(b.Events)
	d := drained{rate: events / time.Since(t.started).Seconds()}
	peak, err := t.process.PeakMemory()
	t.process.Stop()
	d.peakMiB, d.cpuMicros = float64(peak)/(1<<20), float64(t.process.CPU().Microseconds())/events
	if t.broker != nil {
		cpu, bytes := t.broker.usage(ctx)
		d.brokerMicros, d.storedBytes = float64(cpu.Microseconds())/events, float64(bytes)/events
	}
	return d, err
}
