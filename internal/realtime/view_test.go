package realtime

import (
	"fmt"
	"log/slog"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"

	"tailrace/internal/event"
	"tailrace/internal/message"
	"tailrace/internal/read"
	"tailrace/test/testenv"
)

var orders = event.Namespace{DB: "shop", Collection: "orders"}

func mustView(t *testing.T, grant allowedKeys, query string) *view {
	t.Helper()
	f, err := parseFilter(query)
	testenv.Must(t, err)
	v, err := newView(orders, grant, f)
	testenv.Must(t, err)
	return v
}

func changeOf(op event.Op, id int, fields string) message.Message {
	body := fmt.Sprintf(`{"operationType":%q,"documentKey":{"_id":%d}%s}`, op, id, fields)
	return message.Message{Namespace: orders, Op: op, Body: []byte(body)}
}

// With any images missing, a view is told nothing false and nothing of another tenant, and the index finds it.
func TestNoViewIsMisledOrMissed(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	x := index{}
	var all []*view
	for _, grant := range []allowedKeys{
		{}, {"a": {"0"}}, {"a": {"0", "1"}, "b": {"2"}}, {"b": {"1"}}, {"_id": {"1"}}, {"_id": {"2"}, "a": {"1"}},
	} {
		for _, query := range []string{`{}`, `{"c": 1}`, `{"$or": [{"a": {"$gt": 1}}, {"c": {"$ne": 0}}]}`} {
			all = append(all, mustView(t, grant, query))
			x.add(all[len(all)-1])
		}
	}
	for range 3000 {
		a, b, c := random.IntN(3), random.IntN(3), random.IntN(3)
		nextA, nextC, written := random.IntN(3), c, "a"
		if random.IntN(2) == 0 {
			nextA, nextC, written = a, random.IntN(3), "c"
		}
		op := []event.Op{event.Insert, event.Update, event.Replace, event.Delete}[random.IntN(4)]
		var images []string
		if op != event.Insert {
			images = append(images, fmt.Sprintf(`,"fullDocumentBeforeChange":{"_id":1,"a":%d,"b":%d,"c":%d}`, a, b, c))
		}
		if op != event.Delete {
			images = append(images, fmt.Sprintf(`,"fullDocument":{"_id":1,"a":%d,"b":%d,"c":%d}`, nextA, b, nextC))
		}
		occur := func(images []string) *occurrence {
			fields := strings.Join(images, "")
			if op == event.Update {
				fields += fmt.Sprintf(
					`,"updateDescription":{"updatedFields":{%q:%d}}`,
					written,
					map[string]int{"a": nextA, "c": nextC}[written],
				)
			}
			return newOccurrence(changeOf(op, 1, fields))
		}
		from := random.IntN(len(images))
		to := from + random.IntN(len(images)-from+1)
		whole, partial := occur(images), occur(images[from:to])
		for _, v := range all {
			want, got := whole.kindFor(v), partial.kindFor(v)
			_, found := x.candidates(orders, partial.evidence, before, after)[v]
			isOwn := max(v.granted(whole.evidence, before), v.granted(whole.evidence, after)) == yes
			// A client may be told to remove what it does not have, and an entry may be told as an update.
			harmless := got == kindReset || got == kindUpdate && want == kindEnter ||
				want == "" && (got == kindLeave || got == kindDelete)
			truthful := got == want || got == kindUnattributed || harmless && isOwn
			if want == kindReset || want == kindUnattributed || !truthful || got != "" && !found {
				t.Fatalf("%v %v on %s: got %q, want %q; found: %t", v.grant, v.filter, partial.Body, got, want, found)
			}
		}
	}
	for _, v := range all {
		x.remove(v)
	}
	if len(x) > 0 {
		t.Errorf("the index keeps %v", x)
	}
}

func TestAnEventCostsItsMatches(t *testing.T) {
	x := index{}
	for i := range 1000 {
		query := fmt.Sprintf(`{"$and": [{"n": {"$in": [%d]}}], "total": {"$gt": %d}}`, i/100, i)
		x.add(mustView(t, allowedKeys{"tenant": {fmt.Sprint(i % 100)}}, query))
	}
	insert := newOccurrence(changeOf(event.Insert, 1, `,"fullDocument":{"tenant":7,"n":3}`))
	if found := x.candidates(orders, insert.evidence, before, after); len(found) != 1 {
		t.Errorf("%d views are looked at", len(found))
	}
}

