package source

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	mongoconn "tailrace/internal/conn/mongo"
	"tailrace/internal/event"
	"tailrace/internal/query"
)

// serverTraits is what Inspect last learned about the deployment that changes how the roles read it. All are false
// until then.
type serverTraits struct {
	sharded atomic.Bool
	// oneShard says that the server is a member of a sharded cluster, reached past mongos.
	oneShard atomic.Bool
	// looksUpByName says that updateLookup finds a collection by its name, unless it is told to match the UUID.
	looksUpByName atomic.Bool
	// movesEndInDrops says that movePrimary shows in the stream as a drop of each unsharded collection.
	movesEndInDrops atomic.Bool
}

type buildInfoReply struct {
	Version string `bson:"version"`
	Numbers []int  `bson:"versionArray"`
	// Only other products send these.
	FerretDB1  bson.RawValue `bson:"ferretdbVersion"`
	FerretDB2  bson.RawValue `bson:"ferretdb"`
	CosmosType bson.RawValue `bson:"_t"`
}

// isBefore reports false if the version is not known, as only a recent server hides it.
func (b buildInfoReply) isBefore(major int) bool { return len(b.Numbers) > 0 && b.Numbers[0] < major }

type helloReply struct {
	SetName       string         `bson:"setName"`
	Hosts         []string       `bson:"hosts"`
	Passives      []string       `bson:"passives"`
	Uninitiated   bool           `bson:"isreplicaset"`
	Msg           string         `bson:"msg"`
	LocalTime     time.Time      `bson:"localTime"`
	OperationTime bson.Timestamp `bson:"operationTime"`
	// OfShard is sent only by a member of a shard. Nothing else says so to a user without privileges.
	OfShard bson.RawValue `bson:"isImplicitDefaultMajorityWC"`
	// Internal is sent only by another product.
	Internal struct {
		DocumentDB bson.RawValue `bson:"documentdb_versions"`
	} `bson:"internal"`
}

func (h helloReply) isMongos() bool { return h.Msg == "isdbgrid" }

