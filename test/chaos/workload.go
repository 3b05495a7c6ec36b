package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"golang.org/x/time/rate"

	"tailrace/test/testenv"
)

const (
	// canary starts each value that the rules must hide.
	canary = "HIDDEN-CANARY"
	// ownCanary is in a field that only the sink routed hides.
	ownCanary = "ROUTED-HIDES-IT"
	// Each writer has so many orders of its own, which it changes again and again.
	ordersEach = 2000
	writers    = 2
	// A round of one writer changes so many orders one by one, and adds and removes so many visits at once.
	ordersPerRound = 40
	visitsPerRound = 60
	perRound       = ordersPerRound + 2*visitsPerRound + 10
	// fewDocuments is the size of each collection whose documents come and go by a filter, or move between shards.
	fewDocuments = 100
)

func (r *rig) createCollections(ctx context.Context) error {
	db := r.mongo.Client.Database(database)
	images := options.CreateCollection().SetChangeStreamPreAndPostImages(bson.M{"enabled": true})
	for name, hasImages := range map[string]bool{
		"files": true, "orders": r.images, "offers": r.images, "moving": r.images,
		"stock": r.images, "visits": false, "people": false,
	} {
		opts := options.CreateCollection()
		if hasImages {
			opts = images
		}
		if err := db.CreateCollection(ctx, name, opts); err != nil {
			return err
		}
	}
	if err := r.mongo.Client.Database("audit").CreateCollection(ctx, "log", images); err != nil || !r.sharded {
		return err
	}
	return r.shardCollections(ctx)
}

// write keeps writing until stop is called. A write may fail: the independent log
// knows which took effect.
func (r *rig) write(ctx context.Context) (stop func()) {
	writing, cancel := context.WithCancel(ctx)
	pace := rate.NewLimiter(rate.Limit(r.rate), writers*perRound)
	var all sync.WaitGroup
	for n := range writers {
		all.Go(func() {
			w := writer{
				db:         r.mongo.Client.Database(database),
				random:     rand.New(rand.NewPCG(r.seed, uint64(n+1))),
				firstOrder: n * ordersEach,
				nextVisit:  n << 29,
			}
			var lastSplit time.Time
			for pace.WaitN(writing, perRound) == nil {
				// Its own context, so that no write is still under way after stop.
				ctx, done := context.WithTimeout(ctx, time.Minute)
				if n == 0 && time.Since(lastSplit) > 45*time.Second {
					lastSplit = time.Now()
					w.split(ctx, r.splitPart())
				}
				if n == 0 {
					r.written.Add(w.offer(ctx) + w.move(ctx))
				}
				r.written.Add(w.batch(ctx) + w.visit(ctx) + w.join(ctx))
				done()
			}
		})
	}
	return func() {
		cancel()
		all.Wait()
	}
}

type writer struct {
	db     *mongo.Database
	random *rand.Rand
	// These are ids. Each writer has its own ranges of them.
	firstOrder int
	nextVisit  int
	// moving counts the documents that it has added to that collection.
	moving int
}

// models returns writes that each give their document a version which no other has.
func (w *writer) models(n int) (models []mongo.WriteModel) {
	for range n {
		id := bson.M{"_id": w.firstOrder + w.random.IntN(ordersEach)}
		secret := fmt.Sprint(canary, w.random.Uint32())
		version := w.random.Int64()
		switch w.random.IntN(10) {
		case 0:
			models = append(models, mongo.NewDeleteOneModel().SetFilter(id))
		case 1:
			customer := bson.M{"ssn": secret, "email": secret, "name": "Ada"}
			order := bson.M{"version": version, "pin": secret, "customer": customer, "note": ownCanary}
			models = append(models, mongo.NewReplaceOneModel().SetFilter(id).SetUpsert(true).SetReplacement(order))
		default:
			fields := bson.M{"version": version, "pin": secret, "customer.ssn": secret, "customer.email": secret}
			update := bson.M{"$set": fields}
			models = append(models, mongo.NewUpdateOneModel().SetFilter(id).SetUpsert(true).SetUpdate(update))
		}
	}
	return models
}

// batch returns how many events it is known to have made.
func (w *writer) batch(ctx context.Context) (events int64) {
	write := func(ctx context.Context, collection string, n int) error {
		result, err := w.db.Collection(collection).BulkWrite(ctx, w.models(n))
		if err == nil {
			events += result.ModifiedCount + result.UpsertedCount + result.DeletedCount
		}
		return err
	}
	if w.random.IntN(3) > 0 {
		_ = write(ctx, "orders", ordersPerRound)
		return events
	}
	err := w.db.Client().UseSession(ctx, func(ctx context.Context) error {
		_, err := mongo.SessionFromContext(ctx).WithTransaction(ctx, func(ctx context.Context) (any, error) {
			events = 0
			if err := write(ctx, "orders", ordersPerRound/2); err != nil {
				return nil, err
			}
			return nil, write(ctx, "stock", ordersPerRound/2)
		})
		return err
	})
	if err != nil {
		return 0
	}
	return events
}

