package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"golang.org/x/sync/errgroup"
)

const (
	writesPerSecond = 500
	// warmUp writes are left out of the figures.
	warmUp = writesPerSecond / 2
)

// delays are in milliseconds.
type delays struct{ median, p99 float64 }

// delay measures from the start of each write until a consumer has its event.
// One writer makes the inserts or updates in turn, so the nth event is that of the nth.
func (r *rig) delay(ctx context.Context, c contender, updates bool) (delays, error) {
	j := job{
		MongoURI: r.mongo.URI, Collection: fmt.Sprintf("live%d", rand.Uint32()),
		Events: warmUp + int(r.delayFor.Seconds()*writesPerSecond),
	}
	if err := inserts(order)(ctx, r.collection(j.Collection), -j.Events, 0); err != nil {
		return delays{}, err
	}
	j.Start = nextSecond()
	ctx, cancel := context.WithTimeout(ctx, r.delayFor+time.Minute)
	defer cancel()
	var sent, received []time.Time
	arrived := func() { received = append(received, time.Now()) }
	consume := func() error {
		return readCursor(ctx, r.mongo.Client, j, func(bson.Raw) error {
			arrived()
			return nil
		})
	}
	if c.broker != nil {
		t, err := r.start(ctx, c, j)
		if err != nil {
			return delays{}, err
		}
		defer t.close(ctx)
		subscribed := func() bool {
			consume, err = t.broker.subscribe(ctx, j.Events, arrived)
			return err == nil
		}
		if err := t.await(ctx, subscribed); err != nil {
			return delays{}, err
		}
	}
	var both errgroup.Group
	both.Go(consume)
	both.Go(func() (err error) {
		sent, err = r.writeSteadily(ctx, j, updates)
		return err
	})
	if err := both.Wait(); err != nil {
		return delays{}, err
	}
	var millis []float64
	for i := warmUp; i < j.Events; i++ {
		millis = append(millis, received[i].Sub(sent[i]).Seconds()*1000)
	}
	return delays{median: percentile(millis, 50), p99: percentile(millis, 99)}, nil
}

func (r *rig) writeSteadily(ctx context.Context, j job, updates bool) ([]time.Time, error) {
	collection := r.collection(j.Collection)
	random := rand.New(rand.NewPCG(3, 4))
	sent := make([]time.Time, j.Events)
	tick := time.NewTicker(time.Second / writesPerSecond)
	defer tick.Stop()
	for i := range sent {
		o := order(random, int64(i))
		<-tick.C
		sent[i] = time.Now()
		var err error
		if updates {
			_, err = collection.UpdateByID(ctx, int64(i-j.Events), bson.M{"$inc": bson.M{"total": 1}})
		} else {
			_, err = collection.InsertOne(ctx, o)
		}
		if err != nil {
			return nil, err
		}
	}
	return sent, nil
}
