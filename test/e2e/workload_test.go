package e2e

import (
	"context"
	"errors"
	"math/rand/v2"
	"strings"
	"sync"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	mongoconn "tailrace/internal/conn/mongo"
	"tailrace/internal/retry"
)

func (w *world) insert(collection string, count int) {
	w.Helper()
	docs := make([]bson.M, count)
	for i := range docs {
		docs[i] = bson.M{"n": i}
	}
	_, err := w.db.Collection(collection).InsertMany(w.Context(), docs)
	w.must(err)
}

func (w *world) put(collection string, doc any) {
	w.Helper()
	_, err := w.db.Collection(collection).InsertOne(w.Context(), doc)
	w.must(err)
}

func (w *world) update(collection string, id, update any) {
	w.Helper()
	_, err := w.db.Collection(collection).UpdateByID(w.Context(), id, update)
	w.must(err)
}

func (w *world) remove(collection string, id any) {
	w.Helper()
	_, err := w.db.Collection(collection).DeleteOne(w.Context(), bson.M{"_id": id})
	w.must(err)
}

// admin runs a command of the admin database.
func (w *world) admin(command, subject string, arguments ...bson.E) {
	w.Helper()
	w.must(w.mongo.Admin(w.Context(), append(bson.D{{Key: command, Value: subject}}, arguments...)))
}

func (w *world) rename(from, to string) {
	w.Helper()
	w.admin("renameCollection", w.ns(from), bson.E{Key: "to", Value: w.ns(to)}, bson.E{Key: "dropTarget", Value: true})
}

func (w *world) create(collection string, opts *options.CreateCollectionOptionsBuilder) {
	w.Helper()
	w.must(w.db.CreateCollection(w.Context(), collection, opts))
}

func (w *world) createWithImages(collection string) {
	w.Helper()
	w.create(collection, options.CreateCollection().SetChangeStreamPreAndPostImages(bson.M{"enabled": true}))
}

func (w *world) setImages(collection string, enabled bool) {
	w.Helper()
	w.must(w.db.RunCommand(w.Context(), bson.D{
		{Key: "collMod", Value: collection},
		{Key: "changeStreamPreAndPostImages", Value: bson.M{"enabled": enabled}},
	}).Err())
}

func megabytes(n int, fill string) string { return strings.Repeat(fill, n<<20) }

// mixedWrites keeps writing every kind of change until stop is called. A write
// may fail while a server is down: the oracle knows which ones took effect.
func (w *world) mixedWrites() (stop func()) {
	w.Helper()
	for _, name := range []string{"orders", "stock"} {
		const codeExists = 48 // only MongoDB 6.0 minds
		if err := w.db.CreateCollection(w.Context(), name); mongoconn.Code(err) != codeExists {
			w.must(err)
		}
	}
	ctx, cancel := context.WithCancel(w.Context())
	var writers sync.WaitGroup
	for seed := range uint64(2) {
		writers.Go(func() {
			random := rand.New(rand.NewPCG(seed, 7))
			for pace := time.Tick(15 * time.Millisecond); ctx.Err() == nil; <-pace {
				// Its own context, so that no write is still under way after stop.
				writeCtx, done := context.WithTimeout(w.Context(), time.Minute)
				_ = w.randomWrite(writeCtx, random)
				done()
			}
		})
	}
	stop = func() {
		cancel()
		writers.Wait()
	}
	w.Cleanup(stop)
	return stop
}

func (w *world) randomWrite(ctx context.Context, random *rand.Rand) (err error) {
	orders := w.db.Collection("orders")
	stock := w.db.Collection("stock")
	// Tokens of a double or int64 _id have a second part.
	ids := bson.A{
		int32(random.IntN(20)),
		int64(20 + random.IntN(20)),
		float64(random.IntN(20)) + 0.5,
		"id" + string(rune('a'+random.IntN(20))),
	}
	id := bson.M{"_id": ids[random.IntN(len(ids))]}
	upsert := options.UpdateOne().SetUpsert(true)
	switch random.IntN(6) {
	case 0:
		docs := make([]bson.M, 1+random.IntN(60))
		for i := range docs {
			docs[i] = bson.M{"n": random.Int64(), "at": time.Now(), "tags": bson.A{"a", random.Float64()}}
		}
		_, err = orders.InsertMany(ctx, docs)
	case 1:
		_, err = orders.ReplaceOne(ctx, id, bson.M{"n": random.Int64()}, options.Replace().SetUpsert(true))
	case 2:
		_, err = orders.DeleteOne(ctx, id)
	case 3:
		err = w.transaction(ctx, func(ctx context.Context) error {
			for range 1 + random.IntN(8) {
				_, errOrder := orders.InsertOne(ctx, bson.M{"n": random.Int64()})
				_, errStock := stock.UpdateOne(ctx, id, bson.M{"$inc": bson.M{"n": -1}}, upsert)
				if err := errors.Join(errOrder, errStock); err != nil {
					return err
				}
			}
			return nil
		})
	default:
		update := bson.M{"$inc": bson.M{"n": 1}, "$push": bson.M{"log": random.Int32()}}
		_, err = orders.UpdateOne(ctx, id, update, upsert)
	}
	return err
}

func (w *world) transaction(ctx context.Context, do func(context.Context) error) error {
	return w.mongo.Client.UseSession(ctx, func(ctx context.Context) error {
		session := mongo.SessionFromContext(ctx)
		_, err := session.WithTransaction(ctx, func(ctx context.Context) (any, error) { return 0, do(ctx) })
		return err
	})
}

// seed writes documents with the ids 0 to count-1.
func (w *world) seed(collection string, count int) {
	w.Helper()
	docs := make([]bson.M, count)
	for i := range docs {
		docs[i] = bson.M{"_id": i, "n": 0}
	}
	_, err := w.db.Collection(collection).InsertMany(w.Context(), docs)
	w.must(err)
}

// churnOrders changes and deletes seeded documents as fast as it can, so that many
// changes fall on the very time of a page.
func (w *world) churnOrders(ids int) (stop func()) {
	ctx, cancel := context.WithCancel(w.Context())
	var writer sync.WaitGroup
	writer.Go(func() {
		c := w.db.Collection("orders")
		increment := bson.M{"n": 1}
		for i := 0; retry.Sleep(ctx, 2*time.Millisecond); i++ {
			id := i * 7919 % ids
			// A write may fail during an election.
			switch {
			case i%5 == 0:
				_, _ = c.DeleteOne(w.Context(), bson.M{"_id": id})
			case i%40 == 1:
				everyFiftieth := bson.M{"_id": bson.M{"$mod": bson.A{50, i % 50}}}
				_, _ = c.UpdateMany(w.Context(), everyFiftieth, bson.M{"$inc": increment})
			default:
				_, _ = c.UpdateByID(w.Context(), id, bson.M{"$inc": increment, "$push": bson.M{"log": i}})
			}
		}
	})
	return func() {
		cancel()
		writer.Wait()
	}
}

// parse reads Extended JSON in which ' stands for ", and SECRET for secret.
func (w *world) parse(text string) bson.D {
	w.Helper()
	var doc bson.D
	w.must(bson.UnmarshalExtJSON([]byte(strings.NewReplacer("'", `"`, "SECRET", secret).Replace(text)), false, &doc))
	return doc
}
