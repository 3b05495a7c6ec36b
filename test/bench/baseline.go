package main

import (
	"context"
	"encoding/json"
	"fmt"
	"sync"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
)

// jobVariable turns this program into a baseline that runs the job in it.
const jobVariable = "BENCH_JOB"

// What the bare cursor prints after its first event and its last.
const firstLine, doneLine = "first", "done"

// runBaseline is the bare cursor, or with a NATS URL the plain bridge: what one
// would write in an afternoon, with no checkpoint and no order on failure.
func runBaseline(ctx context.Context, encoded string) error {
	var j job
	if err := json.Unmarshal([]byte(encoded), &j); err != nil {
		return err
	}
	if j.DiscardingReaders > 0 {
		return runDiscarding(ctx, j)
	}
	newHandler := announcer
	if j.NATSURL != "" {
		newHandler = plainPublisher
	}
	handle, err := newHandler(ctx, j)
	if err != nil {
		return err
	}
	client, err := mongo.Connect(options.Client().ApplyURI(j.MongoURI))
	if err != nil {
		return err
	}
	if err := readCursor(ctx, client, j, handle); err != nil {
		return err
	}
	fmt.Println(doneLine)
	<-ctx.Done()
	return nil
}

func readCursor(ctx context.Context, client *mongo.Client, j job, handle func(bson.Raw) error) error {
	opts := options.ChangeStream().
		SetFullDocument(options.UpdateLookup).
		SetStartAtOperationTime(&bson.Timestamp{T: uint32(j.Start.Unix())})
	if j.Images {
		opts.SetFullDocument(options.WhenAvailable).SetFullDocumentBeforeChange(options.WhenAvailable)
	}
	watch := client.Database(database).Collection(j.Collection).Watch
	if j.Collections > 0 {
		watch = client.Database(database).Watch
	}
	stages := mongo.Pipeline{}
	if j.Split {
		stages = append(stages, bson.D{{Key: "$changeStreamSplitLargeEvent", Value: bson.D{}}})
	}
	cs, err := watch(ctx, stages, opts)
	if err != nil {
		return err
	}
	defer cs.Close(ctx)
	for n := 0; n < j.Events && cs.Next(ctx); n++ {
		if err := handle(cs.Current); err != nil {
			return err
		}
	}
	return cs.Err()
}

// announcer handles the bare cursor's events: it says when the first has come.
func announcer(context.Context, job) (func(bson.Raw) error, error) {
	announce := sync.OnceFunc(func() { fmt.Println(firstLine) })
	return func(bson.Raw) error {
		announce()
		return nil
	}, nil
}

func plainPublisher(ctx context.Context, j job) (func(bson.Raw) error, error) {
	nc, err := nats.Connect(j.NATSURL)
	if err != nil {
		return nil, err
	}
	js, err := jetstream.New(nc)
	if err != nil {
		return nil, err
	}
	_, err = js.CreateStream(ctx, jetstream.StreamConfig{Name: stream, Subjects: []string{"cdc.>"}})
	subject := "cdc." + database + "." + j.Collection + ".insert"
	return func(change bson.Raw) error {
		body, err := bson.MarshalExtJSON(change, false, false)
		if err == nil {
			_, err = js.PublishAsync(subject, body)
		}
		return err
	}, err
}
