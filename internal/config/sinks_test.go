package config

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"tailrace/internal/event"
	"tailrace/internal/wire"
	"tailrace/test/testenv"
)

const shop = `
source.uri = "mongodb://localhost"
redaction.key = "0123456789abcdef0123456789abcdef"
[[collection]]
name = "shop.*"
drop = ["ssn"]
`

const (
	onNATS  = "\n[sink.a]\ntype = 'nats'\nurl = 'nats://localhost'\n"
	onKafka = "\n[sink.a]\ntype = 'kafka'\nbrokers = ['localhost:9092']\n"
	entryOf = "\n[[sink.a.collection]]\nname = 'shop.orders'\n"
)

var orders = event.Namespace{DB: "shop", Collection: "orders"}

func TestANamedSinkHasPlacesOfItsOwn(t *testing.T) {
	cfg := load(t, shop+onNATS,
		"TAILRACE_SINK__NATS__URL=nats://localhost", "TAILRACE_SINK__KAFKA__BROKERS=localhost:9092",
		"TAILRACE_SINK__BIG_DATA__TYPE=kafka", "TAILRACE_SINK__BIG_DATA__BROKERS=localhost:9092")
	var got []string
	for _, s := range cfg.Sinks() {
		got = append(got, fmt.Sprint(s.Name, " ", s.Prefix, " ", s.Stream, s.TransactionalID))
	}
	want := []string{"nats cdc TAILRACE", "kafka cdc tailrace", "a a TAILRACE_A", "big_data big_data tailrace.big_data"}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestASinksEntriesSelectAndHide(t *testing.T) {
	s := load(t, shop+onKafka+"headers = { a = '1', b = '2' }"+entryOf+`
hash = ["email"]
operations = ["insert"]
format = "debezium"
headers = { b = "{id}" }
[[sink.a.collection]]
name = "*.*"
watch = false
mask = ["**.card"]`).Sink["a"]
	users := event.Namespace{DB: "shop", Collection: "users"}
	c := s.View.For(orders)
	if !c.Watched || s.View.For(users).Watched || c.Operations.Has(event.Update) {
		t.Errorf("got %+v", c)
	}
	if got, want := fmt.Sprint(c.Redaction.Rules), `[drop = ["ssn"] hash = ["email"] mask = ["**.card"]]`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	if s.Forms.Format.For(orders) != wire.Debezium || !s.TombstonesFor.For(orders) || s.TombstonesFor.For(users) {
		t.Errorf("got %+v and %+v", s.Forms.Format, s.TombstonesFor)
	}
	if a, b := s.Routes.Headers["a"].For(orders), s.Routes.Headers["b"].For(orders); a != "1" || b != "{id}" {
		t.Errorf("got the headers %q and %q", a, b)
	}
}

func TestAnEntryThatWatchesNothingStillHides(t *testing.T) {
	set := load(t, minimal+"[[collection]]\nname = '*.*'\nwatch = false\ndrop = ['**.password']").Rules
	if set.Scope() != orders || set.For(orders).Redaction.Empty() {
		t.Errorf("got %+v", set)
	}
	testenv.Contains(t, problems(t, minimal+"watch = false")[0], "nothing is watched")
}

func TestWhichTopicWins(t *testing.T) {
	const shared = shop + "topic = 'shared.{collection}'"
	for text, want := range map[string]wire.Template{
		onKafka:                               "shared.{collection}",
		onKafka + "topic = 'own'":             "own",
		onKafka + entryOf + "topic = 'entry'": "entry",
		"\n[sink.kafka]\nbrokers = ['k:1']\ntopic = 'own'": "shared.{collection}",
	} {
		if got := load(t, shared+text).Sinks()[0].Routes.Destination.For(orders); got != want {
			t.Errorf("%s: got %s", text, got)
		}
	}
}

func TestSinksThatCannotWorkAreRefused(t *testing.T) {
	const second = "\n[sink.b]\n"
	const nats = second + "type = 'nats'\nurl = 'nats://localhost:4222'\n"
	const kafka = second + "type = 'kafka'\nbrokers = ['localhost:9092']\n"
	for _, c := range []struct{ text, want string }{
		{"[sink.a]\nurl = 'nats://localhost'", `sink.a.type: is required`},
		{"[sink.Big-Data]\ntype = 'nats'", "sink.Big-Data: want a name of"},
		{"[sink.nats]\ntype = 'kafka'", "sink.nats.type: the sink called nats is of that type"},
		{"[sink.a]\ntype = 'nats'", "sink.a.url: is required; set it or TAILRACE_SINK__A__URL"},
		{"[sink.a]\ntype = 'kafka'", "sink.a.brokers: is required"},
		{onNATS + "topic = 'x'", "sink.a.topic: is for a sink of the type kafka"},
		{onKafka + entryOf + "subject = '{prefix}.x'", "sink.a.collection[1].subject: is for a sink of the type nats"},
		{onNATS + "[[sink.a.collection]]\nname = 'crm.users'", `"crm.users" is not watched`},
		{onNATS + entryOf + "where = { a = 1 }", "sink.a.collection[1].where: unknown key"},

		{onNATS + "drop = ['a']", "the nearest valid one is sink.a.collection.drop"},
		{onNATS + entryOf + "transactions = true", "the nearest valid one is sink.a.transactions"},

		{onNATS + "subject = 'orders.{id}'", `a subject starts with "{prefix}."`},
		{onNATS + "subject = '{prefix}.{tenant}'", "{tenant} is unknown"},
		{onNATS + "subject = '{prefix}.>'", "a subject has only"},
		{onNATS + "subject = '{prefix}._tailrace.{id}'", "Tailrace's own"},
		{onNATS + "subject = '{prefix}.{partition}'", "sink.a.partitions: is required"},
		{onKafka + "topic = '{doc.topic}'", "could name any topic"},
		{onKafka + "key = 'customerId'", `such as "{doc.customerId}"`},
		{onKafka + "key = 'document_key'", "is the same on every sink"},
		{onKafka + "headers = { Tailrace-Id = '{id}' }", "are taken"},
		{onKafka + "key = '{doc.ssn}'", `{doc.ssn} has no value in "shop.*", because it is dropped`},
		{onKafka + entryOf + "mask = ['a']\nheaders = { h = '{doc.a.b}' }", "because it is masked"},
		{onKafka + entryOf + "hash = ['a']\nkey = '{doc.a.b}'", "hashed as a whole"},
		{onKafka + entryOf + "keep = ['a']\ntopic = 'x.{doc.b}'", "not among those to keep"},
		{onKafka + entryOf + "keys_only = true\nkey = '{doc.b}'", "keys_only leaves it out"},
		{"operations = ['insert', 'delete']" + onKafka + "topic = 'x.{doc.a}'", "add update and replace"},
		{"ignore_updates_to = ['a']" + onKafka + "key = '{doc.a.b}'", "would miss documents that move"},
		{onKafka + "format = 'debezium'\nkey = '{doc.a}'", "put {id} in it"},
		{"where = { a = 1 }" + onNATS + "transactions = true", "a transaction's counts could be wrong"},

		{onNATS + nats + "stream = 'TAILRACE_A'", "the sinks a and b would both use the stream TAILRACE_A"},
		{onNATS + nats + "prefix = 'a.b'", "the sinks a and b would both use the subjects under a.b"},
		{onKafka + kafka + "prefix = 'a'", "the sinks a and b would both use the prefix a"},
		{onKafka + kafka + "transactional_id = 'tailrace.a'", "would both use the transactional id"},
		{onKafka + "topic = 'x.{id}'" + kafka + "topic = 'x.all'", "would both use a topic such as x.all"},
		{"topic = 'orders'" + onKafka + kafka, "would both use a topic such as orders"},
	} {
		testenv.Contains(t, strings.Join(problems(t, shop+c.text), "\n"), c.want)
	}
}

func TestSinksMayShareAServer(t *testing.T) {
	const twin = "\n[sink.b]\ntype = 'nats'\nurl = 'nats://localhost'\nstream = 'TAILRACE_A'\nprefix = 'a'\n"
	const users = "\n[sink.b]\ntype = 'kafka'\nbrokers = ['localhost:9092']\ntopic = 'x.{collection}'\n" +
		"[[sink.b.collection]]\nname = 'shop.users'"
	for _, text := range []string{
		onNATS + "user = 'one'" + twin + "user = 'two'",
		onKafka + "topic = 'x.{collection}'" + entryOf + users,
	} {
		if got := load(t, shop+text).Sinks(); len(got) != 2 {
			t.Errorf("got %d sinks", len(got))
		}
	}
}

func TestNoNamedSinkIsGuessed(t *testing.T) {
	if s, err := load(t, shop+onNATS).SinkNamed(""); err != nil || s.Name != "a" {
		t.Errorf("got %v, %v", s, err)
	}
	_, err := load(t, shop+onNATS+"[sink.b]\ntype = 'nats'\nurl = 'nats://localhost'").SinkNamed("")
	testenv.Contains(t, fmt.Sprint(err), "name one of a, b")
}

func TestANamedSinkWithoutAURLGoesToTheEmbeddedBroker(t *testing.T) {
	s := load(t, "embedded.enabled = true"+shop+"[sink.a]\ntype = 'nats'").Sink["a"]
	if s.URL != "nats://127.0.0.1:4222" {
		t.Errorf("got %s", string(s.URL))
	}
}
