package config

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"tailrace/internal/conn"
	"tailrace/internal/event"
	"tailrace/internal/rules"
	"tailrace/internal/trigger"
	"tailrace/internal/wire"
)

// Triggers is [triggers].
type Triggers struct {
	Sink                string      `toml:"sink"`
	Secret              conn.Secret `toml:"secret"`
	PreviousSecret      conn.Secret `toml:"previous_secret"`
	DepthField          string      `toml:"depth_field"`
	MaxChain            int         `toml:"max_chain"`
	MaxChainedPerMinute int         `toml:"max_chained_per_minute"`
}

// Trigger is one [[trigger]].
type Trigger struct {
	Name           string            `toml:"name"`
	Collection     rules.Pattern     `toml:"collection"`
	On             []event.Op        `toml:"on" oneof:"insert update replace delete leave snapshot drop rename gap"`
	When           trigger.Condition `toml:"when"`
	URL            conn.Secret       `toml:"url"`
	Secret         conn.Secret       `toml:"secret"`
	PreviousSecret conn.Secret       `toml:"previous_secret"`
	Headers        Properties        `toml:"headers"`
	Enabled        *bool             `toml:"enabled"`
	Rate           int               `toml:"rate"`
	MaxBacklog     int               `toml:"max_backlog"`
	Ordered        bool              `toml:"ordered"`
	Concurrency    int               `toml:"concurrency"`
	Timeout        Duration          `toml:"timeout"`
	Attempts       int               `toml:"attempts"`
	Backoff        Duration          `toml:"backoff"`
	MaxBackoff     Duration          `toml:"max_backoff"`
}

func defaultTriggers() Triggers {
	return Triggers{DepthField: "_chain", MaxChain: 5, MaxChainedPerMinute: 1000}
}

// Webhooks returns the triggers with their defaults filled in.
func (c *Config) Webhooks() []trigger.Trigger {
	chains := trigger.Chains{
		Field:     c.Triggers.DepthField,
		Max:       c.Triggers.MaxChain,
		PerMinute: c.Triggers.MaxChainedPerMinute,
	}
	var all []trigger.Trigger
	for _, t := range c.Trigger {
		if t.On == nil {
			t.On = event.DocumentOps()
		}
		if t.Secret == "" {
			t.Secret = c.Triggers.Secret
			t.PreviousSecret = cmp.Or(t.PreviousSecret, c.Triggers.PreviousSecret)
		}
		backoff := cmp.Or(time.Duration(t.Backoff), time.Second)
		all = append(all, trigger.Trigger{
			Name:       t.Name,
			Collection: t.Collection,
			On:         t.On,
			When:       t.When,
			URL:        t.URL,
			Secrets: slices.DeleteFunc(
				[]conn.Secret{t.Secret, t.PreviousSecret},
				func(s conn.Secret) bool { return s == "" },
			),
			Headers:     t.Headers,
			Enabled:     t.Enabled == nil || *t.Enabled,
			Rate:        t.Rate,
			MaxBacklog:  t.MaxBacklog,
			Ordered:     t.Ordered,
			Concurrency: cmp.Or(t.Concurrency, 16),
			Timeout:     cmp.Or(time.Duration(t.Timeout), 15*time.Second),
			Attempts:    cmp.Or(t.Attempts, 12),
			Backoff:     backoff,
			MaxBackoff:  cmp.Or(time.Duration(t.MaxBackoff), max(backoff, 5*time.Minute)),
			Chains:      chains,
		})
	}
	return all
}

func (c *checker) checkTriggers() {
	c.checkTriggerSink()
	shared := c.config.Triggers
	c.checkPositive("triggers.max_chain", int64(shared.MaxChain))
	c.checkPositive("triggers.max_chained_per_minute", int64(shared.MaxChainedPerMinute))
	if shared.DepthField != "" && !plainName.MatchString(shared.DepthField) {
		c.fail("triggers.depth_field", `want the name of a top-level field, of letters, digits, - or _; or "" for none`)
	}
	if shared.PreviousSecret != "" {
		c.check("triggers.previous_secret", trigger.CheckSecret(shared.PreviousSecret))
	}
	triggers := c.config.Trigger
	if len(triggers) == 0 {
		c.fail("trigger", "there is none; add a [[trigger]] with a name, a collection and a url")
	}
	for i, t := range triggers {
		c.checkTrigger(itemKey("trigger", i)+".", t, triggers[:i])
	}
}

