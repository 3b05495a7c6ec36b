package config

import (
	"fmt"
	"maps"
	"slices"

	"tailrace/internal/conn"
	"tailrace/internal/event"
	"tailrace/internal/rules"
	"tailrace/internal/wire"
)

// checkAcrossParts compares what triggers and realtime need with what the pipeline publishes.
//
// What it finds keeps no pipeline or trigger from starting, as the rest of their work is still right. Only realtime
// refuses to start, where it would show browsers what they must not see.
func (c *checker) checkAcrossParts(watch []string, env environment) {
	config := c.config
	switch c.need {
	case NeedPipeline, NeedSource:
		if len(config.Trigger) > 0 && len(config.Sinks()) > 0 && c.passes((*checker).checkTriggers) {
			c.checkTriggersCanWork()
		}
		if len(config.Realtime.Collections) > 0 && len(config.Sinks()) > 0 && c.passes((*checker).checkRealtime) {
			c.checkRealtimeCanWork()
		}
		c.warnOfOpenScope()
	case NeedTriggers:
		if c.showsRules(watch, env) {
			c.checkTriggersCanWork()
		}
	case NeedRealtime:
		if c.showsRules(watch, env) {
			c.checkRealtimeCanWork()
		}
		c.warnOfOpenScope()
	case NeedRecord, NeedBroker, NeedHTTP:
	}
}

// aside returns a checker whose findings do not count by themselves.
func (c *checker) aside() *checker {
	return &checker{
		config:   c.config,
		need:     c.need,
		findings: findings{origins: c.origins, failed: maps.Clone(c.failed)},
	}
}

// passes runs the checks of another command, whose problems do not stop this one.
func (c *checker) passes(check func(*checker)) bool {
	other := c.aside()
	other.excuseAbsentSecrets()
	check(other)
	c.config.Unworkable = append(c.config.Unworkable, other.problems...)
	return len(other.problems) == 0
}

// excuseAbsentSecrets skips the checks of secrets that are empty here. They may be set only where their own command
// runs.
func (c *checker) excuseAbsentSecrets() {
	secrets := map[string]conn.Secret{
		"triggers.secret": c.config.Triggers.Secret,
		"realtime.secret": c.config.Realtime.Secret,
	}
	for i, t := range c.config.Trigger {
		secrets[itemKey("trigger", i)+".url"] = t.URL
		secrets[itemKey("trigger", i)+".secret"] = t.Secret
	}
	for key, value := range secrets {
		c.failed[key] = c.failed[key] || value == ""
	}
}

// showsRules builds the rules for a command that does not read MongoDB, and reports whether it could. The file of such
// a command need not have them.
func (c *checker) showsRules(watch []string, env environment) bool {
	other := c.aside()
	other.failed["redaction.key"] = true // which only the pipeline must have
	other.buildRules(watch, env)
	for _, s := range c.config.Sinks() {
		if len(other.problems) == 0 {
			other.buildView(s)
		}
	}
	return len(other.problems) == 0
}

// unworkable records why a part cannot give right results.
func (c *checker) unworkable(part, format string, args ...any) {
	text := part + ": " + fmt.Sprintf(format, args...)
	if !slices.Contains(c.config.Unworkable, text) {
		c.config.Unworkable = append(c.config.Unworkable, text)
	}
}

// complaint records a finding about one part.
type complaint func(format string, args ...any)

func (c *checker) unworkableFor(part string) complaint {
	return func(format string, args ...any) { c.unworkable(part, format, args...) }
}

// published returns what a sink gets of some collections, by their kinds, and complains if that is nothing.
func published(s *Sink, collections rules.Pattern, complain complaint) (kinds []rules.Collection) {
	if ns := event.ParseNamespace(collections.String()); collections.Literal() {
		kinds = []rules.Collection{s.View.For(ns)}
	} else {
		kinds = s.View.Kinds()
	}
	kinds = slices.DeleteFunc(kinds, func(kind rules.Collection) bool {
		return !kind.Watched || !collections.Overlaps(rules.PatternOf(kind.Namespace.String()))
	})
	if len(kinds) == 0 {
		complain("%q is not watched; correct the name, or add a [[collection]] for it", collections)
	}
	return kinds
}

// hasBefore reports whether a sink's messages have the document before a change.
func (s *Sink) hasBefore(kind rules.Collection) bool {
	return kind.Before != event.ImageOff && !kind.Redaction.KeysOnly && !s.isDocumentAlone(kind)
}

func (s *Sink) isDocumentAlone(kind rules.Collection) bool {
	return s.Forms.Format.For(kind.Namespace) == wire.Document
}

// fixForBefore says how to get what hasBefore asks for.
func (s *Sink) fixForBefore(kind rules.Collection) string {
	switch {
	case s.isDocumentAlone(kind):
		return `read a sink with another format than "document"`
	case kind.Redaction.KeysOnly:
		return "use a keep list in place of keys_only"
	}
	return fmt.Sprintf(
		`give %q full_document_before_change = "whenAvailable", and run tailrace provision`,
		kind.Namespace,
	)
}

// dependsOnImages notes that a part needs a collection's pre- and post-images, so that the preflight fails if MongoDB
// does not keep them.
func (c *checker) dependsOnImages(part string, kind rules.Collection) {
	c.config.Rules.ImageUsers.Add(rules.PatternOf(kind.Namespace.String()), part)
}
