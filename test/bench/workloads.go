package main

import (
	"cmp"
	"context"
	"math/rand/v2"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/writeconcern"
)

// workload is a backlog on which contenders are compared.
type workload struct {
	name  string
	shape shape
	// rows names its contenders beside the bare cursor, the peers and other builds. nil stands for all.
	rows []string
	// updatesLive has the delay measured for updates, not inserts.
	updatesLive bool
}

// workloads begins with the headline.
func workloads(events int) []workload {
	return []workload{
		{name: "mixed", shape: traffic(events, 70, 20), rows: []string{noRules, threeDrops, onKafka}},
		{
			name:        "updates",
			shape:       traffic(events, 100, 0),
			rows:        []string{noRules, threeDrops, onKafka},
			updatesLive: true,
		},
		{name: "inserts", shape: orders(events)},
		{name: "crowded", shape: crowded(events / 4), rows: []string{noRules, onKafka}},
	}
}

// traffic is so many percent of updates and of inserts, and the rest deletes. They fall evenly on a collection that
// starts with half as many documents as there are events, so that few changes can share a lookup.
func traffic(events, updates, inserts int) shape {
	random := rand.New(rand.NewPCG(5, 6))
	live := make([]int64, events/2)
	for i := range live {
		live[i] = int64(i)
	}
	nextID := int64(len(live))
	next := func() mongo.WriteModel {
		at := random.IntN(len(live))
		chosen := bson.M{"_id": live[at]}
		switch draw := random.IntN(100); {
		case draw < updates:
			return mongo.NewUpdateOneModel().SetFilter(chosen).SetUpdate(bson.M{"$inc": bson.M{"total": 1}})
		case draw < updates+inserts:
			live = append(live, nextID)
			nextID++
			return mongo.NewInsertOneModel().SetDocument(order(random, nextID-1))
		default:
			live[at] = live[len(live)-1]
			live = live[:len(live)-1]
			return mongo.NewDeleteOneModel().SetFilter(chosen)
		}
	}
	write := func(ctx context.Context, c *mongo.Collection, first, end int) error {
		writes := make([]mongo.WriteModel, end-first)
		for i := range writes {
			writes[i] = next()
		}
		// Each run of one kind is a request, and those would each wait for the journal.
		_, err := c.Clone(options.Collection().SetWriteConcern(writeconcern.W1())).BulkWrite(ctx, writes)
		return err
	}
	return shape{events: events, perWrite: 1000, existing: len(live), write: write}
}

// crowded is inserts in an oplog of which 95% is another collection's.
func crowded(events int) shape {
	const ours, theirs = 100, 1900
	own, foreign := inserts(order), inserts(blobs(200))
	write := func(ctx context.Context, c *mongo.Collection, first, end int) error {
		at := first / ours * theirs
		return cmp.Or(foreign(ctx, c.Database().Collection("unwatched"), at, at+theirs), own(ctx, c, first, end))
	}
	return shape{events: events, perWrite: ours, write: write}
}
