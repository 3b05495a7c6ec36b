package config

import (
	"cmp"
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
		backoff := cmp.Or(time.Duration(t.Backoff), time.Second)
		all = append(all, trigger.Trigger{
			Name:        t.Name,
			Collection:  t.Collection,
			On:          t.On,
			When:        t.When,
			URL:         t.URL,
			Secret:      cmp.Or(t.Secret, c.Triggers.Secret),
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
	if !plainName.MatchString(shared.DepthField) {
		c.fail("triggers.depth_field", "want the name of a top-level field, of letters, digits, - or _")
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
