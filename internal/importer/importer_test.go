package importer_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"tailrace/internal/config"
	"tailrace/internal/event"
	"tailrace/internal/importer"
	"tailrace/internal/rules"
	"tailrace/test/testenv"
)

const (
	debezium = `
connector.class=io.debezium.connector.mongodb.MongoDbConnector
mongodb.connection.string=mongodb://localhost
topic.prefix=cdc
`
	mongoDB = `
connector.class=com.mongodb.kafka.connect.MongoSourceConnector
connection.uri=mongodb://localhost
database=shop
`
	schemaless = `
key.converter=org.apache.kafka.connect.json.JsonConverter
key.converter.schemas.enable=false
value.converter=org.apache.kafka.connect.json.JsonConverter
value.converter.schemas.enable=false
`
	asText = `
key.converter=org.apache.kafka.connect.storage.StringConverter
value.converter=org.apache.kafka.connect.storage.StringConverter
`
)

func imported(text string) (importer.Result, error) {
	options, err := importer.Parse(text)
	if err != nil {
		return importer.Result{}, err
	}
	return importer.Import(options, nil)
}

// loaded returns what Tailrace makes of an import.
func loaded(t *testing.T, text string, environ ...string) *config.Config {
	t.Helper()
	result, err := imported(text)
	testenv.Must(t, err)
	path := filepath.Join(t.TempDir(), "tailrace.toml")
	testenv.Must(t, os.WriteFile(path, []byte(result.TOML), 0o600))
	cfg, err := config.Load(config.Inputs{File: path, Environ: environ})
	if err != nil {
		t.Fatalf("%v\n%s", err, result.TOML)
	}
	return cfg
}

func TestItWatchesAndHidesTheSame(t *testing.T) {
	names := []string{"shop.orders", "shop.users", "shop.a.orders", "shopping.orders", "crm.users"}
	for _, c := range [][2]string{
		{"", "shop.orders shop.users shop.a.orders shopping.orders crm.users"},
		{"collection.include.list=shop.orders, crm\\\\.users", "shop.orders crm.users"},
		{"collection.include.list=^shop[.](orders|users)$", "shop.orders shop.users"},
		{"collection.include.list=shop.*", "shop.orders shop.users shop.a.orders shopping.orders"},
		{"collection.include.list=shop.*\ndatabase.include.list=shop", "shop.orders shop.users shop.a.orders"},
		{"collection.include.list=.*\\\\.orders", "shop.orders shop.a.orders shopping.orders"},
		{"collection.include.list=shop\\\\..+", "shop.orders shop.users shop.a.orders"},
		{"database.exclude.list=shop.*", "crm.users"},
		{"capture.scope=database\ncapture.target=shop\nsignal.data.collection=shop.users", "shop.orders shop.a.orders"},
		{"collection.include.list=crm.users\nfield.exclude.list=*.*.a.b,shop.users.c", "crm.users[a.b]"},
		{"collection.include.list=crm.users\nfield.exclude.list=CRM.Users.c", "crm.users[c]"},
	} {
		options, want := c[0], c[1]
		cfg := loaded(t, debezium+options)
		var got []string
		for _, name := range names {
			if c := cfg.Rules.For(event.ParseNamespace(name)); c.Watched {
				got = append(got, name+strings.TrimSuffix(fmt.Sprint(c.Redaction.Paths(rules.Drop)), "[]"))
			}
		}
		if strings.Join(got, " ") != want {
			t.Errorf("%q: got %v, want %s", options, got, want)
		}
	}
}

func TestItPublishesTheSame(t *testing.T) {
	const (
		one    = "collection.include.list=shop.orders\n"
		router = "transforms=r\ntransforms.r.type=org.apache.kafka.connect.transforms.RegexRouter\n"
		unwrap = "transforms=u\ntransforms.u.type=io.debezium.connector.mongodb.transforms.ExtractNewDocumentState\n"
		outbox = "transforms=o\ntransforms.o.type=io.debezium.connector.mongodb.transforms.outbox.MongoEventRouter\n"
	)
	orders := event.Namespace{DB: "shop", Collection: "orders"}
	for _, c := range [][2]string{
		{debezium, "debezium embedded cdc.shop.orders updateLookup"},
		{debezium + schemaless + "capture.mode=change_streams\nskipped.operations=u,t",
			"debezium cdc.shop.orders off no update"},
		{debezium + router + "transforms.r.regex=([^.]+)\\\\.([^.]+)\\\\.(.*)\ntransforms.r.replacement=$3_v2",
			"debezium " +
				"embedded orders_v2 updateLookup"},
		{debezium + one + "topic.delimiter=-", "debezium embedded cdc-shop-orders updateLookup"},
		{debezium + schemaless + unwrap, "document plain cdc.shop.orders updateLookup"},
		{debezium + schemaless + unwrap + "transforms.u.delete.handling.mode=drop", "document plain cdc.shop.orders " +
			"updateLookup no delete"},
		{debezium + one + asText + outbox, "document payload outbox.event.{doc.aggregatetype} {doc.aggregateid} " +
			"updateLookup no update no delete"},
		{mongoDB, "mongodb_kafka shop.orders off"},
		{mongoDB + "topic.prefix=p\ntopic.suffix=s\ntopic.namespace.map={\"shop.orders\": \"o\"}",
			"mongodb_kafka p.o.s off"},
		{mongoDB + "publish.full.document.only=true", "document legacy shop.orders updateLookup no delete"},
	} {
		text, want := c[0], c[1]
		cfg := loaded(t, text)
		s, c := cfg.Sink["kafka"], cfg.Rules.For(orders)
		form := s.Forms.For(orders)
		got := fmt.Sprintln(form.Format, form.Schema, form.Values, form.Body, s.Routes.Describe(orders),
			s.Routes.Key.For(orders), c.After)
		for _, op := range []event.Op{event.Update, event.Delete} {
			if !c.Operations.Has(op) {
				got += " no " + string(op)
			}
		}
		if got = strings.Join(strings.Fields(got), " "); got != want {
			t.Errorf("%s:\n got %s\nwant %s", text, got, want)
		}
		if strings.HasPrefix(s.InternalPrefix, s.Prefix) {
			t.Errorf("Tailrace's own topics are under %s", s.InternalPrefix)
		}
	}
}

