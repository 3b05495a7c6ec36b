package transform

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"tailrace/internal/event"
	"tailrace/internal/fault"
	"tailrace/internal/query"
	"tailrace/internal/rawbson"
	"tailrace/internal/rules"
	"tailrace/test/testenv"
)

// documents finds every key, and fails a lookup of more than most.
type documents struct {
	Documents

	most    int
	lookups []int
}

func (d *documents) Lookup(_ context.Context, lookup query.Lookup) (answer query.Answer, _ error) {
	d.lookups = append(d.lookups, len(lookup.Keys))
	if len(lookup.Keys) > d.most {
		return answer, query.ErrResultTooLarge
	}
	for _, key := range lookup.Keys {
		id := bsoncore.Document(key).Lookup("_id")
		document := bsoncore.NewDocumentBuilder().AppendValue("_id", id).AppendString("ssn", "secret").Build()
		answer.Found = append(answer.Found, query.Found{ID: id, Document: document})
	}
	return answer, nil
}

// optionsOf watches shop.users, whose ssn is dropped, and shop.audit, which has exact images.
func optionsOf(from event.Time, documents Documents) Options {
	users, audit := rules.PatternOf("shop.users"), rules.PatternOf("shop.audit")
	set, _ := rules.New(rules.Options{
		Watch: []rules.Pattern{users, audit},
		Entries: []rules.Entry{
			{Pattern: users, Redaction: rules.NewRedaction([]rules.Path{"ssn"}, nil, nil, nil, false)},
			{Pattern: audit, After: event.ImageRequired},
		},
		After:  event.ImageLookup,
		Before: event.ImageOff,
	})
	return Options{Rules: set, Documents: documents, From: event.Position{Time: from}}
}

// batchOf makes an event at the times 1, 2 and so on of each text: an operation, a collection, and the document's id or
// the new name.
func batchOf(t *testing.T, texts ...string) event.Batch {
	t.Helper()
	var batch event.Batch
	for i, text := range texts {
		words := strings.Fields(text)
		rest := fmt.Sprintf(`"documentKey": {"_id": %s}`, words[2])
		if words[0] == "rename" {
			rest = fmt.Sprintf(`"to": {"db": "shop", "coll": %q}`, words[2])
		}
		const form = `{"_id": {"_data": "82%s04"}, "operationType": %q, "ns": {"db": "shop", "coll": %q}, %s}`
		var raw bson.Raw
		text = fmt.Sprintf(form, event.Time(i+1).Hex(), words[0], words[1], rest)
		testenv.Must(t, bson.UnmarshalExtJSON([]byte(text), false, &raw))
		batch.Events = append(batch.Events, raw)
	}
	return batch
}

// results describes each: its time, and if it is published, its looked-up document and its gaps.
func results(t *testing.T, opts Options, batch event.Batch) (texts []string, err error) {
	t.Helper()
	describe := func(r *Result) string {
		words := []string{fmt.Sprint(uint64(r.Change.Position.Time))}
		if !r.Publish {
			words = append(words, "left out")
		}
		if _, document, _ := rawbson.Cut(r.Change.Fields, "fullDocument"); document.Type != 0 {
			words = append(words, document.String())
		}
		for _, gap := range r.Gaps {
			words = append(words, string(gap.Reason), "in", gap.Namespace.String())
		}
		return strings.Join(words, " ")
	}
	transformer := New(opts)
	err = NewResolver(opts).Batch(t.Context(), batch, func(round Round) error {
		return transformer.Apply(t.Context(), round, func(r *Result) error {
			texts = append(texts, describe(r))
			return nil
		})
	})
	return texts, err
}

func TestEveryEventHasAResultInOrder(t *testing.T) {
	source := &documents{most: 10}
	got, err := results(t, optionsOf(2, source), batchOf(t,
		"update users 1", "update users 2", "delete users 3", "update stock 4", "update audit 5", "update users 2",
		"rename stock audit"))
	want := []string{
		"1 left out", `2 {"_id": {"$numberInt":"2"}}`, "3", "4 left out", "5 image_missing in shop.audit",
		`6 {"_id": {"$numberInt":"2"}}`, "7 collection_replaced in shop.audit",
	}
	if err != nil || !slices.Equal(got, want) || !slices.Equal(source.lookups, []int{1}) {
		t.Errorf("got %q (%v) after lookups of %v keys", got, err, source.lookups)
	}
}

func TestALookupThatIsTooLargeIsHalved(t *testing.T) {
	source := &documents{most: 2}
	batch := batchOf(t, "update users 1", "update users 2", "update users 3", "update users 4")
	got, err := results(t, optionsOf(0, source), batch)
	if err != nil || len(got) != 4 || !slices.Equal(source.lookups, []int{4, 2, 2}) {
		t.Errorf("got %q (%v) after lookups of %v keys", got, err, source.lookups)
	}
}

// distant takes a second for each lookup.
type distant struct{ Documents }

