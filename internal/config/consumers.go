package config

import (
	"cmp"
	"net/url"
	"slices"
	"strings"
	"time"

	"tailrace/consumer/trigger"
	"tailrace/internal/conn"
	"tailrace/internal/event"
	"tailrace/internal/rules"
	"tailrace/internal/wire"
)

// Triggers is [triggers].
type Triggers struct {
	Sink                string      `toml:"sink" oneof:"nats kafka"`
	Secret              conn.Secret `toml:"secret"`
	DepthField          string      `toml:"depth_field"`
	MaxChain            int         `toml:"max_chain"`
	MaxChainedPerMinute int         `toml:"max_chained_per_minute"`
}

// Trigger is one [[trigger]].
type Trigger struct {
	Name        string            `toml:"name"`
	Collection  rules.Pattern     `toml:"collection"`
	On          []event.Op        `toml:"on" oneof:"insert update replace delete leave snapshot drop rename gap"`
	When        trigger.Condition `toml:"when"`
	URL         conn.Secret       `toml:"url"`
	Secret      conn.Secret       `toml:"secret"`
	Ordered     bool              `toml:"ordered"`
	Concurrency int               `toml:"concurrency"`
	Timeout     Duration          `toml:"timeout"`
	Attempts    int               `toml:"attempts"`
	Backoff     Duration          `toml:"backoff"`
	MaxBackoff  Duration          `toml:"max_backoff"`
}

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

func defaultTriggers() Triggers {
	return Triggers{DepthField: "_chain", MaxChain: 5, MaxChainedPerMinute: 1000}
}

func defaultRealtime() Realtime {
	return Realtime{
		Listen: "127.0.0.1:9390", Heartbeat: Duration(25 * time.Second), Remember: Duration(time.Hour),
		StreamBuffer: 256 << 10, TotalBuffer: 256 << 20, MaxStreams: 10_000,
	}
}

// Webhooks returns the triggers with their defaults filled in.
func (c *Config) Webhooks() (all []trigger.Trigger) {
	for _, t := range c.Trigger {
		if t.On == nil {
			t.On = event.DocumentOps()
		}
		backoff := cmp.Or(time.Duration(t.Backoff), time.Second)
		all = append(all, trigger.Trigger{
			Name: t.Name, Collection: t.Collection, On: t.On, When: t.When, URL: t.URL, Secret: cmp.Or(t.Secret, c.Triggers.Secret), Ordered: t.Ordered,
			Concurrency: cmp.Or(t.Concurrency, 16), Timeout: cmp.Or(time.Duration(t.Timeout), 15*time.Second), Attempts: cmp.Or(t.Attempts, 12),
			Backoff: backoff, MaxBackoff: cmp.Or(time.Duration(t.MaxBackoff), max(backoff, 5*time.Minute)),
			Chains: trigger.Chains{Field: c.Triggers.DepthField, Max: c.Triggers.MaxChain, PerMinute: c.Triggers.MaxChainedPerMinute},
		})
	}
	return all
}

// positive refuses zero and less for a key that is set.
func (l *loader) positive(key string, value int64) {
	if l.isSet(key) && value <= 0 {
		l.fail(key, "want more than 0")
	}
}

func (l *loader) checkFormat(sink string, format wire.Format) {
	if format == wire.Debezium {
		l.fail("sink."+sink+".format", "this command reads every format but debezium")
	}
}

func (l *loader) checkTriggers() {
	c := &l.config
	if c.Triggers.Sink == "" && c.Sink.NATS.URL == "" {
		c.Triggers.Sink = "kafka"
	}
	if c.Triggers.Sink = cmp.Or(c.Triggers.Sink, "nats"); c.Triggers.Sink == "nats" && c.Sink.NATS.URL != "" {
		l.checkFormat("nats", c.Sink.NATS.Format)
	} else if c.Triggers.Sink == "kafka" && len(c.Sink.Kafka.Brokers) > 0 {
		l.checkFormat("kafka", c.Sink.Kafka.Format)
	} else {
		l.fail("triggers.sink", "%s is not configured", c.Triggers.Sink)
	}
	l.positive("triggers.max_chain", int64(c.Triggers.MaxChain))
	l.positive("triggers.max_chained_per_minute", int64(c.Triggers.MaxChainedPerMinute))
	if !plainName.MatchString(c.Triggers.DepthField) {
		l.fail("triggers.depth_field", "want the name of a top-level field, of letters, digits, - or _")
	}
	if len(c.Trigger) == 0 {
		l.fail("trigger", "there is none; add a [[trigger]] with a name, a collection and a url")
	}
	for i, t := range c.Trigger {
		l.checkTrigger(itemKey("trigger", i)+".", t, c.Trigger[:i])
	}
}

func (l *loader) checkTrigger(key string, t Trigger, earlier []Trigger) {
	if l.checkName(key+"name", t.Name); slices.ContainsFunc(earlier, func(other Trigger) bool { return strings.EqualFold(other.Name, t.Name) }) {
		l.fail(key+"name", "another trigger is called %q", t.Name)
	}
	if t.Collection == (rules.Pattern{}) {
		l.fail(key+"collection", "is required")
	}
	if t.On != nil && len(t.On) == 0 {
		l.fail(key+"on", "is empty, so the trigger would never fire")
	}
	if err := trigger.CheckURL(t.URL); err != nil {
		l.fail(key+"url", "%v", err)
	}
	secretKey, secret := key+"secret", t.Secret
	if !l.isSet(secretKey) {
		secretKey, secret = "triggers.secret", l.config.Triggers.Secret
	}
	if err := trigger.CheckSecret(secret); err != nil {
		l.fail(secretKey, "%v", err)
	}
	if t.Concurrency > trigger.Window {
		l.fail(key+"concurrency", "want %d or less", trigger.Window)
	}
	l.positive(key+"concurrency", int64(t.Concurrency))
	l.positive(key+"timeout", int64(t.Timeout))
	l.positive(key+"attempts", int64(t.Attempts))
	l.positive(key+"backoff", int64(t.Backoff))
	l.positive(key+"max_backoff", int64(t.MaxBackoff))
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
		if err := trigger.CheckURL(conn.Secret(r.JWKS)); err != nil {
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
