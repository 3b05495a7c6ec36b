package trigger

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"tailrace/internal/event"
	"tailrace/internal/message"
	"tailrace/internal/queue"
	"tailrace/test/testenv"
)

func messageOf(op, fields string) message.Message {
	body := strings.ReplaceAll(`{'operationType': '`+op+`'`+fields+`}`, "'", `"`)
	return message.Message{ID: event.TimeAt(time.Unix(2000, 0)).Hex(), Op: event.Op(op), Body: []byte(body)}
}

func TestConditions(t *testing.T) {
	const order = `, 'fullDocument': {'total': {'$numberLong': '20'}, 'at': {'$date': '2026-01-02T00:00:00Z'}, ` +
		`'by': {'$oid': 'ab'}, 'items': [{'qty': 1}], 'a': {'b': 1}}`
	updated := func(fields string) string {
		return `, 'updateDescription': {'updatedFields': {` + fields + `}, 'removedFields': ['gone']}`
	}
	for _, c := range []struct{ when, op, fields, want string }{
		{`after.total > 10 && after.total == 20.0 && after.by == "ab"`, "insert", order, "true"},
		{`after.at > date("2026-01-01") && after.at.Year() == 2026`, "insert", order, "true"},
		{`any(after.items, .qty >= 1) && after.items[0].qty == 1 && after?.items[5] == nil`, "insert", order, "true"},
		{
			`after.missing.deeper > 1 || after.missing <= 1 || before.total < 5 || after.missing contains "x"`,
			"insert", order, "false",
		},
		{`changed("total") && !changed("missing")`, "insert", order, "true"},
		{
			`changed("items.qty") && changed("items") && changed("gone") && !changed("items.sku") && !changed("item")`,
			"update", updated(`'items.0.qty': 2`), "true",
		},
		{`changed("a.b")`, "update", order + updated(`'a': {'b': 1}`), queue.ReasonImageMissing},
		{
			`changed("a.b")`,
			"update", order + updated(`'a': {'b': 1}`) + `, 'fullDocumentBeforeChange': {'a': {'b': 1, 'c': 2}}`,
			"false",
		},
		{`changed("total")`, "replace", order, queue.ReasonImageMissing},
		{`changed("total")`, "update", `, 'changedFields': ['total']`, "true"},
		{`changed("total")`, "update", `, 'tooLarge': ['updateDescription']`, queue.ReasonImageMissing},
		{`changed("total") && before.total > 1`, "update", updated(``), "false"},
		{`!(before.total > 1)`, "update", order + `, 'fullDocumentBeforeChange': null`, queue.ReasonImageMissing},
		// What an update wrote goes before a document that was looked up later, or that was not found.
		{`changed("total") && after.total == 5 && after.by == "ab"`, "update", order + updated(`'total': 5`), "true"},
		{`changed("total") && after.total == 20`, "update", order + updated(`'total': 5`), "false"},
		{`after.total == 5 && after.gone == nil`, "update", `, 'fullDocument': null` + updated(`'total': 5`), "true"},
		{`after.a.b == 2 && after?.a?.c == nil`, "update", updated(`'a': {'b': 2}`), "true"},
		{`after.by == "ab"`, "update", updated(`'total': 5`), queue.ReasonImageMissing},
		{`len(after.a) == 1`, "update", updated(`'a.b': 5`), queue.ReasonImageMissing},
		{`after._id == 7`, "update", `, 'documentKey': {'_id': 7}` + updated(``), "true"},
		{
			`sum(after.items, .qty) == 7 && after.x.y == 1 && after.a.b == 1`,
			"update", order + updated(`'items.0.qty': 3, 'items.1': {'qty': 4}, 'x.y': 1`), "true",
		},
		{
			`len(after.items) == 0 && !("total" in after)`, "update",
			order + `, 'updateDescription': {'removedFields': ['total'], ` +
				`'truncatedArrays': [{'field': 'items', 'newSize': {'$numberInt': '0'}}]}`,
			"true",
		},
		{
			`sum(values(after.a)) == 3`,
			"update", `, 'fullDocumentBeforeChange': {'a': {'c': 1}}` + updated(`'a.b': 2`), "true",
		},
		{`op == "delete" && after == nil`, "delete", "", "true"},
		{`!after.deleted && (after.vip || true) && (after.vip ? false : true)`, "insert", order, "true"},
		{`after.vip`, "insert", order, "false"},
		{`after.by > 1`, "insert", order, queue.ReasonCondition},
		{`after.total`, "insert", order, queue.ReasonCondition},
	} {
		trigger := Trigger{On: event.DocumentOps(), Chains: Chains{Field: "_chain"}}
		testenv.Must(t, trigger.When.UnmarshalText([]byte(c.when)))
		_, fires, dead := trigger.judge(messageOf(c.op, c.fields))
		got := fmt.Sprint(fires)
		if dead != nil {
			got = dead.Reason
		}
		if got != c.want {
			t.Errorf("%s on %s%s gave %s (%+v), want %s", c.when, c.op, c.fields, got, dead, c.want)
		}
	}
	for _, bad := range []string{`status == "paid"`, `after.a ==`, `changed(1)`, `1 + 1`} {
		if new(Condition).UnmarshalText([]byte(bad)) == nil {
			t.Errorf("%s compiles", bad)
		}
	}
}

