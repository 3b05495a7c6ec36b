package e2e

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"tailrace/internal/config"
	"tailrace/internal/ops"
	"tailrace/internal/sensitive"
	"tailrace/pipeline/redact/redacttest"
	"tailrace/test/testenv"
)

func (w *world) check(args ...string) ops.Report {
	w.Helper()
	var report ops.Report
	text := w.output(append([]string{"check", "--json"}, args...)...)
	w.must(json.Unmarshal([]byte(strings.ReplaceAll(text, w.db.Name(), "DB")), &report))
	// Those about the test's own small servers.
	report.Warnings = slices.DeleteFunc(report.Warnings, func(text string) bool {
		return strings.Contains(text, "of one member") ||
			strings.Contains(text, "oplog") ||
			strings.Contains(text, "one replica")
	})
	return report
}

func TestCheckWarnsOfRulesThatSurprise(t *testing.T) {
	w := newWorldWith(t, testenv.MongoOptions{Auth: true})
	w.must(w.mongo.CreateUser(t.Context(), "reader", "reader", testenv.Role{Role: "read", DB: w.db.Name()}))
	w.keys["redaction.key"] = redacttest.Key
	w.keys["source.uri"] = testenv.MongoURI("reader:reader", w.mongo.Address)
	w.useStore(config.StoreFile)
	w.file = `collection = [
  {name = "DB.sessions", keys_only = true},
  {name = "DB.tokens", keys_only = true, hash = ["_id"]},
  {name = "DB.numbered", keys_only = true},
  {name = "DB.swallows", match = '{"fullDocument.status": "paid"}'},
  {name = "DB.passes", match = '{"$or": [{"fullDocument.status": "paid"}, {"operationType": "delete"}]}'},
  {name = "DB.meant", match = '{"fullDocument.status": "paid"}', operations = ["insert"]},
  {name = "DB.copied", where = {a = 1}, operations = ["insert"], full_document = "updateLookup"},
  {name = "DB.keyed", key = "document_key", operations = ["insert", "delete"]},
]`
	for _, collection := range []string{"sessions", "tokens", "swallows", "passes", "meant", "copied", "keyed"} {
		w.put(collection, bson.M{"_id": secret})
	}
	w.insert("numbered", 1)
	got := w.check().Warnings
	if len(got) != 4 {
		t.Fatalf("got %q", got)
	}
	testenv.Contains(t, got[0], "the match of DB.swallows swallows every delete")
	testenv.Contains(t, got[1], "DB.copied has where beside")
	testenv.Contains(t, got[2], "DB.keyed has key", "can swallow a change of its shard key")
	testenv.Contains(t, got[3], "DB.sessions has keys_only and string ids", `hash = ["_id"]`)

	w.file = `collection = [{name = "DB.orders", match = '{"a": {"$gtt": 1}}'}]`
	w.spawn(w.command("check")).exits(1, "error: MongoDB refuses", "$gtt")
}

func TestCheckSampleShowsWhatWouldBePublished(t *testing.T) {
	w := newWorld(t)
	w.keys["redaction.key"] = redacttest.Key
	w.file = `[[collection]]
name = "DB.users"
where = {live = true}
drop = ["ssn", "profile.SSN"]
mask = ["cards.number"]
hash = ["email", "mail"]`
	for _, doc := range []string{
		`{'_id': 1, 'live': true, 'passwordHash': 'x', 'shipping': 'y', 'profile': {'ssn': 1}}`,
		`{'_id': 2, 'live': true, 'ssn': 'SECRET', 'cards': [{'number': 1}], 'email': 'a'}`, `{'_id': 3}`,
	} {
		w.put("users", w.parse(doc))
	}
	wire := w.tap()
	report := w.check("--sample", "1")
	want := `{"operationType":"insert",` +
		`"fullDocument":{"_id":2,"live":true,"cards":[{"number":"***"}],"email":"` + redacttest.Hash("a") + `"},` +
		`"ns":{"db":"DB","coll":"users"},"documentKey":{"_id":2}}`
	if got := report.Samples[0].Events; len(got) != 1 || string(got[0]) != want {
		t.Errorf("got %s", got)
	}
	if diff := cmp.Diff([]string{
		`DB.users: "passwordHash" looks sensitive, and is published as it is; it may be a secret: ` + sensitive.Advice,
		`DB.users: "profile.ssn" looks sensitive, and is published as it is; it may be personal data: ` +
			sensitive.Advice,
		`DB.users: hash "mail" matched nothing in 2 documents; check its spelling and letter case`,
		`DB.users: drop "profile.SSN" matched nothing in 2 documents; check its spelling and letter case`,
	}, report.Warnings); diff != "" {
		t.Error(diff)
	}
	w.wantHidden("what MongoDB sent", wire.Recorded(), secret)
	if w.record().Version != 0 || w.sequence() != 0 {
		t.Error("check changed something")
	}
}

func TestCheckExplainGivesAPipelineThatRuns(t *testing.T) {
	w := newWorld(t)
	w.file = `[[collection]]
name = "DB.users"
drop = ["ssn", "cards.0"]
mask = ["pin"]
ignore_updates_to = ["seen"]`
	explanation := w.check("--explain").Explanation
	if diff := cmp.Diff([]ops.Enforcement{
		{Collection: "DB.users", Rule: "ignore_updates_to seen", Where: "MongoDB"},
		{
			Collection: "DB.users", Rule: "full_document updateLookup",
			Where: "the sidecar's own queries, which MongoDB redacts as it does the stream",
		},
		{Collection: "DB.users", Rule: "mask pin", Where: "the sidecar; the value reaches it"},
		{Collection: "DB.users", Rule: "drop ssn", Where: "MongoDB, and again in the sidecar"},
		{
			Collection: "DB.users", Rule: "drop cards.0",
			Where: "the sidecar, as the number may be a position; the value can reach it",
		},
	}, explanation.Rules); diff != "" {
		t.Error(diff)
	}
	stages := make([]bson.D, len(explanation.Pipeline))
	for i, stage := range explanation.Pipeline {
		text := strings.ReplaceAll(string(stage), `"DB"`, `"`+w.db.Name()+`"`)
		w.must(bson.UnmarshalExtJSON([]byte(text), false, &stages[i]))
	}
	w.create("users", options.CreateCollection()) // or its creation would be the first event
	cursor, err := w.db.Collection("users").Aggregate(t.Context(), stages)
	w.must(err)
	defer cursor.Close(t.Context())
	w.put("users", w.parse(`{'_id': 1, 'ssn': 'SECRET'}`))
	if !cursor.Next(t.Context()) || (change{}).absorb(w, cursor.Current).json("fullDocument") != `{"_id":1}` {
		t.Errorf("the pipeline gave %s, %v", cursor.Current, cursor.Err())
	}
	testenv.Contains(t, w.output("check", "--explain"), `{"$changeStreamSplitLargeEvent":{}}`, "Enforced in")
}

func TestCheckWarnsOfARestoreThatWouldLeaveNoTrace(t *testing.T) {
	w := newWorld(t)
	w.copy("orders")
	for store, want := range map[config.Store]bool{config.StoreMongoDB: false, config.StoreNATS: true} {
		w.useStore(store)
		if got := w.output("check"); strings.Contains(got, "after any restore") != want {
			t.Errorf("with the %s store: %s", store, got)
		}
	}
}
