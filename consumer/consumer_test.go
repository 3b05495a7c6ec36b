package consumer_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"tailrace/consumer"
	"tailrace/consumer/consumertest"
	"tailrace/test/testenv"
)

var quiet = consumer.Options{Log: slog.New(slog.DiscardHandler)}

func change(op consumer.Op, id int, more string) string {
	return fmt.Sprintf(`{"operationType":%q,"documentKey":{"_id":%d},"fullDocument":{}%s}`, op, id, more)
}

func marker(op consumer.Op, more string) string {
	return fmt.Sprintf(`{"operationType":%q%s}`, op, more)
}

func TestDocumentsRunBesideEachOtherAndMarkersAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var source recorded
		for i := range 300 {
			source = append(source, change(consumer.Update, i%10, ""))
			if i == 149 {
				source = append(source, marker(consumer.Drop, ""))
			}
		}
		var mu sync.Mutex
		last := map[string]string{}
		done, running, most := 0, 0, 0
		opts := consumer.Options{Concurrency: 4}
		testenv.Must(t, consumer.Run(t.Context(), source, func(_ context.Context, c *consumer.Change) error {
			mu.Lock()
			running++
			most = max(most, running)
			if c.Order <= last[c.DocumentID()] || c.Op == consumer.Drop && (done != 150 || running != 1) {
				t.Errorf("%s came after %s, with %d done", c.Order, last[c.DocumentID()], done)
			}
			mu.Unlock()
			time.Sleep(time.Duration(c.Order[3]) * time.Second)
			mu.Lock()
			defer mu.Unlock()
			last[c.DocumentID()] = c.Order
			running--
			done++
			return nil
		}, opts))
		if done != len(source) || most != opts.Concurrency {
			t.Errorf("%d are done, and %d ran at once", done, most)
		}
	})
}

func TestAMirrorSweepsOnlyAfterAWholeSnapshot(t *testing.T) {
	const ofA, partial = `,"snapshotId":"a"`, `,"snapshotId":"a","partial":true`
	begin, row, end := marker(
		consumer.SnapshotBegin,
		ofA,
	), change(
		consumer.Snapshot,
		2,
		"",
	), marker(
		consumer.SnapshotEnd,
		ofA,
	)
	for name, c := range map[string]struct {
		events recorded
		want   string
	}{
		"whole":                 {recorded{begin, row, end}, "[2]"},
		"changed meanwhile":     {recorded{begin, change(consumer.Update, 1, ""), end}, "[1]"},
		"partial":               {recorded{begin, row, marker(consumer.SnapshotEnd, partial)}, "[1 2]"},
		"its beginning expired": {recorded{marker(consumer.SnapshotBegin, `,"snapshotId":"b"`), row, end}, "[1 2]"},
		"some rows expired":     {recorded{begin, marker(consumer.Gap, `,"reason":"expired"`), row, end}, "[1 2]"},
		"dropped":               {recorded{marker(consumer.Drop, ""), row}, "[2]"},
		"a lookup found nothing": {
			recorded{`{"operationType":"update","documentKey":{"_id":1},"fullDocument":null}`}, "[1]",
		},
		"ids that look alike": {
			recorded{change(consumer.Insert, 1, `,"tailraceKey":{"_id":"AA=="}`), change(consumer.Leave, 1, "")},
			"[1AA==]",
		},
	} {
		store := consumertest.NewStore()
		mirror := consumer.Mirror{Collection: "shop.orders", Store: store}
		testenv.Must(
			t,
			consumer.Run(
				t.Context(),
				append(recorded{change(consumer.Insert, 1, "")}, c.events...),
				mirror.Handle,
				quiet,
			),
		)
		if got := fmt.Sprint(slices.Sorted(maps.Keys(store.Documents()))); got != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}

func TestAMirrorRefusesWhatItCannotKeepRight(t *testing.T) {
	orders := consumer.Namespace{DB: "shop", Collection: "orders"}
	mirror := consumer.Mirror{Collection: orders.String(), Store: consumertest.NewStore()}
	for cause, c := range map[string]*consumer.Change{
		"lacks its document": {Op: consumer.Update, Namespace: orders, Key: consumer.Document(`{"_id":1}`)},
		"is not in order":    {Op: consumer.Drop, Namespace: orders, Detached: true},
	} {
		testenv.Contains(t, fmt.Sprint(mirror.Handle(t.Context(), c)), cause)
	}
	mirror.OnGap = func(_ context.Context, gap *consumer.Change) error { return errors.New(gap.Reason) }
	imageless, err := consumer.Parse([]byte(`{"operationType":"update","ns":{"db":"shop","coll":"orders"},` +
		`"documentKey":{"_id":1},"fullDocument":null,"imageMissing":true}`))
	testenv.Must(t, err)
	testenv.Contains(t, fmt.Sprint(mirror.Handle(t.Context(), imageless)), "image_missing")
	mirror.Collection = "orders"
	testenv.Contains(t, fmt.Sprint(mirror.Handle(t.Context(), imageless)), "database.collection")
}

func TestATransactionThatNeverEndsIsIncomplete(t *testing.T) {
	of := func(second, transaction string) string {
		return fmt.Sprintf(
			`,"_id":"00000000000000%s","transaction":{"id":%q,"index":{"$numberInt":"0"}}`,
			second,
			transaction,
		)
	}
	source := recorded{
		change(consumer.Insert, 1, of("01", "cut")),
		marker(consumer.Gap, ""),
		change(consumer.Insert, 2, of("02", "on one shard")),
		change(consumer.Insert, 3, of("02", "on another")),
		change(consumer.Snapshot, 4, `,"_id":"0000000000000003"`),
		marker(consumer.TransactionEnd, of("02", "on another")),
		marker(consumer.TransactionEnd, of("02", "on one shard")),
		marker(consumer.TransactionEnd, of("03", "of other collections")),
	}
	var got []string
	testenv.Must(
		t,
		consumer.RunTransactions(t.Context(), source, func(_ context.Context, t consumer.Transaction) error {
			got = append(got, fmt.Sprint(t.ID, ":", t.Changes[0].Op, ":", t.Incomplete))
			return nil
		}, quiet),
	)
	want := []string{
		":gap:false",
		"cut:insert:true",
		":snapshot:false",
		"on another:insert:false",
		"on one shard:insert:false",
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}

func TestEachPackageLinksOnlyItsOwnClient(t *testing.T) {
	const mongo, nats, kafka = "mongo-driver/v2/mongo", "nats-io/", "franz-go"
	for pkg, unwanted := range map[string][]string{
		".": {mongo, nats, kafka}, "./nats": {mongo, kafka}, "./kafka": {mongo, nats},
	} {
		linked, err := exec.CommandContext(t.Context(), "go", "list", "-deps", pkg).Output()
		testenv.Must(t, err)
		for _, client := range unwanted {
			if strings.Contains(string(linked), client) {
				t.Errorf("%s links %s", pkg, client)
			}
		}
	}
}
