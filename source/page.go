package source

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/readpref"

	mongoconn "tailrace/internal/conn/mongo"
	"tailrace/internal/fault"
	"tailrace/internal/query"
	"tailrace/internal/rules"
	"tailrace/source/stages"
)

const (
	// pageTimeout is the least; see patience.
	pageTimeout = 10 * time.Second
	// seekTimeout is how long a filter may take to find the end of a page.
	seekTimeout = 250 * time.Millisecond
	// secondaryTimeout is how long a secondary may take to answer a ping.
	secondaryTimeout = 700 * time.Millisecond
)

// pageCursor is the content of query.Page.Cursor: the ids that are still to be read.
type pageCursor struct {
	// After is the last _id of the page before, and zero for the first page.
	After bson.RawValue `bson:"after,omitempty"`
	// Last is the greatest _id as of the first page. A document beyond it has an insert in the stream, so a growing
	// collection does not keep the snapshot going.
	Last bson.RawValue `bson:"last"`
	// Unindexed says that no index helps the request's filter, so the end of each page is found without the filter.
	Unindexed bool `bson:"walks,omitempty"`
}

// Page reads a range of ids as they were at a time. A fatal error concerns only this collection.
func (d *Documents) Page(ctx context.Context, request query.PageRequest) (query.Page, error) {
	client, err := d.mongo.Client()
	if err != nil {
		return query.Page{}, err
	}
	mode, _ := readpref.ModeFromString(d.readPreference)           // zero if none is set
	preference, _ := readpref.New(max(mode, readpref.PrimaryMode)) // only options can be wrong
	reader := pageReader{
		request:    request,
		rules:      d.rulesOf(request.Namespace),
		db:         client.Database(request.Namespace.DB),
		preference: preference,
		sharded:    d.traits.sharded.Load(),
	}
	if request.WithoutMatch {
		reader.rules.Match = ""
	}
	var page query.Page
	err = d.pagePatience.run(ctx, pageTimeout, func(ctx context.Context) (err error) {
		page, err = reader.read(ctx)
		return err
	})
	return page, reader.explain(ctx, err)
}

// pageReader reads one page.
type pageReader struct {
	request    query.PageRequest
	rules      rules.Collection
	db         *mongo.Database
	preference *readpref.ReadPref
	sharded    bool

	cursor pageCursor
}

func (r *pageReader) read(ctx context.Context) (query.Page, error) {
	if err := r.checkSecondary(ctx); err != nil {
		return query.Page{}, err
	}
	if err := r.checkCollation(ctx); err != nil {
		return query.Page{}, err
	}
	if len(r.request.IDs) > 0 {
		return r.readIDs(ctx)
	}
	if err := r.loadCursor(ctx); err != nil {
		return query.Page{}, err
	}
	if r.cursor.Last.IsZero() {
		return query.Page{}, nil // the collection is empty
	}
	rows, end, err := r.readRange(ctx)
	if err != nil {
		return query.Page{}, err
	}
	next, err := r.cursorAfter(end)
	if len(next) == 0 {
		return query.Page{Rows: rows, Scanned: len(rows)}, err
	}
	return query.Page{Rows: rows, Scanned: r.request.Documents, Cursor: next}, err
}

// cursorAfter returns the cursor of the page that follows an _id. It is empty if none does.
func (r *pageReader) cursorAfter(end bson.RawValue) ([]byte, error) {
	if end.IsZero() || end.Equal(r.cursor.Last) {
		return nil, nil
	}
	next := r.cursor
	next.After = end
	return bson.Marshal(next)
}

func (r *pageReader) readIDs(ctx context.Context) (query.Page, error) {
	rows, err := r.readRows(ctx, bson.RawValue{}, append([]bson.D{matchIDs(r.request.IDs)}, r.filterStages()...))
	return query.Page{Rows: rows, Scanned: len(r.request.IDs)}, err
}

// checkSecondary fails quickly if the page must come from a secondary and none answers.
func (r *pageReader) checkSecondary(ctx context.Context) error {
	if r.preference.Mode() != readpref.SecondaryMode {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, secondaryTimeout)
	defer cancel()
	if err := r.db.Client().Ping(ctx, r.preference); err != nil {
		return errors.New("no secondary answers, and snapshot.read_preference asks for one")
	}
	return nil
}

