package config

import (
	"strings"
	"testing"

	"tailrace/internal/wire"
	"tailrace/test/testenv"
)

const withRegistry = "schema = 'avro'\nregistry.url = 'http://localhost:8081'\n"

func TestFormsThatCannotWorkAreRefused(t *testing.T) {
	const document, table = "format = 'document'\n", "retain = 'latest'\n"
	for _, c := range []struct{ text, want string }{
		{"full_document = 'off'" + onKafka + document, `the full_document of "shop.*" cannot be "off"`},
		{"keys_only = true" + onKafka + document, "which keys_only leaves out"},
		{onKafka + document + "body = 'ssn'", `without "ssn"`},
		{onKafka + document + "body = 'a.*'", "want one field"},
		{onKafka + document + "tombstones = false", "a delete is a tombstone"},
		{onKafka + document + "transactions = true", "no place for a change's transaction"},
		{onKafka + "body = 'a'", "sink.a.body: has no use here"},
		{onKafka + "format = 'debezium'\nvalues = 'plain'", "sink.a.values: has no use here"},
		{onKafka + document + "schema = 'embedded'", "it is for the format debezium"},
		{onKafka + "format = 'debezium'\nschema = 'avro'", "sink.a.registry.url: is required"},
		{onKafka + "registry.url = 'http://localhost'", "has no use without"},
		{onKafka + "format = 'debezium'\non_too_large = 'reference'\n" + withRegistry, "no place for a reference"},
		{onKafka + document + withRegistry, "check --sample 100 proposes one"},
		{onKafka + document + withRegistry + "schema_file = 'no.avsc'", "no.avsc is no Avro schema"},

		{"operations = ['insert']" + onKafka + table, "needs all of its operations"},
		{"full_document = 'off'" + onNATS + table, `cannot be "off"`},
		{onNATS + table + "subject = '{prefix}.{db}.{collection}'", "a subject of its own"},
		{onNATS + table + "subject = '{prefix}.{id}'", "a subject of its own"},
		{onNATS + table + "subject = '{prefix}.{collection}.{id}.{op}'", "for each operation"},
		{"key = 'document_key'" + onNATS + table, `cannot be "document_key"`},
		{`match = '{"fullDocument.n": 1}'` + onKafka + table, "use where"},
		{onKafka + table + "topic = 'all'\nkey = '{id}'", "a key of its own"},
		{onKafka + table + "key = '{doc.a}'", "a key of its own"},
		{onKafka + table + "topic_config = { 'cleanup.policy' = 'delete' }", "is compact, not delete"},
	} {
		testenv.Contains(t, strings.Join(problems(t, shop+c.text), "\n"), c.want)
	}
}

func TestACommandThatEncodesNothingTakesASchemaFile(t *testing.T) {
	file := write(t, shop+onKafka+"format = 'document'\nschema_file = 'elsewhere.avsc'\n"+withRegistry)
	_, err := Load(Inputs{File: file, Need: NeedRecord})
	testenv.Must(t, err)
}

func TestATableHasItsOwnDefaults(t *testing.T) {
	onSubjects := load(t, shop+onNATS+"retain = 'latest'").Sink["a"]
	if onSubjects.Subject != wire.TableSubject || !onSubjects.View.Copied().Has(orders) {
		t.Errorf("it has the subject %s, and copies %+v", onSubjects.Subject, onSubjects.View.Copied())
	}
	onTopics := load(t, shop+onKafka+"retain = 'latest'"+entryOf+"snapshot = false").Sink["a"]
	if policy := onTopics.TopicSpec(orders).Config["cleanup.policy"]; policy != "compact" ||
		!onTopics.TombstonesFor.For(orders) || onTopics.View.Copied().Has(orders) {
		t.Errorf("it has the policy %q, and copies %+v", policy, onTopics.View.Copied())
	}
}

func TestATokenIsTakenAsEachConnectorStoresIt(t *testing.T) {
	const data = "8265A1B2C3000000012B0429296E04"
	for _, text := range []string{
		data, `{"_data": "` + data + `"}`, "LwAAAAJfZGF0YQAfAAAAODI2NUExQjJDMzAwMDAwMDAxMkIwNDI5Mjk2RTA0AAA=",
	} {
		cfg := load(t, shop+onKafka, "TAILRACE_SOURCE__START_AFTER="+text)
		if got := cfg.Source.StartAfter.Time.Hex(); got != "65a1b2c300000001" {
			t.Errorf("%s has the time %s", text, got)
		}
	}
}