func (distant) Lookup(ctx context.Context, lookup query.Lookup) (query.Answer, error) {
	time.Sleep(time.Second)
	return (&documents{most: 1}).Lookup(ctx, lookup)
}

func TestSmallDocumentsAreLookedUpInFourCollectionsAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		opts := optionsOf(0, distant{})
		opts.Rules, _ = rules.New(rules.Options{
			Watch: []rules.Pattern{rules.PatternOf("shop.*")}, After: event.ImageLookup, Before: event.ImageOff,
		})
		var updates []string
		for n := range 8 {
			updates = append(updates, fmt.Sprintf("update c%d 1", n))
		}
		resolver := NewResolver(opts)
		// The first round shows that they are small.
		for _, want := range []time.Duration{8 * time.Second, 2 * time.Second} {
			started := time.Now()
			testenv.Must(t, resolver.Batch(t.Context(), batchOf(t, updates...), func(Round) error { return nil }))
			if took := time.Since(started); took != want {
				t.Errorf("a round takes %s, want %s", took, want)
			}
		}
	})
}

func TestARoundReachesOnlyAsFarAsItsLastEvent(t *testing.T) {
	batch := batchOf(t, "update users 1", "update users 2", "update users 1", "update users 3", "insert users 4")
	batch.Reached = 9
	source := &documents{most: 2}
	resolver := NewResolver(optionsOf(0, source))
	resolver.sizer.limit = 2
	var reached []event.Time
	testenv.Must(t, resolver.Batch(t.Context(), batch, func(round Round) error {
		reached = append(reached, round.Reached)
		return nil
	}))
	if !slices.Equal(reached, []event.Time{3, 9}) || !slices.Equal(source.lookups, []int{2, 1}) {
		t.Errorf("the rounds reach %v after lookups of %v keys", reached, source.lookups)
	}
}

func TestAFailedLookupLetsNoRoundPassItsEvent(t *testing.T) {
	batch := batchOf(t, "insert users 1", "update users 2", "insert users 3")
	batch.Reached = 9
	var reached []event.Time
	err := NewResolver(optionsOf(0, &documents{})).Batch(t.Context(), batch, func(round Round) error {
		reached = append(reached, round.Reached)
		return nil
	})
	if err == nil || !slices.Equal(reached, []event.Time{1}) {
		t.Errorf("the rounds reach %v, and then %v", reached, err)
	}
}

func TestLookupsGoByTheSizeOfTheLast(t *testing.T) {
	for _, c := range []struct{ limit, keys, bytesEach, want int }{
		{limit: 16, keys: 16, bytesEach: 1000, want: 64},
		{limit: 4096, keys: 4096, bytesEach: 1023, want: 6144},
		{limit: 4096, keys: 4096, bytesEach: 0, want: 10_000},
		{limit: 4096, keys: 1, bytesEach: 1000, want: 4096},
		{limit: 4096, keys: 1, bytesEach: 16 << 20, want: 1},
	} {
		sizer := newLookupSizer(false)
		sizer.limit = c.limit
		if sizer.observe(c.keys, c.keys*c.bytesEach); sizer.limit != c.want {
			t.Errorf("%+v: got %d", c, sizer.limit)
		}
	}
}

func TestNothingIsLookedUpAfterARenameToWeakerRules(t *testing.T) {
	source := &documents{most: 10}
	batch := batchOf(t, "update users 1", "rename users audit", "update users 2")
	if _, err := results(t, optionsOf(0, source), batch); err == nil || !slices.Equal(source.lookups, []int{1}) {
		t.Errorf("got %v after lookups of %v keys", err, source.lookups)
	}
}

func TestTheEventsBeforeOneThatFailsAreEmitted(t *testing.T) {
	batch := batchOf(t, "update users 1", "rename users audit", "insert audit 1")
	got, err := results(t, optionsOf(0, &documents{most: 10}), batch)
	if !fault.IsFatal(err) || len(got) != 1 {
		t.Errorf("got %q, and then %v", got, err)
	}
}

func TestWhatWhereMakesOfAChange(t *testing.T) {
	for _, c := range []struct {
		op            event.Op
		before, after verdict
		touched       bool
		want          outcome
	}{
		{event.Insert, noDocument, inside, false, publish},
		{event.Insert, noDocument, outside, false, discard},
		{event.Update, noDocument, inside, false, publish},
		{event.Update, outside, inside, true, publish},
		{event.Update, noDocument, outside, true, leave},
		{event.Update, inside, noDocument, true, leave},
		{event.Update, outside, outside, true, discard},
		{event.Update, noDocument, outside, false, discard},
		// In these two, a later change has moved the document before it was looked up.
		{event.Update, inside, outside, false, publishWithoutDocument},
		{event.Update, outside, inside, false, discard},
		{event.Delete, noDocument, noDocument, false, publish},
		{event.Delete, outside, noDocument, false, discard},
	} {
		if got := outcomeOf(c.op, c.after, c.before, c.touched); got != c.want {
			t.Errorf("%+v: got %d", c, got)
		}
	}
}
