package config

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"tailrace/internal/conn"
	"tailrace/test/testenv"
)

// routes is a schema with named tables, which Config does not have.
type routes struct {
	Route map[string]outlet `toml:"route"`
}

type outlet struct {
	Type     string      `toml:"type" oneof:"nats kafka"`
	Brokers  []string    `toml:"brokers"`
	Password conn.Secret `toml:"password"`
	TLS      conn.TLS    `toml:"tls"`
	Entries  []entry     `toml:"collection"`
}

type entry struct {
	Name       string `toml:"name"`
	Partitions int    `toml:"partitions"`
}

func TestNamedTables(t *testing.T) {
	var got routes
	found, _ := bind(&got, Inputs{
		File: write(t, `
[route.analytics]
type = "kafka"
brokers = ["file:9092"]
password = "${UNSET}"
[[route.analytics.collection]]
name = "shop.orders"
partitions = "${N}"
`),
		Environ: []string{
			"N=3",
			"TAILRACE_ROUTE__ANALYTICS__BROKERS=a:9092,b:9092",
			"TAILRACE_ROUTE__ANALYTICS__PASSWORD_FILE=" + write(t, "secret\n"),
			"TAILRACE_ROUTE__EU_2__TLS__ENABLED=true",
		},
	})
	want := map[string]outlet{
		"analytics": {
			Type: "kafka", Brokers: []string{"a:9092", "b:9092"}, Password: "secret",
			Entries: []entry{{Name: "shop.orders", Partitions: 3}},
		},
		"eu_2": {TLS: conn.TLS{Enabled: true}},
	}
	if diff := cmp.Diff(want, got.Route); diff != "" || len(found.problems) > 0 || len(found.warnings) > 0 {
		t.Errorf("found %+v (-want +got):\n%s", found, diff)
	}
}

func TestMistakesInNamedTables(t *testing.T) {
	path := write(t, "route.a.typ = 'nats'\nroute.b = 1\n[[route.c.collection]]\npartitions = '3'")
	found, _ := bind(&routes{}, Inputs{
		File:    path,
		Environ: []string{"TAILRACE_ROUTE__D__TYPE=kafak", "TAILRACE_ROUTE__D__TYP=kafka"},
	})
	want := []string{
		`route.d.type (TAILRACE_ROUTE__D__TYPE): "kafak" is not one of nats, kafka; the nearest is "kafka"`,
		"route.a.typ (" + path + "): unknown key; the nearest valid one is route.a.type",
		"route.b: want a table, written [route.b], not a number",
		"route.c.collection[1].partitions (" + path + "): want a whole number, not a string",
	}
	if diff := cmp.Diff(want, found.problems); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
	testenv.Contains(t, strings.Join(found.warnings, "\n"), "the nearest valid one is TAILRACE_ROUTE__NAME__TYPE")
}

func TestTheDecodersOwnErrorsAreNotShown(t *testing.T) {
	var unsupported struct {
		Pair [2]int `toml:"pair"`
	}
	found, ok := bind(&unsupported, Inputs{File: write(t, "pair = 424242")})
	want := []string{"tailrace: cannot decode the configuration; this is a bug"}
	if ok || !cmp.Equal(want, found.problems) {
		t.Errorf("got %q", found.problems)
	}
}

func TestKeysWithDotsAndCapitalsAreKept(t *testing.T) {
	const kafka = `
[sink.kafka]
brokers = ["localhost:9092"]
topic_config = { "retention.ms" = 1, Cleanup.Policy = "${POLICY}" }
`
	cfg := load(t, minimal+`where = { "a.B" = 1, c.D = 2 }`+kafka, "POLICY=compact")
	var paths []string
	for _, condition := range cfg.Collections[0].Where.Conditions() {
		paths = append(paths, string(condition.Path))
	}
	if want := []string{"a.B", "c.D"}; !cmp.Equal(want, paths) {
		t.Errorf("where has %q", paths)
	}
	want := Properties{"retention.ms": "1", "Cleanup.Policy": "compact"}
	if got := cfg.Sink[KafkaSink].TopicConfig; !cmp.Equal(want, got) {
		t.Errorf("topic_config is %q", got)
	}

	// A variable replaces the whole table, and is taken as it is written.
	cfg = load(t, minimal+kafka, "TAILRACE_SINK__KAFKA__TOPIC_CONFIG=a.b = ${C};")
	if got := cfg.Sink[KafkaSink].TopicConfig; !cmp.Equal(Properties{"a.b": "${C}"}, got) {
		t.Errorf("topic_config is %q", got)
	}
}