// visit replaces the last round's visits. MongoDB gives many such events one cluster time.
func (w *writer) visit(ctx context.Context) (events int64) {
	collection := w.db.Collection("visits")
	lastRound := bson.M{"_id": bson.M{"$gte": w.nextVisit - visitsPerRound, "$lt": w.nextVisit}}
	if result, err := collection.DeleteMany(ctx, lastRound); err == nil {
		events = result.DeletedCount
	}
	visits := make([]bson.M, visitsPerRound)
	for i := range visits {
		visits[i] = bson.M{"_id": w.nextVisit, "version": w.random.Int64(), "pin": canary}
		w.nextVisit++
	}
	if _, err := collection.InsertMany(ctx, visits); err == nil {
		events += visitsPerRound
	}
	return events
}

// join adds a person, whose _id the rules hide. So they must hide its resume token too.
func (w *writer) join(ctx context.Context) (events int64) {
	person := bson.M{"_id": fmt.Sprint(canary, w.nextVisit), "number": w.nextVisit, "version": w.random.Int64()}
	if _, err := w.db.Collection("people").InsertOne(ctx, person); err != nil {
		return 0
	}
	return 1
}

// offer takes some offers into the where or out of it, and changes the other database.
func (w *writer) offer(ctx context.Context) (events int64) {
	log := w.db.Client().Database("audit").Collection("log")
	for _, collection := range []*mongo.Collection{w.db.Collection("offers"), log} {
		var models []mongo.WriteModel
		for range 5 {
			id := bson.M{"_id": w.random.IntN(fewDocuments)}
			update := bson.M{"$set": bson.M{"version": w.random.Int64(), "live": w.random.IntN(2) == 0}}
			models = append(models, mongo.NewUpdateOneModel().SetFilter(id).SetUpsert(true).SetUpdate(update))
		}
		models[0] = mongo.NewDeleteOneModel().SetFilter(bson.M{"_id": w.random.IntN(fewDocuments)})
		if result, err := collection.BulkWrite(ctx, models); err == nil {
			events += result.ModifiedCount + result.UpsertedCount + result.DeletedCount
		}
	}
	return events
}

// move changes both fields that can be a document's shard key. Until it has made enough documents, it adds one.
func (w *writer) move(ctx context.Context) (events int64) {
	collection := w.db.Collection("moving")
	fields := bson.M{"zone": w.random.IntN(places), "area": w.random.IntN(places), "version": w.random.Int64()}
	if w.moving < fewDocuments {
		fields["_id"] = w.moving
		w.moving++
		if _, err := collection.InsertOne(ctx, fields); err != nil {
			return 0
		}
		return 1
	}
	for range 3 {
		var key bson.Raw // MongoDB wants the whole shard key in the filter
		id := bson.M{"_id": w.random.IntN(fewDocuments)}
		keyFields := options.FindOne().SetProjection(bson.M{"zone": 1, "area": 1})
		if err := collection.FindOne(ctx, id, keyFields).Decode(&key); err != nil {
			continue
		}
		fields["version"] = w.random.Int64()
		if result, err := collection.UpdateOne(ctx, key, bson.M{"$set": fields}); err == nil {
			events += result.ModifiedCount
		}
	}
	return events
}

// splitPart is the size of a text whose update takes more than 16 MB. With images the event holds the text three
// times, and with a lookup twice.
func (r *rig) splitPart() int {
	if r.images {
		return 6 << 20
	}
	return 9 << 20
}

// split makes an event that MongoDB sends in fragments.
func (w *writer) split(ctx context.Context, bytes int) {
	for range 2 {
		text := strings.Repeat(string(rune('a'+w.random.IntN(26))), bytes+w.random.IntN(1000))
		update := bson.M{"$set": bson.M{"version": w.random.Int64(), "text": text, "pin": canary}}
		_, _ = w.db.Collection("files").UpdateByID(ctx, 0, update, options.UpdateOne().SetUpsert(true))
	}
}

// writeEnd makes the last write, at which the independent log stops.
func (r *rig) writeEnd(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, progressPatience)
	defer cancel()
	end := r.mongo.Client.Database(database).Collection("end")
	return testenv.Until(ctx, func() error {
		_, err := end.ReplaceOne(ctx, bson.M{"_id": 0}, bson.M{}, options.Replace().SetUpsert(true))
		return err
	})
}
