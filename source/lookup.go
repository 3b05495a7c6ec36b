package source

import (
	"context"
	"errors"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/readconcern"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	mongoconn "tailrace/internal/conn/mongo"
	"tailrace/internal/event"
	"tailrace/internal/query"
	"tailrace/internal/rules"
	"tailrace/source/stages"
)

// Lookup returns those of the documents that exist now. It finds none if their collection has been dropped, or if
// another has taken its name.
func (d *Documents) Lookup(ctx context.Context, lookup query.Lookup) (query.Answer, error) {
	collection := d.rulesOf(lookup.Namespace)
	answer, err := d.find(ctx, lookup, collection)
	if failsOnADocument(err) {
		answer, err = d.find(ctx, lookup, collection) // it may have been a passing fault
	}
	if failsOnADocument(err) {
		// The sidecar applies every rule of redaction again, so it can take MongoDB's share.
		collection.Redaction = rules.Redaction{}
		answer, err = d.find(ctx, lookup, collection)
	}
	if newName := renamedTo(err); newName != "" && collection.Where != "" {
		answer, err = d.findRenamed(ctx, lookup, collection, newName)
	}
	if code := mongoconn.Code(err); code == codeUUIDMismatch || code == codeNamespaceNotFound {
		return query.Answer{At: answer.At, UnknownCollection: true}, nil
	}
	return answer, explain(ctx, d.rules.Scope(), err)
}

// rulesOf remembers each collection's rules, as finding them among thousands takes longer than a lookup.
func (d *Documents) rulesOf(ns event.Namespace) rules.Collection {
	d.mu.Lock()
	defer d.mu.Unlock()
	if _, known := d.rulesByName[ns]; !known {
		const most = 20_000 // short-lived collections would fill it without end
		if d.rulesByName == nil || len(d.rulesByName) >= most {
			d.rulesByName = map[event.Namespace]rules.Collection{}
		}
		d.rulesByName[ns] = d.rules.For(ns)
	}
	return d.rulesByName[ns]
}

// renamedTo returns the collection's present name, if err says that it has been renamed within its database.
func renamedTo(err error) string {
	mismatch, ok := errors.AsType[mongo.CommandError](err)
	if !ok || mismatch.Code != codeUUIDMismatch {
		return ""
	}
	name, _ := mismatch.Raw.Lookup("actualCollection").StringValueOK()
	return name
}

// findRenamed looks for documents under their collection's new name. They still exist, so the where rule must not take
// them for deleted. It learns only whether it selects each one: their content is left out, as the new name has its own
// rules of redaction.
func (d *Documents) findRenamed(
	ctx context.Context, lookup query.Lookup, collection rules.Collection, newName string,
) (query.Answer, error) {
	lookup.Namespace.Collection = newName
	collection.Redaction = rules.Redaction{KeysOnly: true}
	answer, err := d.find(ctx, lookup, collection)
	if mongoconn.Denied(err) {
		return query.Answer{At: answer.At, UnknownCollection: true}, nil
	}
	for i := range answer.Found {
		answer.Found[i].Document = nil
	}
	return answer, err
}

// find sets the answer's time even if it fails.
func (d *Documents) find(ctx context.Context, lookup query.Lookup, c rules.Collection) (query.Answer, error) {
	answer := query.Answer{At: lookup.NotBefore}
	client, err := d.mongo.Client()
	if err != nil {
		return answer, err
	}
	// The UUID keeps a collection that was renamed onto this name from being read under the wrong rules.
	//nolint:staticcheck // the driver has no other way to set collectionUUID
	opts := options.Aggregate().SetBatchSize(int32(len(lookup.Keys) + 1)).
		SetCustom(bson.M{"collectionUUID": bson.Binary{Subtype: bson.TypeBinaryUUID, Data: lookup.Collection}})
	redacting, isPlain := stages.PlainDocuments(c)
	parse := wholeDocument
	if !isPlain {
		redacting, parse = []bson.D{stages.Documents(c)}, parseFound
	}
	pipeline := append([]bson.D{{{Key: "$match", Value: keysFilter(lookup.Keys)}}}, redacting...)
	collection := client.Database(lookup.Namespace.DB).
		Collection(lookup.Namespace.Collection, options.Collection().SetReadConcern(readconcern.Majority()))

	// The session makes any member wait until it can answer as of NotBefore or later.
	session, err := client.StartSession()
	if err != nil {
		return answer, err
	}
	defer session.EndSession(ctx)
	if err := session.AdvanceOperationTime(new(timestamp(lookup.NotBefore))); err != nil {
		return answer, err
	}
	answer.Found = make([]query.Found, 0, len(lookup.Keys))
	err = d.lookupPatience.run(mongo.NewSessionContext(ctx, session), queryTimeout, func(ctx context.Context) error {
		results, err := collection.Aggregate(ctx, pipeline, opts)
		if err != nil {
			return err
		}
		return visitUpTo(ctx, results, byteLimit(len(lookup.Keys), lookup.MaxBytes), func(result bson.Raw) {
			answer.Found = append(answer.Found, parse(bsoncore.Document(result)))
		})
	})
	answer.At = clusterTime(*session.OperationTime())
	return answer, err
}

// wholeDocument reads one result of stages.PlainDocuments.
func wholeDocument(result bsoncore.Document) query.Found {
	return query.Found{ID: result.Lookup("_id"), Document: result, Selected: true}
}

// parseFound reads one result of stages.Documents.
func parseFound(result bsoncore.Document) query.Found {
	selected, _ := result.Lookup(stages.FoundSelected).BooleanOK()
	found := query.Found{
		ID:       result.Lookup(stages.FoundID),
		Document: result.Lookup(stages.FoundDocument).Data,
		Selected: selected,
	}
	if found.ID.Type == 0 {
		found.ID = bsoncore.Document(found.Document).Lookup("_id")
	}
	return found
}

// keysFilter matches the documents with these keys. A key that includes a shard key is matched whole, so that mongos
// asks only the right shards.
func keysFilter(keys [][]byte) bson.D {
	var ids []bson.RawValue
	var clauses []bson.D
	for _, key := range keys {
		elements, _ := bson.Raw(key).Elements()
		if len(elements) == 1 {
			ids = append(ids, elements[0].Value())
			continue
		}
		var clause bson.D
		for _, element := range elements {
			clause = append(clause, bson.E{Key: element.Key(), Value: bson.D{{Key: "$eq", Value: element.Value()}}})
		}
		clauses = append(clauses, clause)
	}
	if ids != nil {
		clauses = append(clauses, bson.D{{Key: "_id", Value: bson.D{{Key: "$in", Value: ids}}}})
	}
	return bson.D{{Key: "$or", Value: clauses}}
}
