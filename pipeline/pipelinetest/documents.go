package pipelinetest

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"tailrace/checkpoint"
	"tailrace/internal/event"
	"tailrace/internal/query"
	"tailrace/internal/retry"
	"tailrace/internal/rules"
)

// snapshotWindow is how long MongoDB can still read a collection as it was.
const snapshotWindow = 5 * time.Minute

func (c mongoClient) Lookup(ctx context.Context, lookup query.Lookup) (answer query.Answer, err error) {
	where := c.rules.For(lookup.Namespace).Where
	err = c.call(ctx, CallLookup, func() error {
		answer = query.Answer{At: c.mongo.last().Time, UnknownCollection: true}
		size := 0
		for ns, collection := range c.mongo.last().data {
			// Under its new name, a renamed collection answers for where alone.
			renamed := ns != lookup.Namespace
			if !bytes.Equal(collection.uuid[:], lookup.Collection) || renamed && where == "" {
				continue
			}
			answer.UnknownCollection = false
			for _, key := range lookup.Keys {
				id := bsoncore.Document(key).Lookup("_id")
				document := collection.Find(id.Int32())
				if !document.hasKey(key) {
					continue
				}
				found := query.Found{ID: id, Selected: document.SelectedBy(where)}
				if !renamed {
					found.Document = document.bson()
				}
				size += len(found.Document)
				answer.Found = append(answer.Found, found)
			}
		}
		if size > lookup.MaxBytes && len(lookup.Keys) > 1 {
			return query.ErrResultTooLarge
		}
		return nil
	})
	return answer, err
}

func (mongoClient) Matches(context.Context, event.Namespace, []byte) (bool, error) {
	return false, errors.New("the MongoDB in memory knows no match")
}

func (c mongoClient) ShardKey(ctx context.Context, _ event.Namespace) (paths []string, err error) {
	err = c.call(ctx, CallInspect, func() error {
		if c.mongo.opts.Sharded {
			paths = []string{"zone"}
		}
		return nil
	})
	return paths, err
}

func (c mongoClient) Count(ctx context.Context, ns event.Namespace, filter []byte) (n int64, err error) {
	err = c.call(ctx, CallInspect, func() error {
		n = int64(len(filtered(c.mongo.last().data[ns], filter)))
		return nil
	})
	return n, err
}

// filtered knows the one kind of filter that the pipeline makes: a list of ids.
func filtered(collection Collection, filter []byte) []*Document {
	if len(filter) == 0 {
		return collection.Documents
	}
	ids := checkpoint.SnapshotJob{Filter: filter}.IDs()
	return slices.DeleteFunc(slices.Clone(collection.Documents), func(d *Document) bool {
		return !slices.ContainsFunc(ids, func(id bsoncore.Value) bool { return id.Int32() == d.ID })
	})
}

func (c mongoClient) Page(ctx context.Context, request query.PageRequest) (page query.Page, err error) {
	m := c.mongo
	err = c.call(ctx, CallPage, func() (err error) {
		if request.At > m.last().Time || time.Since(request.At.Wall()) > snapshotWindow {
			return query.ErrSnapshotUnavailable
		}
		collection := m.history[max(m.indexFrom(request.At+1)-1, 0)].data[request.Namespace]
		if len(request.IDs) > 0 {
			collection.Documents = filtered(collection, checkpoint.FilterOf(request.IDs))
			request.Documents = max(request.Documents, len(collection.Documents))
		}
		page, err = cutPage(filtered(collection, request.Filter), request, c.rules.For(request.Namespace).Where)
		return err
	})
	if err == nil && len(request.IDs) == 0 && request.OnBound != nil && (request.BoundFirst || m.opts.Sharded) {
		request.OnBound(page.Cursor)
		err = c.call(ctx, CallPage, func() error { return nil }) // the rows take a call of their own
	}
	if err == nil && !retry.Sleep(ctx, time.Duration(m.rowsTake.Load())) {
		err = ctx.Err()
	}
	if err != nil {
		return query.Page{}, err
	}
	return page, nil
}

// RowsTake makes every page's rows take so long to read.
func (m *Mongo) RowsTake(d time.Duration) { m.rowsTake.Store(int64(d)) }

func cutPage(documents []*Document, request query.PageRequest, where rules.Where) (query.Page, error) {
	if len(request.Cursor) > 0 {
		at, _ := Collection{Documents: documents}.search(bsoncore.Document(request.Cursor).Lookup("after").Int32() + 1)
		documents = documents[at:]
	}
	var page query.Page
	if len(documents) > request.Documents {
		documents = documents[:request.Documents]
		page.Cursor = bsoncore.NewDocumentBuilder().AppendInt32("after", documents[len(documents)-1].ID).Build()
	}
	page.Scanned = len(documents)
	size := 0
	for _, document := range documents {
		if document.SelectedBy(where) {
			row := query.Row{Key: document.key(), Document: document.bson()}
			size += len(row.Document)
			page.Rows = append(page.Rows, row)
		}
	}
	if size > request.MaxBytes && request.Documents > 1 {
		return query.Page{}, query.ErrResultTooLarge
	}
	return page, nil
}
