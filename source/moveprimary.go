package source

import (
	"context"
	"errors"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	mongoconn "tailrace/internal/conn/mongo"
	"tailrace/internal/event"
	"tailrace/source/stages"
)

// Before MongoDB 8.0, movePrimary copies each unsharded collection to the new shard without events, and the stream then
// reports the drop of the old copy like any other. Consumers would empty a collection that has lost nothing.
//
// The two kinds of drop are told apart by what follows them. After a real one, the name has documents again only in a
// collection that was created since, and only by their inserts. What precedes the drop would tell too, but may have
// been read hours ago by another instance.

// withoutMoves removes the drops that only ended a move. It overwrites the slice.
//
// The drop of a collection that has no documents by now stays, as it does no harm: whatever removed them follows it.
func (s *Stream) withoutMoves(ctx context.Context, events [][]byte) ([][]byte, error) {
	if !s.traits.movesEndInDrops.Load() {
		return events, nil
	}
	// All are looked at first. Idle shards take seconds to pass a time, and one such wait then serves every drop.
	filledAt := map[int]event.Time{}
	for i, raw := range events {
		isDrop := operationOf(raw) == string(event.Drop) && uuidOf(raw) != "" // a view has no UUID
		if !isDrop || !s.rules.For(namespaceOf(raw)).Watched {
			continue
		}
		at, err := whenFilled(ctx, s.mongo, namespaceOf(raw))
		if err != nil {
			return nil, err
		}
		filledAt[i] = at
	}
	kept := events[:0]
	for i, raw := range events {
		if filledAt[i] != 0 {
			moved, err := s.outlivesDrop(ctx, raw, filledAt[i])
			if err != nil {
				return nil, err
			}
			if moved {
				continue
			}
		}
		kept = append(kept, raw)
	}
	return kept, nil
}

// outlivesDrop reports whether a collection that had documents at a later time is the one from before the drop.
func (s *Stream) outlivesDrop(ctx context.Context, drop bson.Raw, filledAt event.Time) (bool, error) {
	droppedAt, err := timeOf(boundOf(drop))
	if err != nil {
		return false, err
	}
	history := newNameHistory(uuidOf(drop))
	err = s.visitUses(ctx, namespaceOf(drop), droppedAt+1, filledAt, func(use bson.Raw) (done bool) {
		return history.follow(operationOf(use), uuidOf(use))
	})
	return !history.startsAnew, err
}

// nameHistory follows the events of one name from a drop on.
type nameHistory struct {
	// dropped is a collection's UUID, and created has those of the collections that were created after its drop.
	dropped string
	created map[string]bool
	// startsAnew says that the drop was real.
	startsAnew bool
}

func newNameHistory(dropped string) *nameHistory {
	return &nameHistory{dropped: dropped, created: map[string]bool{}}
}

// follow reports whether the event settles it. A create does not, nor does the drop of what it created, as both can be
// part of a later move.
func (h *nameHistory) follow(op, uuid string) (settled bool) {
	switch {
	case op == stages.Create:
		h.created[uuid] = true
		return false
	case op == string(event.Drop) && h.created[uuid]:
		return false
	}
	// A rename leaves nothing of what had the name, and each shard can report the drop of a sharded collection.
	h.startsAnew = h.created[uuid] || op == string(event.Rename) || uuid == h.dropped
	return true
}

func uuidOf(raw bson.Raw) string {
	_, uuid, _ := raw.Lookup("collectionUUID").BinaryOK()
	return string(uuid)
}

// visitUses calls visit with a collection's events from one time to about another, until that is done.
func (s *Stream) visitUses(
	ctx context.Context, ns event.Namespace, from, to event.Time, visit func(bson.Raw) (done bool),
) error {
	request := cursorRequest{from: from, pipeline: stages.Uses(), awaitTime: briefAwaitTime}
	for {
		opening, cancel := cancelAfter(ctx, minIdleTimeout, errSilent)
		changes, err := watch(opening, s.mongo, ns, request)
		err = explain(opening, ns, err)
		cancel()
		if err != nil {
			return err
		}
		request.startAfter, err = s.readCursor(ctx, changes, request, func(next reply) (bool, error) {
			for _, raw := range next.events {
				if visit(raw) {
					return true, nil
				}
			}
			return next.reached > to, nil
		})
		if failure, failed := errors.AsType[cursorFailure](err); failed {
			return failure.Answer // no event of the pipeline's own stream has caused it
		}
		if request.startAfter == nil {
			return err
		}
	}
}

// whenFilled returns a time at which a collection had a document, which is about now. It returns zero if it has none.
func whenFilled(ctx context.Context, conn *mongoconn.Conn, ns event.Namespace) (event.Time, error) {
	client, err := conn.Client()
	if err != nil {
		return 0, err
	}
	ctx, cancel := context.WithTimeout(ctx, commandTimeout)
	defer cancel()
	db := client.Database(ns.DB)
	// A view of that name would answer the find too.
	filter := bson.D{{Key: "name", Value: ns.Collection}, {Key: "type", Value: ordinaryCollection}}
	names, err := db.ListCollectionNames(ctx, filter, options.ListCollections().SetAuthorizedCollections(true))
	if err != nil || len(names) == 0 {
		return 0, mongoconn.Explain(err)
	}
	var found struct {
		Cursor struct {
			Documents []bson.Raw `bson:"firstBatch"`
		} `bson:"cursor"`
		At bson.Timestamp `bson:"operationTime"`
	}
	err = db.RunCommand(ctx, bson.D{
		{Key: "find", Value: ns.Collection},
		{Key: "projection", Value: bson.D{{Key: "_id", Value: 0}, {Key: "exists", Value: "yes"}}},
		{Key: "limit", Value: 1},
		{Key: "singleBatch", Value: true},
	}).Decode(&found)
	if err != nil || len(found.Cursor.Documents) == 0 {
		return 0, mongoconn.Explain(err)
	}
	return clusterTime(found.At), nil
}