// checkCollation is done at a collection's first page.
func (r *pageReader) checkCollation(ctx context.Context) error {
	if len(r.request.Cursor) > 0 || r.rules.Match == "" {
		return nil
	}
	if r.hasOption(ctx, "options.collation", bson.D{{Key: "$exists", Value: true}}) {
		return fault.Fatalf("%s has a collation, under which its match would select other documents than in the stream",
			r.request.Namespace).Fixf("use where in place of match")
	}
	return nil
}

// loadCursor takes the request's cursor, or starts one if this is the collection's first page.
func (r *pageReader) loadCursor(ctx context.Context) error {
	if len(r.request.Cursor) > 0 {
		return bson.Unmarshal(r.request.Cursor, &r.cursor)
	}
	last, err := r.findID(ctx, stages.NthID(-1))
	r.cursor.Last = last
	return err
}

// readRange returns the page's rows and the _id at which its range ends. That is zero or cursor.Last for the last page.
func (r *pageReader) readRange(ctx context.Context) (rows []query.Row, end bson.RawValue, err error) {
	size := r.request.Documents
	everyDocumentIsARow := len(r.request.Filter) == 0 && r.rules.Where == "" && r.rules.Match == ""
	if everyDocumentIsARow && !r.sharded && !r.request.BoundFirst {
		// One query is enough, as its last row shows the end.
		rows, err = r.readRows(ctx, r.cursor.Last, stages.First(size))
		if errors.Is(err, query.ErrResultTooLarge) {
			// The rows are in order, so those that have arrived make a shorter page.
			r.request.Documents = len(rows)
			err = nil
		}
		if len(rows) == r.request.Documents {
			end = bson.Raw(rows[len(rows)-1].Key).Lookup("_id")
		}
		return rows, end, err
	}

	// The end is found first, and then the whole range is read. Two shards can each have a document with the same
	// _id, and a page that ended between the two would make the next page skip the second.
	end, err = r.findEnd(ctx)
	if err != nil {
		return nil, end, err
	}
	if end.IsZero() {
		end = r.cursor.Last
	}
	if next, err := r.cursorAfter(end); err == nil && r.request.OnBound != nil {
		r.request.OnBound(next)
	}
	rows, err = r.readRows(ctx, end, r.filterStages())
	return rows, end, err
}

func (r *pageReader) filterStages() []bson.D {
	if len(r.request.Filter) == 0 {
		return nil
	}
	return []bson.D{{{Key: "$match", Value: bson.Raw(r.request.Filter)}}}
}

// findEnd returns the _id that is a page's worth of documents on, or zero if fewer are left. It counts only those
// that the filter selects, until that once proves too slow. From then on it counts every document.
func (r *pageReader) findEnd(ctx context.Context) (bson.RawValue, error) {
	remaining := []bson.D{stages.Between(r.cursor.After, r.cursor.Last)}
	lastOfPage := stages.NthID(r.request.Documents)
	if len(r.request.Filter) > 0 && !r.cursor.Unindexed {
		seeking, cancel := context.WithTimeout(ctx, seekTimeout)
		defer cancel()
		end, err := r.findID(seeking, slices.Concat(remaining, r.filterStages(), lastOfPage))
		if !mongo.IsTimeout(err) {
			return end, err
		}
		r.cursor.Unindexed = true
	}
	return r.findID(ctx, slices.Concat(remaining, lastOfPage))
}

// findID returns the _id of a pipeline's only result, or zero if it has none.
func (r *pageReader) findID(ctx context.Context, pipeline []bson.D) (id bson.RawValue, err error) {
	err = r.aggregate(ctx, pipeline, func(result bson.Raw) { id = result.Lookup("_id") })
	return id, err
}

// readRows reads the documents after the cursor and up to end that pass the narrowing stages and the rules.
func (r *pageReader) readRows(ctx context.Context, end bson.RawValue, narrowing []bson.D) ([]query.Row, error) {
	shardKey, err := r.shardKey(ctx)
	if err != nil {
		return nil, err
	}
	selection := slices.Concat([]bson.D{stages.Between(r.cursor.After, end)}, narrowing)
	return rowQuery{page: r, shardKey: shardKey, selection: selection}.read(ctx, r.rules)
}

