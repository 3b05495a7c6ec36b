package config

import (
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"

	"tailrace/internal/event"
	"tailrace/internal/textfile"
	"tailrace/test/testenv"
)

const minimal = `
source.uri = "mongodb://localhost"
sink.nats.url = "nats://localhost"
[[collection]]
name = "shop.orders"
`

func write(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "tailrace.toml")
	testenv.Must(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func load(t *testing.T, text string, environ ...string) *Config {
	t.Helper()
	cfg, err := Load(Inputs{File: write(t, text), Environ: environ})
	testenv.Must(t, err)
	return cfg
}

func problems(t *testing.T, text string, environ ...string) []string {
	t.Helper()
	path := write(t, text)
	_, err := Load(Inputs{File: path, Environ: environ})
	invalid, ok := errors.AsType[*Error](err)
	if !ok {
		t.Fatalf("accepted:\n%s", text)
	}
	for i, problem := range invalid.Problems {
		invalid.Problems[i] = strings.NewReplacer(" ("+path+")", "", path, "FILE").Replace(problem)
	}
	return invalid.Problems
}

func example(t *testing.T) string {
	t.Helper()
	text, err := textfile.Read("../../config.example.toml")
	testenv.Must(t, err)
	return text
}

func sameConfig(t *testing.T, want, got *Config) {
	t.Helper()
	if !reflect.DeepEqual(want, got) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}

func TestTheExampleShowsTheDefaults(t *testing.T) {
	got := load(t, example(t))
	const shown = `keep = []
reviewed = []
snapshot = false
operations = ["insert", "update", "replace", "delete"]`
	want := load(t, minimal+shown,
		"TAILRACE_SOURCE__URI="+string(got.Source.URI),
		"TAILRACE_SINK__NATS__URL="+string(got.Sink[NATSSink].URL),
		"TAILRACE_SOURCE__EXCLUDE=")
	sameConfig(t, want, got)
}

func TestTheExampleHasEveryKey(t *testing.T) {
	var got []string
	table := ""
	line := regexp.MustCompile(`(?m)^(?:# )?(?:\[(\[?)([a-z_.]+)\]\]?$|([a-z_]+) = )`)
	for _, match := range line.FindAllStringSubmatch(example(t), -1) {
		if match[3] != "" {
			got = append(got, table+match[3])
		} else {
			table = match[2] + strings.Repeat("[]", len(match[1])) + "."
			table = regexp.MustCompile(`^sink\.\w+`).ReplaceAllString(table, "sink.*")
		}
	}
	want := keysOf(reflect.TypeFor[Config](), "")
	slices.Sort(want)
	got = slices.Compact(slices.Sorted(slices.Values(got)))
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-keys +example):\n%s", diff)
	}
}

func TestFilesSavedOnWindows(t *testing.T) {
	crlf := strings.ReplaceAll(example(t), "\n", "\r\n")
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(crlf)
	testenv.Must(t, err)
	for _, text := range []string{crlf, "\ufeff" + crlf, utf16} {
		sameConfig(t, load(t, example(t)), load(t, text))
	}
}

