package main

import (
	"context"
	"encoding/hex"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"tailrace/internal/shop"
)

// order makes a document whose event takes about 1.4 KB.
func order(random *rand.Rand, id int64) shop.Order {
	o := shop.NewOrder(random, id, 6)
	words := strings.Fields("please leave the parcel with a neighbour if nobody answers at the side door after noon")
	for len(o.Note) < 400 {
		o.Note += words[random.IntN(len(words))] + " "
	}
	return o
}

// blob is a document of a chosen size.
type blob struct {
	ID   int64  `bson:"_id"`
	Text string `bson:"text"`
}

func blobs(bytes int) func(*rand.Rand, int64) blob {
	const framing = 30
	return func(random *rand.Rand, id int64) blob {
		noise := make([]byte, (bytes-framing)/2)
		for i := range noise {
			noise[i] = byte(random.Uint32())
		}
		return blob{id, hex.EncodeToString(noise)}
	}
}

// shape is a kind of backlog.
type shape struct {
	name string
	// events is the backlog's size.
	events int
	// perWrite is the events of one write. It must divide a tenth of the backlog.
	perWrite int
	// collections, if it is set, is the number of those that are written to in turn.
	collections int
	images      bool
	// existing is the number of documents that are there before the backlog.
	existing int
	// write makes the events from first on, up to end.
	write func(ctx context.Context, c *mongo.Collection, first, end int) error
}

func inserts[T any](document func(*rand.Rand, int64) T) func(context.Context, *mongo.Collection, int, int) error {
	random := rand.New(rand.NewPCG(1, 2))
	return func(ctx context.Context, c *mongo.Collection, first, end int) error {
		documents := make([]T, end-first)
		for i := range documents {
			documents[i] = document(random, int64(first+i))
		}
		_, err := c.InsertMany(ctx, documents)
		return err
	}
}

func updateAll(ctx context.Context, c *mongo.Collection, _, _ int) error {
	_, err := c.UpdateMany(ctx, bson.M{}, bson.M{"$inc": bson.M{"total": 1}})
	return err
}

func orders(events int) shape {
	return shape{name: "1.4 KB events", events: events, perWrite: 1000, write: inserts(order)}
}

type backlog struct {
	job
	// lastTenth is the same backlog from a later start.
	lastTenth  job
	eventBytes int
}

// nextSecond waits for one, as a start is given in whole seconds.
func nextSecond() time.Time {
	start := time.Now().Truncate(time.Second).Add(time.Second)
	time.Sleep(time.Until(start))
	return start
}

func (r *rig) createCollection(ctx context.Context, name string, images bool) error {
	opts := options.CreateCollection().SetChangeStreamPreAndPostImages(bson.M{"enabled": images})
	return r.mongo.Client.Database(database).CreateCollection(ctx, name, opts)
}

func (r *rig) collection(name string) *mongo.Collection {
	return r.mongo.Client.Database(database).Collection(name)
}

func (r *rig) writeBacklog(ctx context.Context, name string, s shape) (backlog, error) {
	b := backlog{job: job{
		MongoURI:    r.mongo.URI,
		Collection:  name,
		Collections: s.collections,
		Images:      s.images,
		Events:      s.events,
	}}
	if err := r.fill(ctx, &b, s); err != nil {
		return b, fmt.Errorf("writing the backlog: %w", err)
	}
	// Flush and read it once, so that the first contender pays for neither.
	if err := r.mongo.Admin(ctx, bson.D{{Key: "fsync", Value: 1}}); err != nil {
		return b, err
	}
	total := 0
	err := readCursor(ctx, r.mongo.Client, b.job, func(change bson.Raw) error {
		total += len(change)
		return nil
	})
	b.eventBytes = total / s.events
	return b, err
}

// fill writes the backlog's events, and notes where it and its last tenth start.
func (r *rig) fill(ctx context.Context, b *backlog, s shape) error {
	names := b.names()
	for _, name := range names {
		if err := r.createCollection(ctx, name, s.images); err != nil {
			return err
		}
	}
	if s.existing > 0 {
		if err := inserts(order)(ctx, r.collection(b.Collection), 0, s.existing); err != nil {
			return err
		}
	}
	b.Start = nextSecond()
	for written := 0; written < s.events; written += s.perWrite {
		if b.lastTenth.Events == 0 && written >= s.events-s.events/10 {
			b.lastTenth = b.job
			b.lastTenth.Start = nextSecond()
			b.lastTenth.Events = s.events - written
		}
		name := names[written/s.perWrite%len(names)]
		if err := s.write(ctx, r.collection(name), written, min(written+s.perWrite, s.events)); err != nil {
			return err
		}
	}
	return nil
}
