package config

import (
	"net/url"
	"slices"
	"strings"
	"time"

	"tailrace/internal/conn"
	"tailrace/internal/rules"
)

// Realtime is [realtime].
type Realtime struct {
	Sink         string          `toml:"sink"`
	Listen       string          `toml:"listen"`
	Collections  []rules.Pattern `toml:"collections"`
	Secret       conn.Secret     `toml:"secret"`
	JWKS         string          `toml:"jwks_url"`
	Issuer       string          `toml:"issuer"`
	Audience     string          `toml:"audience"`
	Origins      []string        `toml:"origins"`
	Heartbeat    Duration        `toml:"heartbeat"`
	StreamBuffer Size            `toml:"stream_buffer"`
	TotalBuffer  Size            `toml:"total_buffer"`
	MaxStreams   int             `toml:"max_streams"`
	Remember     Duration        `toml:"remember_revocations"`
	Revoke       []Revoke        `toml:"revoke"`
}

// Revoke is one [[realtime.revoke]].
type Revoke struct {
	Collection rules.Pattern `toml:"collection"`
	Claim      string        `toml:"claim"`
}

func defaultRealtime() Realtime {
	return Realtime{
		Listen: "127.0.0.1:9390", Heartbeat: Duration(25 * time.Second), Remember: Duration(time.Hour),
		StreamBuffer: 256 << 10, TotalBuffer: 256 << 20, MaxStreams: 10_000,
	}
}

// RealtimeSink returns the NATS sink that realtime reads.
func (c *Config) RealtimeSink() (*Sink, error) {
	return chooseSink(slices.DeleteFunc(c.Sinks(), func(s *Sink) bool { return s.Type != NATSSink }), c.Realtime.Sink)
}

func (c *checker) checkRealtimeSink() {
	r := c.config.Realtime
	s, err := c.config.RealtimeSink()
	switch {
	case !slices.ContainsFunc(c.config.Sinks(), func(s *Sink) bool { return s.Type == NATSSink }):
		c.fail("sink.nats.url", "is required, as realtime reads NATS")
	case err != nil:
		c.fail("realtime.sink", "%v (realtime reads only NATS)", err)
	default:
		c.checkFormat(s, r.Collections...)
		for _, pattern := range r.Collections {
			c.checkGets(s, "realtime.collections", pattern)
		}
		for i, revoke := range r.Revoke {
			c.checkFormat(s, revoke.Collection)
			c.checkGets(s, itemKey("realtime.revoke", i)+".collection", revoke.Collection)
		}
	}
}

func (c *checker) checkRealtime() {
	const shortestSecret = 32
	r := c.config.Realtime
	c.checkRealtimeSink()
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
	for i, revoke := range r.Revoke {
		key := itemKey("realtime.revoke", i)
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