func hubOf(sources Sources) *hub {
	sources.StreamBuffer, sources.TotalBuffer, sources.MaxStreams = 1<<20, 1<<20, 2
	h := New(prometheus.NewRegistry(), slog.New(slog.DiscardHandler)).newEngine(sources).newHub()
	h.at = read.Place{}
	return h
}

func TestWithoutPreImagesNoTenantHearsOfAnother(t *testing.T) {
	h := hubOf(Sources{})
	join := func(tenant string) *stream {
		v := mustView(t, allowedKeys{"tenant": {tenant}}, `{}`)
		v.stream = &stream{token: &token{}, budget: h.budget, views: []*view{v}}
		h.join(v.stream, nil)
		v.stream.take()
		return v.stream
	}
	one, two := join("1"), join("2")
	want := func(s *stream, kinds string) {
		t.Helper()
		var got []string
		for _, text := range s.take().frames {
			got = append(got, strings.Fields(string(text))[3])
		}
		if strings.Join(got, " ") != kinds {
			t.Errorf("got %q, want %q", got, kinds)
		}
	}
	dispatch := func(op event.Op, id int, fields string) {
		h.dispatch(read.Point{Sequence: 1}, changeOf(op, id, fields))
	}

	dispatch(event.Insert, 1, `,"fullDocument":{"tenant":1}`)
	dispatch(event.Update, 1, `,"fullDocument":{"tenant":1},"updateDescription":{"updatedFields":{"n":1}}`)
	dispatch(event.Delete, 1, "")
	h.resetBlindViews()
	want(one, "insert update delete")
	want(two, "")

	// The lookup shows a later owner, and so the first one loses the document at once.
	dispatch(event.Insert, 2, `,"fullDocument":{"tenant":1}`)
	dispatch(event.Update, 2, `,"fullDocument":{"tenant":2},"updateDescription":{"updatedFields":{"n":1}}`)
	want(one, "insert leave")
	want(two, "enter")
	// This may be from before it changed hands, so its description goes to nobody.
	dispatch(event.Update, 2, `,"fullDocument":null,"updateDescription":{"updatedFields":{"n":2}}`)
	want(two, "reset")

	dispatch(event.Delete, 3, "")
	want(one, "")
	want(two, "")
	h.resetBlindViews()
	want(one, "reset")
	want(two, "reset")

	// The lookup is ahead of the move, so the first owner, who loaded the document elsewhere, is told by the clock.
	clear(h.server.blind.last)
	dispatch(event.Update, 4, `,"fullDocument":{"tenant":2},"updateDescription":{"updatedFields":{"n":1}}`)
	dispatch(event.Update, 4, `,"fullDocument":{"tenant":2},"updateDescription":{"updatedFields":{"tenant":2}}`)
	h.resetBlindViews()
	want(one, "reset")
	want(two, "update update reset")

	// A gap may hide a move.
	dispatch(event.Insert, 5, `,"fullDocument":{"tenant":1}`)
	dispatch(event.Gap, 0, "")
	dispatch(event.Update, 5, `,"updateDescription":{"updatedFields":{"note":"the next owner's"}}`)
	want(one, "insert reset")
}

func TestStalledStreamsKeepToTheBudgetAndLeaveEachAShare(t *testing.T) {
	const streams, total = 100, 100_000
	b := newBudget(10_000, total, streams)
	var all []*stream
	for range streams {
		all = append(all, &stream{budget: b})
	}
	for range 500 {
		for _, s := range all[1:] {
			s.push("", make([]byte, 100), nil)
		}
		all[0].push("", make([]byte, 100), nil)
		taken := all[0].take()
		frames, slow := taken.frames, taken.reset != ""
		if slow || len(frames) != 1 || b.used.Load() > total {
			t.Fatalf("the quick stream is reset: %t; %d bytes are held", slow, b.used.Load())
		}
	}
	for _, s := range all {
		s.close()
	}
	if b.used.Load() != 0 || b.borrowed.Load() != 0 {
		t.Errorf("%d bytes are still counted", b.used.Load())
	}
}