// aggregate runs a pipeline on the collection as it was at the request's time. visit may keep its results.
func (r *pageReader) aggregate(ctx context.Context, pipeline []bson.D, visit func(bson.Raw)) error {
	asOf := bson.D{{Key: "level", Value: "snapshot"}, {Key: "atClusterTime", Value: timestamp(r.request.At)}}
	command := bson.D{
		{Key: "aggregate", Value: r.request.Namespace.Collection},
		{Key: "pipeline", Value: pipeline},
		{Key: "cursor", Value: bson.D{{Key: "batchSize", Value: r.request.Documents + 1}}},
		{Key: "readConcern", Value: asOf},
	}
	results, err := r.db.RunCommandCursor(ctx, command, options.RunCmd().SetReadPreference(r.preference))
	if err != nil {
		return err
	}
	return visitUpTo(ctx, results, byteLimit(r.request.Documents, r.request.MaxBytes), visit)
}

// shardKey returns the paths of the collection's shard key, if it has one.
func (r *pageReader) shardKey(ctx context.Context) ([]string, error) {
	if !r.sharded {
		return nil, nil
	}
	ns := r.request.Namespace
	paths, err := shardKey(ctx, r.db.Client(), ns)
	if mongoconn.Denied(err) && r.rules.Key == rules.WholeKey {
		return nil, fault.Fatalf("the keys of %s need its shard key, which the MongoDB user may not read", ns).
			Fixf(`grant it {role: "read", db: "config"}`)
	}
	return paths, ignoreRefusal(err)
}

// explain makes an error safe to log, and fatal if reading the page again cannot help.
func (r *pageReader) explain(ctx context.Context, err error) error {
	if err == nil || fault.IsFatal(err) || errors.Is(err, query.ErrResultTooLarge) {
		return err
	}
	ns := r.request.Namespace
	code := mongoconn.Code(err)
	switch {
	case code == codeSnapshotUnavailable && r.hasOption(ctx, "options.capped", bson.D{{Key: "$eq", Value: true}}):
		return fault.Fatalf("this MongoDB cannot read the capped collection %s as of a time", ns).
			Fixf("upgrade it to 8.0 or later")
	case code == codeSnapshotTooOld:
		return fmt.Errorf("%w: it keeps past states for minSnapshotHistoryWindowInSeconds, "+
			"which is 300 by default and must exceed the pipeline's lag by 30", query.ErrSnapshotUnavailable)
	case isTimeUnreadable(err):
		return query.ErrSnapshotUnavailable
	case mongoconn.Denied(err):
		return denied(ns)
	case isBadExpression(err) && r.filterIsAtFault(ctx, code):
		return fault.Fatalf("MongoDB cannot evaluate the snapshot's filter on %s: %v", ns, mongoconn.Explain(err)).
			Fixf("try it with find() in mongosh, which shows the cause")
	}
	return mongoconn.Explain(err)
}

// filterIsAtFault reports whether the request has a filter, and that alone brings an error back.
func (r *pageReader) filterIsAtFault(ctx context.Context, code int) bool {
	if len(r.request.Filter) == 0 {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, pageTimeout)
	defer cancel()
	remaining := []bson.D{stages.Between(r.cursor.After, r.cursor.Last)}
	_, err := r.findID(ctx, slices.Concat(remaining, r.filterStages(), stages.NthID(r.request.Documents)))
	return mongoconn.Code(err) == code
}

// hasOption reports whether one of the collection's options is known to pass a test.
func (r *pageReader) hasOption(ctx context.Context, option string, test bson.D) bool {
	ctx, cancel := context.WithTimeout(ctx, commandTimeout)
	defer cancel()
	filter := bson.D{{Key: "name", Value: r.request.Namespace.Collection}, {Key: option, Value: test}}
	matches, _ := r.db.ListCollectionSpecifications(ctx, filter) // after an error it is not known
	return len(matches) > 0
}
