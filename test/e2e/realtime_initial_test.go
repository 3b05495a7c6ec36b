package e2e

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"net/url"
	"strings"
	"sync"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
)

// withTable gives realtime a table beside its sink, on the same kind of broker, and no images.
func (w *world) withTable() {
	w.keys["realtime.collections"] = w.ns("orders")
	w.keys["realtime.secret"] = jwtSecret
	w.keys["realtime.table"] = "state"
	if w.kafka != nil {
		w.sinkOnKafka("state", "retain = 'latest'\npartitions = 3\nformat = 'document'")
	} else {
		w.sinkOnNATS("state", "retain = 'latest'")
	}
}

// wantList waits until the browser's events leave it with just the orders that a query selects.
func (b *browser) wantList(query bson.M) {
	b.w.Helper()
	cursor, err := b.w.db.Collection("orders").Find(b.w.Context(), query)
	b.w.must(err)
	want := map[int]int{}
	for cursor.Next(b.w.Context()) {
		want[int(cursor.Current.Lookup("_id").AsInt64())] = int(cursor.Current.Lookup("n").AsInt64())
	}
	b.await(func() error {
		list := map[int]int{}
		for _, e := range b.events {
			_, has := list[e.data.Key.ID]
			switch e.kind {
			case "reset", "ready":
			case "snapshot", "insert", "enter", "update":
				if has != (e.kind == "update") || e.data.Document.Tenant != query["tenant"] {
					b.w.Fatalf("got the %s %s; the list has it: %t", e.kind, e.raw, has)
				}
				list[e.data.Key.ID] = e.data.Document.N
			default:
				if !has {
					b.w.Fatalf("got the %s %s, which the list lacks", e.kind, e.raw)
				}
				delete(list, e.data.Key.ID)
			}
		}
		if !maps.Equal(list, want) {
			return fmt.Errorf("the list is %v, want %v", list, want)
		}
		return nil
	})
}

func TestInitialDocumentsAndThenTheirChanges(t *testing.T) {
	eachBroker(t, func(w *world) {
		w.withTable()
		random := rand.New(rand.NewPCG(1, 2))
		tenants := []string{"a", "b"}
		write := func(n int) {
			id, tenant := random.IntN(40), tenants[random.IntN(2)]
			if n%5 == 0 {
				w.remove("orders", id)
				return
			}
			_, err := w.db.Collection("orders").UpdateByID(w.Context(), id,
				bson.M{"$set": bson.M{"tenant": tenant, "n": n}}, options.UpdateOne().SetUpsert(true))
			w.must(err)
		}
		for n := range 60 {
			write(n)
		}
		running := w.start()
		w.awaitSnapshots()
		g := w.startRealtime()

		// They join while the documents change.
		var writing sync.WaitGroup
		writing.Go(func() {
			for n := range 600 {
				write(60 + n)
			}
		})
		var browsers []*browser
		for i := range 8 {
			browsers = append(
				browsers,
				g.openInitial(w.token(`{"tenant": "`+tenants[i%2]+`"}`, ""), `{"_id": {"$lt": 30}}`),
			)
		}
		writing.Wait()
		wantLists := func() {
			w.Helper()
			for i, b := range browsers {
				b.wantList(bson.M{"tenant": tenants[i%2], "_id": bson.M{"$lt": 30}})
			}
		}
		wantLists()

		// The table's repair after a gap reaches them too.
		running.stop()
		for n := range 30 {
			write(1000 + n)
		}
		w.output("reset", "--to", "now", "--yes")
		w.start()
		w.output("snapshot", w.ns("orders"))
		wantLists()

		w.keys["realtime.max_initial"] = "2"
		w.startRealtime().wantStatus(422, url.Values{"token": {w.token(`{}`, "")}, "initial": {"true"}})

		// What Kafka still has of removed documents does not count.
		_, err := w.db.Collection("orders").DeleteMany(w.Context(), bson.M{})
		w.must(err)
		wantLists()
		w.put("orders", bson.M{"_id": 1, "tenant": "a", "n": 1})
		wantLists()
		w.startRealtime().openInitial(w.token(`{"tenant": "a"}`, ""), `{"_id": {"$lt": 30}}`).
			want("reset initial", "snapshot 1", "ready")
	})
}

func TestAnInitialStreamIsRevokedAndShowsNoMoreThanItsSink(t *testing.T) {
	w := newWorld(t)
	w.file += "[[realtime.revoke]]\ncollection = 'DB.sessions'\nclaim = 'sid'\n"
	const hides = "[[sink.%s.collection]]\nname = 'DB.*'\ndrop = ['cost']\n"
	w.sinkOnNATS("browsers", fmt.Sprintf(hides, "browsers"))
	w.keys["realtime.sink"] = "browsers"
	w.withTable()
	w.spawn(w.command("realtime")).exits(2, `give its entry drop = ["cost"]`)
	w.file += fmt.Sprintf(hides, "state")
	w.put("orders", bson.M{"_id": 1, "cost": secret})
	w.put("sessions", bson.M{"_id": "one"})
	w.start()
	w.awaitSnapshots()
	g := w.startRealtime()
	token := w.token(`{}`, `, "sid": "one"`)
	initial, plain := g.openInitial(token, ""), g.open(token, "")
	w.put("orders", bson.M{"_id": 2, "cost": secret})
	for _, b := range []*browser{initial, plain} {
		b.await(func() error {
			if all := fmt.Sprint(b.events); strings.Contains(all, secret) || !strings.Contains(all, `{"_id":2}`) {
				return fmt.Errorf("got %s", all)
			}
			return nil
		})
	}
	w.remove("sessions", "one")
	initial.want("reset initial", "snapshot 1", "ready", "insert 2", "end revoked")
}
