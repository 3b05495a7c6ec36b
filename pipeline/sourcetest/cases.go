package sourcetest

import (
	"bytes"
	"errors"
	"fmt"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"tailrace/checkpoint"
	"tailrace/internal/event"
	"tailrace/internal/query"
	"tailrace/internal/rules"
	"tailrace/test/testenv"
)

func eventsInOrder(d *database) {
	d.write(event.Insert, 1, "eu")
	unwatched := event.Namespace{DB: d.name + "other", Collection: "orders"}
	testenv.Must(d, d.server.Write(Write{Op: event.Insert, Namespace: unwatched, ID: 9}))
	testenv.Must(d, d.server.Write(
		Write{Op: event.Insert, Namespace: d.orders, ID: 3, Region: "us"},
		Write{Op: event.Replace, Namespace: d.orders, ID: 1, Region: "uk"},
	))
	d.write(event.Delete, 3, "")

	events := d.read(d.start, 4)
	d.want([]string{"insert 1 eu", "insert 3 us", "replace 1 uk", "delete 3 "}, describe(events))
	for i := 1; i < len(events); i++ {
		before, after := d.position(events[i-1]), d.position(events[i])
		if inTransaction := i == 2; before.Compare(after) >= 0 || (before.Time == after.Time) != inTransaction {
			d.Errorf("the event %d is at %s, after one at %s", i, after.Time.Hex(), before.Time.Hex())
		}
	}
	again := d.read(d.position(events[2]).Time, 1)
	if d.position(again[0]) != d.position(events[1]) {
		d.Error("reading from a transaction's time does not start with its first event, at the same position")
	}
}

func fragments(d *database) {
	d.watch(rules.Entry{After: event.ImageRequired})
	testenv.Must(d, d.server.KeepImages(d.orders))
	testenv.Must(d, d.server.Write(Write{Op: event.Update, Namespace: d.orders, Region: "eu", Large: true}))
	first := d.read(d.start, 1)[0]
	total, _ := first.Lookup("splitEvent", "of").AsInt64OK()
	var names []string
	for i, fragment := range d.read(d.start, int(total)) {
		if number := fragment.Lookup("splitEvent", "fragment").AsInt64(); number != int64(i+1) {
			d.Errorf("the fragment %d has the number %d", i+1, number)
		}
		elements, err := fragment.Elements()
		testenv.Must(d, err)
		for _, element := range elements {
			names = append(names, element.Key())
		}
	}
	if total < 2 || !slices.Contains(names, "fullDocument") || !slices.Contains(names, "updateDescription") {
		d.Errorf("%d fragments have %v", total, names)
	}
	// Without its document it does not split.
	d.watch(rules.Entry{})
	if whole := d.read(d.start, 1)[0]; d.position(whole) != d.position(first) {
		d.Error("the event has another position when it is whole")
	}
}

func noLookups(d *database) {
	d.write(event.Update, 0, "us")
	d.want([]string{"update 0 "}, describe(d.read(d.start, 1)))
}

func where(d *database) {
	d.watch(d.onlyEU())
	d.write(event.Insert, 1, "eu")
	d.write(event.Update, 0, "us")
	d.write(event.Delete, 1, "")
	var got []string
	for _, e := range d.read(d.start, 3) {
		got = append(got, e.Lookup(event.JudgementField).String())
	}
	d.want([]string{`{"after": true,"touched": false}`, `{"touched": true}`, `{"touched": false}`}, got)
}

func pages(d *database) {
	d.watch(d.onlyEU())
	for id, region := range []string{"eu", "us", "eu", "eu"} {
		d.write(event.Insert, int32(id+1), region)
	}
	request := query.PageRequest{Namespace: d.orders, At: d.now() - 1, Documents: 2, MaxBytes: 1 << 20}
	d.write(event.Delete, 3, "")
	d.write(event.Update, 2, "eu")

	for _, request.BoundFirst = range []bool{false, true} {
		var got []string
		for more := true; more; more = len(request.Cursor) > 0 {
			bound := []byte("none")
			request.OnBound = func(cursor []byte) { bound = cursor }
			page, err := d.source.Documents.Page(d.Context(), request)
			testenv.Must(d, err)
			for _, row := range page.Rows {
				id, region := bson.Raw(row.Key).Lookup("_id").Int32(), bson.Raw(row.Document).Lookup("region")
				got = append(got, fmt.Sprint(id, " ", region.StringValue()))
			}
			if request.BoundFirst && !bytes.Equal(bound, page.Cursor) {
				d.Errorf("the bound is %q, and the cursor %q", bound, page.Cursor)
			}
			request.Cursor = page.Cursor
		}
		d.want([]string{"0 eu", "1 eu", "3 eu", "4 eu"}, got)
	}

	request.IDs = []bsoncore.Value{id(2), id(3), id(7)}
	request.Documents = len(request.IDs)
	page, err := d.source.Documents.Page(d.Context(), request)
	if err != nil || len(page.Rows) != 1 || len(page.Cursor) > 0 || !bytes.Equal(page.Rows[0].Key, key(3)) {
		d.Errorf("a page of three ids is %v (%v)", page, err)
	}
	request.Filter = checkpoint.FilterOf([]bsoncore.Value{id(1)})
	if page, err := d.source.Documents.Page(d.Context(), request); err != nil || len(page.Rows) > 0 {
		d.Errorf("under a filter that has none of them, it is %v (%v)", page, err)
	}
	if n, err := d.source.Documents.Count(d.Context(), d.orders, nil); n != 4 || err != nil {
		d.Errorf("the count is %d (%v)", n, err)
	}
}