func TestEitherFormOfASecretOverridesBothInTheFile(t *testing.T) {
	const inline, inFile = "http.token = '${UNSET}'\n", "http.token_file = '/absent'\n"
	const token = "0123456789abcdef"
	path := write(t, token+"\n")
	for variable, wantFile := range map[string]string{
		"TAILRACE_HTTP__TOKEN=" + token:     "",
		"TAILRACE_HTTP__TOKEN_FILE=" + path: path,
	} {
		for _, text := range []string{inline, inFile, inline + inFile} {
			cfg := load(t, text+minimal, variable)
			if cfg.HTTP.Token != token || cfg.Files["http.token"] != wantFile {
				t.Errorf("%s over %q gave %q from %q", variable, text, string(cfg.HTTP.Token), cfg.Files)
			}
		}
	}
}

func TestListsFromVariables(t *testing.T) {
	for value, want := range map[string][]string{"a:1, b:2,": {"a:1", "b:2"}, "": {}} {
		cfg := load(t, "sink.kafka.brokers = ['x:1', 'y:2', 'z:3']"+minimal, "TAILRACE_SINK__KAFKA__BROKERS="+value)
		if got := cfg.Sink[KafkaSink].Brokers; !cmp.Equal(want, got) {
			t.Errorf("%q gave %q", value, got)
		}
	}
}

func TestVariablesThatAreNotKeysAreIgnored(t *testing.T) {
	for _, name := range []string{"TAILRACE_name", "TAILRACE_LOG", "TAILRACE_LOG.LEVEL", "TAILRACE_COLLECTION__NAME"} {
		cfg := load(t, minimal, name+"=x")
		testenv.Contains(t, strings.Join(cfg.Warnings, "\n"), "ignoring the unknown variable "+name+";")
	}
}

func TestWhatALenientDecoderWouldAccept(t *testing.T) {
	for _, c := range []struct{ text, variable, want string }{
		{text: "Name = 'x'", want: "Name: unknown key; the nearest valid one is name"},
		{text: "'log.level' = 'warn'", want: "log.level: unknown key; the nearest valid one is log.level"},
		{text: "Warnings = []", want: "Warnings: unknown key"},
		{text: "name = 5", want: "name: want a string in quotes, not a number"},
		{text: "snapshot.rate = 1.5", want: "snapshot.rate: want a whole number, not a fraction"},
		{text: "http.pprof = 1", want: "http.pprof: want true or false, not a number"},
		{variable: "TAILRACE_HTTP__PPROF=", want: `want true or false, not ""`},
		{variable: "TAILRACE_SNAPSHOT__RATE=0x10", want: `want a whole number, not "0x10"`},
		{text: "log = 5", variable: "TAILRACE_LOG__LEVEL=warn", want: "log: want a table, written [log]"},
	} {
		testenv.Contains(t, strings.Join(problems(t, c.text+minimal, c.variable), "\n"), c.want)
	}
}

func TestMistakesComeStrongestLayerFirst(t *testing.T) {
	got := problems(t, "http.pprof = 1\nembedded.enabled = 1"+minimal,
		"TAILRACE_LOG__LEVEL=x", "TAILRACE_SOURCE__START=x")
	for i, problem := range got {
		got[i] = strings.Fields(problem)[0]
	}
	if want := []string{"source.start", "log.level", "embedded.enabled:", "http.pprof:"}; !cmp.Equal(want, got) {
		t.Errorf("got %q", got)
	}
}

func TestAReloadKeepsWhatNeedsARestart(t *testing.T) {
	running := load(t, minimal)
	changed := "log.level = 'warn'\nsink.nats.prefix = 'new'\nname = 'other'\ncheckpoint.interval = '2s'"
	cfg, err := Load(Inputs{File: write(t, changed+minimal), Running: running})
	testenv.Must(t, err)
	nats, restart := cfg.Sink[NATSSink], []string{"name", "checkpoint.interval"}
	if cfg.Log.Level != "warn" || nats.Prefix != "new" || nats.Stream != "TAILRACE" ||
		!cmp.Equal(restart, cfg.NeedRestart) {
		t.Errorf("got %+v", cfg)
	}
}
