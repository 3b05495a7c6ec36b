package source

import (
	"context"
	"slices"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"tailrace/internal/event"
	"tailrace/pipeline/readahead"
	"tailrace/test/testenv"
)

func TestSeveralCursorsBringWhatOneDoes(t *testing.T) {
	t.Parallel()
	h := newHistory(t, testenv.SharedMongo(t))
	for range 3 {
		h.writeBacklog()
		h.must(h.db.Collection("orders").Drop(t.Context())) // this invalidates every cursor that comes to it
	}
	h.insertWithPoison(60, 20)
	h.wantSameWhenReadAhead(h.source(h.matching(needsNumber)))
}

func readingAheadOnTwoShards(h *history) {
	h.admin(`{"shardCollection": "%[1]s.orders", "key": {"_id": "hashed"}}`)
	h.writeBacklog()
	h.wantSameWhenReadAhead(h.source(h.entry("orders")))
}

// writeBacklog inserts into orders, in transactions too.
func (h *history) writeBacklog() {
	h.Helper()
	session, err := h.server.Client.StartSession()
	h.must(err)
	defer session.EndSession(h.Context())
	insert := func(ctx context.Context) (any, error) {
		document := bson.M{"n": 1, "text": strings.Repeat("x", 500)}
		return h.db.Collection("orders").InsertMany(ctx, slices.Repeat([]bson.M{document}, 10))
	}
	for range 50 {
		_, err := insert(h.Context())
		h.must(err)
		_, err = session.WithTransaction(h.Context(), insert)
		h.must(err)
	}
}

func (h *history) wantSameWhenReadAhead(s Source) {
	h.Helper()
	want, until, joins := h.events(s), h.now(), 0
	s.Stream.batchBytes = 10_000
	got, err := h.readStream(readahead.Stream{
		Source: s.Stream, Readers: 3, Bytes: 3 * 50_000,
		MayOpen: func(at event.Time) bool { return at < until },
		OnJoin:  func(event.Time) { joins++ },
	})
	h.must(err)
	if !slices.EqualFunc(got, want, slices.Equal) || joins == 0 {
		h.Errorf("%d joins have brought %d events, and one cursor %d", joins, len(got), len(want))
	}
}