func lookups(d *database) {
	d.write(event.Insert, 1, "us")
	at := d.position(d.read(d.start, 1)[0])
	lookup := query.Lookup{
		Namespace:  d.orders,
		Collection: at.Token.Collection(),
		Keys:       [][]byte{key(1), key(7)},
		NotBefore:  at.Time,
		MaxBytes:   1 << 20,
	}
	answer, err := d.source.Documents.Lookup(d.Context(), lookup)
	if err != nil || len(answer.Found) != 1 || answer.At < at.Time || answer.UnknownCollection {
		d.Fatalf("got %+v, %v", answer, err)
	}
	found := answer.Found[0]
	if !found.ID.Equal(id(1)) || bson.Raw(found.Document).Lookup("region").StringValue() != "us" {
		d.Errorf("found %+v", found)
	}
	testenv.Must(d, d.server.Rename(d.orders, event.Namespace{DB: d.name, Collection: "archive"}))
	renamedBy := d.now() - 1
	d.write(event.Insert, 1, "uk")
	answer, err = d.source.Documents.Lookup(d.Context(), lookup)
	if len(answer.Found) > 0 || !answer.UnknownCollection || answer.At < renamedBy || err != nil {
		d.Errorf("after a rename: %+v, %v", answer, err)
	}
}

func catalog(d *database) {
	patterns := rules.PatternsOf([]string{d.name + ".o*", d.name + ".absent", d.name + ".x*"})
	names, err := d.source.Catalog.ListNamespaces(d.Context(), patterns)
	want := []event.Namespace{{DB: d.name, Collection: "absent"}, d.orders}
	if err != nil || !slices.Equal(names, want) {
		d.Errorf("got %v, %v", names, err)
	}
	testenv.Must(d, d.source.Preflight.Probe(d.Context()))
	testenv.Must(d, d.source.Preflight.RequireImages(d.Context()))
}

func history(d *database) {
	ctx, oplog := d.Context(), d.source.Oplog
	outOfScope := event.Namespace{DB: d.name + "other", Collection: "orders"}
	testenv.Must(d, d.server.Write(Write{Op: event.Insert, Namespace: outOfScope}))
	earlier := d.now() - 1
	d.write(event.Insert, 1, "eu")
	at := d.position(d.read(d.start, 1)[0]).Time
	covered, errCovered := oplog.OplogCovers(ctx, at)
	hasEvent, errEvent := oplog.HasEventAt(ctx, at)
	hasEarlier, errEarlier := oplog.HasEventAt(ctx, earlier)
	if err := errors.Join(errCovered, errEvent, errEarlier); err != nil || !covered || !hasEvent || hasEarlier {
		d.Fatalf("covered %t, an event there %t, one out of scope %t: %v", covered, hasEvent, hasEarlier, err)
	}

	testenv.Must(d, d.server.RollOplog())
	covered, errCovered = oplog.OplogCovers(ctx, at)
	oldest, errOldest := oplog.Oldest(ctx, at)
	coversOldest, err := oplog.OplogCovers(ctx, oldest)
	if err := errors.Join(errCovered, errOldest, err); err != nil || covered || oldest <= at || !coversOldest {
		d.Errorf("after the roll: covered %t, oldest %s, covered %t: %v", covered, oldest.Hex(), coversOldest, err)
	}
	_, errEvent = oplog.HasEventAt(ctx, at)
	errRead := d.source.Stream.Read(ctx, at, func(event.Batch) error { return nil })
	if !errors.Is(errEvent, query.ErrHistoryLost) || !errors.Is(errRead, query.ErrHistoryLost) {
		d.Errorf("after the roll, looking for the event gave %v, and reading %v", errEvent, errRead)
	}
}