// Inspect checks that the server has change streams that Tailrace can use, and
// describes it. What the user has no privilege to see is left empty.
func (o *Oplog) Inspect(ctx context.Context) (query.Cluster, error) {
	if err := refuseProduct(productAt(o.mongo.Hosts())); err != nil {
		return query.Cluster{}, err
	}
	client, err := o.mongo.Client()
	if err != nil {
		return query.Cluster{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, commandTimeout)
	defer cancel()
	cluster, err := o.inspect(ctx, client)
	return cluster, mongoconn.Explain(err)
}

// Measure is Inspect, with how full the oplog is.
func (o *Oplog) Measure(ctx context.Context) (query.Cluster, error) {
	cluster, err := o.Inspect(ctx)
	if err != nil || cluster.Oldest == 0 {
		return cluster, err
	}
	client, err := o.mongo.Client()
	if err != nil {
		return cluster, err
	}
	cluster.Fill = oplogFill(ctx, client)
	return cluster, nil
}

func (o *Oplog) inspect(ctx context.Context, client *mongo.Client) (query.Cluster, error) {
	build, hello, err := identify(ctx, client)
	if err != nil {
		return query.Cluster{}, err
	}
	o.traits.looksUpByName.Store(slices.Compare(build.Numbers, []int{7, 1}) >= 0)
	o.traits.sharded.Store(hello.isMongos())
	o.traits.movesEndInDrops.Store(hello.isMongos() && build.isBefore(8))
	o.traits.oneShard.Store(!hello.isMongos() && !hello.OfShard.IsZero())

	cluster := query.Cluster{
		Set:     hello.SetName,
		Members: len(hello.Hosts) + len(hello.Passives),
		Version: build.Version,
		Latest:  clusterTime(hello.OperationTime),
		Clock:   hello.LocalTime,
	}
	if hello.isMongos() {
		cluster.RefinesKeysSilently = build.isBefore(7)
		cluster.ID, err = shardedClusterID(ctx, client)
		return cluster, ignoreRefusal(err)
	}
	cluster.ID, err = replicaSetID(ctx, client)
	if ignoreRefusal(err) != nil {
		return cluster, err
	}
	cluster.Oldest, cluster.Retention, err = oplogReach(ctx, client)
	return cluster, ignoreRefusal(err)
}

// identify fails unless the server is a MongoDB that is recent enough, and is a working member of a replica set or a
// mongos. From 8.1 on, buildInfo needs a login. Without one its reply is left empty, and opening the stream will say
// what the user lacks.
func identify(ctx context.Context, client *mongo.Client) (buildInfoReply, helloReply, error) {
	build, err := adminCommand[buildInfoReply](ctx, client, bson.D{{Key: "buildInfo", Value: 1}})
	if err != nil && !mongoconn.Denied(err) {
		return build, helloReply{}, err
	}
	knowsVersion := err == nil
	hello, err := adminCommand[helloReply](ctx, client, bson.D{{Key: "hello", Value: 1}})
	switch product := productOf(build, hello); {
	case product != "":
		err = refuseProduct(product)
	case knowsVersion && !splitsEvents(build.Numbers):
		err = mongoconn.TooOld("version " + build.Version)
	case err == nil:
		err = hello.check()
	}
	return build, hello, err
}

func (h helloReply) check() error {
	switch {
	case h.Uninitiated:
		return errors.New("the replica set has no configuration yet; run rs.initiate()")
	case h.SetName == "" && !h.isMongos():
		return errStandalone
	case h.OperationTime.IsZero():
		return errors.New("the server reports no cluster time, as when it is still starting")
	}
	return nil
}

// latestTime returns a time that no event has passed which the server has read so far.
func latestTime(ctx context.Context, conn *mongoconn.Conn) (event.Time, error) {
	client, err := conn.Client()
	if err != nil {
		return 0, err
	}
	ctx, cancel := context.WithTimeout(ctx, commandTimeout)
	defer cancel()
	reply, err := adminCommand[struct {
		Gossip struct {
			Time bson.Timestamp `bson:"clusterTime"`
		} `bson:"$clusterTime"`
		OperationTime bson.Timestamp `bson:"operationTime"`
	}](ctx, client, bson.D{{Key: "hello", Value: 1}})
	return max(clusterTime(reply.Gossip.Time), clusterTime(reply.OperationTime)), mongoconn.Explain(err)
}

// splitsEvents reports whether a version has $changeStreamSplitLargeEvent. That came with 7.0, and was backported to
// 6.0.9 but not to 6.1, 6.2 or 6.3.
func splitsEvents(version []int) bool {
	atLeast := func(numbers ...int) bool { return slices.Compare(version, numbers) >= 0 }
	backported := atLeast(6, 0, 9) && !atLeast(6, 1)
	return atLeast(7) || backported
}

func replicaSetID(ctx context.Context, client *mongo.Client) (string, error) {
	reply, err := adminCommand[struct {
		Config struct {
			Settings struct {
				ID bson.ObjectID `bson:"replicaSetId"`
			} `bson:"settings"`
		} `bson:"config"`
	}](ctx, client, bson.D{{Key: "replSetGetConfig", Value: 1}})
	return hexOrEmpty(reply.Config.Settings.ID), err
}

func shardedClusterID(ctx context.Context, client *mongo.Client) (string, error) {
	var version struct {
		ID bson.ObjectID `bson:"clusterId"`
	}
	err := client.Database("config").Collection("version").FindOne(ctx, bson.D{}).Decode(&version)
	return hexOrEmpty(version.ID), err
}

func hexOrEmpty(id bson.ObjectID) string {
	if id.IsZero() {
		return ""
	}
	return id.Hex()
}

// oplogReach returns the time of the oplog's first entry, and the least time for which MongoDB keeps an entry.
func oplogReach(ctx context.Context, client *mongo.Client) (oldest event.Time, retention time.Duration, err error) {
	reply, err := adminCommand[struct {
		Oplog struct {
			Earliest bson.Timestamp `bson:"earliestOptime"`
		} `bson:"oplog"`
		Truncation struct {
			Hours float64 `bson:"oplogMinRetentionHours"`
		} `bson:"oplogTruncation"`
	}](ctx, client, bson.D{{Key: "serverStatus", Value: 1}, {Key: "oplog", Value: 1}})
	return clusterTime(reply.Oplog.Earliest), time.Duration(reply.Truncation.Hours * float64(time.Hour)), err
}

// oplogFill returns the share of its size that the oplog uses. That is zero if MongoDB does not say, and the oplog is
// then taken to be full.
func oplogFill(ctx context.Context, client *mongo.Client) float64 {
	ctx, cancel := context.WithTimeout(ctx, commandTimeout)
	defer cancel()
	var stats struct {
		Size    float64 `bson:"size"`
		MaxSize float64 `bson:"maxSize"`
	}
	err := client.Database("local").RunCommand(ctx, bson.D{{Key: "collStats", Value: "oplog.rs"}}).Decode(&stats)
	if err != nil || stats.MaxSize <= 0 {
		return 0
	}
	return stats.Size / stats.MaxSize
}
