package config

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	"tailrace/internal/conn"
)

// Need is what a command uses. Keys must always be known and well formed, but
// a command is not asked for the secrets and required keys of other parts.
type Need int

const (
	// NeedPipeline is everything.
	NeedPipeline Need = iota
	// NeedSource is everything, but there may be no broker.
	NeedSource
	// NeedRecord is the checkpoint, and whatever is given of the source and its rules.
	NeedRecord
	// NeedBroker is the sinks alone.
	NeedBroker
	// NeedTriggers is the sinks, HTTP and the triggers.
	NeedTriggers
	// NeedRealtime is the sinks, HTTP, [realtime] and the redaction key.
	NeedRealtime
	// NeedHTTP is the HTTP address alone.
	NeedHTTP
)

// consumes reports whether the command reads a broker, and knows nothing of MongoDB.
func (n Need) consumes() bool { return n == NeedBroker || n == NeedTriggers || n == NeedRealtime }

func (n Need) uses(key string) bool {
	section, _, _ := strings.Cut(key, ".")
	switch {
	case strings.HasPrefix(section, "trigger"):
		return n == NeedTriggers
	case section == "realtime":
		return n == NeedRealtime
	case n == NeedHTTP:
		return key == "http.listen" || key == "name"
	case n == NeedRecord:
		return section != "http" && !strings.HasPrefix(key, "sink.kafka")
	case n.consumes():
		return section == "name" || section == "sink" || section == "embedded" || n != NeedBroker && (key == "http.listen" || section == "log") ||
			n == NeedRealtime && section == "redaction"
	}
	return true
}

// Flag is a command-line flag that sets a key.
type Flag struct {
	Name, Key, Value string
}

// Inputs is where a configuration comes from.
type Inputs struct {
	// File is the path given by --config, if any.
	File    string
	Environ []string
	Flags   []Flag
	// Watch is the values of --watch.
	Watch []string
	Need  Need
	// Running is set for a reload, and gives the values that cannot change.
	Running *Config
}

// Error lists every mistake in a configuration.
type Error struct {
	Problems []string
}

func (e *Error) Error() string {
	return "the configuration is not valid:\n  " + strings.Join(e.Problems, "\n  ")
}

// Load returns the configuration, or an *Error. Flags override the environment,
// which overrides the file.
func Load(in Inputs) (*Config, error) {
	l := &loader{config: defaults(), need: in.Need, running: in.Running,
		env: map[string]string{}, origins: map[string]string{}, failed: map[string]bool{}}
	for _, entry := range in.Environ {
		name, value, _ := strings.Cut(entry, "=")
		l.env[name] = value
	}
	root := reflect.ValueOf(&l.config).Elem()
	// The strongest layer goes first, so that what it overrides is not even
	// resolved: a ${VAR} that is unset there does no harm.
	for _, flag := range in.Flags {
		l.setText(root, flag.Key, flag.Value, "--"+flag.Name)
	}
	l.readEnvironment(root)
	if !l.readFile(root, in.File) {
		return nil, &Error{l.problems}
	}
	l.derive()
	if l.validate(); in.Running != nil {
		l.keepRunning(root, reflect.ValueOf(in.Running).Elem(), "")
	}
	if in.Need == NeedPipeline || in.Need == NeedSource || in.Need == NeedRecord {
		l.buildKeys()
		l.buildRules(in.Watch)
	}
	if in.Need == NeedTriggers {
		l.checkTriggers()
	}
	if in.Need == NeedRealtime {
		l.buildKeys()
		l.checkRealtime()
	}
	if len(l.problems) > 0 {
		return nil, &Error{l.problems}
	}
	return &l.config, nil
}

type loader struct {
	config  Config
	need    Need
	running *Config
	env     map[string]string
	// origins says where each key that is set came from.
	origins  map[string]string
	failed   map[string]bool
	problems []string
}

// fail records a key's first problem.
func (l *loader) fail(key, format string, args ...any) {
	if l.failed[key] {
		return
	}
	l.failed[key] = true
	where := key
	if origin := l.origins[key]; origin != "" {
		where += " (" + origin + ")"
	}
	l.problems = append(l.problems, conn.Scrub(where+": "+fmt.Sprintf(format, args...)))
}

func (l *loader) warn(format string, args ...any) {
	l.config.Warnings = append(l.config.Warnings, fmt.Sprintf(format, args...))
}

func (l *loader) isSet(key string) bool { return l.origins[key] != "" }

// The variables that are not keys.
const (
	envPrefix = "TAILRACE_"
	envWatch  = envPrefix + "WATCH"
	envConfig = envPrefix + "CONFIG"
)

func envName(key string) string {
	return envPrefix + strings.ToUpper(strings.ReplaceAll(key, ".", "__"))
}

func (l *loader) readEnvironment(root reflect.Value) {
	known := []string{envWatch, envConfig}
	for _, key := range keysOf(root.Type(), "") {
		if name := envName(key); !strings.Contains(key, "[]") {
			known = append(known, name)
			if value, ok := l.env[name]; ok {
				l.setText(root, key, value, name)
			}
		}
	}
	for name := range l.env {
		if strings.HasPrefix(name, envPrefix) && !slices.Contains(known, name) {
			l.warn("ignoring the unknown variable %s; the nearest valid one is %s", name, nearest(name, known))
		}
	}
	slices.Sort(l.config.Warnings)
}
