package config

import (
	"cmp"
	"net"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"time"

	"tailrace/internal/conn"
)

// derive fills in the defaults that depend on other keys.
func (l *loader) derive() {
	c := &l.config
	nats, store := &c.Sink.NATS, &c.Checkpoint
	nats.Stream = cmp.Or(nats.Stream, strings.ToUpper(c.Name))

	// A consumer that is told nothing looks for the embedded broker, and one
	// that is given a URL on its command line goes there.
	urlFlag := strings.HasPrefix(l.origins["sink.nats.url"], "--")
	if c.Embedded.Enabled && (l.need == NeedPipeline || !urlFlag) || l.need == NeedBroker && nats.URL == "" {
		if l.need == NeedPipeline && nats.URL != "" {
			l.warn("sink.nats.url is not used, because the broker is embedded; embedded.listen sets its address")
		}
		nats.URL = conn.Secret("nats://" + Reachable(c.Embedded.Listen))
		l.failed["sink.nats.url"] = true // any mistake is one in embedded.listen
	}
	if c.Embedded.Enabled {
		store.Store = cmp.Or(store.Store, StoreFile)
		if store.Store == StoreFile {
			store.Path = cmp.Or(store.Path, filepath.Join(c.Embedded.DataDir, c.Name+".json"))
		}
	}
	switch store.Store = cmp.Or(store.Store, StoreMongoDB); store.Store {
	case StoreMongoDB:
		store.URI = cmp.Or(store.URI, c.Source.URI)
	case StoreNATS:
		store.URI = cmp.Or(store.URI, nats.URL)
	case StoreFile:
	}
}

// Reachable turns an address to listen on into one to connect to.
func Reachable(listen string) string {
	host, port, _ := net.SplitHostPort(listen)
	if host == "" || net.ParseIP(host).IsUnspecified() {
		host = "127.0.0.1"
	}
	return net.JoinHostPort(host, port)
}

var (
	plainName = regexp.MustCompile(`^[A-Za-z0-9_-]{1,64}$`)
	prefix    = regexp.MustCompile(`^[A-Za-z0-9_-]+(\.[A-Za-z0-9_-]+)*$`)
)

func (l *loader) validate() {
	c := &l.config
	l.checkName("name", c.Name)
	if c.Pipeline.Buffer < 1<<20 {
		l.fail("pipeline.buffer", "want 1MiB or more")
	}
	if c.HTTP.Listen != "" {
		l.checkAddress("http.listen", c.HTTP.Listen)
	}
	l.checkAddress("embedded.listen", c.Embedded.Listen)
	if c.Embedded.DataDir == "" {
		l.fail("embedded.data_dir", "want a folder")
	}
	l.checkNATS()
	l.checkCheckpoint()
	if l.need != NeedPipeline && l.need != NeedSource {
		return
	}
	if c.Source.URI == "" {
		l.fail("source.uri", "is required; set it, --mongo-uri or %s", envName("source.uri"))
	} else if err := conn.CheckMongoURI(c.Source.URI); err != nil {
		l.fail("source.uri", "%v", err)
	}
}

func (l *loader) checkNATS() {
	nats := l.config.Sink.NATS
	if nats.URL != "" {
		l.checkNATSURL("sink.nats.url", nats.URL)
	} else if l.need == NeedPipeline {
		l.fail("sink.nats.url", "is required; set it, --nats-url or %s, or run with --embedded", envName("sink.nats.url"))
	}
	if l.isSet("sink.nats.stream") {
		l.checkName("sink.nats.stream", nats.Stream)
	}
	if !prefix.MatchString(nats.Prefix) || len(nats.Prefix) > 128 {
		l.fail("sink.nats.prefix", "%q: want words of letters, digits, - and _ with dots between them, 128 bytes at most", nats.Prefix)
	}
	if nats.Replicas < 1 || nats.Replicas > 5 {
		l.fail("sink.nats.replicas", "want 1 to 5, not %d", nats.Replicas)
	} else if nats.Replicas > 1 && l.config.Embedded.Enabled {
		l.fail("sink.nats.replicas", "the embedded broker is one server, so it can keep only 1")
	}
	if nats.MaxAge > 0 && nats.MaxAge < Duration(100*time.Millisecond) {
		l.fail("sink.nats.max_age", `want 100ms or more, or "0" for no limit`)
	}
}

func (l *loader) checkCheckpoint() {
	c := l.config.Checkpoint
	l.checkName("checkpoint.bucket", c.Bucket)
	if l.checkName("checkpoint.database", c.Database); c.Database == "admin" || c.Database == "config" || c.Database == "local" {
		l.fail("checkpoint.database", "%s is MongoDB's own database", c.Database)
	}
	if c.Interval < Duration(10*time.Millisecond) {
		l.fail("checkpoint.interval", "want 10ms or more")
	}
	if c.LeaseTTL < Duration(time.Second) {
		l.fail("checkpoint.lease_ttl", "want 1s or more")
	}
	if l.failed["checkpoint.store"] || l.need != NeedPipeline {
		return
	}
	if c.Store == StoreFile && c.Path == "" {
		l.fail("checkpoint.path", `is required when checkpoint.store is "file"`)
	} else if c.Store != StoreFile && c.Path != "" {
		l.fail("checkpoint.path", `needs checkpoint.store = "file", not %q`, c.Store)
	}
	switch {
	case !l.isSet("checkpoint.uri"):
	case c.Store == StoreFile:
		l.fail("checkpoint.uri", `has no use when checkpoint.store is "file"`)
	case c.Store == StoreNATS:
		l.checkNATSURL("checkpoint.uri", c.URI)
	default:
		if err := conn.CheckMongoURI(c.URI); err != nil {
			l.fail("checkpoint.uri", "%v", err)
		}
	}
}

func (l *loader) checkName(key, value string) {
	if !plainName.MatchString(value) {
		l.fail(key, "%q: want 1 to 64 letters, digits, - or _", value)
	}
}

func (l *loader) checkNATSURL(key string, url conn.Secret) {
	if _, err := conn.NATSHosts(url); err != nil {
		l.fail(key, "%v", err)
	}
}

func (l *loader) checkAddress(key, value string) {
	_, port, err := net.SplitHostPort(value)
	if n, errPort := strconv.ParseUint(port, 10, 16); err != nil || errPort != nil || n == 0 {
		l.fail(key, `%q: want a host and port, such as "127.0.0.1:8080" or ":8080"`, value)
	}
}