// TriggerSink returns the sink that the triggers read, or nil if that is not settled.
func (c *Config) TriggerSink() *Sink {
	s, _ := c.SinkNamed(c.Triggers.Sink) // checkTriggerSink reports it
	return s
}

func (c *checker) checkTriggerSink() {
	s, err := c.config.SinkNamed(c.config.Triggers.Sink)
	if err != nil {
		c.check("triggers.sink", err)
		return
	}
	if s.IsTable() {
		c.fail(
			s.key("retain"),
			"this command needs every change, and a table keeps only the last; have it read another sink",
		)
	}
	for i, t := range c.config.Trigger {
		c.checkFormat(s, t.Collection)
		c.checkGets(s, itemKey("trigger", i)+".collection", t.Collection)
		onlyInserts := slices.Equal(t.On, []event.Op{event.Insert})
		if t.Ordered && !onlyInserts && s.spreads(t.Collection) {
			c.fail(itemKey("trigger", i)+".ordered", "the templates of the sink %s can put one document's changes in "+
				"several partitions, between which Kafka keeps no order; name another sink in triggers.sink", s.Name)
		}
	}
}

func (c *checker) checkTrigger(prefix string, t Trigger, earlier []Trigger) {
	c.checkName(prefix+"name", t.Name)
	sameName := func(other Trigger) bool { return strings.EqualFold(other.Name, t.Name) }
	if slices.ContainsFunc(earlier, sameName) {
		c.fail(prefix+"name", "another trigger is called %q", t.Name)
	}
	if t.Collection == (rules.Pattern{}) {
		c.fail(prefix+"collection", "is required")
	}
	if t.On != nil && len(t.On) == 0 {
		c.fail(prefix+"on", "is empty, so the trigger would never fire")
	}
	c.check(prefix+"url", conn.CheckURL(t.URL))
	if c.isSet(prefix + "secret") {
		c.check(prefix+"secret", trigger.CheckSecret(t.Secret))
	} else {
		c.check("triggers.secret", trigger.CheckSecret(c.config.Triggers.Secret))
	}
	if t.PreviousSecret != "" {
		c.check(prefix+"previous_secret", trigger.CheckSecret(t.PreviousSecret))
	}
	for _, name := range slices.Sorted(maps.Keys(t.Headers)) {
		c.check(prefix+"headers", trigger.CheckHeader(name, t.Headers[name]))
	}
	if t.Rate < 0 {
		c.fail(prefix+"rate", "want a number of calls a second, or 0 for no limit")
	}
	if t.MaxBacklog < 0 || t.MaxBacklog > trigger.MaxHeld {
		c.fail(prefix+"max_backlog", "want 1 to %d jobs, or 0 to skip none", trigger.MaxHeld)
	}
	if t.Concurrency > trigger.Window {
		c.fail(prefix+"concurrency", "want %d or less", trigger.Window)
	}
	c.checkPositive(prefix+"concurrency", int64(t.Concurrency))
	c.checkPositive(prefix+"timeout", int64(t.Timeout))
	c.checkPositive(prefix+"attempts", int64(t.Attempts))
	c.checkPositive(prefix+"backoff", int64(t.Backoff))
	c.checkPositive(prefix+"max_backoff", int64(t.MaxBackoff))
}

// spreads reports whether one document's records can go to different partitions of Kafka.
func (s *Sink) spreads(collections rules.Pattern) bool {
	varies := func(t wire.Template) bool { return t.Has(wire.Doc, wire.Op) }
	return s.Type == KafkaSink &&
		(s.Routes.Destination.AnyWithin(collections, varies) || s.Routes.Key.AnyWithin(collections, varies))
}