func TestOnlyAWriteOfTheChainTokenIsChained(t *testing.T) {
	for _, c := range []struct {
		op, fields string
		want       int
	}{
		{"update", `, 'updateDescription': {'updatedFields': {'_chain': '2:1990:job_a'}}`, 3},
		{"update", `, 'updateDescription': {'updatedFields': {'n': 1}}, 'fullDocument': {'_chain': '2:1990:job_a'}`, 1},
		{"insert", `, 'fullDocument': {'_chain': 4}`, 5},
		{"replace", `, 'fullDocument': {'_chain': '2:1990:job_a'}`, 3},
		{"replace", `, 'fullDocument': {'_chain': '2:1000:job_a'}`, 1},
		{"replace", `, 'fullDocument': {'_chain': 2}, 'fullDocumentBeforeChange': {'_chain': 2}`, 1},
		{"snapshot", `, 'fullDocument': {'_chain': 4}`, 1},
	} {
		trigger := Trigger{Chains: Chains{Field: "_chain"}}
		if j, _, _ := trigger.judge(messageOf(c.op, c.fields)); j.depth != c.want {
			t.Errorf("%s%s has the depth %d, want %d", c.op, c.fields, j.depth, c.want)
		}
	}
}

func TestWhatAConditionNeeds(t *testing.T) {
	for when, want := range map[string]string{
		`changed("status") && after.status == "paid"`:                 "[] [status] [status] []",
		`changed("status") || after.status == "paid"`:                 "[] [status] [status] [status]",
		`!changed("a") and after.a > 1 and after._id > before.b[0].c`: "[b.c] [a _id] [a] [a]",
		`any(after?.items, .qty > 1) && after[op] == 1`:               "[] [items ] [] [items ]",
		`op == "insert"`: "[] [] [] []",
		`changed("a") && lower(after.a) in ["x"]`: "[] [a] [a] []",
		`changed("a") && len(after.a) > 2`:        "[] [a] [a] [a]",
		`changed("a") && "x" in after.a`:          "[] [a] [a] [a]",
		`changed("a") && after.a == [1]`:          "[] [a] [a] [a]",
		`changed("a.b") && after.a[0].b == 1`:     "[] [a.b] [a.b] [a.b]",
	} {
		var c Condition
		testenv.Must(t, c.UnmarshalText([]byte(when)))
		n := c.Needs()
		if got := fmt.Sprint(n.Before, n.After, n.Changed, n.Unguarded()); got != want {
			t.Errorf("%s: got %s, want %s", when, got, want)
		}
	}
}

func TestAChainedJobThatComesAgainIsCountedOnce(t *testing.T) {
	l := newChainLimiter(Chains{Max: 5, PerMinute: 2})
	var got []string
	for _, second := range []int64{60, 61, 62, 120, 121, 60, 61, 62, 0} {
		m := message.Message{ID: event.TimeAt(time.Unix(second, 0)).Hex()}
		if l.spend(job{id: m.ID, message: m, depth: 2}) != "" {
			got = append(got, fmt.Sprint(second))
		}
	}
	if fmt.Sprint(got) != "[62 62]" {
		t.Errorf("those of the seconds %v are dropped", got)
	}
}
