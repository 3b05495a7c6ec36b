package source

import (
	"context"
	"errors"

	"go.mongodb.org/mongo-driver/v2/bson"

	mongoconn "tailrace/internal/conn/mongo"
	"tailrace/internal/event"
	"tailrace/source/stages"
)

// Before MongoDB 8.0, movePrimary copies each unsharded collection to the new shard without events, and the stream then
// reports the drop of the old copy like any other. Consumers would empty a collection that has lost nothing.
//
// The two kinds of drop are told apart by what follows them. After a real one, the name is used again only by a
// collection that has been created since. After a move, it is used by one that was there already. What precedes the
// drop would tell too, but may have been read hours ago by another instance.

// withoutMoves removes the drops that only ended a move. It overwrites the slice.
func (s *Stream) withoutMoves(ctx context.Context, events [][]byte) ([][]byte, error) {
	if !s.traits.movesEndInDrops.Load() {
		return events, nil
	}
	kept := events[:0]
	for _, raw := range events {
		if operationOf(raw) == string(event.Drop) {
			moved, err := s.outlivesDrop(ctx, raw)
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

// outlivesDrop reports false for a collection that is gone by now. If that one was moved first, its consumers empty it
// early, and again at its real drop or rename.
func (s *Stream) outlivesDrop(ctx context.Context, drop bson.Raw) (bool, error) {
	ns := namespaceOf(drop)
	history := nameHistory{dropped: uuidOf(drop, "collectionUUID"), created: map[string]bool{}}
	if history.dropped == "" || !s.rules.For(ns).Watched {
		return false, nil
	}
	listed, err := listCollection(ctx, s.mongo, ns)
	if err != nil || len(listed.Cursor.Entries) == 0 {
		return false, err
	}
	droppedAt, err := timeOf(boundOf(drop))
	if err != nil {
		return false, err
	}
	inUse := uuidOf(listed.Cursor.Entries[0], "info", "uuid")
	err = s.visitUses(ctx, ns, droppedAt+1, clusterTime(listed.At), func(use bson.Raw) (done bool) {
		uuid := uuidOf(use, "collectionUUID")
		if history.follow(operationOf(use), uuid) {
			return false
		}
		inUse = uuid
		if operationOf(use) == string(event.Rename) {
			inUse = history.dropped // the rename leaves nothing of what had the name
		}
		return true
	})
	return history.predatesDrop(inUse), err
}

// nameHistory has the UUIDs of the collections that have had one name from a drop on.
type nameHistory struct {
	dropped string
	// created has those that were created after the drop, and still exist.
	created map[string]bool
}

// follow reports false for an event that shows which collection was in use. A create does not, nor does the drop of
// what it created, as both can be part of a later move.
func (h nameHistory) follow(op, uuid string) bool {
	switch {
	case op == stages.Create:
		h.created[uuid] = true
	case op == string(event.Drop) && h.created[uuid]:
		delete(h.created, uuid)
	default:
		return false
	}
	return true
}

// predatesDrop reports whether a collection was there beside the dropped one. uuid is empty if the user may not see it.
func (h nameHistory) predatesDrop(uuid string) bool {
	if uuid == "" {
		return len(h.created) == 0
	}
	return uuid != h.dropped && !h.created[uuid]
}

func uuidOf(raw bson.Raw, path ...string) string {
	_, uuid, _ := raw.Lookup(path...).BinaryOK()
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

// listReply is MongoDB's answer to listCollections.
type listReply struct {
	Cursor struct {
		Entries []bson.Raw `bson:"firstBatch"`
	} `bson:"cursor"`
	At bson.Timestamp `bson:"operationTime"`
}

// listCollection returns a collection's entry, if it exists. A user who may not list collections gets just its name.
func listCollection(ctx context.Context, conn *mongoconn.Conn, ns event.Namespace) (listed listReply, err error) {
	client, err := conn.Client()
	if err != nil {
		return listed, err
	}
	ctx, cancel := context.WithTimeout(ctx, commandTimeout)
	defer cancel()
	filter := bson.D{{Key: "name", Value: ns.Collection}, {Key: "type", Value: ordinaryCollection}}
	list := func(nameOnly bool) error {
		return client.Database(ns.DB).RunCommand(ctx, bson.D{
			{Key: "listCollections", Value: 1},
			{Key: "filter", Value: filter},
			{Key: "nameOnly", Value: nameOnly},
			{Key: "authorizedCollections", Value: true},
		}).Decode(&listed)
	}
	err = list(false)
	if mongoconn.Denied(err) {
		err = list(true)
	}
	return listed, mongoconn.Explain(err)
}
