package e2e

import (
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
)

func TestImageModesPerCollection(t *testing.T) {
	w := newWorld(t).verbatim()
	w.file = `collection = [
  {name = "DB.audit", full_document = "required", full_document_before_change = "required"},
  {name = "DB.orders", full_document = "updateLookup", drop = ["ssn"]},
  {name = "DB.deltas"},
]`
	wire := w.tap()
	for _, collection := range []string{"audit", "orders", "deltas"} {
		w.createWithImages(collection)
		w.put(collection, w.parse(`{'_id': 1, 'n': 1}`))
	}
	w.put("orders", w.parse(`{'_id': 2}`))
	w.update("orders", 1, w.parse(`{'$set': {'ssn': 'SECRET'}}`))
	w.start().stop()
	for _, collection := range []string{"audit", "orders", "deltas", "audit", "orders"} {
		w.update(collection, 1, w.parse(`{'$inc': {'n': 1}}`))
	}
	w.update("orders", 2, w.parse(`{'$inc': {'n': 1}}`))
	w.remove("orders", 2)
	w.start()
	w.wantEvents("fullDocument fullDocumentBeforeChange",
		`update {'_id':1,'n':2} {'_id':1,'n':1}`, `update {'_id':1,'n':3}`, `update`,
		`update {'_id':1,'n':3} {'_id':1,'n':2}`, `update {'_id':1,'n':3}`, `update null`, `delete`)
	w.wantHidden("what MongoDB sent", wire.Recorded(), secret)
}

func TestLookupsComeInBatchesOfBoundedSize(t *testing.T) {
	w := newWorld(t).verbatim()
	w.file = `collection = [
  {name = "DB.audit", full_document = "required"},
  {name = "DB.orders", full_document = "updateLookup"},
]`
	const small, large = 2000, 6
	w.insert("orders", small)
	for range large {
		w.put("orders", bson.M{"text": megabytes(3, "a")})
	}
	wire := w.tap()
	w.start().stop()
	_, err := w.db.Collection("orders").UpdateMany(t.Context(), bson.M{}, bson.M{"$set": bson.M{"seen": true}})
	w.must(err)
	w.start()
	w.awaitSequence(small + large)
	for _, c := range w.published() {
		doc := c["fullDocument"].Document()
		if !doc.Lookup("_id").Equal(c["documentKey"].Document().Lookup("_id")) || !doc.Lookup("seen").Boolean() {
			t.Fatalf("%s has the wrong document", c.line())
		}
	}
	if queries := strings.Count(string(wire.Recorded()), "firstBatch"); queries > 100 {
		t.Errorf("it took %d queries", queries)
	}
}

// eachLookup runs a test with the cursor's lookups, and with the sidecar's.
func eachLookup(t *testing.T, entries string, test func(*world)) {
	t.Helper()
	t.Parallel()
	const needsImages = `, {name = "DB.audit", full_document = "required"}`
	for name, other := range map[string]string{"cursor": "", "sidecar": needsImages} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t).verbatim()
			w.keys["source.full_document"] = "updateLookup"
			w.file = "collection = [" + entries + other + "]"
			test(w)
		})
	}
}

func TestALookupNeverReadsAnotherCollectionOfTheSameName(t *testing.T) {
	eachLookup(t, `{name = "DB.orders"}, {name = "DB.private", drop = ["ssn"]}`, func(w *world) {
		w.put("orders", bson.M{"_id": 1})
		w.put("private", bson.M{"_id": 1, "ssn": secret})
		w.start().stop()
		w.update("orders", 1, w.parse(`{'$inc': {'n': 1}}`))
		w.rename("private", "orders")
		w.launch().exits(1, "weaker")
		if got := w.published(); len(got) != 1 || got[0].json("fullDocument") != "null" {
			w.Errorf("got %v with %s", lines(got), got[0].json("fullDocument"))
		}
	})
}

func TestALookupIgnoresTheCollectionsCollation(t *testing.T) {
	eachLookup(t, `{name = "DB.users", where = {region = "eu"}, keep = ["name", "region"]}`, func(w *world) {
		w.create("users", options.CreateCollection().SetCollation(&options.Collation{Locale: "en", Strength: 2}))
		w.put("users", w.parse(`{'_id': 'a', 'region': 'eu', 'NAME': 'SECRET'}`))
		w.put("users", w.parse(`{'_id': 'b', 'region': 'eu'}`))
		wire := w.tap()
		w.start()
		w.update("users", "a", w.parse(`{'$set': {'name': 1}}`))
		w.update("users", "b", w.parse(`{'$set': {'region': 'EU'}}`))
		w.wantEvents("fullDocument", "update {'_id':'a','region':'eu','name':1}", "leave")
		w.wantHidden("what MongoDB sent", wire.Recorded(), secret)
	})
}

func TestALookupAfterARenameDoesNotTakeDocumentsForDeleted(t *testing.T) {
	eachLookup(t, `{name = "DB.*", where = {region = ["eu", "uk"]}}`, func(w *world) {
		for id := range 3 {
			w.put("old", bson.M{"_id": id, "region": "eu"})
		}
		w.start().stop()
		for id, change := range []string{`{'n': 1}`, `{'region': 'uk'}`, `{'region': 'us'}`} {
			w.update("old", id, w.parse(`{'$set': `+change+`}`))
		}
		w.rename("old", "new")
		w.start()
		w.wantEvents("documentKey _tailrace",
			"update {'_id':0}", "update {'_id':1}", "leave {'_id':2}", "rename", "rename", "gap")
	})
}

func TestImageModes(t *testing.T) {
	t.Parallel()
	const first, second, third = `{"_id":1,"n":1}`, `{"_id":1,"n":2}`, `{"_id":1,"n":3}`
	type images struct{ After, Before, Missing string }
	for _, c := range []struct {
		after, before string
		kept, plain   images
	}{
		{"off", "off", images{}, images{}},
		{"updateLookup", "off", images{After: third}, images{After: third}},
		{"whenAvailable", "whenAvailable", images{second, first, ""}, images{"null", "null", "true"}},
		{"required", "off", images{second, "", ""}, images{"null", "", "true"}},
		{"off", "required", images{"", first, ""}, images{"", "null", "true"}},
	} {
		t.Run(c.after+" "+c.before, func(t *testing.T) {
			w := newWorld(t)
			w.useImages(c.after, c.before)
			w.createWithImages("kept")
			w.start().stop()
			for _, collection := range []string{"kept", "plain"} {
				w.put(collection, bson.D{{Key: "_id", Value: 1}, {Key: "n", Value: 1}})
				w.update(collection, 1, bson.M{"$inc": bson.M{"n": 1}})
				w.update(collection, 1, bson.M{"$inc": bson.M{"n": 1}})
			}
			w.setImages("plain", true)
			w.start()
			w.awaitSequence(6)
			for i, want := range map[int]images{0: {After: first}, 1: c.kept, 4: c.plain} {
				e := w.published()[i]
				got := images{e.json("fullDocument"), e.json("fullDocumentBeforeChange"), e.json("imageMissing")}
				if got != want {
					t.Errorf("event %d: got %+v, want %+v", i, got, want)
				}
			}
		})
	}
}
