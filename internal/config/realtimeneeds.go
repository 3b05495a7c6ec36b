package config

import (
	"cmp"
	"slices"
	"strings"

	"tailrace/internal/event"
	"tailrace/internal/rules"
)

const realtimePart = "realtime"

// hasTenants is false only where an empty required_scope says that every token may see everything.
func (c *checker) hasTenants() bool {
	return len(c.config.Realtime.RequiredScope) > 0 || !c.isSet("realtime.required_scope")
}

func (c *checker) warnOfOpenScope() {
	if r := c.config.Realtime; len(r.Collections) > 0 && len(r.RequiredScope) == 0 && c.hasTenants() {
		c.warn("realtime.required_scope is not set, so a token whose tenant was left undefined sees every document; " +
			`set it to the field that tells tenants apart, such as ["tenantId"], or to [] if there are none`)
	}
}

// refusalFor makes realtime refuse to start. To any other command it is one more thing that cannot work.
func (c *checker) refusalFor(key string) complaint {
	if c.need != NeedRealtime {
		return c.unworkableFor(key)
	}
	return func(format string, args ...any) { c.fail(key, format, args...) }
}

func (c *checker) checkRealtimeCanWork() {
	history, table := c.config.RealtimeSinks()
	complain := c.unworkableFor(realtimePart)
	for _, pattern := range c.config.Realtime.Collections {
		for _, kind := range published(cmp.Or(history, table), pattern, complain) {
			c.checkScopeIsShown(kind)
			if history != nil {
				c.checkHistoryOf(history, kind)
			}
			if history != nil && table != nil {
				c.checkTableHidesAsMuch(table, kind)
			}
		}
	}
	for i, revoke := range c.config.Realtime.Revoke {
		refuse := c.refusalFor(itemKey("realtime.revoke", i))
		for _, kind := range published(history, revoke.Collection, refuse) {
			c.checkRevokes(history, revoke, kind, refuse)
		}
	}
}

func (c *checker) checkScopeIsShown(kind rules.Collection) {
	for _, path := range c.config.Realtime.RequiredScope {
		if why, action := kind.Redaction.Hides(path); action == rules.Hash {
			c.warn("realtime: %q is hashed in %q, so tokens must have its hash", path, kind.Namespace)
		} else if action != rules.Pass {
			c.unworkable(realtimePart, "no client would get anything of %q: required_scope has %q, and %s",
				kind.Namespace, path, why)
		}
	}
}

func (c *checker) checkHistoryOf(s *Sink, kind rules.Collection) {
	ops := kind.Operations
	changesHands := ops.Has(event.Update) || ops.Has(event.Replace) || ops.Has(event.Delete)
	scope := c.config.Realtime.RequiredScope
	byIDAlone := len(scope) > 0 &&
		!slices.ContainsFunc(scope, func(p rules.Path) bool { return !rules.IsInID(string(p)) })
	switch {
	case !changesHands || !c.hasTenants() || byIDAlone || kind.Redaction.KeysOnly:
	case s.hasBefore(kind):
		c.dependsOnImages(realtimePart, kind)
	default:
		c.unworkable(
			realtimePart,
			"a delete in %q does not show whose document it was, so a client may hear of it only "+
				"minutes later; %s; or if there are no tenants, set realtime.required_scope = []",
			kind.Namespace,
			s.fixForBefore(kind),
		)
	}
	if changesHands && !ops.Has(event.Delete) {
		c.warn("realtime: %q publishes no deletes, so clients keep documents that are gone", kind.Namespace)
	}
}

func (c *checker) checkTableHidesAsMuch(table *Sink, live rules.Collection) {
	inTable := table.View.For(live.Namespace)
	c.checkScopeIsShown(inTable)
	if lacking := inTable.Redaction.Lacks(live.Redaction); lacking != nil {
		refuse := c.refusalFor("realtime.table")
		refuse("the sink %s would show browsers more of %q than realtime.sink does; give its entry %s",
			table.Name, live.Namespace, strings.Join(lacking, " and "))
	}
}

func (c *checker) checkRevokes(s *Sink, revoke Revoke, kind rules.Collection, refuse complaint) {
	field, ns := cmp.Or(revoke.Field, rules.IDPath), kind.Namespace
	why, action := kind.Redaction.Hides(field)
	switch ops := kind.Operations; {
	case !ops.Has(event.Update) && !ops.Has(event.Replace) && !ops.Has(event.Delete):
		refuse("%q publishes no change that would revoke; add update, replace and delete to its operations", ns)
	case action == rules.Hash && c.config.Redaction.Key == "":
		refuse("%q is hashed in %q, so no claim would match it; give realtime the redaction.key", field, ns)
	case action > rules.Hash:
		refuse("no claim would match %q in %q, because %s", field, ns, why)
	case revoke.Field == "" || field == rules.IDPath:
	case kind.Ignored.Meets(field):
		refuse("%q ignores updates to %q, so those would revoke nothing", ns, field)
	case !s.hasBefore(kind):
		refuse("a delete in %q does not show its %q; %s", ns, field, s.fixForBefore(kind))
	default:
		c.dependsOnImages(realtimePart, kind)
	}
	if !kind.Operations.Has(event.Delete) {
		c.warn("realtime: %q publishes no deletes, so removing a document there revokes nothing", ns)
	}
	if kind.Match != "" {
		c.warn("realtime: %q has a match, and the changes that it withholds revoke nothing", ns)
	}
}
