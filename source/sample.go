package source

import (
	"context"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"tailrace/internal/event"
	"tailrace/internal/rules"
	"tailrace/source/stages"
)

// aggregate runs on a collection, or on its database if ns names no collection.
func (s *Source) aggregate(ctx context.Context, ns event.Namespace, pipeline []bson.D, visit func(bson.Raw) error) error {
	client, err := s.mongo.Client()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	from := aggregator(client.Database(ns.DB))
	if ns.Collection != "" {
		from = client.Database(ns.DB).Collection(ns.Collection)
	}
	return s.explain(ctx, each(ctx, from, pipeline, options.Aggregate(), visit))
}

// newest starts a pipeline over n documents that c's where selects. The last
// ones written say most about what will be published.
func newest(c rules.Collection, n int) []bson.D {
	const searched = 100_000
	return []bson.D{
		{{Key: "$sort", Value: bson.D{{Key: "_id", Value: -1}}}}, {{Key: "$limit", Value: max(n, searched)}},
		stages.Selected(c), {{Key: "$limit", Value: n}},
	}
}

// Sample visits up to n documents, with MongoDB's share of redaction done.
func (s *Source) Sample(ctx context.Context, c rules.Collection, n int, visit func(id bson.RawValue, document bson.Raw) error) error {
	return s.aggregate(ctx, c.Namespace, append(newest(c, n), stages.Documents(c)), func(result bson.Raw) error {
		return visit(result.Lookup(stages.FoundID), result.Lookup(stages.FoundDocument).Value)
	})
}

// Reached reports, for each path, whether it names a field in any of up to n
// documents, and how many were looked at.
func (s *Source) Reached(ctx context.Context, c rules.Collection, paths []rules.Path, n int) (reached []bool, documents int, err error) {
	reached = make([]bool, len(paths))
	err = s.aggregate(ctx, c.Namespace, append(newest(c, n), stages.Reaches(paths)), func(raw bson.Raw) error {
		var result struct {
			Reached []bool `bson:"reached"`
		}
		err := bson.Unmarshal(raw, &result)
		for i, yes := range result.Reached {
			reached[i] = reached[i] || yes
		}
		documents++
		return err
	})
	return reached, documents, err
}

// HasStringIDs reports whether any _id in the collection is a string. It asks
// the index, and reads none of them.
func (s *Source) HasStringIDs(ctx context.Context, ns event.Namespace) (found bool, err error) {
	err = s.aggregate(ctx, ns, []bson.D{
		{{Key: "$match", Value: bson.D{{Key: "_id", Value: bson.D{{Key: "$type", Value: "string"}}}}}},
		{{Key: "$limit", Value: 1}}, {{Key: "$count", Value: "n"}},
	}, func(bson.Raw) error { found = true; return nil })
	return found, err
}

// PassesADelete reports whether a match lets through the delete event of some
// document in ns, for a match that does not depend on which.
func (s *Source) PassesADelete(ctx context.Context, ns event.Namespace, match rules.Match) (passes bool, err error) {
	deletion := bson.D{
		{Key: "operationType", Value: event.Delete},
		{Key: "ns", Value: bson.D{{Key: "db", Value: ns.DB}, {Key: "coll", Value: ns.Collection}}},
	}
	err = s.aggregate(ctx, event.Namespace{DB: ns.DB}, []bson.D{
		{{Key: "$documents", Value: bson.D{{Key: "$literal", Value: bson.A{deletion}}}}}, {{Key: "$match", Value: bson.Raw(match)}},
	}, func(bson.Raw) error { passes = true; return nil })
	return passes, err
}

// Probe opens the stream and closes it again, to see that MongoDB accepts it.
func (s *Source) Probe(ctx context.Context) error {
	cs, err := s.watch(ctx, s.streamOptions())
	if err != nil {
		return err
	}
	return s.explain(ctx, cs.Close(ctx))
}
