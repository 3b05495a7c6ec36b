package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"tailrace/checkpoint"
	"tailrace/checkpoint/mongodb"
	"tailrace/internal/admin"
	"tailrace/internal/conn"
	mongoconn "tailrace/internal/conn/mongo"
	"tailrace/internal/event"
	"tailrace/internal/retry"
	"tailrace/internal/seal"
	"tailrace/test/testenv"
)

func (r *rig) alive() error {
	for _, i := range r.instances {
		if !i.Running() {
			text := strings.TrimSpace(i.Log())
			return fmt.Errorf("an instance has exited: %s", text[strings.LastIndexByte(text, '\n')+1:])
		}
	}
	return nil
}

// leader waits for an instance that is streaming.
func (r *rig) leader(ctx context.Context) (leader int, err error) {
	ctx, cancel := context.WithTimeout(ctx, progressPatience)
	defer cancel()
	err = testenv.Until(ctx, func() error {
		for leader = range r.instances {
			if _, state, _ := admin.Probe(ctx, r.instances[leader].http, admin.ReadyPath); state == "streaming" {
				return nil
			}
		}
		return errors.Join(errors.New("no instance is streaming"), r.alive())
	})
	return leader, err
}

// awaitProgress returns once every sink has taken a change that was written after this
// call, and each instance leads or stands by.
func (r *rig) awaitProgress(ctx context.Context, patience time.Duration) (time.Duration, error) {
	started := time.Now()
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	var now event.Time
	err := testenv.Until(ctx, func() (err error) {
		if err := r.alive(); err != nil {
			cancel()
			return err
		}
		if now == 0 {
			at, err := r.mongo.Now(ctx)
			if err != nil {
				return err
			}
			now = at
		}
		record, err := r.record(ctx)
		if err == nil && record.Position.Time < now {
			retry.Sleep(ctx, 80*time.Millisecond) // the record is not worth reading more often
			return fmt.Errorf("the checkpoint stays at %s: %s", record.Position, record.Activity.State)
		}
		for _, i := range r.instances {
			if ready, state, _ := admin.Probe(ctx, i.http, admin.ReadyPath); !ready {
				return fmt.Errorf("an instance is not ready: %q", state)
			}
		}
		return err
	})
	return time.Since(started), err
}

func (r *rig) awaitSnapshots(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, progressPatience)
	defer cancel()
	return testenv.Until(ctx, func() error {
		if slices.ContainsFunc(r.processes, func(p *testenv.Process) bool {
			return p.Running() && p != r.instances[0].Process && p != r.instances[1].Process
		}) {
			return errors.New("a snapshot command has not ended")
		}
		record, err := r.record(ctx)
		for _, job := range record.Snapshots {
			if !job.Ended() || job.State == checkpoint.Failed {
				return fmt.Errorf("the snapshot %s is %s %s", job.ID, job.State, job.Error)
			}
		}
		if len(record.Sweeps) > 0 || len(record.OpenGaps()) > 0 {
			return fmt.Errorf("%d sweeps and %d gaps are open", len(record.Sweeps), len(record.OpenGaps()))
		}
		return err
	})
}

// awaitRest returns once the configuration is in force, and every sink has all that it is owed.
func (r *rig) awaitRest(ctx context.Context) error {
	waiting, cancel := context.WithTimeout(ctx, progressPatience)
	defer cancel()
	end, err := r.mongo.Now(ctx)
	if err != nil {
		return err
	}
	err = testenv.Until(waiting, func() error {
		record, err := r.record(ctx)
		if len(record.Sinks) < len(r.sinks()) || len(record.Watched.Include) < 2 {
			return errors.Join(err, errors.New("the last reload is not in force"))
		}
		for name, s := range record.Sinks {
			if s.ReadFrom() < end {
				r.nudge(ctx)
				return fmt.Errorf("%s stays at %s: %s", name, s.ReadFrom(), record.Activity.State)
			}
		}
		return err
	})
	if err != nil {
		return err
	}
	return r.awaitSnapshots(ctx)
}

// nudge moves the cluster time, by a write that is not watched.
func (r *rig) nudge(ctx context.Context) {
	_, _ = r.mongo.Client.Database("unwatched").Collection("clock").InsertOne(ctx, bson.M{}) // the next may succeed
	retry.Sleep(ctx, 200*time.Millisecond)
}

// record reads the checkpoint over a connection that no fault touches.
func (r *rig) record(ctx context.Context) (*checkpoint.Record, error) {
	if r.checkpoint == nil {
		keys, err := seal.NewKeyring(redactionKey)
		if err != nil {
			return nil, err
		}
		uri := conn.Secret(r.mongo.URI + "&appName=validator&heartbeatFrequencyMS=500")
		store := mongodb.New(mongoconn.New(uri), "_tailrace", "tailrace")
		r.checkpoint = checkpoint.NewClient(store, checkpoint.Options{Name: "tailrace", Keys: keys})
	}
	_, err := r.checkpoint.Load(ctx)
	return r.checkpoint.Record(), err
}
