package main

import (
	"context"
	"errors"
	"log"
	"path/filepath"
	"strconv"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"tailrace/test/testenv"
)

// places bounds the two fields by which the collection moving is sharded in turn.
const places = 100

func (r *rig) startCluster(ctx context.Context) (err error) {
	r.cluster, err = testenv.StartSharded(ctx, filepath.Join(r.dir, "mongo"), 2, "--oplogSize", oplogSize,
		"--setParameter", "orphanCleanupDelaySecs=1")
	if err != nil {
		return err
	}
	r.mongo = r.cluster.Mongo
	r.mongoFaults = r.clusterFaults()
	front, err := r.front(ctx, "MongoDB", "tailrace")(r.mongo.Address)
	r.config.MongoDB = testenv.MongoURI("", front)
	return err
}

func (r *rig) onCollection(ctx context.Context, command, collection string, arguments ...bson.E) error {
	return r.mongo.Admin(ctx, append(bson.D{{Key: command, Value: database + "." + collection}}, arguments...))
}

// shardCollections gives each of two collections two chunks, one on each shard.
func (r *rig) shardCollections(ctx context.Context) error {
	shard := func(collection, field string, middle int) error {
		at := bson.M{field: middle}
		return errors.Join(
			r.onCollection(ctx, "shardCollection", collection, bson.E{Key: "key", Value: bson.M{field: 1}}),
			r.onCollection(ctx, "split", collection, bson.E{Key: "middle", Value: at}),
			r.moveChunk(ctx, collection, bson.M{field: 0}, 0),
			r.moveChunk(ctx, collection, at, 1))
	}
	return errors.Join(
		r.mongo.Admin(ctx, bson.D{{Key: "balancerStop", Value: 1}}),
		shard("orders", "_id", ordersEach), shard("moving", "zone", places/2))
}

func (r *rig) moveChunk(ctx context.Context, collection string, find bson.M, to int) error {
	return r.onCollection(ctx, "moveChunk", collection,
		bson.E{Key: "find", Value: find}, bson.E{Key: "to", Value: "shard" + strconv.Itoa(to)})
}

// reshard shards moving by its other field.
func (r *rig) reshard(ctx context.Context) error {
	r.reshardings++
	field := []string{"zone", "area"}[r.reshardings%2]
	distribution := bson.A{
		bson.M{"shard": "shard0", "min": bson.M{field: bson.MinKey{}}, "max": bson.M{field: places / 2}},
		bson.M{"shard": "shard1", "min": bson.M{field: places / 2}, "max": bson.M{field: bson.MaxKey{}}},
	}
	return r.onCollection(ctx, "reshardCollection", "moving",
		bson.E{Key: "key", Value: bson.M{field: 1}}, bson.E{Key: "shardDistribution", Value: distribution})
}

// insisting tries a command again, as MongoDB refuses one while it cleans up after the last.
func insisting(do func(context.Context) error) func(context.Context) error {
	return func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, 3*time.Minute)
		defer cancel()
		return testenv.Until(ctx, func() error {
			err := do(ctx)
			if err != nil {
				log.Print("MongoDB refuses: ", err)
				time.Sleep(time.Second)
			}
			return err
		})
	}
}

func (r *rig) clusterFaults() []fault {
	shardOf := [2]int{0, 1}
	return []fault{
		{"MongoDB chunk migration", 6, insisting(func(ctx context.Context) error {
			chunk := r.random.IntN(2)
			err := r.moveChunk(ctx, "orders", bson.M{"_id": chunk * ordersEach}, 1-shardOf[chunk])
			if err == nil {
				shardOf[chunk] = 1 - shardOf[chunk]
			}
			return err
		})},
		{"MongoDB resharding", 2, insisting(r.reshard)},
		{"MongoDB shard kill", 2, func(ctx context.Context) error {
			shard := r.cluster.Shards[r.random.IntN(len(r.cluster.Shards))]
			shard.Kill()
			return shard.Restart(ctx)
		}},
		{"MongoDB mongos kill", 2, func(ctx context.Context) error {
			r.cluster.Kill()
			return r.cluster.RestartMongos(ctx)
		}},
	}
}
