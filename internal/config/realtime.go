package config

import (
	"net/url"
	"strings"
	"time"

	"tailrace/internal/conn"
	"tailrace/internal/rules"
)

// Realtime is [realtime].
type Realtime struct {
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

func (l *loader) checkRealtime() {
	const shortestSecret = 32
	r := l.config.Realtime
	if l.checkFormat("nats", l.config.Sink.NATS.Format); l.config.Sink.NATS.URL == "" {
		l.fail("sink.nats.url", "is required, as realtime reads NATS")
	}
	if l.checkAddress("realtime.listen", r.Listen); len(r.Collections) == 0 {
		l.fail("realtime.collections", `is required; name those that browsers may subscribe to, such as ["shop.orders"]`)
	}
	switch {
	case r.JWKS != "" && r.Secret != "":
		l.fail("realtime.secret", "set either it or realtime.jwks_url, not both")
	case r.JWKS != "":
		if err := conn.CheckURL(conn.Secret(r.JWKS)); err != nil {
			l.fail("realtime.jwks_url", "%v", err)
		}
	case len(r.Secret) < shortestSecret:
		l.fail("realtime.secret", "want %d bytes or more, or set realtime.jwks_url", shortestSecret)
	}
	for _, origin := range r.Origins {
		if u, err := url.Parse(origin); err != nil || u.Host == "" || origin != strings.ToLower(u.Scheme+"://"+u.Host) || strings.Contains(origin, "*") {
			l.fail("realtime.origins", `%q: want each in full, in lower case and with no path, such as "https://app.example.com"`, origin)
		}
	}
	l.positive("realtime.heartbeat", int64(r.Heartbeat))
	l.positive("realtime.stream_buffer", int64(r.StreamBuffer))
	l.positive("realtime.total_buffer", int64(r.TotalBuffer))
	l.positive("realtime.max_streams", int64(r.MaxStreams))
	for i, revoke := range r.Revoke {
		key := itemKey("realtime.revoke", i)
		if revoke.Collection == (rules.Pattern{}) || !revoke.Collection.Literal() {
			l.fail(key+".collection", "want the name of one collection")
		}
		if revoke.Claim == "" {
			l.fail(key+".claim", `is required, such as "sid" or "sub"`)
		}
	}
}