func TestEveryMistakeIsReportedAtOnce(t *testing.T) {
	got := problems(t, `
namr = "x"
buffer = "1GiB"
[source]
uri = "${UNSET}"
full_document = "updatelookup"
start = "yesterday"
[[collection]]
name = "orders"
operations = ["insert", "upsert"]
[[collection]]
name = "admin.users"
[pipeline]
buffer = "1,5GiB"
[sink.nats]
ulr = "nats://localhost"
replicas = "3"
prefix = "cdc.>"
max_age = 7
[checkpoint]
store = "file"
[htp]
listen = ""
`, "TAILRACE_LOG__LEVEL=loud")
	want := []string{
		`log.level (TAILRACE_LOG__LEVEL): "loud" is not one of debug, info, warn, error; the nearest is "debug"`,
		`buffer: unknown key; the nearest valid one is pipeline.buffer`,
		`collection[1].name: "orders": want "database.collection", such as "shop.orders" or "shop.*"`,
		`collection[1].operations: "upsert" is not one of insert, update, replace, delete; the nearest is "insert"`,
		`htp: unknown key; the nearest valid one is http`,
		`namr: unknown key; the nearest valid one is name`,
		`pipeline.buffer: "1,5GiB": want a size such as "64MiB", or a number of bytes`,
		`sink.nats.max_age: "7": want a duration with its unit, such as "500ms", "15s" or "168h"`,
		`sink.nats.replicas: want a whole number, not a string`,
		`sink.nats.ulr: unknown key; the nearest valid one is sink.nats.url`,
		`source.full_document: "updatelookup" is not one of off, updateLookup, whenAvailable, required; ` +
			`the nearest is "updateLookup"`,
		`source.start: "yesterday": want "now", or an RFC 3339 time after 1970 such as "2026-01-31T09:00:00Z"`,
		`source.uri: the variable UNSET is not set`,
		`sink.nats.url: is required; set it, --nats-url or TAILRACE_SINK__NATS__URL, ` +
			`or run with --embedded or sink.kafka.brokers`,
		`sink.nats.prefix: "cdc.>": want words of letters, digits, - and _ with dots between them, 128 bytes at most`,
		`checkpoint.path: is required when checkpoint.store is "file"`,
		`collection: "admin.users" cannot be watched: ` +
			`admin, config, local, _tailrace, system.* and enxcol_.* never are`,
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestMistakesOfShape(t *testing.T) {
	for text, want := range map[string]string{
		"name = “shop”\n":             "FILE, line 1, column 8: not valid TOML: unexpected character outside ASCII",
		"name = \n":                   "FILE, line 1, column 8: not valid TOML",
		"source = 5":                  "source: want a table, written [source], not a number",
		"[collection]\nname = 'a.b'":  "collection: want tables, each written [[collection]]",
		"[[collection]]":              "collection[1].name: is required",
		"source.exclude = 'a.b'":      "source.exclude: want a list in square brackets, not a string",
		"name = '${A'":                "name: ${ must start a variable's name",
		"source.uri_file = '/absent'": "source.uri_file: cannot read the file: no such file",
		"source = {uri = 'mongodb://a', uri_file = 'b'}": "source.uri: set either it or source.uri_file, not both",
	} {
		testenv.Contains(t, strings.Join(problems(t, text), "\n"), want)
	}
}

func TestFlagsOverrideTheEnvironmentWhichOverridesTheFile(t *testing.T) {
	cfg, err := Load(Inputs{
		File: write(t, `
name = 'file'
log.level = '${UNSET}'
sink.nats.prefix = '${TEAM}.cdc'
sink.nats.replicas = '${N}'
source.start = 2026-01-31T09:00:00Z
embedded.data_dir = '$${HOME}'`+minimal),
		Environ: []string{
			"TAILRACE_NAME=env", "TAILRACE_LOG__LEVEL=warn", "TEAM=ops", "N=3",
			"TAILRACE_PIPELINE__BUFFER=8MiB", "TAILRACE_HTTP__LISTEN=", "TAILRACE_PORT=tcp://10.0.0.1:9380",
			"TAILRACE_SOURCE__URI_FILE=" + write(t, "mongodb://from-file\r\n"),
		},
		Flags: []Flag{{Name: "name", Key: "name", Value: "flag"}},
	})
	testenv.Must(t, err)
	nats := cfg.Sink[NATSSink]
	for _, c := range []struct{ got, want any }{
		{cfg.Name, "flag"},
		{nats.Stream, "FLAG"},
		{cfg.Log.Level, "warn"},
		{nats.Prefix, "ops.cdc"},
		{nats.Replicas, 3},
		{cfg.Pipeline.Buffer, Size(8 << 20)},
		{cfg.HTTP.Listen, ""},
		{string(cfg.Source.URI), "mongodb://from-file"},
		{time.Time(cfg.Source.Start).Unix(), int64(1769850000)},
		{cfg.Embedded.DataDir, "${HOME}"},
	} {
		if c.got != c.want {
			t.Errorf("got %v, want %v", c.got, c.want)
		}
	}
	testenv.Contains(t, strings.Join(cfg.Warnings, "\n"), "unknown variable TAILRACE_PORT")
}

func TestWatchReplacesTheNamesButKeepsTheEntries(t *testing.T) {
	text := minimal + "operations = ['delete']\n[[collection]]\nname = 'crm.*'"
	set := load(t, text, "TAILRACE_WATCH=shop.*, hr.staff").Rules
	orders := set.For(event.Namespace{DB: "shop", Collection: "orders"})
	crm := set.For(event.Namespace{DB: "crm", Collection: "a"})
	staff := set.For(event.Namespace{DB: "hr", Collection: "staff"})
	if !orders.Watched || orders.Operations.Has(event.Insert) || crm.Watched || !staff.Watched {
		t.Errorf("got %+v", set)
	}
}

func TestEmbeddedNeedsNoBrokerAndKeepsAFileCheckpoint(t *testing.T) {
	cfg := load(t, "embedded.enabled = true", "TAILRACE_SOURCE__URI=mongodb://localhost", "TAILRACE_WATCH=a.b")
	inFile := cfg.Checkpoint.Store == StoreFile && cfg.Checkpoint.Path == "tailrace-data/tailrace.json"
	if cfg.Sink[NATSSink].URL != "nats://127.0.0.1:4222" || !inFile {
		t.Errorf("got %+v", cfg)
	}
}

func TestAConsumerIsNotAskedForTheSourcesSecrets(t *testing.T) {
	cfg, err := Load(Inputs{File: write(t, "source.uri = '${UNSET}'"), Need: NeedBroker})
	if err != nil || cfg.Sink[NATSSink].URL != "nats://127.0.0.1:4222" {
		t.Errorf("got %+v, %v", cfg, err)
	}
}

func TestErrorsNeverShowCredentials(t *testing.T) {
	for _, line := range []string{
		`source.uri = "mongodb://me:hunter2@"`,
		`source.uri = "mongo://me:hunter2@host"`,
		`source.uri = "mongodb://me:hunter2%zz@host"`,
		`source.uri = "mongodb://me:hunter2/x@host"`,
		`source.uri = "mongodb://me:hunter2@x@host"`,
		`source.uri = "mongodb://me:hunter2"`,
		`source.uri = "mongodb://host/?authMechanismProperties=hunter2"`,
		`source.uri = "mongodb://host/?hunter2"`,
		`source.uri = ["mongodb://me:hunter2@host"]`,
		`source.uri = "mongodb://me:hunter2@host`,
		`source.uri = mongodb://me:hunter2@host`,
		`source.url = "mongodb://me:hunter2@host"`,
		`source.uri_file = "mongodb://me:hunter2@host"`,
		`source.start = "mongodb://me:hunter2@host"`,
		`sink.nats.url = "nats://me:hunter2@host:port"`,
		`sink.nats.url = "nats://hunter2,rest@host"`,
		`sink.nats.url = "http://hunter2@host"`,
		`sink.nats.url = "nats://me:hunter2/x@host"`,
	} {
		key, _, _ := strings.Cut(line, " ")
		report := strings.Join(problems(t, line), "\n")
		named := strings.Contains(report, key+": ") && !strings.Contains(report, key+": is required")
		explained := named || strings.Contains(report, "TOML")
		if strings.Contains(report, "hunter2") || !explained {
			t.Errorf("%s gave:\n%s", line, report)
		}
	}
}

func TestRulesThatCannotWorkAreRefused(t *testing.T) {
	const key = "\n[redaction]\nkey = '0123456789abcdef0123456789abcdef'"
	for _, c := range []struct{ text, want string }{
		{"hash = ['email']", "redaction.key: is required, because collection[1].hash is set"},
		{"hash = ['email']\n[redaction]\nkey = 'hunter2'", "redaction.key: want 32 bytes or more, not 7"},
		{key + "\nprevious_keys = ['hunter2']", "redaction.previous_keys: want 32 bytes or more"},
		{"drop = ['_id']" + key, "unable to tell documents apart; hash it instead"},
		{"mask = ['_id.email']" + key, "unable to tell documents apart; hash it instead"},
		{
			"drop = ['a', 'fullDocument.ssn']",
			`collection[1].drop: "fullDocument.ssn": a path starts inside the document`,
		},
		{"keep = ['cards[].number']", "passes through arrays by itself"},
		{"match = '{status: 1}'", "want one JSON object"},
		{"where = { n = { '$gt' = 1 } }", "match takes operators"},
		{"where = { region = [] }", "would select nothing"},
		{"where = { 'a.*' = 1 }", "plain names"},
		{"where = { a = 1 }\nfull_document = 'off'", `full_document cannot be "off"`},
		{"where = { a.b = 1 }\nignore_updates_to = ['a']", "would miss documents that enter or leave"},
		{"where = {a = 1}\n[[collection]]\nname = 'shop.orders'\nwhere = {a = 2}", "disagree on where"},
		{
			"match = '{\"fullDocument.a\": 1}'\n[[collection]]\nname = 'shop.audit'\nfull_document = 'required'",
			"looked up after the match",
		},
	} {
		report := strings.Join(problems(t, minimal+c.text), "\n")
		testenv.Contains(t, report, c.want)
		if strings.Contains(report, "hunter2") {
			t.Errorf("a key is in:\n%s", report)
		}
	}
}

func TestKeysFromFiles(t *testing.T) {
	current, old, older := strings.Repeat("a", 32), strings.Repeat("b", 32), strings.Repeat("c", 32)
	cfg := load(t, minimal,
		"TAILRACE_REDACTION__KEY_FILE="+write(t, current+"\n"),
		"TAILRACE_REDACTION__PREVIOUS_KEYS_FILE="+write(t, old+"\r\n"+older))
	for _, key := range []string{current, old, older} {
		if !cfg.Keys.Has(load(t, minimal, "TAILRACE_REDACTION__KEY="+key).Keys.Fingerprint()) {
			t.Errorf("%s is not in the keyring", key)
		}
	}
}

func TestTheHealthCheckNeedsOnlyTheAddress(t *testing.T) {
	const address = "127.0.0.1:7000"
	for _, c := range []struct {
		file    string
		environ []string
		works   bool
	}{
		{`http.listen = "` + address + `"` + minimal + "snapshots = true", nil, true},
		{"not TOML", []string{"TAILRACE_HTTP__LISTEN=" + address}, true},
		{"not TOML", nil, false},
		{`http.listen = "nowhere"`, nil, false},
		{`http.listen = ["a"]`, nil, false},
	} {
		cfg, err := Load(Inputs{File: write(t, c.file), Environ: c.environ, Need: NeedHTTP})
		if works := err == nil; works != c.works || works && cfg.HTTP.Listen != address {
			t.Errorf("%q with %q: %v", c.file, c.environ, err)
		}
	}
}

func TestAnOAuthMistakeNamesItsKey(t *testing.T) {
	const base = "source.uri = 'mongodb://localhost'\ncollection = [{name = 'shop.*'}]\n" +
		"[sink.kafka]\nbrokers = ['localhost:9092']\n[sink.kafka.sasl]\nmechanism = 'OAUTHBEARER'\n"
	for keys, want := range map[string]string{
		"":                                     "takes either token_file, or token_url",
		"token_file = 'missing'":               "sasl.token_file",
		"token_file = 'token'\nscopes = ['a']": "cannot be combined",
		"token_url = 'https://localhost'\nclient_id = 'a'": "sasl.client_secret",
		"client_id = 'a'\nclient_secret = 'b'":             "sasl.token_url",
	} {
		if got := problems(t, base+keys); len(got) != 1 || !strings.Contains(got[0], want) {
			t.Errorf("%q: got %q", keys, got)
		}
	}
}
