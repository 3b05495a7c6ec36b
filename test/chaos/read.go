package main

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/twmb/franz-go/pkg/kgo"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"tailrace/internal/wire"
)

// independentLog reads a change stream of its own, up to a last write. It looks nothing up.
func (r *rig) independentLog(ctx context.Context) (changes []change, err error) {
	seconds, increment := r.since.Split()
	opts := options.ChangeStream().SetStartAtOperationTime(&bson.Timestamp{T: seconds, I: increment})
	if r.images {
		opts.SetFullDocument(options.WhenAvailable).SetFullDocumentBeforeChange(options.WhenAvailable)
	}
	stages := bson.A{bson.M{"$changeStreamSplitLargeEvent": bson.M{}}}
	cursor, err := r.mongo.Client.Database(database).Watch(ctx, stages, opts)
	if err != nil {
		return nil, err
	}
	defer cursor.Close(ctx)
	var fields []byte // of the fragments so far
	for cursor.Next(ctx) {
		event := cursor.Current
		if split, ok := event.Lookup("splitEvent").DocumentOK(); ok {
			fields = append(fields, event[4:len(event)-1]...)
			if !split.Lookup("fragment").Equal(split.Lookup("of")) {
				continue
			}
			event = bsoncore.BuildDocument(nil, fields)
			fields = nil
		}
		c := changeOf(event, false)
		changes = append(changes, c)
		if c.collection == "end" {
			return changes, nil
		}
	}
	return nil, cursor.Err()
}

// decode returns a message's body as BSON, having searched it for the canary.
func decode(found findings, where string, body []byte) (doc bson.Raw, err error) {
	searchForCanary(found, where, body)
	if bson.Raw(body).Validate() == nil {
		return body, nil
	}
	err = bson.UnmarshalExtJSON(body, false, &doc)
	return doc, err
}

// fetcher returns the large message of a name.
type fetcher func(name string) ([]byte, error)

// open reads a message, or the large one that it refers to.
func (r *rig) open(found findings, s sink, body []byte, fetch fetcher) (change, error) {
	doc, err := decode(found, s.name, body)
	if err != nil {
		return change{}, err
	}
	if name, isStub := doc.Lookup("tailraceRef", "name").StringValueOK(); isStub {
		large, errFetch := fetch(name)
		doc, err = decode(found, s.name, large)
		if err := cmp.Or(errFetch, err); err != nil {
			return change{}, fmt.Errorf("%s lacks the large message %s: %w", s.name, name, err)
		}
	}
	return changeOf(doc, !r.images), nil
}

// read returns a sink's messages: one sequence from NATS, and one for each partition from Kafka.
func (r *rig) read(ctx context.Context, found findings, s sink) ([][]change, error) {
	if s.topic != "" {
		return r.readKafka(ctx, found, s)
	}
	server := r.nats.Members[0]
	fetch := func(name string) ([]byte, error) {
		objects, err := server.JS.ObjectStore(ctx, wire.Bucket(s.stream))
		if err != nil {
			return nil, err
		}
		return objects.GetBytes(ctx, name)
	}
	var changes []change
	err := server.Each(ctx, s.stream, func(m jetstream.Msg) error {
		searchForCanary(found, s.name, fmt.Append(nil, m.Subject(), m.Headers()))
		if len(m.Data()) == 0 {
			return nil // it only carries a position, or empties a place in a table
		}
		c, err := r.open(found, s, m.Data(), fetch)
		changes = append(changes, c)
		return err
	})
	return [][]change{changes}, err
}

func (r *rig) readKafka(ctx context.Context, found findings, s sink) ([][]change, error) {
	client := r.kafka.Members[0]
	largeTopics, err := client.Topics(ctx, wire.LargeTopic(s.prefix, "tailrace"))
	if err != nil {
		return nil, err
	}
	large := map[string][]byte{}
	if err := client.Each(ctx, largeTopics, func(chunk *kgo.Record) error {
		name := string(chunk.Key)
		if isWhole := fmt.Sprintf("%x", sha256.Sum256(large[name])) == name; !isWhole { // a replay stores it again
			large[name] = append(large[name], chunk.Value...)
		}
		return nil
	}); err != nil {
		return nil, err
	}
	partitions := make([][]change, 3)
	err = client.Each(ctx, []string{s.topic}, func(record *kgo.Record) error {
		c, err := r.open(found, s, record.Value, func(name string) ([]byte, error) { return large[name], nil })
		partitions[record.Partition] = append(partitions[record.Partition], c)
		return err
	})
	return partitions, err
}

// searchKafka looks for the canaries in every record of every topic, and returns how many there are. A consumer that
// does not ask for read_committed gets the aborted ones too.
func (r *rig) searchKafka(ctx context.Context, found findings) (written, committed int, err error) {
	client := r.kafka.Members[0]
	topics, err := client.Topics(ctx, "")
	if err != nil {
		return 0, 0, err
	}
	err = client.EachWritten(ctx, topics, func(record *kgo.Record) error {
		written++
		all := slices.Concat(record.Value, fmt.Appendf(nil, " %s %s", record.Key, record.Headers))
		searchForCanary(found, "the topic "+record.Topic, all)
		if strings.HasPrefix(record.Topic, "routed.") && bytes.Contains(all, []byte(ownCanary)) {
			found.add(leaked, "routed has a value that it hides")
		}
		return nil
	})
	errCommitted := client.Each(ctx, topics, func(*kgo.Record) error {
		committed++
		return nil
	})
	return written, committed, errors.Join(err, errCommitted)
}
