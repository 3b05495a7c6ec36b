package testenv

import (
	"context"
	"errors"
	"path/filepath"
	"strconv"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// Sharded is a config server, the shards shard0, shard1 and so on, and mongos. Each server is a replica set of one.
type Sharded struct {
	// Mongo is mongos.
	*Mongo
	Shards []*Mongo

	config *Mongo
}

// NewSharded starts a cluster for one test, and returns mongos. args are added to each shard's.
func NewSharded(tb testing.TB, shards int, args ...string) *Mongo {
	tb.Helper()
	cluster, err := StartSharded(tb.Context(), tb.TempDir(), shards, args...)
	Must(tb, err)
	tb.Cleanup(cluster.Close)
	return cluster.Mongo
}

// StartSharded starts a cluster with its data in dir.
func StartSharded(ctx context.Context, dir string, shards int, args ...string) (_ *Sharded, err error) {
	c := &Sharded{Mongo: &Mongo{}}
	defer func() {
		if err != nil {
			c.Close()
		}
	}()
	member := func(set string, args ...string) (*Mongo, error) {
		// Without frequent no-ops, an idle member delays every event by seconds.
		args = append(args, "--setParameter", "periodicNoopIntervalSecs=1")
		return StartMongo(ctx, filepath.Join(dir, set), MongoOptions{Set: set, Args: args})
	}
	// Left alone, resharding takes at least five minutes.
	c.config, err = member("config", "--configsvr", "--setParameter", "reshardingMinimumOperationDurationMillis=0")
	if err != nil {
		return nil, err
	}
	if c.Address, err = FreeAddress(); err != nil {
		return nil, err
	}
	c.URI = MongoURI("", c.Address)
	if err := errors.Join(c.RestartMongos(ctx), c.connect()); err != nil {
		return nil, err
	}
	for i := range shards {
		set := "shard" + strconv.Itoa(i)
		shard, err := member(set, append([]string{"--shardsvr"}, args...)...)
		if err != nil {
			return nil, err
		}
		c.Shards = append(c.Shards, shard)
		add := bson.D{{Key: "addShard", Value: set + "/" + shard.Address}}
		if err := c.await(ctx, func(ctx context.Context) error { return c.Admin(ctx, add) }); err != nil {
			return nil, err
		}
	}
	return c, nil
}

// RestartMongos starts it, or starts it again on its address.
func (c *Sharded) RestartMongos(ctx context.Context) error {
	program, err := mongoProgram("mongod")
	if err != nil {
		return err
	}
	c.Process, err = Start(Command(filepath.Join(filepath.Dir(program), "mongos"), "--bind_ip", "127.0.0.1",
		"--port", port(c.Address), "--nounixsocket", "--quiet", "--configdb", "config/"+c.config.Address))
	if err != nil {
		return err
	}
	return c.await(ctx, listening(c.Address))
}

// Close kills the servers.
func (c *Sharded) Close() {
	c.Mongo.Close()
	for _, m := range append(c.Shards, c.config) {
		if m != nil {
			m.Close()
		}
	}
}
