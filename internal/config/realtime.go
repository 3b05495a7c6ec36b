package config

import (
	"cmp"
	"net/url"
	"slices"
	"strings"
	"time"

	"tailrace/internal/conn"
	"tailrace/internal/rules"
	"tailrace/internal/wire"
)

// Realtime is [realtime].
type Realtime struct {
	Sink          string          `toml:"sink"`
	Table         string          `toml:"table"`
	RequiredScope []rules.Path    `toml:"required_scope"`
	MaxInitial    int             `toml:"max_initial"`
	Listen        string          `toml:"listen"`
	Collections   []rules.Pattern `toml:"collections"`
	Secret        conn.Secret     `toml:"secret"`
	JWKS          string          `toml:"jwks_url"`
	Issuer        string          `toml:"issuer"`
	Audience      string          `toml:"audience"`
	Origins       []string        `toml:"origins"`
	Heartbeat     Duration        `toml:"heartbeat"`
	StreamBuffer  Size            `toml:"stream_buffer"`
	TotalBuffer   Size            `toml:"total_buffer"`
	MaxStreams    int             `toml:"max_streams"`
	Remember      Duration        `toml:"remember_revocations"`
	Revoke        []Revoke        `toml:"revoke"`
}

// Revoke is one [[realtime.revoke]].
type Revoke struct {
	Collection rules.Pattern `toml:"collection"`
	Claim      string        `toml:"claim"`
	Field      rules.Path    `toml:"field"`
}

func defaultRealtime() Realtime {
	return Realtime{
		Listen: "127.0.0.1:9390", Heartbeat: Duration(25 * time.Second), Remember: Duration(time.Hour),
		StreamBuffer: 256 << 10, TotalBuffer: 256 << 20, MaxStreams: 10_000, MaxInitial: 10_000,
	}
}

// RealtimeSinks returns the sink whose history realtime reads, and the table. Either may be nil.
func (c *Config) RealtimeSinks() (history, table *Sink) {
	main, _ := c.mainRealtimeSink() // checkRealtimeSinks reports it
	if c.Realtime.Table != "" {
		table, _ = c.SinkNamed(c.Realtime.Table)
	}
	if main != nil && main.IsTable() {
		return nil, cmp.Or(table, main)
	}
	return main, table
}

// mainRealtimeSink prefers NATS if realtime.sink names none.
func (c *Config) mainRealtimeSink() (*Sink, error) {
	sinks := c.Sinks()
	prefer := func(unwanted func(*Sink) bool) {
		if rest := slices.DeleteFunc(slices.Clone(sinks), unwanted); len(rest) > 0 && c.Realtime.Sink == "" {
			sinks = rest
		}
	}
	prefer(func(s *Sink) bool { return s.Name == c.Realtime.Table })
	prefer(func(s *Sink) bool { return s.Type != NATSSink })
	return chooseSink(sinks, c.Realtime.Sink)
}

func (c *checker) checkRealtimeSinks() {
	r := c.config.Realtime
	main, err := c.config.mainRealtimeSink()
	if err != nil {
		c.check("realtime.sink", err)
		return
	}
	if r.Table != "" {
		named, err := c.config.SinkNamed(r.Table)
		c.check("realtime.table", err)
		if err == nil && !named.IsTable() {
			c.fail("realtime.table", `the sink %s needs retain = "latest"`, named.Name)
		} else if err == nil && main.IsTable() && main != named {
			c.fail("realtime.sink", "is a table too; name a sink that keeps the history, or leave realtime.table out")
		}
	}
	history, table := c.config.RealtimeSinks()
	for _, pattern := range r.Collections {
		c.checkRealtimeReads(history, "realtime.collections", pattern)
		c.checkRealtimeReads(table, "realtime.collections", pattern)
	}
	for i, revoke := range r.Revoke {
		key := itemKey("realtime.revoke", i) + ".collection"
		c.checkRealtimeReads(history, key, revoke.Collection)
		if history == nil {
			c.fail(key, "revoking needs every change, and a table keeps only the last; "+
				"name the table in realtime.table, and a sink that keeps the history in realtime.sink")
		}
	}
}

// checkRealtimeReads refuses a sink from which realtime cannot read some collections. A nil sink passes.
func (c *checker) checkRealtimeReads(s *Sink, key string, collections rules.Pattern) {
	if s == nil {
		return
	}
	c.checkFormat(s, collections)
	c.checkGets(s, key, collections)
	if s.spreads(collections) ||
		s.Type == KafkaSink && s.Routes.Destination.AnyWithin(collections, wire.Template.VariesByMessage) {
		c.fail(
			key,
			"the templates of the sink %s can put the changes of %q in any number of topics, or one document's in "+
				"several partitions; have realtime read another sink",
			s.Name,
			collections,
		)
	}
}

func (c *checker) checkRealtime() {
	const shortestSecret = 32
	r := c.config.Realtime
	c.checkRealtimeSinks()
	c.checkAddress("realtime.listen", r.Listen)
	if len(r.Collections) == 0 {
		c.fail("realtime.collections",
			`is required; name those that browsers may subscribe to, such as ["shop.orders"]`)
	}
	switch {
	case r.JWKS != "" && r.Secret != "":
		c.fail("realtime.secret", "set either it or realtime.jwks_url, not both")
	case r.JWKS != "":
		c.check("realtime.jwks_url", conn.CheckURL(conn.Secret(r.JWKS)))
	case len(r.Secret) < shortestSecret:
		c.fail("realtime.secret", "want %d bytes or more, or set realtime.jwks_url", shortestSecret)
	}
	for _, origin := range r.Origins {
		if !isOrigin(origin) {
			c.fail("realtime.origins",
				`%q: want each in full, in lower case and with no path, such as "https://app.example.com"`, origin)
		}
	}
	c.checkPositive("realtime.heartbeat", int64(r.Heartbeat))
	c.checkPositive("realtime.stream_buffer", int64(r.StreamBuffer))
	c.checkPositive("realtime.total_buffer", int64(r.TotalBuffer))
	c.checkPositive("realtime.max_streams", int64(r.MaxStreams))
	c.checkPositive("realtime.max_initial", int64(r.MaxInitial))
	for _, path := range r.RequiredScope {
		c.checkOneField("realtime.required_scope", path)
	}
	for i, revoke := range r.Revoke {
		key := itemKey("realtime.revoke", i)
		c.checkOneField(key+".field", revoke.Field)
		if revoke.Collection == (rules.Pattern{}) || !revoke.Collection.Literal() {
			c.fail(key+".collection", "want the name of one collection")
		}
		if revoke.Claim == "" {
			c.fail(key+".claim", `is required, such as "sid" or "sub"`)
		}
	}
}

// isOrigin reports whether text is what a browser would send as its Origin header.
func isOrigin(text string) bool {
	u, err := url.Parse(text)
	if err != nil || u.Host == "" || strings.Contains(text, "*") {
		return false
	}
	return text == strings.ToLower(u.Scheme+"://"+u.Host)
}

func (c *checker) checkOneField(key string, path rules.Path) {
	if strings.Contains(string(path), rules.Wildcard) {
		c.fail(key, "%q: want one field, with no *", path)
	}
}