func TestEveryWayToKeepAConfigurationGivesTheSame(t *testing.T) {
	const members = `"connector.class": "io.debezium.connector.mongodb.MongoDbConnector", "topic.prefix": "cdc",
		"mongodb.connection.string": "mongodb://localhost", "tasks.max": 1, "tombstones.on.delete": `
	want, err := imported(debezium + "name = my connector\n# a comment\ntombstones.on.delete: \\\n  FALSE \r\n")
	testenv.Must(t, err)
	testenv.Contains(t, want.TOML, "tombstones = false", "name = 'my-connector'")
	for _, text := range []string{
		`{"name": "my connector", "config": {` + members + `"false"}, "tasks": [], "type": "source"}`,
		`{"name": "my connector", "field.renames": null, ` + members + `false}`,
	} {
		if got, err := imported(text); err != nil || got.TOML != want.TOML {
			t.Errorf("%s gives %s (%v)", text, got.TOML, err)
		}
	}
}

func TestNoPasswordIsInClear(t *testing.T) {
	const avro = "%[1]s.converter=io.confluent.connect.avro.AvroConverter\n" +
		"%[1]s.converter.schema.registry.url=https://r\n%[1]s.converter.basic.auth.user.info=me:hunter2\n"
	for _, c := range [][2]string{
		{"mongodb.connection.string=mongodb://me:hunter2@x@h/?w=1", "mongodb://me:pw@h/?w=1"},
		{"mongodb.user=me\nmongodb.password=hunter2", "mongodb://me:pw@localhost/?authSource=admin"},
		{"mongodb.user=me\nmongodb.password=${file:/s.properties:mongodb.password}",
			"mongodb://me:pw@localhost/?authSource=admin"},
		{"mongodb.connection.string=mongodb://h/?w=1;proxyPassword=hunter2", "mongodb://h/?w=1;proxyPassword=pw"},
		{"mongodb.connection.string=mongodb://me:${MONGODB_PASSWORD:-hunter2}@h", "mongodb://me:pw@h"},
		{"mongodb.connection.string=${env:URI}", "mongodb://other"},
		{fmt.Sprintf(avro, "key") + fmt.Sprintf(avro, "value"), "mongodb://localhost"},
		{"producer.override.security.protocol=SASL_SSL\nproducer.override.sasl.mechanism=PLAIN\n" +
			`producer.override.sasl.jaas.config=a required username="me" password="hunter2";`, "mongodb://localhost"},
	} {
		options, want := c[0], c[1]
		if result, _ := imported(debezium + options); strings.Contains(fmt.Sprint(result), "hunter2") {
			t.Errorf("the password is in %v", result)
		}
		cfg := loaded(t, debezium+options,
			"MONGODB_PASSWORD=pw", "CONNECT_MONGODB_PASSWORD=pw", "MONGODB_PROXYPASSWORD=pw",
			"URI=mongodb://other", "REGISTRY_PASSWORD=pw", "KAFKA_PASSWORD=pw")
		if got := string(cfg.Source.URI); got != want {
			t.Errorf("%s: got %s, want %s", options, got, want)
		}
	}
}

func TestWhatWouldChangeTheMessagesIsRefusedByName(t *testing.T) {
	for _, c := range [][2]string{
		{debezium + "field.renames=a.b.c:d", "field.renames: Tailrace has nothing for it"},
		{debezium + "collection.include.list=shop.o[a-z]+", "write the names out"},
		{debezium + "collection.include.list=shop.orders.+", "write the names out"},
		{debezium + "snapshot.mode=initial_only", "snapshot.mode"},
		{debezium + `cursor.pipeline=[{"$addFields": {}}]`, "its stage $addFields"},
		{debezium + asText, "value.converter"},
		{debezium + "transforms=a\ntransforms.a.type=x.Mask", `the transform "x.Mask"`},
		{debezium + "transforms=a\ntransforms.a.type=RegexRouter\ntransforms.a.regex=cdc.shop.users\n" +
			"transforms.a.replacement=u", "do not treat all its names alike"},
		{debezium + "database.exclude.list=${env:EXCLUDED}", "filled in from elsewhere"},
		{debezium + "database.exclude.list=hr.private", "escape a dot"},
		{debezium + `collection.exclude.list=shop\\.audit_20..`, "escape a dot"},
		{debezium + "database.include.list=shop\nfield.exclude.list=SHOP.users.ssn", "differ in letter case"},
		{debezium + "producer.override.partitioner.class=x", "partitioner.class"},
		{debezium + `mongodb.connection.string="mongodb://me:pw@h"`, "without quotes"},
		{mongoDB + "output.format.value=schema", "output.format.value"},
		{mongoDB + schemaless, "as StringConverter passes it on"},
		{"connector.class=a.PostgresConnector", "is neither"},
		{"{\n\"a\": 1,\n}", "line 3 is not valid JSON"},
	} {
		text, want := c[0], c[1]
		if result, err := imported(text); err == nil || result.TOML != "" || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", text, err, want)
		}
	}
}
