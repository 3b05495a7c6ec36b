package e2e

import (
	"context"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"go.mongodb.org/mongo-driver/v2/bson"

	"tailrace/test/testenv"
)

const tenantsStream = "TAILRACE_TENANTS"

// tenant is a NATS user with the manual's permissions.
type tenant struct {
	w    *world
	name string
	js   jetstream.JetStream
	// denied gets each permission that the server says it lacks.
	denied chan error
}

// tenantsWorld follows "Tenants" in docs/routing.md, for acme and globex.
func tenantsWorld(t *testing.T) *world {
	t.Helper()
	manual, err := os.ReadFile("../../docs/routing.md")
	testenv.Must(t, err)
	user := regexp.MustCompile("(?s)```conf\n(.*?)```").FindStringSubmatch(string(manual))[1]
	w := routedWorld(t)
	w.nats = testenv.NewNATS(t, testenv.NATSOptions{
		Config: fmt.Sprintf("authorization { users = [\n{user: admin, password: admin}\n%s%s]}",
			user, strings.ReplaceAll(user, "acme", "globex")),
		Connect: []nats.Option{nats.UserInfo("admin", "admin")},
	})
	for key, value := range (keys{
		"type": "nats", "url": w.nats.URL, "user": "admin", "password": "admin", "stream": tenantsStream,
		"delivery": deliveryOfNATS(), "subject": "{prefix}.{doc.tenant}.{collection}.{op}", "transactions": "true",
	}) {
		w.keys["sink.tenants."+key] = value
	}
	return w
}

func (w *world) tenant(name string) tenant {
	w.Helper()
	_, err := w.nats.JS.CreateConsumer(w.Context(), tenantsStream, jetstream.ConsumerConfig{
		Durable: name, FilterSubjects: []string{"tenants." + name + ".>", "tenants._all.>"},
	})
	w.must(err)
	u := tenant{w: w, name: name, denied: make(chan error, 100)}
	nc, err := nats.Connect(w.nats.URL, nats.UserInfo(name, "change-me"), nats.CustomInboxPrefix("_INBOX_"+name),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) { u.denied <- err }))
	w.must(err)
	w.Cleanup(nc.Close)
	u.js, err = jetstream.New(nc)
	w.must(err)
	return u
}

// read takes the tenant's messages, which must have these operations, and returns all their text with the large bodies.
func (u tenant) read(ops ...string) (everything []byte) {
	w := u.w
	w.Helper()
	consumer, err := u.js.Consumer(w.Context(), tenantsStream, u.name)
	w.must(err)
	for i, op := range ops {
		m, err := consumer.Next(jetstream.FetchMaxWait(testenv.Patience))
		w.must(err)
		w.must(m.DoubleAck(w.Context()))
		if got := m.Headers().Get("Tailrace-Op"); got != op {
			w.Fatalf("message %d of %s is a %s, want %s", i, u.name, got, op)
		}
		everything = fmt.Appendln(everything, m.Subject(), m.Headers(), string(m.Data()))
		if ref, isStub := w.decode(m.Headers(), m.Data())["tailraceRef"]; isStub {
			objects, err := u.js.ObjectStore(w.Context(), ref.Document().Lookup("bucket").StringValue())
			w.must(err)
			body, err := objects.GetBytes(w.Context(), ref.Document().Lookup("name").StringValue())
			w.must(err)
			everything = append(everything, body...)
		}
	}
	return everything
}

func (u tenant) wantDenied(what string, try func(*nats.Conn) error) {
	u.w.Helper()
	u.w.must(try(u.js.Conn()))
	select {
	case err := <-u.denied:
		testenv.Contains(u.w, err.Error(), "Permissions Violation", what)
	case <-time.After(testenv.Patience):
		u.w.Fatalf("%s may use %s", u.name, what)
	}
}

func TestATenantGetsAllOfItsOwnAndNothingElse(t *testing.T) {
	const ofAcme, ofGlobex, idOfAcme, idOfGlobex = secret, otherSecret, "CANARY00000003", "CANARY00000004"
	const beforeTheMove, afterTheMove = "CANARY00000005", "CANARY00000006"
	w := tenantsWorld(t)
	running := w.start()
	acme, globex := w.tenant("acme"), w.tenant("globex")

	w.put("orders", bson.M{"_id": idOfAcme, "tenant": "acme", "text": megabytes(2, " ") + ofAcme})
	w.put("orders", bson.M{"_id": idOfGlobex, "tenant": "globex", "text": megabytes(2, " ") + ofGlobex})
	w.put("orders", bson.M{"_id": 1, "tenant": "acme", "text": beforeTheMove})
	w.update("orders", 1, bson.M{"$set": bson.M{"tenant": "globex", "text": afterTheMove}})
	w.must(w.transaction(t.Context(), func(ctx context.Context) error {
		_, err := w.db.Collection("orders").DeleteOne(ctx, bson.M{"_id": idOfAcme})
		return err
	}))
	w.put("orders", bson.M{"_id": 2, "tenant": "acme"})
	// Rows and markers take their position from the last event, which is here another tenant's.
	w.update("orders", idOfGlobex, bson.M{"$set": bson.M{"text": ofGlobex}})
	w.awaitCheckpoint() // or the snapshot may begin before those changes are read
	w.output("snapshot", w.ns("orders"))
	w.awaitCheckpoint()
	running.stop()
	w.remove("orders", idOfGlobex)
	w.output("reset", "--to", "now", "--yes")
	w.start()

	for _, c := range []struct {
		everything []byte
		want       []string
	}{
		{
			acme.read("insert", "insert", "leave", "delete", "insert",
				"snapshot_begin", "snapshot", "snapshot_end", "gap"),
			[]string{ofAcme, idOfAcme, beforeTheMove},
		},
		{
			globex.read("insert", "update", "update", "snapshot_begin", "snapshot", "snapshot", "snapshot_end", "gap"),
			[]string{ofGlobex, idOfGlobex, afterTheMove},
		},
	} {
		if got := slices.Sorted(maps.Keys(canariesIn(c.everything))); !slices.Equal(got, c.want) {
			t.Errorf("a tenant has read %v, want %v", got, c.want)
		}
	}

	const theirBucket = "OBJ_" + tenantsStream + "_LARGE_globex"
	_, err := w.nats.JS.Stream(t.Context(), theirBucket)
	w.must(err)
	for _, subject := range []string{"tenants.globex.>", "tenants._tailrace.>", "_INBOX_globex.>", "_INBOX.>", "$O.>"} {
		acme.wantDenied(subject, func(nc *nats.Conn) error {
			_, err := nc.SubscribeSync(subject)
			return err
		})
	}
	for _, api := range []string{
		"CONSUMER.MSG.NEXT." + tenantsStream + ".globex", "CONSUMER.CREATE." + tenantsStream + ".acme",
		"STREAM.MSG.GET." + tenantsStream, "DIRECT.GET." + tenantsStream, "STREAM.INFO." + tenantsStream,
		"STREAM.MSG.GET." + theirBucket, "DIRECT.GET." + theirBucket + ".x", "CONSUMER.CREATE." + theirBucket + ".x",
	} {
		acme.wantDenied(api, func(nc *nats.Conn) error { return nc.Publish("$JS.API."+api, nil) })
	}
}
