package testenv

import (
	"context"
	"path/filepath"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// NewSharded starts a config server, one shard and mongos for one test, and
// returns mongos.
func NewSharded(tb testing.TB) *Mongo {
	tb.Helper()
	ctx := tb.Context()
	member := func(set, role string) string {
		// Without frequent no-ops, an idle member delays every event by seconds.
		return set + "/" + NewMongo(tb, MongoOptions{Set: set, Args: []string{role, "--setParameter", "periodicNoopIntervalSecs=1"}}).Address
	}
	config, shard := member("config", "--configsvr"), member("shard", "--shardsvr")
	program, err := mongoProgram("mongod")
	Must(tb, err)
	m := &Mongo{Address: NewAddress(tb)}
	m.URI = MongoURI("", m.Address)
	m.Process, err = Start(Command(filepath.Join(filepath.Dir(program), "mongos"),
		"--bind_ip", "127.0.0.1", "--port", port(m.Address), "--nounixsocket", "--quiet", "--configdb", config))
	Must(tb, err)
	tb.Cleanup(m.Close)
	Must(tb, m.connect())
	Must(tb, m.await(ctx, func(ctx context.Context) error { return m.Admin(ctx, bson.D{{Key: "addShard", Value: shard}}) }))
	return m
}
